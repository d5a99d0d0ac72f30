import io
import json
import os
import subprocess
import sys

import pytest

from vramlab.diagnose.explain import report as reports
from vramlab.errors import UsageError


def explain(*arguments, stdin=b"", **variables):
    return subprocess.run(
        [sys.executable, "-m", "vramlab", "explain", *map(str, arguments)],
        input=stdin,
        capture_output=True,
        env=os.environ | {"COLUMNS": "100", "PYTHONIOENCODING": "utf-8"} | variables,
    )


def test_json_from_standard_input_has_null_for_what_the_log_lacks():
    log = "CUDA out of memory. Tried to allocate 1.00 KiB. GPU".encode("utf-16")
    report = json.loads(explain("-", "--json", stdin=log).stdout)
    (failure,) = report["failures"]
    assert (report["format"], failure["verdict"], failure["requested_bytes"]) == (
        1,
        "unknown",
        1024,
    )
    assert failure["capacity_bytes"] is failure["free_bytes"] is failure["allocated_bytes"] is None


def test_the_report_has_a_bar_and_a_logs_markup_and_escapes_stay_text(tmp_path, torch_message):
    path = tmp_path / "[red]run.log"
    path.write_text("a [/bold] \x1b]0;title\x07\x1b[2J\x9b" + torch_message(), encoding="utf-8")
    done = explain(path)
    report = done.stdout.decode()
    assert done.returncode == 0
    assert "a [/bold] torch.OutOfMemoryError" in report
    assert "[red]run.log" in report.replace("\n", "")
    assert not {"\x1b", "\x07", "\x9b"} & set(report)
    assert "█" * 54 + "▒" * 2 + "▓" * 3 + "·" in report
    assert "capacity: the work needs more" in report


def test_a_legacy_console_gets_the_bar_in_ascii(torch_message):
    done = explain("-", stdin=torch_message().encode(), PYTHONIOENCODING="cp437")
    assert "#" * 54 + "xx===." in done.stdout.decode("ascii")


def test_a_log_without_a_failure_says_so():
    done = explain("-", stdin=b"all is well\n")
    assert done.returncode == 0
    assert b"No out-of-memory failure was found" in done.stdout


def test_a_missing_file_is_bad_usage(tmp_path):
    done = explain(tmp_path / "absent.log")
    assert done.returncode == 2
    assert b"absent.log: cannot be read" in done.stderr


def test_input_past_the_limit_is_refused(tmp_path, monkeypatch):
    with (path := tmp_path / "sparse.log").open("wb") as file:
        file.truncate(reports.MAX_INPUT_BYTES + 1)
    done = explain(path)
    assert (done.returncode, b"2 GiB" in done.stderr) == (2, True)

    monkeypatch.setattr(reports, "MAX_INPUT_BYTES", 100_000)
    assert reports.explain(io.BytesIO(b"x\n" * 50_000), "a pipe").failures == []
    with pytest.raises(UsageError, match="a pipe: more than"):
        reports.explain(io.BytesIO(b"x\n" * 50_001), "a pipe")
