"""Target networks: slow copies of weights."""

from typing import Any

import optax

from jaxrl.backend.platforms import repeat_if


def update_target(target: Any, weights: Any, *, tau: Any = None, due: Any = None) -> Any:
    """Moves `target` a share `tau` of the way to `weights`, or all of it, if that is `due`."""

    def moved(*_: Any) -> Any:
        return weights if tau is None else optax.incremental_update(weights, target, tau)

    return moved() if due is None else repeat_if(due, 1, moved, target)
