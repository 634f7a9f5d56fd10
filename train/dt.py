"""Trains a Decision Transformer on recorded episodes."""

from train.command import run
from train.trainer import main

if __name__ == "__main__":
    run(main, "dt", default_env="minihack", description=__doc__)
