import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from helpers import assert_same_run, final_state, rewound, slow
from probes import trainer_for

import envs
import jaxrl
from jaxrl import Batch, Box, Discrete, Replay, Spec, Step
from jaxrl.config.factory import make_agent
from jaxrl.core.recent import Recent
from jaxrl.kernels.paths import Kernels
from jaxrl.parts import exploration, priorities

SMALL = {"num_envs": 4, "num_steps": 8, "head_sizes": [], "batch_size": 8, "learning_starts": 0}
SMALL |= {"replay_size": 64, "target_interval": 4, "prioritised": True, "boost_after": 1}
RUN = SMALL | {
    "total_steps": 192,
    "log_interval": 64,
    "checkpoint_interval": 64,
    "eval_episodes": 0,
}


def filled(ring, rewards, ends, discount=0.5):
    """Frame f of environment e is (e, f). `ends` is 0, 1 for a true end or 2 for a time limit.

    Also what a plain reading says that each step's record is, by its environment and frame.
    """
    steps, count = ends.shape
    add, replay, expected = (
        jax.jit(ring.add),
        dataclasses.replace(ring, size=ring.size * count).init(count),
        {},
    )
    stacks, made, episodes = (
        [[0] * ring.frame_stack for _ in range(count)],
        0,
        [[] for _ in range(count)],
    )

    def image(stacks):
        rows = [
            [value for frame in stack for value in (env, frame)] for env, stack in enumerate(stacks)
        ]
        return np.uint8(rows)[:, None, None]

    for t in range(steps):
        final = [[*stack[1:], made + 1] for stack in stacks]
        step = Step(None, rewards[t], ends[t] == 1, ends[t] == 2, image(final), None, None)
        step = step._replace(discount=np.full(count, discount, np.float32))
        replay = add(replay, image(stacks), None, np.full(count, t), step, 1.0)
        for env, episode in enumerate(episodes):
            episode.append((t, stacks[env], rewards[t, env]))
            while episode and (ends[t, env] or len(episode) == ring.n_step):
                total = sum(discount**j * reward for j, (*_, reward) in enumerate(episode))
                weight = discount ** len(episode) * (ends[t, env] != 1)
                action, stack, _ = episode.pop(0)
                expected[env, action] = stack, total, weight, final[env]
        made += 2
        stacks = [
            [made] * ring.frame_stack if end else s for end, s in zip(ends[t], final, strict=True)
        ]
    np.testing.assert_array_equal(replay.block_sums, priorities.block_sums(replay.priority))
    indices = np.flatnonzero(replay.priority)
    return jax.device_get(jax.jit(ring.read)(replay, indices)), indices // replay.slots, expected


def ring_of(slots, n_step, stack):
    return Replay(
        Spec(Box((1, 1, 2 * stack), "uint8"), Discrete(2)), slots, n_step, frame_stack=stack
    )


@pytest.mark.parametrize(
    ("end", "discounts"), [(1, [1 / 8, 1 / 8, 0, 0, 0]), (2, [1 / 8] * 3 + [1 / 4, 1 / 2])]
)
def test_the_references_vector_of_three_step_returns(end, discounts):
    rewards, ends = np.float32([[1], [2], [3], [4], [5]]), np.array([[0], [0], [0], [0], [end]])
    records, *_ = filled(ring_of(12, 3, 1), rewards, ends)
    assert records.reward.tolist() == [2.75, 4.5, 6.25, 6.5, 5]
    assert records.discount.tolist() == discounts
    following = (records.next_obs[:, 0, 0, 1] + 1) // 2
    assert (
        following[records.discount > 0].tolist() == [3, 4, 5, 5, 5][: np.count_nonzero(discounts)]
    )


