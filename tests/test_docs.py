"""The examples in the README and docs/ run, and their links lead somewhere."""

import re
import shlex
import shutil

import pytest
from click.testing import CliRunner

from graphopt.cli.main import cli
from graphopt.pipeline import OPTIMIZE
from tests.support.paths import ROOT, SAMPLES

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(language):
    return pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, language)], ids=lambda p: p.name)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    shutil.copytree(SAMPLES, tmp_path / SAMPLES.name)
    shutil.copytree(ROOT / "tests" / "data" / "cases", tmp_path / "tests" / "data" / "cases")
    monkeypatch.chdir(tmp_path)


@pages_with("python")
def test_python_examples_run(page, checkout):
    exec(compile("\n".join(blocks(page, "python")), str(page), "exec"), {})


@pages_with("console")
def test_commands_print_what_the_page_shows(page, checkout):
    """A line of only `...` stands for any lines, and a command shown without output must succeed."""
    for block in blocks(page, "console"):
        for example in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
            command, _, shown = example.partition("\n")
            program, *arguments = shlex.split(command, comments=True)
            assert program == "graphopt", "mark other commands as `sh`"
            if arguments[0] == "draw" and not shutil.which("dot"):
                pytest.skip("needs Graphviz")
            result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
            if not shown.strip():
                assert result.exit_code == 0, f"{command}\n{result.output}"
                continue
            parts = re.split(r"^\.\.\.\n", shown.strip() + "\n", flags=re.MULTILINE)
            pattern = "(?:.*\n)*?".join(map(re.escape, parts))
            assert re.fullmatch(pattern, result.output.strip() + "\n"), f"{command}\n{result.output}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_anchors_name_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_manual_names_every_pass_of_optimize():
    page = (ROOT / "docs" / "optimize.md").read_text()
    assert [each.name for each in OPTIMIZE if f"`{each.name}`" not in page] == []
