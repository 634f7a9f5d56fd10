"""The public parts, and the built-in agents as programs that use nothing else."""

import ast
import inspect
import shutil
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import TINY, assert_same_run, rewound, slow_except
from probes import Counter, Cue, Lottery, OnHost, PatchLevels, Target

import jaxrl
from jaxrl import envs
from jaxrl.config.effects import agent_program
from jaxrl.parts.demonstrations import file
from jaxrl.run.storage.folder import saved_steps
from jaxrl.run.training import make_request
from jaxrl.support.references import resolve
from train import evaluate, record

AGENTS = ("PPO", "A2C", "PPG", "DQN", "PQN", "SAC", "TD3", "BC", "DT")
AGENTS += ("PLR", "DrAC", "PLRDrAC", "DCPG")
SPEC = jaxrl.Spec(jaxrl.Box(()), jaxrl.Discrete(2))


@pytest.mark.parametrize("name", AGENTS)
def test_an_agents_file_uses_only_public_names(name):
    path = Path(inspect.getfile(getattr(jaxrl, name)))
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        match node:
            case ast.Attribute(ast.Name("rl"), attribute):
                assert attribute in jaxrl.__all__
            case ast.ImportFrom(module):
                assert module in ("typing", "collections.abc")
            case ast.alias(imported):
                assert not imported.startswith("jaxrl.")


@pytest.mark.parametrize("name", slow_except({"PPO", "BC"}, AGENTS))
def test_a_copy_of_an_agents_file_is_the_same_program(name, tmp_path):
    copy = shutil.copy(inspect.getfile(getattr(jaxrl, name)), tmp_path / "mine.py")
    env = Target() if name in ("SAC", "TD3") else Lottery()
    env = PatchLevels() if name in ("PLR", "DrAC", "PLRDrAC") else env
    ours, theirs = (
        make_request(env, cls, {}).config for cls in (getattr(jaxrl, name), f"{copy}:{name}")
    )
    assert ours.values() == theirs.values()
    assert agent_program(ours, env) == agent_program(theirs, env)


def test_a_gradient_step_on_any_weights_by_hand():
    def loss(weight, batch, key):
        error = weight * batch.x - 1
        return error**2, {"error": error, "max_error": error, "per_row": error}

    batch, sgd = jaxrl.Batch(x=jnp.array([1.0, 3.0])), optax.identity()
    weight, _, metrics = jaxrl.gradient_step(
        None,
        loss,
        jnp.ones(()),
        sgd.init(0),
        batch,
        None,
        optimiser=sgd,
        rate=0.1,
        largest=["max_error"],
    )
    assert weight == pytest.approx(1 - 0.1 * 6)
    assert metrics.pop("per_row").tolist() == [0, 2]
    assert metrics == {"loss": 2, "error": 1, "max_error": 2, "grad_norm": 6}


def test_a_gradient_step_on_sequences_leaves_out_their_padding_and_averages_any_name():
    def loss(weight, batch, key):
        return weight * batch.x, {"max_x": batch.x, "row": batch.row}

    x, sgd = jnp.array([[1.0, 2.0], [3.0, 100.0]]), optax.identity()
    batch = jaxrl.Batch(x=x, weight=1.0 * (x < 100), row=jnp.full((2, 2), 7))
    weight, _, metrics = jaxrl.gradient_step(
        None, loss, jnp.ones(()), sgd.init(0), batch, None, optimiser=sgd, rate=1
    )
    assert (weight, metrics["max_x"], metrics["row"]) == pytest.approx((-1, 2, 7))


@pytest.mark.parametrize("misshapen", [jnp.transpose, lambda x: x[1:], lambda x: x[0], jnp.sum])
def test_fit_refuses_a_column_that_would_be_paired_with_the_wrong_steps(misshapen):
    class Mine(jaxrl.PQN):
        def update(self, state, rollout, key):
            data = jaxrl.Batch.of(rollout, target=misshapen(rollout.reward))
            return jaxrl.fit(self, self.loss, state, data, key, rate=0.1)

    with pytest.raises(jaxrl.UserError, match=r"same \[time, environment\] axes. target has"):
        jaxrl.make_train(Counter(), Mine, num_envs=8, num_steps=4)


def test_a_reward_scale_takes_one_discount_for_all_steps():
    reward, scale = jnp.arange(6.0).reshape(3, 2), jaxrl.RewardScale.start(2)
    rest = reward < 0, jnp.ones((3, 2))
    for apply in (scale.apply, scale.apply_by_step):
        by_step = apply(reward, jnp.full((3, 2), 0.5), *rest)[1]
        np.testing.assert_allclose(apply(reward, 0.5, *rest)[1], by_step)


def played(replay, ends):
    """One environment, whose observation and extra column are the time. 2 is a time limit."""
    state = replay.init(1)
    for t, end in enumerate(ends):
        now, flags = np.float32([t]), (np.array([end == 1]), np.array([end == 2]))
        step = jaxrl.Step(None, now, *flags, now + 0.5, None, None)
        state = replay.add(state, now, None, np.zeros(1, np.int32), step, 0.9, stamp=10 * now)
    return state


def test_a_replay_draws_windows_with_their_extra_columns_and_marks_where_they_break():
    replay = jaxrl.Replay(SPEC, 16, extras={"stamp": np.float32(0)})
    windows = replay.sample(played(replay, [0, 1, 0, 2, 0]), jax.random.key(0), 5, length=3)
    real = np.array(windows.weight, bool)
    assert [row[mask].tolist() for row, mask in zip(windows.obs, real, strict=True)] == [
        *([0, 1, 2], [1, 2, 3], [2, 3], [3, 4], [4])
    ]
    np.testing.assert_array_equal(windows.stamp[real], 10 * windows.obs[real])
    assert set(windows.obs[real & windows.first].tolist()) == {0, 2, 4}


