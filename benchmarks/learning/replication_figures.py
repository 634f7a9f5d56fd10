"""The replication's figures and means, from the logs that it has kept."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from benchmarks.learning.published_logs import COMPARED
from jaxrl.core.environment import Published
from jaxrl.run.logging.curves import draw_band
from jaxrl.run.logging.tables import read_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Log = dict[str, np.ndarray]

QUIET = ("value_loss", "entropy", "approx_kl", "clip_fraction")
TITLES = {
    "episode_return": "Training return",
    "value_loss": "Value loss",
    "entropy": "Entropy",
    "approx_kl": "Approximate KL",
    "clip_fraction": "Clip fraction",
    "mean_gate": "Mean gate",
    "sigma": "σ",
}
SCREENED_UPDATES = 10


def logs(folder: Path, pattern: str) -> dict[str, Log]:
    """By name, one for each run in the files that match."""
    found = {}
    for path in sorted(folder.glob(f"{pattern}.csv")):
        rows = read_rows(path)
        seeds = sorted({row["seed"] for row in rows})
        for seed in seeds:
            name = path.stem if len(seeds) == 1 else f"{path.stem}-{seed:.0f}"
            found[name] = {k: np.array([r[k] for r in rows if r["seed"] == seed]) for k in rows[0]}
    return found


def means(folder: Path) -> dict[str, Any]:
    """The first update is left out, since its rewards were scaled by next to nothing."""

    def mean(log: Log, column: str, first: int, last: int | None = None) -> float:
        return float(f"{np.nanmean(log[column][first - 1 : last]):.4g}")

    screened = logs(folder, "starpilot-*") | logs(folder, "variant-*")
    results: dict[str, Any] = {
        f"starpilot, updates 2-{SCREENED_UPDATES}": {
            name: {column: mean(log, column, 2, SCREENED_UPDATES) for column in QUIET}
            for name, log in screened.items()
        }
    }
    for game, updates in COMPARED.items():
        results[f"{game}, updates 2-{updates}; the return over the last 24"] = {
            name: {column: mean(log, column, 2) for column in QUIET}
            | {"episode_return": mean(log, "episode_return", updates - 23)}
            for name, log in logs(folder, f"{game}-*").items()
        }
    results["UGTC on bigfish, from update 2"] = {
        name: {column: mean(log, column, 2) for column in TITLES}
        for name, log in logs(folder, "ugtc-*").items()
    }
    return results


def figures(folder: Path) -> dict[str, "Figure"]:
    """Those for which there are runs."""
    drawn = {}
    for game in COMPARED:
        theirs = logs(folder, f"{game}-published")
        if ours := {k: v for k, v in logs(folder, f"{game}-*").items() if k not in theirs}:
            title = f"{game}, easy, all levels"
            drawn[game] = _panels(title, ("episode_return", *QUIET[:3]), ours, theirs)
    if variants := logs(folder, "variant-*"):
        ours, theirs = logs(folder, "starpilot-seed1"), logs(folder, "starpilot-published")
        title = "starpilot, one seed, with one thing changed at a time"
        drawn["variants"] = _panels(title, QUIET, ours | variants, theirs)
    if both := logs(folder, "ugtc-*"):
        title = "UGTC on bigfish, with the reference's settings"
        drawn["ugtc"] = _panels(title, ("episode_return", "value_loss", "mean_gate", "sigma"), both)
    if both := logs(folder, "fast-*"):
        title = "PPG and PPO on starpilot, with the fast preset"
        drawn["ppg"] = _panels(title, ("episode_return", "value_loss", "entropy"), both)
    return drawn


def _panels(
    title: str, columns: tuple[str, ...], ours: dict[str, Log], theirs: dict[str, Log] | None = None
) -> "Figure":
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(3.2 * len(columns), 3.5), layout="constrained")
    figure.suptitle(title)
    updates = min(len(log["timesteps"]) for log in ours.values())
    steps = next(iter(ours.values()))["timesteps"][:updates]
    for axes, column in zip(figure.subplots(1, len(columns)), columns, strict=True):
        for name, log in ours.items():
            axes.plot(steps, log[column][:updates], label=name, linewidth=1.1)
        if theirs:
            values = np.array([log[column][:updates] for log in theirs.values()])
            draw_band(axes, Published("Cobbe et al., 3 runs", steps, values), steps[-1])
        axes.set(title=TITLES[column], xlabel="environment steps", xlim=(0, None))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
    legend = figure.axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=7, frameon=False)
    return figure
