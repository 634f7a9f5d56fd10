"""A trained policy, apart from the run that made it."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxrl.agents.player import Player, PolicyPlayer
from jaxrl.agents.policy import Network, PolicyState, choose_action, init_policy
from jaxrl.environment import Environment, Observation
from jaxrl.errors import UserError
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.actor_critic import ActorCritic, NetworkSettings
from jaxrl.networks.transformer import DecisionTransformer, Design
from jaxrl.run.checkpoints import read_latest, read_step
from jaxrl.run.folder import PathLike, RunFolder
from jaxrl.run.named_arrays import Arrays, unflatten
from jaxrl.run.progress import say
from jaxrl.settings import override, values_of
from jaxrl.spaces import Spec


@dataclasses.dataclass(frozen=True)
class Policy:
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
        """The action for one observation, or for a batch. Greedy, unless given a key to sample."""
        if self.network.options.recurrent or isinstance(self.network, DecisionTransformer):
            raise UserError("This policy remembers its episode, so it acts through `player()`.")
        structure: Any
        spaces, structure = jax.tree.flatten(self.spec.observation)
        if isinstance(self.spec.observation, dict) and (
            not isinstance(obs, dict) or obs.keys() != self.spec.observation.keys()
        ):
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
        rows = [x.reshape(-1, *s.shape).astype(s.dtype) for x, s in zip(parts, spaces, strict=True)]
        mask = None if mask is None else np.atleast_2d(np.asarray(mask, bool))
        actions = np.asarray(
            _choose(self.network, self.state, structure.unflatten(rows), mask, key)
        )
        return actions if batch else actions[0]


_choose = jax.jit(choose_action, static_argnums=0)


def describe_policy(network: Network, obs_norm: bool) -> dict[str, Any]:
    """What a checkpoint records so that its policy can be rebuilt with nothing else at hand."""
    return {
        "spec": network.spec.to_json(),
        "network": values_of(network.options),
        "value_heads": network.value_heads,
        "q_values": network.q_values,
        "obs_norm": obs_norm,
        "transformer": network.design._asdict()
        if isinstance(network, DecisionTransformer)
        else None,
    }


def build_policy(
    description: dict[str, Any], arrays: Arrays, prefix: str = "", precision: str = "auto"
) -> Policy:
    spec, options = (
        Spec.from_json(description["spec"]),
        override(NetworkSettings(), description["network"]),
    )
    network: Network = ActorCritic(
        spec, options, description["value_heads"], Kernels(), description.get("q_values", False)
    )
    if design := description.get("transformer"):
        network = DecisionTransformer(spec, options, Design(**design), Kernels())
    shapes = jax.eval_shape(
        lambda: init_policy(network, jax.random.key(0), description["obs_norm"])
    )
    state = unflatten(arrays, shapes, prefix)
    kernels, notice = options.choose_kernels(spec, "auto", precision)
    if notice:
        say(notice)
    return Policy(network.clone(kernels=kernels), state)


def load(
    run_dir: PathLike, *, seed: int | None = None, precision: str = "auto", latest: bool = False
) -> Policy:
    """The policy of `seed`, or of the run's first, in its latest whole checkpoint.

    A run with keep_best gives its best one instead, unless the `latest` is asked for.
    """
    folder = RunFolder.existing(run_dir)
    groups, seeds = folder.seed_groups(), folder.saved_seeds()
    if seed is not None and seed not in seeds:
        raise UserError(f"{folder.path} has no checkpoint of seed {seed}. It has {seeds}.")
    group = next((group for group in groups if seed is None or seed in group), None)
    checkpoint = group and read_latest(folder.checkpoints_of(group))
    if not group or not checkpoint:
        raise UserError(f"{folder.path} has no checkpoint yet.")
    seed = group.start if seed is None else seed
    best = checkpoint.note["standing"].get("best", {}).get(str(seed))
    if best and not latest and best[1] != checkpoint.step:
        checkpoint = read_step(checkpoint.path.parent, best[1])
    arrays = checkpoint.arrays
    if len(group) > 1:
        arrays = {name: x[group.index(seed)] for name, x in arrays.items()}
    padding = checkpoint.note["standing"].get("padding", {}).get(str(seed), 0)
    policy = build_policy(checkpoint.note["policy"], arrays, "agent:policy:", precision)
    return dataclasses.replace(policy, timesteps=checkpoint.step - padding)
