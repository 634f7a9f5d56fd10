"""Reads floor plans: our own drawings in text, or the reference's JSON."""

import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from envs.pyre import grid
from envs.pyre.grid import SIDE
from envs.pyre.plans import DOOR_SLOTS, ZONES, Building, Plan
from jaxrl.config.yaml_file import read_text
from jaxrl.support.errors import UserError
from jaxrl.support.settings import Fraction, Index, Range, read_value

BUILT_IN = Path(__file__).with_name("plans.txt")
FIRE_EXIT_DISTANCE = 4
# A drawing's characters, as a cell type and a zone. A capital marks a start.
LEGEND = {"#": "1#", "%": "5#", "+": "2d", "E": "4e", ".": "0c"}
LEGEND |= {letter: f"0{letter.lower()}" for letter in "rcwhRCWH"}
ZONE_OF_TYPE = str.maketrans("012345", "c#dde#")


def read_plans(path: Path) -> list[Plan]:
    text, where, plans = read_text(path), str(path), []
    try:
        is_json = text.lstrip().startswith(("{", "["))
        templates, zones = _from_json(text) if is_json else (_from_drawings(text), ZONES)
        if not templates:
            raise UserError("it holds no plan.")
        for number, template in enumerate(templates, 1):
            where = f"{path}, plan {template.get('name') or number}"
            plans.append(_plan(template, zones))
    except UserError as error:
        raise UserError(f"{where}: {error}") from None
    return plans


def _from_json(text: str) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    try:
        content = json.loads(text, parse_float=_whole_if_it_is)
    except (ValueError, RecursionError) as error:
        raise UserError(f"this is not valid JSON: {error}.") from None
    whole = content if isinstance(content, dict) else {"templates": content}
    templates = whole.get("templates", [whole])
    if not isinstance(templates, list) or not all(isinstance(t, dict) for t in templates):
        raise UserError("`templates` must be a list of objects.")
    try:
        zones = {
            key: (
                read_value(zone["fuel"], Annotated[float, Range(0, 100)]),
                read_value(zone["vent"], Fraction),
            )
            for key, zone in whole.get("zone_table", {}).items()
        }
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UserError(
            "each zone needs a `fuel` from 0 to 100 and a `vent` from 0 to 1."
        ) from None
    return templates, ZONES | zones


def _whole_if_it_is(text: str) -> float:
    """Tools that export tables write 12 as 12.0."""
    return int(number) if (number := float(text)).is_integer() else number


def _from_drawings(text: str) -> list[dict[str, Any]]:
    """An empty line or a `name:` starts another plan."""
    drawings: list[dict[str, Any]] = [{"drawing": []}]
    for line in map(str.strip, text.splitlines()):
        if line.endswith(":"):
            drawings.append({"name": line[:-1], "drawing": []})
        elif line:
            drawings[-1]["drawing"].append(line)
        elif drawings[-1]["drawing"]:
            drawings.append({"drawing": []})
    return [drawing for drawing in drawings if drawing["drawing"] or "name" in drawing]


