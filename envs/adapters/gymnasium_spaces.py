"""Reads Gymnasium's spaces, which EnvPool uses too, and converts observations to match."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from jaxrl.core.environment import Observation
from jaxrl.core.errors import UserError
from jaxrl.core.spaces import Box, Discrete, Space, Spec

MASK = "action_mask"

type Path = tuple[Any, ...]


class Translator:
    """Nested observations become one flat dict, and channels-first images are turned round.

    An `action_mask` among the observations becomes the mask; `masked` says that one comes apart.
    """

    def __init__(self, name: str, observation: Any, action: Any, masked: bool = False) -> None:
        self._name, self._parts = name, dict(_leaves(observation))
        self.first_action = int(action.start) if isinstance(action, spaces.Discrete) else 0
        ours = self._action_space(action)
        mask = self._parts.get((MASK,))
        self._mask_inside = (
            isinstance(ours, Discrete) and mask is not None and mask.shape == (ours.n,)
        )
        if self._mask_inside:
            del self._parts[(MASK,)]
        self._spaces = {path: self._observation_space(part) for path, part in self._parts.items()}
        is_masked = self._mask_inside or (masked and isinstance(ours, Discrete))
        self.spec = Spec(_flat(self._spaces), ours, is_masked)

    def observation(self, raw: Any) -> Observation:
        """Takes one observation or a batch, and returns copies."""
        return _flat({path: self._part(path, raw) for path in self._parts})

    def mask(self, raw: Any) -> np.ndarray | None:
        return np.array(raw[MASK], bool) if self._mask_inside else None

    def _part(self, path: Path, raw: Any) -> np.ndarray:
        for key in path:
            raw = raw[key]
        theirs, array = self._parts[path], np.asarray(raw)
        if array.shape[array.ndim - len(theirs.shape) :] != theirs.shape:
            raise UserError(
                f"{self._name} declares the shape {theirs.shape}, and gave {array.shape}."
            )
        if isinstance(theirs, spaces.Discrete):
            array = array - theirs.start
        elif _is_channels_first(theirs):
            array = np.moveaxis(array, -3, -1)
        return np.array(array, self._spaces[path].dtype, order="C")

    def _action_space(self, space: Any) -> Space:
        if isinstance(space, spaces.Discrete):
            return Discrete(int(space.n))
        if isinstance(space, spaces.Box) and space.dtype is not None and space.dtype.kind == "f":
            return Box(space.shape, "float32", space.low, space.high)
        kind = "integer Box" if isinstance(space, spaces.Box) else type(space).__name__
        raise UserError(
            f"{self._name} has {kind} actions, and PPO takes Discrete or float Box ones."
        )

    def _observation_space(self, space: Any) -> Space:
        if isinstance(space, spaces.Discrete):
            return Discrete(int(space.n))
        if not isinstance(space, spaces.Box | spaces.MultiBinary | spaces.MultiDiscrete):
            raise UserError(
                f"{self._name} has {type(space).__name__} observations, which are not arrays."
            )
        if _is_channels_first(space):
            return Box((*space.shape[1:], space.shape[0]), "uint8", 0, 255)
        if space.dtype == np.uint8:
            return Box(space.shape, "uint8", 0, 255)
        return Box(
            space.shape, "float32", getattr(space, "low", -np.inf), getattr(space, "high", np.inf)
        )


def _leaves(space: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(part, (*path, key))
    elif not (isinstance(space, spaces.Box) and 0 in space.shape):
        yield path, space


def _flat(parts: dict[Path, Any]) -> Any:
    """Names end up in the paths of checkpointed arrays, where a slash would mean a folder."""
    if () in parts:
        return parts[()]
    return {".".join(map(str, path)).replace("/", "."): part for path, part in parts.items()}


def _is_channels_first(space: Any) -> bool:
    return (
        space.dtype == np.uint8
        and len(space.shape) == 3
        and space.shape[0] <= 16 < min(space.shape[1:])
    )
