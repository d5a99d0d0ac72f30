"""Results and recordings of 0.1.0 open whole. A later release may add fields to what it prints."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

# The exit status of each one's report.
RUNS = {"allocator": 1, "offloader": 1, "driver": 1, "hung": 1, "soak": 0, "merged": 1}


def read(*parts):
    return json.loads(Path(*parts).read_text("utf-8"))


def cut_to(old, new):
    """`new` without the fields that `old` lacks, at any depth."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: cut_to(old[key], new[key]) for key in old if key in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(cut_to, old, new))
    return new


def in_order(run):
    """Order is no part of the format."""
    for group in run["plan"]["groups"]:
        group["case_ids"] = sorted(group["case_ids"] or [])
    run["cases"].sort(key=lambda case: case["id"])
    return run


@pytest.mark.parametrize("name", RUNS)
def test_every_field_of_stored_results_comes_back_in_a_report(stored, vramlab, name):
    stored("results")
    old = in_order(read(name, "results.json"))
    del old["format"]
    for case in old["cases"]:
        case["source"] = case["source"] or name

    done = vramlab("report", name, "--out", "report")

    assert done.status == RUNS[name], done.output
    assert cut_to(old, in_order(read("report", "results.json"))) == old
    page = Path("report", "index.html").read_text("utf-8")
    assert all(case["test"].rpartition("::")[2] in page for case in old["cases"])
    assert len(list(ElementTree.parse("report/junit.xml").iter("testcase"))) >= len(old["cases"])


def test_a_killed_runs_journal_gives_its_cases_and_what_is_missing(stored, vramlab):
    stored("results")
    lines = Path("killed", "journal.jsonl").read_text("utf-8").splitlines()
    head, _, finished, _, unfinished = map(json.loads, lines)

    assert vramlab("report", "killed", "--out", "report").status == 3

    report = read("report", "results.json")
    cases = [finished["case"] | {"source": "killed"}]
    assert cut_to(cases, report["cases"]) == cases
    assert cut_to(head["environment"], report["environment"]) == head["environment"]
    assert [gap["case_ids"] for gap in report["missing"]] == [unfinished["case_ids"]]


def test_a_stored_plan_still_shows_which_job_never_reported(stored, vramlab):
    stored("results")

    assert vramlab("report", "planned", "--out", "alone").status == 3
    assert vramlab("report", "planned", "soak", "--out", "both").status == 0

    [gap] = read("alone", "results.json")["missing"]
    assert (gap["target"], gap["cell"]["machine"]) == ("reference-offload", "rx9070xt")


def test_compare_reads_each_outcome_and_figure_of_stored_results(stored, vramlab):
    stored("results")
    old = read("allocator", "results.json")
    fixed = [case | {"outcome": "passed"} for case in old["cases"]]
    Path("fixed.json").write_text(json.dumps(old | {"cases": fixed}))
    soak = read("soak", "results.json")
    series = soak["cases"][0]["details"]["series"]
    peak_bytes = max(series["device_bytes"])
    series["device_bytes"][1] = 1 << 40
    Path("grown.json").write_text(json.dumps(soak))

    outcomes = vramlab("compare", "fixed.json", "allocator", "--json")
    figures = vramlab("compare", "soak", "grown.json", "--json")

    assert outcomes.status == 1
    assert {case["id"]: case["new"] for case in json.loads(outcomes.stdout)["cases"]} == {
        case["id"]: case["outcome"] for case in old["cases"] if case["outcome"] != "passed"
    }
    [moved] = json.loads(figures.stdout)["figures"]
    assert (moved["old_bytes"], moved["new_bytes"]) == (peak_bytes, 1 << 40)


def test_a_stored_case_is_matched_with_the_same_case_of_today(stored, vramlab, run, tmp_path):
    stored("results")
    [old] = read("offloader", "results.json")["cases"]
    _, _, *arguments = old["rerun"].removesuffix(" --out vramlab-rerun").split()

    [new] = run(*arguments).cases
    done = vramlab("compare", "offloader", tmp_path / "run", "--json")

    assert (new["id"], new["group"], new["cell"]) == (old["id"], old["group"], old["cell"])
    comparison = json.loads(done.stdout)
    assert (done.status, comparison["compared"], comparison["cases"]) == (0, 1, [])


def test_a_stored_recording_gives_the_same_failures(stored, vramlab):
    stored("recordings")
    old = read("explained.json")
    del old["format"]

    done = vramlab("explain", "oom.jsonl", "--json")

    assert cut_to(old, json.loads(done.stdout)) == old


def test_stored_recordings_give_the_same_peaks_endings_and_settings(stored, vramlab):
    stored("recordings")
    old = read("compared.json")
    del old["format"]

    done = vramlab("compare", "fine.jsonl", "oom.jsonl", "--json")

    assert done.status == 1
    assert cut_to(old, json.loads(done.stdout)) == old
