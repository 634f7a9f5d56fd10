"""The settings of a run that belong to no agent and no network."""

from typing import Annotated, Literal

from jaxrl.core.environment import Split
from jaxrl.support.settings import Count, Index, NonNegative, Range, Steps, settings


@settings
class RunSettings:
    """The run."""

    total_steps: Steps = 500_000
    """Budget in environment steps, rounded down to whole updates."""
    num_envs: Count = 16
    """Environments stepped side by side."""
    num_steps: Count = 128
    """Steps that each environment takes in a rollout; for DQN, between the run's logs."""
    whole_episodes: bool = False
    """Each rollout is one new episode in each JAX environment, padded or cut to num_steps."""
    seed: Index = 1
    """Seeds the weights, the actions and the levels."""
    num_seeds: Annotated[int, Range(1, 10_000)] = 1
    """Seeds to train, counting up from --seed: together on a JAX environment, else in turn."""
    seeds_at_once: Count = 1
    """On a host environment, how many of them share the device, each in a thread."""
    init_from: str | None = None
    """A run folder whose agent to start from, wherever the tensors' names and shapes match."""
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
    env_workers: Index | None = None
    """Processes that step Gymnasium's copies. By default one for each core, if a step is slow."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Of the convolutions; all else is float32. auto is bfloat16 wherever that is faster."""
    kernels: Literal["auto", "native", "portable", "xla"] = "auto"
    """How the network's layers are computed. auto picks the fastest known to work here."""
    deterministic: bool = False
    """Make a GPU repeat its results bit for bit, at some cost in speed. A CPU always does."""
    profile: bool = False
    """Write a trace of three updates into the run folder, for Perfetto or TensorBoard."""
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
    eval_levels: Literal["test", "train", "both"] = "test"
    """Which levels evaluation plays, where there are levels. With both, the score is the test's."""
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
    def eval_splits(self) -> tuple[Split, ...]:
        """The first gives the score."""
        return ("test", "train") if self.eval_levels == "both" else (self.eval_levels,)

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.num_seeds)
