"""The environment contract. Both kinds of environment give the same batched `Step`."""

import abc
import copy
import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import jax
import numpy as np

from jaxrl.core.attributes import attributes, summary
from jaxrl.core.curriculum import Curriculum
from jaxrl.core.episode_log import EpisodeLog
from jaxrl.core.spaces import Spec
from jaxrl.support.errors import UserError
from jaxrl.support.settings import settings

type Array = jax.Array | np.ndarray
type Observation = Any  # An array, or a dict of arrays.
type Split = Literal["train", "test"]


class Step(NamedTuple):
    """One step of a batch of environments. Every array's first axis is the environment.

    Resets happen on the same step: where an episode ended, `obs` and `action_mask` already belong
    to the next one, and every other field to the one that ended.
    """

    obs: Observation
    reward: Array
    terminated: Array
    """The episode truly ended: nothing follows."""
    truncated: Array
    """A time limit cut the episode short. Never true together with `terminated`."""
    final_obs: Observation
    """Where an episode ended, its last observation; elsewhere the same as `obs`."""
    episode_return: Array
    """The sum of the episode's raw rewards so far, this step's included."""
    episode_length: Array
    action_mask: Array | None = None
    discount: Array | None = None
    """Replaces the agent's γ for this step."""
    executed_action: Array | None = None
    """The action really taken, if the environment may override the agent's."""
    episode_stats: Mapping[str, Array] | None = None
    """Named numbers about the episode so far. Logs average those of ended ones, leaving out NaN."""
    final_mask: Array | None = None
    """The mask that goes with `final_obs`. Without it, DQN assumes that of the step before."""
    lost_life: Array | None = None
    """Where `terminated` ended only a life. The totals run on, to the end of the whole game."""
    task: Array | None = None
    """That of the episode, where there are tasks."""

    @property
    def ended(self) -> Array:
        """Where the step was its episode's last, for either reason."""
        return self.terminated | self.truncated

    @property
    def game_over(self) -> Array:
        """Where an episode ended for the logs and for evaluation."""
        return self.ended if self.lost_life is None else self.ended & ~self.lost_life


class Outcome(NamedTuple):
    """What one action did in one `JaxEnv`, before any reset. The fields are as in `Step`."""

    obs: Observation
    reward: Any
    terminated: Any
    truncated: Any = False
    discount: Any = None
    executed_action: Any = None
    episode_stats: Any = None
    raw_reward: Any = None
    """What counts toward the episode's return, if `reward` has been shaped for learning."""


class Published(NamedTuple):
    """Others' runs on the same task, to draw behind a run's own curve."""

    label: str
    steps: np.ndarray
    returns: np.ndarray
    """[run, step]"""


@settings
class NoOptions:
    """This environment has no options."""


