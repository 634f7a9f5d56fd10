"""`--profile`: a trace of a few updates, for Perfetto or TensorBoard."""

import contextlib
import errno
import os
from pathlib import Path

import jax

from jaxrl.support.progress import say

TRACED_UPDATES = 3


class Profiler:
    """Traces the updates that follow the first, which pays for warming up."""

    def __init__(self, folder: Path | None, writes: bool) -> None:
        self._folder, self._writes, self._updates = folder, writes, 0
        self._tracing = contextlib.ExitStack()
        self.pending = folder is not None
        """While it is, the loop takes one update at a time."""

    def after_update(self, has_more: bool) -> None:
        if not self.pending:
            return
        self._updates += 1
        if self._updates > TRACED_UPDATES:
            self.close()
        elif self._updates == 1 and not has_more:
            say("Nothing was profiled: that takes at least two updates.")
        elif self._updates == 1 and self._folder and self._writes:
            options = jax.profiler.ProfileOptions()
            options.python_tracer_level = 0  # Python's calls would bury the phases.
            jax.profiler.start_trace(self._folder, profiler_options=options)
            self._tracing.callback(_write_trace, self._folder)

    def close(self) -> None:
        self.pending = False
        self._tracing.close()


def _write_trace(folder: Path) -> None:
    """A failed write is an OSError, as any other of the run's. XLA gives only its text."""
    try:
        jax.profiler.stop_trace()
    except jax.errors.JaxRuntimeError as error:
        from jax._src.profiler import _profile_state

        _profile_state.reset()  # Or JAX would refuse this process another trace.
        for number in errno.errorcode:
            if str(error).endswith(reason := os.strerror(number)):
                raise OSError(number, reason, str(folder)) from error
        raise
    trace = max(folder.rglob("*.trace.json.gz"))
    say(f"Profile: open {trace} in Perfetto, or run `tensorboard --logdir {folder}`.")
