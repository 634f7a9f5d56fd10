import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest

import envs
import jaxrl
from jaxrl import Batch
from jaxrl.config.factory import make_agent
from jaxrl.core.distributions import MultiCategorical
from jaxrl.kernels.paths import Kernels
from jaxrl.run.training import make_request


def batch():
    """Logits before and after, the three kinds of value, and each row's action and advantage."""
    random = np.random.default_rng(0)
    before = random.normal(size=(32, 5)).astype(np.float32)
    after = before + 0.3 * random.normal(size=(32, 5)).astype(np.float32)
    *values, advantage = random.normal(size=(4, 32)).astype(np.float32)
    return before, after, *values, random.integers(0, 5, 32), advantage


def test_losses_are_those_of_the_published_code():
    """The numbers are from `compute_losses` and `aux_train` of openai/phasic-policy-gradient."""
    before, after, critic, auxiliary, target, action, advantage = batch()
    before, after = jaxrl.Categorical(before), jaxrl.Categorical(after)
    agent = make_agent(
        probes.configure("ppg", clone_coef=2, value_coef=1), probes.Counter(), Kernels()
    )
    rows = Batch(
        action=action, log_prob=before.log_prob(action), advantage=advantage, target=target[:, None]
    )
    loss, terms = agent.loss(None, jaxrl.Outputs(after, critic[:, None]), rows, None)
    found = [loss, terms["policy_loss"], terms["value_loss"], terms["entropy"]]
    published = [0.7311624, -0.3323538, 1.0771047, 1.3588418]
    np.testing.assert_allclose(np.mean(found, 1), published, atol=1e-6)

    outputs = jaxrl.Outputs(after, critic[:, None], extra=auxiliary[:, None])
    loss, terms = agent.auxiliary_loss(None, outputs, rows._replace(before=before), None)
    published = [1.877891, 0.0328766, 0.735033, 1.0771047]
    np.testing.assert_allclose(np.mean([loss, *terms.values()], 1), published, atol=1e-6)


def test_kl_divergences_by_hand():
    mask = jnp.array([True, True, False])
    even, skewed = (jaxrl.Categorical(jnp.log(jnp.array(x)), mask) for x in ([1, 1, 5], [1, 3, 9]))
    expected = 0.5 * np.log(2) + 0.5 * np.log(2 / 3)
    assert even.kl_divergence(skewed) == pytest.approx(expected, abs=1e-6)
    twice = (MultiCategorical(jax.tree.map(lambda x: jnp.stack([x, x]), d)) for d in (even, skewed))
    assert next(twice).kl_divergence(next(twice)) == pytest.approx(2 * expected, abs=1e-6)
    narrow, wide = (
        jaxrl.Gaussian(jnp.full(1, m), jnp.log(jnp.full(1, s))) for m, s in [(0, 1), (3, 2)]
    )
    assert narrow.kl_divergence(wide) == pytest.approx(np.log(2) + (1 + 9) / 8 - 0.5)


def test_only_the_auxiliary_phase_teaches_the_policys_network_values():
    """The corridor's two steps are worth 1.5 and 1. Its actions are all alike."""
    env, cells = probes.OnHost(probes.Corridor(2, "terminated")), jnp.arange(2)
    settings = {"gamma": 0.5, "gae_lambda": 1, "learning_rate": 0.05, "anneal_lr": False}
    phases = {"phase_updates": 80, "auxiliary_epochs": 2, "auxiliary_minibatches": 1}
    trainer, state, history = probes.fit(env, 79, "ppg", **settings, **phases)

    def values(state):
        outputs = trainer.agent.forward(state.agent.policy, cells)
        return np.array(outputs.extra[:, 0]), np.array(outputs.value[:, 0])

    auxiliary, critic = values(state)
    np.testing.assert_allclose(critic, [1.5, 1], atol=0.1)
    assert np.abs(auxiliary - [1.5, 1]).max() > 0.5
    assert np.isnan(history[-1]["clone_kl"])
    state, metrics = trainer.advance(state)
    np.testing.assert_allclose(values(state)[0], [1.5, 1], atol=0.02)
    assert metrics["auxiliary_value_loss"] > 0


def test_a_detached_critic_reads_the_policys_features_and_leaves_them_alone():
    config = probes.configure("ppg", critic="detached", encoder_sizes=(8,))
    agent = make_agent(config, probes.Counter(), Kernels())
    policy = agent.init_policy(jax.random.key(0))
    policy.params["critic"]["kernel"] += 1
    obs = jax.tree.map(jnp.ones_like, agent.spec.observation_shapes(1))
    outputs = agent.forward(policy, obs)
    assert outputs.value.item() == pytest.approx(outputs.features.sum())
    gradient = jax.grad(lambda p: agent.forward(policy._replace(params=p), obs).value.sum())(
        policy.params
    )
    assert gradient.pop("critic")["kernel"].any()
    assert not any(x.any() for x in jax.tree.leaves(gradient))


@pytest.mark.slow
def test_cloning_holds_the_policy_while_its_features_learn_values():
    def drift(clone_coef):
        settings = {"num_envs": 8, "num_steps": 8, "total_steps": 640, "encoder_sizes": (8,)}
        phases = {"phase_updates": 10, "auxiliary_minibatches": 2, "clone_coef": clone_coef}
        training = jaxrl.make_train(
            probes.Counter(), "ppg", learning_rate=0.02, **settings, **phases
        )
        return training.run(jax.random.key(0))[1]["clone_kl"][-1]

    free, held = jax.jit(jax.vmap(drift))(jnp.array([0.0, 100]))
    assert 0 < held < free / 10


@pytest.mark.slow
def test_with_ugtc_and_soap_it_learns_continuous_actions():
    phases = {"phase_updates": 8, "auxiliary_epochs": 1, "auxiliary_minibatches": 1}
    settings = {"learning_rate": 0.05, "optimiser": "soap", "head_sizes": (), "num_envs": 32}
    training = jaxrl.make_train(
        probes.Target(),
        "ppg",
        estimator="ugtc",
        num_steps=8,
        total_steps=16_384,
        **settings,
        **phases,
    )
    returns = jax.jit(training.run)(jax.random.key(0))[1]["episode_return"]
    assert returns[0] < -0.3 < -0.05 < returns[-1]


def test_presets_tune_it_as_ppo_but_for_the_published_settings_on_procgen():
    def update(algo, name, **options):
        return make_request(envs.make(name, **options), algo, {}).config.update

    assert update("ppg", "Pendulum-v1").epochs == update("ppo", "Pendulum-v1").epochs > 1
    published = update("ppg", "starpilot", preset="easy")
    assert (published.epochs, published.value_clip, published.gamma) == (1, None, 0.999)
    assert update("ppo", "starpilot", preset="easy").epochs == 3
    fast = update("ppg", "starpilot", preset="fast")
    assert (published.critic, fast.critic, fast.auxiliary_epochs) == ("dual", "detached", 1)


def test_frames_are_kept_as_they_came():
    env = probes.Counter()
    env.spec = jaxrl.Spec(jaxrl.Box((32, 32, 3), "uint8", 0, 255), jaxrl.Discrete(2))
    agent = make_agent(probes.configure("ppg", phase_updates=3), env, Kernels())
    frames = jax.eval_shape(lambda: agent.init(jax.random.key(0), 8)).replay.obs
    assert (frames.shape, frames.dtype) == ((3 * 8, 8, 32, 32, 3), np.uint8)
