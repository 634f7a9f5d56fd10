"""The report's figures, as PNG and as PDF with embedded, editable text."""

import dataclasses
import math
import textwrap
from collections import Counter
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from jaxrl.core.statistics import Interval, mean_band
from jaxrl.run.logging.curves import draw_band
from jaxrl.run.logging.fonts import fonts_for
from jaxrl.run.storage.folder import replacing
from train.reporting.comparison import Comparison, by_method
from train.reporting.runs import Run

STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.alpha": 0.3,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # A name with dollar signs stays text.
    "text.usetex": False,
}
# Okabe and Ito's palette, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", ":", "-.")
CURVE_POINTS, RETURN = 100, "Training return"
# The figure of scores shows no more than these. The tables have everything.
MOST_PAIRS, MOST_METHODS = 10, 40


def draw(runs: list[Run], comparisons: list[Comparison], out: Path) -> None:
    # Beside an aggregate of several tasks, each task's own scores are left to the table.
    overall = [c for c in comparisons if c.unit != "return"]
    with matplotlib.rc_context(STYLE), fonts_for(_names(runs)):
        _save(_scores(overall or comparisons, _styles(runs)), out / "scores")
    draw_curves(runs, RETURN, out / "curves")


def draw_curves(runs: list[Run], quantity: str, stem: Path) -> None:
    with matplotlib.rc_context(STYLE), fonts_for(_names(runs)):
        _save(_curves(runs, quantity), stem)


def _names(runs: list[Run]) -> list[str]:
    return [name for run in runs for name in (run.task, run.method)]


