"""These need one of AMD's runtimes. `nox -s hip` fetches one, and names it in the variable."""

import os

import pytest

from vramlab.virtual.machines import load_machine
from vramlab.virtual.real_hip.opening import open_runtime


@pytest.fixture(scope="session", autouse=True)
def hip_runtime():
    """What to give --hip-runtime."""
    return os.environ.get("VRAMLAB_HIP_RUNTIME") or pytest.skip("VRAMLAB_HIP_RUNTIME is not set")


@pytest.fixture(scope="session")
def runtime(hip_runtime):
    return open_runtime(hip_runtime, [load_machine("mi300x")])
