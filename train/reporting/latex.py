"""The scores, and Procgen's returns, as LaTeX tables."""

import math
import unicodedata
from collections.abc import Iterable

import numpy as np

from train.reporting.comparison import Comparison, by_method, methods_of, scored_mixes, tasks_of
from train.reporting.generalisation import MISSING, Columns, ReturnsTable
from train.reporting.runs import Run
from train.reporting.style import titles

SPECIAL = {c: f"\\{c}" for c in "&%$#_{}"} | {
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{c: f"${c}$" for c in "<>|"},
    **{c: f"{{{c}}}" for c in "[*"},  # After `\\`, these would be read as its options.
    **{"±": r"$\pm$", "†": r"$^\dagger$", "‡": r"$^\ddagger$"},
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
# As many as fit the text of an article. Further methods go on in another table.
MOST_RETURN_COLUMNS = 6
PREAMBLE = "% Needs \\usepackage{booktabs}.\n"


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
    if metric == "eval" and any(run.tests_generalisation for run in runs):
        caption += " Where levels are held out, it is on the test levels."
    caption += " A mix has its mean normalised score." * bool(scored_mixes(runs))
    if overall := next((c for c in comparisons if c.is_overall), None):
        rows.append([f"IQM {overall.unit}", *_aggregates(overall, methods)])
        caption += " The IQM is over all shared tasks, with a 95\\% stratified bootstrap interval."
        if overall.unit == "relative score":
            caption += " On each task, the worst run scores 0 and the best 1."
    caption += " The highest is in bold." * (len(methods) > 1)
    if turned := len(methods) > max(MOST_METHOD_COLUMNS, len(rows) - 1):
        rows = [list(column) for column in zip(*rows, strict=True)]
    head, *body = map(_line, rows)
    if overall and not turned:
        body.insert(-1, "\\midrule")
    return PREAMBLE + _float("\\small", caption, "scores", len(rows[0]) - 1, [head], body)


def returns(tables: list[ReturnsTable]) -> str:
    floats = list[str]()
    for whole in tables:
        parts: list[list[Columns]] = [[]]
        for method in whole.methods:
            if sum(len(x.cells) for x in (*parts[-1], method)) > MOST_RETURN_COLUMNS:
                parts.append([])
            parts[-1].append(method)
        for part in parts:
            floats.append(_returns(whole, part, part is parts[0], f"returns-{len(floats) + 1}"))
    return PREAMBLE + "\n".join(floats)


def _returns(whole: ReturnsTable, methods: list[Columns], is_first: bool, label: str) -> str:
    names, rules, count = [""], "", 0
    for method in methods:
        width = len(method.cells)
        # In a box, a long name wraps and does not stretch its columns.
        name = f"\\parbox[b]{{{4.8 * width:.1f}em}}{{\\centering {escaped(method.name)}}}"
        names.append(f"\\multicolumn{{{width}}}{{c}}{{{name}}}")
        rules += f"\\cmidrule(lr){{{count + 2}-{count + width + 1}}}"
        count += width
    head = [_line(names), rules, _line(["", *(x for method in methods for x in method.cells)])]
    columns = [map(_figure, cells) for method in methods for cells in method.cells.values()]
    body = [_line(row) for row in zip(map(escaped, whole.rows), *columns, strict=True)]
    if whole.has_mean:
        body.insert(-1, "\\midrule")
    caption = f"{whole.title}. {whole.caption}" if is_first else f"{whole.title}, continued."
    notes = [*dict.fromkeys(x for method in methods for x in method.notes), *whole.notes * is_first]
    notes = [escaped(note).replace("--", "-{}-") + "\\par" for note in notes]  # Flags, not dashes.
    notes = ["\\par\\smallskip\\raggedright\\scriptsize", *notes] if notes else []
    size = "\\footnotesize\\setlength{\\tabcolsep}{2.5pt}"
    return _float(size, escaped(caption), label, count, head, body, notes)


def _figure(cell: str) -> str:
    mean, _, spread = cell.partition(" ± ")
    spread = spread and f"{{\\scriptstyle\\pm{spread}}}"
    return "--" if cell == MISSING else f"${mean}{spread}$"


def _line(cells: Iterable[str]) -> str:
    return f"{' & '.join(cells)} \\\\"


def _float(
    size: str,
    caption: str,
    label: str,
    columns: int,
    head: list[str],
    body: list[str],
    notes: Iterable[str] = (),
) -> str:
    return "\n".join(
        [
            "\\begin{table}[t]",
            f"  \\centering{size}",
            f"  \\caption{{{caption}}}",
            f"  \\label{{tab:{label}}}",
            f"  \\begin{{tabular}}{{l{'c' * columns}}}",
            *(f"    {line}" for line in ("\\toprule", *head, "\\midrule", *body, "\\bottomrule")),
            "  \\end{tabular}",
            *(f"  {note}" for note in notes),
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
