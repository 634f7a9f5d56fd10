"""A study as Slurm arrays: the tuning runs, then the reported runs, then the report."""

import shlex
import sys
from pathlib import Path

from train.studies.grid import Grid

HEAD = """\
#!/bin/sh
# Submits the study. Options go to every job, as in `sh submit.sh --gpus=1 --time=8:00:00`.
# A job that is stopped saves its run. Submit again, and it carries on.
set -eu
"""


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
    command, lines = f"exec {shlex.join(study)}", [f"cd {shlex.quote(str(Path.cwd()))}"]
    logs = shlex.quote(f"--output={str(out.resolve()).replace('%', '%%')}/slurm-%j.log")
    stages = [range(len(grid.tuning)), range(len(grid.tuning), len(grid))]
    jobs = [
        (f" --array={cells[0]}-{cells[-1]}", f'{command} --cell "$SLURM_ARRAY_TASK_ID"')
        for cells in stages
        if cells
    ]
    for index, (array, work) in enumerate([*jobs, ("", command)]):
        after = ' --dependency="afterok:${job%%;*}"' if index else ""
        lines += [
            f'job=$(sbatch --parsable --requeue --signal=B:TERM@120 {logs} "$@"{array}{after} \\',
            f"  --wrap {shlex.quote(work)})",
            'echo "Submitted $job"',
        ]
    return HEAD + "".join(f"{line}\n" for line in lines)
