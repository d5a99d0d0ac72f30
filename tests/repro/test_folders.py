"""Which cases get a pack, and where it may be written."""

import json
import zipfile

import pytest

from vramlab.errors import UsageError
from vramlab.repro import failures
from vramlab.repro.pack import folders
from vramlab.results.model import Case, Run

FILES = {"issue.md": "text", "logs/a.txt": "log"}


def case(test, vendor="cuda", outcome="failed", target="torch", **details):
    return Case(
        id=f"f.py::{test}@{target},vendor={vendor}",
        test=f"f.py::{test}",
        target=target,
        virtual=True,
        outcome=outcome,
        cell={"vendor": vendor, "devices": 1, "platform": "linux"},
        details=details,
    )


RUN = Run(
    cases=[
        case("test_a[1]", rule="call 1 does no harm"),
        case("test_a[2]", rule="call 2 does no harm"),
        case("test_a[1]", "rocm", rule="call 1 does no harm"),
        case("test_b", outcome="known-failure", rule="another"),
        case("test_c", outcome="passed"),
    ]
)


def test_cases_that_break_one_rule_share_a_pack():
    found = failures.distinct_failures(RUN)

    assert [len(failure.cases) for failure in found] == [2, 1, 1]
    assert len({failure.folder_name for failure in found}) == 3


@pytest.mark.parametrize("wanted", ["f.py::test_b@torch,vendor=cuda", "test_b", "*test_b*"])
def test_a_case_is_found_by_id_test_or_glob(wanted):
    assert failures.find_failure(RUN, wanted).cases == [RUN.cases[3]]


@pytest.mark.parametrize(
    ("wanted", "problem"),
    [
        ("test_a", "matches different failures; name one:\n  f.py::test_a"),
        ("test_c", r"did not fail in this run \(passed\)"),
        ("f.py::test_b@torch,vendor=cudo", "did you mean 'f.py::test_b@torch,vendor=cuda'"),
        ("zzz", "these failed:"),
    ],
)
def test_a_bad_case_is_explained(wanted, problem):
    with pytest.raises(UsageError, match=problem):
        failures.find_failure(RUN, wanted)


@pytest.mark.parametrize("steps", ["x", [{"do": "a()"}], [{"do": "a", "args": {"b=1)#": 0}}]])
def test_damaged_steps_are_refused(steps):
    with pytest.raises(UsageError, match="steps are damaged"):
        failures.distinct_failures(Run(cases=[case("test_a", steps=steps)]))


def test_a_damaged_cell_is_refused():
    with pytest.raises(UsageError, match="cell is damaged"):
        failures.distinct_failures(Run(cases=[case("test_a", vendor="../x")]))


def test_a_folders_name_is_safe_and_holds_no_path():
    odd = case("test_../../a:b", target="pluggable:/home/ann/x.so:a:f")

    name = failures.FailureGroup([odd]).folder_name
    assert name.rpartition("-")[0] == "pluggable-cuda-a-b"


def test_an_earlier_pack_is_replaced_whole(tmp_path):
    folders.write_folder(tmp_path / "pack", FILES | {"repro.c": "old"}, {})
    folders.write_folder(tmp_path / "pack", FILES, {})

    assert not (tmp_path / "pack" / "repro.c").exists()
    manifest = json.loads((tmp_path / "pack" / "manifest.json").read_text())
    assert (manifest["format"], list(manifest["files"])) == (1, list(FILES))


@pytest.mark.parametrize(
    "name", ["pack/issue.md", "pack/mine.txt", "pack/manifest.json", "pack.zip"]
)
def test_what_someone_has_changed_is_left_alone(tmp_path, name):
    folders.write_folder(tmp_path / "pack", FILES, {})
    (tmp_path / name).write_text("mine")

    with pytest.raises(UsageError, match="is not as vramlab wrote it"):
        folders.write_folder(tmp_path / "pack", FILES, {})
    assert (tmp_path / name).read_text() == "mine"


def test_a_zip_that_was_added_to_is_left_alone(tmp_path):
    folders.write_folder(tmp_path / "pack", FILES, {})
    with zipfile.ZipFile(tmp_path / "pack.zip", "a") as archive:
        archive.writestr("notes.txt", "mine")

    with pytest.raises(UsageError, match=r"pack\.zip"):
        folders.check_replaceable(tmp_path / "pack")


@pytest.mark.parametrize("out", ["file", "file/pack"])
def test_a_file_in_the_way_is_named(tmp_path, out):
    (tmp_path / "file").touch()

    with pytest.raises(UsageError, match="file is not as vramlab wrote it"):
        folders.check_replaceable(tmp_path / out)
