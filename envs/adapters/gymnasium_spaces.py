"""Reads Gymnasium's spaces, which EnvPool uses too, into a `Spec` with its `Translation`."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from envs.adapters.image_layouts import image_layout
from jaxrl.core.readings import READING, rules_of
from jaxrl.core.spaces import Box, Discrete, MultiDiscrete, Space, Spec
from jaxrl.core.translation import Keys, Part, Translation
from jaxrl.support.errors import UserError

MASK = "action_mask"
MASK_NAMES = MASK, "action_masks", "legal_action_mask", "legal_actions_mask", "valid_action_mask"
MOST_CHOICES = 4096
ARRAYS = spaces.Box | spaces.MultiBinary | spaces.MultiDiscrete


def read_spaces(
    name: str, observation: Any, action: Any, masked: bool = False, reading: int = READING
) -> Spec:
    """Nested observations become one flat dict. `masked` says that a mask comes apart from them."""
    ours, start = _action_space(name, action)
    leaves = dict(_leaves(observation))
    mask_keys = next((keys for keys in leaves if _is_mask(keys, leaves[keys], ours, reading)), None)
    text = [keys for keys, space in leaves.items() if _is_text(space)]
    read = [
        _read_part(name, keys, space, reading)
        for keys, space in leaves.items()
        if keys != mask_keys and keys not in text
    ]
    if not read:
        raise UserError(f"{name}'s observation holds no array to learn from, only text or a mask.")
    parts = {part.name: space for part, space in read}
    translation = Translation(
        parts=tuple(part for part, _ in read),
        action_shape=action.shape,
        action_dtype=action.dtype.name if rules_of(reading).keeps_types else ours.dtype,
        action_start=start,
        mask_keys=mask_keys,
        dropped=tuple(".".join(map(str, keys)) for keys in text),
    )
    masked = mask_keys is not None or (masked and not isinstance(ours, Box))
    return Spec(parts.get("", parts), ours, masked, reading, translation)


def _action_space(name: str, space: Any) -> tuple[Space, tuple[int, ...]]:
    """Ours, and their numbers for our zeros."""
    if isinstance(space, spaces.Discrete):
        return Discrete(int(space.n)), (int(space.start),)
    if not isinstance(space, ARRAYS):
        raise UserError(
            f"{name} has {type(space).__name__} actions. Give it Discrete, MultiDiscrete, "
            "MultiBinary or Box ones, with a gymnasium.ActionWrapper."
        )
    low, high = _bounds(space)
    if np.dtype(space.dtype).kind == "f":
        return Box(space.shape, "float32", low, high), ()
    if (sizes := (high - low + 1).ravel()).max() > MOST_CHOICES:
        raise UserError(
            f"{name} has an integer action with more than {MOST_CHOICES:,} values. Make it a float."
        )
    return MultiDiscrete(tuple(sizes)), tuple(int(first) for first in low.ravel())


def _read_part(name: str, keys: Keys, space: Any, reading: int) -> tuple[Part, Space]:
    if isinstance(space, spaces.Discrete):
        part = Part(keys, (), (), "int32", start=int(space.start), their_dtype="int64")
        return part, Discrete(int(space.n))
    if not isinstance(space, ARRAYS):
        where = f" in {'.'.join(map(str, keys))!r}" if keys else ""
        raise UserError(
            f"{name} has {type(space).__name__} observations{where}, which are not arrays of one "
            "size. Pad them, or drop them with gymnasium.wrappers.FilterObservation."
        )
    (low, high), dtype = _bounds(space), np.dtype(space.dtype)
    if layout := image_layout(space, reading):
        height, width, *channels = (space.shape[axis] for axis in layout.axes)
        shape = height, width, math.prod(channels)
        axes = () if layout.axes == tuple(sorted(layout.axes)) else layout.axes
        bounds = (
            (0, 255)
            if layout.factor or not rules_of(reading).uses_bounds
            else (low.min(), high.max())
        )
        part = Part(
            keys, space.shape, shape, "uint8", axes, factor=layout.factor, their_dtype=dtype.name
        )
        return part, Box(shape, "uint8", *bounds)
    limits = np.iinfo(np.int32)
    integers = dtype.kind in "iu" and not isinstance(space, spaces.MultiBinary)
    fits = (
        rules_of(reading).keeps_types
        and integers
        and limits.min <= low.min()
        and high.max() <= limits.max
    )
    ours = "int32" if fits else "float32"
    if dtype == np.uint8 and (
        not rules_of(reading).keeps_types or high.max() == 255
    ):  # Bytes, more likely than ids.
        ours = "uint8"
    part = Part(keys, space.shape, space.shape, ours, their_dtype=dtype.name)
    return part, Box(space.shape, ours, low, high)


def _bounds(space: Any) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape), np.ones(space.shape)
    if isinstance(space, spaces.MultiDiscrete):
        return space.start.astype(float), space.start + space.nvec - 1.0
    return space.low.astype(float), space.high.astype(float)


def _is_mask(keys: Keys, space: Any, action: Space, reading: int) -> bool:
    named = (
        bool(keys) and keys[-1] in MASK_NAMES
        if rules_of(reading).knows_conventions
        else keys == (MASK,)
    )
    return named and not isinstance(action, Box) and space.shape == (sum(action.sizes),)


def _is_text(space: Any) -> bool:
    """MiniGrid's missions have a space of their own."""
    return isinstance(space, spaces.Text) or (space.dtype is not None and space.dtype.kind in "US")


def _leaves(space: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(part, (*keys, key))
    elif not (isinstance(space, spaces.Box) and 0 in space.shape):
        yield keys, space
