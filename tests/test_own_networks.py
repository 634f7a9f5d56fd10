"""`network=`: a user's Flax module under our heads."""

from collections.abc import Callable, Sequence
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TINY, assert_same_run, final_state, rewound
from probes import Counter, MaskedBandit, OnHost

import envs
import jaxrl
from jaxrl import Box, Discrete, Spec
from jaxrl.config.factory import check_own_code, make_agent, make_network
from jaxrl.config.methods import default_config
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.kernel_choice import choose_kernels
from jaxrl.networks.policy import apply_network, init_policy
from jaxrl.parts.agent import Setup

STATISTICS = "agent:policy:collections:batch_stats:torso:BatchNorm_0:mean"


class Noisy(nn.Module):
    width: int = 8
    """Units in its layer."""
    drop: float = 0.1
    shape: Sequence[int] = (1, 2)
    style: Literal["Plain", "Fancy"] = "Plain"
    squash: Callable = nn.tanh

    @nn.compact
    def __call__(self, obs, train):
        x = nn.BatchNorm(use_running_average=not train, momentum=0.5)(obs["noise"])
        x = nn.Dense(self.width)(jnp.concatenate([x, obs["flag"]], axis=1))
        return nn.Dropout(self.drop, deterministic=not train)(self.squash(x))


def network_of(torso, spec, kernels):
    config = default_config("ppo", network=torso).override({"head_sizes": []})
    return make_network(config, spec, kernels, Setup())


@pytest.mark.parametrize(
    ("algo", "env", "settings"),
    [
        ("ppo", MaskedBandit(), {"num_minibatches": 2}),
        ("dqn", OnHost(MaskedBandit()), {"learning_starts": 0, "batch_size": 16}),
    ],
)
@pytest.mark.slow
def test_batch_norm_and_dropout_train_resume_and_load(algo, env, settings, tmp_path):
    """The observation is 50 and some noise, so only BatchNorm's statistics make it usable."""
    settings = {k: v for k, v in TINY.items() if k != "num_minibatches"} | settings
    settings |= {"obs_norm": False, "learning_rate": 0.03, "width": 6, "eval_episodes": 0}
    jaxrl.train(env, algo, network=Noisy, run_dir=tmp_path / "whole", **settings)
    np.testing.assert_allclose(final_state(tmp_path / "whole")[0][STATISTICS], 50, atol=0.6)

    jaxrl.train(env, algo, resume=rewound(tmp_path / "whole", tmp_path / "cut", 384))
    for run in ("whole", "cut"):
        (tmp_path / run / "evals.csv").touch()
    assert_same_run(tmp_path / "cut", tmp_path / "whole")
    policy = jaxrl.load(tmp_path / "cut")
    assert policy.network.torso.width == 6
    assert policy.act({"noise": [50, 50], "flag": 1}, mask=[1, 1, 1]) == 2
    with pytest.raises(jaxrl.UserError, match="trained with network Noisy"):
        jaxrl.train(env, algo, resume=tmp_path / "cut", network=type("Other", (Noisy,), {}))


def test_fields_become_flags_with_their_help(resolved, capsys):
    words = ["--env", "probes:MaskedBandit", "--network", f"{__name__}:Noisy"]
    got = resolved(*words, "--width", "2k", "--shape", "3", "4", "--style", "fancy")
    assert (got["width"], got["drop"], got["shape"], got["style"]) == (2000, 0.1, (3, 4), "Fancy")
    assert "squash" not in got
    with pytest.raises(SystemExit):
        resolved(*words, "--help")
    assert "Units in its layer" in capsys.readouterr().out


def test_observations_are_prepared_as_floats_but_ids_stay_ids():
    seen = {}

    class Spy(nn.Module):
        def __call__(self, obs):
            seen.update(obs)
            return obs["choice"]

    parts = {"image": Box((1, 1, 1), "uint8"), "choice": Discrete(3), "ids": Box((2,), "int16")}
    spec = Spec(parts | {"planes": Box((2,), "bool"), "speed": Box(())}, Discrete(2))
    network = network_of(Spy, spec, Kernels())
    obs = {"image": np.full((1, 1, 1, 1), 51, np.uint8), "choice": np.array([2])}
    obs |= {"ids": np.int16([[7, 300]]), "planes": np.array([[True, False]]), "speed": np.ones(1)}
    policy = jax.jit(lambda: init_policy(network, jax.random.key(0), True))()
    apply_network(network, policy, jax.tree.map(jnp.asarray, obs))
    expected = {"image": [[[[0.2]]]], "choice": [[0, 0, 1]], "ids": [[7, 300]], "planes": [[1, 0]]}
    for name, values in (expected | {"speed": [[1]]}).items():
        np.testing.assert_allclose(seen[name], np.array(values), rtol=1e-6, strict=False)
        assert seen[name].shape == np.shape(values)
        assert seen[name].dtype == (np.int16 if name == "ids" else np.float32)


class Pictures(nn.Module):
    shift: float = 0.0

    @nn.compact
    def __call__(self, images):
        x = jaxrl.ImpalaTrunk((16,))(images + self.shift if self.shift else images)
        x = nn.Conv(4, (3, 3), strides=2)(x) + nn.Conv(4, (1, 2), (2, 2), "VALID")(x)
        return nn.Dense(5)(x.reshape(len(x), -1))


