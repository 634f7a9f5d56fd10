"""Turns Ctrl-C, SIGTERM and their like into a request to stop between two updates."""

import contextlib
import os
import re
import signal
import threading
from collections.abc import Iterator
from typing import Any, Self


class Stopped(KeyboardInterrupt):
    """The run saved and stopped because it was told to."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number


@contextlib.contextmanager
def resumed_by_the_same_command(run_dir: str | os.PathLike[str] | None) -> Iterator[None]:
    """For a command that has no --resume, to which a run's own advice would point."""
    try:
        yield
    except Stopped as stop:
        stop.args = (f"Saved and stopped in {run_dir}. The same command carries on.",)
        raise
    except Exception as error:
        notes = getattr(error, "__notes__", [])
        notes[:] = [
            re.sub("Carry on with --resume .*", "The same command carries on.", note)
            for note in notes
        ]
        raise


class StopRequest:
    """A second Ctrl-C stops at once. A second SIGTERM does not: schedulers often send several."""

    def __init__(self) -> None:
        self.signal_number = 0
        self._before: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._before[number] = signal.signal(number, self._handle)
            # A closed terminal, and schedulers' warnings, unless `nohup` or the user has a say.
            for number in (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU):
                if signal.getsignal(number) == signal.SIG_DFL:
                    self._before[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def _handle(self, number: int, _: object) -> None:
        if not self.signal_number:
            self.signal_number = number
            with contextlib.suppress(OSError):  # Not `print`, whose lock this thread may hold.
                os.write(2, b"\nFinishing this update, then saving. Ctrl-C now quits at once.\n")
        elif number == signal.SIGINT:
            raise KeyboardInterrupt
