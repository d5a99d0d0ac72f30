"""Everything here runs torch in child processes, each of which costs seconds to start."""

import os
import subprocess
import sys

import pytest


@pytest.fixture(scope="session")
def run_checked():
    """Run Python under `vramlab exec --check`, and give its output if all is well."""

    def run(options, *arguments, allocator="backend:native"):
        command = [sys.executable, "-m", "vramlab", "exec", "--machine", "rtx5090", "--check"]
        command += [*options.split(), "--", sys.executable, *arguments]
        env = os.environ | {"PYTORCH_CUDA_ALLOC_CONF": allocator}
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run
