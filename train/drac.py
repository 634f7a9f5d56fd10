"""Trains DrAC: PPO whose policy and value are held steady under an augmentation of the frame."""

from train.command import run
from train.trainer import main

if __name__ == "__main__":
    run(main, "drac", default_env="bigfish", description=__doc__)
