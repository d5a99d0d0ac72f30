import json
import subprocess
import sys
from pathlib import Path

import pytest

from vramlab.virtual import DEFAULT_MACHINES, launch
from vramlab.virtual.machines import load_machine


@pytest.fixture
def on_gpu():
    """Run a command of on_gpu.py on two of a vendor's virtual GPUs."""

    def run(vendor, *arguments):
        environment = launch.environment(load_machine(DEFAULT_MACHINES[vendor]), devices=2)
        command = [sys.executable, Path(__file__).with_name("on_gpu.py"), *arguments]
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
        return json.loads(done.stdout)

    return run
