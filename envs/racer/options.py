"""The racer's settings. The defaults correct the reference's faults; its preset restores them."""

from typing import Annotated, ClassVar, Literal

from jaxrl.support.settings import Count, Fraction, Index, Range, settings


@settings
class RacerOptions:
    """The racer."""

    only_for_training: ClassVar[tuple[str, ...]] = (
        "curriculum",
        "curriculum_interval",
        "replay_frac",
        "priority",
    )

    track: str | None = None
    """One track only: a level from 1 to 10, unseen-N, or a YAML file of waypoints."""
    camera: Literal["heading-up", "reference", "blank", "off"] = "heading-up"
    """reference turns the wrong way, as published. blank is black, and off gives scalars only."""
    scalars: bool = True
    """Observe the nine scalars. Off, the car drives by its camera alone."""
    time_limit: Literal["truncates", "terminates"] = "truncates"
    """How an episode ends after 3,000 steps."""
    progress: Literal["even", "waypoints"] = "even"
    """Progress and bearing follow evenly spaced points, or the track's own uneven ones."""
    lap_rule: Literal["round", "distance"] = "round"
    """A lap is going round, or crossing the line after enough distance in any direction."""
    curriculum: bool = True
    """Advance track by track, and stop once all are passed. Off, tracks are drawn evenly."""
    curriculum_interval: Count = 25_000
    """Steps between the curriculum's greedy trials of every track."""
    replay_frac: Fraction = 0.3
    """The share of episodes, priority ones aside, that revisit earlier tracks."""
    priority: Literal["reached", "all"] = "reached"
    """Which failed tracks get priority: those up to the frontier, or all."""
    generated_tracks: Annotated[int, Range(0, 200)] = 0
    """Train on this many generated tracks after the ten. None of them is in a test set."""
    test_tracks: Annotated[int, Range(1, 200)] = 20
    """How many generated tracks make the test set."""
    test_track_seed: Index = 0
    """Seeds them."""

    def unused_settings(self) -> dict[str, str]:
        unused: dict[str, str] = {}
        if not self.curriculum:
            names: tuple[str, ...] = "curriculum_interval", "replay_frac", "priority"
            unused |= dict.fromkeys(names, "curriculum is off, as it is without preset curriculum")
        if self.track is not None:
            names = "generated_tracks", "test_tracks", "replay_frac", "priority"
            unused |= dict.fromkeys(names, "track names the only one")
            if not self.track.strip().lower().startswith("unseen-"):
                unused["test_track_seed"] = "track names the only one"
        return unused
