"""What an environment's observations and actions look like."""

import dataclasses
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jaxrl.core.readings import READING, Rules, rules_of
from jaxrl.core.translation import Translation

# Box actions within these half-widths, and within reach of 0, suit a standard normal as they are.
NEAR_UNIT = 0.25, 4.0


@dataclasses.dataclass(frozen=True)
class Discrete:
    """The integers from 0 to n - 1."""

    n: int
    shape = ()
    dtype = "int32"

    @property
    def sizes(self) -> tuple[int, ...]:
        return (self.n,)

    def __str__(self) -> str:
        return f"Discrete({self.n})"


@dataclasses.dataclass(frozen=True)
class MultiDiscrete:
    """An action of several choices, each from 0 to its size - 1. Their masks lie end to end."""

    sizes: tuple[int, ...]
    dtype = "int32"

    def __post_init__(self) -> None:
        object.__setattr__(self, "sizes", tuple(int(size) for size in self.sizes))

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.sizes),)

    def __str__(self) -> str:
        return f"MultiDiscrete({list(self.sizes)})"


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

    def bounds_within(self, dtype: DTypeLike) -> tuple[np.ndarray, np.ndarray]:
        """The bounds in a float type, rounded inward: as float32, 0.1 would lie beyond 0.1."""
        low, high = np.resize(self.low, self.shape), np.resize(self.high, self.shape)
        with np.errstate(over="ignore"):
            least, most = low.astype(dtype), high.astype(dtype)
            return (
                np.where(least < low, np.nextafter(least, np.inf), least),
                np.where(most > high, np.nextafter(most, -np.inf), most),
            )

    @property
    def is_bounded(self) -> bool:
        """Whether every dimension has real, finite bounds, the lower below the upper."""
        low, high = self.bounds
        return bool(((low > -Rules().no_bound) & (low < high) & (high < Rules().no_bound)).all())

    @property
    def middle(self) -> np.ndarray:
        """Flat, as is `half_width`."""
        low, high = self.bounds
        return (low / 2 + high / 2).ravel()  # Their sum may overflow.

    @property
    def half_width(self) -> np.ndarray:
        return self.bounds[1].ravel() - self.middle

    def __str__(self) -> str:
        return f"Box({self.shape}, {self.dtype})"


type Space = Discrete | MultiDiscrete | Box
type ObservationSpace = Space | dict[str, Space]


@dataclasses.dataclass(frozen=True)
class Spec:
    """An environment's spaces, and whether its actions are `masked`."""

    observation: ObservationSpace
    action: Space
    masked: bool = False
    """Whether each observation comes with a mask of the legal actions."""
    reading: int = dataclasses.field(default=READING, compare=False)
    translation: Translation | None = dataclasses.field(default=None, compare=False, repr=False)
    """From and to the spaces of the library that the environment was written for."""

    @property
    def rules(self) -> Rules:
        return rules_of(self.reading)

    def observation_shapes(self, *batch: int) -> Any:
        return jax.tree.map(lambda space: shape_of(space, *batch), self.observation)

    def mask_shape(self, *batch: int) -> jax.ShapeDtypeStruct | None:
        if self.masked and not isinstance(self.action, Box):
            return jax.ShapeDtypeStruct((*batch, sum(self.action.sizes)), bool)
        return None

    @property
    def parts(self) -> dict[str, Space]:
        """In the order of an observation's leaves. One that is no dict has the name ""."""
        whole = self.observation
        return dict(sorted(whole.items())) if isinstance(whole, dict) else {"": whole}

    @property
    def images(self) -> list[Space]:
        return [space for space in jax.tree.leaves(self.observation) if is_image(space)]

    def select(self, whole: Any) -> Any:
        """An observation, or its space, without the parts that this spec does not have."""
        if isinstance(whole, dict) and isinstance(self.observation, dict):
            return {name: part for name, part in whole.items() if name in self.observation}
        return whole

    def their_actions(self, ours: Any) -> Any:
        """A batch of actions in the space that the environment was written with."""
        actions = self.translation.actions(ours) if self.translation else ours
        if not isinstance(self.action, Box) or actions.dtype.kind != "f":
            return actions
        if not self.translation and self.action.dtype != "float64":
            return actions.astype("float32")
        return actions.clip(*self.action.bounds_within(actions.dtype))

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

        return {
            "observation": jax.tree.map(describe, self.observation),
            "action": describe(self.action),
            "masked": self.masked,
            "reading": self.reading,
            "translation": self.translation and dataclasses.asdict(self.translation),
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Spec":
        def build(item: Any) -> Any:
            if isinstance(item, dict):
                return {name: build(part) for name, part in item.items()}
            kinds = {kind.__name__: kind for kind in (Discrete, MultiDiscrete, Box)}
            return kinds[item[0]](*item[1:])

        translation = data.get("translation")
        return cls(
            build(data["observation"]),
            build(data["action"]),
            data["masked"],
            data.get("reading", 1),
            translation and Translation.from_json(translation),
        )

    def image_range(self, space: Space) -> tuple[float, float] | None:
        """An image's declared bounds, if they leave part of 0 to 255 unused."""
        if not self.rules.uses_bounds or not (isinstance(space, Box) and is_image(space)):
            return None
        low, high = max(0.0, float(space.bounds[0].min())), min(255.0, float(space.bounds[1].max()))
        return (low, high) if 0 < high - low < 255 else None

    def action_scale(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The middle and half-width of each Box action, if a standard normal would miss any."""
        if not self.rules.uses_bounds or not isinstance(self.action, Box):
            return None
        low, high = (bound.ravel().astype(float) for bound in self.action.bounds)
        limit = np.float32(self.rules.no_bound)
        bounded = (low > -limit) & (high < limit) & (low < high)
        half = np.where(bounded, high, 2) / 2 - np.where(bounded, low, 0) / 2
        middle = np.where(bounded, low + half, np.where(low > 0, low + 1, np.minimum(high, 1) - 1))
        suits = (low <= 0) & (high >= 0) & (NEAR_UNIT[0] <= half) & (half <= NEAR_UNIT[1])
        if suits.all():
            return None
        return np.where(suits, 0, middle).astype("f"), np.where(suits, 1, half).astype("f")


def shape_of(space: Space, *batch: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((*batch, *space.shape), space.dtype)


def is_image(space: Space) -> bool:
    return len(space.shape) == 3 and space.dtype == "uint8"


def allows_an_action(mask: Any, space: Any) -> Any:
    """For each row of masks, whether every choice has something legal."""
    allowed, start = True, 0
    for size in space.sizes:
        allowed, start = allowed & mask[..., start : start + size].any(axis=-1), start + size
    return allowed
