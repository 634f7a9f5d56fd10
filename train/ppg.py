"""Trains PPG: PPO with a separate critic, whose values the policy learns in phases of their own."""

from train.command import run
from train.trainer import main

if __name__ == "__main__":
    run(main, "ppg", default_env="CartPole-v1", description=__doc__)
