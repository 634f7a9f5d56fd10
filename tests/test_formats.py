"""Run folders that earlier releases wrote. Never remake them: a new format gets a new folder."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import logged

import jaxrl
from train import evaluate, trainer

FORMAT_1 = Path(__file__).parent / "fixtures" / "format-1"


@pytest.mark.parametrize(("name", "algo"), [("on-policy", "ugtc"), ("dqn", "dqn")])
def test_a_stored_run_loads_scores_as_it_did_and_trains_on(tmp_path, name, algo):
    run = shutil.copytree(FORMAT_1 / name, tmp_path / name)
    summary, rows = json.loads((run / "summary.json").read_text()), logged(run)
    steps = summary["total_timesteps"]
    assert jaxrl.load(run).timesteps == steps
    played = evaluate.main([str(run), "--episodes", "2", "--seed", "1"])
    assert played["mean"] == summary["final_eval"]

    extended = trainer.main(["--resume", str(run), "--total-steps", str(2 * steps)], algo, "", "")
    assert extended["total_timesteps"] == 2 * steps
    assert logged(run)[: len(rows)] == rows
    assert len(logged(run)) == 2 * len(rows)
