"""The 16 Procgen games, and their published scores."""

from envs.procgen.env import GAMES, SPEC, Procgen, ProcgenOptions, task_id

__all__ = ["GAMES", "SPEC", "Procgen", "ProcgenOptions", "task_id"]
