"""Trains PPO with Prioritized Level Replay, which chooses the level of each episode."""

from train.command import run
from train.trainer import main

if __name__ == "__main__":
    run(main, "plr", default_env="bigfish", description=__doc__)
