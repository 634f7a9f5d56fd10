"""Trains a subclass of jaxrl.Agent, named as module:Class or file.py:Class."""

from typing import Any

from train import trainer
from train.command import run


def main(argv: list[str]) -> dict[str, Any]:
    """A run that is resumed, or a config file, may name the class instead."""
    named = ["--agent"] if argv and not argv[0].startswith("-") else []
    return trainer.main([*named, *argv], None, default_env="CartPole-v1", description=__doc__)


if __name__ == "__main__":
    run(main)
