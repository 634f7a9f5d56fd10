"""A2C, whole episodes and masks, and the reference's trainer for Pyre that they add up to."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from helpers import assert_same_run, logged, rewound

import envs
import jaxrl
from envs.pyre.curriculum import Stages
from envs.pyre.episodes import Evacuations
from envs.pyre.options import PyreOptions
from jaxrl.config.factory import make_agent
from jaxrl.config.methods import default_config
from jaxrl.config.presets import lay_over, preset_for
from jaxrl.core.distributions import Categorical
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.policy import init_policy
from jaxrl.parts.minibatches import real_first
from jaxrl.run.logging.tables import read_columns
from jaxrl.runners.compiled.vector_env import VectorEnv
from train import evaluate, trainer

SMALL = (
    "--env pyre --preset reference --history-length 1 --encoder-sizes 4 4 --max-steps 12 "
    "--num-steps 12 --update-every 3 --minibatch-size 16 --episodes 24 --eval-every 12 "
    "--kernels portable --checkpoint-interval 108 --num-seeds 2"
)


def test_the_loss_is_the_references():
    agent = make_agent(probes.configure("a2c", entropy_coef=0), probes.MaskedBandit(), Kernels())
    policy = Categorical(jnp.log(jnp.array([[1.0, 3, 100]])), jnp.array([[True, True, False]]))
    one = jnp.ones(1)
    samples = jaxrl.Batch(
        action=jnp.array([1]), log_prob=-one, advantage=2 * one, target=3 * one[None]
    )
    loss, metrics = agent.loss(None, jaxrl.Outputs(policy, one[None]), samples, None)
    assert loss == pytest.approx(-2 * np.log(0.75) + 0.5 * 0.5 * 2**2)
    assert metrics["entropy"] == pytest.approx(-0.25 * np.log(0.25) - 0.75 * np.log(0.75))


def test_a_million_draws_under_extreme_logits_are_all_legal():
    random = np.random.default_rng(0)
    extremes = np.float32([-3e38, -1e30, -1e9, 0, 1e9, 1e30, 3e38])
    logits, mask = random.choice(extremes, (1000, 41)), random.random((1000, 41)) < 0.1
    mask[np.arange(1000), random.integers(41, size=1000)] = True
    policy, rows = Categorical(logits, mask), np.arange(1000)
    noise = random.gumbel(size=(1000, 1, 41)).astype(np.float32)
    assert mask[rows, jax.jit(jax.vmap(policy.sample))(noise)].all()
    assert mask[rows, policy.mode()].all()


@pytest.mark.parametrize("legal_logit", [-1e30, 0, 1e30])
def test_a_single_legal_action_gives_finite_gradients(legal_logit):
    def loss(logits):
        policy = Categorical(logits, jnp.arange(3) == 1)
        return policy.log_prob(jnp.int32(1)) + policy.entropy()

    value, gradient = jax.value_and_grad(loss)(jnp.array([1e30, legal_logit, -1e30]))
    assert (value, gradient.tolist()) == (0, [0, 0, 0])


def test_minibatches_hold_the_real_steps_in_order_and_the_last_is_short():
    order, valid = jnp.array([[4, 0, 3, 1, 2], [0, 1, 2, 3, 4]]), jnp.array([1.0, 0, 1, 0, 1])
    assert real_first(order, valid, 2).tolist() == [
        [[4, 0], [2, 5], [5, 5]],
        [[0, 2], [4, 5], [5, 5]],
    ]


def test_padding_is_not_learnt_from_or_counted():
    """Three real steps and five of padding: 24 samples are two minibatches, not four."""
    settings = {"whole_episodes": True, "minibatch_size": 16, "learning_rate": 0.05, "gamma": 0.5}
    fitted, state, history = probes.fit(probes.Corridor(3, "terminated"), 150, "a2c", **settings)
    assert {(m["episodes"].item(), m["padding"].item()) for m in history} == {(8, 40)}
    assert state.agent.optimiser[1].count == 2 * 150
    values = fitted.agent.forward(state.agent.policy, jnp.arange(3)).value[:, 0]
    np.testing.assert_allclose(values, [1.75, 1.5, 1], atol=0.02)


def test_resetting_only_where_episodes_ended_gives_the_same_steps():
    def play(costly):
        env = probes.MaskedBandit()
        env.costly_reset = costly
        batch, key = VectorEnv(env, 40), jax.random.key(0)
        ended = jax.random.bernoulli(key, 0.3, (40,))
        return batch._replace_ended(
            batch.reset(key), ended, jax.random.split(key, 41)[1:], None, None
        )

    few, everywhere = jax.jit(lambda: (play(True), play(False)))()
    jax.tree.map(np.testing.assert_array_equal, few, everywhere)


def test_a2c_takes_the_task_from_a_preset_but_not_what_is_tuned_for_ppo():
    below = {"epochs": 9, "gamma": 0.5, "a2c": {"learning_rate": 1, "total_steps": 5, "seed": 2}}
    preset = lay_over(below, {"total_steps": 7, "learning_rate": 3})
    a2c, ppo = (preset_for(default_config(algo), preset) for algo in ("a2c", "ugtc"))
    assert a2c == {"gamma": 0.5, "learning_rate": 1, "total_steps": 7, "seed": 2}
    assert ppo == {"epochs": 9, "gamma": 0.5, "learning_rate": 3, "total_steps": 7}


def test_the_reference_preset_has_its_network_and_takes_its_flags(resolved):
    env, config = envs.make("pyre", preset="reference"), default_config("a2c")
    network = make_agent(config.override(preset_for(config, env.preset)), env, Kernels()).network
    shapes = jax.eval_shape(lambda: init_policy(network, jax.random.key(0), False))
    assert sum(x.size for x in jax.tree.leaves(shapes)) == 5_959_338

    words = "--env pyre --preset reference --episodes 41 --update-every 4 --eval-every 8"
    got = resolved(*words.split(), "--difficulty-schedule", "Easy, HARD", algo="a2c")
    assert (got["total_steps"], got["eval_interval"], got["epochs"]) == (44 * 200, 8 * 200, 3)
    assert got["difficulty_schedule"] == ("easy", "hard")
    assert resolved("--env", "pyre", "--estimator", "ugtc", algo="a2c")["estimator"] == "ugtc"
    for words, message in {"--episodes 9": "--total-steps", "--clip 1": "only to ppo"}.items():
        with pytest.raises(jaxrl.UserError, match=message):
            resolved("--env", "pyre", *words.split(), algo="a2c")


def test_gae_can_be_asked_for_by_its_name(resolved):
    got = resolved("--env", "pyre", "--estimator", "GAE", "--gae-lambda", "0.5", algo="ugtc")
    assert got["gae_lambda"] == 0.5
    assert "lambda_fast" not in got


def test_describe_only_prints_the_contract_and_trains_nothing(capsys):
    assert trainer.main(["--describe-only"], "a2c", "pyre", "") == {}
    assert "Discrete(41), masked" in capsys.readouterr().out


def test_stages_advance_on_enough_successes_and_replay_earlier_ones():
    stages = Stages(("easy", "hard"), PyreOptions(replay_frac=0.25))
    state, seen = stages.init()[0], []
    for won, played in ((300, 300), (90, 200), (400, 499), (1, 1), (600, 600)):
        index = np.arange(1200)
        totals = {"ended": index % 600 < played, "evacuated": index % 600 < won}
        totals["difficulty"] = 2 * (index // 600)
        state, frontier, *_ = stages.follow(state, totals, jnp.float32(0.9))
        seen.append(int(frontier))
    assert seen == [0, 0, 0, 2, 2]
    keys = jax.random.split(jax.random.key(0), 2000)
    tasks = jax.vmap(stages.choose, (0, None, None))(keys, state, None)[0]
    np.testing.assert_allclose(np.bincount(tasks) / 2000, [0.25, 0, 0.75], atol=0.03)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("pyre") / "run"
    trainer.main([*SMALL.split(), "--run-dir", str(path)], "a2c", "", "")
    return path


def test_every_episode_is_logged_and_the_logs_count_real_steps(run):
    summary = json.loads((run / "summary.json").read_text())
    for seed in ("7", "8"):
        rows = [row for row in logged(run, "episodes.csv") if row["seed"] == seed]
        assert [int(row["episode"]) for row in rows] == list(range(1, 25))
        assert [row["difficulty"] for row in rows] == ["easy"] * 12 + ["medium"] * 12
        recent = np.mean([float(row["reward"]) for row in rows[-20:]])
        assert float(rows[-1]["reward_mean_20"]) == pytest.approx(recent, abs=1e-4)
        steps = sum(int(row["steps"]) for row in rows)
        assert steps == int(rows[-1]["timesteps"]) == jaxrl.load(run, seed=int(seed)).timesteps
    assert summary["final_eval"] is not None
    assert min(int(row["timesteps"]) for row in logged(run)[-2:]) < 24 * 12
    figure = Evacuations().draw(read_columns(run / "episodes.csv"), [])
    assert [len(axes.patches) for axes in figure.axes] == [2, 2]


@pytest.mark.slow
def test_whole_episodes_resume_exactly(run, tmp_path):
    copy = rewound(run, tmp_path / "copy", 144)
    trainer.main(["--resume", str(copy)], "a2c", "", "")
    assert_same_run(copy, run)
    for log in ("episodes.csv", "curriculum.csv"):
        assert logged(copy, log) == logged(run, log)


def test_the_references_model_file_is_played(tmp_path):
    random, path = np.random.default_rng(0), tmp_path / "model.npz"
    shapes = {"1": (2 * 5782, 6), "2": (6, 5), "p": (5, 41), "v": (5, 1)}
    model = {f"w{name}": random.normal(size=shape) for name, shape in shapes.items()}
    model |= {f"b{name}": random.normal(size=shape[1]) for name, shape in shapes.items()}
    np.savez(path, **model, metadata_json=json.dumps({"observation_mode": "full"}))
    stored, policies, _ = evaluate._open(path)
    assert (stored["observation_mode"], stored["history_length"]) == ("full", 2)
    obs, mask = random.normal(size=(20, 2 * 5782)) / 100, random.random((20, 41)) < 0.5
    hidden = np.tanh(np.tanh(obs @ model["w1"] + model["b1"]) @ model["w2"] + model["b2"])
    best = np.where(mask, hidden @ model["wp"] + model["bp"], -np.inf).argmax(axis=1)
    assert (policies("auto")["model"].act(obs, mask=mask) == best).all()
    played = evaluate.main(
        [str(path), "--eval-difficulty", "easy", "--max-steps", "3", "--episodes", "2"]
    )
    assert played["env"] == "pyre (easy)"

    np.savez(path, **model | {"wp": np.zeros((5, 40))}, metadata_json="{}")
    with pytest.raises(jaxrl.UserError, match=r"wp has shape \(5, 40\), not \(5, 41\)"):
        evaluate.main([str(path)])