def _styles(runs: list[Run]) -> dict[str, Any]:
    return {
        method: {
            "color": COLOURS[i % len(COLOURS)],
            "linestyle": DASHES[i // len(COLOURS) % len(DASHES)],
        }
        for i, method in enumerate(sorted({run.method for run in runs}))
    }


def _save(figure: Figure, stem: Path) -> None:
    for suffix, undated in {"png": {}, "pdf": {"CreationDate": None}}.items():
        with replacing(stem.with_name(f"{stem.name}.{suffix}")) as partial:
            figure.savefig(partial, format=suffix, dpi=200, metadata=undated, bbox_inches="tight")


def _curves(runs: list[Run], quantity: str) -> Figure:
    """A method keeps its colour, though only those with a curve are shown."""
    styles, runs = _styles(runs), [run for run in runs if len(run.curve)] or runs
    styles = {method: styles[method] for method in sorted({run.method for run in runs})}
    tasks = sorted({run.task for run in runs})
    across = min(4, math.ceil(len(tasks) / math.ceil(len(tasks) / 4)))
    down = math.ceil(len(tasks) / across)
    columns = max(1, min(len(styles), 45 * across // (8 + max(map(len, styles)))))
    height = 2.5 * down + 0.2 * math.ceil(len(styles) / columns) + 0.4
    figure = Figure(figsize=(3.2 * across + 0.8, height), layout="constrained")
    bands: dict[str, Any] = {}
    for index, task in enumerate(tasks):
        axes = figure.add_subplot(down, across, index + 1, title=textwrap.fill(task, 36))
        for method, group in by_method(runs, task).items():
            if curves := [run.curve for run in group if len(run.curve)]:
                steps, band = _band(curves)
                axes.plot(
                    steps,
                    band.estimate,
                    linewidth=1.4,
                    marker="o" * (len(steps) == 1),
                    **styles[method],
                )
                if band.low is not None:
                    axes.fill_between(
                        steps,
                        band.low,
                        band.high,
                        color=styles[method]["color"],
                        alpha=0.2,
                        linewidth=0,
                    )
        own = [run for run in runs if run.task == task and len(run.curve)]
        if quantity == RETURN and own and (published := own[0].published()):
            draw_band(axes, published, until=max(run.curve[-1, 0] for run in own))
            bands |= dict(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
        axes.set(
            xlim=(0, None),
            xlabel="Environment steps",
            ylabel=quantity * (index % across == 0),
        )
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.xaxis.set_major_locator(MaxNLocator(5))
    handles = [Line2D([], [], **style) for style in styles.values()]
    # The leading space keeps Matplotlib from hiding a name that starts with an underscore.
    names, seeds = (
        [f" {m}" for m in styles],
        Counter((run.task, run.method) for run in runs).values(),
    )
    count = "-".join(map(str, sorted({min(seeds), max(seeds)})))
    caption = f"mean of {count} seeds, with a 95% interval" if max(seeds) > 1 else "one seed each"
    caption = f"While training: {caption}"
    figure.legend(
        [*handles, *bands.values()],
        [*names, *bands],
        title=caption,
        loc="outside lower center",
        ncols=columns,
        frameon=False,
    )
    return figure


def _band(curves: list[np.ndarray]) -> tuple[np.ndarray, Interval]:
    """Runs may have logged at different steps. Long ones are averaged into even bins."""
    start, end = max(curve[0, 0] for curve in curves), max(curve[-1, 0] for curve in curves)
    steps = np.unique(np.concatenate([curve[:, 0] for curve in curves]))
    steps = steps[(start <= steps) & (steps <= end)]
    aligned = np.array([np.interp(steps, *curve.T) for curve in curves])
    bins = np.array_split(np.arange(len(steps)), min(CURVE_POINTS, len(steps)))
    binned = np.stack([aligned[:, indices].mean(1) for indices in bins], axis=1)
    return np.array([steps[indices].mean() for indices in bins]), mean_band(binned)


def _scores(comparisons: list[Comparison], styles: dict[str, Any]) -> Figure:
    comparisons = [_within_limits(c) for c in comparisons]
    heights = [1.2 + 0.32 * max(len(c.runs), len(c.improvement)) for c in comparisons]
    across = 3 if any(c.improvement for c in comparisons) else 2
    figure = Figure(figsize=(2.2 * across + 0.4, sum(heights)), layout="constrained")
    rows = figure.subfigures(len(comparisons), squeeze=False, height_ratios=heights)[:, 0]
    for row, c in zip(rows, comparisons, strict=True):
        row.suptitle(c.title, fontsize=10)
        panels = row.subplots(1, across)
        colours = [styles[method]["color"] for method in c.runs]
        names = [textwrap.fill(method, 28) for method in c.runs]
        _intervals(panels[0], f"IQM {c.unit}", names, list(c.iqm.values()), colours)
        _intervals(panels[1], f"Mean {c.unit}", [""] * len(names), list(c.mean.values()), colours)
        if c.improvement:
            names = [textwrap.fill(f"{a} > {b}", 28) for a, b in c.improvement]
            colours = [styles[a]["color"] for a, _ in c.improvement]
            _intervals(
                panels[2],
                "Probability of improvement",
                names,
                list(c.improvement.values()),
                colours,
            )
            panels[2].axvline(0.5, color="grey", linestyle="--", linewidth=0.8)
            panels[2].set(xlim=(-0.02, 1.02), xticks=[0, 0.5, 1])
        elif across == 3:
            panels[2].set_axis_off()
    return figure


def _within_limits(c: Comparison) -> Comparison:
    """Of many methods, the best; and of many pairs, those with the best of all."""
    ranked = sorted(c.runs, key=lambda method: -c.iqm[method].estimate)
    shown, title = [m for m in c.runs if m in ranked[:MOST_METHODS]], c.title
    pairs = {pair: x for pair, x in c.improvement.items() if set(pair) <= set(shown)}
    if len(pairs) > MOST_PAIRS:
        pairs = {pair: x for pair, x in pairs.items() if ranked[0] in pair}
    if len(shown) < len(ranked):
        title += f": the best {len(shown)} of {len(ranked)} methods"
    parts: Any = {name: {m: getattr(c, name)[m] for m in shown} for name in ("runs", "iqm", "mean")}
    return dataclasses.replace(c, title=title, improvement=pairs, **parts)


def _intervals(
    axes: Any, label: str, names: list[str], intervals: list[Interval], colours: list[str]
) -> None:
    for y, (interval, colour) in enumerate(zip(intervals, colours, strict=True)):
        if interval.low is not None:
            axes.plot(
                [interval.low, interval.high],
                [y, y],
                color=colour,
                linewidth=7,
                alpha=0.4,
                solid_capstyle="butt",
            )
        axes.plot(interval.estimate, y, "o", color=colour, markersize=4.5)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel=label, ylim=(len(names) - 0.5, -0.5))
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="y", visible=False)
    axes.spines["left"].set_visible(False)
