"""Trains a grid of environments, methods and seeds, and reports on it. Run again, it carries on."""

import contextlib
import dataclasses
import shlex
from collections.abc import Iterable
from pathlib import Path

from jaxrl.run.signals import resumed_by_the_same_command
from jaxrl.run.storage.folder import RunFolder, write_text
from jaxrl.run.together import sweep_of, train_together
from jaxrl.run.training import Request, run_training
from jaxrl.runners.devices.selection import select_device, stay_on_cpu, wants_cpu
from jaxrl.runners.devices.sharing import claim_gpus
from jaxrl.support.errors import Diverged, RunFailed, UserError, counted
from jaxrl.support.files import checksums, local_path
from jaxrl.support.progress import say
from jaxrl.support.settings import Index, settings
from train import flags, report
from train.command import run
from train.markdown import escaped
from train.reporting import tables
from train.reporting.naming import uneven_options
from train.studies import slurm, tuning
from train.studies.grid import Cell, Grid, StudyFile
from train.studies.results import Results, require_same_files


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
    run_study(*flags.split_paths(argv, [StudyOptions]))


def run_study(paths: list[Path], words: dict[str, list[str]]) -> Path:
    """Returns the study's folder."""
    prog = "python -m train.study FILE"
    options = flags.parse(words, {"options": StudyOptions()}, prog, __doc__)["options"]
    if len(paths) != 1:
        raise UserError("Name one study file, such as studies/quick.yaml.")
    if options.status + options.slurm + (options.cell is not None) > 1:
        raise UserError("--status, --cell and --slurm each go alone.")
    out = local_path(options.out or f"runs/{paths[0].stem}")
    source = StudyFile(file := paths[0])
    _open_device(source, options)
    grid = source.grid(out)
    if RunFolder(out).identity_file.exists():
        raise UserError(f"{out} holds a run. Choose another --out.")
    study = Study(grid, Results(out, grid.outline, grid.reading))
    study.require_some_choice_fits()
    for change in study.changed_code():
        say(change)
    if options.status:
        study.print_status()
        return out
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
    return out


def _open_device(source: StudyFile, options: StudyOptions) -> None:
    runs = source.placement()
    if len(named := sorted({run.device for run in runs} - {"auto"})) > 1:
        both = " and ".join(named)
        raise UserError(f"{source.path}: A study has one device, and this names {both}.")
    if options.status or options.slurm:
        return stay_on_cpu()
    device = named[0] if named else "auto"
    if options.cell is not None and not wants_cpu(device):
        claim_gpus(max((run.num_devices or 1 for run in runs), default=1))
    select_device(device)


