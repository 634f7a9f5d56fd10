"""The agent contract: pure functions over one explicit state."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxrl.backend.layout import BY_STEP_AND_ENV, Layout
from jaxrl.backend.platforms import in_32_bits
from jaxrl.core.distributions import action_noise
from jaxrl.core.environment import Observation, Step
from jaxrl.core.experience import Metrics, Rollout, value_of
from jaxrl.core.spaces import Spec
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.actor_critic import ActorCritic
from jaxrl.networks.base import Network
from jaxrl.networks.outputs import Outputs
from jaxrl.networks.policy import PolicyState, apply_network, init_policy
from jaxrl.parts.batch import Batch
from jaxrl.parts.estimators import Estimator
from jaxrl.support.declared_settings import declared_settings
from jaxrl.support.errors import UserError
from jaxrl.support.settings import values_of

CALLED_BY_RUNNERS = (
    "init",
    "noise",
    "act",
    "act_with_memory",
    "observe",
    "update",
    "play",
    "choose_tasks",
)
# Promises about a class's own code. A subclass that adds any starts from these instead.
UNPROMISED = {"needs_next_obs": True, "needs_unread_parts": True, "per_device": False}


@dataclasses.dataclass(frozen=True)
class Setup:
    """What an agent is told of its run, apart from the network and the budget."""

    num_envs: int = 1
    num_steps: int = 1
    frame_stack: int = 1
    has_goal: bool = False
    """Whether the environment says which episodes are successes."""
    first_task: int = 0
    num_tasks: int = 0
    num_members: int = 1
    layout: Layout | None = None
    identity: object = None
    """Unique where a network has traced fields, so that JAX's caches never compare those."""

    def of_the_task(self) -> list[Any]:
        """The fields that follow the sizes, and that only the environment could give again."""
        return [self.frame_stack, self.has_goal, self.first_task, self.num_tasks, self.num_members]


