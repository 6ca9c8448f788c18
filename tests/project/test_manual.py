"""The snippets in the manual and in docstrings run."""

import doctest
import re
import shlex
from importlib import import_module
from pathlib import Path

import pytest
from project.optional import skip_without_optional_libraries

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
SOURCES = [*ROOT.glob("riskzoo_core/**/*.py"), *ROOT.glob("plugins/*/riskzoo_*/**/*.py")]


def module_name(file):
    parts = file.relative_to(ROOT).with_suffix("").parts
    return ".".join(parts[2:] if parts[0] == "plugins" else parts).removesuffix(".__init__")


def page_name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_the_snippets_of_a_page_run(page, cli, tmp_path, monkeypatch, fresh_registry):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M):
        if language == "python":
            skip_without_optional_libraries(code)
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "yaml" and (named := re.match(r"# (\S+\.yaml)\n", code)):
            Path(named[1]).write_text(code, "utf-8")
        elif language == "bash":
            for line in re.findall(r"(?:^|&& )riskzoo (.*)", code.replace("\\\n", " "), re.M):
                result = cli(*shlex.split(line, comments=True))
                assert result.exit_code == 0, f"riskzoo {line}: {result.stderr}"


def anchors(page):
    text = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.S | re.M)
    headings = re.findall(r"^#+ (.*)", text, re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"], ids=page_name
)
def test_links_lead_to_files_and_headings(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text("utf-8")):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


@pytest.mark.parametrize(
    "file", sorted(file for file in SOURCES if ">>> " in file.read_text("utf-8")), ids=module_name
)
def test_docstring_examples_show_their_real_output(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skip_without_optional_libraries(file.read_text("utf-8"))
    results = doctest.testmod(import_module(module_name(file)), verbose=False)
    assert results.attempted
    assert not results.failed