@pytest.mark.parametrize(
    ("slots", "n_step", "stack", "steps"),
    [(9, 3, 4, 50), (23, 3, 4, 61), (7, 1, 1, 30), (90, 5, 2, 40)],
)
def test_no_record_crosses_an_end_the_write_head_or_two_environments(slots, n_step, stack, steps):
    random = np.random.default_rng(slots)
    ends = random.choice(3, (steps, 40), p=[0.7, 0.15, 0.15])
    rewards = np.float32(random.integers(-9, 9, ends.shape))
    records, owners, expected = filled(ring_of(slots, n_step, stack), rewards, ends)
    for env, obs, action, reward, discount, following in zip(
        owners,
        records.obs,
        records.action,
        records.reward,
        records.discount,
        records.next_obs,
        strict=True,
    ):
        frames, total, weight, final = expected[env, action]
        assert (obs[0, 0, 1::2].tolist(), reward, discount) == (frames, total, weight)
        assert {*obs[0, 0, ::2], *following[0, 0, ::2]} == {env}
        assert not weight or following[0, 0, 1::2].tolist() == final
    assert len(set(zip(owners, records.action, strict=True))) == len(owners) >= 40
    if slots > 2 * steps:
        assert len(owners) == len(expected)


def test_draws_follow_priorities_and_never_pick_a_zero():
    priority = np.zeros(3000, np.float32)
    priority[[0, 31, 32, 1500, 2998]] = 1, 2, 3, 4, 10
    shares = np.random.default_rng(0).random((4000, 7), np.float32)
    shares[:2] = [[0], [1]]
    indices, probability = jax.jit(jax.vmap(priorities.draw, (None, 0)))(priority, shares)
    np.testing.assert_allclose(
        np.bincount(indices.ravel(), minlength=3000) / indices.size, priority / 20, rtol=0.05
    )
    np.testing.assert_allclose(probability, priority[indices] / 20, rtol=1e-6)
    assert (indices[:, 4:] == 2998).all()


def test_new_priorities_keep_their_blocks_sums_up_to_date():
    ring = ring_of(140, 1, 1)
    replay = ring.reprioritise(ring.init(2), jnp.array([0, 31, 69, 102]), jnp.arange(1.0, 5))
    np.testing.assert_allclose(replay.block_sums, [[3, 0, 3], [0, 4, 0]], atol=1e-4)
    indices, chances = priorities.draw(replay.priority, jnp.full(10, 0.5), replay.block_sums)
    assert indices.tolist() == [0] + [31] * 2 + [69] * 3 + [102] * 4
    assert chances[-1] == pytest.approx(0.4, rel=1e-4)


def test_weights_and_priorities_match_a_hand_case():
    weights = priorities.importance_weights(jnp.array([1, 4, 16]) / 21, 0.5)
    np.testing.assert_allclose(weights, [1, 0.5, 0.25], rtol=1e-6)
    np.testing.assert_allclose(
        priorities.from_errors(jnp.array([-32.0, 0]), 0.6), [8, 1e-3], rtol=1e-5
    )


@pytest.mark.parametrize(
    ("double", "expected"), [(True, [1 + 0.5 * 10, 500]), (False, [1 + 0.5 * 30, 500])]
)
def test_targets_choose_among_legal_actions_and_are_limited(double, expected):
    env = probes.MaskedBandit()
    config = probes.configure("dqn", double=double, dueling=False, value_limit=500)
    agent = make_agent(config, env, Kernels())
    state = jax.tree.map(
        lambda x: np.zeros(x.shape, x.dtype),
        jax.eval_shape(lambda: agent.init(jax.random.key(0), 1)),
    )
    state.policy.params["policy"]["output"]["bias"][:] = 2, 1, 99
    state.target["policy"]["output"]["bias"][:] = 10, 30, 99
    obs, mask = (
        {"noise": np.zeros((2, 2)), "flag": np.zeros(2, int)},
        np.array([[True, True, False]] * 2),
    )
    records = Batch(
        reward=np.array([1.0, 9000]), discount=np.array([0.5, 0.5]), next_obs=obs, next_mask=mask
    )
    assert jax.jit(agent.targets)(state, records).tolist() == expected


def test_exploration_follows_the_references_schedule_and_boost():
    schedule = jaxrl.EpsilonSchedule(1.0, 0.08, None, 8000.0)
    assert schedule(6273) == pytest.approx(0.5, abs=1e-4)
    assert schedule.boosted(10**6) == int(-8000 * np.log(0.05 / 0.92))
    assert jaxrl.EpsilonSchedule(1.0, 0.2, 100)(50) == pytest.approx(0.6)
    watch, stall, boosts = jax.jit(exploration.Stall.watch), exploration.Stall.start(), []
    for mean in (5, 5, 4, 4, 4, 99, 0):
        stall, boost = watch(stall, np.ones((2, 5), bool), np.full((2, 5), mean), 25)
        boosts.append(bool(boost))
    assert boosts == [False] * 4 + [True, False, False]


