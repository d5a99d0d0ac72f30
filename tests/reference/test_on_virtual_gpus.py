"""A process has one virtual machine for life, so the tests in on_gpu/ run in a child for each."""

import subprocess
import sys
from pathlib import Path

import pytest

from vramlab.sizes import MiB
from vramlab.virtual import launch
from vramlab.virtual.machines import load_machine

ON_GPU = Path(__file__).with_name("on_gpu")
EVERYWHERE = ["allocator.py", "self_check.py", "offloader.py", "offloader_walks.py"]


@pytest.mark.skipif(launch.why_unavailable() is not None, reason="needs virtual GPUs")
@pytest.mark.parametrize(
    ("machine", "platform", "files"),
    [
        pytest.param("rtx5090", "linux", EVERYWHERE, id="cuda"),
        pytest.param("rx9070xt", "linux", EVERYWHERE, id="rocm"),
        pytest.param("rtx5090", "linux", ["interrupts.py"], id="cuda-interrupts"),
        pytest.param("rtx5090", "wsl", ["spill.py"], id="cuda-wsl"),
    ],
)
def test_the_reference_on(machine, platform, files):
    environment = launch.environment(
        load_machine(machine), devices=2, platform=platform, memory_bytes=128 * MiB
    )
    run_in_child(files, environment)


# The defects that it works around, and what its self-check says of each.
VERDICTS = {
    "unmap-keeps-memory": "returns no memory",
    "release-leaks": "returns no memory",
    "fresh-mappings-lose-writes": "lose writes",
    "handles-alias": "share memory",
    "set-access-rejects-sizes": "",
    "wide-unmap-breaks-address-free": "",
    "failed-async-keeps-memory": "",
    "free-memory-overstated": "",
    "second-gpu-breaks-pinned-copies": "",
    "address-space-runs-out": "",
}


@pytest.mark.skipif(launch.why_unavailable() is not None, reason="needs virtual GPUs")
@pytest.mark.parametrize("defect", VERDICTS)
def test_the_reference_survives(defect):
    machine = load_machine("rx9070xt").model_copy(update={"defects": (defect,)})
    environment = launch.environment(machine, devices=2)
    run_in_child(["defects.py"], environment | {"VERDICT": VERDICTS[defect]})


def run_in_child(files, environment):
    child = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "no:cacheprovider",
            "-o",
            "pythonpath=tests/reference",
        ]
        + [str(ON_GPU / name) for name in files],
        env=environment | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert child.returncode == 0, child.stdout + child.stderr


def test_importing_the_package_loads_nothing_until_the_allocator_is_asked_for():
    script = """if True:
        import sys, vramlab
        assert [name for name in sys.modules if name.startswith("vramlab.")] == []
        assert vramlab.Allocator.__name__ == "Allocator"
    """
    subprocess.run([sys.executable, "-c", script], check=True)
