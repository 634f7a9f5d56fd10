"""Directions of descent. The agent applies the learning rate, so its schedule is its own."""

from typing import Any

import jax
import jax.numpy as jnp
import optax


def clipped_adamw(options: Any) -> optax.GradientTransformation:
    return optax.chain(
        optax.clip_by_global_norm(options.max_grad_norm),
        optax.scale_by_adam(eps=options.adam_eps),
        optax.add_decayed_weights(options.weight_decay),
    )


def clipped_adam_or_rmsprop(options: Any) -> optax.GradientTransformation:
    scale = optax.scale_by_adam(eps=options.adam_eps)
    if options.adam_form == "tensorflow":
        scale = scale_by_tensorflow_adam(options.adam_eps)
    if options.optimiser == "rmsprop":
        scale = optax.scale_by_rms(0.99, options.adam_eps, eps_in_sqrt=False)
    return optax.chain(optax.clip_by_global_norm(options.max_grad_norm), scale)


def scale_by_tensorflow_adam(eps: Any, b2: float = 0.999) -> optax.GradientTransformation:
    """Adds ε before the bias correction, so it counts 32 times as much at the first step."""

    def update(gradient: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        correction = jnp.sqrt(1 - b2 ** (state.count + 1))
        return optax.scale_by_adam(b2=b2, eps=eps / correction).update(gradient, state)

    return optax.GradientTransformation(optax.scale_by_adam().init, update)


def descend(params: Any, direction: Any, rate: Any) -> Any:
    return jax.tree.map(lambda weight, step: weight - rate * step, params, direction)
