"""Recordings written out by hand in format 1, which later releases must go on reading."""

import io
import json

import pytest
from rich.console import Console

from vramlab.diagnose.explain.comparison import compare_recordings
from vramlab.diagnose.explain.render import show
from vramlab.diagnose.watch.series import Series
from vramlab.errors import UsageError
from vramlab.sizes import GiB

HEADER = {"vramlab": "recording", "format": 1, "time": 1000, "platform": "linux"}
REFUSAL = "OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU "


def write(path, *records, **header):
    lines = [HEADER | header, *({"time": 1000, "pid": 5} | record for record in records)]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def sample(second, held_gib, others_gib=0, **fields):
    card = {
        "id": "0000:01:00.0",
        "device": 0,
        "total_bytes": 16 * GiB,
        "used_bytes": (held_gib + others_gib) * GiB,
        "allocated_bytes": held_gib * GiB,
        "reserved_bytes": held_gib * GiB,
        "processes": {"5": held_gib * GiB, "6": others_gib * GiB},
    }
    return {"type": "sample", "time": 1000 + second, "cards": [card], **fields}


def rendered(report):
    console = Console(file=io.StringIO(), width=48)
    show(report, console)
    return console.file.getvalue()


def test_a_sample_supplies_what_the_message_lacks(recording, report):
    write(recording, sample(3, 6, others_gib=9, type="oom", message=REFUSAL))
    (failure,) = report().as_json()["failures"]
    assert (failure["verdict"], failure["time_s"], failure["pid"]) == ("held-elsewhere", 3, 5)
    assert (failure["free_bytes"], failure["other_processes_bytes"]) == (GiB, 9 * GiB)


@pytest.mark.parametrize(("others_gib", "verdict"), [(9, "held-elsewhere"), (0, "capacity")])
def test_a_spill_does_not_hide_who_held_the_card(others_gib, verdict, recording, report):
    failure = sample(2, 20, type="oom", message=REFUSAL)
    failure["cards"][0] |= {"used_bytes": 16 * GiB, "processes": {}}
    write(recording, sample(1, 4, others_gib), failure, platform="wsl")
    assert report().as_json()["failures"][0]["verdict"] == verdict


def test_the_timeline_shows_each_level_and_marks_the_failure(recording, report):
    failure = sample(7, 16, type="oom", message=REFUSAL)
    write(recording, sample(2, 2), sample(4, 8), failure, sample(8, 0), sample(10, 0))
    lines = rendered(report()).splitlines()
    assert "  PyTorch allocated    ▁▁▄▄▄█__ peak      16 GiB" in lines
    assert "out of memory               ^" in lines


def test_torn_lines_and_unknown_records_are_passed_over(recording, report):
    oom = sample(1, 15, type="oom", message=REFUSAL, later_field=1)
    write(recording, {"type": "later-type"}, {"type": "sample", "cards": 3}, oom)
    recording.write_text(recording.read_text() + '{"type":"sample","ti')
    assert [failure["verdict"] for failure in report().as_json()["failures"]] == ["capacity"]
    assert report().recording.unreadable_lines == 2
    assert "no end was recorded" in rendered(report())


def test_a_recordings_text_cannot_drive_the_terminal(recording, report):
    evil = "[/x]\x1b[2J\x07"
    oom = sample(1, 15, type="oom", message=evil + REFUSAL, stack=[evil])
    oom["cards"][0]["name"] = evil
    write(recording, oom, {"type": "gap", "text": evil}, command=[evil], virtual=evil)
    text = rendered(report()) + compare_recordings(recording, recording).render()
    assert "[/x]" in text
    assert not {"\x1b", "\x07"} & set(text)


@pytest.mark.parametrize(
    ("header", "problem"), [({"format": 2}, "format 2 is newer"), ({"time": "x"}, "is damaged")]
)
def test_an_unreadable_header_is_refused(header, problem, recording, report):
    write(recording, **header)
    with pytest.raises(UsageError, match=problem):
        report()


@pytest.mark.parametrize(("available_gib", "verdicts"), [(1, ["host-memory"]), (30, [])])
def test_a_kill_counts_only_if_the_host_was_full(available_gib, verdicts, recording, report):
    host = {"host_total_bytes": 64 * GiB, "host_available_bytes": available_gib * GiB}
    write(recording, {"type": "host", **host}, {"type": "end", "status": 137, "signal": 9})
    assert [failure["verdict"] for failure in report().as_json()["failures"]] == verdicts


def test_a_long_series_keeps_a_single_spike():
    series = Series()
    for second in range(10_000):
        series.add(second, 1, 9 if second == 6500 else 1)
    assert series.columns(10_000, 5) == [1, 1, 1, 9, 1]


def test_a_comparison_names_what_changed_and_nothing_else(tmp_path):
    def process(version, **environment):
        packages = {"pager": version, "numpy": "2.0"}
        return {"type": "process", "packages": packages, "environment": environment}

    old = write(tmp_path / "old", process("0.9"), sample(1, 8, 1), {"type": "end", "status": 0})
    new = write(
        tmp_path / "new",
        process("1.0", PYTORCH_ALLOC_CONF="backend:native"),
        sample(1, 15, 1, type="oom", message=REFUSAL),
        {"type": "end", "status": 1},
    )
    comparison = compare_recordings(old, new)
    assert comparison.regressed
    assert not compare_recordings(new, old).regressed
    assert {figure.name: figure.new_bytes - figure.old_bytes for figure in comparison.figures} == {
        f"GPU 0: {name}": 7 * GiB for name in ("in use", "PyTorch reserved", "PyTorch allocated")
    }
    assert comparison.as_json()["packages"] == [{"name": "pager", "old": "0.9", "new": "1.0"}]
    assert [difference.name for difference in comparison.environment] == ["PYTORCH_ALLOC_CONF"]
    assert "8 GiB -> 15 GiB (+7 GiB)" in comparison.render()
    assert "out of memory: capacity" in comparison.render()


def test_only_recordings_are_compared(recording, tmp_path):
    (tmp_path / "log").write_text("hello")
    with pytest.raises(UsageError, match="log is not a recording"):
        compare_recordings(write(recording), tmp_path / "log")