@dataclasses.dataclass
class Study:
    grid: Grid
    results: Results

    def require_some_choice_fits(self) -> None:
        """A reported cell that no choice could lead to is refused now, and not after the tuning."""
        for cells in self.grid.candidates:
            # The refusal is that of the choice that was trained, so it names what really changed.
            *others, last = sorted(cells, key=self.results.has_begun_with_its_choice)
            for cell in others:
                with contextlib.suppress(UserError):
                    self.results.finished(cell)
                    break
            else:
                self.results.finished(last)

    def changed_code(self) -> list[str]:
        return self.results.changed_code([*self.grid.tuning, *(c[0] for c in self.grid.candidates)])

    def cells(self) -> list[Cell]:
        """The tuning cells and, once all of those have finished, the reported ones."""
        if [cell for cell in self.grid.tuning if not self.results.finished(cell)]:
            return self.grid.tuning
        chosen = tuning.chosen(self.grid, tuning.merits(self.grid, self.results))
        for cell in chosen:
            try:
                self.results.finished(cell)  # Refuses a changed one before anything trains.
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

    def train(self, cell: Cell, later: Iterable[Cell] = ()) -> None:
        """Some of the `later` cells may train together with it."""
        if not (parts := self.results.unfinished(cell)):
            return say(f"{cell.name} has finished.")
        together = self.grid.outline.together
        others = [self.results.unfinished(x)[0] for x in later if x.task == cell.task]
        for part in parts:
            requests = [self._request(x) for x in (part, *(others if part is parts[0] else ()))]
            requests = (
                requests[:1]
                if together == "never" or not others
                else sweep_of(requests, together == "auto")
            )
            with resumed_by_the_same_command(requests[0].run_dir):
                failures = self._train(requests)
            for request, error in zip(requests, failures, strict=True):
                if error:
                    say(f"{error} {request.run_dir} is recorded as failed, and the study goes on.")

    def _request(self, part: Cell) -> Request:
        folder = self.results.folder(part)
        resume = folder.path if folder.identity_file.exists() else None
        require_same_files("the study", part.files, checksums(part.request.env.task_files))
        return dataclasses.replace(part.request, run_dir=folder.path, resume=resume, plan=None)

    def _train(self, requests: list[Request]) -> list[Diverged | None]:
        if len(requests) > 1:
            say(f"{len(requests)} cells train together, and this is the first one's progress.")
            return train_together(requests)
        try:
            run_training(requests[0])
        except Diverged as error:
            return [error]
        return [None]

    def finish(self, command: str) -> None:
        while waiting := [
            (i, c) for i, c in enumerate(self.cells()) if not self.results.finished(c)
        ]:
            self.results.save(command)
            say(f"\nCell {waiting[0][0]}. Unfinished in this stage: {len(waiting)}.")
            self.train(waiting[0][1], [cell for _, cell in waiting[1:]])
        self.results.save(command)
        self._report()

    def print_status(self) -> None:
        cells = self.cells()
        for number, cell in enumerate(cells):
            state = "begun" if self.results.folder(cell).identity_file.exists() else "waiting"
            if self.results.finished(cell):
                state = "finished" if self.results.runs([cell]) else "failed"
            print(f"{number:>4}  {state:<8}  {cell.name}")
        for number in range(len(cells), len(self.grid)):
            name = self.grid.candidates[number - len(cells)][0].name
            print(f"{number:>4}  {'waiting':<8}  {name}, after the tuning")

    def _report(self) -> None:
        from train.reporting.figures import draw_curves, draw_sensitivity, line_styles

        grid, out = self.grid, self.results.root / "report"
        cells, after = self.cells()[len(grid.tuning) :], list[str]()
        if not self.results.runs(cells):
            raise RunFailed("Every reported seed of the study failed, so there is no report.")
        out.mkdir(exist_ok=True)
        for index, column in enumerate(grid.outline.track, 1):
            runs = self.results.runs(cells, column)
            if any(len(run.curve) for run in runs):
                draw_curves(grid.style.apply(runs), column, out / f"tracked-{index}", grid.style)
                after += ["", f"![{column} over time](tracked-{index}.png)"]
            else:
                say(
                    f"{column} is not drawn: it is not in results.json, nor in any run's train.csv."
                )
        after += tuning.markdown(grid, tuning.merits(grid, self.results))
        runs = self.results.runs(cells)
        lines = line_styles(grid.style.apply(runs), grid.style)
        for setting, merits in tuning.sensitivity(grid, self.results).items():
            shown = {grid.style.shown(method): x for method, x in merits.items()}
            shown = {method: shown[method] for method in lines if method in shown}
            draw_sensitivity(setting, shown, lines, out / f"sensitivity-{setting}")
            after += ["", f"![Sensitivity to {setting}](sensitivity-{setting}.png)"]
        failed = [f"seed {s} of {c.name}" for c in cells for s in self.results.failed_seeds(c)]
        before = [*tables.failures(failed), *tables.cautions(uneven_options(runs))]
        for change in self.changed_code():
            before += ["", escaped(change)]
        report.write(runs, grid.outline.metric, out, before, after, grid.style)


if __name__ == "__main__":
    run(main)
