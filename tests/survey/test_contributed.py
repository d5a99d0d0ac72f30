"""The virtual driver behaves as the real ones did whose surveys are checked in."""

import json
import shutil
from pathlib import Path

import pytest

FOLDER = Path(__file__).with_name("contributed")
LEAK = "*::test_memory_returns_while_its_range_stays_reserved@*"


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.json")), ids=lambda path: path.stem)
def test_the_virtual_driver_agrees_with(holding, path):
    holding.check_is_evidence(path)
    holding.hold_driver_to(path)


def test_no_file_in_the_folder_is_overlooked():
    """Machine files go in a folder below."""
    surveys = set(FOLDER.rglob("*.json"))
    expected = {FOLDER / "README.md", *surveys, *(path.with_suffix(".yaml") for path in surveys)}
    assert {path for path in FOLDER.iterdir() if path.is_file()} <= expected
    assert all(path.parent == FOLDER for path in surveys)


@pytest.fixture
def stored(tmp_path, leaky_survey, small_suite, monkeypatch):
    monkeypatch.setenv("_VRAMLAB_SUITE", str(small_suite))
    return Path(shutil.copy(leaky_survey, tmp_path))


@pytest.mark.parametrize("edits", [0, 1, 2])
def test_a_rehearsal_is_refused_even_with_a_mark_removed(holding, stored, edits):
    stored.write_text(stored.read_text().replace('"virtual": true', '"virtual": false', edits))
    with pytest.raises(AssertionError, match="made on virtual GPUs"):
        holding.check_is_evidence(stored)


def test_a_survey_with_no_mark_of_a_rehearsal_is_taken(holding, stored):
    text = stored.read_text().replace('"virtual": true', '"virtual": false')
    stored.write_text(text.replace('"machine": "mine"', '"machine": null'))
    holding.check_is_evidence(stored)


def test_a_driver_that_behaves_differently_fails_the_check(holding, stored):
    with pytest.raises(AssertionError, match=r"differs:\n.*range_stays_reserved.*virtual: passed"):
        holding.hold_driver_to(stored)


@pytest.mark.slow
def test_a_difference_is_accepted_for_as_long_as_it_lasts(holding, stored):
    entry = {"case": LEAK, "difference": "outcome: failed (unmap *); virtual: passed"}
    terms = {"accepted": [entry | {"reason": "A defect of this release."}]}
    stored.with_suffix(".yaml").write_text(json.dumps(terms))
    holding.hold_driver_to(stored)

    machine = "name: leaky\nbase: rx9070xt\ndefects: unmap-keeps-memory\n"
    stored.with_name("machine.yaml").write_text(machine)
    stored.with_suffix(".yaml").write_text(json.dumps(terms | {"machine": "machine.yaml"}))
    with pytest.raises(AssertionError, match="no longer different"):
        holding.hold_driver_to(stored)
