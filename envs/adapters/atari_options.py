"""Atari's options, and the ids that other libraries give its games."""

import re
from collections.abc import Container
from typing import ClassVar, Literal

from envs.adapters.library_options import LibraryOptions
from jaxrl.support.errors import UserError
from jaxrl.support.settings import Count, Fraction, settings


@settings
class AtariOptions(LibraryOptions):
    """Atari. The defaults are EnvPool's, and --preset atari has those of most papers."""

    only_for_training: ClassVar[tuple[str, ...]] = ("episodic_life", "clip_rewards")

    episodic_life: bool = False
    """A lost life ends the agent's episode. Logs and evaluations still count whole games."""
    clip_rewards: bool = False
    """The agent gets each reward's sign. Logs and evaluations still have the raw score."""
    sticky_actions: Fraction = 0.0
    """The chance that a frame repeats the last one's action; 0.25 in Machado et al. (2018)."""
    noop_max: Count = 30
    """A game begins with from 1 to this many frames of doing nothing."""
    fire_at_start: Literal["frame", "steps", "never"] = "frame"
    """Press FIRE for a frame, as EnvPool does, or take actions 1 and 2, as the usual wrapper."""


def refuse_familiar_id(name: str, ours: Container[str]) -> None:
    """`ours` holds EnvPool's ids, in lower case."""
    found = re.fullmatch(r"(ALE/)?(\w+?)(NoFrameskip|Deterministic)?-v([045])", name, re.IGNORECASE)
    if found and f"{found[2]}-v5".lower() in ours:
        sticky = " --sticky-actions 0.25" * (found[4] != "4")
        raise UserError(
            f"In place of {name} and its wrappers, use --env {found[2]}-v5 --preset atari{sticky}."
        )
