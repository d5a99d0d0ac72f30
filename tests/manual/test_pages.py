"""The manual's generated parts are current, its examples load, and every name and link is real."""

import importlib
import re
from pathlib import Path

import pytest

from vramlab.results.model import Case, Run
from vramlab.runner.fleet import RunnersFile
from vramlab.runner.plan.known_failures import KnownFailureFile
from vramlab.runner.plan.matrix import load_matrix
from vramlab.targets import registry
from vramlab.userfiles import load_file
from vramlab.virtual.machines import load_machine

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def read(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", read(page), re.M | re.S)


@pytest.fixture
def manual(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    return importlib.import_module("manual")


@each_page
def test_the_generated_parts_are_current(manual, page):
    assert read(page) == manual.rewritten(read(page), manual.WRITERS), "run tools/manual.py"


def test_the_table_of_results_has_every_target_that_ships():
    scored = re.findall(r"`([\w-]+)` \**\d+/\d+", read(ROOT / "docs" / "evidence.md"))
    assert sorted(scored) == sorted(registry.builtins())


def test_the_table_of_results_claims_only_what_was_judged(manual):
    outcomes = [
        ("trl", "f.py::test_a[1]", "passed"),
        ("trl", "f.py::test_a[2]", "known-failure"),
        ("trl", "f.py::test_b", "passed"),
        ("trl", "f.py::test_c", "unsupported"),
        ("torchao", "f.py::test_a", "not-run"),
    ]
    cases = [
        Case(id=test, test=test, target=target, outcome=outcome, virtual=True, cell={})
        for target, test, outcome in outcomes
    ]
    origin, _, *rows = manual.compatibility(Run(cases=cases))
    assert "on virtual GPUs" in origin
    assert rows == ["| [trl](../matrix/known-failures/trl.yaml) | `trl` **1/2** |"]


@each_page
def test_every_nox_session_exists(page):
    noxfile = read(ROOT / "noxfile.py")
    for name in re.findall(r"nox -s ([\w-]+)", read(page)):
        assert f"def {name.replace('-', '_')}(session" in noxfile


@each_page
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read(page)):
        linked = page.parent / path if path else page
        assert linked.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(linked), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


@pytest.mark.parametrize(
    ("page", "number", "load"),
    [
        ("running", 0, lambda path: load_matrix(str(path))),
        ("failures", 0, lambda path: load_file(path, KnownFailureFile)),
        ("ci", 1, lambda path: load_file(path, RunnersFile)),
        ("virtual-gpus", 0, load_machine),
        ("virtual-gpus", 1, load_machine),
    ],
)
def test_the_example_files_load(tmp_path, page, number, load):
    example = tmp_path / "example.yaml"
    example.write_text(blocks(ROOT / "docs" / f"{page}.md", "yaml")[number])
    assert load(example).format == 1


def test_the_references_examples_without_torch_run(run_script):
    examples = blocks(ROOT / "docs" / "offload.md", "python")
    printed = [run_script(example) for example in examples if "import torch" not in example]
    assert printed == [f"{64 << 20}\n"]
