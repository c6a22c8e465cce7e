import re
import shlex
import warnings
from pathlib import Path

import pytest

import leastwise as lw
import leastwise.sklearn
from leastwise.cli import main

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"))


def comparable(output):
    """Without the digits that a fit assures, which depend on the CPU."""
    return re.sub(r"assures\s\d+", "", output).split()


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_examples_print_what_the_page_shows(page, elsewhere, capsys):
    namespace, examples = {}, r"(?ms)^```python\n(.*?)^```(?:\n\n```text\n(.*?)^```)?"
    with warnings.catch_warnings(action="ignore", category=lw.LeastwiseWarning):
        for code, shown in re.findall(examples, page.read_text(encoding="utf-8")):
            exec(compile(code, page.name, "exec"), namespace)
            printed = capsys.readouterr().out
            assert not shown or comparable(printed) == comparable(shown)


def test_the_commands_on_the_example_table_run(elsewhere):
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines()]
    commands = [line for line in lines if line.startswith("leastwise ") and "examples/" in line]
    assert len(commands) > 8
    for command in commands:
        assert main(shlex.split(command, comments=True)[1:]) == 0, command


def test_the_readme_shows_what_the_demo_prints(elsewhere, capsys):
    command = re.search(r"leastwise (fit examples/.*)", (ROOT / "Makefile").read_text())[1]
    main(shlex.split(command))
    assert capsys.readouterr().out in (ROOT / "README.md").read_text(encoding="utf-8")


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\(([\w./-]+\.(?:md|png|svg))[#)]", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


@pytest.mark.parametrize("module", [lw, lw.info, lw.signal, leastwise.sklearn])
def test_every_public_name_has_an_example(module):
    assert [name for name in module.__all__ if ">>>" not in getattr(module, name).__doc__] == []
