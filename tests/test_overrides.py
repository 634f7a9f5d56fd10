"""A user's code is called as the manual says, or refused before training."""

from typing import Any, NamedTuple

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import TINY, final_state
from probes import Counter, Lottery

import jaxrl
from jaxrl import envs

SMALL = {"num_envs": 4, "num_steps": 8}


@pytest.mark.parametrize("base", [jaxrl.PPO, jaxrl.A2C, jaxrl.DQN, jaxrl.PQN])
def test_the_key_of_act_is_a_key(base):
    seen = []

    class Splitting(base):
        def act(self, state, obs, mask, key):
            seen.append((key.shape, jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)))
            return super().act(state, obs, mask, jax.random.split(key)[0])

    jax.eval_shape(jaxrl.make_train(Lottery(), Splitting).run, jax.random.key(0))
    assert set(seen) == {((), True)}


class Blind(jaxrl.PPO):
    def act(self, state, obs, mask, key):
        return super().act(state, 0 * obs, mask, key)


class Misplaced(jaxrl.DQN):
    def value_loss(self, value, batch):
        return 0.0


class Misspelt(jaxrl.PPO):
    def make_optimizer(self):
        return optax.identity()


class Shifted(jaxrl.PPO):
    def forward(self, policy, obs, mask=None, **options):
        return super().forward(policy, obs + 1, mask, **options)


class Augmented(jaxrl.PPO):
    def forward(self, policy, obs, mask=None, *, key=None, **options):
        obs = obs if key is None else obs + jax.random.normal(key, obs.shape)
        return super().forward(policy, obs, mask, key=key, **options)


@pytest.mark.parametrize(
    ("agent", "settings", "message"),
    [
        (Blind, {"recurrent": True}, "act is not called when recurrent"),
        (Misplaced, {}, "value_loss would never be called: DQN"),
        (Misspelt, {}, "Did you mean make_optimiser"),
        (Shifted, {}, "evaluation and `load` would not see"),
    ],
)
def test_an_override_that_would_be_skipped_is_refused(agent, settings, message):
    with pytest.raises(jaxrl.UserError, match=message):
        jaxrl.make_train(Lottery(), agent, **settings)


def test_forward_may_change_what_only_training_sees():
    assert jaxrl.make_train(Lottery(), Augmented).total_updates


def test_ppgs_auxiliary_phase_uses_a_subclasss_optimiser():
    class Still(jaxrl.PPG):
        phase_updates, auxiliary_epochs, auxiliary_minibatches = 1, 1, 1

        def make_optimiser(self):
            return optax.set_to_zero()

    training = jaxrl.make_train(Counter(), Still, kernels="xla", **SMALL)
    first = jax.jit(training.init)(jax.random.key(0))
    after, metrics = jax.jit(training.step)(first)
    assert metrics["critic_value_loss"] > 0
    np.testing.assert_equal(*jax.device_get((after.agent.policy.params, first.agent.policy.params)))


class Outer(NamedTuple):
    inner: Any

    @property
    def policy(self):
        return self.inner.policy


class Wrapping(jaxrl.PPO):
    def init(self, key, num_envs):
        return Outer(super().init(key, num_envs))

    def update(self, state, rollout, key):
        inner, metrics = super().update(state.inner, rollout, key)
        return Outer(inner), metrics


def test_a_state_that_wraps_anothers_loads(tmp_path):
    jaxrl.train(Counter(), Wrapping, run_dir=tmp_path, **TINY)
    kernel = jaxrl.load(tmp_path).state.params["policy"]["output"]["kernel"]
    (arrays,) = final_state(tmp_path)
    np.testing.assert_array_equal(kernel, arrays["agent:inner:policy:params:policy:output:kernel"])


class Generous(gymnax.environments.CartPole):
    def step(self, *inputs):
        obs, state, reward, *rest = super().step(*inputs)
        return obs, state, 10 * reward, *rest


def test_a_gymnax_subclasss_own_step_is_called():
    env, key = envs.make("test_overrides:Generous"), jax.random.key(0)
    assert env.step(key, env.reset(key)[0], jnp.int32(0))[1].reward == 10
