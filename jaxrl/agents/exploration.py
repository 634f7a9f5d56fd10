"""ε over time, and the boost that winds its clock back when learning stalls."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.core.recent import Recent

WINDOW, FEWEST_EPISODES = 100, 20
BOOST, BOOST_CEILING, LEAST_ABOVE_END = 0.05, 0.15, 0.01


class Stall(NamedTuple):
    returns: Recent
    record: jax.Array
    episodes: jax.Array
    """Since the last record or boost."""

    @classmethod
    def start(cls) -> "Stall":
        return cls(Recent.none(WINDOW, 1), jnp.float32(-jnp.inf), jnp.int32(0))

    def watch(self, ended: jax.Array, returns: jax.Array, patience: int) -> tuple["Stall", Any]:
        """Takes in a rollout, and says whether to boost."""
        recent = self.returns.add(ended, returns)
        mean, judged = recent.means(WINDOW)[0], recent.held >= FEWEST_EPISODES
        is_record = judged & (mean > self.record)
        waited = jnp.where(is_record | ~judged, 0, self.episodes + ended.sum())
        stalled = waited > patience
        return Stall(recent, jnp.where(is_record, mean, self.record), waited * ~stalled), stalled


def epsilon(clock: Any, options: Any, total_ticks: Any) -> jax.Array:
    if options.epsilon_ticks is None:
        left = jnp.maximum(
            0, 1 - clock / jnp.maximum(options.exploration_fraction * total_ticks, 1)
        )
    else:
        left = jnp.exp(-clock / options.epsilon_ticks)
    return options.epsilon_end + (options.epsilon_start - options.epsilon_end) * left


def boosted(clock: Any, options: Any, total_ticks: Any) -> jax.Array:
    """The time at which ε is a little higher than now. As in the reference, it is at most 0.15."""
    wanted = jnp.minimum(epsilon(clock, options, total_ticks) + BOOST, BOOST_CEILING)
    above_end = jnp.maximum(wanted - options.epsilon_end, LEAST_ABOVE_END)
    left = above_end / jnp.maximum(options.epsilon_start - options.epsilon_end, above_end)
    if options.epsilon_ticks is None:
        return ((1 - left) * options.exploration_fraction * total_ticks).astype(jnp.int32)
    return (-options.epsilon_ticks * jnp.log(left)).astype(jnp.int32)
