"""An actor and critics of Q values, for bounded actions, which learn from a replay."""

import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxrl.core.environment import Observation
from jaxrl.core.experience import Metrics
from jaxrl.core.spaces import Box
from jaxrl.networks.actor_and_critics import Actor, Critics
from jaxrl.networks.policy import PolicyState
from jaxrl.parts.batch import Batch
from jaxrl.parts.descent import gradient_step
from jaxrl.parts.replay_agent import ReplayAgent
from jaxrl.parts.targets import update_target
from jaxrl.support.errors import UserError
from jaxrl.support.settings import Count, Fraction, NonNegative

JOINT = "|"  # Of a path of names, which may hold dots themselves.


class OffPolicyState(NamedTuple):
    policy: PolicyState
    critics: Any
    target_policy: Any
    """Slow copies of the torso's weights, and of the actor's if the agent `has_target_actor`."""
    target_critics: Any
    actor_optimiser: optax.OptState
    critic_optimiser: optax.OptState
    ticks: jax.Array
    steps_learnt: jax.Array
    own: Any
    """Whatever else a subclass keeps."""
    replay: Any


class OffPolicy(ReplayAgent):
    """A subclass writes `distribution`, `explore` and `learn`.

    The actor and the critics share the torso, which only the critics train (Yarats et al., 2021).
    """

    preset_section = "off-policy"
    defaults: ClassVar[Mapping[str, Any]] = {
        **{"total_steps": 100_000, "num_envs": 1, "num_steps": 250, "log_interval": 2000},
        **{"eval_interval": 20_000, "head_sizes": (256, 256), "activation": "relu"},
        "init": "fan-in",
    }
    inherited_counters = ("ticks",)  # So a trained actor, and not chance, fills the new replay.
    outputs_per_action: ClassVar[int] = 1
    has_target_actor: ClassVar[bool] = False

    replay_size, batch_size, obs_norm = 1_000_000, 256, False
    num_critics: Count = 2
    """Networks of Q values. Targets take the least."""
    learning_rate: NonNegative = 3e-4
    """Adam's step size."""
    critic_learning_rate: NonNegative | None = None
    """Another for the critics and the torso."""
    tau: Fraction = 0.005
    """The share of the way that the targets move toward their networks."""

    @staticmethod
    def distribution(outputs: jax.Array, middle: Any, half_width: Any) -> Any:
        """From the actor's [batch, outputs_per_action x actions] outputs, and the bounds."""
        raise NotImplementedError

    def explore(self, policy: Any, key: jax.Array) -> jax.Array:
        """The actions to train with, from that distribution."""
        return policy.sample(key)

    def learn(
        self, state: OffPolicyState, records: Batch, key: jax.Array
    ) -> tuple[OffPolicyState, Metrics]:
        """One gradient step on a batch from the replay."""
        raise NotImplementedError

    def init(self, key: jax.Array, num_envs: int) -> OffPolicyState:
        policy_key, critic_key = jax.random.split(key)
        policy, obs = self.init_policy(policy_key), self.spec.observation_shapes(1)
        features = jax.eval_shape(lambda obs: self.forward(policy, obs).features, obs)
        inputs = jnp.zeros(features.shape), self.middle[None]
        critics, (torso, actor) = self._critics.init(critic_key, *inputs), _parts(policy)
        return OffPolicyState(
            policy=policy,
            critics=critics,
            target_policy=torso | actor if self.has_target_actor else torso,
            target_critics=critics,
            actor_optimiser=self.make_optimiser().init(actor),
            critic_optimiser=self.make_optimiser().init((torso, critics)),
            ticks=jnp.int32(0),
            steps_learnt=jnp.int32(0),
            own=None,
            replay=self.replay.init(num_envs),
        )

    def act(self, state: OffPolicyState, obs: Observation, mask: Any, key: jax.Array) -> jax.Array:
        chosen = self.explore(self.forward(state.policy, obs).policy, key)
        at_random = self.middle + self.half_width * jax.random.uniform(key, chosen.shape, minval=-1)
        return jnp.where(state.ticks < self._random_ticks, at_random, self.clipped(chosen))

    def replay_step(self, state: OffPolicyState, key: jax.Array) -> tuple[OffPolicyState, Metrics]:
        draw_key, learn_key = jax.random.split(key)
        batch = self.replay.sample(state.replay, draw_key, self.batch_size)
        return self.learn(state._replace(steps_learnt=state.steps_learnt + 1), batch, learn_key)

    def loss(self, policy: PolicyState, outputs: Any, batch: Batch, key: jax.Array) -> Any:
        """The critics', for each row. `outputs.value` is [row, critic], at the rows' actions."""
        error = outputs.value - batch.target[:, None]
        metrics = {"mean_q": outputs.value.mean(axis=1), "td_error": abs(error).mean(axis=1)}
        return (error**2).sum(axis=1), metrics

    def critic_values(self, critics: Any, features: jax.Array, action: jax.Array) -> jax.Array:
        """[critic, batch], for the `features` of `forward`."""
        return self._critics.apply(critics, features, (action - self.middle) / self.half_width)

    def target(self, state: OffPolicyState) -> PolicyState:
        """The policy with its slow weights."""
        return _with_weights(state.policy, state.target_policy)

    def fit_critics(
        self, state: OffPolicyState, records: Batch, next_value: jax.Array, key: jax.Array
    ) -> tuple[OffPolicyState, Metrics]:
        """One step down `loss`, whose `target` is the reward plus the discounted `next_value`."""

        def loss(weights: Any, batch: Batch, key: jax.Array) -> tuple[jax.Array, Metrics]:
            outputs = self.forward(
                policy := _with_weights(state.policy, weights[0]), batch.obs, key=key
            )
            q = self.critic_values(weights[1], outputs.features, batch.action)
            rows, metrics = self.loss(policy, outputs._replace(value=q.T), batch, key)
            return rows, metrics | {"collections": outputs.collections}

        batch = records._replace(target=records.reward + records.discount * next_value)
        learner = (_parts(state.policy)[0], state.critics), state.critic_optimiser
        (torso, critics), opt_state, metrics = gradient_step(
            self, loss, *learner, batch, key, optimiser=self.make_optimiser(), rate=self.critic_rate
        )
        policy = _with_weights(state.policy, torso)._replace(collections=metrics.pop("collections"))
        del metrics["grad_norm"]  # It would cost a pass over the weights at every tick.
        return state._replace(policy=policy, critics=critics, critic_optimiser=opt_state), metrics

    def fit_actor(
        self, state: OffPolicyState, obs: Observation, loss: Callable[..., tuple[jax.Array, Any]]
    ) -> tuple[OffPolicyState, Any]:
        """One step down `loss(outputs)`, which returns a scalar and something to pass on."""

        def actor_loss(actor: Any, batch: Batch, _: Any) -> tuple[jax.Array, Metrics]:
            value, passed_on = loss(self.forward(_with_weights(state.policy, actor), batch.obs))
            return value, {"passed_on": (passed_on,)}

        learner = _parts(state.policy)[1], state.actor_optimiser
        how: Any = {"optimiser": self.make_optimiser(), "rate": self.learning_rate}
        actor, opt_state, metrics = gradient_step(
            self, actor_loss, *learner, Batch(obs=obs), jax.random.key(0), **how
        )
        policy = _with_weights(state.policy, actor)
        return state._replace(policy=policy, actor_optimiser=opt_state), metrics["passed_on"][0]

    def move_targets(self, state: OffPolicyState) -> OffPolicyState:
        """The state with its targets moved toward their networks by `tau`."""
        weights = flatten_dict(state.policy.params, sep=JOINT)
        now = {name: weights[name] for name in state.target_policy}, state.critics
        slow = state.target_policy, state.target_critics
        policy, critics = update_target(slow, now, tau=self.tau)
        return state._replace(target_policy=policy, target_critics=critics)

    def clipped(self, action: jax.Array) -> jax.Array:
        """The action, held within the bounds."""
        return jnp.clip(action, self.middle - self.half_width, self.middle + self.half_width)

    def build_network(self, torso: nn.Module) -> nn.Module:
        self._require_bounds()
        design = self.network.options, self.spec.action, self.outputs_per_action
        return Actor(torso, *design, self.actor_distribution)

    def check(self) -> None:
        if not self.network.options.head_sizes:
            raise UserError("head_sizes is empty, and a critic needs a hidden layer.")
        super().check()

    @property
    def middle(self) -> Any:
        """The middle of the actions' bounds."""
        return self._box.middle

    @property
    def half_width(self) -> Any:
        """Half the distance between the actions' bounds."""
        return self._box.half_width

    @property
    def critic_rate(self) -> Any:
        own_rate = self.critic_learning_rate
        return self.learning_rate if own_rate is None else own_rate

    @property
    def actor_distribution(self) -> Callable[..., Any]:
        """The function that the network uses. A subclass may choose it by its settings."""
        return type(self).distribution

    @property
    def _box(self) -> Box:
        assert isinstance(self.spec.action, Box)
        return self.spec.action

    @property
    def _critics(self) -> Any:
        return Critics(self.network.options, self.network.kernels, self.num_critics)

    @property
    def _random_ticks(self) -> int:
        return math.ceil(self.learning_starts / self.num_envs)

    def _require_bounds(self) -> None:
        space, name = self.spec.action, self.algo.upper()
        if not isinstance(space, Box):
            raise UserError(f"{name} needs continuous actions, and these are {space}.")
        if not space.is_bounded:
            raise UserError(
                f"{name} needs actions with finite bounds, the lower below the upper, and these "
                f"run from {space.low} to {space.high}."
            )


def _parts(policy: PolicyState) -> tuple[dict[str, Any], dict[str, Any]]:
    """The torso's weights and the actor's, by name."""
    weights = flatten_dict(policy.params, sep=JOINT)
    torso = {name: x for name, x in weights.items() if "torso" in name.split(JOINT)}
    return torso, {name: x for name, x in weights.items() if name not in torso}


def _with_weights(policy: PolicyState, weights: dict[str, Any]) -> PolicyState:
    merged = flatten_dict(policy.params, sep=JOINT) | weights
    return policy._replace(params=unflatten_dict(merged, sep=JOINT))
