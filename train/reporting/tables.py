"""The report as Markdown and CSV. A user's names never become markup or formulae."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from jaxrl.support.statistics import RESAMPLES, Interval
from train.markdown import escaped, merged_by_task, table
from train.reporting import networks
from train.reporting.comparison import Comparison, methods_of
from train.reporting.generalisation import FROM_THE_LOG, Gap, ReturnsTable, method_notes
from train.reporting.runs import Run

SCORES = {
    "eval": "A run is one seed, and its score the mean return of its final evaluation.",
    "train": "A run is one seed, and its score the mean training return "
    "over the last tenth of its budget.",
}
CURVES = {
    "eval": "The curves show the return while training, exploration included. The scores and "
    "verdicts are from the final evaluations, so the two can differ.",
    "train": "The curves show the return while training, exploration included, as the scores do.",
}
UNITS = {
    "normalised score": "Returns are mapped to 0 and 1 by Procgen's published ranges.",
    "relative score": "Where a task has no published range, its worst run here is 0 and its best "
    "is 1, so these scores compare only within this report.",
}
GENERALISATION = (
    "Mean normalised scores. The training score is the final evaluation on training levels, or "
    "without one the training return over the last tenth. The gap is training less test."
)
# With fewer, one method sweeps the other by chance too often: 1 time in 10 with three runs each.
LEAST_RUNS = 4
EVEN_BUDGETS = 0.95


def markdown(
    runs: list[Run],
    comparisons: list[Comparison],
    gaps: list[Gap],
    returns: list[ReturnsTable],
    metric: str,
    remarks: Iterable[str],
) -> str:
    lines = [
        "# Report",
        "",
        f"{SCORES[metric]} Brackets hold 95% intervals from a stratified bootstrap over runs "
        f"({RESAMPLES:,} resamples). With few runs they are somewhat too narrow.",
        *remarks,
        *weaknesses(runs),
    ]
    for comparison in comparisons:
        lines += ["", *_section(comparison)]
    for each in returns:
        lines += ["", *_returns(each)]
    if gaps:
        scores = [
            (escaped(task), escaped(method), count, *(_shown(x, ".3f") for x in intervals))
            for task, method, count, *intervals in gaps
        ]
        header = "Task", "Method", "Runs", "Training score", "Test score", "Gap"
        lines += ["", "## Generalisation", "", GENERALISATION, "", *table(header, scores)]
        if logged := methods_of([x for x in runs if x.tests_generalisation and x.train_is_logged]):
            lines += ["", escaped(f"For {', '.join(logged)}: {FROM_THE_LOG}")]
    protocols = Counter((run.task, run.method, run.protocol) for run in runs)
    rows = merged_by_task(
        (escaped(task), escaped(method), count, escaped(text))
        for (task, method, text), count in protocols.items()
    )
    lines += ["", "## Protocol", "", *table(("Tasks", "Method", "Runs of each", "Each run"), rows)]
    lines += networks.markdown(runs)
    return "\n".join(
        [
            *lines,
            "",
            "![Learning curves](curves.png)",
            "",
            CURVES[metric],
            "",
            "![Scores](scores.png)",
            "",
        ]
    )


def left_out(unfinished: list[Path]) -> list[str]:
    names = ", ".join(escaped(str(path)) for path in unfinished)
    return ["", f"Left out as unfinished: {names}."] if unfinished else []


def failures(seeds: list[str]) -> list[str]:
    names = ", ".join(map(escaped, seeds))
    warning = "A method's score flatters it by as much as it has such seeds."
    return (
        ["", f"Left out because their numbers were not finite: {names}. {warning}"] if seeds else []
    )


def weaknesses(runs: list[Run]) -> Iterator[str]:
    """What would mislead a reader of the figures."""
    for task in dict.fromkeys(run.task for run in runs):
        budgets = [int(run.settings["total_steps"]) for run in runs if run.task == task]
        if min(budgets) < EVEN_BUDGETS * max(budgets):
            yield ""
            yield (
                f"The budgets on {escaped(task)} differ, from {min(budgets):,} to "
                f"{max(budgets):,} steps. Each is rounded down to whole updates."
            )
    for sentence in method_notes(runs):
        yield from ("", escaped(sentence))
    if any(len(run.curve) == 1 for run in runs):
        yield from (
            "",
            "Some runs logged only one return, so they have no curve. "
            "For that, train them anew with a lower log_interval.",
        )


def cautions(uneven: dict[str, list[str]]) -> Iterator[str]:
    for task, names in uneven.items():
        yield ""
        yield (
            f"The runs on {escaped(task)} differ in the environment's "
            f"{escaped(', '.join(names))}, so their scores may not measure the same thing."
        )


def _section(c: Comparison) -> Iterator[str]:
    yield from (f"## {escaped(c.title)}", "")
    if c.unit in UNITS:
        yield from (UNITS[c.unit], "")
    scores = [(escaped(m), n, _shown(c.iqm[m]), _shown(c.mean[m])) for m, n in c.runs.items()]
    yield from table(("Method", "Runs", f"IQM {c.unit}", f"Mean {c.unit}"), scores)
    pairs = []
    for (a, b), chance in c.improvement.items():
        answer = "too few runs to say"
        if chance.low is not None and min(c.runs[a], c.runs[b]) >= LEAST_RUNS:
            answer = "yes" if chance.low > 0.5 else "undecided: the interval includes 0.5"
        pairs.append((escaped(a), escaped(b), _shown(chance, ".2f"), answer))
    if pairs:
        yield ""
        yield from table(("A", "B", "Probability of improvement", "Is A better than B?"), pairs)


def _returns(whole: ReturnsTable) -> Iterator[str]:
    yield from (f"## {escaped(whole.title)}", "", escaped(whole.caption), "")
    header = [f"{escaped(x.name)} {heading.lower()}" for x in whole.methods for heading in x.cells]
    columns = [cells for method in whole.methods for cells in method.cells.values()]
    yield from table(("Game", *header), zip(map(escaped, whole.rows), *columns, strict=True))
    for note in (*dict.fromkeys(x for method in whole.methods for x in method.notes), *whole.notes):
        yield from ("", escaped(note))


def statistics_csv(comparisons: list[Comparison], gaps: list[Gap]) -> str:
    rows: list[Any] = [
        ("task", "unit", "statistic", "method", "versus", "runs", "estimate", "low", "high")
    ]
    for c in comparisons:
        for name, intervals in {"iqm": c.iqm, "mean": c.mean}.items():
            rows += [(c.title, c.unit, name, m, "", c.runs[m], *x) for m, x in intervals.items()]
        for (a, b), x in c.improvement.items():
            rows.append((c.title, "probability", "improvement", a, b, c.runs[a], *x))
    for gap in gaps:
        for name in ("train", "test", "gap"):
            about = gap.task, "normalised score", name, gap.method, "", gap.runs
            rows.append((*about, *getattr(gap, name)))
    return _csv(rows)


def runs_csv(runs: list[Run]) -> str:
    rows = [(r.task, r.method, r.seed, r.score, r.normalised(r.score), str(r.folder)) for r in runs]
    return _csv([("task", "method", "seed", "score", "normalised_score", "folder"), *rows])


def _csv(rows: Iterable[Iterable[Any]]) -> str:
    def cell(value: Any) -> Any:
        if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")):
            return f"'{value}"  # A spreadsheet would run it as a formula.
        return f"{value:.6g}" if isinstance(value, float) else value

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([cell(value) for value in row] for row in rows)
    return text.getvalue()


def _shown(interval: Interval, style: str = ".4g") -> str:
    bounds = "" if interval.low is None else f" [{interval.low:{style}}, {interval.high:{style}}]"
    return f"{interval.estimate:{style}}{bounds}"
