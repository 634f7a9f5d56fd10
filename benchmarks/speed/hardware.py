"""What the contenders will run on. It is asked of another process, as only one can hold a TPU."""

import functools
import json
import subprocess
import sys
from typing import NamedTuple

from benchmarks.failures import last_line
from jaxrl.support.errors import UserError

PROBE = """
import json, jax
print(json.dumps([jax.default_backend(), [device.device_kind for device in jax.devices()]]))
"""


class Hardware(NamedTuple):
    platform: str
    devices: list[str]


@functools.cache
def hardware() -> Hardware:
    done = subprocess.run([sys.executable, "-c", PROBE], capture_output=True, text=True)
    if done.returncode:
        raise UserError(f"JAX does not start: {last_line(done.stderr, done.returncode)}")
    return Hardware(*json.loads(done.stdout.splitlines()[-1]))
