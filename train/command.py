"""How every command ends."""

import contextlib
import gc
import io
import os
import select
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from jaxrl.run.signals import Stopped
from jaxrl.runners.devices.selection import explaining_full_device, stay_on_cpu
from jaxrl.support.errors import RunFailed, UserError
from jaxrl.support.progress import say


def run(main: Callable[..., object], *args: Any, **kwargs: Any) -> NoReturn:
    """Calls `main` with the command line's words first. A user's mistake is one message."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name must not fail in an ASCII locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    if {"-h", "--help"} & {*sys.argv[1:]}:
        stay_on_cpu()
    try:
        with _ending_with_the_reader(), explaining_full_device():
            main(sys.argv[1:], *args, **kwargs)
    except (UserError, RunFailed) as error:
        print(f"error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
    except Stopped as stop:
        say(str(stop))
        sys.exit(stop.exit_status)
    except KeyboardInterrupt:
        say("Interrupted.")
        sys.exit(130)
    gc.freeze()  # Spares the interpreter a last, slow collection.
    sys.exit(0)


@contextlib.contextmanager
def _ending_with_the_reader() -> Iterator[None]:
    """Ends as other programs do in `... | head`. Any other broken pipe is still a fault."""
    try:
        yield
        print(end="", flush=True)
    except BrokenPipeError:
        (hang_ups := select.poll()).register(sys.stdout, 0)
        if not hang_ups.poll(0):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit.
        sys.exit(128 + signal.SIGPIPE)
