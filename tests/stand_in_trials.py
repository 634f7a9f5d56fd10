"""Trials of kernels that need no GPU. Each call returns the seconds that it is said to take."""

import itertools
import json
import os
import pkgutil
import signal
import time
from pathlib import Path
from unittest import mock

import conftest
import jax
import pytest

from jaxrl.kernels.cuda import trial
from jaxrl.kernels.cuda.trial import Trial
from jaxrl.kernels.native.build import compiler


def made_up(kind):
    if kind == "full":
        raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1GiB.\nMore")
    if kind == "crashes":
        os.kill(os.getpid(), signal.SIGKILL)
    if kind == "hangs":
        time.sleep(600)
    ours = {"slower": [2], "no better": [0.95], "busy": [0.5, 3]}.get(kind, [0.5])
    return Trial(kind != "wrong", itertools.cycle(ours).__next__, lambda: 1)


def in_a_child(kind, report=None):
    trial.seconds = lambda work: work()
    if report:
        Path(report).write_text(json.dumps([dict(os.environ), jax.distributed.is_initialized()]))
    return made_up(kind)


def emulated(name, *arguments):
    """A real trial, with the emulator for its GPU."""
    conftest.cuda.__wrapped__(pytest.MonkeyPatch(), mock.Mock(getfixturevalue=lambda _: compiler()))
    trial.ROUNDS = trial.CALLS_IN_A_ROUND = 1
    return pkgutil.resolve_name(name)(*arguments)
