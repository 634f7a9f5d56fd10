"""A ring of steps for each environment, from which stacked frames and n-step returns are drawn.

A slot holds an observation, and what was then done and came of it. The next slot holds the
observation that followed, so a time limit's final observation takes a slot of its own. That gives
each ring its own write head, which is why this is not one of flashbax's buffers.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.agents.replay import priorities
from jaxrl.core.environment import Observation, Step
from jaxrl.core.errors import UserError
from jaxrl.core.platforms import cpu_barrier
from jaxrl.core.spaces import Box, Space, Spec, is_image


class Replay(NamedTuple):
    """The first axes are the environment and the slot. All zeros is an empty one."""

    obs: Observation
    """Flat, and of a stacked image only the newest frame."""
    action_mask: Any
    action: jax.Array
    """A continuous one is flat."""
    reward: jax.Array
    discount: jax.Array
    """The step's own γ, or 0 if nothing followed."""
    ended: jax.Array
    age: jax.Array
    """How many of the slots before belong to the same episode."""
    priority: jax.Array
    """0 for a slot that may not be drawn: its return is unfinished, or its frames overwritten."""
    head: jax.Array
    added: jax.Array
    block_sums: Any = None
    """Of `priority`, kept up to date so that a draw need not read it all."""


class Records(NamedTuple):
    obs: Observation
    action: jax.Array
    reward: jax.Array
    """The discounted sum over n steps, or as many as the episode had left."""
    discount: jax.Array
    """Of the value of `next_obs`."""
    next_obs: Observation
    next_mask: Any


