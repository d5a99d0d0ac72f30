"""A pytest plugin that prints each case's verdict and details, as one line of JSON at the end."""

import json

import pytest

from vramlab.outcomes import Violation
from vramlab.runner.worker.collection import CASE

_cases = {}


def pytest_addoption(pluginmanager):
    pluginmanager.set_blocked("vramlab-forks")  # the verdicts are gathered in this process


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when == "call" or not report.passed:
        error = call.excinfo and call.excinfo.value
        case = item.stash[CASE]
        verdict = {"outcome": report.outcome, "message": str(error), "details": case.details}
        if report.failed and not isinstance(error, Violation):
            verdict["outcome"] = "broken"
        _cases.setdefault(case.test.partition("::")[2], verdict)
    return report


def pytest_unconfigure():
    print(f"\n{json.dumps(_cases)}")
