"""All the settings of a training run, and the checks that span several of them."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from jaxrl.agents.imitation_settings import ImitationSettings
from jaxrl.agents.ppo import PPOSettings
from jaxrl.environment import Environment, JaxEnv
from jaxrl.errors import UserError
from jaxrl.estimators import GAE, Estimator
from jaxrl.networks.options import NetworkSettings
from jaxrl.run.tracking import TrackingSettings
from jaxrl.settings import (
    INT32_MAX,
    Count,
    Index,
    NonNegative,
    Range,
    Steps,
    option_types,
    override,
    settings,
    values_of,
)


@settings
class RunSettings:
    """The run."""

    total_steps: Steps = 500_000
    """Budget in environment steps, rounded down to whole updates."""
    num_envs: Count = 16
    """Environments stepped side by side."""
    num_steps: Count = 128
    """Steps that each environment takes in a rollout; for DQN, between looks at the run."""
    whole_episodes: bool = False
    """Each rollout is one new episode in each JAX environment, padded or cut to num_steps."""
    seed: Index = 1
    """Seeds the weights, the actions and the levels."""
    num_seeds: Annotated[int, Range(1, 10_000)] = 1
    """Seeds to train, counting up from --seed: together on a JAX environment, else in turn."""
    init_from: str | None = None
    """A run folder to start from: its tensors are taken wherever their names and shapes match."""
    label: str | None = None
    """The method's name in plots and reports."""
    device: Literal["auto", "cpu", "cuda", "tpu"] = "auto"
    """Where to compute. Asking for a platform that is missing is an error."""
    num_devices: Count | None = None
    """How many devices to use; by default all."""
    overlap: bool = False
    """On a host environment, collect each rollout during the update before it: a lag of one."""
    acting_devices: Index = 0
    """With --overlap, devices on each host that only act: an accelerator cannot also learn."""
    split_pool: Literal["auto", "on", "off"] = "auto"
    """Step half of EnvPool while acting for the other half. auto times both on an accelerator."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the convolutions; all else is float32. auto is bfloat16 wherever that is faster."""
    kernels: Literal["auto", "native", "portable", "xla"] = "auto"
    """How convolutions are computed. auto picks the fastest that works here."""
    log_interval: Steps = 10_000
    """Steps between rows of train.csv; 0 logs every update."""
    log_episodes: bool = True
    """Also write a row for every episode, if the environment has such a log."""
    eval_interval: Steps = 100_000
    """Steps between evaluations; 0 evaluates only at the end."""
    eval_episodes: Index = 20
    """Episodes in each evaluation; 0 turns evaluation off."""
    eval_actions: Literal["greedy", "sampled"] = "greedy"
    """How evaluation picks actions."""
    eval_levels: Literal["test", "train"] = "test"
    """Which levels evaluation plays, where there are levels."""
    keep_best: bool = False
    """Keep the checkpoint whose evaluation was best, and load that one. Needs train levels."""
    video_interval: Steps = 0
    """Steps between videos of a greedy episode, on a curriculum's frontier; 0 films none."""
    checkpoint_interval: Steps = 1_000_000
    """Steps between checkpoints; 0 turns these off. There is always one at the end."""
    checkpoint_minutes: NonNegative = 10.0
    """The longest time between checkpoints; 0 is no limit."""
    keep_checkpoints: Count = 3
    """How many of the latest checkpoints stay."""

    @property
    def steps_per_update(self) -> int:
        return self.num_envs * self.num_steps

    @property
    def total_updates(self) -> int:
        return self.total_steps // self.steps_per_update

    @property
    def rounded_steps(self) -> int:
        return self.total_updates * self.steps_per_update

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.num_seeds)


# Settings that change nothing in what is learnt, but for rounding and the draw of minibatches.
INCIDENTAL = frozenset(
    [
        *("label", "device", "kernels", "log_interval", "eval_interval", "eval_episodes"),
        *("num_devices", "acting_devices", "split_pool", "video_interval", "log_episodes"),
        *("checkpoint_interval", "checkpoint_minutes", "keep_checkpoints", "save_replay"),
        *option_types(TrackingSettings),
    ]
)
FREE_ON_RESUME = INCIDENTAL | {"total_steps", "precision"}


def brought_up_to_date(values: dict[str, Any]) -> dict[str, Any]:
    """A run's own config.yaml keeps its network: no preset turns on a setting that came later."""
    written_by_a_run = {"channels", "keep_checkpoints", "wandb_id"} <= values.keys()
    return values_of(NetworkSettings()) | values if written_by_a_run else values


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Groups of settings. Their names do not clash, so files and flags list them flat."""

    run: RunSettings = dataclasses.field(default_factory=RunSettings)
    update: Any = dataclasses.field(default_factory=PPOSettings)
    """The agent's own settings, whose class names the agent."""
    network: NetworkSettings = dataclasses.field(default_factory=NetworkSettings)
    estimator: Estimator | None
    tracking: TrackingSettings = dataclasses.field(default_factory=TrackingSettings)

    def __post_init__(self) -> None:
        names = [name for group in self.groups.values() for name in option_types(group)]
        if taken := [name for name in names if names.count(name) > 1]:
            raise UserError(
                f"The estimator's setting {taken[0]} has the name of another. Rename it."
            )

    @property
    def algo(self) -> str:
        """The method's name in run folders and reports."""
        agent, estimator = self.update.agent, self.estimator
        if estimator is not None and type(estimator) is not GAE:
            agent = estimator.algo if agent == "ppo" else f"{agent}-{estimator.algo}"
        return agent + "-rnn" * self.network.recurrent

    @property
    def offline(self) -> bool:
        """Whether it learns from demonstrations."""
        return isinstance(self.update, ImitationSettings)

    def compiles(self, env: Environment) -> bool:
        """Whether training steps `env` inside its program, with all seeds together."""
        return isinstance(env, JaxEnv) and not self.offline

    @property
    def groups(self) -> dict[str, Any]:
        return {name: group for name, group in vars(self).items() if group is not None}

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
        self.update.check(run.num_envs, run.num_steps)
        if run.seeds.stop - 1 > INT32_MAX:
            raise UserError(f"Seeds must be at most {INT32_MAX:,}. Lower seed or num_seeds.")
        self.network.check()
        if self.network.recurrent and not self.estimator:
            raise UserError(f"recurrent is for PPO, UGTC and A2C, not for {self.update.agent}.")
        if self.network.recurrent:
            self.update.check_sequences(run.num_envs, run.num_steps)
        if run.keep_best and run.eval_episodes and run.eval_levels == "test":
            raise UserError(
                "keep_best would choose a checkpoint on the test levels, which inflates its score "
                "there. Set eval_levels to train, or turn keep_best off."
            )
