import jax
import numpy as np
import pytest
from helpers import TINY, assert_same_run, logged, rewound, slow
from probes import KINDS, Corridor, Cue, configure

import jaxrl
from jaxrl.config.factory import make_agent
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.lstm import LSTM
from jaxrl.networks.policy import apply_network, init_policy

SMALL = TINY | {"lstm_size": 8, "sequence_length": 8}


def test_one_step_by_hand():
    """All gates are a half and the candidate is tanh(1), from a cell that holds 2."""
    params = {"kernel": np.array([[0, 0, 1.0, 0]]), "bias": np.zeros(4)}
    params["recurrent_kernel"] = np.zeros((1, 4))
    inputs = np.ones((1, 1)), np.array([[[0.3], [2.0]]]), None
    output, memory = LSTM(Kernels()).apply({"params": params}, *inputs)
    cell = 1 + np.tanh(1) / 2
    np.testing.assert_allclose(memory.ravel(), [np.tanh(cell) / 2, cell], rtol=1e-6)
    assert output[0, 0] == memory[0, 0, 0]


def test_an_episode_reaches_its_own_later_steps_and_nothing_else():
    network = make_agent(configure("ppo-rnn", separate_lstms=True), Cue(), Kernels()).network
    obs, ended = np.zeros(12, np.int32), np.arange(12) == 2

    @jax.jit
    def outputs(obs):
        state = init_policy(network, jax.random.key(0), False)
        policy, value, *_ = apply_network(
            network, state, obs, None, network.initial_memory(2), ended
        )
        return policy.logits, value

    for before, after in zip(outputs(obs), outputs(np.where(np.arange(12), obs, 1)), strict=True):
        assert (before != after).any(axis=1).tolist() == [True] * 3 + [False] * 9


@pytest.mark.parametrize(("kind", "algo"), [("jax", "ugtc-rnn"), slow("host", "ppo-rnn")])
def test_the_update_replays_what_acting_saw(tmp_path, kind, algo):
    """With a rate of 0 the ratio stays 1, across rollouts, sequences and episodes."""
    env, still = KINDS[kind](Corridor(5, "truncated")), {"learning_rate": 0, "clip": 1e-6}
    jaxrl.train(env, algo, run_dir=tmp_path, **SMALL | still | {"eval_episodes": 0})
    assert {float(row["clip_fraction"]) for row in logged(tmp_path)} == {0}


@pytest.mark.parametrize(("kind", "overlap"), [("jax", False), ("host", True)])
@pytest.mark.slow
def test_memory_solves_what_feed_forward_cannot_and_resumes_exactly(tmp_path, kind, overlap):
    env = KINDS[kind](Cue())
    settings = SMALL | {"total_steps": 3840, "checkpoint_interval": 1280, "eval_interval": 0}
    settings |= {"learning_rate": 0.02, "eval_episodes": 64, "overlap": overlap}
    summary = jaxrl.train(env, "ppo-rnn", run_dir=tmp_path / "whole", **settings)
    assert (summary["algo"], summary["final_eval"]) == ("ppo-rnn", 1)
    jaxrl.train(env, resume=rewound(tmp_path / "whole", tmp_path / "cut", 1280))
    assert_same_run(tmp_path / "whole", tmp_path / "cut")
    with pytest.raises(jaxrl.UserError, match="player"):
        jaxrl.load(tmp_path / "whole").act(0)
    if kind == "jax":
        del settings["lstm_size"], settings["sequence_length"]
        assert jaxrl.train(env, run_dir=tmp_path / "plain", **settings)["final_eval"] < 0.7


@pytest.mark.parametrize(
    ("words", "algo", "message"),
    [
        ("--recurrent", "dqn", "recurrent is for PPO"),
        ("--recurrent --sequence-length 7", "ppo", "does not divide num_steps"),
        (
            "--recurrent --minibatch-size 100 --sequence-length 8",
            "ppo",
            "no whole number of sequences",
        ),
    ],
)
def test_refusals(resolved, words, algo, message):
    with pytest.raises(jaxrl.UserError, match=message):
        resolved("--env", "CartPole-v1", *words.split(), algo=algo)
