"""A rule of your own for choosing levels: prefer those where the latest return was lowest.

jaxrl agent examples/lowest_return_first.py:LowestFirst --env maze --preset fast --num-levels 200
"""

import jax
import jax.numpy as jnp

import jaxrl


class LowestFirst(jaxrl.PPO):
    greed: jaxrl.NonNegative = 0.3
    """How sharply a level's chance falls with its return."""

    def init_extra(self, key):
        return jnp.zeros(len(self.tasks))

    def choose_tasks(self, state, key, count):
        chances = jax.nn.softmax(-self.greed * state.extra)
        return self.tasks.start + jax.random.choice(key, len(self.tasks), (count,), p=chances)

    def update(self, state, rollout, key):
        level = rollout.task - self.tasks.start
        played = jnp.zeros_like(state.extra).at[level].add(1.0 * rollout.ended)
        total = jnp.zeros_like(played).at[level].add(rollout.ended * rollout.episode_return)
        returns = jnp.where(played > 0, total / played, state.extra)
        return super().update(state._replace(extra=returns), rollout, key)
