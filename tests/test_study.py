import json
import os
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import yaml
from helpers import TINY, assert_same_run, final_state, rewound, slow
from test_report import written_run

import envs
import jaxrl
from jaxrl import UserError
from jaxrl.backend.program import Program
from train import study
from train.studies.grid import StudyFile

ROOT = Path(__file__).parents[1]
STUDIES = sorted((ROOT / "studies").glob("*.yaml"))
GRID = {
    "envs": ["CartPole-v1", "Acrobot-v1"],
    "num_seeds": 2,
    "settings": {"num_envs": 1, "num_steps": 10, "num_minibatches": 1, "total_steps": 100},
    "tune": {"learning_rate": [0.001, 0.01]},
    "methods": {"Plain λ": {"algo": "ppo"}, "Gated": {"algo": "ugtc"}},
}


@pytest.fixture
def run_study(tmp_path, monkeypatch):
    monkeypatch.setattr("train.reporting.figures._save", mock.Mock())

    def run(*words, **changes):
        (file := tmp_path / "grid.yaml").write_text(yaml.safe_dump(GRID | changes, sort_keys=False))
        study.main([str(file), "--out", str(tmp_path / "out"), *words])

    return run


@pytest.fixture
def trained(monkeypatch):
    """Scripted runs. On Acrobot the higher rate wins by 100, which is all of that game's range."""
    requests = []

    def pretend(request):
        requests.append(request)
        values, algo = request.values(), request.config.algo
        high = values["learning_rate"] == 0.01
        score = (
            100 * high if values["env"] == "Acrobot-v1" else 2000 * (algo == "ugtc") - 500 * high
        )
        if algo == "ugtc" and values["env"] == "Acrobot-v1":
            score = 50
        written_run(request.run_dir, [score] * values.pop("num_seeds"), algo, **values)
        facts = dict.fromkeys(("commit", "processor", "devices", "precision", "elapsed_sec"))
        (request.run_dir / "summary.json").write_text(json.dumps(facts))

    monkeypatch.setattr(study, "run_training", pretend)
    return requests


def test_settings_are_chosen_over_all_games_on_other_seeds(tmp_path, run_study, trained):
    run_study()
    assert [r.config.run.seed for r in trained] == [1001] * 8 + [1] * 4
    rates = {(r.config.algo, r.config.update.learning_rate) for r in trained[8:]}
    assert rates == {("ppo", 0.01), ("ugtc", 0.001)}
    report = (tmp_path / "out" / "report" / "report.md").read_text()
    assert "| Plain λ | learning_rate=0.001: 0.10; **learning_rate=0.01: 0.50** |" in report
    assert "| Gated | 2 | 2000 [2000, 2000] |" in report

    for folder in ("runs", "tuning", "report"):
        shutil.rmtree(tmp_path / "out" / folder)
    run_study()
    assert len(trained) == 12
    assert (tmp_path / "out" / "report" / "report.md").read_text() == report
    with pytest.raises(UserError, match="total_steps 100, and the study now has 200"):
        run_study(settings=GRID["settings"] | {"total_steps": 200})


@pytest.mark.slow
def test_more_seeds_and_a_method_with_its_own_tune_train_only_what_is_new(
    tmp_path, run_study, trained
):
    run_study()
    trained.clear()
    clipped = {"algo": "ppo", "learning_rate": 0.01, "tune": {"clip": [0.1, 0.3]}}
    run_study(num_seeds=5, methods=GRID["methods"] | {"Clipped": clipped})
    runs = [(r.config.run.label, r.config.run.seeds, r.config.update.clip) for r in trained]
    tuned = [("Clipped", range(1001, 1003), clip) for clip in (0.1, 0.3)]
    added = [(name, range(3, 6), 0.2) for name in GRID["methods"]] + [("Clipped", range(1, 6), 0.1)]
    assert runs == tuned * 2 + added * 2
    report = tmp_path / "out" / "report" / "report.md"
    assert "| Gated | 5 | 2000 [2000, 2000] |" in report.read_text()

    shutil.rmtree(tmp_path / "out" / "runs")
    run_study(num_seeds=4)
    assert len(trained) == len(runs)
    assert "| Gated | 4 |" in report.read_text()


def test_tasks_have_options_and_the_figures_a_style(tmp_path, run_study, trained):
    tasks = {"Heavy": {"env": "CartPole-v1", "env_options": {"masspole": 1}}}
    figures = {"order": ["Gated"], "names": {"CartPole-v1": "Pole"}, "colours": {"Gated": "red"}}
    run_study(envs=["CartPole-v1"], tasks=tasks, figures=figures, tune={})
    assert [r.env.options.env_options for r in trained] == [
        (),
        (),
        ("masspole=1",),
        ("masspole=1",),
    ]
    lines = (tmp_path / "out" / "report" / "table.tex").read_text().splitlines()
    assert lines[7].strip() == r"& Gated & Plain $\lambda$ \\"
    assert [line.split()[0] for line in lines[9:11]] == ["Pole", "Heavy"]


