"""Trains DCPG: PPO whose value is held still, and fitted in phases of its own."""

from train.command import run
from train.trainer import main

if __name__ == "__main__":
    run(main, "dcpg", default_env="bigfish", description=__doc__)
