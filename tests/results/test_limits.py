"""Results past the limit are refused before they are read."""

import os
import resource
import subprocess
import sys

import pytest

from vramlab.results import store
from vramlab.results.report import find_runs
from vramlab.sizes import GiB


@pytest.fixture
def stored(make_run, tmp_path):
    def store_run(name, size_bytes=None):
        (folder := tmp_path / name).mkdir(parents=True)
        store.write_results(make_run({"a": "failed"}), folder)
        if size_bytes:
            os.truncate(folder / store.RESULTS, size_bytes)
        return folder

    return store_run


@pytest.mark.parametrize(
    "words", [("report", "."), ("compare", "small", "huge"), ("repro", "huge")]
)
def test_each_command_refuses_a_run_that_would_not_fit(stored, tmp_path, words):
    stored("small"), stored("huge", 64 * GiB)
    done = subprocess.run(
        [sys.executable, "-m", "vramlab", *words],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2 * GiB, 2 * GiB)),
    )
    refusal = "vramlab: huge/results.json: more than the 256 MiB that vramlab reads at once\n"
    assert (done.returncode, done.stderr) == (2, refusal)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["huge", "small"]


def test_the_limit_is_for_all_the_runs_of_a_report(stored, tmp_path, monkeypatch):
    size_bytes = sum((stored(f"all/{name}") / store.RESULTS).stat().st_size for name in "ab")
    monkeypatch.setattr(store, "MAX_RESULTS_BYTES", size_bytes)
    assert len(find_runs([tmp_path / "all"], tmp_path / "out").runs) == 2
    monkeypatch.setattr(store, "MAX_RESULTS_BYTES", size_bytes - 1)
    with pytest.raises(store.TooLargeError):
        find_runs([tmp_path / "all"], tmp_path / "out")


def test_a_journal_of_too_many_lines_or_without_end_is_refused(tmp_path, monkeypatch):
    (tmp_path / store.JOURNAL).write_bytes(b"\n" * (store.MAX_JOURNAL_LINES + 1))
    with pytest.raises(store.TooLargeError):
        store.load_run(tmp_path)
    monkeypatch.setattr(store, "MAX_RESULTS_BYTES", 1000)
    with pytest.raises(store.TooLargeError):
        store.load_run("/dev/zero")
