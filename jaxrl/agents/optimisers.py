"""Directions of descent. The agent applies the learning rate, so its schedule is its own."""

from typing import Any

import jax
import optax


def clipped_adamw(options: Any) -> optax.GradientTransformation:
    return optax.chain(
        optax.clip_by_global_norm(options.max_grad_norm),
        optax.scale_by_adam(eps=options.adam_eps),
        optax.add_decayed_weights(options.weight_decay),
    )


def clipped_adam_or_rmsprop(options: Any) -> optax.GradientTransformation:
    scale = optax.scale_by_adam(eps=options.adam_eps)
    if options.optimiser == "rmsprop":
        scale = optax.scale_by_rms(0.99, options.adam_eps, eps_in_sqrt=False)
    return optax.chain(optax.clip_by_global_norm(options.max_grad_norm), scale)


def descend(params: Any, direction: Any, rate: Any) -> Any:
    return jax.tree.map(lambda weight, step: weight - rate * step, params, direction)
