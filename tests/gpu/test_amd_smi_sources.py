"""AMD's figures, on machines whose `amdsmi` is absent, mismatched or inside ROCm's wheels."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from vramlab.gpu import amdgpu, smi
from vramlab.gpu.smi import CardReading
from vramlab.virtual import launch
from vramlab.virtual.machines import load_machine

PYPROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
READING = """
import json, os, sys
from vramlab import gpu
from vramlab.gpu.smi import open_smi
driver = gpu.load()
driver.set_device(0)
driver.allocate(1 << 26)
smi = open_smi("rocm")
own_bytes = smi.card(driver.pci_address(0)).processes[os.getpid()]
assert own_bytes >= 1 << 26 and smi.driver_version() and not sys.modules.get("amdsmi")
print(json.dumps(smi.gaps))
"""
ADDRESS = "0001:c3:00.0"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def names(requirements):
    return {Requirement(each).name for each in requirements}


def test_only_the_tests_install_amdsmi():
    project = PYPROJECT["project"]
    lists = project["optional-dependencies"] | {"vramlab": project["dependencies"]}
    lists |= {f"group {name}": group for name, group in PYPROJECT["dependency-groups"].items()}
    assert [name for name, each in lists.items() if "amdsmi" in names(each)] == ["group tests"]


def test_every_extra_with_torch_has_numpy():
    extras = map(names, PYPROJECT["project"]["optional-dependencies"].values())
    assert {"numpy" in extra for extra in extras if "torch" in extra} == {True}


def test_without_its_package_the_library_gives_everything(run_script):
    assert run_script("import sys; sys.modules['amdsmi'] = None" + READING, "mi300x") == "[]\n"


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import ctypes; ctypes.CDLL('libamd_smi.so').amdsmi_of_a_later_release", "later_release"),
        ("print('Unable to find the library'); {}['libamd_smi.so']", "KeyError"),
        ("raise SystemExit('no driver')", "no driver"),
    ],
)
def test_a_mismatched_package_is_a_named_gap_and_nothing_worse(run_script, tmp_path, source, cause):
    write(tmp_path, {"amdsmi/__init__.py": source})
    [gap] = json.loads(run_script(READING, "mi300x", variables={"PYTHONPATH": str(tmp_path)}))
    assert "amdsmi package" in gap
    assert cause in gap


@pytest.fixture
def beside_wheels(tmp_path):
    """Runs Python where ROCm's wheels hold the library and the real package, as they lay them out.

    ROCM_PATH names another ROCm, and the `amdsmi` in site-packages is broken.
    """
    wheel, library = tmp_path / "_rocm_sdk_core", launch.library_dir("rocm") / "libamd_smi.so"
    package = Path(importlib.util.find_spec("amdsmi").origin).parent
    write(tmp_path, {"_rocm_sdk_core/__init__.py": "", "amdsmi.py": "raise AttributeError"})
    shutil.copytree(package, wheel / "share/amd_smi/amdsmi")
    for copy in (wheel / "lib/libamd_smi.so.26", tmp_path / "other/lib/libamd_smi.so"):
        copy.parent.mkdir(parents=True)
        shutil.copy(library, copy)
    variables = {
        "PYTHONPATH": tmp_path,
        "ROCM_PATH": tmp_path / "other",
        "LD_PRELOAD": launch.core_library(),
        launch.CONFIG_VARIABLE: launch.environment(load_machine("mi300x"))[launch.CONFIG_VARIABLE],
    }
    return lambda source: subprocess.check_output(
        [sys.executable, "-c", source], env=variables, text=True
    )


@pytest.mark.parametrize(
    "module", ["vramlab.gpu", "vramlab.diagnose.watch.inject._vramlab_watch.shared"]
)
def test_the_library_of_rocms_wheels_comes_first(beside_wheels, module):
    printed = beside_wheels(f"from {module} import smi_binding as b; print(b.AmdSmi().library)")
    assert "_rocm_sdk_core/lib/libamd_smi.so.26" in printed


def test_a_library_that_is_loaded_already_gets_no_second_copy(beside_wheels):
    printed = beside_wheels("""
import ctypes, os
from vramlab.gpu.smi_binding import AmdSmi
ctypes.CDLL(os.environ["ROCM_PATH"] + "/lib/libamd_smi.so")
print(AmdSmi().library)
""")
    assert "other/lib/libamd_smi.so" in printed


def test_a_library_of_another_release_is_read_by_the_package_that_came_with_it(beside_wheels):
    printed = beside_wheels("""
from vramlab.gpu.smi import AmdSmi, open_smi
AmdSmi._release = lambda self: (27, 0)
smi = open_smi("rocm")
print(smi.driver_version(), smi.card(AmdSmi().pci_addresses()[0]).processes, smi.gaps)
""")
    assert printed == "7.1.0 {} []\n"


def test_structures_of_an_unknown_release_are_never_read(run_script):
    script = """
    import sys
    from vramlab.gpu.smi import AmdSmi, open_smi
    sys.modules["amdsmi"], AmdSmi._release = None, lambda self: (26, 1)
    smi = open_smi("rocm")
    card = smi.card(AmdSmi().pci_addresses()[0])
    assert card.total_bytes and card.processes is None
    print(*smi.gaps)
    """
    assert "process list: library 26.1 needs its own amdsmi package" in run_script(script, "mi300x")


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    """A machine with two cards and no libamd_smi."""

    def no_library():
        raise OSError("libamd_smi.so was not found")

    monkeypatch.setattr(amdgpu, "SYSFS", tmp_path)
    monkeypatch.setattr(smi, "AmdSmi", no_library)
    card = {"mem_info_vram_total": 1000, "mem_info_vram_used": 70}
    write(tmp_path / "bus/pci/devices" / ADDRESS, card)
    write(tmp_path / "class/kfd/kfd", node(0, 0, 0, 0) | node(1, 11, 0, 0xC300))
    write(tmp_path / "class/kfd/kfd", node(2, 22, 1, 0xC300))
    (tmp_path / "class/kfd/kfd/proc").mkdir()
    return tmp_path / "class/kfd/kfd"


def node(number, gpu_id, domain, location):
    return {
        f"topology/nodes/{number}/gpu_id": gpu_id,
        f"topology/nodes/{number}/properties": f"location_id {location}\ndomain {domain}",
    }


def test_the_kernel_alone_shows_that_a_card_is_unshared(kernel):
    write(kernel, {f"proc/{os.getpid()}/vram_22": 0, "proc/7/vram_11": 50})
    assert smi._RocmSmi().card(ADDRESS) == CardReading(1000, 70, {}, False)
    assert smi._RocmSmi().card("0000:05:00.0") == CardReading()


def test_the_kernel_alone_shows_a_neighbour(kernel):
    write(kernel, {"proc/7/vram_11": 50, "proc/7/vram_22": 60})
    assert smi._RocmSmi().card(ADDRESS).processes == {7: 60}


@pytest.mark.parametrize("partition", [1, 1 << 28])
def test_a_neighbour_on_another_partition_shares_the_card(kernel, partition):
    write(kernel, node(3, 33, 1, 0xC300 | partition) | {"proc/7/vram_33": 60})
    assert smi._RocmSmi().card(ADDRESS).processes == {7: None}


@pytest.mark.parametrize("hidden", ["proc", "topology/nodes/2"])
def test_a_kernel_that_hides_its_processes_does_not_show_an_idle_card(kernel, hidden):
    shutil.rmtree(kernel / hidden)
    rocm = smi._RocmSmi()
    assert rocm.card(ADDRESS).processes is None
    assert "process list" in rocm.gaps[-1]
