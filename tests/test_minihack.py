import contextlib
import json

import jax
import numpy as np
import psutil
import pytest
from helpers import assert_same_run, logged, rewound

import envs
import jaxrl
from envs.minihack import game, maps, paths, protocol
from jaxrl.config.factory import make_agent
from jaxrl.config.methods import default_config
from jaxrl.config.presets import preset_for
from jaxrl.kernels.paths import Kernels
from jaxrl.networks.policy import init_policy
from jaxrl.runners.play.evaluation import turns
from jaxrl.runners.play.player import RandomPlayer
from jaxrl.runners.play.recording import play_episodes
from train import minihack as suite

ROOM, MAZE = "Room-Random-5x5", "MazeWalk-9x9"
RULES = game.Rules(9, True, 13, shaping_starts_late=True, time_limit_terminates=False)
EAST, WEST = 1, 3


@contextlib.contextmanager
def started(name, episode=0, **rules):
    with contextlib.closing(game.Game(RULES._replace(**rules))) as playing:
        playing.reset(name, maps.evaluation_seed(name, episode))
        yield playing


def test_the_evaluation_seeds():
    assert [maps.evaluation_seed(ROOM, e) for e in (0, 1)] == [1483547207, 795480757]
    assert [maps.evaluation_seed("Corridor-R2", e) for e in (0, 1)] == [2093196360, 197432498]


def test_the_first_observation_and_the_rewards_on_the_way_to_the_stairs():
    with contextlib.closing(
        envs.make("minihack", preset="reference", split="test").open(1, 5)
    ) as p:
        obs, _ = p.reset()
        assert obs["global"][0, 12, [40, 36], 0].tolist() == [337, 2383]
        np.testing.assert_array_equal(obs["local"], obs["global"][:, 8:17, 36:45])
        steps = [p.step(np.array([action])) for action in (WEST, WEST, WEST + 8, WEST)]
    np.testing.assert_allclose([s.reward[0] for s in steps], [0.54] * 3 + [21.04], rtol=1e-6)
    assert (steps[-1].terminated[0], steps[-1].episode_stats["win"][0]) == (True, 1)
    assert steps[-1].episode_stats[f"ID/{ROOM}/avg_steps"][0] == 4


@pytest.mark.parametrize("terminates", [False, True])
def test_the_time_limit(terminates):
    with started(ROOM, time_limit_terminates=terminates) as playing:
        *earlier, last = (playing.step(0) for _ in range(100))
        assert playing.local()[4, 4] == 337, "the last observation still shows the agent"
    assert not any(result.terminated or result.truncated for result in earlier)
    assert (last.terminated, last.truncated, last.won) == (terminates, not terminates, False)
    assert last.reward == pytest.approx(-0.02)


def test_progress_is_paid_once_the_stairs_are_found_unless_as_in_the_reference():
    def paid(late):
        with started(MAZE, oracle_plays=True, shaping_starts_late=late) as playing:
            rewards = []
            while not (result := playing.step(0)).terminated:
                rewards.append(result.reward)
        return max(rewards)

    assert paid(True) > 0.4 > paid(False)


def test_leaving_out_unread_views_changes_nothing(monkeypatch):
    def play():
        actions, history = np.random.default_rng(0).integers(12, size=150), []
        with started("Corridor-R5") as playing:
            for action in actions:
                history.append((playing.step(action), playing.whole().tobytes()))
        return history

    trimmed = play()
    monkeypatch.setattr(game, "_without_unread_views", lambda engine: engine)
    assert play() == trimmed


def test_the_trail_counts_visits_and_fades_and_a_new_episode_wipes_it():
    with started(ROOM, trail_size=3) as playing:
        for action in (WEST, EAST, WEST):
            playing.step(action)
        visits, recency = playing.trail().transpose(2, 0, 1)
        playing.reset(ROOM, 1)
        assert np.argwhere(playing.trail().any(axis=-1)).tolist() == [[1, 1]]
    np.testing.assert_allclose(np.expm1(visits), [[0, 0, 0], [0, 2, 2], [0, 0, 0]], rtol=1e-6)
    assert recency[1].tolist() == pytest.approx([0, 1, 1 - np.log(2) / np.log(2001)])


def test_distances_go_round_walls_and_never_wrap():
    rows = ["@|.", ".|>", "..."]
    chars = "".join(row.ljust(maps.COLUMNS) for row in rows).ljust(paths.CELLS).encode()
    assert paths.distance(chars, 0, chars.find(b">")) == 5
    edges = (" " * (maps.COLUMNS - 1) + "@>").ljust(paths.CELLS).encode()
    assert paths.distance(edges, maps.COLUMNS - 1, maps.COLUMNS) is None


