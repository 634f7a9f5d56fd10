"""Errors that the user can mend, as opposed to bugs, and the wording of messages."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in what was asked for. Commands print the message and exit with status 2."""


class RunFailed(RuntimeError):
    """A run could not go on. Commands print the message and exit with status 1."""


class Diverged(RunFailed):
    """Every seed that was still learning gave numbers that are not finite."""


def suggestion(typed: str, known: Iterable[str]) -> str:
    """A sentence to append that offers the nearest known name; empty if none is near."""
    by_lower = {name.lower(): name for name in known}
    typed = typed.lower()
    # "seeds" is nearer to "seed" in letters, but means a count.
    near = [name for name in (f"num_{typed}", f"num-{typed}") if name in by_lower]
    near = near or difflib.get_close_matches(typed, by_lower, n=1, cutoff=0.7)
    near = near or [name for name in by_lower if len(typed) > 2 and typed in name]
    return f" Did you mean {by_lower[near[0]]}?" if near else ""


def listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
