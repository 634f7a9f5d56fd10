"""gymnax's ids, listed here because importing gymnax to look one up takes over a second."""

_BY_SUFFIX = {
    "v1": "CartPole Pendulum Acrobot",
    "v0": "MountainCar MountainCarContinuous",
    "MinAtar": "Asterix Breakout Freeway Seaquest SpaceInvaders",
    "bsuite": "Catch DeepSea MemoryChain UmbrellaChain DiscountingChain MNISTBandit SimpleBandit",
    "misc": "Snake FourRooms MetaMaze PointRobot BernoulliBandit GaussianBandit Reacher Swimmer "
    "Pong FrozenLake",
}
IDS = [f"{name}-{suffix}" for suffix, names in _BY_SUFFIX.items() for name in names.split()]
CONTINUOUS = ("Pendulum", "MountainCarContinuous", "PointRobot", "Reacher", "Swimmer")


def preset_folders(name: str) -> tuple[str, ...]:
    if name.endswith("MinAtar"):
        return ("general", "minatar")
    if name == "CartPole-v1":
        return ("general", "cartpole")
    return ("general", "continuous") if name.split("-")[0] in CONTINUOUS else ("general",)
