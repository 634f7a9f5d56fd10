"""Draws a run's `curves.png`."""

import math
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl.core.environment import Published

type Rows = list[dict[str, float]]

PANELS = {
    "Episode return": ("episode_return",),
    "Policy entropy": ("entropy",),
    "Value loss": ("value_loss",),
    "Approximate KL": ("approx_kl",),
    "Q values": ("mean_q", "max_q"),
    "TD error": ("td_error",),
    "Cross-entropy": ("cross_entropy",),
    "Accuracy": ("accuracy",),
    "Exploration": ("epsilon",),
    "Curriculum": ("level", "greedy_n_pass"),
    "Episode length": ("episode_length",),
    "Gate: mean and spread": ("mean_gate", "gate_std"),
    "Uncertainty": ("sigma", "running_unc"),
}
# Every other metric is a user's own, and gets a panel.
UNDRAWN = {
    *("seed", "update", "timesteps", "episodes", "sps", "learning_rate", "grad_norm", "loss"),
    *("policy_loss", "clip_fraction", "explained_variance", "epochs_run", "gradient_steps"),
}
MOST_PANELS = 10
EVALUATED = {"Episode return": "eval_mean", "Episode length": "eval_length"}


def draw_curves(
    path: Path,
    title: str,
    train: Rows,
    evals: Rows,
    trials: Rows,
    published: Published | None = None,
) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    logged = {*train[0], *(trials[0] if trials else ())}
    drawn = {name: tuple(c for c in columns if c in logged) for name, columns in PANELS.items()}
    panels = {name: columns for name, columns in drawn.items() if columns}
    if members := _members_columns(train[0]):
        panels = {**dict([*panels.items()][:1]), "Each member of the mix": members, **panels}
    panels |= {column: (column,) for column in _own_metrics(train[0], len(panels))}
    if len(panels) % 2:  # It is there only to fill the grid.
        del panels["Episode length"]
    across = len(panels) // 2
    # Fixed margins: a layout engine would double the time that drawing takes.
    figure = Figure(figsize=(4.4 * across, 6.4))
    figure.subplots_adjust(0.16 / across, 0.08, 0.98, 0.89, wspace=0.25, hspace=0.27)
    figure.suptitle(title, parse_math=False)
    for index, (name, columns) in enumerate(panels.items()):
        axes = figure.add_subplot(2, across, index + 1)
        axes.set_title(name, parse_math=False)
        for colour, column in enumerate(columns):
            rows = train if column in train[0] else trials
            label = column.removeprefix("episode_") if index else "training"
            dashed = {"linestyle": "--"} if colour > 9 else {}  # There are ten colours.
            _lines(axes, rows, column, label, color=f"C{colour}", **dashed)
        if evals and name in EVALUATED:
            _lines(axes, evals, EVALUATED[name], "evaluation", color="C1", marker="o", linestyle="")
        if index == 0 and evals and "eval_train_mean" in evals[0]:
            _lines(
                axes,
                evals,
                "eval_train_mean",
                "evaluation on training levels",
                color="C2",
                marker="o",
                linestyle="",
            )
        if index == 0 and published:
            draw_band(axes, published, until=max(row["timesteps"] for row in train))
        if axes.lines and (index == 0 or len(columns) > 1):
            size = "small" if len(columns) < 6 else "xx-small"
            axes.legend(frameon=False, fontsize=size, ncols=1 + len(columns) // 6)
        if name == "Uncertainty" and any(row.get("sigma", 0) > 0 for row in train):
            axes.set_yscale("log")
        if index >= across:
            axes.set_xlabel("examples" if "accuracy" in logged else "environment steps")
        axes.set_xlim(left=0)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
    figure.savefig(path, dpi=100, format="png")


def draw_band(axes: Any, published: Published, until: float) -> None:
    """From the worst published run to the best, behind the lines."""
    steps = np.unique(np.minimum(published.steps, until))
    if len(steps) > 1:
        returns = np.array([np.interp(steps, published.steps, run) for run in published.returns])
        style = {"color": "grey", "alpha": 0.3, "linewidth": 0, "zorder": 0}
        axes.fill_between(steps, returns.min(0), returns.max(0), label=published.label, **style)


def _members_columns(columns: Collection[str]) -> tuple[str, ...]:
    """Their normalised scores if all have one, and otherwise their returns."""
    returns = tuple(name for name in columns if re.fullmatch(r"episode_\w+_return", name))
    scores = tuple(name.removesuffix("return") + "score" for name in returns)
    return () if len(returns) < 2 else scores if set(scores) <= set(columns) else returns


def _own_metrics(columns: Iterable[str], panels: int) -> list[str]:
    known = UNDRAWN.union(*PANELS.values())
    if panels <= 2:  # An agent that shares no metric with ours.
        known -= {"loss", "policy_loss", "grad_norm"}
    own = [name for name in columns if name not in known]
    own = [name for name in own if not (name.startswith("episode_") or name.endswith("_sec"))]
    return own[: max(0, MOST_PANELS - panels)]


def _lines(axes: Any, rows: Rows, column: str, label: str | None, **style: Any) -> None:
    """One line for each seed."""
    for seed in sorted({row["seed"] for row in rows}):
        points = [
            (r["timesteps"], r[column])
            for r in rows
            if r["seed"] == seed and not math.isnan(r[column])
        ]
        if not points:
            continue
        marker = {"marker": "." if len(points) < 30 else ""}
        axes.plot(*np.reshape(points, (-1, 2)).T, label=label, linewidth=1.2, **marker | style)
        label = None
