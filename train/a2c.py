"""Trains A2C, the synchronous advantage actor-critic."""

from train.command import run
from train.trainer import main

if __name__ == "__main__":
    run(main, "a2c", default_env="CartPole-v1", description=__doc__)
