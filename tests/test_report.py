import csv

import numpy as np
import pytest
from helpers import TINY

import envs
import jaxrl
from jaxrl.config.yaml_file import format_settings
from jaxrl.run.logging.tables import append_row
from jaxrl.run.storage.folder import RunFolder
from jaxrl.support import statistics
from train import report
from train.reporting import aggregates


def written_run(path, scores, algo="ppo", env="CartPole-v1", **settings):
    """A finished run folder whose seeds end on `scores`, and train up to one less."""
    path.mkdir(parents=True)
    settings = {
        "env": env,
        "num_envs": 1,
        "num_steps": 10,
        "total_steps": 100,
        "seed": 1,
    } | settings
    folder = RunFolder(path)
    folder.initialise(algo, format_settings(settings | {"num_seeds": len(scores)}))
    for seed, score in enumerate(scores, settings["seed"]):
        for steps in range(10, 101, 10):
            append_row(
                folder.train_log,
                {
                    "seed": seed,
                    "timesteps": steps,
                    "episode_return": (score - 1) * steps / 100,
                    "episodes": 1,
                },
            )
        append_row(folder.eval_log, {"seed": seed, "timesteps": 100, "eval_mean": score})
    folder.summary.write_text("{}")
    return path


def table(out, *words):
    report.main([*map(str, words), "--out", str(out)])
    with (out / "report.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    return {(r["task"], r["statistic"], r["method"]): float(r["estimate"]) for r in rows}


def test_agrees_with_rliable():
    """Expected values are from rliable 1.2.0's `get_interval_estimates` on these scores."""
    index = np.arange(30).reshape(10, 3)
    a, b = (
        list(((index**2 % 17) / 10 + [0, 0.5, 1]).T),
        list(((index**3 % 13) / 10 + [0, 0.4, 0.9]).T),
    )
    for ours, theirs in [
        (statistics.bootstrap(statistics.interquartile_mean, a), (1.36875, 1.0875, 1.625)),
        (statistics.bootstrap(statistics.mean, a), (1.30666667, 1.10666667, 1.50666667)),
        (
            statistics.bootstrap(statistics.probability_of_improvement, a, b),
            (0.685, 0.545, 0.81833333),
        ),
    ]:
        assert ours.estimate == pytest.approx(theirs[0], abs=1e-7)
        assert ours[1:] == pytest.approx(theirs[1:], abs=0.01)


def test_profiles_and_curves_agree_with_rliable():
    """From rliable 1.2.0's `create_performance_profile` and `get_interval_estimates`."""
    scores = list(((np.arange(30).reshape(10, 3) ** 2 % 17) / 10 + [0, 0.5, 1]).T)
    profile = statistics.performance_profile(scores, np.array([0.35, 1.05, 1.95]), 2000)
    np.testing.assert_allclose(profile.estimate, [0.9, 19 / 30, 0.2])
    one_run = 1 / 30 + 1e-9
    np.testing.assert_allclose(profile[1:], [[0.8, 0.5, 2 / 30], [1, 0.8, 10 / 30]], atol=one_run)
    curves = [np.stack([runs / 2, runs**2]) for runs in scores]
    curve = statistics.band(statistics.interquartile_mean, curves, 10_000)
    np.testing.assert_allclose(curve.estimate, [0.684375, 1.991875])
    np.testing.assert_allclose(curve[1:], [[0.54375, 1.28875], [0.815625, 2.706266]], rtol=0.02)


def test_statistics_by_hand():
    assert (
        statistics.interquartile_mean([np.array([1, 2, 3, 100]), np.array([-50, 4, 5, 6])]) == 3.5
    )
    assert statistics.probability_of_improvement(
        [np.array([1, 3])], [np.array([1, 2, 5])]
    ) == pytest.approx(2.5 / 6)
    # Runs never cross tasks, so with no spread within either there is none at all.
    assert statistics.bootstrap(statistics.mean, [np.zeros(3), np.ones(3)]) == (0.5, 0.5, 0.5)
    assert statistics.bootstrap(statistics.mean, [np.ones(1)]) == (1, None, None)


@pytest.mark.usefixtures("optimised")
@pytest.mark.slow
def test_two_real_runs_and_one_report_answer_the_question(tmp_path, capsys):
    for name, rate in {"learns": 0.02, "frozen": 0.0}.items():
        settings = TINY | {
            "total_steps": 12_800,
            "eval_interval": 0,
            "checkpoint_interval": 0,
            "eval_actions": "sampled",
            "eval_episodes": 10,
        }
        jaxrl.train(
            envs.make("CartPole-v1"),
            run_dir=tmp_path / "runs" / name,
            num_seeds=5,
            learning_rate=rate,
            **settings,
        )
    report.main([str(tmp_path / "runs"), "--out", str(tmp_path / "out")])
    assert (
        "| ppo (learning_rate=0.02) | ppo (learning_rate=0.0) | 1.00 [1.00, 1.00] | yes |"
        in capsys.readouterr().out
    )


def test_options_make_tasks_and_networks_are_shown(tmp_path):
    easy, hard = ({"env": "pyre", "difficulty": [x]} for x in ("easy", "hard"))
    runs = [
        written_run(tmp_path / "a", [1], **easy),
        written_run(tmp_path / "b", [2], "a2c", **easy, head_sizes=[8], replay_frac=0.1),
        written_run(tmp_path / "c", [3], **hard),
        written_run(tmp_path / "d", [4]),
        written_run(tmp_path / "e", [5], env_options=["gravity=3"]),
    ]
    means = {
        (task, m): x
        for (task, kind, m), x in table(tmp_path / "out", *runs).items()
        if kind == "mean"
    }
    assert means == {
        ("pyre (difficulty=easy)", "ppo"): 1,
        ("pyre (difficulty=easy)", "a2c"): 2,
        ("pyre (difficulty=hard)", "ppo"): 3,
        ("CartPole-v1", "ppo"): 4,
        ("CartPole-v1 (gravity=3)", "ppo"): 5,
    }
    text = (tmp_path / "out" / "report.md").read_text()
    assert "| pyre (difficulty=easy) | a2c |  | head_sizes=8 |" in text
    assert r"CartPole-v1 & -- & $4.00$ \\" in (tmp_path / "out" / "table.tex").read_text()


def test_tasks_that_were_run_alike_share_a_row(tmp_path):
    tasks = {"a": [], "b": ["gravity=3"]}
    runs = [written_run(tmp_path / x, [1, 2], env_options=tasks[x]) for x in tasks]
    runs.append(written_run(tmp_path / "c", [3], env_options=["gravity=5"]))
    text = (jaxrl.report(*runs, out=tmp_path / "out") / "report.md").read_text()
    assert "| CartPole-v1; CartPole-v1 (gravity=3) | ppo | 2 | " in text
    assert "| CartPole-v1 (gravity=5) | ppo | 1 | " in text.partition("## Protocol")[2]


def test_a_report_from_python(tmp_path):
    runs = written_run(tmp_path / "a", [2, 4]), written_run(tmp_path / "b", [7], "a2c")
    (style := tmp_path / "style.yaml").write_text("names: {a2c: Ours}")
    assert jaxrl.report(*runs, out=tmp_path / "out", style=style) == tmp_path / "out"
    assert "| Ours | 1 | 7 " in (tmp_path / "out" / "report.md").read_text()
    with pytest.raises(jaxrl.UserError, match="eval"):
        jaxrl.report(*runs, out=tmp_path / "out", metric="test")
    with pytest.raises(jaxrl.UserError, match="must be a path, and not a tuple"):
        jaxrl.report(runs)


def test_smoothing_is_a_centred_mean():
    curve = np.array([[10, 0], [20, 3], [30, 0], [40, 9.0]])
    np.testing.assert_allclose(aggregates.aligned([curve], 0.5)[1], [[1.5, 1, 4, 4.5]])
    np.testing.assert_allclose(aggregates.aligned([curve])[1], [curve[:, 1]])


@pytest.mark.slow
def test_procgen_scores_are_normalised_and_the_report_repeats(tmp_path):
    runs = [
        written_run(tmp_path / "a", [1, 40], env="bigfish", distribution_mode="easy"),
        written_run(tmp_path / "b", [35], env="starpilot", distribution_mode="hard"),
        written_run(tmp_path / "c", [35], env="starpilot", distribution_mode="hard", seed=2),
    ]
    rows = table(tmp_path / "one", *runs)
    assert rows["bigfish easy", "mean", "ppo"] == 20.5
    assert rows["all 2 shared tasks", "mean", "ppo"] == 0.75
    assert rows["all 2 shared tasks", "iqm", "ppo"] == 1
    table(tmp_path / "two", *reversed(runs), runs[0])
    files = [{p.name: p.read_bytes() for p in (tmp_path / out).iterdir()} for out in ("one", "two")]
    assert files[0] == files[1]
    assert len(files[0]) == 13
    assert (
        table(tmp_path / "three", runs[0], "--metric", "train")["bigfish easy", "mean", "ppo"]
        == 19.5
    )


def test_names_stay_text(tmp_path):
    label = "=cmd|' <b>$\\frac{$ *x*"
    runs = (
        written_run(tmp_path / "a", [1, 2], label=label),
        written_run(tmp_path / "b", [1, 3], label="_b"),
    )
    assert ("CartPole-v1", "mean", f"'{label}") in table(tmp_path / "out", *runs)
    text = (tmp_path / "out" / "report.md").read_text()
    assert r"| =cmd\|' \<b\>\$\\frac{\$ \*x\* | 2 |" in text
    assert "too few runs to say" in text
    latex = r"=cmd$|$' $<$b$>$\$\textbackslash{}frac\{\$ {*}x{*} & \_b"
    assert latex in (tmp_path / "out" / "table.tex").read_text()


def test_what_would_mislead_is_refused_or_named(tmp_path):
    first, twin = written_run(tmp_path / "a", [1, 2]), written_run(tmp_path / "b", [1])
    with pytest.raises(jaxrl.UserError, match="both hold seed 1"):
        table(tmp_path / "out", first, twin)
    with pytest.raises(jaxrl.UserError, match="holds a run"):
        table(first, first)
    (twin / "summary.json").unlink()
    assert table(tmp_path / "out", first, twin)["CartPole-v1", "mean", "ppo"] == 1.5
    assert "Left out as unfinished" in (tmp_path / "out" / "report.md").read_text()
    (first / "evals.csv").unlink()
    with pytest.raises(jaxrl.UserError, match="Try --metric train"):
        table(tmp_path / "out", first)
