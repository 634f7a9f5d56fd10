"""`submit.sh`, against a stand-in for `sbatch`, and its jobs against one for Python."""

import os
import subprocess

import pytest

from train.studies import slurm


class Grid(list):
    def __init__(self, tuning, reported):
        super().__init__(range(tuning + reported))
        self.tuning = self[:tuning]


@pytest.fixture
def submit(tmp_path, monkeypatch):
    """Each job's options, with its script under "--wrap". `python` is what a job then runs."""

    def run(grid, python='shift 6; echo "$2"', **variables):
        programs = {"sbatch": f'printf "%s\\n" "$@" "" >> {tmp_path}/jobs; echo 7', "a py": python}
        for name, text in programs.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
            (tmp_path / name).chmod(0o755)
        with monkeypatch.context() as patch:
            patch.setattr("sys.executable", str(tmp_path / "a py"))
            script = slurm.script(grid, tmp_path / "it's.yaml", tmp_path)
        variables["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
        subprocess.run(["sh", "-c", script], env=variables, check=True)
        jobs = (tmp_path / "jobs").read_text().replace("--wrap\n", "--wrap=").strip().split("\n\n")
        return [dict(word.partition("=")[::2] for word in job.splitlines()) for job in jobs]

    return run


def start(job, index):
    variables = os.environ | {"SLURM_ARRAY_TASK_ID": str(index)}
    return subprocess.Popen(["sh", "-c", job["--wrap"]], env=variables, stdout=subprocess.PIPE)


@pytest.mark.parametrize(("tuning", "reported"), [(0, 1001), (999, 3), (1003, 2)])
@pytest.mark.slow
def test_each_cell_runs_once_in_its_stage_under_a_stock_array_size(submit, tuning, reported):
    *arrays, _ = submit(Grid(tuning, reported))
    stages = filter(None, [range(tuning), range(tuning, tuning + reported)])
    for job, stage in zip(arrays, stages, strict=True):
        first, last = map(int, job["--array"].split("-"))
        assert last <= 1000
        outputs = (start(job, index).communicate()[0] for index in range(first, last + 1))
        assert sorted(int(cell) for output in outputs for cell in output.split()) == list(stage)


def test_the_largest_study_fits_a_stock_queue_and_strands_no_job(submit):
    jobs = submit(Grid(6000, 4000), MAX_RUNNING="20")
    assert [job.get("--array") for job in jobs] == ["0-1000%20", "0-1000%20", None]
    assert [job["--kill-on-invalid-dep"] for job in jobs[1:]] == ["yes", "yes"]


def test_a_failed_cell_fails_its_job_but_not_the_jobs_other_cells(submit):
    job = start(submit(Grid(0, 3000), 'shift 6; echo "$2"; [ "$2" != 5 ]')[0], 5)
    assert (job.communicate()[0].split(), job.returncode) == ([b"5", b"1006", b"2007"], 1)


def test_a_job_at_its_time_limit_lets_its_cell_save_and_starts_no_other(submit):
    python = "trap 'echo saved; exit 143' TERM; echo began; for i in $(seq 400); do sleep .05; done"
    job = start(submit(Grid(0, 3000), python)[0], 5)
    assert job.stdout.readline() == b"began\n"
    job.terminate()
    assert (job.communicate()[0], job.returncode) == (b"saved\n", 143)
