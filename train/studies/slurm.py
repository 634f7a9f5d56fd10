"""A study as Slurm arrays: the tuning runs, then the reported runs, then the report."""

import shlex
import sys
from pathlib import Path

from train.studies.grid import Grid

HEAD = """\
#!/bin/sh
# Submits the study. Options go to every job, as in `sh submit.sh --gpus=1 --time=8:00:00`.
# `MAX_RUNNING=20 sh submit.sh` lets no more than 20 jobs run at once.
# A job that is stopped saves its run, and later stages are cancelled. Submit again to carry on.
set -eu
"""
# Slurm's default MaxArraySize is 1001, and each index counts towards a MaxJobCount of 10,000.
LAST_INDEX = 1000
# Slurm signals only the shell, which passes that on and waits for the run to save itself.
IN_TURN = (
    "status=0; trap 'kill $!; wait; exit 143' HUP INT TERM USR1 USR2 XCPU; "
    "for cell in $(seq $(({first} + SLURM_ARRAY_TASK_ID)) {stride} {last}); "
    'do {command} --cell "$cell" & wait $! || status=$?; done; exit $status'
)


def script(grid: Grid, file: Path, out: Path) -> str:
    study = [
        sys.executable,
        "-m",
        "jaxrl",
        "study",
        str(file.resolve()),
        "--out",
        str(out.resolve()),
    ]
    command, lines = shlex.join(study), [f"cd {shlex.quote(str(Path.cwd()))}"]
    logs = shlex.quote(f"--output={str(out.resolve()).replace('%', '%%')}/slurm-%j.log")
    # By default, a job waits for ever behind one that failed or met its time limit.
    options = f"--parsable --requeue --kill-on-invalid-dep=yes --signal=B:TERM@120 {logs}"
    stages = [range(len(grid.tuning)), range(len(grid.tuning), len(grid))]
    jobs = [_array(cells, command) for cells in stages if cells]
    for index, (array, work) in enumerate([*jobs, ("", f"exec {command}")]):
        array = array and f' --array="{array}${{MAX_RUNNING:+%$MAX_RUNNING}}"'
        after = ' --dependency="afterok:${job%%;*}"' if index else ""
        lines += [
            f'job=$(sbatch {options} "$@"{array}{after} \\',
            f"  --wrap {shlex.quote(work)})",
            'echo "Submitted $job"',
        ]
    return HEAD + "".join(f"{line}\n" for line in lines)


def _array(cells: range, command: str) -> tuple[str, str]:
    """Its indices, and the work of each: one cell or, where there are too many, several in turn."""
    if cells[-1] <= LAST_INDEX:
        return f"{cells[0]}-{cells[-1]}", f'exec {command} --cell "$SLURM_ARRAY_TASK_ID"'
    size = min(len(cells), LAST_INDEX + 1)
    work = IN_TURN.format(first=cells[0], stride=size, last=cells[-1], command=command)
    return f"0-{size - 1}", work
