"""Agents as a user would write them, from public names alone."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

import jaxrl


class Table(nn.Module):
    actions: int

    @nn.compact
    def __call__(self, obs, mask):
        q = self.param("q", nn.initializers.zeros, (obs.shape[1], self.actions))
        return jaxrl.Categorical(obs @ q, mask)


class TabularState(NamedTuple):
    policy: jaxrl.PolicyState
    steps: int
    replay: jax.Array


class Tabular(jaxrl.Agent):
    """Learns a table of rewards after every step, and keeps the last ones as its replay."""

    experience = "steps"

    lr: float = 0.5
    """The step size."""

    def build_network(self, torso):
        return Table(self.spec.action.n)

    def init(self, key, num_envs):
        return TabularState(self.init_policy(key), 0, jnp.zeros((3, num_envs)))

    def act(self, state, obs, mask, key):
        return jax.random.randint(key, (len(obs),), 0, self.spec.action.n)

    def observe(self, state, obs, mask, action, step, key):
        q = state.policy.params["module"]["q"]
        error = step.reward - q[obs, action]
        params = {"module": {"q": q.at[obs, action].add(self.lr * error / len(obs))}}
        replay = state.replay.at[state.steps % 3].set(step.reward)
        return TabularState(state.policy._replace(params=params), state.steps + 1, replay), error

    def update(self, state, rollout, key):
        return state, {"error": abs(rollout.step_metrics).mean(), "kept": state.replay.mean()}


class Watchful(jaxrl.PPO):
    """On `Counter`, whose observation is the time, it reports what its loss is shown."""

    def loss(self, policy, outputs, batch, key):
        loss, metrics = super().loss(policy, outputs, batch, key)
        guess = nn.Dense(1)(outputs.features)[:, 0]
        seen = {
            "time_passed": batch.next_obs - batch.obs,
            "guess_error": (guess - batch.next_obs) ** 2,
            "noise": jax.random.uniform(key),
            "one": 1.0,
        }
        return loss + seen["guess_error"], metrics | seen
