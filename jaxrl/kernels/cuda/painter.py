"""Procgen's painter in CUDA, with the arguments of the C++ one."""

from jaxrl.kernels.cuda import build
from jaxrl.kernels.native.painter import painting_by


def load() -> str:
    return build.load("painter", ("forward",))[1][0]


paint = painting_by(load)
