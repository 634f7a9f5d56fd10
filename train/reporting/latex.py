"""The scores as a LaTeX table."""

import math
import unicodedata

import numpy as np

from train.reporting.comparison import Comparison, by_method, methods_of, tasks_of
from train.reporting.runs import Run
from train.reporting.style import titles

SPECIAL = {c: f"\\{c}" for c in "&%$#_{}"} | {
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{c: f"${c}$" for c in "<>|"},
    **{c: f"{{{c}}}" for c in "[*"},  # After `\\`, these would be read as its options.
}
GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
SCORES = {
    "eval": "Final evaluation return",
    "train": "Training return over the last tenth of the budget",
}
MOST_METHOD_COLUMNS = 4


def table(runs: list[Run], comparisons: list[Comparison], metric: str) -> str:
    """Tasks are its rows, unless many methods fit better that way."""
    methods, tasks = methods_of(runs), titles(tasks_of(runs))
    rows = [["", *map(escaped, methods)]]
    rows += [
        [escaped(title), *_means(by_method(runs, task), methods)] for task, title in tasks.items()
    ]
    counts = sorted({len(group) for task in tasks for group in by_method(runs, task).values()})
    seeds = "--".join(map(str, dict.fromkeys([counts[0], counts[-1]])))
    caption = f"{SCORES[metric]}: mean $\\pm$ standard error over {seeds} seeds."
    caption = caption if counts[-1] > 1 else f"{SCORES[metric]}, on one seed."
    if overall := next((c for c in comparisons if c.unit != "return"), None):
        rows.append([f"IQM {overall.unit}", *_aggregates(overall, methods)])
        caption += " The IQM is over all shared tasks, with a 95\\% stratified bootstrap interval."
        if overall.unit == "relative score":
            caption += " On each task, the worst run scores 0 and the best 1."
    caption += " The highest is in bold." * (len(methods) > 1)
    if turned := len(methods) > max(MOST_METHOD_COLUMNS, len(rows) - 1):
        rows = [list(column) for column in zip(*rows, strict=True)]
    lines = [f"    {' & '.join(row)} \\\\" for row in rows]
    if overall and not turned:
        lines.insert(-1, "    \\midrule")
    return "\n".join(
        [
            "% Needs \\usepackage{booktabs}.",
            "\\begin{table}[t]",
            "  \\centering\\small",
            f"  \\caption{{{caption}}}",
            "  \\label{tab:scores}",
            f"  \\begin{{tabular}}{{l{'c' * (len(rows[0]) - 1)}}}",
            "    \\toprule",
            lines[0],
            "    \\midrule",
            *lines[1:],
            "    \\bottomrule",
            "  \\end{tabular}",
            "\\end{table}\n",
        ]
    )


def escaped(text: str) -> str:
    """pdfLaTeX has no Greek in text, so those letters become mathematics."""

    def one(character: str) -> str:
        *kind, letter = unicodedata.name(character, "").replace("LAMDA", "LAMBDA").split() or [""]
        letter = letter.title() if "CAPITAL" in kind else letter.lower()
        is_greek = "GREEK" in kind and letter in GREEK.split()
        return f"$\\{letter}$" if is_greek else SPECIAL.get(character, character)

    return "".join(map(one, " ".join(text.split())))


def _means(groups: dict[str, list[Run]], methods: list[str]) -> list[str]:
    """A task's figures share their last place, which gives the largest three digits or more."""
    scores = {method: np.array([run.score for run in group]) for method, group in groups.items()}
    largest = max(abs(x.mean()) for x in scores.values()) or 1
    places = max(0, 2 - math.floor(math.log10(largest)))
    means = {method: round(x.mean(), places) + 0 for method, x in scores.items()}
    cells = dict.fromkeys(methods, "--")
    for method, x in scores.items():
        error = f" \\pm {x.std(ddof=1) / len(x) ** 0.5:.{places}f}" if len(x) > 1 else ""
        cells[method] = f"${_marked(means, method, places)}{error}$"
    return list(cells.values())


def _aggregates(overall: Comparison, methods: list[str]) -> list[str]:
    estimates, cells = {m: round(x.estimate, 2) + 0 for m, x in overall.iqm.items()}, []
    for method in methods:
        _, low, high = overall.iqm[method]
        interval = "" if low is None else f"\\ [{low:.2f}, {high:.2f}]"
        cells.append(f"${_marked(estimates, method, 2)}{interval}$")
    return cells


def _marked(values: dict[str, float], method: str, places: int) -> str:
    text, is_best = f"{values[method]:.{places}f}", values[method] == max(values.values())
    return f"\\mathbf{{{text}}}" if is_best and len(values) > 1 else text
