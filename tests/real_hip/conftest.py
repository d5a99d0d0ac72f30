"""These need one of AMD's runtimes. `nox -s hip` fetches one, and names it in the variable."""

import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def hip_runtime():
    """What to give --hip-runtime."""
    return os.environ.get("VRAMLAB_HIP_RUNTIME") or pytest.skip("VRAMLAB_HIP_RUNTIME is not set")