class Agent:
    """A subclass writes `init`, `act` and `update`. Its annotated fields become settings.

    The library makes the instance. It is a pytree of its float settings, so those are traced.
    """

    algo: ClassVar[str]
    """The method's name in run folders and reports; by default the class's, in lower case."""
    experience: ClassVar[Literal["rollouts", "steps", "demonstrations"]] = "rollouts"
    """What it learns from. With steps, `observe` follows every step of the environments."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Its own defaults for settings of the run and of the network, such as `num_envs`."""
    preset_section: ClassVar[str | None] = None
    """The section of a preset that is tuned for it. No preset sets a subclass's own fields."""
    preset_subsection: ClassVar[str | None] = None
    """A section that is laid over that one, for an agent that differs from it in a few settings."""
    default_estimator: ClassVar[type[Estimator] | None] = None
    """With one, the agent has an `estimator`, which the user may replace."""
    without_settings: ClassVar[tuple[str, ...]] = ()
    """Inherited fields that are no settings of this agent."""
    needs_discrete_actions: ClassVar[bool] = False
    needs_next_obs: ClassVar[bool] = True
    """Off, rollouts have no `next_obs`, which saves a copy of them."""
    needs_unread_parts: ClassVar[bool] = True
    """Off, an environment may leave out the parts that the built-in network does not read."""
    q_values: ClassVar[bool] = False
    """Whether the default network's logits are Q values."""
    per_device: ClassVar[bool] = False
    """`observe` is made only of parts, so each device can run it on its own environments."""
    inherited_counters: ClassVar[tuple[str, ...]] = ()
    """The state's counters that `init_from` takes too. The others begin with the new budget."""
    Settings: ClassVar[Any]

    # The library reads these, and an agent may declare them as settings.
    obs_norm = False
    bootstrap_time_limits = True

    def __init_subclass__(cls) -> None:
        cls.algo = vars(cls).get("algo", cls.__name__.lower())
        if any(inspect.isfunction(member) for member in vars(cls).values()):
            for name in UNPROMISED.keys() - vars(cls).keys():
                setattr(cls, name, UNPROMISED[name])
        cls.Settings = declared_settings(cls, leave_out=cls.without_settings)
        for name in vars(cls).keys() & CALLED_BY_RUNNERS:
            setattr(cls, name, in_32_bits(getattr(cls, name)))
        jax.tree_util.register_pytree_node(cls, _flatten, functools.partial(_unflatten, cls))

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if kwargs.keys() - {"network", "options", "estimator", "total_updates", "setup"}:
            raise UserError(
                "The library makes the agent. Pass its class, and the settings beside it, as in "
                f"jaxrl.train(env, {cls.__name__}, {next(iter(kwargs))}=...)."
            )
        return super().__new__(cls)

    def __init__(
        self,
        network: Network,
        options: Any,
        estimator: Any = None,
        total_updates: Any = 1.0,
        setup: Setup | None = None,
    ) -> None:
        vars(self).update(values_of(options))
        self.network, self.options, self.estimator = network, options, estimator
        self.total_updates, self.setup = total_updates, setup or Setup()

    def init(self, key: jax.Array, num_envs: int) -> Any:
        """The first state: a NamedTuple of arrays, whose `policy` comes from `init_policy`.

        A field named `replay` is never copied, is not shown to `act`, and is saved on its own.
        """
        raise NotImplementedError

    def act(self, state: Any, obs: Observation, mask: Any, key: jax.Array) -> Any:
        """The actions for a batch, or a NamedTuple of `action` and whatever else `update` needs.

        If that has a `value`, the rollout also gets each step's `next_value`.
        """
        raise NotImplementedError

    def update(self, state: Any, rollout: Any, key: jax.Array) -> tuple[Any, Metrics]:
        """The state after learning from a `Rollout`, and scalars for `train.csv`."""
        raise NotImplementedError

    def observe(
        self, state: Any, obs: Observation, mask: Any, decision: Any, step: Step, key: jax.Array
    ) -> tuple[Any, Any]:
        """The state after one step, and what `update` will find in `rollout.step_metrics`."""
        raise NotImplementedError

    def act_with_memory(
        self, state: Any, obs: Observation, mask: Any, key: jax.Array, memory: Any
    ) -> tuple[Any, Any]:
        """In place of `act` if the network is recurrent. It also returns the next memory."""
        raise NotImplementedError

    def play(
        self, state: Any, obs: Observation, mask: Any, key: jax.Array | None, memory: Any
    ) -> tuple[jax.Array, Any]:
        """The actions outside training, greedy without a key, and the next memory.

        Evaluation and `load` use it. The state has no replay.
        """
        outputs = self.forward(state.policy, obs, mask, memory=memory)
        return outputs.policy.mode() if key is None else outputs.policy.sample(key), outputs.memory

    def choose_tasks(self, state: Any, key: jax.Array, count: int) -> jax.Array:
        """`count` of `self.tasks`, for episodes that are about to start. The state has no replay.

        They are dealt to the environments in turn, and `Rollout.task` says which were played.
        """
        raise NotImplementedError

    def loss(self, policy: PolicyState, outputs: Outputs, batch: Batch, key: jax.Array) -> Any:
        """Each row's loss, and a dict of metrics, for `fit` and `gradient_step`."""
        raise NotImplementedError

    def make_optimiser(self) -> optax.GradientTransformation:
        """From gradients to a direction of descent. The learning rate is applied afterwards."""
        return optax.scale_by_adam()

    def noise(self, key: jax.Array, *batch: int) -> jax.Array | None:
        """Random numbers for this class's own `act` to take in place of a key.

        A rollout's are drawn at once. A subclass that overrides only `act` gets a key.
        """
        return None

    def check(self) -> None:
        """Raises a `UserError` if the settings do not go together."""

    def unused_settings(self) -> dict[str, str]:
        """Those that its other settings leave without effect, each with the reason."""
        return {}

    def build_network(self, torso: nn.Module) -> nn.Module:
        """A module from `(obs, mask)` to a distribution or to `Outputs`, which may use `torso`.

        By default it is the torso with a policy head and `value_heads` value heads.
        """
        return self.network.clone(value_heads=self.value_heads, q_values=self.q_values)

    @property
    def value_heads(self) -> int:
        """How many the default network has."""
        return len(self.estimator.head_weights) if self.estimator else int(not self.q_values)

    @property
    def gradient_batch(self) -> int:
        """The steps in one gradient step, from which the run's memory is estimated."""
        return self.num_envs

    @in_32_bits
    def init_policy(self, key: jax.Array) -> PolicyState:
        """Fresh weights for the network."""
        return init_policy(self.network, key, self.obs_norm)

    @in_32_bits
    def forward(
        self,
        policy: PolicyState,
        obs: Observation,
        mask: Any = None,
        *,
        key: jax.Array | None = None,
        memory: Any = None,
        ended: Any = None,
    ) -> Outputs:
        """The network on a batch. With a key it is in training mode, for dropout and BatchNorm."""
        return apply_network(self.network, policy, obs, mask, memory, ended, key)

    def outputs_for(self, policy: PolicyState, batch: Batch, key: jax.Array) -> Outputs:
        """What `loss` is given: the network on a batch's observations, in training mode."""
        mask, memory, ended = map(vars(batch).get, ("action_mask", "memory", "ended"))
        return self.forward(policy, batch.obs, mask, key=key, memory=memory, ended=ended)

    def map_steps(self, function: Callable[..., Any], *columns: Any) -> Any:
        """`function` on one time step of [time, environment] columns at a time, to save memory."""

        def mapped(columns: Any) -> Any:
            return jax.lax.map(lambda row: function(*row), columns)

        return self.layout.shard_map(mapped, (BY_STEP_AND_ENV,), BY_STEP_AND_ENV)(columns)

    def action_noise(self, key: jax.Array, *batch: int) -> jax.Array | None:
        """What the built-in heads' `sample` takes in place of a key. None for other heads."""
        has_usual_heads = isinstance(self.network, ActorCritic)
        return action_noise(self.spec.action, key, batch) if has_usual_heads else None

    def blank_rollout(self, state: Any, act: Callable[..., Any]) -> Rollout:
        """One of zeros, in the shapes that `update` would be given after `act`."""
        rows, key = self.num_envs, jax.random.key(0)
        obs = self.spec.observation_shapes(rows)
        mask: Any = self.spec.mask_shape(rows)
        decision = jax.eval_shape(act, state, obs, mask, key)
        number, flag = jnp.zeros(rows), jnp.zeros(rows, bool)
        step = Rollout(obs, mask, decision, number, flag, flag, None, value_of(decision), number)
        step = step._replace(next_obs=obs, next_mask=mask, episode_return=number)
        if self.tasks or self.num_members > 1:
            step = step._replace(task=jnp.zeros(rows, jnp.int32))
        return jax.tree.map(lambda x: jnp.zeros((self.num_steps, *x.shape), x.dtype), step)

    @property
    def recurrent(self) -> bool:
        return self.network.options.recurrent

    @property
    def spec(self) -> Spec:
        """The spaces of the observations and the actions."""
        return self.network.spec

    @property
    def num_envs(self) -> int:
        """The environments that are played at once, over all devices."""
        return self.setup.num_envs

    @property
    def num_steps(self) -> int:
        """The steps of each environment in a rollout."""
        return self.setup.num_steps

    @property
    def tasks(self) -> range:
        """The numbers of the training tasks, such as Procgen's levels. Empty if there are none."""
        return range(self.setup.first_task, self.setup.first_task + self.setup.num_tasks)

    @property
    def num_members(self) -> int:
        """Of a mix, in which environment i plays member i modulo this. Otherwise 1."""
        return self.setup.num_members

    @property
    def layout(self) -> Layout:
        return self.setup.layout or Layout()


def placed(agent: Agent, kernels: Kernels, layout: Layout | None = None) -> Agent:
    """The same agent on another compute path, and on other devices if those are given."""
    network = agent.network.clone(kernels=kernels)
    setup = dataclasses.replace(agent.setup, layout=layout or agent.setup.layout)
    return type(agent)(network, agent.options, agent.estimator, agent.total_updates, setup)


def _flatten(agent: Agent) -> tuple[Any, Any]:
    return (agent.options, agent.estimator, agent.total_updates), (agent.setup, agent.network)


def _unflatten(cls: type[Agent], static: tuple[Setup, Network], traced: Any) -> Agent:
    (setup, network), (options, estimator, total_updates) = static, traced
    return cls(network, options, estimator, total_updates, setup)


def chooses_tasks(cls: type[Agent]) -> bool:
    return cls.choose_tasks is not Agent.choose_tasks


def defined_at(cls: type, method: str) -> int:
    """How far up `cls`'s bases a method is defined, where 0 is `cls` itself."""
    return next(depth for depth, base in enumerate(cls.__mro__) if method in vars(base))
