"""A trained policy, apart from the run that made it."""

import contextlib
import dataclasses
from typing import Any

import jax
import numpy as np

from jaxrl.core.environment import Environment, Observation
from jaxrl.core.errors import UserError
from jaxrl.core.spaces import Discrete, Spec
from jaxrl.networks.base import Network
from jaxrl.networks.policy import PolicyState, choose_action
from jaxrl.networks.transformer import DecisionTransformer
from jaxrl.runners.player import Player, PolicyPlayer
from jaxrl.runners.pools import require_legal_action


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
        if self.spec.outline() != env.spec.outline():
            raise UserError(
                f"The policy takes {self.spec.outline()}, and {env.name} has {env.spec.outline()}."
            )

    def act(
        self, obs: Observation, *, mask: Any = None, key: jax.Array | None = None
    ) -> np.ndarray:
        """The action for one observation, or for a batch. Greedy, unless given a key to sample.

        Both are in the spaces that the environment was written with.
        """
        if self.network.options.recurrent or isinstance(self.network, DecisionTransformer):
            raise UserError("This policy remembers its episode, so it acts through `player()`.")
        if (translation := self.spec.translation) and translation.fits(obs):
            if mask is None and translation.mask_keys:
                with contextlib.suppress(UserError):  # Its absence is named below.
                    mask = translation.mask(obs)
            obs = translation.observation(obs)
        structure: Any
        spaces, structure = jax.tree.flatten(self.spec.observation)
        if isinstance(self.spec.observation, dict) and (
            not isinstance(obs, dict) or obs.keys() != self.spec.observation.keys()
        ):
            if translation and isinstance(obs, dict | tuple):
                translation.require_fit(obs)
            raise UserError(f"An observation must be a dict of {', '.join(self.spec.observation)}.")
        if self.spec.masked and mask is None:
            raise UserError("This policy was trained with action masks, so it needs `mask`.")
        parts = [np.asarray(part) for part in structure.flatten_up_to(obs)]
        batch = parts[0].shape[: parts[0].ndim - len(spaces[0].shape)][:1]
        for part, space in zip(parts, spaces, strict=True):
            lossy = part.dtype.kind == "f" and np.dtype(space.dtype).kind != "f"
            if part.shape != (*batch, *space.shape) or lossy:
                raise UserError(
                    f"Expected {space} or a batch of them, not {part.dtype}{list(part.shape)}."
                )
            category = isinstance(space, Discrete) and self.spec.reading > 1
            if category and ((part < 0) | (part >= space.n)).any():
                raise UserError(f"An observation is not one of its {space.n} declared categories.")
        rows = [x.reshape(-1, *s.shape).astype(s.dtype) for x, s in zip(parts, spaces, strict=True)]
        mask = None if mask is None else np.atleast_2d(np.asarray(mask, bool))
        if self.spec.masked:
            require_legal_action(mask, self.spec.action)
        actions = np.asarray(
            _choose(self.network, self.state, structure.unflatten(rows), mask, key)
        )
        actions = translation.actions(actions) if translation else actions
        return actions if batch else actions[0]


_choose = jax.jit(choose_action, static_argnums=0)
