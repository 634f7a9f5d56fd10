"""The manual against the code."""

import inspect
import re
import shlex
from pathlib import Path

import pytest
from helpers import logged

import envs
import jaxrl
from jaxrl.__main__ import COMMANDS
from train import agent, evaluate

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def text_of(page):
    return (ROOT / "docs" / page).read_text(encoding="utf-8")


def test_the_api_page_lists_every_public_name_and_no_other():
    page = text_of("api.md")
    for package in (jaxrl, envs):
        assert set(re.findall(rf"`{package.__name__}\.(\w+)", page)) == set(package.__all__)
    assert set(re.findall(r"`jaxrl ([a-z0-9-]+)", page)) == set(COMMANDS)
    for function in (jaxrl.train, jaxrl.make_train, jaxrl.load, envs.make, jaxrl.Policy.act):
        (listed,) = re.findall(rf"`\w+\.{function.__name__}\((.*?)\)`", page)
        parameters = [name for name in inspect.signature(function).parameters if name != "self"]
        assert re.findall(r"\w+", listed) == parameters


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


@pytest.mark.usefixtures("optimised")
@pytest.mark.slow
def test_the_manuals_network_and_loss_train_resume_and_evaluate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual = text_of("networks.md") + text_of("agents.md")
    for code, name in re.findall(r"```python\n(# (\w+\.py)\n.*?)```", manual, re.DOTALL):
        Path(name).write_text(code)
    for line in re.findall(r"^jaxrl agent (.*)$", manual, re.MULTILINE):
        summary = agent.main(shlex.split(line))
    assert (summary["algo"], summary["total_timesteps"]) == ("predictive", 149_504)
    assert float(logged(Path("runs/predictive"))[-1]["prediction_error"]) > 0
    assert evaluate.main(["runs/predictive", "--episodes", "20"])["mean"] > 300
