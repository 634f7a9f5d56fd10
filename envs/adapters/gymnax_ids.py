"""gymnax's ids and options, kept here because importing gymnax takes over a second."""

from typing import Any

from envs.adapters.library_options import LibraryOptions
from jaxrl.support.settings import settings

_BY_SUFFIX = {
    "v1": "CartPole Pendulum Acrobot",
    "v0": "MountainCar MountainCarContinuous",
    "MinAtar": "Asterix Breakout Freeway Seaquest SpaceInvaders",
    "bsuite": "Catch DeepSea MemoryChain UmbrellaChain DiscountingChain MNISTBandit SimpleBandit",
    "misc": "Snake FourRooms MetaMaze PointRobot BernoulliBandit GaussianBandit Reacher Swimmer "
    "Pong FrozenLake",
}
IDS = [f"{name}-{suffix}" for suffix, names in _BY_SUFFIX.items() for name in names.split()]
GYMNASIUM_HAS = [name for name in IDS if name.endswith(("-v0", "-v1"))]
CONTINUOUS = ("Pendulum", "MountainCarContinuous", "PointRobot", "Reacher", "Swimmer")


@settings
class MinAtarOptions(LibraryOptions):
    """MinAtar."""

    compact: bool = False
    """Planes of bool, and a cheaper random generator. With --sparse-inputs, quicker on a CPU."""


def options_for(name: str) -> Any:
    return MinAtarOptions() if name.endswith("MinAtar") else LibraryOptions()


def preset_folders(name: str) -> tuple[str, ...]:
    if name.endswith("MinAtar"):
        return ("general", "minatar")
    if name == "CartPole-v1":
        return ("general", "cartpole")
    return ("general", "continuous") if name.split("-")[0] in CONTINUOUS else ("general",)
