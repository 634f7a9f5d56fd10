"""PLR, DrAC and DCPG: their formulas by hand, and toy tasks that need them."""

import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from helpers import TINY, assert_same_run, rewound
from probes import Counter, Locks, Patch, PatchLevels

import jaxrl
from jaxrl import envs
from jaxrl.agents.plr import Levels
from jaxrl.config.factory import make_agent
from jaxrl.parts.augmentations import AUGMENTATIONS

KEY = jax.random.key(0)


class Three(Locks):
    num_tasks = 3


def plr(env=None, **settings):
    return make_agent(probes.configure("plr", **settings), env or Three())


def test_plrs_chances_by_hand():
    agent = plr(score_temperature=0.5, staleness_coef=0.25)
    levels = Levels(jnp.array([[0.2, 0.9, 0.5]]), jnp.array([[4, 10, 8]]), 10, None)
    by_rank = np.array([1 / 9, 1, 1 / 4]) / (1 + 1 / 4 + 1 / 9)
    expected = 0.75 * by_rank + 0.25 * np.array([6, 0, 2]) / 8
    np.testing.assert_allclose(agent.chances(levels)[0], expected, rtol=1e-6)
    unscored = levels._replace(score=jnp.array([[-1, 0.9, -1]]))
    assert agent.chances(unscored).tolist() == [[0.5, 0, 0.5]]
    state = agent.init(KEY, 8)._replace(extra=levels)
    drawn = agent.choose_tasks(state, KEY, 20_000)
    np.testing.assert_allclose(np.bincount(drawn) / 20_000, expected, atol=0.01)


def test_plr_scores_a_level_by_its_latest_episode_and_a_cut_one_by_its_part():
    agent = plr(num_envs=2, num_steps=4, gamma=0)  # An advantage is then the reward.
    state = agent.init(KEY, 2)

    def scored(state, task, ended, reward):
        columns = {"task": task, "terminated": np.bool(ended), "reward": np.float32(reward)}
        rollout = agent.blank_rollout(state, agent.act)._replace(valid=jnp.ones((4, 2)))
        return agent.estimate(
            state, rollout._replace(**{k: jnp.array(x).T for k, x in columns.items()})
        )[0]

    task, ended = [[0, 0, 1, 1], [0, 0, 0, 1]], [[0, 1, 0, 0], [0, 0, 1, 0]]
    state = scored(state, task, ended, [[9, 9, 2, 2], [1, -2, 6, -5]])
    assert state.extra.score.tolist() == [[3, 5, -1]]
    assert (state.extra.drawn_at.tolist(), state.extra.draws) == ([[2, 4, 0]], 4)
    task, ended = [[1, 2, 2, 2], [1, 1, 2, 2]], [[1, 0, 0, 0], [0, 1, 0, 0]]
    state = scored(state, task, ended, [[7, 0, 0, 0], [1, 3, 4, 4]])
    assert state.extra.score.tolist() == [[3, 2, 4]]
    assert (state.extra.drawn_at.tolist(), state.extra.draws) == ([[2, 4, 6]], 6)


def test_plr_seeks_the_level_that_is_still_being_learnt():
    settings = {"num_envs": 16, "num_steps": 6, "learning_rate": 0.02, "entropy_coef": 0}
    history = probes.fit(Locks(), 80, "plr", **settings)[2]
    share = [np.divide(*row["stat_totals"]["on_lock"]) for row in history]
    assert share[0] < 0.3
    assert np.mean(share[3:12]) > 0.7
    assert history[-1]["top_level_score"] < 0.25 * history[3]["top_level_score"]


@pytest.mark.slow
def test_plr_keeps_each_members_levels_apart():
    class Unpaid(Locks):
        def step(self, key, state, action):
            state, outcome = super().step(key, state, action)
            return state, outcome._replace(reward=100.0 * (state[0] == 2))

    env = envs.mix([Locks(), Unpaid()])
    trainer, state, _ = probes.fit(env, 6, "plr", num_envs=32, num_steps=6, learning_rate=0)
    drawn = trainer.agent.choose_tasks(state.agent, KEY, 640).reshape(-1, 2)
    assert [np.bincount(own).argmax() for own in drawn.T] == [5, 2]


ON_PATCHES = {"conv_channels": [8], "conv_sizes": [1], "conv_strides": [1], "image_features": 0}
ON_PATCHES |= {"sparse_images": False, "kernels": "portable"}


