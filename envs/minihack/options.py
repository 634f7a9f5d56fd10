"""MiniHack's options."""

from typing import Annotated, ClassVar, Literal

from envs.minihack.maps import EVALUATION_EPISODES
from jaxrl.support.settings import Count, Range, settings


@settings
class MiniHackOptions:
    """MiniHack."""

    only_for_training: ClassVar[tuple[str, ...]] = ("map_order",)

    free_on_resume: ClassVar[tuple[str, ...]] = ("workers", "final_episodes")

    maps: tuple[str, ...] = ()
    """Play only these. By default training has the four ID maps, and the test levels all seven."""
    map_order: Literal["in-turn", "fixed"] = "in-turn"
    """A training game takes the maps in turn, so most steps are on hard ones, or it keeps one."""
    view_size: Annotated[int, Range(3, 157)] = 9
    """The side of the `local` window round the agent; odd."""
    trail_size: Annotated[int, Range(0, 157)] = 0
    """The side of a `trail` window of the cells that the agent has visited; odd, or 0 for none."""
    global_view: bool = False
    """Also observe the whole map, as `global`."""
    pad_glyph: Literal["own", "reference"] = "own"
    """What lies beyond the map: an id of its own, or 13, which is also a fox."""
    shaping: Literal["whenever-known", "reference"] = "whenever-known"
    """reference pays for progress only if there was a path to the stairs at the start."""
    time_limit: Literal["truncates", "terminates"] = "truncates"
    """Whether a map's step limit is bootstrapped, or counts as a true end."""
    final_episodes: Count = EVALUATION_EPISODES
    """Of each map, in the evaluation that ends a run."""
    workers: Count | None = None
    """Processes that share the games; by default one for each core. It changes no result."""
