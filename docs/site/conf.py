"""Sphinx's settings. The source folder is the repository, so that links work as plain Markdown."""

import re
import shutil
import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parent))
import from_code

ROOT = Path(__file__).parents[2]

project = html_title = "jaxrl"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
root_doc = "README"
include_patterns = ["*.md", "docs/**.md", "benchmarks/results/**.md"]
myst_heading_anchors = 3
default_role = "code"
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
smartquotes = False  # They would make a flag's two hyphens a dash.
html_theme = "furo"
html_show_copyright = html_copy_source = False


def contents() -> str:
    """The sidebar follows the manual's front page, so a page that is missing there fails."""
    sections = (ROOT / "docs" / "README.md").read_text(encoding="utf-8").split("\n## ")[1:]
    trees = ["```{toctree}\n:hidden:\ndocs/README\n```"]
    for section in sections:
        pages = (f"docs/{page}" for page in re.findall(r"^- \[.*?\]\((\S+)\.md\)", section, re.M))
        caption = section.partition("\n")[0]
        trees += [f"```{{toctree}}\n:hidden:\n:caption: {caption}\n{'\n'.join(pages)}\n```"]
    return "\n\n".join(trees)


ENDINGS = {
    "README": contents,
    "docs/reference/api": from_code.api,
    "docs/reference/settings": from_code.settings,
}


def complete(_: Any, name: str, source: list[str]) -> None:
    if name == "docs/reference/api":
        source[0] = re.sub(r"`(jaxrl|envs)\.\w+`", r"{py:obj}\g<0>", source[0])
    if name in ENDINGS:
        source[0] += f"\n\n{ENDINGS[name]()}\n"
    elif name.startswith("benchmarks/"):
        source[0] = f"---\norphan: true\nnosearch: true\n---\n{source[0]}"


def tidy_docstring(*event: Any) -> None:
    """Python describes a named tuple's fields by their numbers."""
    lines = event[-1]
    lines[:] = [line for line in lines if not line.startswith("Alias for field number")]


def add_index(app: Any, error: Exception | None) -> None:
    if not error:
        shutil.copy(app.outdir / "README.html", app.outdir / "index.html")


def setup(app: Any) -> None:
    app.connect("source-read", complete)
    app.connect("autodoc-process-docstring", tidy_docstring)
    app.connect("build-finished", add_index)
