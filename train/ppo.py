"""Trains PPO with generalised advantage estimation."""

from train.command import run
from train.trainer import main

if __name__ == "__main__":
    run(main, "ppo", default_env="CartPole-v1", description=__doc__)
