"""`--profile`: a trace of a few updates, for Perfetto or TensorBoard."""

import contextlib
from pathlib import Path

import jax

from jaxrl.core.progress import say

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
            self._tracing.callback(self._announce, self._folder)
            self._tracing.enter_context(jax.profiler.trace(self._folder, profiler_options=options))

    def close(self) -> None:
        self.pending = False
        self._tracing.close()

    def _announce(self, folder: Path) -> None:
        trace = max(folder.rglob("*.trace.json.gz"))
        say(f"Profile: open {trace} in Perfetto, or run `tensorboard --logdir {folder}`.")
