"""Trains PPO with Prioritized Level Replay and DrAC's augmentation."""

from train.command import run
from train.trainer import main

if __name__ == "__main__":
    run(main, "plr-drac", default_env="bigfish", description=__doc__)