@dataclasses.dataclass(frozen=True)
class Ring:
    spec: Spec = dataclasses.field(hash=False)
    slots: int
    n_step: int
    frame_stack: int = 1

    @property
    def least_slots(self) -> int:
        return self.n_step + self.frame_stack + 2

    def require_room(self, replay_size: int, batch_size: int, num_envs: int) -> None:
        if batch_size > replay_size:
            raise UserError(f"batch_size is above replay_size, which is {replay_size:,}.")
        if self.slots < self.least_slots:
            raise UserError(
                f"replay_size is {replay_size:,}, and {num_envs} environments need at "
                f"least {num_envs * self.least_slots:,}."
            )

    def empty(self, num_envs: int) -> Replay:
        def column(dtype: Any, *rest: int) -> jax.Array:
            return jnp.zeros((num_envs, self.slots, *rest), dtype)

        mask, action = self.spec.mask_shape(), self.spec.action
        return Replay(
            obs=jax.tree.map(
                lambda s: column(s.dtype, math.prod(s.shape) // self._depth(s)),
                self.spec.observation,
            ),
            action_mask=mask and column(bool, *mask.shape),
            action=column(jnp.float32, math.prod(action.shape))
            if isinstance(action, Box)
            else column(jnp.int32),
            reward=column(jnp.float32),
            discount=column(jnp.float32),
            ended=column(bool),
            age=column(jnp.int32),
            priority=column(jnp.float32),
            head=jnp.zeros(num_envs, jnp.int32),
            added=jnp.zeros(num_envs, jnp.int32),
            block_sums=jnp.zeros((num_envs, math.ceil(self.slots / priorities.FAN_OUT))),
        )

    def add(
        self, replay: Replay, obs: Observation, mask: Any, action: Any, step: Step, priority: Any
    ) -> Replay:
        """One step of every environment. `step.discount` must be set."""
        head, envs = replay.head[:, None], np.arange(len(replay.head))[:, None]

        def write(column: jax.Array, values: Any, offsets: Any = 0) -> jax.Array:
            place = column.at[envs, (head + offsets) % self.slots]
            return place.set(values, mode="promise_in_bounds", unique_indices=True)

        def write_both(column: jax.Array, now: jax.Array, after: jax.Array) -> jax.Array:
            return write(column, jnp.stack([now, after], axis=1), np.arange(2))

        # Read once. If it were read again after the write, XLA would copy the whole column.
        age, ended = cpu_barrier(replay.age[envs, head]), step.ended[:, None]
        back = np.arange(self.n_step)
        finished = (back <= age) & (ended | (back == self.n_step - 1))
        waiting = replay.priority[envs, (head - back) % self.slots]
        overwritten = np.arange(1, self.frame_stack + 2)
        changed = [jnp.where(finished, priority, waiting), jnp.zeros((len(envs), len(overwritten)))]
        priority = write(replay.priority, jnp.hstack(changed), np.hstack([-back, overwritten]))
        # A slot of every block that this touched. The ring's last may be short enough to step over.
        span = np.r_[-back[-1] : overwritten[-1] : priorities.FAN_OUT, overwritten[-1]]
        touched = jnp.hstack([(head + span) % self.slots, jnp.full_like(head, self.slots - 1)])
        final_mask = mask if step.final_mask is None else step.final_mask
        next_age = jnp.where(step.terminated[:, None], 0, age + 1)
        return Replay(
            obs=jax.tree.map(write_both, replay.obs, *map(self._newest, (obs, step.final_obs))),
            action_mask=jax.tree.map(write_both, replay.action_mask, mask, final_mask),
            action=write(replay.action, action[:, None]),
            reward=write(replay.reward, step.reward[:, None]),
            discount=write(
                replay.discount, jnp.where(step.terminated, 0, jnp.asarray(step.discount))[:, None]
            ),
            ended=write(replay.ended, ended),
            age=write(replay.age, next_age * np.array([1, 0]), np.array([1, 2])),
            priority=priority,
            head=(replay.head + 1 + step.truncated) % self.slots,
            added=jnp.minimum(replay.added + 1, 2**30),
            block_sums=priorities.resum(replay.block_sums, priority, envs, touched),
        )

    def reprioritise(self, replay: Replay, indices: jax.Array, priority: jax.Array) -> Replay:
        """Reads and changes only `priority` and `block_sums`."""
        places = jnp.divmod(indices, self.slots)
        priority = replay.priority.at[places].set(priority)
        sums = priorities.resum(replay.block_sums, priority, *places)
        return replay._replace(priority=priority, block_sums=sums)

    def records(self, replay: Replay, indices: jax.Array) -> Records:
        """`indices` count slots over all the rings, as in `replay.priority.ravel()`."""
        envs, slots = jnp.divmod(indices[:, None], self.slots)

        def read(column: jax.Array, slots: jax.Array) -> jax.Array:
            return column.at[envs, slots % self.slots].get(mode="promise_in_bounds")

        def observation(slots: jax.Array) -> Observation:
            def stack(column: jax.Array, space: Space) -> jax.Array:
                if (depth := self._depth(space)) == 1:
                    return read(column, slots).reshape(-1, *space.shape)
                age, shape = read(replay.age, slots), (len(slots), *space.shape[:2], -1)
                frames = [
                    read(column, slots - jnp.minimum(back, age)).reshape(shape)
                    for back in reversed(range(depth))
                ]
                # Read first and joined after, which is ten times quicker than one transposed read.
                return jnp.concatenate(cpu_barrier(frames), axis=-1)

            return jax.tree.map(stack, replay.obs, self.spec.observation)

        reward, discount = jnp.zeros(slots.shape), jnp.ones(slots.shape)
        going, last = jnp.ones(slots.shape, bool), slots
        for _ in range(self.n_step):
            reward += jnp.where(going, discount * read(replay.reward, last), 0)
            discount *= jnp.where(going, read(replay.discount, last), 1)
            going, last = going & ~read(replay.ended, last), last + going
        # After a true end the next slot is another episode's, and is multiplied by nothing.
        last = jnp.where(discount == 0, slots, last)
        return Records(
            obs=observation(slots),
            action=read(replay.action, slots)[:, 0],
            reward=reward[:, 0],
            discount=discount[:, 0],
            next_obs=observation(last),
            next_mask=jax.tree.map(lambda masks: read(masks, last)[:, 0], replay.action_mask),
        )

    def _depth(self, space: Space) -> int:
        return self.frame_stack if is_image(space) else 1

    def _newest(self, obs: Observation) -> Observation:
        def newest(part: jax.Array, space: Space) -> jax.Array:
            if (depth := self._depth(space)) > 1:
                part = part[..., -(space.shape[-1] // depth) :]
            return part.reshape(len(part), -1)

        return jax.tree.map(newest, obs, self.spec.observation)