def _plan(template: dict[str, Any], zone_table: dict[str, Any]) -> Plan:
    if "drawing" in template:
        template = _spelt_out(_characters(template, "drawing", LEGEND))
    digits = _characters(template, "cells", "012345")
    template = {"zones": [row.translate(ZONE_OF_TYPE) for row in template["cells"]]} | template
    zones, (height, width) = _characters(template, "zones", zone_table), digits.shape
    if zones.shape != digits.shape:
        raise UserError(f"`zones` must be {width} x {height}, as `cells` is.")
    if (stated := (template.get("width", width), template.get("height", height))) != (
        width,
        height,
    ):
        raise UserError(f"it says it is {stated[0]} x {stated[1]}, and is {width} x {height}.")
    room = [(0, SIDE - height), (0, SIDE - width)]
    cell = np.pad(digits.astype(np.int8), room, constant_values=grid.WALL)
    fuel, vent = (
        np.pad(np.array([[zone_table[z][i] for z in r] for r in zones], np.float32), room)
        for i in (0, 1)
    )

    exits = _listed(template, "exits", cell == grid.EXIT, "an exit", all_of_them=True)
    doors = _listed(template, "doors", grid.is_door(cell), "a door", all_of_them=True)
    starts = (cell == grid.FLOOR) | (grid.is_door(cell) & ("spawns" in template))
    spawns = _listed(template, "spawns", starts, "floor")
    if not len(exits) or not len(spawns):
        raise UserError(f"it has no {'cell to start on' if len(exits) else 'exit'}.")
    if len(doors) > DOOR_SLOTS:
        raise UserError(f"{_named(doors[DOOR_SLOTS])} is a 17th door, and only 16 have actions.")
    _check_ways_out(cell, spawns)

    try:
        least = read_value(template.get("fire_min_exit_dist", FIRE_EXIT_DISTANCE), Index)
    except ValueError as error:
        raise UserError(f"`fire_min_exit_dist` {error}.") from None
    far = np.min([grid.steps_from(point) for point in exits], axis=0) >= least
    weights = np.zeros((SIDE, SIDE), np.float32)
    np.add.at(weights, (spawns[:, 1], spawns[:, 0]), 1)
    slots = np.pad(doors, [(0, DOOR_SLOTS - len(doors)), (0, 0)], constant_values=-1)
    building = Building(
        np.array([width, height], np.int32), fuel, vent, grid.pack(cell == grid.EXIT), slots
    )
    return Plan(building, cell, weights, far & (cell == grid.FLOOR))


def _spelt_out(drawing: np.ndarray) -> dict[str, Any]:
    cells, zones = (["".join(LEGEND[c][part] for c in row) for row in drawing] for part in (0, 1))
    starts = np.argwhere(np.isin(drawing, list("RCWH")))[:, ::-1].tolist()
    return {"cells": cells, "zones": zones, **({"spawns": starts} if starts else {})}


def _characters(template: dict[str, Any], name: str, allowed: Any) -> np.ndarray:
    rows = template.get(name)
    if not isinstance(rows, list) or not rows or not all(isinstance(row, str) for row in rows):
        raise UserError(f"it needs `{name}`: rows of text, with a character for each cell.")
    for y, row in enumerate(rows):
        for x, character in enumerate(row):
            if character not in allowed:
                raise UserError(
                    f"{_named((x, y))} is {character!r}, not one of {' '.join(allowed)}"
                )
            if max(x, y) >= SIDE:
                raise UserError(f"{_named((x, y))} lies beyond the largest plan, {SIDE} x {SIDE}.")
        if len(row) != len(rows[0]):
            first_odd = _named((min(len(row), len(rows[0])), y))
            raise UserError(f"at {first_odd}, a row of {len(row)} follows one of {len(rows[0])}.")
    if min(len(rows), len(rows[0])) < 2:
        raise UserError("it must be at least 2 x 2.")
    return np.array([list(row) for row in rows])


def _listed(
    template: dict[str, Any], name: str, fitting: np.ndarray, kind: str, all_of_them: bool = False
) -> np.ndarray:
    """The (x, y) points of a list, which by default holds every cell that fits."""
    everywhere = np.argwhere(fitting)[:, ::-1].tolist()
    points = template.get(name, everywhere)
    for point in points if isinstance(points, list) else [points]:
        if not (isinstance(point, list) and [*map(type, point)] == [int, int]):
            raise UserError(f"`{name}` must be a list of [x, y] points, and holds {point!r}.")
        if point not in everywhere:
            raise UserError(f"{_named(point)} is in `{name}`, but is not {kind}.")
    for point in everywhere if all_of_them else ():
        if (times := points.count(point)) != 1:
            raise UserError(
                f"{_named(point)} is {kind}, and is in `{name}` {times} times, not once."
            )
    return np.array(points, np.int32).reshape(-1, 2)


def _check_ways_out(cell: np.ndarray, spawns: np.ndarray) -> None:
    from scipy.ndimage import label

    regions = label(~grid.is_solid(cell))[0]
    stuck = ~np.isin(regions[spawns[:, 1], spawns[:, 0]], regions[cell == grid.EXIT])
    if stuck.any():
        raise UserError(
            f"the agent may start at {_named(spawns[stuck][0])}, with no way to an exit."
        )


def _named(point: Any) -> str:
    return f"cell ({point[0]}, {point[1]})"
