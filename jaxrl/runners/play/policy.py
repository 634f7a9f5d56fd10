"""A trained policy, apart from the run that made it."""

import contextlib
import dataclasses
from typing import Any

import jax
import numpy as np

from jaxrl.core.environment import Environment, Observation
from jaxrl.core.spaces import Discrete, Spec
from jaxrl.core.translation import as_array
from jaxrl.networks.base import Network
from jaxrl.networks.outputs import Outputs
from jaxrl.networks.policy import PolicyState, apply_network, choose_action, to_environment
from jaxrl.networks.transformer import DecisionTransformer
from jaxrl.runners.play.player import Player, PolicyPlayer
from jaxrl.runners.play.playing import PlayingAgent
from jaxrl.runners.pools import require_legal_action
from jaxrl.support.errors import UserError


@dataclasses.dataclass(frozen=True)
class Policy:
    """A network with its weights."""

    network: Network
    state: PolicyState
    timesteps: int | None = None
    """How long it had trained."""

    @property
    def spec(self) -> Spec:
        return self.network.spec

    def player(self, count: int = 1, *, key: jax.Array | None = None) -> Player:
        """Plays `count` environments, and keeps the memory of a network that has one."""
        return PolicyPlayer(self.network, self.state, count, key)

    def asked_for(self, target_return: float) -> "Policy":
        """A Decision Transformer that aims at another return."""
        if not isinstance(self.network, DecisionTransformer):
            raise UserError("target_return is only for a Decision Transformer.")
        design = self.network.design._replace(target_return=target_return)
        return dataclasses.replace(self, network=self.network.clone(design=design))

    def require_fit(self, env: Environment) -> None:
        """The environment may show more parts than the policy reads."""
        read = dataclasses.replace(env.spec, observation=self.spec.select(env.spec.observation))
        if self.spec.outline() != read.outline():
            raise UserError(
                f"The policy takes {self.spec.outline()}, and {env.name} has {env.spec.outline()}."
            )

    def act(
        self, obs: Observation, *, mask: Any = None, key: jax.Array | None = None
    ) -> np.ndarray:
        """The action for one observation, or for a batch. Greedy, unless given a key to sample.

        Both are in the spaces that the environment was written with.
        """
        self._require_no_memory("`player()`")
        obs, mask, batched = self._as_batch(obs, mask)
        for part, space in zip(jax.tree.leaves(obs), self.spec.parts.values(), strict=True):
            if not isinstance(space, Discrete) or not self.spec.rules.uses_bounds:
                continue
            if ((part < 0) | (part >= space.n)).any():
                raise UserError(f"An observation is not one of its {space.n} declared categories.")
        if self.spec.masked:
            require_legal_action(mask, self.spec.action)
        return self._as_theirs(
            np.asarray(_choose(self.network, self.state, obs, mask, key)), batched
        )

    def pure_act(
        self, obs: Observation, *, mask: Any = None, key: jax.Array | None = None
    ) -> jax.Array:
        """`act` for use under `jit`, `vmap` and `scan`. It checks shapes, but no values."""
        self._require_no_memory("`pure_act_with_memory`")
        return self.decide(obs, mask, key, None)[0]

    def pure_act_with_memory(
        self, obs: Observation, memory: Any, *, mask: Any = None, key: jax.Array | None = None
    ) -> tuple[jax.Array, Any]:
        """For an LSTM: the action and the next memory. Each episode starts from zeros."""
        if not self.network.options.recurrent:
            raise UserError("This policy has no LSTM. Use `pure_act`, or else `player()`.")
        action, outputs = self.decide(obs, mask, key, memory)
        return action, outputs.memory

    def initial_memory(self, count: int | None = None) -> Any:
        """For `count` episodes, or without it for one observation. None if it has no memory."""
        memory = self.network.initial_memory(count or 1)
        return memory if count else jax.tree.map(lambda x: x[0], memory)

    def decide(self, obs: Observation, mask: Any, key: Any, memory: Any) -> tuple[Any, Outputs]:
        """The action and the network's outputs, with a batch axis only if `obs` has one."""
        obs, mask, batched = self._as_batch(obs, mask)
        if memory is not None and not batched:
            memory = memory[None]
        if isinstance(self.network, PlayingAgent):
            action, memory = self.network.play(self.state, obs, mask, key, memory)
            outputs = Outputs(None, memory=memory)
        else:
            outputs = apply_network(self.network, self.state, obs, mask, memory)
            action = outputs.policy.mode() if key is None else outputs.policy.sample(key)
        if outputs.memory is not None and not batched:
            outputs = outputs._replace(memory=outputs.memory[0])
        return self._as_theirs(to_environment(action, self.spec.action), batched), outputs

    def _require_no_memory(self, remedy: str) -> None:
        if isinstance(self.network, DecisionTransformer):
            remedy = "`player()`"
        elif not self.network.options.recurrent:
            return
        raise UserError(f"This policy remembers its episode, so it acts through {remedy}.")

    def _as_batch(self, obs: Observation, mask: Any) -> tuple[Observation, Any, bool]:
        """The observations and masks in our spaces, and whether they came as a batch."""
        if (translation := self.spec.translation) and translation.fits(obs):
            if mask is None and translation.mask_keys:
                with contextlib.suppress(UserError):  # Its absence is named below.
                    mask = translation.mask(obs)
            obs = translation.observation(obs)
        structure: Any
        given, obs = obs, self.spec.select(obs)
        spaces, structure = jax.tree.flatten(self.spec.observation)
        if isinstance(self.spec.observation, dict) and (
            not isinstance(obs, dict) or obs.keys() != self.spec.observation.keys()
        ):
            if translation and isinstance(given, dict | tuple):
                translation.require_fit(given)
            raise UserError(f"An observation must be a dict of {', '.join(self.spec.observation)}.")
        if self.spec.masked and mask is None:
            raise UserError("This policy was trained with action masks, so it needs `mask`.")
        parts = [as_array(part) for part in structure.flatten_up_to(obs)]
        batch = parts[0].shape[: parts[0].ndim - len(spaces[0].shape)][:1]
        for part, space in zip(parts, spaces, strict=True):
            lossy = part.dtype.kind == "f" and np.dtype(space.dtype).kind != "f"
            if part.shape != (*batch, *space.shape) or lossy:
                raise UserError(
                    f"Expected {space} or a batch of them, not {part.dtype}{list(part.shape)}."
                )
        rows = [x.reshape(-1, *s.shape).astype(s.dtype) for x, s in zip(parts, spaces, strict=True)]
        if mask is not None:
            mask = as_array(mask).astype(bool)
            mask = mask[None] if mask.ndim == 1 else mask
        return structure.unflatten(rows), mask, bool(batch)

    def _as_theirs(self, actions: Any, batched: bool) -> Any:
        actions = self.spec.their_actions(actions)
        return actions if batched else actions[0]


_choose = jax.jit(choose_action, static_argnums=0)
