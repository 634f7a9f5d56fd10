"""Trains PQN: Q-learning on parallel environments, with no replay and no target network."""

from train.command import run
from train.trainer import main

if __name__ == "__main__":
    run(main, "pqn", default_env="CartPole-v1", description=__doc__)
