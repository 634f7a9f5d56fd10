import csv
import shutil

import jax
import numpy as np
import pytest

from jaxrl.run.storage.checkpoints import read_latest
from jaxrl.run.storage.folder import RunFolder, saved_steps

# Twelve updates of a linear network: one compiled program serves most tests of the run machinery.
TINY = {"num_envs": 4, "num_steps": 16, "num_minibatches": 2, "head_sizes": [], "total_steps": 768}
TINY |= {"log_interval": 128, "eval_interval": 256, "eval_episodes": 2, "checkpoint_interval": 192}


def slow(*values, id=None):
    """A parameter case that is left to `pytest -m slow`."""
    return pytest.param(*values, id=id, marks=pytest.mark.slow)


def slow_except(quick, cases):
    return [case if case in quick else slow(case) for case in cases]


def words_of(settings):
    pairs = ((name, v if isinstance(v, list) else [v]) for name, v in settings.items())
    return [str(word) for name, values in pairs for word in (f"--{name}", *values)]


def logged(run, name="train.csv"):
    """A log's rows as written, timings aside."""
    with (run / name).open() as file:
        rows = list(csv.DictReader(file))
    return [{k: v for k, v in row.items() if k != "sps" and not k.endswith("_sec")} for row in rows]


def final_state(run):
    folder = RunFolder(run)
    return [read_latest(folder.checkpoints_of(seeds)).arrays for seeds in folder.seed_groups()]


def assert_same_state(run, other):
    states = final_state(run)
    assert states
    np.testing.assert_equal(states, final_state(other))


def assert_same_run(run, other):
    assert_same_state(run, other)
    for log in ("train.csv", "evals.csv"):
        assert logged(run, log) == logged(other, log)


def rewound(run, copy, step):
    """A copy of a finished run, as if it had died some time after its checkpoint at `step`."""
    shutil.copytree(run, copy)
    for folder in (copy / "checkpoints").iterdir():
        for later in filter(lambda saved: saved > step, saved_steps(folder)):
            shutil.rmtree(folder / str(later))
    return copy


def plain_pool(x):
    """IMPALA's max-pool, as XLA has it."""
    padding = (0, 0), (1, 1), (1, 1), (0, 0)
    return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)
