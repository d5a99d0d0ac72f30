"""The corpus credits only the flip that an entry names."""

import importlib
from pathlib import Path

import pytest

from vramlab.errors import UsageError
from vramlab.results.model import Case

ROOT = Path(__file__).parents[2]
ENTRY = "report: a/b#1, mistake: m, package: p, buggy: 1.0.0, fixed: 1.1.0, target: t"


@pytest.fixture
def corpus(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    return importlib.import_module("corpus")


@pytest.fixture
def entry(corpus, tmp_path):
    def load(keys):
        (tmp_path / "bugs.yaml").write_text(f"bugs: [{{{ENTRY}, {keys}}}]")
        return corpus.load_bugs(tmp_path / "bugs.yaml")[0]

    return load


def case(outcome, message="", test="test_x", is_async=True):
    cell = {"async": is_async}
    named = {"id": f"{test}@{is_async}", "test": f"f.py::{test}", "target": "t", "cell": cell}
    return Case(**named, virtual=True, outcome=outcome, message=message)


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        ([case("failed", "a race")], [case("passed")], 0),
        ([case("failed", "a race"), case("passed", is_async=False)], [case("passed")], 0),
        ([case("failed", "an import")], [case("passed")], 1),
        ([case("failed", "a race")], [case("failed", "another race")], 1),
        ([case("failed", "a race")], [case("unsupported")], 1),
        ([case("failed", "a race")], [], 1),
        ([case("passed")], [case("passed")], 1),
        ([case("failed", "a race", "test_y")], [case("passed", test="test_y")], 1),
    ],
)
def test_only_the_named_flip_is_a_catch(corpus, entry, monkeypatch, capsys, before, after, status):
    bug = entry("test: test_x, cell: {async: on}, message: race")
    monkeypatch.setattr(corpus, "load_bugs", lambda: [bug])
    monkeypatch.setattr(
        corpus, "run", lambda release, _: before if release == bug.before else after
    )
    with pytest.raises(SystemExit) as ending:
        corpus.main([])
    assert ending.value.code == status
    assert f"{1 - status} of 1 caught" in capsys.readouterr().out


def test_a_case_needs_its_message(entry):
    with pytest.raises(UsageError, match="a test and a message"):
        entry("test: test_x")