@pytest.mark.parametrize(
    ("algo", "count"),
    [
        *((algo, 1_305_549) for algo in ("ppo", "a2c", "bc")),
        ("ppo-rnn", 2_358_221 - 2 * 4 * 256),  # One bias for each LSTM, where PyTorch has two.
        ("dqn", 1_284_876),
        ("dt", 4_481_932),
    ],
)
def test_the_references_parameter_counts(algo, count):
    env, config = envs.make("minihack", preset="reference"), default_config(algo)
    network = make_agent(config.override(preset_for(config, env.preset)), env, Kernels()).network
    policy = jax.eval_shape(lambda: init_policy(network, jax.random.key(0), False))
    assert sum(x.size for x in jax.tree.leaves(policy)) == count


def test_the_oracle_wins_and_only_its_wins_are_kept():
    env = envs.make(
        "minihack", split="test", maps=[MAZE, "Corridor-R5"], final_episodes=5, workers=1
    )
    wins = protocol.oracle_play(env)["per_seed_results"][0]
    assert wins[f"ID/{MAZE}/win_rate"] == 100 > wins["OOD/Corridor-R5/win_rate"] > 0
    kept = list(play_episodes(env.with_oracle(), 10, 0, successes_only=True))
    assert len(kept) == 5 + wins["OOD/Corridor-R5/win_rate"] / 20
    assert all(episode.reward[-1] > 20 and episode.action.max() < 4 for episode in kept)


def test_a_dead_worker_is_an_error_and_none_is_left():
    env = envs.make("minihack", workers=2)
    with contextlib.closing(env.open(2, 0)) as pool:
        playing = turns(pool, RandomPlayer(env.spec.action, 0), 2)
        next(playing)
        pool.workers[1].process.kill()
        pool.workers[1].process.wait()  # Until its keeper has gone, a worker still answers.
        with pytest.raises(jaxrl.RunFailed, match="worker ended with status -9"):
            next(playing)
    assert not any(psutil.pid_exists(worker.process.pid) for worker in pool.workers)


@pytest.mark.slow
def test_a_run_resumes_exactly_with_other_workers_and_reports_its_best_checkpoint(tmp_path):
    options = {"maps": [ROOM], "final_episodes": 2, "view_size": 5}
    settings = {"num_envs": 4, "num_steps": 16, "total_steps": 256, "encoder_sizes": [8]}
    settings |= {"eval_interval": 128, "eval_episodes": 2, "checkpoint_interval": 128}
    whole = tmp_path / "whole"
    jaxrl.train(envs.make("minihack", workers=2, **options), run_dir=whole, **settings)
    cut = rewound(whole, tmp_path / "cut", 128)
    jaxrl.train(envs.make("minihack", workers=1, **options), resume=cut)
    assert_same_run(whole, cut)

    results, again = (json.loads((r / "results_ppo_1seeds.json").read_text()) for r in (whole, cut))
    assert results == again
    assert (results["algorithm"], results["seeds"], results["n_seeds"]) == ("ppo", [0], 1)
    assert results["aggregated"].keys() == {f"ID/{ROOM}/win_rate", f"ID/{ROOM}/avg_steps"}
    order = [(r["eval_win"], r["eval_mean"], r["timesteps"]) for r in logged(whole, "evals.csv")]
    assert results["checkpoint_steps"] == [max(tuple(map(float, row)) for row in order)[2]]


def test_the_table_averages_each_splits_maps():
    def scores(*wins):
        keys = [(name, what) for name in maps.MAPS for what in ("win_rate", "avg_steps")]
        row = {maps.metric(*key): wins[index // 2] for index, key in enumerate(keys)}
        return protocol.over_seeds({0: row, 1: dict.fromkeys(row, 0)})

    result = scores(10, 20, 30, 40, 0, 0, 6)
    assert result["aggregated"][f"ID/{ROOM}/win_rate"] == {"mean": 5, "std": 5}
    *_, line = suite.table({"results": {"random": result}})
    # Seeds at 2 and 0 have a standard error of 1, and Student's t for two of them is 12.7.
    assert line == "| random |  | 2 | 12.5 [0.0, 100.0] | 12.5 | 1.0 [0.0, 13.7] | 1.0 |"


def test_refusals(monkeypatch):
    with pytest.raises(jaxrl.UserError, match="Did you mean Corridor-R2"):
        envs.make("minihack", maps=["Coridor-R2"])
    with pytest.raises(jaxrl.UserError, match="keep_best would choose"):
        jaxrl.train(envs.make("minihack"), eval_levels="test")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(jaxrl.UserError, match="pip install minihack"):
        envs.make("minihack")


@pytest.mark.parametrize("order", ["in-turn", "fixed"])
def test_training_takes_the_id_maps_in_order_and_never_an_evaluation_seed(order, monkeypatch):
    monkeypatch.setattr("envs.minihack.env.MiniHackPool", lambda rules, routes, workers: routes)
    route = envs.make("minihack", map_order=order).open(8, 0)[5]
    names, seeds = zip(*map(route.episode, range(4)), strict=True)
    assert names == ((*maps.ID[1:], ROOM) if order == "in-turn" else (maps.ID[1],) * 4)
    assert len(set(seeds)) == 4
    assert min(seeds) > 42 + 2**31
