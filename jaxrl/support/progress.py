"""The progress bar: a tqdm line on a terminal, plain lines elsewhere."""

import contextlib
import contextvars
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any, Self

from tqdm import tqdm

TERMINAL_SECONDS = 0.5
PIPED_SECONDS = 5.0
LAYOUT = "{percentage:3.0f}%|{bar}| {desc}"


_silent = False
_silent_here = contextvars.ContextVar("silent", default=False)


def silence() -> None:
    """For the processes of a run that leave the talking to the first."""
    global _silent
    _silent = True


def silence_this_thread() -> None:
    """For runs that train side by side, and leave the talking to the first."""
    _silent_here.set(True)


def say(message: str) -> None:
    """Prints a line that stays, above the bar if there is one. A closed pipe stops no run."""
    if _silent or _silent_here.get():
        return
    with contextlib.suppress(OSError):
        tqdm.write(message, file=sys.stderr)


class Progress:
    """Redraws from its own thread, since one compiled update can take many seconds.

    While an update runs, the count moves at the measured rate and stops short of the update's end.
    """

    def __init__(self, total: int, stride: int, done: int = 0, unit: str = "steps") -> None:
        self._unit = unit
        self._said: set[str] = set()
        self._total, self._stride, self._done = total, stride, done
        self._since = time.monotonic()
        self._rate: float | None = None
        self._phase, self._note = "training", ""
        self._bar: Any = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._redraw_until_stopped, daemon=True)

    def __enter__(self) -> Self:
        if _silent_here.get():
            self._stop.set()
        elif sys.stderr.isatty() and not _silent:
            layout = LAYOUT if self._total else "{desc}"
            self._bar = tqdm(
                total=self._total,
                file=sys.stderr,
                bar_format=layout,
                dynamic_ncols=True,
                leave=bool(self._total),
            )
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()
        self._phase = ""
        if self._total:
            self._draw()
        if self._bar is not None:
            self._bar.close()

    @classmethod
    @contextlib.contextmanager
    def waiting(cls, name: str) -> Iterator[None]:
        """Shows that something with no measure of progress is still going."""
        with cls(total=0, stride=0) as progress, progress.phase(name):
            yield

    def update(self, done: int, steps_per_sec: float) -> None:
        self._done, self._rate, self._since = done, steps_per_sec, time.monotonic()

    def note(self, text: str) -> None:
        """Sets the text at the end of the line."""
        self._note = text

    def say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            say(message)

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Names what the run is doing instead of training."""
        self._phase, self._since = name, time.monotonic()
        try:
            yield
        finally:
            self._phase, self._since = "training", time.monotonic()

    def status(self, now: float) -> tuple[int, str]:
        done, clock = self._done, tqdm.format_interval(now - self._since)
        if self._rate and self._phase == "training" and done < self._total:
            done += min(int((now - self._since) * self._rate), self._stride - 1)
        parts = [f"{done:,}/{self._total:,} {self._unit}" if self._total else ""]
        if self._rate:
            left = tqdm.format_interval((self._total - done) / self._rate)
            parts += [f"{self._rate:,.0f} steps/s", f"{left} left"]
        if self._phase == "training":
            parts.append(self._note if self._rate else f"first update ({clock})")
        else:
            parts += [self._note, self._phase and f"{self._phase} ({clock})"]
        return done, ", ".join(filter(None, parts))

    def _redraw_until_stopped(self) -> None:
        while not self._stop.wait(PIPED_SECONDS if self._bar is None else TERMINAL_SECONDS):
            self._draw()

    def _draw(self) -> None:
        done, text = self.status(time.monotonic())
        if self._bar is None:
            say(f"{100 * done // self._total:3d}% {text}" if self._total else text)
        else:
            self._bar.n = done
            self._bar.set_description_str(text)
