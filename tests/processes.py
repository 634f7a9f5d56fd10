"""Runs our commands in real processes.

Importing takes most of a short command's time, so `launch` forks from a server that has imported
the libraries but computed nothing. `from_the_shell` starts from scratch.
"""

import atexit
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_server = multiprocessing.get_context("forkserver")
_server.set_forkserver_preload(["train.trainer", "orbax.checkpoint", "matplotlib.figure"])


def _run_module(module, words, cwd, folder):
    for number in (1, 2):
        os.dup2(os.open(Path(folder, str(number)), os.O_WRONLY), number)
    os.chdir(cwd)
    sys.argv[1:], sys.path[:0] = words, [str(cwd)]
    try:
        runpy.run_module(module, run_name="__main__")
    finally:
        atexit._run_exitfuncs()


class Launched:
    """The parts of `subprocess.Popen` that the tests use."""

    def __init__(self, module, words, cwd):
        self._folder = tempfile.TemporaryDirectory()
        self._outputs = [Path(self._folder.name, str(number)) for number in (1, 2)]
        for path in self._outputs:
            path.touch()
        self._process = _server.Process(
            target=_run_module, args=(module, words, cwd, self._folder.name), daemon=True
        )
        self._process.start()
        self.kill = self._process.kill

    @property
    def returncode(self):
        return self._process.exitcode

    def send_signal(self, number):
        os.kill(self._process.pid, number)

    def communicate(self, timeout=600):
        self._process.join(timeout)
        assert self.returncode is not None, f"it hangs: {self._outputs[1].read_text()}"
        return [path.read_text() for path in self._outputs]


def launch(module, *words, cwd=None):
    return Launched(module, list(map(str, words)), cwd or os.getcwd())


def command(*words, cwd=None):
    process = launch(*words, cwd=cwd)
    outputs = process.communicate()
    return subprocess.CompletedProcess(words, process.returncode, *outputs)


def from_the_shell(*words, cwd=None, **environment):
    words, env = [sys.executable, "-m", *map(str, words)], os.environ | environment
    return subprocess.run(words, cwd=cwd, env=env, capture_output=True, text=True)


def wait_until(condition, process, every=0.02):
    while not condition():
        assert process.returncode is None, f"it ended first: {process.communicate()[1]}"
        time.sleep(every)
