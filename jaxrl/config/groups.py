"""All the settings of a training run, and the checks that span several of them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxrl.agents.ppo import PPO
from jaxrl.core.environment import Environment, JaxEnv
from jaxrl.networks.options import NetworkSettings
from jaxrl.parts.agent import Agent
from jaxrl.parts.estimators import GAE, Estimator
from jaxrl.runners.checks.agent import defines
from jaxrl.runners.settings import RunSettings
from jaxrl.support.errors import UserError
from jaxrl.support.settings import INT32_MAX, option_types, override, settings, values_of


@settings
class TrackingSettings:
    """TensorBoard, and Weights & Biases, which is off unless one of its flags is given."""

    tensorboard: bool = False
    """Write TensorBoard's events too, in the run folder."""
    wandb: bool = False
    """Log to W&B."""
    wandb_offline: bool = False
    """Keep its data in the run folder, for `wandb sync` later."""
    wandb_project: str | None = None
    """The project; jaxrl by default."""
    wandb_run_name: str | None = None
    """The run's name; by default its folder's."""
    wandb_id: str | None = None
    """The run's id; by default one made when the run starts and kept across resumes."""


# Settings that change nothing in what is learnt, but for rounding and the draw of minibatches.
INCIDENTAL = frozenset(
    [
        *("label", "device", "kernels", "log_interval", "eval_interval", "eval_episodes"),
        *("num_devices", "acting_devices", "split_pool", "video_interval", "log_episodes"),
        *("checkpoint_interval", "checkpoint_minutes", "keep_checkpoints", "save_replay"),
        *("deterministic", "profile", "env_workers", "seeds_at_once"),
        *option_types(TrackingSettings),
    ]
)
FREE_ON_RESUME = INCIDENTAL | {"total_steps", "precision"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Groups of settings. Their names do not clash, so files and flags list them flat."""

    run: RunSettings = dataclasses.field(default_factory=RunSettings)
    update: Any = dataclasses.field(default_factory=PPO.Settings)
    """The agent's own settings, whose `owner` is its class."""
    network: NetworkSettings = dataclasses.field(default_factory=NetworkSettings)
    torso: Any = None
    """The settings of a user's network, whose `owner` is its class."""
    estimator: Estimator | None
    tracking: TrackingSettings = dataclasses.field(default_factory=TrackingSettings)
    sources: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """How to find the `agent`, `estimator` and `network` again, where the user named one."""
    torso_arguments: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    """Those that a user's network was made with, and that no setting can hold."""

    @property
    def agent(self) -> type[Agent]:
        return self.update.owner

    @property
    def algo(self) -> str:
        """The method's name in run folders and reports."""
        name, estimator = self.agent.algo, self.estimator
        if estimator is not None and type(estimator) is not GAE:
            name = estimator.algo if self.agent is PPO else f"{name}-{estimator.algo}"
        return f"{name}-rnn" if self.network.recurrent else name

    @property
    def offline(self) -> bool:
        """Whether it learns from demonstrations."""
        return self.agent.experience == "demonstrations"

    def compiles(self, env: Environment) -> bool:
        """Whether training steps `env` inside its program, with all seeds together."""
        return isinstance(env, JaxEnv) and not self.offline

    @property
    def groups(self) -> dict[str, Any]:
        names = "run", "update", "network", "torso", "estimator", "tracking"
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def values(self) -> dict[str, Any]:
        return {k: v for group in self.groups.values() for k, v in values_of(group).items()}

    def override(self, values: Mapping[str, Any]) -> "Config":
        changed = {name: override(group, values) for name, group in self.groups.items()}
        return dataclasses.replace(self, **changed)

    def check(self) -> None:
        run, size = self.run, self.run.steps_per_update
        rollout = (
            f"a rollout of {size:,} steps (num_envs {run.num_envs} x num_steps {run.num_steps})"
        )
        if size > INT32_MAX:
            raise UserError(f"There is no room for {rollout}. Lower either.")
        if run.total_updates < 1:
            raise UserError(
                f"total_steps is {run.total_steps:,}, less than {rollout}. "
                "Raise it, or shrink the rollout."
            )
        if run.total_updates > INT32_MAX:
            raise UserError(f"total_steps asks for more than {INT32_MAX:,} updates of {rollout}.")
        if run.seeds.stop - 1 > INT32_MAX:
            raise UserError(f"Seeds must be at most {INT32_MAX:,}. Lower seed or num_seeds.")
        self.network.check()
        if self.network.recurrent and not defines(self.agent, "act_with_memory"):
            raise UserError(
                f"recurrent is for PPO, UGTC, A2C, PQN and other agents that have act_with_memory, "
                f"not for {self.agent.algo}."
            )
        if run.keep_best and run.eval_episodes and run.eval_levels != "train":
            raise UserError(
                "keep_best would choose a checkpoint on the test levels, which inflates its score "
                "there. Set eval_levels to train, or turn keep_best off."
            )
