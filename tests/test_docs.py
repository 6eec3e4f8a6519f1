"""The manual's examples run and show what they give, and the reference matches the code."""

import doctest
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import polars as pl
import pytest
import reference
from nbclient import NotebookClient

import polars_norm as pn
from polars_norm._parameters.schema import FIELDS

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read(path):
    return path.read_text(encoding="utf-8")


def run(script, *arguments):
    command = [sys.executable, "-X", "utf8", DOCS / "examples" / script, *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False)


@pytest.mark.parametrize("page", [p for p in PAGES if "```py" in read(p)], ids=lambda p: p.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope, runner = {"__name__": "__main__"}, doctest.DocTestRunner()
    for kind, code in re.findall(r"```(python|pycon)\n(.*?)```", read(page), re.DOTALL):
        if kind == "python":
            exec(code, scope)
        else:
            example = doctest.DocTestParser().get_doctest(code, scope, page.name, str(page), 0)
            assert runner.run(example, clear_globs=False).failed == 0
            scope = example.globs


@pages
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]+)(?:#([\w-]+))?\)", read(page)):
        path = page.parent / target
        assert path.exists(), target
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in read(path).lower().replace(
            "-", " "
        )


def test_the_readme_lists_every_page():
    assert all(f"(docs/{page.name})" in read(PAGES[0]) for page in PAGES[1:])


def test_the_reference_matches_the_code():
    assert read(reference.PATH) == reference.text(), "run `python tests/reference.py`"
    assert all(name in reference.text() for name in pn.__all__)


def test_the_format_page_has_every_field():
    assert all(f"`{name}`" in read(DOCS / "format.md") for name in FIELDS)


def test_the_table_of_wrong_results_is_reproduced():
    rows = run("wrong_elsewhere.py").stdout.splitlines()
    # What the others give is rounding error, which differs between processors.
    assert len(rows) == 8
    assert all("|".join(row.split("|")[:3]) in read(PAGES[0]) for row in rows)


@pytest.mark.parametrize("source", [None, "csv", "parquet"])
def test_the_quickstart(source, tmp_path):
    arguments = [tmp_path / f"own.{source}"] if source else []
    if source:
        own = pl.DataFrame({"shop": ["a", "b"] * 20, "sales": range(40)})
        getattr(own, f"write_{source}")(arguments[0])
    result = run("quickstart.py", *arguments)
    assert result.returncode == 0, result.stderr
    assert f"The fit, by {'shop' if source else 'species'}" in result.stdout
    assert "6. Back in their own units" in result.stdout


def test_the_tour_runs():
    tour = nbformat.read(DOCS / "tour.ipynb", as_version=4)
    NotebookClient(tour, timeout=120, kernel_name="python3").execute()
    assert all(cell.execution_count for cell in tour.cells if cell.cell_type == "code")
