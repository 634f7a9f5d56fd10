"""Exact resume, repeatability and many seeds."""

import signal

import numpy as np
import pytest
from helpers import TINY, assert_same_run, assert_same_state, final_state, logged, rewound, words_of
from probes import Lottery, OnHost, Target
from processes import command, launch, wait_until

import envs
import jaxrl
from jaxrl.run.storage.folder import saved_steps
from jaxrl.runners.play.evaluation import Episodes, Evaluator
from train import report, trainer

CARTPOLE = TINY | {"env": "CartPole-v1", "total_steps": 32_000, "checkpoint_interval": 3000}
CARTPOLE |= {"log_interval": 1000, "eval_interval": 5000}
BIGFISH = TINY | {"env": "bigfish", "channels": [16], "image_features": 8, "total_steps": 1280}
BIGFISH |= {"checkpoint_interval": 256, "log_interval": 192, "eval_interval": 0}
BIGFISH |= {"eval_episodes": 1, "eval_actions": "sampled"}


@pytest.mark.parametrize(
    ("settings", "moments"),
    [(CARTPOLE, ("first row", "save", "save")), (BIGFISH, ("save", "save"))],
    ids=["CartPole-v1", "bigfish"],
)
@pytest.mark.slow
def test_killed_again_and_again_it_ends_bit_identical(settings, moments, tmp_path):
    whole, broken = tmp_path / "whole", tmp_path / "broken é"
    trainer.main([*words_of(settings), "--run-dir", str(whole)], "ugtc", "", "")
    folder, words, torn = (
        broken / "checkpoints" / "seed-1",
        [*words_of(settings), "--run-dir", broken],
        0,
    )

    def rows():
        return (
            (broken / "train.csv").read_text().count("\n") if (broken / "train.csv").exists() else 0
        )

    def saving():
        return bool(list(folder.glob("*.orbax-checkpoint-tmp")))

    for moment in moments:
        process, done = launch("train.ugtc", *words), max(saved_steps(folder), default=0)
        if moment == "first row":
            wait_until(rows, process)
        else:
            wait_until(lambda done=done: max(saved_steps(folder), default=0) > done, process)
            wait_until(saving, process, every=0.003)
        process.kill()
        process.communicate()
        assert process.returncode == -signal.SIGKILL
        torn, words = torn + saving(), ["--resume", broken]
    assert torn, "no kill fell within a save"
    with (broken / "train.csv").open("a") as log:
        log.write("1,99,12")  # And one within a row.
    assert command("train.ugtc", *words).returncode == 0
    assert_same_run(broken, whole)
    assert sorted(path.name for path in folder.glob("[0-9]*")) == sorted(
        map(str, saved_steps(folder))
    )


@pytest.fixture(scope="module")
def cartpole(tmp_path_factory):
    run = tmp_path_factory.mktemp("cartpole")
    jaxrl.train(envs.make("CartPole-v1"), run_dir=run, **TINY)
    return run


def test_reporting_changes_nothing_that_is_learnt(cartpole, tmp_path):
    quiet = {"log_interval": 700, "eval_episodes": 0, "checkpoint_interval": 0}
    summary = jaxrl.train(envs.make("CartPole-v1"), run_dir=tmp_path, **TINY | quiet)
    assert_same_state(tmp_path, cartpole)
    assert summary["final_eval"] is None
    assert saved_steps(tmp_path / "checkpoints" / "seed-1") == [768]
    assert (
        len({sum(int(row["episodes"]) for row in logged(run)) for run in (tmp_path, cartpole)}) == 1
    )


@pytest.mark.slow
def test_host_seeds_run_in_turn_and_each_is_its_solo_run(tmp_path):
    env, settings = (
        envs.make("bigfish"),
        TINY | {"channels": [16], "image_features": 8, "total_steps": 192},
    )
    jaxrl.train(env, run_dir=tmp_path / "both", num_seeds=2, **settings)
    quiet = {"eval_episodes": 0, "log_interval": 0, "checkpoint_interval": 64}
    jaxrl.train(env, run_dir=tmp_path / "solo", seed=2, **settings | quiet)
    first, second = final_state(tmp_path / "both")
    np.testing.assert_equal(second, final_state(tmp_path / "solo")[0])
    assert not np.array_equal(
        *(s["agent:policy:params:policy:output:kernel"] for s in (first, second))
    )
    assert [row["seed"] for row in logged(tmp_path / "both")] == ["1", "1", "2", "2"]
    levels = []
    for seed in (1, 2):
        (pool := env.open(8, seed)).reset()
        levels.append(set(pool.info["level_seed"]))
    assert len(levels[0] & levels[1]) <= 1


@pytest.mark.slow
def test_each_vmapped_seed_matches_its_solo_run(tmp_path):
    env, settings = envs.make("CartPole-v1"), TINY | {"head_sizes": [8]}
    summary = jaxrl.train(env, "ugtc", run_dir=tmp_path / "all", seed=4, num_seeds=3, **settings)
    (together,) = final_state(tmp_path / "all")
    for index, seed in ((0, 4), (2, 6)):
        solo = jaxrl.train(env, "ugtc", run_dir=tmp_path / str(seed), seed=seed, **settings)
        for name, array in final_state(tmp_path / str(seed))[0].items():
            np.testing.assert_allclose(
                together[name][index], array, rtol=1e-3, atol=1e-5, err_msg=name
            )
        returns = [
            row["episode_return"] for row in logged(tmp_path / "all") if row["seed"] == str(seed)
        ]
        assert returns == [row["episode_return"] for row in logged(tmp_path / str(seed))]
        assert summary["seeds"][index]["final_eval"] == solo["final_eval"]
    loaded = jaxrl.load(tmp_path / "all", seed=5).state.params["policy"]["output"]["kernel"]
    assert (loaded == together["agent:policy:params:policy:output:kernel"][1]).all()
    jaxrl.train(env, "ugtc", resume=rewound(tmp_path / "all", tmp_path / "again", 384))
    assert_same_run(tmp_path / "again", tmp_path / "all")


