"""The command that trains and scores a preset on Procgen's games."""

import json
import shutil

import pytest
from PIL import Image

from benchmarks.procgen import __main__ as benchmark
from benchmarks.procgen import report, results
from jaxrl import UserError
from jaxrl.run.signals import Stopped


def test_a_point_of_the_curve_weighs_rows_by_their_episodes(monkeypatch):
    monkeypatch.setattr(results, "CURVE_POINTS", 3)
    played = [(float("nan"), 0)] * 3 + [(2, 5), (1, 3), (5, 1)]
    rows = [
        {"timesteps": 100 * row, "episode_return": mean, "episodes": count, "sps": 50}
        for row, (mean, count) in enumerate(played, 1)
    ]
    assert results._curve(rows) == {"steps": [400, 600], "seconds": [8, 12], "returns": [2, 2]}


def result(game, score=5, processor="Quick", device="cpu", seconds=60):
    return {
        "game": game,
        "devices": [device],
        "settings": {"distribution_mode": "easy", "num_levels": 0},
        **{"processor": processor, "precision": "float32", "compile_sec": 30, "elapsed_sec": 90},
        **{"steps": [500_000, 1_000_000], "seconds": [seconds / 2, seconds], "returns": [0, score]},
        **{"final_eval": 5, "on_envpool": 10},
    }


def test_scores_are_normalised_game_by_game():
    games = report.by_game([result("maze", 6), result("coinrun", 10), result("maze", 8)])
    _, _, maze, _, mean, *_ = (line.split(" | ") for line in report.markdown(games))
    assert maze[1] == "6.0, 8.0"
    assert [mean[1], *mean[3:5]] == ["0.700", "0.000", "1.000"]


def test_the_times_of_different_machines_are_kept_apart():
    games = report.by_game(
        [
            result("maze"),
            result("miner", processor="Slow", seconds=570),
            result("ninja", seconds=120),
            result("heist", device="A GPU", seconds=30),
        ]
    )
    minutes = {name: report.minutes_at(x, 1e6) for name, x in report.by_processor(games).items()}
    assert minutes == {"Quick, float32": 2, "Slow, float32": 10, "A GPU, float32": 1}
    assert report.markdown(games)[-3:] == [
        "Timed on Quick, float32: maze, ninja.",
        "Timed on Slow, float32: miner.",
        "Timed on A GPU, float32: heist.",
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [("--games bigfsh", "Did you mean bigfish"), ("--preset fats", "no preset 'fats'")],
)
def test_a_mistake_is_refused_before_anything_is_written(words, message, tmp_path):
    with pytest.raises(UserError, match=message):
        benchmark.main([*words.split(), "--out", str(tmp_path), "--runs", str(tmp_path)])
    assert not list(tmp_path.iterdir())


def test_a_stop_points_to_no_flag_that_the_benchmark_lacks(tmp_path, monkeypatch):
    def stop(*_, **__):
        raise Stopped("Carry on with --resume.", 15)

    monkeypatch.setattr("jaxrl.train", stop)
    with pytest.raises(Stopped, match=r"maze-1\. The same command carries on\.$"):
        benchmark.main(["--games", "maze", "--out", str(tmp_path), "--runs", str(tmp_path)])


def test_a_failure_points_to_no_flag_that_the_benchmark_lacks(tmp_path, monkeypatch):
    def fail(*_, **__):
        error = RuntimeError("Out of memory.")
        error.add_note("The run is saved at step 64. Carry on with --resume maze-1")
        raise error

    monkeypatch.setattr("jaxrl.train", fail)
    with pytest.raises(RuntimeError, match=r"step 64\. The same command carries on\.$"):
        benchmark.main(["--games", "maze", "--out", str(tmp_path), "--runs", str(tmp_path)])


def store(out, game, seed=1):
    job = results.Job.of("fast", None, game, seed)
    (out / job.title).mkdir(exist_ok=True)
    kept = result(game) | {"command": job.command, "settings": job.settings}
    (path := job.file_in(out / job.title)).write_text(json.dumps(kept))
    return path


@pytest.mark.parametrize("games", ["", "maze", "miner,maze"])
def test_the_report_has_every_game_that_has_all_its_seeds(games, tmp_path, capsys):
    for game, seed in [("maze", 1), ("maze", 2), ("miner", 1), ("miner", 2), ("heist", 1)]:
        store(tmp_path, game, seed)
    benchmark.main(f"--games {games} --seeds 1 2 --out {tmp_path} --runs {tmp_path}".split())
    rows = capsys.readouterr().out.splitlines()[2:5]
    assert [row.split()[1] for row in rows] == ["maze", "miner", "**Mean**,"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("}", "", "is damaged"),
        ('"settings"', '"other"', "is damaged"),
        ("--seeds 1", "--seeds 2", "was made with command '.* --seeds 2', not"),
        ("--total-steps 1000000", "--total-steps 4096", "was made with command"),
        ('"gamma": 0.99', '"gamma": 0.5', "was made with gamma 0.5, not 0.99"),
    ],
)
def test_a_wrong_result_is_refused_before_any_training(old, new, message, tmp_path):
    path = store(tmp_path, "starpilot")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(UserError, match=rf"starpilot-1\.json {message}"):
        benchmark.main(["--out", str(tmp_path), "--runs", str(tmp_path / "runs")])
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_a_result_outlives_its_run(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(results, "EPISODES", 2)
    words = f"--games maze --total-steps 4096 --out {tmp_path} --runs {tmp_path / 'runs'}".split()
    benchmark.main(words)
    (out,), table = tmp_path.glob("fast-*"), capsys.readouterr().out.splitlines()[-9:]
    assert Image.open(out / "agents.webp").n_frames > 1

    shutil.rmtree(tmp_path / "runs")
    benchmark.main(words)
    assert capsys.readouterr().out.splitlines()[-9:] == table
    assert not list((tmp_path / "runs").rglob("run.json"))
