"""The report's figures, as PNG and as PDF with embedded, editable text."""

import contextlib
import dataclasses
import math
import textwrap
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from jaxrl.run.logging.curves import draw_band
from jaxrl.run.logging.fonts import fonts_for
from jaxrl.run.storage.folder import replacing
from jaxrl.support.statistics import Interval, mean_band
from train.reporting import aggregates
from train.reporting.comparison import Comparison, by_method, methods_of, scored_mixes, tasks_of
from train.reporting.runs import Run
from train.reporting.style import Style, titles, without_library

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
RETURN = "Training return"
# The figure of scores shows no more than these. The tables have everything.
MOST_PAIRS, MOST_METHODS = 10, 40


def draw(runs: list[Run], comparisons: list[Comparison], out: Path, style: Style) -> list[str]:
    """Returns the names of those figures that not every report has."""
    # Beside an aggregate of several tasks, each task's own scores are left to the table.
    overall, lines = [c for c in comparisons if c.is_overall], line_styles(runs, style)
    bands = {"aggregate": aggregates.aggregate_curve(runs, style.smoothing)}
    bands["profiles"] = (
        aggregates.profiles(comparisons[-1]) if overall or len(comparisons) == 1 else None
    )
    with _styled(_names(runs)):
        _save(_scores(overall or comparisons, lines), out / "scores")
        for name, drawn in bands.items():
            if drawn:
                _save(_bands(drawn, lines, from_zero=name == "aggregate"), out / name)
            for stale in () if drawn else ("png", "pdf"):
                (out / f"{name}.{stale}").unlink(missing_ok=True)
    draw_curves(runs, RETURN, out / "curves", style)
    return [name for name, drawn in bands.items() if drawn]


def draw_curves(runs: list[Run], quantity: str, stem: Path, style: Style | None = None) -> None:
    with _styled(_names(runs)):
        _save(_curves(runs, quantity, style or Style()), stem)


def draw_sensitivity(
    setting: str, merits: dict[str, dict[Any, Interval]], lines: dict[str, Any], stem: Path
) -> None:
    """`merits` are by method, and then by the setting's value."""
    values = list(dict.fromkeys(value for own in merits.values() for value in own))
    numeric = all(type(value) in (int, float) for value in values)
    with _styled([*merits, *map(str, values)]):
        figure, axes = _single(setting.replace("_", " ").capitalize(), "Relative score")
        for method, own in merits.items():
            ordered = sorted(own, key=None if numeric else values.index)
            places = np.array(ordered if numeric else [values.index(x) for x in ordered])
            columns = [np.array(column) for column in zip(*(own[x] for x in ordered), strict=True)]
            band = Interval(*columns) if None not in columns[1] else Interval(columns[0])
            _line(axes, places, band, lines[method] | {"marker": "o", "markersize": 4})
        if numeric and min(values) > 0 and max(values) >= 8 * min(values):
            axes.set_xscale("log")
        axes.set_xticks(
            values if numeric else range(len(values)),
            [f"{x:g}" if numeric else str(x) for x in values],
        )
        axes.minorticks_off()
        _legend(figure, {method: lines[method] for method in merits})
        _save(figure, stem)


