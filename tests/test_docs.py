"""The manual against the code."""

import json
import re
import shlex
from pathlib import Path

import pytest
import yaml
from helpers import logged, words_of
from processes import command

import envs
import jaxrl
from jaxrl.__main__ import COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]


def text_of(page):
    return (ROOT / "docs" / page).read_text(encoding="utf-8")


def test_the_api_page_lists_every_public_name_and_no_other():
    page = text_of("reference/api.md")
    for package in (jaxrl, envs):
        assert set(re.findall(rf"`{package.__name__}\.(\w+)", page)) == set(package.__all__)
    assert set(re.findall(r"`jaxrl ([a-z0-9-]+)", page)) == set(COMMANDS)


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)$", page.read_text(encoding="utf-8"), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    for page in PAGES:
        for file, anchor in re.findall(
            r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
        ):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {file}#{anchor}"


@pytest.fixture
def follow(tmp_path, monkeypatch, optimised):
    """Saves a page's files, and gives its commands."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)

    def commands_of(page):
        text = (ROOT / page).read_text(encoding="utf-8")
        for code, name in re.findall(r"```\w+\n(# (\w+\.(?:py|yaml))\n.*?)```", text, re.DOTALL):
            Path(name).write_text(code)
        return [shlex.split(x, comments=True) for x in re.findall(r"^jaxrl (.*)$", text, re.M)]

    return commands_of


def succeeds(name, *words):
    result = command(f"train.{name}", *words, cwd=Path.cwd())
    assert result.returncode == 0, result.stderr


def summary_of(run):
    return json.loads(Path("runs", run, "summary.json").read_text())


@pytest.mark.slow
def test_the_guides_network_loss_and_estimator_learn_and_resume(follow):
    for words in follow("docs/guide/change-a-method.md"):
        succeeds(*words)
    succeeds("ppo", "--resume", "runs/blend", "--total-steps", "110k")
    for run, steps, metric in [
        ("predictive", 149_504, "prediction_error"),
        ("blend", 108_544, "trace_gap"),
    ]:
        assert (summary_of(run)["algo"], summary_of(run)["total_timesteps"]) == (run, steps)
        assert float(logged(Path("runs", run))[-1][metric]) > 0
        assert jaxrl.evaluate(f"runs/{run}", episodes=20)["mean"] > 300


@pytest.mark.slow
def test_the_guides_agents_learn(follow):
    for words in follow("docs/guide/new-agent.md"):
        succeeds(*words)
    assert min(summary_of(run)["final_eval"] for run in ("ac", "q")) > 100  # Random play has 22.


@pytest.mark.slow
def test_the_guides_environment_is_learnt(follow):
    # Those that only show options would each train for minutes.
    short = words_of({"num_envs": 2, "num_steps": 8, "num_minibatches": 1, "total_steps": 16})
    for words in follow("docs/guide/environments.md"):
        succeeds(*words, *[*short, "--eval-episodes", "0"] * ("--env-options" in words))
    assert summary_of("walk")["final_eval"] > -4.5  # The shortest walks average 3.3 steps.


@pytest.mark.slow
def test_the_guides_paper_ends_in_a_table(follow):
    follow("docs/guide/paper.md")
    grid = yaml.safe_load(Path("paper.yaml").read_text())
    ours = {"Ours": {"algo": grid["methods"]["Ours"]["algo"]}}
    grid |= {"envs": ["maze"], "num_seeds": 1, "methods": ours}
    grid["settings"] |= {"total_steps": 2048, "eval_episodes": 2}
    Path("paper.yaml").write_text(yaml.safe_dump(grid))
    assert "Ours" in (jaxrl.study("paper.yaml") / "returns.tex").read_text()
    assert float(logged(Path("runs/paper/runs/maze/Ours"))[-1]["feature_size"]) > 0