def test_dracs_loss_by_hand():
    class Dark(jaxrl.DrAC):
        def augment(self, obs, key):
            return 0 * obs

    config = probes.configure(Dark, drac_coef=0.3, **ON_PATCHES)
    agent = make_agent(config, Patch())
    policy = agent.init_policy(KEY)  # With no biases, a black frame has even odds and no value.
    outputs = jaxrl.Outputs(jaxrl.Categorical(jnp.log(jnp.array([[0.8, 0.2]]))), jnp.array([[2.0]]))
    one = jnp.ones(1)
    batch = jaxrl.Batch(obs=Patch().reset(KEY)[1][None], action=jnp.zeros(1, int), log_prob=-one)
    batch = batch._replace(advantage=one, target=one[:, None])

    def added(outputs):
        ppo = jaxrl.PPO.loss(agent, policy, outputs, batch, KEY)[0]
        return (agent.loss(policy, outputs, batch, KEY)[0] - ppo).sum()

    assert added(outputs) == pytest.approx(0.3 * (np.log(2) + 0.5 * 2**2), rel=1e-5)
    for gradient in jax.tree.leaves(jax.grad(added)(outputs)):  # None through the clean frame.
        np.testing.assert_allclose(gradient, 0, atol=1e-6)


@pytest.mark.slow
def test_drac_ignores_a_shift_that_misleads_ppo(tmp_path):
    settings = {"num_envs": 32, "num_steps": 4, "total_steps": 25_600, "num_minibatches": 1}
    settings |= {"head_sizes": [], "learning_rate": 0.01, "eval_levels": "both", **ON_PATCHES}
    ppo, drac = (
        jaxrl.train(Patch(), algo, run_dir=tmp_path / algo, **settings) for algo in ("ppo", "drac")
    )
    assert (ppo["final_train_eval"], ppo["final_eval"]) == (1, 0)
    assert (drac["final_train_eval"], drac["final_eval"]) == (1, 1)


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_an_augmentation_changes_only_images_and_keeps_their_type(name):
    frames = jax.random.randint(KEY, (16, 16, 6), 0, 256).astype(jnp.uint8)
    obs = {"image": jnp.stack([frames] * 8), "other": jnp.ones((8, 3))}
    changed = jax.jit(jaxrl.augment_images, static_argnums=0)(name, obs, KEY)
    assert changed["other"].tolist() == obs["other"].tolist()
    assert (changed["image"].shape, changed["image"].dtype) == ((8, 16, 16, 6), np.uint8)
    assert (changed["image"] != obs["image"]).any()
    assert (len(np.unique(changed["image"], axis=0)) > 1) == (name != "grey")


def test_a_crop_shifts_by_up_to_12_pixels_and_repeats_the_edge():
    ramp = jnp.broadcast_to(jnp.arange(64, dtype=jnp.uint8)[:, None], (512, 64, 64, 1))
    rows = np.asarray(jaxrl.augment_images("crop", ramp, KEY)[:, 0, :, 0], int)
    shifts = rows[:, 32] - 32
    assert set(shifts) == set(range(-12, 13))
    np.testing.assert_array_equal(rows, np.clip(np.arange(64) + shifts[:, None], 0, 63))


def test_dcpgs_two_losses_by_hand():
    agent = make_agent(probes.configure("dcpg", entropy_coef=0, clone_coef=2), Counter())
    now, before = (jaxrl.Categorical(jnp.log(jnp.array([p]))) for p in ([0.5, 0.5], [0.8, 0.2]))
    outputs, one = jaxrl.Outputs(now, jnp.array([[3.0]])), jnp.ones(1)
    batch = jaxrl.Batch(action=jnp.zeros(1, int), log_prob=jnp.log(one / 2), advantage=one)
    batch = batch._replace(value=one[:, None], target=7 * one[:, None], before=before)
    assert agent.loss(None, outputs, batch, KEY)[0] == pytest.approx(-1 + 0.5 * (3 - 1) ** 2)
    kl = 0.8 * np.log(0.8 / 0.5) + 0.2 * np.log(0.2 / 0.5)
    loss = agent.auxiliary_loss(None, outputs, batch, KEY)[0]
    assert loss == pytest.approx(0.5 * (3 - 7) ** 2 + 2 * kl)


def test_dcpg_learns_its_policy_at_once_and_its_value_only_in_phases():
    settings = {"phase_updates": 8, "auxiliary_minibatches": 2, "learning_rate": 0.05}
    history = probes.fit(Counter(), 25, "dcpg", gae_lambda=1, **settings)[2]
    explained = [row["explained_variance"] for row in history]
    assert history[7]["return_sum"] / history[7]["episodes"] > 4.5
    assert max(explained[:8]) < 0.3 < explained[-1]


@pytest.mark.parametrize("algo", ["plr-drac", "dcpg"])
@pytest.mark.slow
def test_they_combine_with_ugtc_and_resume_exactly(algo, tmp_path):
    settings = TINY | ON_PATCHES | ({"phase_updates": 4} if algo == "dcpg" else {})
    whole = tmp_path / "whole"
    summary = jaxrl.train(PatchLevels(), algo, estimator="ugtc", run_dir=whole, **settings)
    jaxrl.train(PatchLevels(), algo, resume=(cut := rewound(whole, tmp_path / "cut", 384)))
    assert_same_run(whole, cut)
    header = set((whole / "train.csv").read_text().splitlines()[0].split(","))
    own = {"clone_kl"} if algo == "dcpg" else {"levels_scored", "augmented_kl"}
    assert summary["algo"] == f"{algo}-ugtc"
    assert {"mean_gate", *own} <= header