class Environment:
    """What both kinds have in common. It holds no episode, so making one is cheap."""

    spec: Spec
    name: str
    """By default `module:Class`, under which the commands can find it again."""
    options: Any = NoOptions()
    preset: Mapping[str, Any] = {}
    """Training settings that suit this environment, which the caller's own override."""
    preset_folders: tuple[str, ...] = ()
    """Of jaxrl's `configs/`, after the general ones. Images have the general ones alone."""
    rules: str = ""
    """What its observations, actions and rewards mean, for `train.describe`."""
    frame_stack: int = 1
    """Frames in each image's last axis, oldest first, where a reset repeats the first frame."""
    video_stride: int = 1
    """Steps for each frame of a video."""
    video_fps: int = 30
    success_stat: str | None = None
    """The episode statistic that is 1 for a success, if that counts for more than the return."""
    remarks: tuple[str, ...] = ()
    """Sentences for the start of a run, on how an adapter reads it."""
    test_episodes: int | None = None
    """How many episodes there are, if they are a fixed set."""
    task_name: str = "task"
    """What its users call a task, such as a level."""
    score_range: tuple[float, float] | None = None
    """The returns that are 0 and 1 in its normalised score."""
    task_files: tuple[str, ...] = ()
    """The files that define it, such as a map. A run keeps them, and never resumes on others."""
    remake: Callable[[Mapping[str, Any], Mapping[str, Any]], "Environment"] | None = None
    """From `envs.make`: the same call, with options in place of its defaults and of its own."""
    held_out: bool = False
    """Whether `envs.make` was asked for its test levels, on which no run may train."""
    set_afterwards: tuple[str, ...] = ()
    """Attributes of an object that its class and its arguments do not give it."""
    made_with: tuple[tuple[Any, ...], dict[str, Any]]
    """Its class's arguments, which a run stores so that the commands can make it again."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        env = super().__new__(cls)
        vars(env)["made_with"] = args, kwargs  # Through its dict, since a class may be frozen.
        return env

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = f"{cls.__module__}:{cls.__name__}"

    @property
    def task_range(self) -> range | None:
        """The numbers of the tasks that its episodes are drawn from, if it has such."""
        return None

    def with_split(self, split: Split) -> "Environment":
        """The same environment on its training or its test levels, if it has such."""
        return self

    @property
    def has_test_levels(self) -> bool:
        """Whether `with_split` gives other episodes for testing than for training."""
        train, test = self.with_split("train"), self.with_split("test")
        if type(train) is not type(test) or attributes(train).keys() != attributes(test).keys():
            return True

        def differs(one: Any, other: Any) -> bool:
            if isinstance(one, Environment):  # A wrapper has them if what it wraps does.
                return one is not other and (one.has_test_levels or summary(one) != summary(other))
            return summary(one) != summary(other)

        return any(differs(x, vars(test)[name]) for name, x in attributes(train).items())

    def with_reading(self, reading: int) -> "Environment":
        """The same environment, read by the rules that a stored run was trained with."""
        if reading == self.spec.reading:
            return self
        env = copy.copy(self)
        vars(env)["spec"] = dataclasses.replace(self.spec, reading=reading)
        return env

    def observing(self, parts: Collection[str]) -> "Environment":
        """Only these parts of the observation will be read, so it may leave the others out."""
        return self

    def with_oracle(self) -> "Environment | None":
        """The same environment played by an expert, whose choices are the `executed_action`."""
        return None

    def published_returns(self) -> Published | None:
        """Training returns that have been published for this very task."""
        return None

    def conclude(self, run_dir: Path) -> None:
        """Adds to the folder of a run that has finished."""

    def __str__(self) -> str:
        return self.name


class JaxEnv(Environment, abc.ABC):
    """One episode of one environment, as pure functions. We add vmap, resets and totals."""

    num_tasks: int | None = None
    """How many tasks `reset_task` can start. Evaluation plays them in turn."""
    task_of: Any = None
    """A method from a state to its task. Without one, the runner draws the tasks and keeps them."""
    curriculum: Curriculum | None = None
    episode_log: EpisodeLog | None = None
    costly_reset: bool = False
    """Reset only where an episode ended, a few at a time. Otherwise each step resets all."""
    steps_for_each_reset: int | None = None
    """Before a rollout, pre-generate one reset for each environment and each this many steps.

    Only an environment that has used all of those is then reset during the rollout.
    """
    steps_between_time_limits: int = 1
    """No episode is truncated in fewer steps. The more, the fewer observations a rollout keeps."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if vars(cls).keys() & {"reset", "step"} and "steps_between_time_limits" not in vars(cls):
            cls.steps_between_time_limits = 1  # A parent's promise was about its own rules.

    @abc.abstractmethod
    def reset(self, key: jax.Array) -> tuple[Any, Observation]:
        """The state and observation that start an episode."""

    @abc.abstractmethod
    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Outcome]:
        """The next state and what happened. A Box action is already clipped to its bounds."""

    @property
    def task_range(self) -> range | None:
        return range(self.num_tasks) if self.num_tasks and self.resets_by_task() else None

    @classmethod
    def resets_by_task(cls) -> bool:
        """Whether `reset_task` can stand for `reset`: not if a subclass has changed only that."""
        latest = next(base for base in cls.__mro__ if vars(base).keys() & {"reset", "reset_task"})
        return "reset_task" in vars(latest)

    def reset_task(self, key: jax.Array, task: jax.Array) -> tuple[Any, Observation]:
        """As `reset`, on one task of its `task_range`."""
        return self.reset(key)

    def action_mask(self, state: Any) -> jax.Array | None:
        """The legal actions in `state`, where `spec.masked` is set."""
        return None

    def render(self, state: Any) -> np.ndarray | None:
        """A uint8 RGB picture of a state of NumPy arrays; None lets videos use the observation."""
        return None


