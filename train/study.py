"""Trains a grid of environments, methods and seeds, and reports on it. Run again, it carries on."""

import contextlib
import dataclasses
import shlex
from pathlib import Path

from jaxrl.core.errors import Diverged, RunFailed, UserError, counted
from jaxrl.core.files import local_path
from jaxrl.core.progress import say
from jaxrl.core.settings import Index, settings
from jaxrl.run.signals import Stopped
from jaxrl.run.storage.folder import RunFolder, write_text
from jaxrl.run.training import run_training
from train import flags, report
from train.command import run
from train.markdown import escaped
from train.reporting import tables
from train.studies import slurm, tuning
from train.studies.grid import Cell, Grid, read_grid
from train.studies.results import Results


@settings
class StudyOptions:
    """The study. FILE is its YAML file."""

    out: str | None = None
    """Holds the runs, results.json and the report; by default runs/ and then FILE's name."""
    status: bool = False
    """List the cells, each with its number and whether it has finished, and stop."""
    cell: Index | None = None
    """Train only the cell with this number. Several such commands may run at once."""
    slurm: bool = False
    """Write submit.sh, which runs the cells as Slurm arrays, and stop."""


def main(argv: list[str]) -> None:
    paths, words = flags.split_paths(argv, switches=("status", "slurm"))
    prog = "python -m train.study FILE"
    options = flags.parse(words, {"options": StudyOptions()}, prog, __doc__)["options"]
    if len(paths) != 1:
        raise UserError("Name one study file, such as studies/quick.yaml.")
    if options.status + options.slurm + (options.cell is not None) > 1:
        raise UserError("--status, --cell and --slurm each go alone.")
    out = local_path(options.out or f"runs/{paths[0].stem}")
    grid = read_grid(file := paths[0], out)
    if RunFolder(out).identity_file.exists():
        raise UserError(f"{out} holds a run. Choose another --out.")
    study = Study(grid, Results(out, grid.outline))
    study.require_some_choice_fits()
    for change in study.changed_code():
        say(change)
    if options.status:
        return study.print_status()
    try:
        out.mkdir(parents=True, exist_ok=True)
        if options.slurm:
            write_text(script := out / "submit.sh", slurm.script(grid, file, out))
            cells = counted(len(grid), "cell")
            say(f"Submit {cells} and the report with: sh {shlex.quote(str(script))}")
        elif options.cell is not None:
            study.train(study.cell(options.cell))
        else:
            study.finish(f"python -m train.study {Path(file.parent.name, file.name)}")
    except OSError as error:
        raise UserError(f"Cannot write in {out}: {error.strerror}.") from None


@dataclasses.dataclass
class Study:
    grid: Grid
    results: Results

    def require_some_choice_fits(self) -> None:
        """A reported cell that no choice could lead to is refused now, and not after the tuning."""
        for *others, last in self.grid.candidates:
            for cell in others:
                with contextlib.suppress(UserError):
                    self.results.find(cell)
                    break
            else:
                self.results.find(last)

    def changed_code(self) -> list[str]:
        return self.results.changed_code([*self.grid.tuning, *(c[0] for c in self.grid.candidates)])

    def cells(self) -> list[Cell]:
        """The tuning cells and, once all of those have finished, the reported ones."""
        if [cell for cell in self.grid.tuning if not self.results.find(cell)]:
            return self.grid.tuning
        chosen = tuning.chosen(self.grid, tuning.merits(self.grid, self.results))
        for cell in chosen:
            try:
                self.results.find(cell)  # Refuses a changed one before anything trains.
            except UserError as error:
                if not cell.choice:
                    raise
                raise UserError(
                    f"Tuning chooses {cell.choice} for {cell.method}, which depends on all of the "
                    f"study's environments, methods and values. {error}"
                ) from None
        return self.grid.tuning + chosen

    def cell(self, number: int) -> Cell:
        if number >= len(self.grid):
            raise UserError(f"The cells are numbered 0 to {len(self.grid) - 1}.")
        if number < len(self.grid.tuning):
            return self.grid.tuning[number]
        if number >= len(cells := self.cells()):
            raise UserError(f"Cell {number} waits for the tuning cells, 0 to {len(cells) - 1}.")
        return cells[number]

    def train(self, cell: Cell) -> None:
        if self.results.find(cell):
            return say(f"{cell.name} has finished.")
        folder = self.results.folder(cell)
        resume = folder.path if folder.identity_file.exists() else None
        try:
            run_training(dataclasses.replace(cell.request, run_dir=folder.path, resume=resume))
        except Diverged as error:
            say(f"{error} {cell.name} is recorded as failed, and the study goes on.")
        except Stopped as stop:
            stop.args = (f"Saved and stopped in {folder.path}. The same command carries on.",)
            raise

    def finish(self, command: str) -> None:
        while waiting := [(i, c) for i, c in enumerate(self.cells()) if not self.results.find(c)]:
            self.results.save(command)
            say(f"\nCell {waiting[0][0]}. Unfinished in this stage: {len(waiting)}.")
            self.train(waiting[0][1])
        self.results.save(command)
        self._report()

    def print_status(self) -> None:
        cells = self.cells()
        for number, cell in enumerate(cells):
            state = "begun" if self.results.folder(cell).identity_file.exists() else "waiting"
            if record := self.results.find(cell):
                state = "finished" if record["scores"] else "failed"
            print(f"{number:>4}  {state:<8}  {cell.name}")
        for number in range(len(cells), len(self.grid)):
            name = self.grid.candidates[number - len(cells)][0].name
            print(f"{number:>4}  {'waiting':<8}  {name}, after the tuning")

    def _report(self) -> None:
        from train.reporting.figures import draw_curves

        grid, out = self.grid, self.results.root / "report"
        cells, after = self.cells()[len(grid.tuning) :], list[str]()
        if not self.results.runs(cells):
            raise RunFailed("Every reported seed of the study failed, so there is no report.")
        out.mkdir(exist_ok=True)
        for index, column in enumerate(grid.outline.track, 1):
            runs = self.results.runs(cells, column)
            if any(len(run.curve) for run in runs):
                draw_curves(runs, column, out / f"tracked-{index}")
                after += ["", f"![{column} over time](tracked-{index}.png)"]
            else:
                say(
                    f"{column} is not drawn: it is not in results.json, nor in any run's train.csv."
                )
        after += tuning.markdown(grid, tuning.merits(grid, self.results))
        failed = [f"seed {s} of {c.name}" for c in cells for s in self.results.failed_seeds(c)]
        before = tables.failures(failed)
        for change in self.changed_code():
            before += ["", escaped(change)]
        report.write(self.results.runs(cells), grid.outline.metric, out, before, after)


if __name__ == "__main__":
    run(main)
