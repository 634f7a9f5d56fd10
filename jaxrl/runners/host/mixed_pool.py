"""A mix that is stepped from Python, with a pool for each member."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxrl.core.environment import Environment, HostEnv, JaxEnv, Observation, Pool, Step
from jaxrl.core.mix import Mix, dealing_order, joined
from jaxrl.runners.checks.agent import env_step_shapes
from jaxrl.runners.compiled.mixed_envs import JaxMix
from jaxrl.runners.pools import checked_actions, open_pool


def mixed(members: list[Environment]) -> Mix:
    in_jax = all(isinstance(member, JaxEnv) for member in members)
    return JaxMix(members) if in_jax else HostMix(members)


class HostMix(Mix, HostEnv):
    """Any members that are written in JAX take one compiled call a step."""

    def __init__(self, members: Sequence[Environment]) -> None:
        super().__init__(members)
        steps = [env_step_shapes(member, 1) for member in members]
        self.sets_discount = steps[0].discount is not None
        self.has_lives = any(step.lost_life is not None for step in steps)
        stats = (self.member_stats(i, 0, step.episode_stats) for i, step in enumerate(steps))
        self.stat_names = tuple(dict.fromkeys(name for own in stats for name in own))
        self.bytes_per_env = max(getattr(member, "bytes_per_env", 0) for member in members)
        self.steps_in_threads = all(getattr(x, "steps_in_threads", False) for x in members)

    def open(self, num_envs: int, seed: int) -> Pool:
        return self.open_part(range(num_envs), seed)

    def open_part(self, indices: Sequence[int], seed: int) -> Pool:
        return MixedPool(self, np.array(indices), seed)

    def with_workers(self, count: int | None) -> HostEnv:
        def shared_out(member: Environment) -> Environment:
            return member.with_workers(count) if isinstance(member, HostEnv) else member

        other = self.with_each(shared_out)
        return self if other.members == self.members else other


class MixedPool(Pool):
    def __init__(self, mix: HostMix, indices: np.ndarray, seed: int) -> None:
        self.num_envs, self._mix, self._pools = len(indices), mix, dict[int, Pool]()
        self._member = indices % len(mix.members)
        self._order = dealing_order(self._member)
        with contextlib.ExitStack() as opened:
            for index in np.unique(self._member).tolist():
                member, own = mix.members[index], indices[self._member == index].tolist()
                if isinstance(member, HostEnv):
                    self._pools[index] = member.open_part(own, seed)
                else:
                    own_seed = np.random.default_rng([seed, own[0]]).integers(2**31)
                    self._pools[index] = open_pool(member, len(own), int(own_seed))
                opened.callback(self._pools[index].close)
            self._open = opened.pop_all()

    @property
    def running_tasks(self) -> np.ndarray:  # type: ignore[override]
        if self._mix.task_range is None:
            return self._member.astype(np.int32)
        return joined([pool.running_tasks for pool in self._pools.values()], self._order)

    def reset(self) -> tuple[Observation, Any]:
        return joined([pool.reset() for pool in self._pools.values()], self._order)

    def step(self, actions: np.ndarray) -> Step:
        return self.send(checked_actions(actions, self._mix.spec.action, self.num_envs), True)()

    def send(self, actions: np.ndarray, needs_final_obs: bool) -> Callable[[], Step]:
        sent = {
            index: pool.send(actions[self._member == index], needs_final_obs)
            for index, pool in self._pools.items()
        }
        return lambda: self._joined({index: wait() for index, wait in sent.items()}, actions)

    def render(self) -> np.ndarray | None:
        return self._pools[int(self._member[0])].render()

    def close(self) -> None:
        self._open.close()

    def _joined(self, steps: dict[int, Step], actions: np.ndarray) -> Step:
        if any(step.final_mask is None for step in steps.values()):
            steps = {index: step._replace(final_mask=None) for index, step in steps.items()}
        step = self._mix.joined_steps(steps, actions, self._order)
        # A small pool, or one host's part of a large one, may hold no copy of some members.
        absent = dict.fromkeys(self._mix.stat_names, np.full(self.num_envs, np.nan, np.float32))
        return step._replace(episode_stats=absent | dict(step.episode_stats or {}))
