"""Trains TD3, an actor-critic with a deterministic policy, on continuous actions."""

from train.command import run
from train.trainer import main

if __name__ == "__main__":
    run(main, "td3", default_env="Pendulum-v1", description=__doc__)
