"""An agent from nothing: REINFORCE, with the rollout's mean return as its baseline.

python examples/new_agent.py
jaxrl agent examples/new_agent.py:Reinforce --env gymnasium/CartPole-v1 --num-seeds 3
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

import jaxrl
from jaxrl import envs


class State(NamedTuple):
    policy: jaxrl.PolicyState
    optimiser: optax.OptState


class Reinforce(jaxrl.Agent):
    """REINFORCE."""

    defaults = {"num_envs": 16, "num_steps": 128}

    learning_rate: float = 5e-3
    """Adam's step size."""
    gamma: float = 0.99
    """The discount."""

    def init(self, key, num_envs):
        policy = self.init_policy(key)
        return State(policy, optax.adam(self.learning_rate).init(policy.params))

    def act(self, state, obs, mask, key):
        return self.forward(state.policy, obs, mask).policy.sample(key)

    def update(self, state, rollout, key):
        def back_one(later, step):
            reward, ended = step
            total = reward + self.gamma * later * ~ended
            return total, total

        last = jnp.zeros(self.num_envs)
        _, returns = jax.lax.scan(back_one, last, (rollout.reward, rollout.ended), reverse=True)
        columns = rollout.obs, rollout.action_mask, rollout.action, returns - returns.mean()
        obs, mask, action, advantage = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), columns)

        def loss_of(params):
            distribution = self.forward(state.policy._replace(params=params), obs, mask).policy
            return -(distribution.log_prob(action) * advantage).mean()

        loss, gradient = jax.value_and_grad(loss_of)(state.policy.params)
        steps, optimiser = optax.adam(self.learning_rate).update(gradient, state.optimiser)
        policy = state.policy._replace(params=optax.apply_updates(state.policy.params, steps))
        return State(policy, optimiser), {"loss": loss}


def main(total_steps=200_000):
    return jaxrl.train(envs.make("CartPole-v1"), Reinforce, total_steps=total_steps)


if __name__ == "__main__":
    main()
