"""Named columns of arrays, which a loss reads as attributes."""

from typing import Any

import jax

from jaxrl.core.experience import Rollout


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

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"This batch has no column {name!r}. It has {', '.join(vars(self))}.")

    def tree_flatten_with_keys(self) -> tuple[list[Any], tuple[str, ...]]:
        names = tuple(sorted(vars(self)))
        return [(jax.tree_util.GetAttrKey(name), vars(self)[name]) for name in names], names

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], columns: Any) -> "Batch":
        return cls(**dict(zip(names, columns, strict=True)))
