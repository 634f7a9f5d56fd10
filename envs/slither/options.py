"""Slither's settings. Distances are in the units of the game that the reference played."""

from typing import Annotated, ClassVar, Literal

from jaxrl.support.settings import Count, Fraction, Index, NonNegative, Positive, Range, settings


@settings
class SlitherOptions:
    """Slither."""

    only_for_training: ClassVar[tuple[str, ...]] = (
        "promotion",
        "tuner",
        "tuner_window",
        "least_discount",
    )

    matrix_size: Annotated[int, Range(16, 512)] = 64
    """The side of the matrix, which always covers 1,000 units to each side."""
    frame_stack: Annotated[int, Range(1, 16)] = 4
    """Matrices in an observation."""
    sectors: bool = True
    """Observe the 99 sector values too. The reflexes read them either way."""
    reflexes: bool = True
    """Let the reflexes override the agent's action."""
    encircle_reflex: bool = False
    """Add the fifth reflex, which looks for a gap when surrounded."""
    stage: Annotated[int, Range(1, 6)] = 1
    """The stage that training starts in, and that evaluation plays."""
    promotion: bool = True
    """Move on through the stages."""
    least_discount: Fraction = 0.0
    """Raises each stage's γ to this, which makes a death cost more of the future."""
    mass_cost: Literal["even", "reference"] = "reference"
    """even charges as much for mass that a boost burns as food pays. The reference charges less."""
    tuner: bool = False
    """From stage 3, adjust four reward weights to the causes of death and the food eaten."""
    tuner_window: Annotated[int, Range(1, 500)] = 50
    """The episodes that the tuner judges by."""
    arena_radius: Annotated[float, Range(1000, 100_000)] = 6000.0
    """Snakes spawn within two thirds of it."""
    opponents: Annotated[int, Range(1, 200)] = 12
    """Other snakes. A dead one returns at once."""
    hunters: Index = 3
    """How many of them chase the agent."""
    pellets: Annotated[Count, Range(1, 30_000)] = 768
    """Pellets of mass 1. An eaten one reappears elsewhere."""
    remains: Annotated[Count, Range(1, 2000)] = 128
    """Room for the pellets of mass 2 that dead opponents leave."""
    speed: Annotated[Positive, Range(0, 20)] = 5.7
    """A snake moves four times this in a step."""
    boost_speed: Annotated[Positive, Range(0, 20)] = 11.0
    """Its speed when boosting."""
    boost_cost: NonNegative = 0.25
    """The mass that a step of boost uses."""
    eating_reach: NonNegative = 25.0
    """How far beyond its head a snake eats."""
    carelessness: Fraction = 0.2
    """How often an opponent ignores a snake in its way."""
    wandering: Fraction = 0.1
    """How often a foraging opponent acts at random."""

    def unused_settings(self) -> dict[str, str]:
        unused = {} if self.tuner else {"tuner_window": "tuner is off"}
        return unused if self.reflexes else unused | {"encircle_reflex": "reflexes is off"}
