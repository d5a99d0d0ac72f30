import os
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

from vramlab.errors import UsageError
from vramlab.results import load_run
from vramlab.results.compatibility import compatibility_markdown
from vramlab.results.github import annotations
from vramlab.results.merge import merge
from vramlab.results.page import plottable
from vramlab.results.report import find_runs, write_report
from vramlab.results.store import RunWriter, write_results
from vramlab.results.summary import summary_markdown
from vramlab.results.text import printable

MARKUP = "<img src=x> ![a](b) | `c` **d** [red]显存\n```\n# e\n::error::f ##[error]g %0A\x1b[2J"


@pytest.fixture
def save(tmp_path, make_run):
    def write(name, outcomes, **fields):
        (tmp_path / name).mkdir(parents=True)
        write_results(make_run(outcomes, **fields), tmp_path / name)
        return tmp_path / name

    return write


def report(paths, out):
    found = find_runs(paths, out)
    merged = merge(found.by_name(), found.unreadable)
    write_report(merged, found, out)
    return merged


@pytest.mark.parametrize("render", [summary_markdown, compatibility_markdown])
def test_any_text_stays_text_in_markdown(make_run, render):
    def structure(text):
        run = make_run({text: "failed"}, message=text, rule=text, rerun=text)
        run.notes, run.cases[0].target = [text], text
        tokens = MarkdownIt().enable("table").parse(render(merge({text: run})))
        inline = [child for token in tokens for child in token.children or []]
        return [t.type for t in (*tokens, *inline) if t.type not in ("text", "code_inline")]

    assert structure(MARKUP) == structure("plain")


def test_a_summary_of_any_run_fits_githubs_limit_and_says_what_it_left_out(make_run):
    outcomes = {f"test_{number}": "failed" for number in range(500)}
    summary = summary_markdown(merge({"big": make_run(outcomes, message="显" * 20_000)}))
    assert 500_000 < len(summary.encode()) < 1 << 20
    assert "did not fit" in summary
    assert summary.count("```") % 2 == 0


def test_annotations_are_one_line_each_and_no_more_than_github_shows(make_run):
    outcomes = {f"a,b::{number}": "failed" for number in range(30)}
    lines = list(annotations(merge({"run": make_run(outcomes, message="1%\n::error::2")})))
    assert lines[0].startswith("::error title=mine%3A a%2Cb%3A%3A0::")
    assert lines[0].endswith("1%25%0A::error::2")
    assert len(lines) == 10
    assert "And 21 more" in lines[-1]


def test_a_log_cannot_give_a_github_runner_commands(monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    assert printable("a::b\n  ::error::c ##[error]") == "a::b\n  :\\:error::c ##\\[error]"


def test_the_compatibility_table_counts_promises_and_not_cases(make_run):
    outcomes = {"oom/t.py::a[1]": "passed", "oom/t.py::a[2]": "failed", "oom/t.py::b": "passed"}
    outcomes |= {"oom/t.py::c": "unsupported", "leak/t.py::d": "passed"}
    table = compatibility_markdown(merge({"run": make_run(outcomes)}))
    assert "| `mine` | 1.2 | virtual GPUs: cuda | **1/2** ✗ | 1/1 |" in table


def test_a_long_series_keeps_its_peak_and_a_malformed_one_is_not_plotted():
    values = [99 if second == 4321 else 1 for second in range(10_000)]
    points = plottable({"time_s": list(range(10_000)), "device_bytes": values})["device"]
    assert len(points) < 500
    assert [4321, 99] in points
    assert plottable({"time_s": [0, 1], "host_bytes": [None, float("nan")]}) is None


def test_a_damaged_artifact_makes_the_report_incomplete_but_does_not_prevent_it(save, tmp_path):
    save("runs/good", {"a": "passed"})
    (save("runs/bad", {}) / "results.json").write_text("")
    merged = report([tmp_path / "runs"], tmp_path / "out")
    assert (len(merged.cases), merged.complete) == (1, False)
    assert "bad" in merged.notes[0]


def test_a_newer_format_is_refused_even_among_others(save, tmp_path):
    save("runs/good", {"a": "passed"})
    (save("runs/new", {}) / "results.json").write_text('{"format": 2}')
    with pytest.raises(UsageError, match="format 2 is newer"):
        report([tmp_path / "runs"], tmp_path / "out")


def test_an_earlier_report_in_the_folder_is_not_merged_again(save, tmp_path, make_run):
    run = save("run", {"a": "failed"})
    report([run], tmp_path / "old")
    write_results(make_run({"a": "passed"}), run)
    assert not report([tmp_path], tmp_path / "new").failed


@pytest.mark.parametrize("name", ["index.html", "summary.md", "results.json"])
def test_someone_elses_file_is_left_alone(save, tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("mine")
    with pytest.raises(UsageError, match="not written by vramlab"):
        report([save("run", {"a": "passed"})], tmp_path / "out")
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["mine"]


def test_a_report_does_not_replace_another_run(save, tmp_path):
    other = save("runs/other", {"b": "failed"})
    before = load_run(other)
    for given in (save("runs/one", {"a": "passed"}), tmp_path / "runs"):
        with pytest.raises(UsageError, match="would be lost"):
            report([given], other)
    assert load_run(other) == before


def test_an_undecodable_path_in_a_message_costs_no_result(make_run, tmp_path):
    message = "cannot open caf\udce9.so"
    run = make_run({"a": "failed"}, message=message, details={"observed": message})
    case = run.cases.pop()
    writer = RunWriter(run, tmp_path / "run")
    writer.case(case)
    writer.close(0)
    report([tmp_path / "run"], tmp_path / "out")
    assert [case.message for case in load_run(tmp_path / "out").cases] == [message]


def test_a_report_in_a_runs_own_folder_keeps_the_run_and_goes_with_it(save, make_run):
    folder = save("run", {"a": "passed"})
    before = load_run(folder)
    report([folder], folder)
    report([folder], folder)
    assert load_run(folder) == before
    with pytest.raises(UsageError, match="one of the runs"):
        report([folder, save("other", {})], folder)
    assert (folder / "index.html").exists()
    RunWriter(make_run({}), folder).close(0)
    assert not (folder / "index.html").exists()


@pytest.mark.parametrize(("outcome", "status"), [("failed", 1), ("unsupported", 3)])
def test_the_command_survives_a_windows_code_page(save, tmp_path, outcome, status):
    run = save("显存", {MARKUP: outcome})
    command = [sys.executable, "-m", "vramlab", "report", run, "--out", tmp_path / "报告"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252", "GITHUB_ACTIONS": ""}
    done = subprocess.run(command, env=environment, capture_output=True, encoding="cp1252")
    assert done.returncode == status, done.stderr
    assert "\\u62a5\\u544a" in done.stdout
    assert "\x1b" not in done.stdout
    assert ("[red]" in done.stdout) == (outcome == "failed")
