"""Compares methods over seeds: `python -m train.report RUN... --out DIR`."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from jaxrl.config.yaml_file import read_settings
from jaxrl.run.storage.folder import RunFolder, write_text
from jaxrl.support.errors import UserError
from jaxrl.support.files import local_path
from jaxrl.support.progress import say
from jaxrl.support.settings import settings
from train import flags
from train.command import run
from train.reporting import latex, tables
from train.reporting.comparison import compare
from train.reporting.generalisation import gaps, returns_tables
from train.reporting.naming import read_runs
from train.reporting.runs import Run, failed_seeds, find_folders
from train.reporting.style import MAPPINGS, Style

CAPTIONS = {
    "aggregate": "The IQM over all runs of the shared tasks, with a 95% stratified bootstrap band. "
    "Without a published range, a task's curves are scaled to run from 0 to 1.",
    "profiles": "Performance profiles of the scores, with 95% stratified bootstrap bands.",
}


@settings
class ReportOptions:
    """The report. Each RUN is a run folder, or a folder of them."""

    out: str = "report"
    """The folder to write; an earlier report there is replaced."""
    metric: Literal["eval", "train"] = "eval"
    """A run's score: its final evaluation, or its training return in the last tenth."""
    style: str | None = None
    """A YAML file with any of order, names, colours and smoothing."""


def main(argv: list[str]) -> None:
    report(*flags.split_paths(argv, [ReportOptions]))


def report(paths: list[Path], words: dict[str, list[str]]) -> Path:
    prog = "python -m train.report RUN..."
    options = flags.parse(words, {"options": ReportOptions()}, prog, __doc__)["options"]
    if not paths:
        raise UserError("Name the run folders to compare, or a folder that holds them.")
    out = local_path(options.out)
    if RunFolder(out).identity_file.exists():
        raise UserError(f"{out} holds a run, whose curves.png a report would replace.")
    style = _read_style(local_path(options.style)) if options.style else Style()
    runs, unfinished = read_runs(folders := find_folders(paths), options.metric)
    remarks = [
        *tables.left_out(unfinished),
        *tables.failures(failed_seeds(folders, runs)),
    ]
    tasks = sorted({run.task for run in runs})
    style.check([run.method for run in runs], tasks)
    in_order = dataclasses.replace(style, order=(*style.order, *tasks))
    write(runs, options.metric, out, remarks, style=in_order)
    return out


def _read_style(path: Path) -> Style:
    values = read_settings(path, named=MAPPINGS)
    try:
        return Style.read(values)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def write(
    runs: list[Run],
    metric: str,
    out: Path,
    before: Iterable[str] = (),
    after: Iterable[str] = (),
    style: Style | None = None,
) -> None:
    """`before` and `after` are lines of Markdown."""
    runs = (style := style or Style()).apply(runs)
    comparisons, held_out = compare(runs), list(gaps(runs)) if metric == "eval" else []
    returns = list(returns_tables(runs, metric))
    text = tables.markdown(runs, comparisons, held_out, returns, metric, before)

    from train.reporting.figures import draw

    try:
        out.mkdir(parents=True, exist_ok=True)
        more = [
            f"\n![{name}]({name}.png)\n\n{CAPTIONS[name]}"
            for name in draw(runs, comparisons, out, style)
        ]
        write_text(out / "report.md", text + "".join(f"{line}\n" for line in (*more, *after)))
        write_text(out / "table.tex", latex.table(runs, comparisons, metric))
        if returns:
            write_text(out / "returns.tex", latex.returns(returns))
        else:
            (out / "returns.tex").unlink(missing_ok=True)
        write_text(out / "report.csv", tables.statistics_csv(comparisons, held_out))
        write_text(out / "runs.csv", tables.runs_csv(runs))
    except OSError as error:
        raise UserError(f"Cannot write the report in {out}: {error.strerror}.") from None
    print(text.partition("\n![Learning")[0])
    say(f"Report: {out / 'report.md'}")


if __name__ == "__main__":
    run(main)
