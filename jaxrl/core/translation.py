"""Between another library's spaces and ours. A run saves this, so that its policy speaks both."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.support.errors import UserError

type Keys = tuple[Any, ...]


@dataclasses.dataclass(frozen=True)
class Part:
    """How one array of an observation is found and converted."""

    keys: Keys
    """The way to it through dicts and tuples."""
    their_shape: tuple[int, ...]
    shape: tuple[int, ...]
    dtype: str
    axes: tuple[int, ...] = ()
    """Their axes in our order, if that differs."""
    start: int = 0
    factor: float | None = None
    """What brings an image that is not uint8 to the range from 0 to 255."""
    their_dtype: str | None = None
    """Runs before reading 3 did not store it."""

    @property
    def name(self) -> str:
        """Names end up in the paths of checkpointed arrays, where a slash would mean a folder."""
        return ".".join(map(str, self.keys)).replace("/", ".")

    def fits(self, array: Any) -> bool:
        kinds = "biuf" if self.factor or self.dtype == "float32" else "biu"
        return array.dtype.kind in kinds and self.their_shape in (array.shape, array.shape[1:])

    def read(self, observation: Any, batch: tuple[int, ...] | None = None) -> Any:
        """A copy. Given the `batch` axes, stray axes of length 1 are forgiven."""
        array, rank = as_array(find(observation, self.keys)), len(self.their_shape)
        if batch is None:
            batch = array.shape[: max(0, array.ndim - rank)]
        if array.shape != (*batch, *self.their_shape):
            if _without_ones(array.shape) != _without_ones((*batch, *self.their_shape)):
                raise UserError(
                    f"The observation{self.name and f' {self.name!r}'} is declared with the shape "
                    f"{self.their_shape}, and has {array.shape}."
                )
            array = array.reshape((*batch, *self.their_shape))
        if self.axes:
            array = array.transpose(*range(len(batch)), *(len(batch) + a for a in self.axes))
        if self.start:
            array = (array.astype(np.int32) if array.itemsize < 4 else array) - self.start
        if self.factor:
            array = (array * self.factor).round().clip(0, 255)
        if isinstance(array, jax.Array):
            return array.astype(self.dtype).reshape((*batch, *self.shape))
        return np.array(array, self.dtype, order="C").reshape((*batch, *self.shape))

    def write(self, ours: np.ndarray) -> np.ndarray:
        """One array of ours as theirs, which `read` turns back. Floats stay float32."""
        axes = self.axes or range(len(self.their_shape))
        array = ours.reshape([self.their_shape[a] for a in axes]).transpose(np.argsort(axes))
        if self.factor:
            array = array / self.factor
        if self.start:
            array = array.astype(np.int64) + self.start
        dtype = np.dtype(self.their_dtype or self.dtype)
        return np.array(array, np.float32 if dtype.kind == "f" else dtype, order="C")


@dataclasses.dataclass(frozen=True)
class Translation:
    parts: tuple[Part, ...]
    action_shape: tuple[int, ...]
    action_dtype: str
    action_start: tuple[int, ...] = ()
    """Their number for each of our actions 0."""
    mask_keys: Keys | None = None
    """The way to the action mask, if that is inside the observation."""
    dropped: tuple[str, ...] = ()
    """Parts that are text."""
    mask_shape: tuple[int, ...] = ()
    """Theirs, where it may have several axes. Ours is flat."""
    joint_action: bool = False
    """Our one number stands for a place in their mask, whose coordinates are their action."""

    def observation(self, theirs: Any, batch: tuple[int, ...] | None = None) -> Any:
        parts = {part.name: part.read(theirs, batch) for part in self.parts}
        return parts.get("", parts)

    def mask(self, theirs: Any) -> Any:
        if not self.mask_keys:
            return None
        mask = as_array(find(theirs, self.mask_keys)).astype(bool)
        return mask.reshape(*mask.shape[: -len(self.mask_shape)], -1) if self.mask_shape else mask

    def actions(self, ours: Any) -> Any:
        """Of a batch."""
        if self.joint_action:
            places = np.indices(self.mask_shape, np.int32).reshape(len(self.mask_shape), -1).T
            ours = (jnp.asarray(places) if isinstance(ours, jax.Array) else places)[ours]
        actions = ours.reshape(ours.shape[0], *self.action_shape)
        if any(self.action_start):
            actions = actions + np.reshape(self.action_start, self.action_shape)
        if isinstance(actions, jax.Array):  # JAX may have no 64-bit types.
            return actions.astype(jax.dtypes.canonicalize_dtype(self.action_dtype))
        return actions.astype(self.action_dtype, copy=False)

    def our_actions(self, theirs: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """The reverse, for actions of our `shape`."""
        if theirs.shape[1:] != self.action_shape:
            raise UserError(f"An action has the shape {self.action_shape}, not {theirs.shape[1:]}.")
        if self.joint_action:
            return np.ravel_multi_index(tuple(theirs.T), self.mask_shape)
        if self.action_start:  # Which also makes integers of booleans.
            theirs = theirs - np.reshape(self.action_start, self.action_shape)
        return theirs.reshape(len(theirs), *shape)

    def fits(self, observation: Any) -> bool:
        """Whether this is one observation in their spaces, or a batch."""
        try:
            self.require_fit(observation)
        except ValueError:
            return False
        return True

    def require_fit(self, observation: Any) -> None:
        for part in self.parts:
            if not part.fits(array := as_array(find(observation, part.keys))):
                raise UserError(
                    f"The observation {part.name!r} is declared with the shape {part.their_shape}, "
                    f"and is {array.dtype}{list(array.shape)}."
                )

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Translation":
        def with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
            return {name: tuple(x) if isinstance(x, list) else x for name, x in fields.items()}

        parts = [Part(**with_tuples(part)) for part in data["parts"]]
        return cls(**with_tuples(data | {"parts": parts}))


def find(observation: Any, keys: Keys) -> Any:
    for key in keys:
        try:
            is_record = hasattr(observation, "_fields") or dataclasses.is_dataclass(observation)
            by_name = is_record and isinstance(key, str)
            observation = getattr(observation, key) if by_name else observation[key]
        except (AttributeError, LookupError, TypeError):
            raise UserError(f"The observation lacks its declared part {key!r}.") from None
    return observation


def nested(parts: dict[Keys, Any]) -> Any:
    """What `find` finds these parts in. A tuple with gaps, as text leaves, becomes a dict."""
    if () in parts:
        return parts[()]
    inner = {
        first: nested({keys[1:]: x for keys, x in parts.items() if keys[0] == first})
        for first in dict.fromkeys(keys[0] for keys in parts)
    }
    places = range(len(inner))
    return tuple(inner[place] for place in places) if inner.keys() == set(places) else inner


def as_array(value: Any) -> Any:
    """NumPy's, unless it is being traced."""
    return value if isinstance(value, jax.core.Tracer) else np.asarray(value)


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
