"""The agent contract: pure functions over one explicit state."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

import flax.linen as nn
import jax

from jaxrl.agents.estimators import Estimator
from jaxrl.core.declared_settings import declared_settings
from jaxrl.core.environment import Observation, Step
from jaxrl.core.errors import UserError
from jaxrl.core.experience import Metrics
from jaxrl.core.layout import Layout
from jaxrl.core.platforms import in_32_bits
from jaxrl.core.settings import values_of
from jaxrl.core.spaces import Spec
from jaxrl.networks.base import Network
from jaxrl.networks.outputs import Outputs
from jaxrl.networks.policy import PolicyState, apply_network, init_policy

CALLED_BY_RUNNERS = ("init", "noise", "act", "act_with_memory", "observe", "update")


@dataclasses.dataclass(frozen=True)
class Setup:
    """What an agent is told of its run, apart from the network and the budget."""

    num_envs: int = 1
    num_steps: int = 1
    frame_stack: int = 1
    has_goal: bool = False
    """Whether the environment says which episodes are successes."""
    layout: Layout | None = None
    identity: object = None
    """Unique where a network has traced fields, so that JAX's caches never compare those."""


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
    """Off, rollouts have no `next_obs`, which saves a copy of them. It is not inherited."""
    q_values: ClassVar[bool] = False
    """Whether the default network's logits are Q values."""
    per_device: ClassVar[bool] = False
    """`observe` sees one device's environments and share of the replay, and sums by `layout`."""
    inherited_counters: ClassVar[tuple[str, ...]] = ()
    """The state's counters that `init_from` takes too. The others begin with the new budget."""
    Settings: ClassVar[Any]

    # The library reads these, and an agent may declare them as settings.
    obs_norm = False
    bootstrap_time_limits = True

    def __init_subclass__(cls) -> None:
        cls.algo = vars(cls).get("algo", cls.__name__.lower())
        cls.needs_next_obs = vars(cls).get("needs_next_obs", True)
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

    @property
    def spec(self) -> Spec:
        return self.network.spec

    @property
    def num_envs(self) -> int:
        return self.setup.num_envs

    @property
    def num_steps(self) -> int:
        return self.setup.num_steps

    @property
    def layout(self) -> Layout:
        return self.setup.layout or Layout()


def _flatten(agent: Agent) -> tuple[Any, Any]:
    return (agent.options, agent.estimator, agent.total_updates), (agent.setup, agent.network)


def _unflatten(cls: type[Agent], static: tuple[Setup, Network], traced: Any) -> Agent:
    (setup, network), (options, estimator, total_updates) = static, traced
    return cls(network, options, estimator, total_updates, setup)


def defined_at(cls: type, method: str) -> int:
    """How far up `cls`'s bases a method is defined, where 0 is `cls` itself."""
    return next(depth for depth, base in enumerate(cls.__mro__) if method in vars(base))
