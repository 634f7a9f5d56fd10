"""The racer's curriculum, and what the run loop makes of any curriculum."""

import json

import av
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import TINY, assert_same_run, final_state, logged, rewound, words_of
from probes import Ladder

import envs
import jaxrl
from envs.racer.curriculum import CurriculumState, PerEnvState
from jaxrl.run.logging import tracking
from jaxrl.run.storage.folder import saved_steps
from train import evaluate, report, trainer

LADDER = TINY | {"total_steps": 6400, "learning_rate": 0.05, "keep_checkpoints": 1}
LADDER |= {"eval_episodes": 4, "checkpoint_interval": 0, "anneal_lr": False}


def flags_of(*tracks):
    return jnp.isin(jnp.arange(10), jnp.array(tracks, int))


@pytest.mark.parametrize(
    ("frontier", "priority", "shares"),
    [
        (0, (), {0: 1}),
        (3, (), {1: 0.3, 3: 0.7}),
        (3, (7, 9), {1: 0.21, 3: 0.49, 7: 0.15, 9: 0.15}),
    ],
)
def test_shares_of_frontier_replay_and_priority(frontier, priority, shares):
    choose = jax.vmap(envs.make("racer", preset="curriculum").curriculum.choose, (0, None, None))
    keys, state = (
        jax.random.split(jax.random.key(0), 20_000),
        CurriculumState(frontier, flags_of(*priority)),
    )
    tracks, per_env = jax.device_get(jax.jit(choose)(keys, state, PerEnvState(4, False)))
    assert {t: (tracks == t).mean() for t in np.unique(tracks)} == pytest.approx(shares, abs=0.01)
    assert (per_env.replays == 4 + (tracks == 1)).all()


@pytest.mark.parametrize(
    ("preset", "failed", "frontier", "priority", "finished"),
    [
        ("reference", (5, 8), 3, (5, 8), False),
        ("reference", (1, 8), 2, (1, 8), False),
        (None, (5, 8), 3, (), False),
        (None, (1, 8), 2, (1,), False),
        (None, (), 2, (), True),
    ],
)
def test_a_review_at_frontier_2(preset, failed, frontier, priority, finished):
    curriculum = envs.make("racer", preset=preset or "curriculum").curriculum
    review = curriculum.review(CurriculumState(2, flags_of(0)), {"laps": 1.0 - flags_of(*failed)})
    assert (review.state.frontier, review.milestone) == (frontier, frontier == 3)
    assert (review.state.priority == flags_of(*priority)).all()
    assert review.finished == finished


@pytest.fixture(scope="module")
def climbed(tmp_path_factory):
    run = tmp_path_factory.mktemp("ladder")
    return run, jaxrl.train(Ladder(), run_dir=run, **LADDER)


def test_it_advances_keeps_those_checkpoints_and_stops(climbed):
    run, summary = climbed
    trials = logged(run, "curriculum.csv")
    steps = [int(row["timesteps"]) for row in trials]
    assert steps == [-(-100 * k // 64) * 64 for k in range(1, len(steps) + 1)]
    rises = [step for step, row in zip(steps, trials, strict=True) if row["advanced"] == "1"]
    assert len(rises) >= 2
    assert saved_steps(run / "checkpoints" / "seed-1") == [*rises, steps[-1]]
    assert summary["total_timesteps"] == summary["seeds"][0]["completed_at"] == steps[-1] < 6400
    assert summary["final_eval"] == 1
    assert int(logged(run)[-1]["timesteps"]) == steps[-1]
    assert logged(run, "evals.csv")[-1]["eval_laps"] == "1"


def test_it_resumes_exactly_and_then_has_nothing_left(climbed, tmp_path, capsys):
    run = climbed[0]
    again = rewound(run, tmp_path / "again", saved_steps(run / "checkpoints" / "seed-1")[0])
    jaxrl.train(Ladder(), resume=again)
    assert_same_run(again, run)
    assert logged(again, "curriculum.csv") == logged(run, "curriculum.csv")
    assert len({tuple(saved_steps(r / "checkpoints" / "seed-1")) for r in (run, again)}) == 1
    jaxrl.train(Ladder(), resume=again, total_steps=12_800)
    assert "has completed its curriculum" in capsys.readouterr().err


@pytest.mark.slow
def test_each_seed_has_its_own_and_is_frozen_when_complete(tmp_path):
    summary = jaxrl.train(Ladder(), run_dir=tmp_path / "run", num_seeds=4, **LADDER)
    ends = [seed["completed_at"] for seed in summary["seeds"]]
    assert len(set(ends)) > 1
    assert (64 * final_state(tmp_path / "run")[0]["agent:updates"]).tolist() == ends
    rows = logged(tmp_path / "run")
    assert list({row["seed"]: int(row["timesteps"]) for row in rows}.values()) == ends
    report.main([str(tmp_path / "run"), "--out", str(tmp_path / "report")])
    assert [row["score"] for row in logged(tmp_path / "report", "runs.csv")] == ["1"] * 4


@pytest.mark.usefixtures("optimised")
@pytest.mark.slow
def test_the_racer_trains_films_and_is_evaluated_track_by_track(tmp_path, monkeypatch):
    sent = []
    monkeypatch.setattr("jaxrl.run.logging.tracking.Tracker.log", lambda _, row: sent.append(row))
    settings = TINY | {
        "env": "racer",
        "preset": "curriculum",
        "channels": [16],
        "image_features": 8,
        "num_steps": 64,
    }
    settings |= {"eval_interval_steps": 512, "video_interval": 768, "test_tracks": 3}
    settings |= {"eval_interval": 0, "start_action": [1, 1], "run_dir": tmp_path}
    trainer.main(words_of(settings), "ugtc", "", "")
    assert [row["timesteps"] for row in logged(tmp_path, "curriculum.csv")] == ["512"]
    assert {row["episode_crashes"] for row in logged(tmp_path)} == {"1"}
    assert {tracking._name(column, "ppo") for row in sent for column in row} >= {
        *(f"episode/{name}" for name in ("reward", "laps", "crashes", "on_track_pct")),
        *(f"curriculum/{name}" for name in ("level", "track_level", "tier", "rolling_mean")),
        *(f"curriculum/{name}" for name in ("is_replay", "greedy_pass", "greedy_n_pass")),
        *(f"curriculum/{name}" for name in ("greedy_track10", "priority_n_tracks", "complete")),
    }
    with av.open(str(tmp_path / "videos" / "seed1-768-training.mp4")) as file:
        video = file.streams.video[0]
        assert (video.cctx.width, video.cctx.height, video.average_rate) == (450, 300, 20)
    (policy,) = evaluate.main([str(tmp_path), "--camera", "blank"])["policies"]
    assert len(set(policy["returns"])) == len(policy["returns"]) == 3
    assert policy["stats"]["laps"] == 0
    assert json.loads((tmp_path / "summary.json").read_text())["total_timesteps"] == 768


def test_the_references_flags(resolved):
    words = "--env racer --ppo-epochs 7 --clip-eps 0.1 --ent-coef 0.02 --replay-frac 0.5"
    got = resolved(*words.split(), "--eval-interval-steps", "10_000")
    names = "epochs", "clip", "entropy_coef", "replay_frac", "curriculum_interval"
    assert [got[name] for name in names] == [7, 0.1, 0.02, 0.5, 10_000]
    with pytest.raises(jaxrl.UserError, match="--value-coef, at twice the value"):
        resolved("--env", "racer", "--vf-coef", 0.5)
