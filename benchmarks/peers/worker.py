"""The protocol of every contender: a job as the argument, then one timed round for each line."""

import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any


def read_job() -> dict[str, Any]:
    return json.loads(sys.argv[1])


def peak_bytes() -> int:
    """This process's peak memory. Linux's `ru_maxrss` would include its parent's."""
    try:
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
    except OSError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def serve(one_round: Callable[[], dict[str, float]], **facts: Any) -> None:
    """`one_round` returns its own timings, if it has any; `overhead_sec` is not held against it."""
    for _ in sys.stdin:
        started = time.perf_counter()
        parts = one_round()
        seconds = time.perf_counter() - started - parts.pop("overhead_sec", 0.0)
        answer = {"seconds": seconds, "parts": parts, "peak_bytes": peak_bytes(), **facts}
        print(json.dumps(answer), flush=True)
