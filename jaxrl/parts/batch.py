"""Named columns of arrays, which a loss reads as attributes."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxrl.core.experience import Rollout
from jaxrl.support.errors import UserError


@jax.tree_util.register_pytree_with_keys_class
class Batch:
    """Any columns, each an array or a pytree of arrays, whose first axes are the same."""

    def __init__(self, **columns: Any) -> None:
        vars(self).update(columns)

    @classmethod
    def of(cls, rollout: Rollout, **more: Any) -> "Batch":
        """A rollout's [time, environment] columns, and `more`. `weight` is 0 for padding."""
        names = "obs", "action_mask", "action", "reward", "ended", "next_obs", "memory"
        columns = {name: getattr(rollout, name) for name in names}
        return cls(**columns | {"weight": rollout.valid} | more)

    def _replace(self, **columns: Any) -> "Batch":
        """As a NamedTuple's, but it may also add columns."""
        return Batch(**vars(self) | columns)

    def _asdict(self) -> dict[str, Any]:
        return dict(vars(self))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"This batch has no column {name!r}. It has {', '.join(vars(self))}.")

    def tree_flatten_with_keys(self) -> tuple[list[Any], tuple[str, ...]]:
        names = tuple(sorted(vars(self)))
        return [(jax.tree_util.GetAttrKey(name), vars(self)[name]) for name in names], names

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], columns: Any) -> "Batch":
        return cls(**dict(zip(names, columns, strict=True)))


def leading_shape(batch: Batch, *axes: str) -> tuple[int, ...]:
    """Of the first `axes`, which all columns must share, or rows would be paired wrongly."""
    if not isinstance(batch, Batch):
        raise UserError(
            f"Give a jaxrl.Batch, such as Batch.of(rollout), not a {type(batch).__name__}."
        )
    shapes = [(name, jnp.shape(x)) for name, c in vars(batch).items() for x in jax.tree.leaves(c)]
    first, wanted = shapes[0][0], shapes[0][1][: len(axes)]
    for name, shape in shapes:
        if len(shape) < len(axes) or shape[: len(axes)] != wanted:
            beside = f", and {first} starts with {list(wanted)}" * (name != first)
            raise UserError(
                f"Every column must start with the same [{', '.join(axes)}] axes. "
                f"{name} has the shape {list(shape)}{beside}."
            )
    return wanted
