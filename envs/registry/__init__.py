"""Environments by name."""

from envs.registry.built_in import ENTRIES, FAMILIES, families_with, options_for
from envs.registry.entry import Entry, member_names
from envs.registry.making import as_environment, make, make_gymnasium
from envs.registry.names import find

__all__ = [
    "ENTRIES", "FAMILIES", "Entry", "as_environment", "families_with", "find", "make",
    "make_gymnasium", "member_names", "options_for",
]  # fmt: skip
