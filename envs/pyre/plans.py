"""A floor plan as arrays."""

from typing import Any, NamedTuple

DOOR_SLOTS = 16
# Fuel and ventilation: of a room, corridor, wing, hall, exit, drawn door and anything solid.
ZONES = {
    "r": (1.5, 0.010),
    "c": (1.0, 0.028),
    "w": (1.0, 0.025),
    "h": (0.9, 0.050),
    "e": (0.6, 0.040),
    "d": (1.0, 0.020),
    "#": (0.0, 0.0),
}


class Building(NamedTuple):
    """What stays the same all through an episode."""

    size: Any
    """Width and height."""
    fuel: Any
    vent: Any
    exits: Any
    """As rows. They stay listed after they burn out."""
    doors: Any
    """The (x, y) of each slot; -1 where it is empty."""


class Plan(NamedTuple):
    building: Building
    cell: Any
    spawns: Any
    """Each cell's weight as a start."""
    ignitable: Any
    """Floor far enough from every exit for a fire to start."""
