"""Runs the manual's examples, checks its links, and checks that the reference is up to date."""

import inspect
import re
import shlex
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
import typer
from markdown_it import MarkdownIt
from nbclient import NotebookClient
from sklearn import model_selection

import foldwise as fw
from foldwise.cli._app import app
from scripts import reference

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
NOTEBOOKS = sorted((ROOT / "examples").glob("*.ipynb"))


def parametrize_pages(paths):
    return pytest.mark.parametrize("page", list(paths), ids=lambda p: str(p.relative_to(ROOT)))


def parse_markdown(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def extract_examples(page, language="python"):
    return [token.content for token in parse_markdown(page) if token.info == language]


def extract_command_lines(page):
    lines = "".join(extract_examples(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("foldwise ")]


def extract_links(page):
    inline = [child for token in parse_markdown(page) for child in token.children or ()]
    targets = [child.attrs.get("href") or child.attrs.get("src") for child in inline]
    targets += re.findall(r'<img src="([^"]+)"', page.read_text(encoding="utf-8"))
    return [target for target in targets if target and "://" not in target]


def extract_anchors(page):
    tokens = parse_markdown(page)
    titles = [
        tokens[index + 1].content
        for index, token in enumerate(tokens)
        if token.type == "heading_open"
    ]
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def is_valid_link(page, target):
    path, _, anchor = target.partition("#")
    file = page.parent / path if path else page
    return file.exists() and (not anchor or anchor in extract_anchors(file))


@pytest.fixture
def example_files(tmp_path, monkeypatch):
    """Change to a directory with small versions of the data files that the examples read."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    y = np.arange(120) % 2
    sonar = pd.DataFrame(rng.normal(size=(120, 4)) + y[:, None])
    sonar.assign(kind=np.where(y, "M", "R")).to_csv("sonar.csv", header=False, index=False)
    words = [" ".join(f"word{n}" for n in rng.integers(20, size=9) + 10 * k) for k in y]
    pd.DataFrame({"text": words, "newsgroup": y}).to_csv("news.csv", index=False)
    days, temperature = pd.date_range("2011-01-01", periods=120), rng.random(120)
    bike = pd.DataFrame(
        {"dteday": days, "hr": y, "temp": temperature, "cnt": 100 * temperature + 9 * y}
    )
    bike.assign(workingday=1).to_csv("bike.csv", index=False)


@parametrize_pages(filter(extract_examples, PAGES))
@pytest.mark.usefixtures("example_files")
def test_examples_run(page):
    namespace = {"__name__": "__main__"}
    for example in extract_examples(page):
        exec(compile(example, page.name, "exec"), namespace)


@parametrize_pages(filter(extract_command_lines, PAGES))
def test_command_lines_parse(page):
    commands = typer.main.get_command(app).commands
    for name, *arguments in extract_command_lines(page):
        assert commands[name].make_context(name, arguments).args == []


@parametrize_pages(PAGES)
def test_links_resolve(page):
    assert [target for target in extract_links(page) if not is_valid_link(page, target)] == []


def test_readme_links_all_pages():
    listed = {ROOT / target.partition("#")[0] for target in extract_links(PAGES[0])}
    assert {*PAGES[1:], *NOTEBOOKS} - listed == set()


@parametrize_pages(NOTEBOOKS)
def test_notebooks_run_without_stderr(page, tmp_path):
    notebook = nbformat.read(page, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    assert {"text/html", "image/png"} <= {kind for o in outputs for kind in o.get("data", ())}


def test_reference_up_to_date():
    committed = {
        file.name: file.read_text(encoding="utf-8") for file in reference.OUTPUT_DIRECTORY.iterdir()
    }
    generated = reference.render_pages()
    stale = [name for name in committed | generated if committed.get(name) != generated.get(name)]
    assert stale == [], "Run `make docs`."


def test_public_api_docstrings():
    modules = [fw, fw.plot, fw.datasets, fw.errors]
    objects = [obj for module in modules for obj in reference.get_public_objects(module).values()]
    for obj in [*objects, *reference.get_result_classes().values()]:
        text, name = reference.get_docstring(obj), obj.__name__
        assert text, name
        assert not text.startswith(f"{name}("), f"{name} has only its dataclass's signature"
        if hasattr(model_selection, name):
            assert text != inspect.getdoc(getattr(model_selection, name)), name
