"""Trains DQN, with double, dueling, n-step and prioritised replay as options."""

from train.command import run
from train.trainer import main

if __name__ == "__main__":
    run(main, "dqn", default_env="CartPole-v1", description=__doc__)