def line_styles(runs: list[Run], style: Style) -> dict[str, Any]:
    return {
        method: {
            "color": style.colour_of(method) or COLOURS[i % len(COLOURS)],
            "linestyle": DASHES[i // len(COLOURS) % len(DASHES)],
        }
        for i, method in enumerate(methods_of(runs))
    }


@contextlib.contextmanager
def _styled(texts: list[str]) -> Iterator[None]:
    with fonts_for(texts), matplotlib.rc_context(STYLE):
        yield


def _names(runs: list[Run]) -> list[str]:
    return [name for run in runs for name in (run.task, run.method)]


def _single(x_label: str, y_label: str) -> tuple[Figure, Any]:
    """One panel, of a column's width."""
    figure = Figure(figsize=(3.6, 2.9), layout="constrained")
    return figure, figure.add_subplot(xlabel=x_label, ylabel=y_label)


def _bands(bands: aggregates.Bands, lines: dict[str, Any], from_zero: bool) -> Figure:
    figure, axes = _single(bands.x_label, bands.y_label)
    for method, band in bands.by_method.items():
        _line(axes, bands.x, band, lines[method])
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.set_xlim(0 if from_zero else bands.x[0], bands.x[-1])
    if from_zero and bands.x[-1] > 1:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    _legend(figure, lines)
    return figure


def _line(axes: Any, x: np.ndarray, band: Interval, style: dict[str, Any]) -> None:
    axes.plot(x, band.estimate, linewidth=1.4, **{"marker": "o" * (len(x) == 1)} | style)
    if band.low is not None:
        axes.fill_between(x, band.low, band.high, color=style["color"], alpha=0.2, linewidth=0)


def _legend(
    figure: Figure, lines: dict[str, Any], more: dict[str, Any] | None = None, title: Any = None
) -> None:
    """Beneath the panels. The figure grows to hold it."""
    # The leading space keeps Matplotlib from hiding a name that starts with an underscore.
    handles = {f" {name}": Line2D([], [], **style) for name, style in lines.items()} | (more or {})
    width, height = figure.get_size_inches()
    columns = max(1, min(len(handles), int(14 * width) // (5 + max(map(len, handles)))))
    figure.set_size_inches(width, height + 0.2 * math.ceil(len(handles) / columns))
    place: Any = {"loc": "outside lower center", "ncols": columns, "frameon": False}
    place |= {"handlelength": 1.6, "handletextpad": 0.2, "columnspacing": 1.2}
    figure.legend(handles.values(), handles, title=title, **place)


def _save(figure: Figure, stem: Path) -> None:
    for suffix, undated in {"png": {}, "pdf": {"CreationDate": None}}.items():
        with replacing(stem.with_name(f"{stem.name}.{suffix}")) as partial:
            figure.savefig(partial, format=suffix, dpi=200, metadata=undated, bbox_inches="tight")


def _curves(runs: list[Run], quantity: str, style: Style) -> Figure:
    """A method keeps its colour, though only those with a curve are shown."""
    lines, runs = line_styles(runs, style), [run for run in runs if len(run.curve)] or runs
    tasks, published_bands = titles(tasks_of(runs)), dict[str, Any]()
    across = min(4, math.ceil(len(tasks) / math.ceil(len(tasks) / 4)))
    down = math.ceil(len(tasks) / across)
    figure = Figure(figsize=(3.2 * across + 0.8, 2.5 * down + 0.4), layout="constrained")
    for index, (task, title) in enumerate(tasks.items()):
        axes = figure.add_subplot(down, across, index + 1, title=textwrap.fill(title, 36))
        for method, group in by_method(runs, task).items():
            if curves := [run.curve for run in group if len(run.curve)]:
                steps, values = aggregates.aligned(curves, style.smoothing)
                _line(axes, steps, mean_band(values), lines[method])
        own = [run for run in runs if run.task == task and len(run.curve)]
        if quantity == RETURN and own and (published := own[0].published()):
            draw_band(axes, published, until=max(run.curve[-1, 0] for run in own))
            published_bands |= dict(zip(*axes.get_legend_handles_labels()[::-1], strict=True))
        axes.set(
            xlim=(0, None), xlabel="Environment steps", ylabel=quantity * (index % across == 0)
        )
        if quantity == RETURN and task in scored_mixes(runs):
            axes.set_ylabel("Normalised training score")
        elif index and list(tasks)[index - 1] in scored_mixes(runs):
            axes.set_ylabel(quantity)  # Or the mix's label would seem to hold for it too.
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.xaxis.set_major_locator(MaxNLocator(5))
    seeds = Counter((run.task, run.method) for run in runs).values()
    count = "-".join(map(str, sorted({min(seeds), max(seeds)})))
    caption = f"mean of {count} seeds, with a 95% interval" if max(seeds) > 1 else "one seed each"
    caption += f", smoothed over {style.smoothing:.0%}" * (style.smoothing > 0)
    shown = {method: lines[method] for method in methods_of(runs)}
    _legend(figure, shown, published_bands, f"While training: {caption}")
    return figure


def _scores(comparisons: list[Comparison], styles: dict[str, Any]) -> Figure:
    comparisons = [_within_limits(c) for c in comparisons]
    heights = [1.2 + 0.32 * max(len(c.runs), len(c.improvement)) for c in comparisons]
    across = 3 if any(c.improvement for c in comparisons) else 2
    longest = max(len(method) for c in comparisons for method in c.runs)
    margins = 0.13 * min(max(longest - 6, 0), 22)  # For the names, which stand beside two panels.
    figure = Figure(figsize=(2.2 * across + 0.4 + margins, sum(heights)), layout="constrained")
    rows = figure.subfigures(len(comparisons), squeeze=False, height_ratios=heights)[:, 0]
    for row, c in zip(rows, comparisons, strict=True):
        row.suptitle(without_library(c.title), fontsize=10)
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
