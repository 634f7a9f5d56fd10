"""Pyre's settings. The defaults correct the reference's faults; its preset restores them."""

from typing import Annotated, ClassVar, Literal, get_args

from jaxrl.support.settings import Fraction, Range, settings

Difficulty = Literal["easy", "medium", "hard"]
DIFFICULTIES: tuple[Difficulty, ...] = get_args(Difficulty)


@settings
class PyreOptions:
    """Pyre."""

    only_for_training: ClassVar[tuple[str, ...]] = ("advance_by", "promote_at", "replay_frac")

    difficulty: tuple[Difficulty, ...] = ()
    """One difficulty, or several, in place of the schedule."""
    difficulty_schedule: tuple[Difficulty, ...] = DIFFICULTIES
    """The curriculum's stages, in order."""
    eval_difficulty: tuple[Difficulty, ...] = ()
    """What evaluation plays; by default all that training does, evenly."""
    advance_by: Literal["success", "schedule"] = "success"
    """A stage ends on reaching --promote-at, or after its equal share of the budget."""
    promote_at: Fraction = 0.8
    """The success rate, over 500 training episodes or more, that ends a stage."""
    replay_frac: Fraction = 0.4
    """The share of episodes that revisit earlier stages."""
    max_steps: Annotated[int, Range(1, 100_000)] | None = None
    """The time limit; by default 200 on easy, 150 on medium and 100 on hard."""
    floor_plans: str | None = None
    """A text or JSON file of plans for easy and medium, in place of the three built in."""
    observation_mode: Literal["visible", "full"] = "visible"
    """Show the cells in sight, or the whole map."""
    encoding: Literal["centred", "reference"] = "centred"
    """A window round the agent, or the reference's 5,782 values with their faults."""
    history_length: Annotated[int, Range(1, 32)] = 1
    """Frames in an observation."""
    exit_distance: bool = True
    """Observe the true walking distance to an exit, as the reference's agent does."""
    rewards: Literal["even", "reference"] = "even"
    """even charges a step back what it pays for a step on, and pays only for a door that closes."""
    action_mask: Literal["useful", "reference"] = "useful"
    """useful leaves out looking, and doors that are out of reach."""

    @property
    def stages(self) -> tuple[Difficulty, ...]:
        return self.difficulty or self.difficulty_schedule

    def unused_settings(self) -> dict[str, str]:
        unused = {"difficulty_schedule": "difficulty takes its place"} if self.difficulty else {}
        if self.advance_by == "schedule":
            unused["promote_at"] = "advance_by is schedule"
        if len(self.stages) == 1:
            unused |= dict.fromkeys(self.only_for_training, "there is only one stage")
        if {*self.stages, *self.eval_difficulty} == {"hard"}:
            unused["floor_plans"] = "hard buildings are generated"
        return unused
