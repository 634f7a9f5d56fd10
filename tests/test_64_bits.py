"""With JAX's 64-bit types on, agents still compute in 32, and a user's environment in 64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import slow
from probes import Target

import jaxrl


class Precise(jaxrl.JaxEnv):
    """It pays 1 only if its state can hold a step of 1e-12."""

    spec = jaxrl.Spec(jaxrl.Box((1,), "float64"), jaxrl.Discrete(2))

    def reset(self, key):
        return jnp.ones(1), jnp.ones(1)

    def step(self, key, state, action):
        after = state + 1e-12
        return after, jaxrl.Outcome(after, 1.0 * (after > state)[0], True, discount=0.9)


@pytest.mark.parametrize(
    ("env", "algo", "settings"),
    [
        slow(Precise, "ppo-rnn", {"layer_norm": True}),
        slow(Precise, "ppg", {}),
        (Precise, "dqn", {"prioritised": True, "learning_starts": 8, "batch_size": 8}),
        slow(Target, "sac", {"learning_starts": 8, "batch_size": 8, "replay_size": 100}),
    ],
)
def test_an_agent_trains(env, algo, settings):
    with jax.enable_x64():
        small = {"num_envs": 4, "num_steps": 8, "total_steps": 64, "head_sizes": [4]}
        training = jaxrl.make_train(env(), algo, kernels="xla", **small, **settings)
        state, metrics = jax.jit(training.run)(jax.random.key(0))
    assert metrics["finite"].all()
    assert {x.dtype for x in jax.tree.leaves(state.agent.policy)} == {np.dtype("float32")}
    assert env is Target or metrics["episode_return"].tolist() == [1, 1]
