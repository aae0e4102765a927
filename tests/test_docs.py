import doctest
import re
import shlex

import pytest
import torch
import typer
from support import ROOT

import visual_foresight as vf
from visual_foresight.cli import app
from visual_foresight.defences.foresight.batched import BatchedGuard

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [
        pytest.param(code, id=f"{page.stem}-{index}")
        for page in PAGES
        for index, code in enumerate(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL))
        if language == "python" or "foresight " in code
    ]


@pytest.mark.slow
@pytest.mark.default_runtime
@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code, {})


@pytest.mark.parametrize("code", blocks("sh"))
def test_command_examples_parse(code):
    commands = typer.main.get_command(app).commands
    lines = [shlex.split(line, comments=True) for line in code.splitlines() if line.startswith("foresight ")]
    assert lines
    for _, name, *arguments in lines:
        commands[name].make_context(name, arguments)


def test_the_reference_lists_every_command_and_public_name():
    listed = set(re.findall(r"`([\w-]+)`", (ROOT / "docs/reference.md").read_text()))
    assert {*typer.main.get_command(app).commands, *vf.__all__} <= listed


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}


def test_links_lead_somewhere():
    pattern, pages = r"\]\((?!http)([^)#]*)#?([^)]*)\)", [*PAGES, ROOT / "CHANGELOG.md"]
    links = [
        (page.parent / path if path else page, anchor)
        for page in pages
        for path, anchor in re.findall(pattern, page.read_text())
    ]
    assert any(anchor for _, anchor in links)
    assert [path for path, _ in links if not path.exists()] == []
    assert [(path.name, anchor) for path, anchor in links if anchor and anchor not in anchors(path)] == []


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted({*vf.__all__, "BatchedGuard"} - {"CAUSES"}))
def test_the_example_in_a_public_docstring_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(getattr(vf, name, BatchedGuard), globs={"vf": vf, "torch": torch}):
        runner.run(test)
    assert runner.tries
    assert not runner.failures
