"""Where the run loop's chunks end."""

import dataclasses
import math

import jax

from jaxrl.runners.settings import RunSettings

# A signal waits for two chunks: the one under way, and the one queued behind it.
CHUNK_SECONDS = 1.0
# A CPU maps a program's memory anew for each chunk, which can take a tenth of a second. So slow
# updates go in longer chunks, with none queued behind.
SLOW_UPDATES, SLOW_CHUNK_SECONDS = 8, 4.0


@dataclasses.dataclass
class Schedule:
    """It counts in updates. What is learnt does not depend on it."""

    run: RunSettings
    longest: int
    seconds_per_update: float = math.inf

    def length_after(self, update: int) -> int:
        """Up to the next log, evaluation, video or save, if that is soon enough."""
        rate = 1 / max(self.seconds_per_update, 1e-9)
        in_time = max(CHUNK_SECONDS * rate, min(_least_updates(), SLOW_CHUNK_SECONDS * rate))
        next_log = self._next_multiple(update, self.run.log_interval or 1)
        end = min(next_log, self.next_pause(update))
        return max(1, int(min(end - update, self.longest, in_time)))

    def may_queue_behind(self, start: int, end: int) -> bool:
        """Queueing gives up the state at `end`, and would keep a signal waiting on slow updates."""
        is_quick = _least_updates() * self.seconds_per_update < CHUNK_SECONDS
        return end < self.next_pause(start) and is_quick

    def next_pause(self, update: int) -> int:
        """The next after which the host needs the state."""
        run = self.run
        evaluations = run.eval_interval if run.eval_episodes else 0
        intervals = filter(None, (evaluations, run.video_interval, run.checkpoint_interval))
        return min([run.total_updates, *(self._next_multiple(update, x) for x in intervals)])

    def _next_multiple(self, update: int, interval: int) -> int:
        """The first later update that passes a multiple of `interval` steps."""
        size = self.run.steps_per_update
        return -(-(update * size // interval + 1) * interval // size)


def _least_updates() -> int:
    return SLOW_UPDATES if jax.default_backend() == "cpu" else 1
