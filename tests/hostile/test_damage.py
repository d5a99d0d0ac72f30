"""A driver's defect fails the case that meets it, and no other."""

import textwrap

DEFECTIVE = "base: rx7900xtx, defects: [failed-async-keeps-memory]"
ITS_TEST = "driver/test_exhaustion.py::test_a_refused_request_keeps_nothing[allocate_async]"
AND_LATER_ONES = ("-k", "test_exhaustion or test_fresh_memory or test_recovery")

# ROCm's refusal also corrupts the host's heap, which shows as the process ends.
ABORTING = """
    import atexit, os

    def pytest_runtest_call(item):
        if "allocate_async" in item.name:
            atexit.register(os.abort)
"""


def test_the_cases_after_a_damaged_card_get_a_fresh_process(rehearse, tmp_path, monkeypatch):
    (tmp_path / "aborting.py").write_text(textwrap.dedent(ABORTING))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    arguments = "--target", "driver", "--strict", *AND_LATER_ONES, "--", "-paborting"
    run = rehearse(DEFECTIVE, *arguments)
    assert [case["test"] for case in run.having("failed")] == [ITS_TEST], run.output
    assert len(run.having("passed")) > 15


def test_a_pool_may_keep_of_a_refusal_what_a_trim_returns(rehearse):
    machine = "base: rtx3060, defects: [refused-async-fills-pool]"
    arguments = "--target", "driver", "--target", "driver-pool", "-k", "keeps_nothing"
    run = rehearse(machine, *arguments)
    assert {case["outcome"] for case in run.cases} == {"passed"}, run.output
    [observed] = [case["details"]["observations"] for case in run.cases if case["test"] == ITS_TEST]
    assert observed["what a refused pool keeps until a trim"] > 2**30
