"""The report's table of Procgen returns, beside the published ones."""

from unittest import mock

import numpy as np
import pytest

from envs.procgen import GAMES, ProcgenOptions, published
from jaxrl.config.yaml_file import format_settings
from jaxrl.run.logging.tables import append_row
from jaxrl.run.storage.folder import RunFolder
from train import report
from train.reporting.naming import read_runs
from train.reporting.runs import find_folders

PROTOCOL = {"distribution_mode": "easy", "num_levels": 200, "test_num_levels": 0}
PROTOCOL |= {"eval_levels": "both", "eval_episodes": 5, "eval_actions": "sampled"}
STEPS = 24_985_600


@pytest.fixture(autouse=True)
def _no_figures(monkeypatch):
    monkeypatch.setattr("train.reporting.figures.draw", mock.Mock(return_value=[]))


def written(root, seeds, algo="ppo", total_steps=STEPS, **settings):
    """`seeds` has each game's (train, test) returns for each seed. The log is 1 below train."""
    env, count = ",".join(seeds), len(next(iter(seeds.values())))
    settings = {"env": env, "num_envs": 1, "num_steps": 10, "seed": 1} | PROTOCOL | settings
    path = root / "runs" / str(len(list(root.glob("runs/*"))))
    path.mkdir(parents=True)
    folder = RunFolder(path)
    folder.initialise(
        algo, format_settings(settings | {"total_steps": total_steps, "num_seeds": count})
    )

    def columns(prefix, pooled, returns):
        own = {f"{prefix}_{game}_return": x for game, x in returns.items()}
        return {pooled: np.mean([*returns.values()])} | (own if len(seeds) > 1 else {})

    for index in range(count):
        train, test = ({game: x[index][i] for game, x in seeds.items()} for i in (0, 1))
        row = {"seed": settings["seed"] + index, "timesteps": total_steps}
        log = columns("episode", "episode_return", {game: x - 1 for game, x in train.items()})
        for steps in (total_steps // 2, total_steps):
            append_row(folder.train_log, row | log | {"timesteps": steps, "episodes": 1})
        if settings["eval_levels"] == "both":
            row |= columns("eval_train", "eval_train_mean", train)
        append_row(folder.eval_log, row | columns("eval", "eval_mean", test))
    folder.summary.write_text("{}")


def reported(root, *words):
    report.main([str(root / "runs"), "--out", str(root / "out"), *words])
    return (root / "out" / "report.md").read_text(encoding="utf-8").replace("\\", "")


def column(text, name):
    """Of the first table that has it, by row."""
    lines = next(x for x in text.split("\n\n") if f"| {name} |" in x).splitlines()
    header, _, *rows = (line[2:-2].split(" | ") for line in lines)
    return {row[0]: row[header.index(name)] for row in rows}


def runs_in(root):
    return read_runs(find_folders([root / "runs"]), "eval")[0]


def test_returns_gaps_and_published_methods_by_hand(tmp_path):
    written(tmp_path, {"coinrun": [(9, 7), (10, 9)]})  # Both games range from 5 to 10.
    written(tmp_path, {"maze": [(8, 5), (10, 6)]})
    text = reported(tmp_path)
    assert [*column(text, "ppo train").values()] == ["9.5 ± 0.7", "9.0 ± 1.4", "0.850 ± 0.212"]
    assert [*column(text, "ppo test").values()] == ["8.0 ± 1.4", "5.5 ± 0.7", "0.350 ± 0.212"]
    assert [*column(text, "ppo gap").values()] == ["1.5 ± 0.7", "3.5 ± 0.7", "0.500 ± 0.000"]
    theirs = published.returns("maze", "easy", 200, "test").returns[:, -1]
    assert column(text, "PPO [1] test")["maze"].startswith(f"{theirs.mean():.1f} ± ")
    assert "| PLR [2] test |" in text
    assert "PLR†" not in text  # The exact figures stand in for its plot.
    assert "| DAAC† [3] test |" in text
    assert "10 seeds; at 24,600,000 steps" in text
    assert "‡" not in text
    latex = (tmp_path / "out" / "returns.tex").read_text()
    assert r"maze & $9.0{\scriptstyle\pm1.4}$ & $5.5{\scriptstyle\pm0.7}$ & " in latex
    assert r"DAAC$^\dagger$ {[}3]" in latex
    assert latex.isascii()


def test_sixteen_games_give_the_published_means(tmp_path):
    for game in GAMES:
        written(tmp_path, {game: [(9, 7)]})
    text = reported(tmp_path)
    for name, mean in {"PPO": "0.325", "PLR": "0.428", "IDAAC": "0.539"}.items():
        assert column(text, f"{name} [2] test")["Norm. mean"].startswith(mean)
    assert column(text, "DAAC† [3] test")["Norm. mean"] == "-"  # One game is hidden.


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"distribution_mode": "memory"}, "these runs are in memory mode"),
        ({"num_levels": 50}, "in easy mode they trained on 200 or all levels, and these on 50"),
        ({"test_num_levels": 500}, "held-out range of 500 levels, where they used all levels"),
        ({"eval_actions": "greedy"}, "with greedy actions, where they used sampled actions"),
        ({"total_steps": 8_000_000}, "no point at 8,000,000 steps, only at 50k, 100k, "),
        ({"total_steps": 26_000_000}, "20M, 23M, 24.6M and 25M."),
    ],
)
def test_it_says_why_nothing_published_is_shown(tmp_path, settings, reason):
    written(tmp_path, {"maze": [(9, 7)]}, **settings)
    text = reported(tmp_path)
    assert reason in text
    assert "Cobbe" not in text


