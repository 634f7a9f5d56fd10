"""Trains SAC, the soft actor-critic, on continuous actions."""

from train.command import run
from train.trainer import main

if __name__ == "__main__":
    run(main, "sac", default_env="Pendulum-v1", description=__doc__)
