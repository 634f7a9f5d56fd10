"""Trains PPO with uncertainty-gated temporal credit."""

from train.command import run
from train.trainer import main

if __name__ == "__main__":
    run(main, "ugtc", default_env="coinrun", description=__doc__)
