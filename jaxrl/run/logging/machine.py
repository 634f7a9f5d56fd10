"""A record of the software and hardware behind a result."""

import contextlib
import importlib.metadata
import json
import platform
import subprocess
from pathlib import Path
from typing import Any

import jax

from jaxrl.backend.cores import cpu_count
from jaxrl.support.errors import counted

PACKAGES = ("jaxrl", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "gymnax", "envpool")


def processor_name() -> str:
    with contextlib.suppress(OSError, KeyError):
        lines = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
        fields = {key.strip(): value.strip() for key, _, value in lines}
        # A virtual machine may give every generation the same name.
        family = f" (family {fields['cpu family']})" if "cpu family" in fields else ""
        return fields["model name"] + family
    return platform.processor() or platform.machine()


def commit() -> str | None:
    """The commit of this code: of the checkout, or of the git URL that it was installed from."""
    root = Path(__file__).parents[3]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if (root / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
            return subprocess.check_output(
                command, cwd=root, text=True, stderr=subprocess.DEVNULL
            ).strip()
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        origin = importlib.metadata.distribution("jaxrl").read_text("direct_url.json")
        return json.loads(origin or "{}").get("vcs_info", {}).get("commit_id")
    return None


def provenance() -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return {
        "versions": versions,
        "commit": commit(),
        "devices": [device.device_kind for device in jax.devices()],
        "processes": jax.process_count(),
        "processor": f"{processor_name()}, {counted(cpu_count(), 'core')}",
    }