def test_recent_keeps_the_last_episodes_in_order():
    recent = Recent.none(3, 1).add(np.array([[True, False]]), np.array([[1, 9]]))
    assert recent.means(3) == 1
    recent = recent.add(
        np.array([[True, True], [False, True], [True, False]]), np.arange(6).reshape(3, 2)
    )
    assert (recent.values[:, 0].tolist(), recent.means(2)) == ([1, 3, 4], 3.5)


@pytest.mark.parametrize(
    ("kind", "env", "expected"),
    [
        ("jax", probes.Corridor(3, "terminated", discount=0.5), 1.75),
        ("host", probes.Corridor(2, "truncated", blind=True), 4),
    ],
)
@pytest.mark.slow
def test_values_use_each_records_discount_and_bootstrap_at_time_limits(kind, env, expected):
    settings = SMALL | {"gamma": 0.75, "learning_rate": 0.1}
    trainer, state, _ = probes.fit(probes.KINDS[kind](env), 50, "dqn", **settings)
    values = trainer.agent.forward(state.agent.policy, jnp.zeros(1, int)).policy.logits
    np.testing.assert_allclose(values, expected, atol=0.05)


def test_masks_hold_while_exploring_and_the_best_legal_arm_is_learnt():
    trainer, state, history = probes.fit(
        probes.MaskedBandit(), 30, "dqn", **SMALL, obs_norm=True, learning_rate=0.05
    )
    assert state.replay.reward.min() >= 0
    assert history[0]["return_sum"] > 0
    policy, obs = (
        jaxrl.Policy(trainer.agent.network, state.agent.policy),
        {"noise": [50, 50], "flag": 1},
    )
    assert [policy.act(obs, mask=mask) for mask in ([1, 1, 1], [1, 1, 0])] == [2, 1]


class Film(jaxrl.JaxEnv):
    """Frames of Slither's size, under a curriculum, since that adds a choice of whole states."""

    spec, frame_stack = Spec(Box((128, 128, 12), "uint8"), Discrete(3)), 4
    num_tasks, curriculum = 10, probes.Ladder.curriculum

    def reset(self, key):
        return jnp.uint8(0), jnp.zeros((128, 128, 12), jnp.uint8)

    def step(self, key, t, action):
        obs = jnp.full((128, 128, 12), t)
        return t + 1, jaxrl.Outcome(obs, 1.0, action == 2, t > 9, episode_stats={"laps": t})


@pytest.mark.usefixtures("compiled_on_use")
@pytest.mark.parametrize("seeds", [1, slow(2)])
def test_an_update_never_copies_the_replay(seeds):
    settings = SMALL | {"conv_channels": [1], "conv_sizes": [8], "conv_strides": [60]}
    config = probes.configure("dqn", **settings | {"replay_size": 100_000, "num_seeds": seeds})
    needed = trainer_for(config, Film(), Kernels("portable")).programs[-1].memory_bytes()
    assert 1 < needed / (seeds * 100_000 * 3 * 128**2) < 1.01


@pytest.mark.usefixtures("compiled_on_use")
@pytest.mark.parametrize("kind", probes.KINDS.values(), ids=probes.KINDS)
@pytest.mark.skipif(jax.__version_info__ < (0, 11), reason="its XLA copies a column of integers")
@pytest.mark.slow
def test_no_column_of_a_single_ring_is_copied(kind):
    config = probes.configure("dqn", **SMALL | {"replay_size": 99_991, "num_envs": 1, "n_step": 1})
    programs = trainer_for(config, kind(probes.Counter()), Kernels()).programs
    learns = [p for p in programs if p.name == "observe"] or programs[-1:]
    assert "99991]" in (text := learns[0].wait().as_text())
    assert not re.findall(r"\w+\[\S*99991\S* copy\(", text)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("dqn") / "run"
    jaxrl.train(envs.make("CartPole-v1"), "dqn", run_dir=path, **RUN | {"num_seeds": 2})
    return path


