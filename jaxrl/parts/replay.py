"""The replay buffer: a ring of steps for each environment.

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

from jaxrl.backend.layout import shards
from jaxrl.backend.platforms import cpu_barrier
from jaxrl.core.environment import Observation, Step
from jaxrl.core.spaces import Box, Space, Spec, is_image
from jaxrl.parts import priorities
from jaxrl.parts.batch import Batch
from jaxrl.parts.demonstrations.file import Demonstrations
from jaxrl.parts.demonstrations.transitions import as_steps
from jaxrl.support.errors import UserError


class ReplayState(NamedTuple):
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
    extras: Any = None

    @property
    def slots(self) -> int:
        return self.priority.shape[1]


@dataclasses.dataclass(frozen=True)
class Replay:
    """Pure functions over a state, which belongs in the field `replay` of an agent's.

    It draws stacked frames and n-step returns, and keeps each frame once.
    """

    spec: Spec = dataclasses.field(hash=False)
    size: int
    """Steps kept, over all environments."""
    n_step: int = 1
    prioritised: bool = False
    extras: Any = dataclasses.field(default=None, hash=False)
    """More columns: a dict with one row of each, or its shape and type."""
    frame_stack: int = 1

    def check(self, num_envs: int, batch_size: int) -> None:
        if batch_size > self.size:
            raise UserError(f"batch_size is above replay_size, which is {self.size:,}.")
        if math.ceil(self.size / num_envs) < (least := self.n_step + self.frame_stack + 2):
            raise UserError(
                f"replay_size is {self.size:,}, and {num_envs} environments need at "
                f"least {num_envs * least:,}."
            )

    def init(self, num_envs: int) -> ReplayState:
        """An empty state, with a ring for each environment."""
        slots = math.ceil(self.size / num_envs)

        def column(dtype: Any, *rest: int) -> jax.Array:
            return jnp.zeros((num_envs, slots, *rest), dtype)

        mask, action = self.spec.mask_shape(), self.spec.action
        return ReplayState(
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
            block_sums=jnp.zeros((num_envs, math.ceil(slots / priorities.FAN_OUT))),
            extras=jax.tree.map(lambda row: column(row.dtype, *row.shape), self.extras),
        )

    def add(
        self,
        replay: ReplayState,
        obs: Observation,
        mask: Any,
        action: Any,
        step: Step,
        gamma: Any,
        **extras: Any,
    ) -> ReplayState:
        """One step of every environment. The step's own discount and action win, if it has any."""
        if extras.keys() != (self.extras or {}).keys():
            raise UserError(
                f"The replay's extras are {sorted(self.extras or ())}, and `add` was given "
                f"{sorted(extras)}. A ReplayAgent with extras overrides `replay` and `store`."
            )
        discount = gamma if step.discount is None else step.discount
        action = action if step.executed_action is None else step.executed_action
        largest = replay.priority.max() if self.prioritised else 1.0
        priority = jnp.where(largest > 0, largest, 1)
        head, envs = replay.head[:, None], np.arange(len(replay.head))[:, None]

        def write(column: jax.Array, values: Any, offsets: Any = 0) -> jax.Array:
            place = column.at[envs, (head + offsets) % replay.slots]
            return place.set(values, mode="promise_in_bounds", unique_indices=True)

        def write_both(column: jax.Array, now: jax.Array, after: jax.Array) -> jax.Array:
            return write(column, jnp.stack([now, after], axis=1), np.arange(2))

        # Read once. If it were read again after the write, XLA would copy the whole column.
        age, ended = cpu_barrier(replay.age[envs, head]), step.ended[:, None]
        back = np.arange(self.n_step)
        finished = (back <= age) & (ended | (back == self.n_step - 1))
        waiting = replay.priority[envs, (head - back) % replay.slots]
        overwritten = np.arange(1, self.frame_stack + 2)
        changed = [jnp.where(finished, priority, waiting), jnp.zeros((len(envs), len(overwritten)))]
        priority = write(replay.priority, jnp.hstack(changed), np.hstack([-back, overwritten]))
        # A slot of every block that this touched. The ring's last may be short enough to step over.
        span = np.r_[-back[-1] : overwritten[-1] : priorities.FAN_OUT, overwritten[-1]]
        touched = jnp.hstack([(head + span) % replay.slots, jnp.full_like(head, replay.slots - 1)])
        final_mask = mask if step.final_mask is None else step.final_mask
        next_age = jnp.where(step.terminated[:, None], 0, age + 1)
        return ReplayState(
            obs=jax.tree.map(write_both, replay.obs, *map(self._newest, (obs, step.final_obs))),
            action_mask=jax.tree.map(write_both, replay.action_mask, mask, final_mask),
            action=write(replay.action, action.reshape(len(envs), 1, *replay.action.shape[2:])),
            reward=write(replay.reward, step.reward[:, None]),
            discount=write(replay.discount, jnp.where(step.terminated, 0, discount)[:, None]),
            ended=write(replay.ended, ended),
            age=write(replay.age, next_age * np.array([1, 0]), np.array([1, 2])),
            priority=priority,
            head=(replay.head + 1 + step.truncated) % replay.slots,
            added=jnp.minimum(replay.added + 1, 2**30),
            block_sums=priorities.resum(replay.block_sums, priority, envs, touched),
            extras=jax.tree.map(
                lambda rows, x: write(rows, x[:, None]), replay.extras, extras or None
            ),
        )

    def fill(self, replay: ReplayState, path: str, gamma: Any) -> ReplayState:
        """Adds a file of demonstrations, with an equal share for each environment."""

        def add(replay: ReplayState, row: Any) -> tuple[ReplayState, None]:
            obs, mask, action, step = row
            return self.add(replay, obs, mask, action, step, gamma), None

        steps = as_steps(Demonstrations.open(path), self.spec, len(replay.head))
        if (count := steps[-1].reward.size + steps[-1].truncated.sum()) > self.size:
            raise UserError(f"{path} needs a replay of {count:,} steps, and it has {self.size:,}.")
        return jax.lax.scan(add, replay, steps)[0]

    def sample(
        self, replay: ReplayState, key: jax.Array, count: int, length: int = 1, beta: Any = 1.0
    ) -> Batch:
        """`count` transitions, or with a `length` that many windows of steps that follow in time.

        `beta` is the power of the `importance` weights. Each device draws its share.
        """
        shares = jax.random.uniform(key, (math.ceil(count / shards()),))
        indices, probability = priorities.draw(replay.priority, shares, replay.block_sums)
        batch = (
            self.read(replay, indices) if length == 1 else self._windows(replay, indices, length)
        )
        importance = jnp.ones_like(shares)
        if self.prioritised:
            importance = priorities.importance_weights(probability, beta)
        if length > 1:
            indices, importance = (x[:, None].repeat(length, 1) for x in (indices, importance))
        return batch._replace(index=indices, importance=importance)

    def reprioritise(
        self, replay: ReplayState, indices: jax.Array, error: jax.Array, alpha: Any = 1.0
    ) -> ReplayState:
        """The transitions at a batch's `index` get their errors to the power `alpha`."""
        priority = priorities.from_errors(error, alpha)
        places = jnp.divmod(indices, replay.slots)
        priority = replay.priority.at[places].set(priority)
        sums = priorities.resum(replay.block_sums, priority, *places)
        return replay._replace(priority=priority, block_sums=sums)

    def read(self, replay: ReplayState, indices: jax.Array) -> Batch:
        """`indices` count slots over all the rings, as in `replay.priority.ravel()`."""
        envs, slots = jnp.divmod(indices[:, None], replay.slots)

        def read(column: jax.Array, slots: jax.Array) -> jax.Array:
            return column.at[envs, slots % replay.slots].get(mode="promise_in_bounds")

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

        def rows(columns: Any, slots: jax.Array) -> Any:
            return jax.tree.map(lambda column: read(column, slots)[:, 0], columns)

        return Batch(
            obs=observation(slots),
            action_mask=rows(replay.action_mask, slots),
            action=rows(replay.action, slots),
            reward=reward[:, 0],
            discount=discount[:, 0],
            ended=rows(replay.ended, slots),
            next_obs=observation(last),
            next_mask=rows(replay.action_mask, last),
            **rows(replay.extras or {}, slots),
        )

    def _windows(self, replay: ReplayState, starts: jax.Array, length: int) -> Batch:
        """`first` marks an episode's start. `weight` is 0 for a slot that holds no whole step."""
        envs, start = jnp.divmod(starts[:, None], replay.slots)
        slots = (start + np.arange(length)) % replay.slots
        behind_head = np.arange(length) < (replay.head[envs] - start) % replay.slots
        steps = self.read(replay, (envs * replay.slots + slots).ravel())
        windows = jax.tree.map(lambda x: x.reshape(*slots.shape, *x.shape[1:]), steps)
        whole = behind_head & (replay.priority[envs, slots] > 0)
        return windows._replace(first=replay.age[envs, slots] == 0, weight=whole * 1.0)

    def _depth(self, space: Space) -> int:
        return self.frame_stack if is_image(space) else 1

    def _newest(self, obs: Observation) -> Observation:
        def newest(part: jax.Array, space: Space) -> jax.Array:
            if (depth := self._depth(space)) > 1:
                part = part[..., -(space.shape[-1] // depth) :]
            return part.reshape(len(part), -1)

        return jax.tree.map(newest, obs, self.spec.observation)