@pytest.mark.slow
def test_cells_that_train_together_are_those_that_train_alone(tmp_path, run_study, capsys):
    """One of the three diverges and leaves, and the other two go on."""
    rates = {"Slow": 1e-3, "Broken": 3e38, "Quick": 1e-2}
    methods = {name: {"algo": "ppo", "learning_rate": rate} for name, rate in rates.items()}
    grid = {"envs": ["CartPole-v1"], "num_seeds": 1, "tune": {}, "settings": TINY}
    run_study(**grid, methods=methods, together="always")
    said = capsys.readouterr().err
    assert "3 cells train together" in said
    assert "Broken is recorded as failed" in said
    for name in ("Slow", "Quick"):
        jaxrl.train(
            envs.make("CartPole-v1"), run_dir=tmp_path / name, learning_rate=rates[name], **TINY
        )
        (together,), (alone,) = map(
            final_state, (tmp_path / "out/runs/CartPole-v1" / name, tmp_path / name)
        )
        for key, array in alone.items():
            np.testing.assert_allclose(together[key], array, rtol=1e-3, atol=1e-4)


def test_a_count_of_one_is_worded_as_one(tmp_path, run_study, trained):
    run_study(num_tuning_seeds=1, settings=GRID["settings"] | {"eval_episodes": 1})
    report = (tmp_path / "out" / "report" / "report.md").read_text()
    assert "chosen on seed 1001, which is left out" in report
    assert "then 1 greedy episode " in report


def test_cells_run_one_by_one_and_a_changed_study_is_refused(run_study, trained, capsys):
    with pytest.raises(UserError, match="waits for the tuning cells, 0 to 7"):
        run_study("--cell", "8")
    for cell in ("3", "3"):
        run_study("--cell", cell)
    assert len(trained) == 1
    run_study("--status")
    states = [line.split()[1] for line in capsys.readouterr().out.splitlines()]
    assert states == [*["waiting"] * 3, "finished", *["waiting"] * 8]
    with pytest.raises(UserError, match=r"gamma 0\.99, and the study now has 0\.5"):
        run_study(settings=GRID["settings"] | {"gamma": 0.5})
    assert len(trained) == 1


def test_tuning_added_to_a_finished_study_is_refused_before_it_trains(run_study, trained):
    run_study(tune={})
    with pytest.raises(UserError, match="learning_rate at its default"):
        run_study()
    assert len(trained) == 4


def test_a_choice_that_a_new_method_changes_is_named_as_the_cause(run_study, trained):
    run_study(methods={"Plain λ": {"algo": "ppo"}})
    assert trained[-1].config.update.learning_rate == 0.001
    with pytest.raises(UserError, match=r"Tuning chooses learning_rate=0\.01 for Plain λ"):
        run_study()


def test_slurm_gets_three_jobs_in_order(tmp_path, run_study):
    run_study("--slurm")
    (sbatch := tmp_path / "sbatch").write_text(
        f'#!/bin/sh\necho "$*" >> {tmp_path}/jobs\necho "$(wc -l < {tmp_path}/jobs);cluster"\n'
    )
    sbatch.chmod(0o755)
    variables = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    subprocess.run(["sh", tmp_path / "out" / "submit.sh", "--gpus=1"], env=variables, check=True)
    tuning, reported, report = (tmp_path / "jobs").read_text().splitlines()
    assert "--gpus=1 --array=0-7 --wrap" in tuning
    assert "--array=8-11 --dependency=afterok:1 --wrap" in reported
    assert reported.endswith('--cell "$SLURM_ARRAY_TASK_ID"')
    assert "--gpus=1 --dependency=afterok:2 --wrap" in report
    assert report.endswith(f"jaxrl study {tmp_path}/grid.yaml --out {tmp_path}/out")