def test_changed_games_have_no_published_row_or_band(tmp_path, monkeypatch):
    written(tmp_path, {"maze": [(9, 7)]})
    assert runs_in(tmp_path)[0].published()
    monkeypatch.setattr(ProcgenOptions, "is_benchmark", False, raising=False)
    assert "changed the games' options" in reported(tmp_path)
    assert runs_in(tmp_path)[0].published() is None


def test_other_budgets_are_named(tmp_path):
    written(tmp_path, {"bigfish": [(9, 7)]}, total_steps=2_000_000)
    text = reported(tmp_path)
    assert column(text, "UCB-DrAC† [3] gap")["bigfish"] == "1.0"  # 3.2 less 2.2.
    assert "Not shown, with points only at 3M, 5M, " in text
    assert " steps: MixReg; PPG; IDAAC; DAAC." in text
    written(tmp_path, {"bigfish": [(9, 7)]}, "plr")
    assert "the budgets here differ" in reported(tmp_path)


def test_the_training_log_never_stands_in_silently(tmp_path):
    written(tmp_path, {"maze": [(9, 7)]}, "plr", eval_levels="test")
    for words in ([], ["--metric", "train"]):
        text = reported(tmp_path, *words)
        assert column(text, "plr‡ train")["maze"] == "8.0"
        assert "--eval-levels both" in text
    assert "-{}-eval-levels both" in (tmp_path / "out" / "returns.tex").read_text()


def test_runs_on_all_levels_have_one_return(tmp_path):
    written(tmp_path, {"bigfish": [(9, 7)]}, num_levels=0, eval_levels="test")
    text = reported(tmp_path)
    assert column(text, "ppo return")["bigfish"] == "7.0"
    assert column(text, "PPO [1] return")["bigfish"] == "20.0 ± 0.8"  # 20.25, 20.59 and 19.06.


def test_a_mix_has_a_row_for_each_game_and_a_normalised_score(tmp_path):
    written(tmp_path, {"bigfish": [(40, 20.5)], "maze": [(10, 6)]})  # From 1 to 40, and 5 to 10.
    text = reported(tmp_path)
    assert column(text, "ppo test") == {
        "bigfish": "20.5",
        "maze": "6.0",
        "Norm. mean": "0.350",
    }
    assert column(text, "ppo gap")["Norm. mean"] == "0.650"
    assert column(text, "Mean normalised score") == {"ppo": "0.35"}
    assert "one agent trained on several" in text
    assert runs_in(tmp_path)[0].curve[-1, 1] == pytest.approx((38 / 39 + 0.8) / 2)
    assert column(reported(tmp_path, "--metric", "train"), "ppo‡ train")["maze"] == "9.0"
    for game in ("coinrun", "maze"):
        written(tmp_path, {game: [(10, 10)]})
    text = reported(tmp_path)
    assert text.count("## Returns on") == 2
    assert "## all 2 shared tasks" in text
    assert "| all 2 tasks | ppo | 2 | 1.000 | 1.000 | 0.000 |" in text


def test_engines_and_wrappers_belong_to_the_method(tmp_path):
    one = {"maze": [(9, 7)]}
    written(tmp_path, one)  # As stored before these options were.
    written(tmp_path, one, seed=2, engine="envpool", frame_stack=1, wrapper=None)
    assert "different engines" not in reported(tmp_path)
    written(tmp_path, one, "plr", engine="jax")
    written(tmp_path, one, "a2c", wrapper="my.file:Grey", frame_stack=2)
    names = ["a2c (frame_stack=2, wrapper=Grey)", "plr", "ppo", "ppo"]
    assert [(x.task, x.method) for x in runs_in(tmp_path)] == [("maze easy", x) for x in names]
    assert "ppo on EnvPool; plr on the JAX engine." in reported(tmp_path)
    (style := tmp_path / "style.yaml").write_text(f'names: {{"{names[0]}": Ours}}')
    text = reported(tmp_path, "--style", str(style))
    assert "Ours ran with frame_stack=2, wrapper=my.file:Grey." in text
    written(tmp_path, {"miner": [(9, 7)]}, engine="jax")
    written(tmp_path, one, "a2c", wrapper="other:Grey", frame_stack=2)
    methods = {run.method for run in runs_in(tmp_path)}
    assert {"ppo (engine=envpool)", "ppo (engine=jax)"} < methods
    assert "a2c (frame_stack=2, wrapper=other:Grey)" in methods


def test_a_methods_curve_has_only_the_points_that_are_known():
    curves = [x for x in published.method_curves("bigfish", "test") if "level-replay" in x.source]
    (method, _, steps, returns, from_plot), plr = curves
    assert (method, from_plot, plr.method) == ("PPO", True, "PLR")
    assert steps.tolist() == [2_000_000, 5_000_000, 10_000_000, 24_600_000]
    assert returns.tolist() == [1.2, 1.9, 2.4, 3.6]
    assert {x.method for x in published.method_curves("maze", "train")} == {"PPO", "UCB-DrAC"}
