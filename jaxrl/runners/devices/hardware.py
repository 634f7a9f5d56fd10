"""The accelerators that this process may use, found without JAX, and the extra that fits them.

scripts/setup runs this file before anything is installed, so it imports only the standard library.
"""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

DEVICE_FILES, PCI_DEVICES = Path("/dev"), Path("/sys/bus/pci/devices")
GOOGLE = 0x1AE0
# Google's disks and network cards have the same vendor.
TPU_CHIPS = {0x27, 0x56, 0x5E, 0x62, 0x63, 0x6F, 0x76, 0x7C, 0x83}
# The least driver and compute capability of each extra, best first.
CUDA_EXTRAS = {"cuda": (580, 7.5), "cuda12": (525, 5.2)}
SLURM_GRANTS = ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE")


class UnsupportedGpu(Exception):
    """No build of JAX can use it."""


def has_tpu() -> bool:
    for device in PCI_DEVICES.glob("*"):
        with contextlib.suppress(OSError, ValueError):
            vendor, chip = (int((device / name).read_text(), 16) for name in ("vendor", "device"))
            if vendor == GOOGLE and chip in TPU_CHIPS:
                return True
    return False


def has_gpu() -> bool:
    """Even one whose driver does not answer."""
    return not gpus_withheld() and bool(query("uuid") or any(DEVICE_FILES.glob("nvidia[0-9]*")))


def gpus_withheld() -> bool:
    """Whether the user has hidden the GPUs, or Slurm has given this job none."""
    in_slurm = "SLURM_JOB_ID" in os.environ
    return _named_gpus() == [] or (in_slurm and os.environ.keys().isdisjoint(SLURM_GRANTS))


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them."""
    return [] if gpus_withheld() else _named_gpus() or query("uuid")


def _named_gpus() -> list[str] | None:
    if (names := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return None
    # NoDevFiles is Slurm's word for none.
    return [x for x in map(str.strip, names.split(",")) if x not in ("", "-1", "NoDevFiles")]


def query(field: str) -> list[str]:
    """Each GPU's value, from nvidia-smi. Empty if that is missing or fails."""
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return [line.strip() for line in done.stdout.splitlines() if line.strip()]


def _least(field: str) -> float | None:
    with contextlib.suppress(ValueError):  # No answer, or one such as [N/A].
        return min(float(".".join(value.split(".")[:2])) for value in query(field))
    return None


def cuda_extra() -> str:
    if (driver := _least("driver_version")) is None:
        raise UnsupportedGpu("The NVIDIA driver does not answer: run nvidia-smi to see why.")
    capability = _least("compute_cap") or CUDA_EXTRAS["cuda12"][1]
    for extra, (least_driver, least_capability) in CUDA_EXTRAS.items():
        if driver >= least_driver and capability >= least_capability:
            return extra
    if driver < least_driver:
        raise UnsupportedGpu(
            f"The NVIDIA driver is version {int(driver)}, and JAX needs {least_driver} or newer. "
            "Update the driver."
        )
    raise UnsupportedGpu(
        f"A GPU here has compute capability {capability}, and JAX needs {least_capability} or more."
    )


def fitting_extra() -> str:
    """Empty for the CPU. JAX_PLATFORMS may name what is not here, as on a cluster's login node."""
    asked = os.environ.get("JAX_PLATFORMS", "").split(",")[0]
    if asked == "tpu" or (not asked and has_tpu()):
        return "tpu"
    if asked in ("", "cuda", "gpu") and has_gpu():
        return cuda_extra()
    return "cuda" if asked in ("cuda", "gpu") else ""


def print_extra() -> None:
    try:
        print(fitting_extra())
    except UnsupportedGpu as error:
        sys.exit(str(error))


if __name__ == "__main__":
    print_extra()