class Pool(abc.ABC):
    """A running batch of host environments. Arrays that it returns are never written again."""

    num_envs: int
    running_tasks: np.ndarray | None = None
    """Those of its present episodes, where there are tasks."""

    @abc.abstractmethod
    def reset(self) -> tuple[Observation, Array | None]:
        """Starts an episode everywhere, and returns the observations and action masks."""

    @abc.abstractmethod
    def step(self, actions: np.ndarray) -> Step: ...

    def step_for_training(self, actions: np.ndarray) -> Step:
        """`step`, where actions are known to be valid and `final_obs` matters only if truncated."""
        return self.step(actions)

    def send(self, actions: np.ndarray, needs_final_obs: bool) -> Callable[[], Step]:
        """Starts a step of valid actions, and returns what waits for it."""
        step = self.step if needs_final_obs else self.step_for_training
        return lambda: step(actions)

    def rest(self, finished: np.ndarray) -> None:  # noqa: B027 - stepping them does no harm
        """These environments will not be looked at again, so they need not step."""

    def render(self) -> np.ndarray | None:
        """A uint8 RGB picture of the first environment; None lets a video use its observation."""
        return None

    def close(self) -> None:  # noqa: B027 - most pools hold nothing that outlives them
        """Frees threads or processes."""


class HostEnv(Environment, abc.ABC):
    """An environment that is stepped from Python."""

    bytes_per_env: int = 0
    """Roughly what each running copy takes, so that a pool too large for memory is refused."""
    sets_discount: bool = False
    """Whether its steps carry a discount."""
    has_lives: bool = False
    """Whether they carry `lost_life`."""
    steps_in_threads: bool = False
    """Whether its pools step by themselves after `send`, so that two of them can take turns."""
    stat_names: tuple[str, ...] = ()
    """Those of its steps' `episode_stats` that are logged."""
    evaluation_envs: int | None = None
    """Where a copy is costly, evaluation opens this many, and each plays episodes in a row."""

    @abc.abstractmethod
    def open(self, num_envs: int, seed: int) -> Pool:
        """A new pool. The same seed and actions must give the same steps."""

    def open_part(self, indices: Sequence[int], seed: int) -> Pool:
        """The environments with these numbers in a pool that hosts or threads share.

        Seed each by its number, and a run can resume exactly on any number of hosts. By default
        a part is only a pool with a seed of its own.
        """
        if indices[0]:
            seed = int(np.random.default_rng([seed, indices[0]]).integers(2**31))
        return self.open(len(indices), seed)

    def open_task(self, task: int, seed: int) -> Pool:
        """A pool of one, whose first episode is of this task."""
        raise UserError(f"{self.name} cannot start a chosen {self.task_name}.")

    def with_workers(self, count: int | None) -> "HostEnv":
        """The same, with a pool's copies shared among processes if it can. None lets it choose."""
        return self

    def open_for_video(self, seed: int) -> Pool:
        """A pool of one, able to `render` if that takes a special mode."""
        return self.open(1, seed)
