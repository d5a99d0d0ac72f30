"""The SMI binding, checked against the vendors' own Python packages."""

import ctypes
import subprocess
import sys

import pynvml
import pytest

from vramlab.diagnose.watch.inject._vramlab_watch.cards import read_card
from vramlab.gpu import smi_binding
from vramlab.virtual import launch
from vramlab.virtual.machines import load_machine

PRELUDE = """
    import pytest
    from vramlab import gpu
    from vramlab.gpu.smi_binding import AmdSmi, Nvml
    driver = gpu.load()
    addresses = [driver.describe(device).pci_address for device in range(3)]
    for device in range(3):
        driver.set_device(device)
        driver.allocate((device + 1) << 26)
"""


@pytest.mark.parametrize("platform", ["linux", "wsl", "windows"])
def test_nvml_reads_what_pynvml_reads(run_script, tmp_path, platform):
    script = """
    import pynvml
    pynvml.nvmlInit()
    ours = Nvml()
    assert ours.pci_addresses() == sorted(addresses)
    assert ours.driver_version() == pynvml.nvmlSystemGetDriverVersion()
    for address in addresses:
        card = pynvml.nvmlDeviceGetHandleByPciBusId(address)
        memory = pynvml.nvmlDeviceGetMemoryInfo(card)
        assert (ours.total_bytes(address), ours.used_bytes(address)) == (memory.total, memory.used)
        assert ours.card_name(address) == pynvml.nvmlDeviceGetName(card)
        assert ours.drives_display(address) == pynvml.nvmlDeviceGetDisplayActive(card)
        for kind in ("Compute", "Graphics"):
            theirs = getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses")(card)
            assert ours.processes(address, kind) == {p.pid: p.usedGpuMemory for p in theirs}
    assert sum(map(ours.drives_display, addresses)) == 1
    with pytest.raises(OSError, match="Not Found"):
        ours.used_bytes("0000:fe:00.0")
    """
    machine = tmp_path / "desk.yaml"
    machine.write_text("{name: desk, base: h100, display: [1], neighbour: {memory: 1GiB}}")
    run_script(PRELUDE + script, machine, devices=3, platform=platform)


def test_amd_smi_reads_what_amdsmi_reads(run_script):
    script = """
    import amdsmi
    amdsmi.amdsmi_init()
    ours, cards = AmdSmi(), amdsmi.amdsmi_get_processor_handles()
    assert ours.pci_addresses() == list(map(amdsmi.amdsmi_get_gpu_device_bdf, cards))
    assert ours.pci_addresses() == sorted(addresses)
    for address in addresses:
        card = amdsmi.amdsmi_get_processor_handle_from_bdf(address)
        vram = amdsmi.AmdSmiMemoryType.VRAM
        assert ours.total_bytes(address) == amdsmi.amdsmi_get_gpu_memory_total(card, vram)
        assert ours.used_bytes(address) == amdsmi.amdsmi_get_gpu_memory_usage(card, vram)
        [process] = amdsmi.amdsmi_get_gpu_process_list(card)
        assert ours.processes(address) == {process["pid"]: process["memory_usage"]["vram_mem"]}
    assert ours.driver_version() == amdsmi.amdsmi_get_gpu_driver_info(card)["driver_version"]
    import ctypes
    from vramlab.gpu.smi_binding import AmdProcess
    theirs = amdsmi.amdsmi_wrapper.amdsmi_proc_info_t
    assert ctypes.sizeof(AmdProcess) == ctypes.sizeof(theirs)
    vram_offset = type(theirs().memory_usage).vram_mem.offset
    assert AmdProcess.vram_bytes.offset == theirs.memory_usage.offset + vram_offset
    with pytest.raises(OSError, match="AMDSMI_STATUS_NOT_FOUND"):
        ours.used_bytes("0000:fe:00.0")
    """
    run_script(PRELUDE + script, "mi300x", devices=3)


def test_amd_smi_packs_an_address_as_amdsmi_does(run_script):
    """Virtual cards differ only in their bus."""
    script = """
    from amdsmi import amdsmi_interface as theirs
    from vramlab.gpu.smi_binding import AmdSmi
    ours, address, asked = AmdSmi(), "1a2b:c3:1d.5", []
    ours._call_smi = lambda function, bdf, card: asked.append(bytes(bdf))
    ours.card_handle(address)
    assert asked == [bytes(theirs._make_amdsmi_bdf_from_list(theirs._parse_bdf(address)))]
    """
    run_script(script, "mi300x")


@pytest.mark.parametrize(
    ("our_struct", "their_name", "fields"),
    [
        (smi_binding.NvmlPciInfo, "nvmlPciInfo_t", {"bus_id": "busId"}),
        (
            smi_binding.NvmlProcess,
            "c_nvmlProcessInfo_v3_t",
            {"pid": "pid", "used_bytes": "usedGpuMemory"},
        ),
    ],
)
def test_structures_are_laid_out_as_pynvmls(our_struct, their_name, fields):
    their_struct = getattr(pynvml, their_name)
    assert ctypes.sizeof(our_struct) == ctypes.sizeof(their_struct)
    for our_field, their_field in fields.items():
        ours, theirs = getattr(our_struct, our_field), getattr(their_struct, their_field)
        assert (ours.offset, ours.size) == (theirs.offset, theirs.size)


def test_nvmls_used_leaves_out_what_the_driver_reserves_and_a_recordings_does_not():
    """Virtual cards reserve nothing, so this NVML answers through pynvml's structures."""

    def answer(function, card, memory):
        if function.endswith("_v2"):
            theirs = pynvml.c_nvmlMemory_v2_t.from_buffer(memory)
            assert theirs.version == pynvml.nvmlMemory_v2
            theirs.total, theirs.reserved, theirs.free, theirs.used = 1000, 30, 900, 70
        else:
            theirs = pynvml.c_nvmlMemory_t.from_buffer(memory)
            theirs.total, theirs.free, theirs.used = 1000, 900, 100

    nvml = object.__new__(smi_binding.Nvml)
    nvml._call_smi = answer
    nvml.card_handle = nvml.card_name = nvml.processes = lambda *_: {}

    assert nvml.used_bytes("0000:01:00.0") == 70
    assert read_card(nvml, "0000:01:00.0")["used_bytes"] == 100


def test_amd_smi_is_found_beside_its_package(tmp_path):
    package = tmp_path / "amdsmi"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "libamd_smi.so").symlink_to(launch.library_dir("rocm") / "libamd_smi.so")
    on_machine = launch.environment(load_machine("mi300x"))
    variables = {
        "PYTHONPATH": tmp_path,
        "LD_PRELOAD": launch.core_library(),
        launch.CONFIG_VARIABLE: on_machine[launch.CONFIG_VARIABLE],
    }
    source = "from vramlab.gpu.smi_binding import AmdSmi; print(len(AmdSmi().pci_addresses()))"

    assert subprocess.check_output([sys.executable, "-c", source], env=variables) == b"1\n"