def test_demonstrations_fill_a_replay_and_a_time_limit_is_no_true_end(tmp_path):
    (env := Lottery()).spec = SPEC
    episodes = [
        file.Episode(np.float32(obs), None, np.ones(3, int), np.float32(obs), truncated=cut)
        for obs, cut in (([1, 2, 3], True), ([4, 5, 6], False))
    ]
    file.write(tmp_path / "data.zip", env, episodes)
    replay = jaxrl.Replay(SPEC, 16)
    state = replay.fill(replay.init(1), tmp_path / "data.zip", 0.5)
    batch = replay.sample(state, jax.random.key(0), 5)
    assert batch.obs.tolist() == batch.reward.tolist() == [1, 2, 4, 5, 6]
    assert batch.discount.tolist() == [0.5, 0.5, 0.5, 0.5, 0]
    assert batch.next_obs[:4].tolist() == [2, 3, 5, 6]
    with pytest.raises(jaxrl.UserError, match="needs a replay of 6 steps"):
        (small := jaxrl.Replay(SPEC, 4)).fill(small.init(1), tmp_path / "data.zip", 0.5)


class Warm(nn.GRUCell):
    @nn.nowrap
    def initialize_carry(self, rng, input_shape):
        return jnp.full((*input_shape[:-1], self.features), 0.25)


@pytest.mark.parametrize(("algo", "cell"), [("a2c", Warm), ("pqn", nn.LSTMCell)])
@pytest.mark.slow
def test_a_flax_cell_learns_what_needs_a_memory(algo, cell):
    small = {"num_envs": 16, "num_steps": 6, "head_sizes": (), "learning_rate": 0.03}
    training = jaxrl.make_train(Cue(), algo, memory=cell(8), total_steps=9600, **small)
    state, _ = jax.jit(training.run)(jax.random.key(0))
    policy = training.policy(state)
    memory, act = policy.initial_memory(2), jax.jit(policy.pure_act_with_memory)
    for obs in ([1, 2], [0, 0], [0, 0]):
        action, memory = act(jnp.array(obs), memory)
    assert action.tolist() == [0, 1]


class Contrary(jaxrl.PPO):
    """It plays the action that its extra state holds, which an update sets to 0."""

    def init_extra(self, key):
        return jnp.int32(1)

    def batch(self, state, rollout):
        state, batch, metrics = super().batch(state, rollout)
        return state._replace(extra=jnp.int32(0)), batch._replace(twice=2 * batch.reward), metrics

    def loss(self, policy, outputs, batch, key):
        loss, metrics = super().loss(policy, outputs, batch, key)
        guess = nn.Dense(1)(batch.twice[:, None])[:, 0]
        return loss + guess**2, metrics

    def play(self, state, obs, mask, key, memory):
        return jnp.full(len(obs), state.extra), memory


@pytest.mark.parametrize("env", [Counter(), OnHost(Counter())], ids=["jax", "host"])
@pytest.mark.slow
def test_evaluation_and_load_play_the_agent(env, tmp_path):
    summary = jaxrl.train(env, Contrary, run_dir=(run := tmp_path / "run"), num_seeds=2, **TINY)
    assert summary["final_eval"] == 0  # Its network has learnt to earn 6.
    policy = jaxrl.load(run, seed=2)
    assert policy.act(3) == jax.jit(policy.pure_act)(3) == 0
    assert "loss" in policy.state.policy.params
    assert evaluate.main([str(run), "--env", "probes:Counter", "--episodes", "2"])["mean"] == 0


EXAMPLES = Path(__file__).parents[1] / "examples"
LEARNING = {
    "c51.py:C51": ("CartPole-v1", {}, {"total_steps": 50_000}, 400),
    "rnd.py:RND": ("DeepSea-bsuite", {"size": 14}, {"total_steps": 400_000}, 0.9),
    "td3_bc.py:TD3BC": ("Pendulum-v1", {}, {"total_steps": 15_000}, -300),
    "gru": ("MemoryChain-bsuite", {}, {"total_steps": 100_000, "memory": nn.GRUCell(32)}, 0.9),
}


@pytest.mark.slow
@pytest.mark.usefixtures("optimised")
@pytest.mark.parametrize("name", LEARNING)
def test_an_example_learns_its_task_resumes_exactly_and_loads(name, tmp_path):
    task, options, settings, least = LEARNING[name]
    algo = "ppo" if name == "gru" else resolve(f"{EXAMPLES / name}")
    env, whole = envs.make(task, **options), tmp_path / "whole"
    if "td3" in name:
        small = {"head_sizes": (64, 64), "learning_rate": 1e-3}
        jaxrl.train(env, "sac", run_dir=tmp_path / "teacher", total_steps=12_000, **small)
        words = "--policy", tmp_path / "teacher", "--actions", "greedy", "--episodes", 40
        record.main(list(map(str, (tmp_path / "data.zip", *words))))
        settings = settings | small | {"data": str(tmp_path / "data.zip")}
    half = settings["total_steps"] // 2
    summary = jaxrl.train(env, algo, run_dir=whole, checkpoint_interval=half, **settings)
    assert summary["final_eval"] > least

    first = saved_steps(whole / "checkpoints" / "seed-1")[0]
    jaxrl.train(env, algo, resume=rewound(whole, tmp_path / "cut", first))
    assert_same_run(tmp_path / "cut", whole)
    assert jaxrl.load(whole).timesteps == summary["total_timesteps"]
