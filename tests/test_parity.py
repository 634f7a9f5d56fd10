"""One whole update against the PyTorch reference's, on every path."""

import jax
import numpy as np
import pytest

from envs.procgen import SPEC
from envs.registry import find
from jaxrl.agents.ppo import PPO, Decision
from jaxrl.config.groups import Config
from jaxrl.core.environment import Step
from jaxrl.core.experience import Record, assemble
from jaxrl.core.normalisers import standardise
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.actor_critic import ActorCritic
from jaxrl.networks.reference_weights import from_reference
from jaxrl.parts.descent import loss_gradient
from jaxrl.parts.estimators import UGTC
from jaxrl.run.storage.named_arrays import flatten, unflatten

PATHS = ["xla", "portable", "native"]


@pytest.fixture(scope="module")
def data(golden):
    return golden("ugtc.npz")


def tensors(data, prefix):
    return from_reference(
        {k.removeprefix(prefix): v for k, v in data.items() if k.startswith(prefix)}
    )


def make_agent(kernels, **changes):
    settings = find("bigfish").preset(None) | {"num_minibatches": 1, "uncertainty_momentum": 0.005}
    config = Config(estimator=UGTC()).override(settings | changes)
    return PPO(
        ActorCritic(SPEC, config.network, 4, kernels), config.update, config.estimator, 1000.0
    )


def start(data, agent):
    shapes = jax.eval_shape(lambda: agent.init(jax.random.key(0), 4))
    state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    return state._replace(
        policy=unflatten(tensors(data, "param/"), shapes.policy), estimator=agent.estimator.init()
    )


def recorded_rollout(data):
    value = np.concatenate([data["value_fast"][..., None], data["value_slow"]], -1)
    last = np.stack([data["last_value_fast"], *[data["last_value_slow_mean"]] * 3], -1)
    decision = Decision(data["action"].astype(np.int32), data["log_prob"], value)
    done = data["done"].astype(bool)
    steps = Step(None, data["reward"], done, np.zeros_like(done), None, None, None)
    return assemble(Record(data["obs"][:-1], None, decision, np.zeros_like(value)), steps, last)


def assert_outputs(data, agent, state, suffix, tolerance):
    frames = data["obs"][:-1].reshape(48, 64, 64, 3)
    policy, value = jax.jit(agent.forward)(state.policy, frames)[:2]
    for name, ours in {
        "logits": policy.logits,
        "value_fast": value[:, 0],
        "value_slow": value[:, 1:],
    }.items():
        np.testing.assert_allclose(
            ours, data[name + suffix].reshape(ours.shape), rtol=0, atol=tolerance
        )


def first_gradient(data, kernels):
    agent, rollout = make_agent(kernels), recorded_rollout(data)

    def gradient(state):
        flat = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), agent.batch(state, rollout)[1])
        return loss_gradient(agent, agent.loss, state.policy, flat, jax.random.key(0))

    params, metrics = jax.jit(gradient)(start(data, agent))
    return flatten({"params": params}), metrics


@pytest.fixture(params=PATHS)
def path(request):
    if request.param == "native":
        request.getfixturevalue("compiler")
    return request.param


def test_estimator(data):
    agent, rollout = make_agent(Kernels()), recorded_rollout(data)
    state, estimate = agent.estimate(start(data, agent), rollout)
    expected = {
        "adv_blended": estimate.advantage,
        "adv_normalised": standardise(estimate.advantage, rollout.valid),
        "target_fast": estimate.target[..., 0],
        "target_slow": estimate.target[..., 3],
        "running_unc": state.estimator.uncertainty,
    }
    for name, ours in expected.items():
        np.testing.assert_allclose(ours, data[name], rtol=0, atol=2e-6, err_msg=name)
    assert estimate.metrics["mean_gate"] == pytest.approx(data["gate"].mean(), abs=1e-6)
    assert estimate.metrics["gate_std"] == pytest.approx(data["gate"].std(), abs=1e-6)
    assert estimate.metrics["sigma"] == pytest.approx(data["sigma"].mean(), abs=1e-7)


def test_every_gradient(data, path):
    ours, metrics = first_gradient(data, Kernels(path))
    theirs = tensors(data, "grad/")
    assert ours.keys() == theirs.keys()
    errors = {k: np.linalg.norm(ours[k] - v) / np.linalg.norm(v) for k, v in theirs.items()}
    print(path, "worst gradient error", max(errors.values()))
    assert max(errors.values()) < 2e-5, errors
    assert metrics["loss"] == pytest.approx(data["epoch_stats"][0, 4], abs=1e-5)


def test_whole_update(data, path):
    agent = make_agent(Kernels(path))
    state = start(data, agent)
    assert_outputs(data, agent, state, "", 2e-6)
    update = jax.jit(PPO.update, compiler_options={"xla_backend_optimization_level": 1})
    state, metrics = update(agent, state, recorded_rollout(data), jax.random.key(0))
    surrogate, entropy, fast, slow, total, norm = data["epoch_stats"].mean(0)
    expected = {
        "policy_loss": surrogate,
        "entropy": entropy,
        "value_loss": fast + slow,
        "loss": total,
    }
    assert {name: float(metrics[name]) for name in expected} == pytest.approx(expected, abs=2e-5)
    assert metrics["grad_norm"] == pytest.approx(norm, rel=2e-5)
    assert_outputs(data, agent, state, "_after", 4e-5)


def test_bfloat16_gradient_points_the_same_way(data, path):
    rough, exact = first_gradient(data, Kernels(path, bfloat16=True))[0], tensors(data, "grad/")
    for part in ("params", "params:encoder:trunk"):
        a, b = (
            np.concatenate([g[k].ravel() for k in exact if k.startswith(part)])
            for g in (rough, exact)
        )
        cosine = a @ b / np.linalg.norm(a) / np.linalg.norm(b)
        print(path, part, "cosine", cosine)
        assert cosine > 0.99
        assert np.linalg.norm(a - b) / np.linalg.norm(b) > 1e-4, "it did not run in bfloat16"
