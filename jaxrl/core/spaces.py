"""What an environment's observations and actions look like."""

import dataclasses
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike


@dataclasses.dataclass(frozen=True)
class Discrete:
    """The integers from 0 to n - 1."""

    n: int
    shape = ()
    dtype = "int32"

    def __str__(self) -> str:
        return f"Discrete({self.n})"


@dataclasses.dataclass(frozen=True)
class Box:
    """An array. A uint8 array of height, width and channels is an image."""

    shape: tuple[int, ...]
    dtype: str = "float32"
    low: ArrayLike = -np.inf
    high: ArrayLike = np.inf

    def __post_init__(self) -> None:
        # Plain tuples keep a space hashable, so that it can be a static argument.
        object.__setattr__(self, "shape", tuple(int(size) for size in self.shape))
        object.__setattr__(self, "dtype", np.dtype(self.dtype).name)
        for name in ("low", "high"):
            bound = np.asarray(getattr(self, name), float).ravel()
            same = bound.size and (bound == bound[0]).all()
            object.__setattr__(self, name, bound[0].item() if same else tuple(bound.tolist()))

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(over="ignore"):  # A float64 bound may be too large, and so infinite.
            low, high = (
                np.resize(np.float32(b), self.shape)
                for b in np.broadcast_arrays(self.low, self.high)
            )
        return low, high

    def __str__(self) -> str:
        return f"Box({self.shape}, {self.dtype})"


type Space = Discrete | Box
type ObservationSpace = Space | dict[str, Space]


@dataclasses.dataclass(frozen=True)
class Spec:
    observation: ObservationSpace
    action: Space
    masked: bool = False
    """Whether each observation comes with a mask of the legal actions."""

    def observation_shapes(self, *batch: int) -> Any:
        return jax.tree.map(lambda space: shape_of(space, *batch), self.observation)

    def mask_shape(self, *batch: int) -> jax.ShapeDtypeStruct | None:
        if self.masked and isinstance(self.action, Discrete):
            return jax.ShapeDtypeStruct((*batch, self.action.n), bool)
        return None

    @property
    def parts(self) -> dict[str, Space]:
        """In the order of an observation's leaves. One that is no dict has the name ""."""
        whole = self.observation
        return dict(sorted(whole.items())) if isinstance(whole, dict) else {"": whole}

    @property
    def images(self) -> list[Space]:
        return [space for space in jax.tree.leaves(self.observation) if is_image(space)]

    def outline(self) -> str:
        """All that a policy depends on: shapes and types, but not bounds."""
        observation = str(jax.tree.map(str, self.observation)).replace("'", "")
        actions = "masked actions" if self.masked else "actions"
        return f"observations {observation} and {actions} {self.action}"

    def to_json(self) -> dict[str, Any]:
        def describe(space: Space) -> list[Any]:
            fields = dataclasses.astuple(space)
            if isinstance(space, Box):  # JSON has no infinity.
                fields = (*fields[:2], *(np.asarray(b).astype(str).tolist() for b in fields[2:]))
            return [type(space).__name__, *fields]

        observation = jax.tree.map(describe, self.observation)
        return {"observation": observation, "action": describe(self.action), "masked": self.masked}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Spec":
        def build(item: Any) -> Any:
            if isinstance(item, dict):
                return {name: build(part) for name, part in item.items()}
            return {"Discrete": Discrete, "Box": Box}[item[0]](*item[1:])

        return cls(build(data["observation"]), build(data["action"]), data["masked"])


def shape_of(space: Space, *batch: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((*batch, *space.shape), space.dtype)


def is_image(space: Space) -> bool:
    return len(space.shape) == 3 and space.dtype == "uint8"
