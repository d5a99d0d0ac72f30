"""Results of a real HIP runtime are named as such, and never mixed with another's."""

import pytest

from vramlab.axes import Cell
from vramlab.results.compare import compare_runs
from vramlab.results.compatibility import compatibility_markdown
from vramlab.results.junit import junit_xml
from vramlab.results.merge import merge
from vramlab.results.model import Explanation, RealHip
from vramlab.results.page import page_html
from vramlab.results.summary import summary_markdown
from vramlab.runner.plan.known_failures import KnownFailure, KnownFailures

OLD = RealHip(version="6.3.42134", build="aaaa", path="/opt/rocm-6.3/lib/libamdhip64.so.6")
NEW = RealHip(version="7.2.53211", build="bbbb", path="/opt/rocm-7.2/lib/libamdhip64.so.7")
PATCHED = NEW.model_copy(update={"build": "cccc"})


@pytest.fixture
def run_on(make_run):
    def make(runtime, outcomes, **fields):
        run = make_run(outcomes, **fields)
        run.environment.gpus[0].hip_runtime = runtime
        for item in (*run.cases, *run.plan.groups):
            item.hip_runtime = runtime.name if runtime else ""
        for case in run.cases:
            case.cell["vendor"] = "rocm"
        return run

    return make


def test_a_merge_keeps_each_runtimes_result(run_on):
    runs = {
        "imitated": run_on(None, {"a": "passed"}),
        "old": run_on(OLD, {"a": "passed"}),
        "new": run_on(NEW, {"a": "failed"}),
        "patched": run_on(PATCHED, {"a": None}),
        "card": run_on(None, {"a": "passed"}, virtual=False),
    }
    merged = merge(runs)
    assert {case.source: case.outcome for case in merged.cases} == {
        "imitated": "passed",
        "old": "passed",
        "new": "failed",
        "card": "passed",
    }
    assert [gap.hip_runtime for gap in merged.missing] == [PATCHED.name]
    assert [pair.hip_runtime for pair in merged.disagreements] == [NEW.name]


def test_shards_of_one_build_merge_wherever_it_lay(run_on):
    moved = NEW.model_copy(update={"path": "/elsewhere"})
    first, second = {"a": "passed", "b": None}, {"a": None, "b": "passed"}
    assert merge({"1": run_on(NEW, first), "2": run_on(moved, second)}).complete


@pytest.mark.parametrize("render", [summary_markdown, compatibility_markdown, junit_xml, page_html])
def test_every_rendering_names_the_runtime_and_calls_the_gpus_virtual(run_on, render):
    merged = merge({"old": run_on(OLD, {"a": "passed"}), "new": run_on(NEW, {"a": "failed"})})
    text = render(merged)
    text = text.decode() if isinstance(text, bytes) else text.replace("&#39;", "'")
    for runtime in (OLD, NEW):
        assert f"virtual GPUs under AMD's real HIP {runtime.version}" in text


def test_compare_names_both_runtimes_and_each_known_cause_once(run_on):
    tests = [f"f.py::test_{number}" for number in range(30)]
    new = run_on(NEW, dict.fromkeys(tests, "known-failure"))
    for case in new.cases:
        case.known_failure = Explanation(reason="rare" if case.test == tests[9] else "common")
    text = compare_runs(run_on(OLD, dict.fromkeys(tests, "passed")), new).render()
    assert OLD.version in text.splitlines()[0]
    assert NEW.version in text.splitlines()[1]
    assert (text.count("known: common"), text.count("known: rare")) == (1, 1)


def test_one_runtimes_failure_does_not_hide_anothers_regression(run_on):
    def both(on_old):
        return merge({"old": run_on(OLD, {"a": on_old}), "new": run_on(NEW, {"a": "failed"})})

    [change] = compare_runs(both("passed"), both("failed")).cases
    assert change.change == "regressed"
    assert OLD.version in change.id


@pytest.mark.parametrize(
    ("keys", "runtime", "applies"),
    [
        ({}, NEW, True),
        ({}, OLD, False),
        ({}, None, False),
        ({"card": ["*"]}, NEW, False),
        ({"smi_driver_versions": ">=1"}, NEW, False),
    ],
)
def test_a_known_failure_of_a_version_applies_to_that_real_runtime_alone(keys, runtime, applies):
    entry = KnownFailure(target=["t"], test=["*"], reason="r", driver_versions=">=7.2", **keys)
    cell = Cell.from_axes(
        {"vendor": "rocm", "machine": "mi300x", "devices": 1, "platform": "linux"}
    )
    known = KnownFailures([(None, entry)], {})
    verdict = known.judge("t", "f.py::a", cell, virtual=True, failure="no", real_hip=runtime)
    assert (verdict is entry) == applies
