"""SAC and TD3."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from helpers import assert_same_run, rewound

import envs
import jaxrl
from jaxrl import Batch
from jaxrl.agents.sac import SquashedGaussian
from jaxrl.backend.program import Program
from jaxrl.kernels.native import rectified

SMALL = {"head_sizes": [32, 32], "batch_size": 32, "learning_starts": 100, "replay_size": 4000}


class Aim(jaxrl.JaxEnv):
    """One step, whose best action follows the observation, within bounds that are far from 0."""

    spec = jaxrl.Spec(jaxrl.Box((1,)), jaxrl.Box((1, 1), low=10, high=30))

    def reset(self, key):
        return (x := jax.random.uniform(key, (1,), minval=-1)), x

    def step(self, key, state, action):
        miss = (action[0, 0] - 20) / 10 - state[0] / 2
        return state, jaxrl.Outcome(state, -10 * miss**2, True)


class Unbounded(Aim):
    spec = jaxrl.Spec(jaxrl.Box((1,)), jaxrl.Box((1, 1)))


def dense(weights, x):
    for name in ("hidden_0", "hidden_1"):
        x = np.maximum(x @ weights[name]["kernel"] + weights[name]["bias"], 0)
    return x @ weights["output"]["kernel"] + weights["output"]["bias"]


def least_q(critics, obs, unit_action):
    return np.minimum(*q_values(critics, obs, unit_action))


def q_values(critics, obs, unit_action):
    return [dense(q, np.hstack([obs, unit_action]))[:, 0] for q in critics["params"].values()]


def one_step(algo, steps_learnt=1, **settings):
    """The states before and after, with targets that differ from their networks, and the batch."""
    agent = jaxrl.make_train(Aim(), algo, **SMALL, **settings).agent
    random, key = np.random.default_rng(0), jax.random.key(3)
    state = jax.jit(lambda: agent.init(key, 1))()._replace(steps_learnt=steps_learnt)
    halved = jax.tree.map(lambda x: x / 2, (state.target_policy, state.target_critics))
    state = jax.device_get(state._replace(target_policy=halved[0], target_critics=halved[1]))
    obs, unit_action, next_obs = random.uniform(-1, 1, (3, 32, 1)).astype("f")
    reward, discount = random.normal(size=32), 0.9 * random.integers(2, size=32)
    records = Batch(
        obs=obs, action=20 + 10 * unit_action, reward=reward, discount=discount, next_obs=next_obs
    )
    after, metrics = jax.jit(agent.learn)(state, records, key)
    return state, jax.device_get(after), metrics, records, key


def assert_critic_loss(metrics, state, records, next_value):
    targets = records.reward + records.discount * next_value
    values = q_values(state.critics, records.obs, (records.action - 20) / 10)
    assert metrics["loss"] == pytest.approx(sum(((q - targets) ** 2).mean() for q in values), 1e-5)


def test_sacs_step_by_hand():
    state, after, metrics, records, key = one_step("sac", temperature=0.3, tau=0.25)
    mean, spread = dense(state.policy.params["module"]["actor"], records.next_obs).T
    log_std = -5 + 3.5 * (np.tanh(spread) + 1)
    drawn = mean + np.exp(log_std) * jax.random.normal(jax.random.split(key, 3)[0], (32, 1))[:, 0]
    density = scipy.stats.norm.pdf(drawn, mean, np.exp(log_std)) / (1 - np.tanh(drawn) ** 2)
    next_q = least_q(state.target_critics, records.next_obs, np.tanh(drawn)[:, None])
    assert_critic_loss(metrics, state, records, next_q - 0.3 * np.log(density))
    assert metrics["entropy"] > -1
    assert after.own.logarithm == pytest.approx(np.log(0.3) - 3e-4, abs=1e-6)
    moved = jax.tree.map(lambda a, b: 0.75 * a + 0.25 * b, state.target_critics, after.critics)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-7), moved, after.target_critics
    )


@pytest.mark.parametrize("steps_learnt", [1, 2])
def test_td3s_step_by_hand(steps_learnt):
    state, after, metrics, records, key = one_step("td3", steps_learnt, target_noise=2.0)
    actor = jax.tree.map(lambda x: x / 2, state.policy.params["module"]["actor"])
    noise = np.clip(2 * jax.random.normal(jax.random.split(key)[0], (32, 1)), -0.5, 0.5)
    action = np.clip(np.tanh(dense(actor, records.next_obs)) + noise, -1, 1)
    assert_critic_loss(
        metrics, state, records, least_q(state.target_critics, records.next_obs, action)
    )
    for name in ("policy", "target_policy", "target_critics"):
        same = jax.tree.map(np.array_equal, getattr(state, name), getattr(after, name))
        assert jax.tree.all(same) == (steps_learnt == 1)


def test_the_squashed_density_is_finite_where_tanh_saturates():
    far = SquashedGaussian(jaxrl.Gaussian(jnp.array([[40.0]]), jnp.zeros((1, 1))), 0, 1)
    key = jax.random.key(0)
    drawn = float(far.inner.sample(key)[0, 0])
    expected = scipy.stats.norm.logpdf(drawn, 40) - (np.log(4) - 2 * drawn)
    assert far.sample_with_log_prob(key)[1][0] == pytest.approx(expected, 1e-5)


@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize("algo", ["sac", "td3"])
@pytest.mark.slow
def test_seeds_under_vmap_find_the_best_action(algo):
    settings = {"total_steps": 1500, "learning_rate": 3e-3, "encoder_sizes": [8]}
    training = jaxrl.make_train(Aim(), algo, **SMALL, **settings)
    keys = jax.random.split(jax.random.key(0))
    # Not `jax.jit`: unoptimised, the older code generator that the tests use turns this into NaN.
    states, _ = Program(jax.vmap(training.run), keys)(keys)
    for seed in range(2):
        policy = training.policy(jax.tree.map(lambda x, seed=seed: x[seed], states))
        actions = policy.act(np.float32([[-0.8], [0], [0.8]]))
        np.testing.assert_allclose(actions.ravel(), [16, 20, 24], atol=1.0)


@pytest.mark.slow
def test_a_host_run_resumes_exactly_and_loads(tmp_path):
    settings = SMALL | {"total_steps": 300, "num_steps": 50, "checkpoint_interval": 150}
    env, run = envs.make("gymnasium/Pendulum-v1"), tmp_path / "run"
    jaxrl.train(env, "sac", run_dir=run, eval_episodes=1, log_interval=0, **settings)
    jaxrl.train(env, "sac", resume=rewound(run, tmp_path / "copy", 150))
    assert_same_run(run, tmp_path / "copy")
    assert env.spec.action.low < jaxrl.load(run).act(np.zeros(3)) < env.spec.action.high


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {}, r"SAC needs continuous actions, and these are Discrete\(2\)"),
        (Unbounded(), {}, "finite bounds"),
        (Aim(), {"head_sizes": []}, "a critic needs a hidden layer"),
        (Aim(), {"replay_size": 100}, "batch_size is above replay_size"),
    ],
)
def test_what_cannot_work_is_refused(env, settings, message):
    with pytest.raises(jaxrl.UserError, match=message):
        jaxrl.make_train(envs.make(env) if isinstance(env, str) else env, "sac", **settings)


@pytest.mark.usefixtures("compiler")
@pytest.mark.parametrize(("rows", "widths"), [(16, (3, 16, 1)), (301, (23, 256, 208, 12))])
def test_the_kernel_for_wide_relus_gives_plain_jaxs_values_and_gradients(rows, widths):
    random = np.random.default_rng(0)
    shapes = [((rows, widths[0]),)] + [((a, b), (b,)) for a, b in itertools.pairwise(widths)]
    (x,), *layers = [tuple(np.float32(random.normal(size=s) / 4) for s in pair) for pair in shapes]

    def plain(x, layers):
        for kernel, bias in layers[:-1]:
            x = jax.nn.relu(x @ kernel + bias)
        return x @ layers[-1][0] + layers[-1][1]

    def results(apply):
        loss = jax.value_and_grad(lambda *both: jnp.tanh(apply(*both) / 9).sum(), (0, 1))
        return jax.tree.leaves(jax.jit(loss)(x, layers))

    for ours, theirs in zip(results(rectified.apply), results(plain), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5 * abs(theirs).max())
