"""ε-greedy actions, ε over time, and the boost that winds its clock back when learning stalls."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxrl.core.distributions import Categorical, is_key
from jaxrl.core.recent import Recent

WINDOW, FEWEST_EPISODES = 100, 20
BOOST, BOOST_CEILING, LEAST_ABOVE_END = 0.05, 0.15, 0.01


class Stall(NamedTuple):
    """Notices when the mean return has stopped setting records."""

    returns: Recent
    record: jax.Array
    episodes: jax.Array
    """Since the last record or boost."""

    @classmethod
    def start(cls) -> "Stall":
        """One that has seen no episode."""
        return cls(Recent.none(WINDOW, 1), jnp.float32(-jnp.inf), jnp.int32(0))

    def watch(self, ended: jax.Array, returns: jax.Array, patience: int) -> tuple["Stall", Any]:
        """Takes in a rollout, and says whether to boost."""
        recent = self.returns.add(ended, returns)
        mean, judged = recent.means(WINDOW)[0], recent.held >= FEWEST_EPISODES
        is_record = judged & (mean > self.record)
        waited = jnp.where(is_record | ~judged, 0, self.episodes + ended.sum())
        stalled = waited > patience
        return Stall(recent, jnp.where(is_record, mean, self.record), waited * ~stalled), stalled


def epsilon_greedy(q: Categorical, epsilon: Any, key: jax.Array) -> jax.Array:
    """The best legal action, or by chance any. Two uniform numbers a row may stand for `key`."""
    whether, which = (jax.random.uniform(key, (len(q.logits), 2)) if is_key(key) else key).T
    legal = jnp.ones_like(q.logits, bool) if q.mask is None else q.mask
    nth = jnp.minimum(which * legal.sum(axis=1), legal.sum(axis=1) - 1)
    at_random = (legal.cumsum(axis=1) <= nth[:, None]).sum(axis=1)
    return jnp.where(whether < epsilon, at_random, q.mode())


class EpsilonSchedule(NamedTuple):
    """From `start` to `end`: in a straight line over `length`, or else exponentially."""

    start: Any
    end: Any
    length: Any
    time_constant: Any = None

    def __call__(self, time: Any) -> jax.Array:
        if self.time_constant is None:
            left = jnp.maximum(0, 1 - time / jnp.maximum(self.length, 1))
        else:
            left = jnp.exp(-time / self.time_constant)
        return self.end + (self.start - self.end) * left

    def boosted(self, time: Any) -> jax.Array:
        """The time at which ε is a little higher. As in the reference, it is at most 0.15."""
        wanted = jnp.minimum(self(time) + BOOST, BOOST_CEILING)
        above_end = jnp.maximum(wanted - self.end, LEAST_ABOVE_END)
        left = above_end / jnp.maximum(self.start - self.end, above_end)
        if self.time_constant is None:
            return ((1 - left) * self.length).astype(jnp.int32)
        return (-self.time_constant * jnp.log(left)).astype(jnp.int32)
