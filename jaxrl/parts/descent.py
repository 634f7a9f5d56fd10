"""The one gradient step: in micro-batches that fit a CPU's cache, and summed over devices."""

import math
from collections.abc import Callable, Container, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxrl.backend.layout import pmax, pmean, psum
from jaxrl.core.experience import Metrics
from jaxrl.networks.policy import PolicyState
from jaxrl.parts.agent import Agent
from jaxrl.parts.batch import Batch, leading_shape
from jaxrl.parts.loss_layers import call_with_layers
from jaxrl.parts.minibatches import flatten_batch, in_micro_batches, micro_batch_rows, take_rows
from jaxrl.parts.packing import global_norm
from jaxrl.support.errors import UserError

type Loss = Callable[..., tuple[Any, Metrics]]


def gradient_step(
    agent: Agent,
    loss: Loss,
    params: Any,
    opt_state: optax.OptState,
    batch: Batch,
    key: jax.Array,
    *,
    optimiser: optax.GradientTransformation,
    rate: Any,
    largest: Container[str] = (),
) -> tuple[Any, optax.OptState, Metrics]:
    """One step down a loss: the new `params`, the optimiser's state, and the metrics' means.

    If `params` is a policy, it is `loss(policy, outputs, batch, key)`, and otherwise
    `loss(params, batch, key)`. It gives each row's loss, and a dict of metrics. `optimiser` gives
    a direction, which `rate` scales. The metrics named in `largest` are not averaged.
    """
    gradient, metrics = loss_gradient(agent, loss, params, batch, key, largest=largest)
    return descend(params, opt_state, gradient, metrics, optimiser, rate)


def loss_gradient(
    agent: Agent,
    loss: Loss,
    params: Any,
    batch: Batch,
    key: jax.Array,
    source: Batch | None = None,
    largest: Container[str] = (),
) -> tuple[Any, Metrics]:
    """The gradient and the metrics. The columns of `source` are read late, at `batch._row`."""
    (size,), is_policy = leading_shape(batch, "row"), isinstance(params, PolicyState)
    weight = vars(batch).get("weight", jnp.ones(size))
    row = vars(batch).get("_row", jnp.arange(size))
    batch = batch._replace(weight=weight / jnp.maximum(psum(weight.sum()), 1), _row=row)

    def mean_loss(weights: Any, rows: Batch) -> tuple[jax.Array, Any]:
        if is_policy:
            rows = rows._replace(**vars(take_rows(source or Batch(), rows._row)))
            result, rows, others = _policy_loss(
                agent, loss, params._replace(params=weights), rows, key
            )
        else:
            result, others = loss(weights, rows, key), {}
        by_row, passed_on = _sorted_terms(loss, result, rows.weight.shape)
        kept = {
            name: x.ravel() for name, x in by_row.items() if name == "per_row" or name in largest
        }
        means = {name: (x * rows.weight).sum() for name, x in by_row.items() if name not in kept}
        return means["loss"], (means, passed_on | others, kept)

    def of_rows(rows: Batch) -> tuple[Any, Any]:
        weights = params.params if is_policy else params
        gradient, (means, passed_on, kept) = jax.grad(mean_loss, has_aux=True)(weights, rows)
        return (gradient, means, passed_on), kept

    most = (
        micro_batch_rows(agent.network, params, math.prod(weight.shape[1:])) if is_policy else None
    )
    (gradient, means, passed_on), kept = in_micro_batches(of_rows, batch, most)
    gradient, means = psum((gradient, means))
    kept = {name: x if name == "per_row" else pmax(x.max()) for name, x in kept.items()}
    return gradient, means | kept | pmean(passed_on)


def descend(
    params: Any, opt_state: Any, gradient: Any, metrics: Metrics, optimiser: Any, rate: Any
) -> tuple[Any, optax.OptState, Metrics]:
    if callable(rate):
        raise UserError("rate must be a number. Call the schedule on your own count of updates.")
    weights = params.params if isinstance(params, PolicyState) else params
    direction, opt_state = optimiser.update(gradient, opt_state, weights)
    weights = jax.tree.map(lambda weight, step: weight - rate * step, weights, direction)
    metrics = metrics | {"grad_norm": global_norm(gradient)}
    if isinstance(params, PolicyState):
        weights = params._replace(params=weights, collections=metrics.pop("collections"))
    return weights, opt_state, metrics


def _policy_loss(
    agent: Agent, loss: Loss, policy: PolicyState, rows: Batch, key: jax.Array
) -> tuple[Any, Batch, Metrics]:
    """The loss's result, the rows that it is for, and BatchNorm's new statistics."""
    network_key, loss_key = jax.random.split(jax.random.fold_in(key, rows._row[0]))
    if rows.weight.ndim > 1:  # Each row is a sequence, with the memory that it starts from.
        steps = flatten_batch(rows._replace(memory=None, _row=None))
        rows = steps._replace(memory=vars(rows).get("memory"))
    outputs = agent.outputs_for(policy, rows, network_key)
    result = call_with_layers(loss, policy, outputs, rows, loss_key)
    return result, rows, {"collections": outputs.collections}


def _sorted_terms(loss: Loss, result: Any, rows: tuple[int, ...]) -> tuple[Metrics, Metrics]:
    """Those with a number for each row, and any tuples and dicts, which are passed on whole."""
    owner = getattr(loss, "__self__", None)
    method = f"{type(owner).__name__}.loss" if owner else "A loss"
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise UserError(f"{method} must return (loss, a dict of metrics).")
    terms = {**result[1], "loss": result[0]}
    whole = {name: x for name, x in terms.items() if x is None or isinstance(x, tuple | Mapping)}
    for name in terms.keys() - whole.keys():
        if jnp.shape(terms[name]) not in ((), rows):
            raise UserError(
                f"{method} must give {name!r} as a scalar or as one number for each row, "
                f"and for {' x '.join(map(str, rows))} rows it has the shape "
                f"{list(jnp.shape(terms[name]))}."
            )
    by_row = {name: jnp.broadcast_to(x, rows) for name, x in terms.items() if name not in whole}
    return by_row, whole