@pytest.mark.slow
def test_a_real_study_compiles_once_and_resumes_exactly(tmp_path, run_study, monkeypatch):
    def noting(program, *args, **options):
        start(program, *args, **options)
        programs.add((program.name, program.traced.lower().as_text()))

    start, programs = Program.__init__, set()
    monkeypatch.setattr(Program, "__init__", noting)
    settings = TINY | {"log_interval": 0}
    methods = {f"λ {x}": {"algo": "ppo", "gae_lambda": x} for x in (0.5, 0.9)}
    grid = {"envs": ["CartPole-v1"], "num_seeds": 1, "metric": "train", "tune": {}}
    grid |= {"settings": settings, "methods": methods, "track": ["entropy"]}
    run_study("--cell", "0", **grid)
    run = tmp_path / "out" / "runs" / "CartPole-v1" / "λ_0.5"
    whole = run.rename(tmp_path / "whole")
    (rewound(whole, run, 384) / "summary.json").unlink()
    run_study(**grid)
    assert_same_run(run, whole)
    assert sorted(name for name, _ in programs) == ["play_compiled", "start_all", "train_all"]
    cells = json.loads((tmp_path / "out" / "results.json").read_text())["cells"]
    entropies = [cell["curves"]["entropy"]["1"] for cell in cells.values()]
    assert [steps for steps, _ in entropies] == [list(range(64, 769, 64))] * 2
    assert entropies[0] != entropies[1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": {}}, "method is nested"),
        ({"seeds": 3}, "Unknown setting 'seeds'. Did you mean num_seeds"),
        ({"methods": ["ppo"]}, "methods must hold indented lines"),
        ({"methods": {"A": {}}}, "A needs one `algo`"),
        ({"total_steps": 5}, "belongs under `settings`"),
        ({"settings": {"lr": 0.1}}, "learning_rate is in both"),
        (
            {"methods": {"A": {"algo": "ugtc", "gae_lambda": 1}}},
            "A on CartPole-v1: gae_lambda applies only to ppo, ppg, dcpg",
        ),
        ({"methods": {"a b": {"algo": "ppo"}, "A/B": {"algo": "ppo"}}}, "would share a folder"),
        ({"envs": ["CartPole-v1", "cartpole-v1"]}, "would share a folder"),
        ({"settings": {"num_levels": 2}}, "num_levels applies only to Proc"),
        (
            {"methods": {"A": {"algo": "ppo"}}, "tune": {"gate_sharpness": [1, 2]}},
            "gate_sharpness applies only to ugtc",
        ),
        ({"settings": {"gama": 1}}, "Did you mean gamma"),
        ({"settings": {"eval_episodes": 0}}, "metric: train"),
        ({"settings": {"seed": 3}}, "belongs at the top level"),
        ({"tune": {"gamma": [0.9, 2]}}, "gamma is 2"),
        ({"tune": {"gamma": []}}, "needs values of gamma"),
        ({"methods": {"A": {"algo": "ppo", "clip": 1, "tune": {"clip": [1, 2]}}}}, "in both A's"),
        ({"tasks": {"A": {"env": "pyre", "gamma": 1}}}, "among the options of pyre"),
        ({"figures": {"order": ["Gate"]}}, "no method or task 'Gate'. Did you mean Gated"),
        ({"figures": {"colours": {"Gated": None}}}, "Put quotes round a colour"),
        ({"tuning_seed": 2}, "seeds that are reported"),
    ],
)
def test_mistakes_are_refused_before_anything_is_made(tmp_path, run_study, changes, message):
    with pytest.raises(UserError, match=message):
        run_study(**changes)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("text", ["", "[]", '{"format_version": 1, "cells": {"a": {}}}'])
def test_damaged_results_are_named_and_left_alone(tmp_path, run_study, text):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "results.json").write_text(text)
    with pytest.raises(UserError, match=r"results\.json is damaged"):
        run_study()
    assert (tmp_path / "out" / "results.json").read_text() == text


@pytest.mark.parametrize(
    "name", ["ugtc-minatar", "ugtc-minatar-conv", "ugtc-credit", slow("ugtc-procgen-fast")]
)
def test_the_committed_results_are_those_of_the_study_that_ships(name, capsys):
    results = ROOT / "benchmarks" / "results" / name
    study.main([str(ROOT / "studies" / f"{name}.yaml"), "--out", str(results), "--status"])
    assert {line.split()[1] for line in capsys.readouterr().out.splitlines()} == {"finished"}


@pytest.mark.slow
def test_the_studies_that_ship_are_whole(monkeypatch):
    monkeypatch.setattr("train.studies.grid.check_declarations", mock.Mock())  # It traces 16 games.
    sizes = {path.stem: len(StudyFile(path).grid()) for path in STUDIES}
    assert sizes == {
        "quick": 6,
        "ugtc-credit": 48,
        "ugtc-minatar": 100,
        "ugtc-minatar-conv": 10,
        "ugtc-procgen": 64,
        "ugtc-procgen-fast": 24,
        "ugtc-procgen-fast-tuning": 12,
        "ugtc-procgen-tiny": 32,
    }
