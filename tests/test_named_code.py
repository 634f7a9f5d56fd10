"""Code that a file names is announced, checked, and never imported for less than a run."""

import shutil
import zipfile
from pathlib import Path

import pytest

import jaxrl
from jaxrl.config.named_code import import_named
from train import evaluate, record, reference_model, trainer

FIXTURES = Path(__file__).parent / "fixtures"
MARKER = """
import pathlib, gymnasium
pathlib.Path(__file__).with_name("RAN").touch()
def make(): return gymnasium.make("CartPole-v1")
def tidy(): pathlib.Path(__file__).unlink()
class Plain: ...
"""


@pytest.fixture
def theirs(tmp_path, monkeypatch):
    """Makes a run folder name something, with code both inside it and beside it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    run = shutil.copytree(FIXTURES / "format-1" / "on-policy", tmp_path / "theirs")
    for folder in (tmp_path, run):
        (folder / "marker.py").write_text(MARKER)

    def naming(key, value):
        lines = (run / "config.yaml").read_text().splitlines()
        kept = [line for line in lines if not line.startswith(f"{key}:")]
        (run / "config.yaml").write_text("\n".join([*kept, f"{key}: {value}"]))

    return naming


def resume(*words):
    return trainer.main(["--resume", "theirs", *words], "ugtc", "", "")


@pytest.mark.parametrize(
    ("key", "name", "why"),
    [
        ("env", "theirs/marker.py:make", "came inside it"),
        ("env", "theirs.marker:make", "came inside it"),
        ("env", "gymnasium/theirs.marker:Game-v0", "came inside it"),
        ("network", "theirs/../theirs/marker.py:Plain", "came inside it"),
        ("env", "os:abort", "part of Python"),
        ("env", "pytest:main", "has no env"),
        ("env", "marker.py:tidy", "is no env"),
        ("estimator", "marker.py:Plain", "is no estimator"),
    ],
)
def test_it_is_refused_unimported(theirs, key, name, why):
    theirs(key, name)
    with pytest.raises(jaxrl.UserError, match=f"{why}.*--{key}"):
        resume()
    if key == "env":
        with pytest.raises(jaxrl.UserError, match=why):
            evaluate.main(["theirs"])
        with pytest.raises(jaxrl.UserError, match=why):
            trainer.main(["--config", "theirs/config.yaml"], "ugtc", "", "")
    assert not list(Path().rglob("RAN"))


def test_a_class_of_another_kind_is_never_called(theirs):
    with pytest.raises(jaxrl.UserError, match="is no env"):
        import_named({"env": "jaxrl:PPO"}, Path("theirs"))


def test_the_users_own_is_announced_and_anything_may_be_named(theirs, capsys):
    theirs("env", "marker.py:make")
    resume("--describe-only")
    assert "Importing marker.py:make, which theirs names" in capsys.readouterr().err
    theirs("env", "theirs/marker.py:make")
    resume("--describe-only", "--env", "theirs/marker.py:make")
    assert Path("theirs/RAN").exists()


def with_replaced(source, copy, old, new):
    with zipfile.ZipFile(source) as archive, zipfile.ZipFile(copy, "w") as changed:
        for name in archive.namelist():
            changed.writestr(name, archive.read(name).replace(old, new))


def test_help_imports_nothing(theirs):
    theirs("env", "marker.py:make")
    recorded = FIXTURES / "format-1" / "demonstrations.zip"
    with_replaced(recorded, "data.zip", b"probes:Counter", b"marker.py:make")
    for command in (
        lambda: trainer.main(["--resume", "theirs", "--help"], "ugtc", "CartPole-v1", ""),
        lambda: trainer.main(["--data", "data.zip", "--help"], "bc", "CartPole-v1", ""),
        lambda: evaluate.main(["theirs", "--help"]),
        lambda: record.main(["new.zip", "--policy", "theirs", "--help"]),
    ):
        with pytest.raises(SystemExit):
            command()
    assert not Path("RAN").exists()


def test_a_model_file_can_name_only_a_game(tmp_path):
    with_replaced(FIXTURES / "model.pt", tmp_path / "model.pt", b"starpilot", b"m.py:make")
    assert "env_name" not in reference_model.read_model(tmp_path / "model.pt")[1]
