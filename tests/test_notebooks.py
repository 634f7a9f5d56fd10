"""Each notebook runs from top to bottom in a real kernel, with small values for its parameters."""

import re
from pathlib import Path

import nbclient
import nbformat
import pytest

import envs
import jaxrl

ROOT = Path(__file__).parents[1]
STUDY = ROOT / "tests" / "fixtures" / "format-1" / "study"
LOG = ROOT / "benchmarks" / "results" / "replication" / "bigfish-seed1.csv"
TINY = {"num_envs": 4, "num_steps": 16, "num_minibatches": 2, "head_sizes": [], "log_interval": 0}
SEEDS = {"num_seeds": 2, "total_steps": 768, "eval_episodes": 0}
# A notebook's parameters, something that it must print, and how many pictures it shows.
SMALL = {
    "accelerator": (
        {"SOURCE": None, "WORDS": "--small --only gymnax"},
        r"(?s)steps/s.*exit status 0, and 0 jobs unfinished",
        0,
    ),
    "tour": (
        {"ENV": "CartPole-v1", "STEPS": 128, "SETTINGS": TINY, "EPISODES": 20},
        "128 steps became 256",
        1,
    ),
    "new-estimator": (
        {"ENV": "CartPole-v1", "SETTINGS": TINY | SEEDS, "SHARES": [0.5]},
        r"\| blend \| 2 \|",
        2,
    ),
    "replication": ({"OURS": {"bigfish": [str(LOG)]}}, "bigfish: 1 of ours, 3 published", 1),
    "throughput": ({"RACE": "racer --rounds 1 --only off"}, r"camera off \| [\d,]+ \(", 2),
    "ugtc-study": ({"FILE": str(STUDY / "study.yaml"), "RESULTS": str(STUDY)}, r"\| UGTC \| 4", 3),
}


def test_they_use_only_public_names():
    for path in ROOT.glob("notebooks/*.ipynb"):
        cells = nbformat.read(path, 4).cells
        code = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
        ours = re.findall(r"^(?:from|import) (?:jaxrl|envs|train|configs|benchmarks).*", code, re.M)
        assert set(ours) <= {"import jaxrl", "import envs", "from jaxrl import envs"}, path.name
        for package in (jaxrl, envs):
            used = re.findall(rf"\b{package.__name__}\.([a-zA-Z]\w*)", code)
            assert set(used) <= set(package.__all__), path.name


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
@pytest.mark.slow
def test_it_runs(path, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    notebook, (parameters, printed, pictures) = nbformat.read(path, 4), SMALL[path.stem]
    assert not any(cell.get("outputs") for cell in notebook.cells), "Clear its outputs."
    (cell,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    assert set(re.findall(r"^(\w+) =", cell.source, re.MULTILINE)) == parameters.keys()
    cell.source += "".join(f"\n{name} = {value!r}" for name, value in parameters.items())

    nbclient.execute(notebook, cwd=str(tmp_path), timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert re.search(printed, "".join(output.get("text", "") for output in outputs))
    assert sum("image/png" in output.get("data", ()) for output in outputs) == pictures