def same_learning(run, other):
    for path in (run, other):
        (path / "evals.csv").touch()
    assert_same_run(run, other)


@pytest.mark.slow
def test_a_resume_is_exact_with_its_replay_and_says_so_without(run, tmp_path, capsys):
    env, copy = envs.make("CartPole-v1"), rewound(run, tmp_path / "copy", 64)
    jaxrl.train(env, "dqn", resume=copy)
    same_learning(copy, run)

    copy = rewound(run, tmp_path / "damaged", 128)
    (replay,) = copy.glob("checkpoints/*/replay-128.zip")
    for each in replay.parent.glob("replay-*.zip"):
        each.write_bytes(each.read_bytes()[:-100])
    with pytest.raises(jaxrl.UserError, match=r"replay-128\.zip is damaged"):
        jaxrl.train(env, "dqn", resume=copy)
    replay.unlink()
    assert jaxrl.train(env, "dqn", resume=copy, save_replay="exit")["total_timesteps"] == 192
    assert "No replay was saved" in capsys.readouterr().err


@pytest.mark.slow
def test_a_host_environment_resumes_exactly(tmp_path):
    env = envs.make("gymnasium/CartPole-v1")
    jaxrl.train(env, "dqn", run_dir=tmp_path / "run", **RUN)
    jaxrl.train(env, "dqn", resume=rewound(tmp_path / "run", tmp_path / "copy", 64))
    same_learning(tmp_path / "copy", tmp_path / "run")


@pytest.mark.slow
def test_init_from_takes_what_fits_and_the_optimiser_only_if_all_does(run, tmp_path, capsys):
    env, (parent,) = envs.make("CartPole-v1"), final_state(run)
    frozen = RUN | {
        "num_seeds": 2,
        "init_from": str(run),
        "learning_rate": 0,
        "save_replay": "exit",
    }
    summary = jaxrl.train(env, "dqn", run_dir=tmp_path / "whole", **frozen)
    assert (summary["parent"]["run"], summary["parent"]["step"]) == (str(run), 192)
    assert re.search("4 of the policy's 4 tensors, and .*optimiser", capsys.readouterr().err)
    (child,), kernel = final_state(tmp_path / "whole"), "agent:policy:params:policy:output:kernel"
    np.testing.assert_array_equal(child[kernel], parent[kernel])
    assert (child["agent:optimiser:1:count"] == 2 * parent["agent:optimiser:1:count"]).all()
    assert [path.name for path in (tmp_path / "whole").glob("*/*/replay*")] == ["replay-192.zip"]

    settings = {"num_envs": 4, "num_steps": 8, "total_steps": 32, "eval_episodes": 0, "seed": 2}
    settings |= {"init_from": str(run), "learning_rate": 0, "head_sizes": [4]}
    jaxrl.train(env, "a2c", run_dir=tmp_path / "part", **settings)
    said = capsys.readouterr().err
    assert "4 of the policy's 8 tensors" in said
    assert re.search("Started afresh: .*optimiser", said)
    assert "Started afresh: policy:hidden_0:bias, policy:hidden_0:kernel, value_0" in said
    np.testing.assert_array_equal(final_state(tmp_path / "part")[0][kernel], parent[kernel][1])


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("Pendulum-v1", {}, "DQN needs discrete actions"),
        ("CartPole-v1", {"init_from": "nowhere"}, "nowhere is not a run folder"),
        ("CartPole-v1", {"replay_size": 64}, "need at least 80"),
        ("CartPole-v1", {"train_interval": 7}, "does not divide num_steps"),
        ("CartPole-v1", {"estimator": "ugtc"}, "takes no estimator"),
        ("slither", {"replay_size": 10**9}, r"the replay \(lower replay_size\)"),
        ("slither", {"conv_sizes": [8, 4, 9, 3]}, "Convolution 3 is 9 x 9, and only 6 x 6"),
    ],
)
def test_what_cannot_work_is_refused_before_a_folder_is_made(name, settings, message, tmp_path):
    with pytest.raises(jaxrl.UserError, match=message):
        jaxrl.train(envs.make(name), "dqn", run_dir=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()
