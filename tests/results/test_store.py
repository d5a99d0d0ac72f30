import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

from vramlab.errors import UsageError
from vramlab.results import load_run
from vramlab.results.junit import junit_xml
from vramlab.results.store import RunWriter

# Written by the first release. Never regenerate them: they must keep loading as they are.
SAMPLES = Path(__file__).parent / "format-1"


@pytest.fixture
def run():
    return load_run(SAMPLES / "results.json")


def test_format_1_results_load(run):
    assert run.complete
    assert {case.outcome for case in run.cases} == {"passed", "failed"}
    failed = next(case for case in run.cases if case.outcome == "failed")
    assert failed.cell["current_device"] == "other"
    assert failed.details["expected"]


def test_a_hole_in_a_journal_costs_no_other_line(tmp_path):
    first, *rest = (SAMPLES / "journal.jsonl").read_bytes().splitlines(keepends=True)
    (tmp_path / "journal.jsonl").write_bytes(b"".join([first, b"\0\0\0\n", *rest]))

    run = load_run(tmp_path)

    assert run.cases == load_run(SAMPLES / "journal.jsonl").cases
    assert "line 2 of journal.jsonl is damaged" in run.notes[0]


def test_a_format_1_journal_loads_as_an_incomplete_run_even_if_its_last_line_is_torn(tmp_path):
    whole = load_run(SAMPLES / "journal.jsonl")
    (tmp_path / "journal.jsonl").write_bytes((SAMPLES / "journal.jsonl").read_bytes()[:-20])
    assert not whole.complete
    assert len(whole.cases) == 2
    assert load_run(tmp_path).cases == whole.cases[:-1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_results_that_powershell_has_rewritten_load(run, tmp_path, encoding):
    (tmp_path / "results.json").write_text(run.model_dump_json(), encoding=encoding)
    assert load_run(tmp_path) == run


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format": 2}', "format 2 is newer than this vramlab reads"),
        ('{"format": 1, "cases": [{"id": "x"}]}', "not vramlab results: cases.0.test"),
        ('{"format": 1, "cas', "not vramlab results"),
        ("[]", "not vramlab results"),
    ],
)
def test_other_files_are_refused_with_the_cause(tmp_path, content, message):
    (tmp_path / "results.json").write_text(content)
    with pytest.raises(UsageError, match=message):
        load_run(tmp_path)


def test_a_new_run_replaces_only_what_vramlab_wrote(run, tmp_path):
    RunWriter(run, tmp_path).close(1)
    (tmp_path / "logs/old.log").write_text("# vramlab log of an earlier run")
    for name in ("notes.txt", "logs/mine.log"):
        (tmp_path / name).write_text("mine")
    writer = RunWriter(run, tmp_path)
    in_sight = {path.name for pattern in ("[!.]*.*", "logs/*") for path in tmp_path.glob(pattern)}
    writer.close(1)
    assert in_sight == {"journal.jsonl", "notes.txt", "mine.log"}
    left = {path.name for path in tmp_path.rglob("*.*")}
    assert left == {"results.json", "junit.xml", "notes.txt", "mine.log"}


@pytest.mark.parametrize("name", ["results.json", "junit.xml", "journal.jsonl"])
def test_someone_elses_file_of_the_same_name_is_left_alone(run, tmp_path, name):
    (tmp_path / name).write_text(json.dumps({"format": 1, "accuracy": 0.9}))
    with pytest.raises(UsageError, match="not written by vramlab"):
        RunWriter(run, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_any_text_stays_text_in_junit(run):
    next(case for case in run.cases if case.outcome == "failed").message = "]]><b>\x00\x1b&"
    failure = ElementTree.fromstring(junit_xml(run)).find(".//failure")
    assert failure.get("message") == r"]]><b>\x00\x1b&"


def test_an_incomplete_run_is_not_green_in_junit(run):
    run.complete = False
    assert ElementTree.fromstring(junit_xml(run)).get("errors") == "1"
