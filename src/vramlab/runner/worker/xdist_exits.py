"""A plugin for xdist's controller, which would not look at how its workers' processes end."""

import os
from typing import Any

import pytest

from vramlab.runner.worker.assignment import ORDINARY_ENDINGS

_gateways: list[Any] = []


def pytest_configure(config: pytest.Config) -> None:
    if hasattr(config, "workerinput"):
        # It was set for this process's own start, and would break scripts that a target runs.
        os.environ.pop("PYTHONSAFEPATH", None)


def pytest_xdist_newgateway(gateway: Any) -> None:
    _gateways.append(gateway)


@pytest.hookimpl(tryfirst=True)
def pytest_sessionfinish(session: pytest.Session) -> None:
    """End as the worst worker did. One that hangs is left to the runner's limit, not to xdist's."""
    if not _gateways:
        return
    for gateway in _gateways:
        gateway.exit()
    status = max((gateway._io.wait() for gateway in _gateways), key=abs)
    if status < 0:
        os.kill(os.getpid(), -status)
    if status or session.exitstatus in ORDINARY_ENDINGS:
        session.exitstatus = status