@pytest.mark.usefixtures("compiler")
@pytest.mark.parametrize("shift", [0.0, -0.5])
@pytest.mark.slow
def test_the_trunk_and_flaxs_layers_run_on_our_kernels_and_give_xlas_gradient(shift):
    spec = Spec(Box((64, 64, 3), "uint8"), Discrete(2))
    plain = network_of(Pictures(shift), spec, Kernels())
    kernels, _ = choose_kernels(plain, "auto", "float32")
    images = np.random.default_rng(0).integers(256, size=(2, 64, 64, 3), dtype=np.uint8)
    policy = jax.jit(lambda: init_policy(plain, jax.random.key(0), False))()

    def gradient(network):
        def total(params):
            return apply_network(network, policy._replace(params=params), images).value.sum()

        return jax.jit(jax.grad(total))

    ours, xlas = gradient(plain.clone(kernels=kernels)), gradient(plain)
    program = ours.lower(policy.params).as_text()
    assert ("jaxrl_trunk_backward" in program, "jaxrl_product" in program) == (not shift, True)
    for a, b in zip(*(jax.tree.leaves(f(policy.params)) for f in (ours, xlas)), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-4 * np.abs(b).max())


def test_an_instance_works_as_it_is_but_is_not_stored_in_part(tmp_path):
    torso = nn.Sequential([nn.Dense(3), nn.relu])
    training = jaxrl.make_train(Counter(), network=torso, **TINY)
    params = jax.eval_shape(training.init, jax.random.key(0)).agent.policy.params
    assert params["torso"]["layers_0"]["kernel"].shape == (7, 3)
    with pytest.raises(jaxrl.UserError, match="no setting can hold the squash"):
        jaxrl.train(MaskedBandit(), network=Noisy(squash=nn.relu), run_dir=tmp_path / "run")


def module(call=lambda self, obs: obs, **fields):
    annotations = {name: kind for name, (kind, *_) in fields.items()}
    defaults = {name: rest[0] for name, (_, *rest) in fields.items() if rest}
    return type(
        "Mine", (nn.Module,), {"__annotations__": annotations, "__call__": call, **defaults}
    )


@pytest.mark.parametrize(
    ("network", "settings", "message"),
    [
        (module(lambda self, obs: obs[0]), {}, r"\[batch, features\], .* the shape \[7\]"),
        (module(lambda self, obs: (obs, obs)), {}, "it returned a tuple"),
        (module(lambda self, obs, other: obs), {}, r"needs a __call__\(self, obs\)"),
        (module(gamma=(float, 1.0)), {}, "Mine's field gamma has the name of the flag --gamma"),
        (module(resume=(bool, True)), {}, "the flag --resume"),
        (module(K=(int, 1)), {}, "lower case"),
        (module(width=(int,)), {}, "field width needs a default"),
        (module(), {"encoder_sizes": [4]}, "for the built-in torso, which Mine replaces"),
        (dict, {}, "must be a flax.linen.Module"),
    ],
)
def test_a_broken_one_gets_one_sentence(network, settings, message, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "jaxrl.backend.program.Program.__init__", lambda *_: pytest.fail("compiled")
    )
    with pytest.raises(jaxrl.UserError, match=message):
        jaxrl.train(Counter(), network=network, run_dir=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_an_error_inside_it_keeps_its_traceback():
    with pytest.raises(ZeroDivisionError) as raised:
        jaxrl.make_train(Counter(), network=module(lambda self, obs: 1 / 0))
    assert raised.traceback[-1].path.name == "test_own_networks.py"


@pytest.mark.parametrize("algo", ["ppo-rnn", "pqn", "bc", "dt"])
def test_every_other_agent_takes_one(algo):
    config = default_config(algo, network=Noisy).override({"num_envs": 2, "num_steps": 8})
    check_own_code(config, MaskedBandit(), make_agent(config, MaskedBandit()))
    agent = make_agent(config, MaskedBandit(), Kernels())
    policy = jax.eval_shape(lambda: agent.init(jax.random.key(0), 2)).policy
    assert "torso" in policy.params.keys() & policy.collections["batch_stats"].keys()


@pytest.mark.slow
def test_a_dropout_rate_can_be_swept():
    class Dropping(nn.Module):
        rate: float = 0.0

        @nn.compact
        def __call__(self, obs, train):
            return nn.Dropout(self.rate, deterministic=not train)(nn.Dense(8)(obs))

    def first_loss(rate):
        small = {"num_envs": 4, "num_steps": 8, "num_minibatches": 1, "total_steps": 32}
        training = jaxrl.make_train(envs.make("CartPole-v1"), network=Dropping, rate=rate, **small)
        return training.step(training.init(jax.random.key(0)))[1]["value_loss"]

    swept = jax.jit(jax.vmap(first_loss))(np.float32([0.0, 0.5]))
    assert swept[1].item() == pytest.approx(jax.jit(lambda: first_loss(0.5))().item(), rel=1e-4)
    assert swept[0] != swept[1]
