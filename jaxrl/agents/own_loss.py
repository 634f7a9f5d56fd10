"""What lets a subclass's loss have layers of its own, and holds its result to the contract."""

from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax.numpy as jnp

from jaxrl.core.errors import UserError
from jaxrl.core.experience import Metrics

LOSS_LAYERS = "loss"
"""Where their weights lie among the network's."""


class LossLayers(nn.Module):
    """Owns the layers that `loss` makes."""

    loss: Callable[..., Any]

    @nn.compact
    def __call__(self, *inputs: Any) -> Any:
        return self.loss(*inputs)


def terms_by_row(method: str, result: Any, rows: int) -> Metrics:
    """A loss and its metrics in one dict, where each is a scalar or has one number for each row."""
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise UserError(f"{method} must return (loss, a dict of metrics).")
    terms = {**result[1], "loss": result[0]}
    for name, term in terms.items():
        if jnp.shape(term) not in ((), (rows,)):
            raise UserError(
                f"{method} must give {name!r} as a scalar or as one number for each row, "
                f"and for {rows} rows it has the shape {list(jnp.shape(term))}."
            )
    return terms
