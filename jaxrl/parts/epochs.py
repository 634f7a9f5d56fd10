"""`fit`: epochs of shuffled minibatches over a rollout, each device on its own environments."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jaxrl.backend.layout import BY_STEP_AND_ENV, REPLICATED, device_key
from jaxrl.core.experience import Metrics
from jaxrl.parts import minibatches as cutting
from jaxrl.parts.agent import Agent
from jaxrl.parts.batch import Batch, leading_shape
from jaxrl.parts.descent import Loss, descend, loss_gradient

# These are large, so they are read for one micro-batch at a time.
READ_LATE = ("obs", "next_obs", "action_mask", "memory")


def fit(
    agent: Agent,
    loss: Loss,
    state: Any,
    data: Batch,
    key: jax.Array,
    *,
    rate: Any,
    epochs: int = 1,
    minibatches: int = 1,
    minibatch_size: int | None = None,
    sequence_length: int | None = None,
    optimiser: optax.GradientTransformation | None = None,
    prepare: Callable[[Batch], Batch] = lambda batch: batch,
    stop: Callable[[Metrics], jax.Array] | None = None,
) -> tuple[Any, Metrics]:
    """Trains `state.policy` with `state.optimiser` on [time, environment] `data`.

    `prepare` changes each minibatch, which has no observations yet. `stop` is given the metrics'
    means after each epoch, and skips the rest by returning true. `minibatch_size` counts real
    steps, and takes the place of `minibatches`. Data with a `memory` is cut into sequences.
    """
    transform = optimiser or agent.make_optimiser()
    steps, num_envs = leading_shape(data, "time", "environment")
    data = Batch(**{"weight": jnp.ones((steps, num_envs)), "memory": None} | vars(data))
    size = min(minibatch_size or steps * num_envs // minibatches, steps * num_envs)

    def on_one_device(learner: Any, data: Batch, key: jax.Array) -> tuple[Any, Metrics]:
        columns, key = vars(cutting.as_rows(data, size, sequence_length)), device_key(key)
        source = Batch(**{name: x for name, x in columns.items() if name in READ_LATE})
        rest = Batch(**{name: x for name, x in columns.items() if name not in READ_LATE})
        if minibatch_size is None:
            order, count = cutting.by_count(key, len(rest.weight), epochs, minibatches)
        else:
            order, count = cutting.by_size(key, rest.weight, epochs, minibatch_size)

        @jax.jit  # So that it is traced once, not once more for its shapes.
        def step(learner: Any, indices: jax.Array, key: jax.Array) -> tuple[Any, Metrics]:
            batch = prepare(_minibatch(rest, indices))
            policy, opt_state = learner
            gradient, metrics = loss_gradient(agent, loss, policy, batch, key, source)
            policy, opt_state, metrics = descend(
                policy, opt_state, gradient, metrics, transform, rate
            )
            return (policy, opt_state), metrics

        return _run_epochs(step, learner, order, count, key, stop)

    shard_map = agent.layout.shard_map(
        on_one_device, (REPLICATED, BY_STEP_AND_ENV, REPLICATED), REPLICATED
    )
    (policy, opt_state), metrics = shard_map((state.policy, state.optimiser), data, key)
    return state._replace(policy=policy, optimiser=opt_state), metrics


def _minibatch(rows: Batch, indices: jax.Array) -> Batch:
    """An index past the last row is padding."""
    real = indices < len(rows.weight)
    batch = cutting.take_rows(rows, indices := jnp.where(real, indices, 0))
    return batch._replace(weight=(batch.weight.T * real).T, _row=indices)


def _run_epochs(
    step: Any, learner: Any, order: jax.Array, count: Any, key: jax.Array, stop: Any
) -> tuple[Any, Metrics]:
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(step, learner, order[0, 0], key)[1])

    def epoch(carry: Any, indices: jax.Array) -> Any:
        learner, totals, epochs_run = carry
        epoch_key = jax.random.fold_in(key, epochs_run)

        def minibatch(i: jax.Array, carry: Any) -> Any:
            learner, metrics = step(carry[0], indices[i], epoch_key)
            return learner, jax.tree.map(jnp.add, carry[1], metrics)

        after, sums = jax.lax.fori_loop(0, count, minibatch, (learner, zeros))
        return after, jax.tree.map(lambda a, b: a + b / count, totals, sums), epochs_run + 1

    def unless_stopped(carry: Any, indices: jax.Array) -> tuple[Any, None]:
        if stop is None:
            return epoch(carry, indices), None
        stopped = (carry[2] > 0) & stop(_means(*carry[1:]))
        return jax.lax.cond(stopped, lambda: carry, functools.partial(epoch, carry, indices)), None

    learner, totals, epochs_run = jax.lax.scan(
        unless_stopped, (learner, zeros, jnp.int32(0)), order
    )[0]
    return learner, _means(totals, epochs_run) | {"epochs_run": epochs_run}


def _means(totals: Metrics, count: jax.Array) -> Metrics:
    return {name: total / count for name, total in totals.items()}
