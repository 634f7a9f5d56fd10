"""How many processor cores this process may use."""

import os


def cpu_count() -> int:
    """Those of its affinity, as a scheduler sets it, and not all of the node's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
