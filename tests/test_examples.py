"""The programs in `examples/`, on small budgets."""

import ast
from pathlib import Path

import pytest
from helpers import logged

import jaxrl
from jaxrl.support.references import resolve

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def main_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: resolve(f"{EXAMPLES / name}.py:main")


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_each_is_short_and_uses_only_public_names(path):
    source = path.read_text(encoding="utf-8")
    assert source.count("\n") < 80
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Attribute(ast.Name("jaxrl"), name):
                assert name in jaxrl.__all__
            case ast.ImportFrom(module, names) if module.startswith(("jaxrl", "envs", "train")):
                assert (module, [alias.name for alias in names]) == ("jaxrl", ["envs"])


@pytest.mark.slow
def test_sweep(main_of):
    returns = main_of("sweep")(total_steps=8192)
    assert returns.shape == (8, 4, 4)
    assert returns[5, :, -1].mean() > 1.5 * returns[0, :, -1].mean()
    assert Path("sweep.png").stat().st_size


@pytest.mark.slow
def test_own_network(main_of):
    assert main_of("own_network")(total_steps=16_384)["final_eval"] > 60


@pytest.mark.slow
def test_auxiliary_loss(main_of):
    summary = main_of("auxiliary_loss")(total_steps=30_720)
    errors = [float(row["prediction_error"]) for row in logged(Path(summary["run_dir"]))]
    assert errors[-1] < errors[0]
    assert summary["final_eval"] > 60


def test_new_agent(main_of):
    assert main_of("new_agent")(total_steps=40_960)["final_eval"] > 60
