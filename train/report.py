"""Compares methods over seeds: `python -m train.report RUN... --out DIR`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from jaxrl.core.errors import UserError
from jaxrl.core.files import local_path
from jaxrl.core.progress import say
from jaxrl.core.settings import settings
from jaxrl.run.storage.folder import RunFolder, write_text
from train import flags
from train.command import run
from train.reporting import tables
from train.reporting.comparison import compare
from train.reporting.generalisation import gaps
from train.reporting.runs import Run, failed_seeds, find_folders, read_runs, uneven_options


@settings
class ReportOptions:
    """The report. Each RUN is a run folder, or a folder of them."""

    out: str = "report"
    """The folder to write; an earlier report there is replaced."""
    metric: Literal["eval", "train"] = "eval"
    """A run's score: its final evaluation, or its training return in the last tenth."""


def main(argv: list[str]) -> None:
    paths, words = flags.split_paths(argv)
    prog = "python -m train.report RUN..."
    options = flags.parse(words, {"options": ReportOptions()}, prog, __doc__)["options"]
    if not paths:
        raise UserError("Name the run folders to compare, or a folder that holds them.")
    out = local_path(options.out)
    if RunFolder(out).identity_file.exists():
        raise UserError(f"{out} holds a run, whose curves.png a report would replace.")
    runs, unfinished = read_runs(folders := find_folders(paths), options.metric)
    remarks = [
        *tables.left_out(unfinished),
        *tables.failures(failed_seeds(folders, runs)),
        *tables.cautions(uneven_options(runs)),
    ]
    write(runs, options.metric, out, remarks)


def write(
    runs: list[Run], metric: str, out: Path, before: Iterable[str] = (), after: Iterable[str] = ()
) -> None:
    """`before` and `after` are lines of Markdown."""
    comparisons, held_out = compare(runs), list(gaps(runs)) if metric == "eval" else []
    text = tables.markdown(runs, comparisons, held_out, metric, before)
    text += "".join(f"{line}\n" for line in after)

    from train.reporting.figures import draw

    try:
        out.mkdir(parents=True, exist_ok=True)
        write_text(out / "report.md", text)
        write_text(out / "report.csv", tables.statistics_csv(comparisons, held_out))
        write_text(out / "runs.csv", tables.runs_csv(runs))
        draw(runs, comparisons, out)
    except OSError as error:
        raise UserError(f"Cannot write the report in {out}: {error.strerror}.") from None
    print(text.partition("\n![Learning")[0])
    say(f"Report: {out / 'report.md'}")


if __name__ == "__main__":
    run(main)
