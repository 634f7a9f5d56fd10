"""An actor and critics of Q values, for bounded actions, which learn from a replay."""

import math
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxrl.agents.agent import Agent
from jaxrl.agents.optimisers import descend
from jaxrl.agents.replay import priorities
from jaxrl.agents.replay.ring import Records, Replay, Ring
from jaxrl.core.environment import Observation, Step
from jaxrl.core.errors import UserError
from jaxrl.core.experience import Metrics, Rollout
from jaxrl.core.platforms import repeat_if
from jaxrl.core.settings import Count, Fraction, Index, NonNegative, Range
from jaxrl.core.spaces import Box
from jaxrl.networks.actor_and_critics import Actor, Critics
from jaxrl.networks.policy import PolicyState

ADAM = optax.scale_by_adam()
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


class OffPolicy(Agent):
    """A subclass writes `distribution`, `explore` and `learn`.

    A tick is one step of all the environments. The actor and the critics share the torso, which
    only the critics train (Yarats et al., 2021).
    """

    experience = "steps"
    preset_section = "off-policy"
    defaults: ClassVar[Mapping[str, Any]] = {
        **{"total_steps": 100_000, "num_envs": 1, "num_steps": 250, "log_interval": 2000},
        **{"eval_interval": 20_000, "head_sizes": (256, 256), "activation": "relu"},
        "init": "fan-in",
    }
    inherited_counters = ("ticks",)  # So a trained actor, and not chance, fills the new replay.
    outputs_per_action: ClassVar[int] = 1
    has_target_actor: ClassVar[bool] = False

    replay_size: Count = 1_000_000
    """Steps kept, over all environments."""
    save_replay: Literal["auto", "always", "exit", "never"] = "auto"
    """With each checkpoint (auto, always), only when the run ends or stops, or never."""
    batch_size: Count = 256
    """Records in each gradient step."""
    learning_starts: Index = 1000
    """Steps of random actions, before learning begins."""
    train_interval: Count = 1
    """Ticks between updates."""
    gradient_steps: Count = 1
    """Gradient steps in each update."""
    n_step: Annotated[int, Range(1, 100)] = 1
    """Rewards in each return."""
    num_critics: Count = 2
    """Networks of Q values. Targets take the least."""
    learning_rate: NonNegative = 3e-4
    """Adam's step size."""
    critic_learning_rate: NonNegative | None = None
    """Another for the critics and the torso."""
    tau: Fraction = 0.005
    """The share of the way that the targets move toward their networks."""
    gamma: Fraction = 0.99
    """The discount γ, unless the environment sets its own."""
    obs_norm: bool = False
    """Standardise observations that are not images with running statistics."""

    @staticmethod
    def distribution(outputs: jax.Array, middle: Any, half_width: Any) -> Any:
        """From the actor's [batch, outputs_per_action x actions] outputs, and the bounds."""
        raise NotImplementedError

    def explore(self, policy: Any, key: jax.Array) -> jax.Array:
        """The actions to train with, from that distribution."""
        return policy.sample(key)

    def learn(
        self, state: OffPolicyState, records: Records, key: jax.Array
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
            actor_optimiser=ADAM.init(actor),
            critic_optimiser=ADAM.init((torso, critics)),
            ticks=jnp.int32(0),
            steps_learnt=jnp.int32(0),
            own=None,
            replay=self.ring.empty(num_envs),
        )

    def act(self, state: OffPolicyState, obs: Observation, mask: Any, key: jax.Array) -> jax.Array:
        chosen = self.explore(self.forward(state.policy, obs).policy, key)
        at_random = self.middle + self.half_width * jax.random.uniform(key, chosen.shape, minval=-1)
        return jnp.where(state.ticks < self._random_ticks, at_random, self.clipped(chosen))

    def observe(
        self, state: OffPolicyState, obs: Any, mask: Any, decision: Any, step: Step, key: jax.Array
    ) -> tuple[OffPolicyState, Metrics]:
        """Stores the step, and learns if that is due. Returns sums over its gradient steps."""
        replay = self._store(state.replay, obs, decision, step)
        policy = state.policy.with_statistics_of(obs, jnp.ones(len(step.reward)))
        state = state._replace(policy=policy, ticks=state.ticks + 1, replay=None)
        enough = max(self._random_ticks, self.n_step)
        due = (replay.added[0] >= enough) & (state.ticks % self.train_interval == 0)

        @jax.jit  # So that it is traced once.
        def learn(index: jax.Array, state: OffPolicyState) -> tuple[OffPolicyState, Metrics]:
            draw_key, learn_key = jax.random.split(jax.random.fold_in(key, index))
            shares = jax.random.uniform(draw_key, (self.batch_size,))
            indices, _ = priorities.draw(replay.priority, shares, replay.block_sums)
            state = state._replace(steps_learnt=state.steps_learnt + 1)
            return self.learn(state, self.ring.records(replay, indices), learn_key)

        def learn_and_add(index: jax.Array, carry: Any) -> Any:
            state, metrics = learn(index, carry[0])
            return state, jax.tree.map(jnp.add, carry[1], metrics)

        zeros = jax.tree.map(jnp.zeros_like, learn.eval_shape(jnp.int32(0), state)[1])
        state, sums = repeat_if(
            due, self.gradient_steps, learn_and_add, (state, zeros), self.train_interval == 1
        )
        return state._replace(replay=replay), sums | {"gradient_steps": due * self.gradient_steps}

    def update(self, state: Any, rollout: Rollout, key: jax.Array) -> tuple[Any, Metrics]:
        """The learning is done by now. This reports on it."""
        sums = {name: by_tick.sum() for name, by_tick in rollout.step_metrics.items()}
        count = sums.pop("gradient_steps")
        means = {name: total / jnp.maximum(count, 1) for name, total in sums.items()}
        return state, means | {"gradient_steps": count}

    def critic_values(self, critics: Any, features: jax.Array, action: jax.Array) -> jax.Array:
        """[critic, batch], for the `features` of `forward`."""
        return self._critics.apply(critics, features, (action - self.middle) / self.half_width)

    def target(self, state: OffPolicyState) -> PolicyState:
        """The policy with its slow weights."""
        return _with_weights(state.policy, state.target_policy)

    def fit_critics(
        self, state: OffPolicyState, records: Records, next_value: jax.Array, key: jax.Array
    ) -> tuple[OffPolicyState, Metrics]:
        """One step toward the rewards plus the discounted `next_value`."""
        targets = records.reward + records.discount * next_value

        def critic_loss(weights: Any) -> tuple[jax.Array, Any]:
            outputs = self.forward(_with_weights(state.policy, weights[0]), records.obs, key=key)
            q = self.critic_values(weights[1], outputs.features, records.action)
            return ((q - targets) ** 2).mean(axis=1).sum(), (q, outputs.collections)

        weights = _parts(state.policy)[0], state.critics
        (loss, (q, collections)), gradient = jax.value_and_grad(critic_loss, has_aux=True)(weights)
        direction, optimiser = ADAM.update(gradient, state.critic_optimiser)
        torso, critics = descend(weights, direction, self.critic_rate)
        policy = _with_weights(state.policy, torso)._replace(collections=collections)
        state = state._replace(policy=policy, critics=critics, critic_optimiser=optimiser)
        return state, {"loss": loss, "mean_q": q.mean(), "td_error": abs(q - targets).mean()}

    def fit_actor(
        self, state: OffPolicyState, obs: Observation, loss: Callable[..., tuple[jax.Array, Any]]
    ) -> tuple[OffPolicyState, Any]:
        """One step down `loss(outputs)`, which returns a scalar and something to pass on."""

        def actor_loss(actor: Any) -> tuple[jax.Array, Any]:
            return loss(self.forward(_with_weights(state.policy, actor), obs))

        actor = _parts(state.policy)[1]
        gradient, passed_on = jax.grad(actor_loss, has_aux=True)(actor)
        direction, optimiser = ADAM.update(gradient, state.actor_optimiser)
        policy = _with_weights(state.policy, descend(actor, direction, self.learning_rate))
        return state._replace(policy=policy, actor_optimiser=optimiser), passed_on

    def move_targets(self, state: OffPolicyState) -> OffPolicyState:
        weights = flatten_dict(state.policy.params, sep=JOINT)
        now = {name: weights[name] for name in state.target_policy}, state.critics
        slow = state.target_policy, state.target_critics
        policy, critics = optax.incremental_update(now, slow, self.tau)
        return state._replace(target_policy=policy, target_critics=critics)

    def clipped(self, action: jax.Array) -> jax.Array:
        return jnp.clip(action, self.middle - self.half_width, self.middle + self.half_width)

    def build_network(self, torso: nn.Module) -> nn.Module:
        self._require_bounds()
        design = self.network.options, self.spec.action, self.outputs_per_action
        return Actor(torso, *design, self._distribution)

    def check(self) -> None:
        if not self.network.options.head_sizes:
            raise UserError("head_sizes is empty, and a critic needs a hidden layer.")
        self.ring.require_room(self.replay_size, self.batch_size, self.num_envs)

    @property
    def middle(self) -> Any:
        return self._box.middle

    @property
    def half_width(self) -> Any:
        return self._box.half_width

    @property
    def ring(self) -> Ring:
        slots = math.ceil(self.replay_size / self.num_envs)
        return Ring(self.spec, slots, self.n_step, self.setup.frame_stack)

    @property
    def gradient_batch(self) -> int:
        return self.batch_size

    @property
    def critic_rate(self) -> Any:
        own_rate = self.critic_learning_rate
        return self.learning_rate if own_rate is None else own_rate

    @property
    def _distribution(self) -> Callable[..., Any]:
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

    def _store(self, replay: Replay, obs: Observation, action: Any, step: Step) -> Replay:
        if step.discount is None:
            step = step._replace(discount=jnp.full_like(step.reward, self.gamma))
        action = action if step.executed_action is None else step.executed_action
        return self.ring.add(replay, obs, None, action.reshape(len(action), -1), step, 1.0)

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