@pytest.mark.slow
def test_extending_at_a_constant_rate_is_the_longer_run(tmp_path):
    """Two host seeds with Box actions: the first is replayed after the second has logged."""
    env, settings = OnHost(Target()), TINY | {"anneal_lr": False, "num_seeds": 2}
    jaxrl.train(env, run_dir=tmp_path / "long", **settings)
    jaxrl.train(env, run_dir=tmp_path / "short", **settings | {"total_steps": 512})
    assert jaxrl.train(env, resume=tmp_path / "short", total_steps=768)["total_timesteps"] == 768
    assert_same_state(tmp_path / "short", tmp_path / "long")
    assert sorted(logged(tmp_path / "short"), key=lambda row: row["seed"]) == logged(
        tmp_path / "long"
    )


def test_extending_stretches_the_schedule_and_says_so(cartpole, tmp_path, capsys):
    run = rewound(cartpole, tmp_path / "run", 768)
    trainer.main(["--resume", str(run), "--total-steps", "1536"], "ppo", "", "")
    assert "from 0 to 0.0005" in capsys.readouterr().err
    assert saved_steps(run / "checkpoints" / "seed-1") == [768, 1152, 1344, 1536]
    assert (run / "summary-768.json").read_text() == (cartpole / "summary.json").read_text()
    report.main([str(run), "--out", str(tmp_path / "report")])
    assert "1,536 steps (extended" in capsys.readouterr().out
    assert float(logged(run)[6]["learning_rate"]) == pytest.approx(1e-3 * (1 - 13 / 24))


def test_resuming_a_finished_run_trains_nothing(cartpole, tmp_path, capsys):
    trainer.main(["--resume", str(rewound(cartpole, tmp_path / "run", 768))], "ppo", "", "")
    assert "has used its budget" in capsys.readouterr().err
    assert_same_run(tmp_path / "run", cartpole)


@pytest.mark.parametrize(
    ("algo", "words", "message"),
    [
        ("ppo", "--gamma 0.9", "trained with gamma 0.99, so it cannot resume with 0.9"),
        ("ppo", "--env Acrobot-v1", "trained with env CartPole-v1"),
        ("ppo", "--num-seeds 2", "trained with num_seeds 1"),
        ("ppo", "--total-steps 128", "already taken 768 steps"),
        ("ppo", "--run-dir elsewhere", "copy the folder first"),
        ("ugtc", "", "is a run of ppo"),
    ],
)
def test_a_resume_that_would_be_another_run_is_refused(cartpole, algo, words, message):
    before = {path: path.read_bytes() for path in cartpole.rglob("*") if path.is_file()}
    with pytest.raises(jaxrl.UserError, match=message):
        trainer.main(["--resume", str(cartpole), *words.split()], algo, "", "")
    assert before == {path: path.read_bytes() for path in cartpole.rglob("*") if path.is_file()}


class Drifting(OnHost):
    """Ignores its seed, as a careless environment might."""

    opened = 0

    def open(self, num_envs, seed):
        self.opened += 1
        return super().open(num_envs, self.opened)


@pytest.mark.slow
def test_a_replay_that_cannot_be_exact_says_so_and_fresh_episodes_go_on(tmp_path, capsys):
    env = Drifting(Target())
    jaxrl.train(env, run_dir=tmp_path, **TINY | {"reward_norm": True})
    with pytest.raises(jaxrl.UserError, match=r"cannot resume exactly.*--fresh-episodes"):
        jaxrl.train(env, resume=tmp_path, total_steps=1024)
    assert "Replaying 768 steps" in capsys.readouterr().err
    jaxrl.train(env, resume=tmp_path, total_steps=1024, fresh_episodes=True)
    assert [int(row["timesteps"]) for row in logged(tmp_path)] == list(range(128, 1025, 128))


@pytest.mark.slow
def test_damaged_actions_are_noticed_and_a_fresh_start_can_itself_be_resumed(tmp_path):
    env, run = OnHost(Lottery()), tmp_path / "run"
    jaxrl.train(env, run_dir=run, **TINY)
    (actions,) = run.rglob("actions-*.bin")
    actions.write_bytes(actions.read_bytes()[:100])
    with pytest.raises(jaxrl.UserError, match="missing or damaged"):
        jaxrl.train(env, resume=run, total_steps=1536)
    jaxrl.train(env, resume=run, total_steps=1536, fresh_episodes=True)
    jaxrl.train(env, resume=rewound(run, tmp_path / "again", 1152))
    assert_same_run(tmp_path / "again", run)


def test_the_best_checkpoint_outlives_later_ones_and_is_the_one_loaded(tmp_path, monkeypatch):
    scores = iter([1, 5, 2, 3, 0, 4])
    monkeypatch.setattr(Evaluator, "__call__", lambda *_: Episodes([next(scores)], [1]))
    settings = TINY | {"eval_interval": 128, "keep_checkpoints": 1, "eval_levels": "train"}
    jaxrl.train(envs.make("CartPole-v1"), run_dir=tmp_path, keep_best=True, **settings)
    assert saved_steps(tmp_path / "checkpoints" / "seed-1") == [256, 768]
    assert (jaxrl.load(tmp_path).timesteps, jaxrl.load(tmp_path, latest=True).timesteps) == (
        256,
        768,
    )
