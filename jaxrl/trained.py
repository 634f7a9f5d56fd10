"""A trained policy, apart from the run that made it."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxrl.agents.policy import PolicyState, choose_action, init_policy
from jaxrl.environment import Observation
from jaxrl.errors import UserError
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.actor_critic import ActorCritic, NetworkSettings
from jaxrl.run.checkpoints import read_latest
from jaxrl.run.folder import PathLike, RunFolder
from jaxrl.run.named_arrays import Arrays, unflatten
from jaxrl.run.progress import say
from jaxrl.settings import override, values_of
from jaxrl.spaces import Spec


@dataclasses.dataclass(frozen=True)
class Policy:
    network: ActorCritic
    state: PolicyState
    timesteps: int | None = None
    """How long it had trained."""

    @property
    def spec(self) -> Spec:
        return self.network.spec

    def act(
        self, obs: Observation, *, mask: Any = None, key: jax.Array | None = None
    ) -> np.ndarray:
        """The action for one observation, or for a batch. Greedy, unless given a key to sample."""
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


def describe_policy(network: ActorCritic, obs_norm: bool) -> dict[str, Any]:
    """What a checkpoint records so that its policy can be rebuilt with nothing else at hand."""
    return {
        "spec": network.spec.to_json(),
        "network": values_of(network.options),
        "value_heads": network.value_heads,
        "q_values": network.q_values,
        "obs_norm": obs_norm,
    }


def build_policy(
    description: dict[str, Any], arrays: Arrays, prefix: str = "", precision: str = "auto"
) -> Policy:
    spec, options = (
        Spec.from_json(description["spec"]),
        override(NetworkSettings(), description["network"]),
    )
    network = ActorCritic(
        spec, options, description["value_heads"], Kernels(), description.get("q_values", False)
    )
    shapes = jax.eval_shape(
        lambda: init_policy(network, jax.random.key(0), description["obs_norm"])
    )
    state = unflatten(arrays, shapes, prefix)
    kernels, notice = options.choose_kernels(spec, "auto", precision)
    if notice:
        say(notice)
    return Policy(network.clone(kernels=kernels), state)


def load(run_dir: PathLike, *, seed: int | None = None, precision: str = "auto") -> Policy:
    """The policy in a run's latest whole checkpoint: that of `seed`, or of the run's first."""
    folder = RunFolder.existing(run_dir)
    groups, seeds = folder.seed_groups(), folder.saved_seeds()
    if seed is not None and seed not in seeds:
        raise UserError(f"{folder.path} has no checkpoint of seed {seed}. It has {seeds}.")
    group = next((group for group in groups if seed is None or seed in group), None)
    checkpoint = group and read_latest(folder.checkpoints_of(group))
    if not group or not checkpoint:
        raise UserError(f"{folder.path} has no checkpoint yet.")
    arrays, seed = checkpoint.arrays, group.start if seed is None else seed
    if len(group) > 1:
        arrays = {name: x[group.index(seed)] for name, x in arrays.items()}
    padding = checkpoint.note["standing"].get("padding", {}).get(str(seed), 0)
    policy = build_policy(checkpoint.note["policy"], arrays, "agent:policy:", precision)
    return dataclasses.replace(policy, timesteps=checkpoint.step - padding)
