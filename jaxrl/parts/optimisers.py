"""Directions of descent. The agent applies the learning rate, so its schedule is its own."""

from typing import Any

import jax.numpy as jnp
import optax

from jaxrl.parts.packing import packed
from jaxrl.parts.soap import scale_by_soap


def clipped_optimiser(name: str, max_norm: Any, eps: Any) -> optax.GradientTransformation:
    """adam, tensorflow-adam, rmsprop or soap, on gradients whose norm is clipped."""
    scale = {
        "adam": optax.scale_by_adam(eps=eps),
        "tensorflow-adam": scale_by_tensorflow_adam(eps),
        "rmsprop": optax.scale_by_rms(0.99, eps, eps_in_sqrt=False),
        "soap": scale_by_soap(eps),
    }[name]
    transform = optax.chain(optax.clip_by_global_norm(max_norm), scale)
    return transform if name == "soap" else packed(transform)


def scale_by_tensorflow_adam(eps: Any, b2: float = 0.999) -> optax.GradientTransformation:
    """Adds ε before the bias correction, so it counts 32 times as much at the first step."""

    def update(gradient: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        correction = jnp.sqrt(1 - b2 ** (state.count + 1))
        return optax.scale_by_adam(b2=b2, eps=eps / correction).update(gradient, state)

    return optax.GradientTransformation(optax.scale_by_adam().init, update)
