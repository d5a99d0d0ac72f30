"""A plugin that ends pytest where it would begin to run tests, to try the user's options."""

import pytest

# Options such as --help and --markers never come this far, and end pytest with 0.
_WOULD_RUN_TESTS = 75


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("numprocesses", None):
        raise pytest.UsageError("give -n to vramlab run, before the --")


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session: pytest.Session) -> None:
    runs_nothing = any(session.config.getoption(name) for name in ("collectonly", "setuponly"))
    pytest.exit("rehearsed", returncode=0 if runs_nothing else _WOULD_RUN_TESTS)
