"""The NEON builds of the C++ trunk against this machine's, under QEMU."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from jaxrl.kernels.native import build

CROSS, EMULATOR = "aarch64-linux-gnu-g++", "qemu-aarch64"


def run_check(compiler, launcher, bfloat16, binary):
    source, defines = (
        Path(__file__).with_name("trunk_check.cc"),
        build.defines((13, 21, 3, 16, 32), bfloat16),
    )
    subprocess.run(
        [*compiler, *build.FLAGS, *defines, "-I", build.SOURCES, source, "-o", binary], check=True
    )
    lines = subprocess.check_output([*launcher, binary], text=True).splitlines()
    return [np.array(line.split(), float) for line in lines]


@pytest.mark.skipif(
    not all(map(shutil.which, (CROSS, EMULATOR))),
    reason="needs g++-aarch64-linux-gnu and qemu-user",
)
@pytest.mark.parametrize(
    ("arch", "bfloat16", "tolerance"), [("armv8-a", False, 1e-5), ("armv8.6-a+fp16", True, 0.03)]
)
def test_neon_agrees(compiler, tmp_path, arch, bfloat16, tolerance):
    here = run_check(compiler, [], bfloat16, tmp_path / "here")
    arm = run_check(
        [CROSS, f"-march={arch}", "-static"], [EMULATOR, "-cpu", "max"], bfloat16, tmp_path / "arm"
    )
    assert len(here) == 2
    for ours, theirs in zip(arm, here, strict=True):
        assert np.linalg.norm(ours - theirs) < tolerance * np.linalg.norm(theirs)
