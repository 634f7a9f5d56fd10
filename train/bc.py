"""Trains by behavioural cloning, on recorded episodes."""

from train.command import run
from train.trainer import main

if __name__ == "__main__":
    run(main, "bc", default_env="minihack", description=__doc__)
