"""Packs for a driver's defects. Their C is built against the vendors' own headers."""

import shutil
import subprocess
import sys

import pytest
import yaml

from vramlab.gpu.functions import FUNCTIONS, symbol_of
from vramlab.paths import shipped
from vramlab.repro.write.c_source import build_command, write_c
from vramlab.repro.write.script import Program
from vramlab.targets.registry import resolve
from vramlab.virtual import launch
from vramlab.virtual.machines import DEFECTS

MACHINES = {"cuda": "h100", "rocm": "mi300x"}
LIBRARIES = {"cuda": "libcuda.so.1", "rocm": "libamdhip64.so.7"}
SAMPLE = "wide-unmap-breaks-address-free"
SHOWN_BY = {
    "unmap-keeps-memory": ("cuda", "*range_stays_reserved"),
    "release-leaks": ("rocm", "*once_everything_is_freed"),
    "failed-async-keeps-memory": ("rocm", "*keeps_nothing[allocate_async]"),
    "fresh-mappings-lose-writes": ("cuda", "*first_write[copy]"),
    "handles-alias": ("rocm", "*never_alias[copy]"),
    "set-access-rejects-sizes": ("rocm", "*mappings_of_unequal_sizes"),
    "peer-copies-corrupt": ("cuda", "*pair_copies_exactly[enabled]"),
    "address-space-runs-out": ("rocm", "*can_be_reserved_again"),
    "free-memory-overstated": ("cuda", "test_free_memory_can_be_had"),
    "second-gpu-breaks-pinned-copies": ("cuda", "*does_not_affect_copies[registered]"),
    SAMPLE: ("cuda", "test_one_unmap_can_take_several_mappings"),
    "create-ignores-device": ("rocm", "*taken_from_the_device_named"),
    "early-threshold-ignored": ("rocm", "*heeds_its_release_threshold"),
    "stream-on-full-card-crashes": ("rocm", "*is_made_or_refused"),
}
STRUCTS = ("allocation", "pool_properties", "access", "threshold")
ON_ONE_CARD = ("address-space-runs-out", "stream-on-full-card-crashes")
CARELESS_TEST = """
import pytest

@pytest.mark.targets("driver")
def test_careless(lab):
    block = lab.get("allocate", 4096)
    for byte in (1, 2):
        lab.do("fill", block, byte, 4096, lab.get("create_stream", 1))
"""


def build(vendor, source, *flags):
    program = source.parent.parent / "built"
    command = build_command(
        vendor, source, program, str(launch.library_dir(vendor) / LIBRARIES[vendor])
    )
    if command is None:
        pytest.skip(f"needs the {vendor} headers; see docs/failures.md#packs")
    built = subprocess.run([*command, "-Wall", "-Werror", *flags], capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    return program


def each_defect():
    return [pytest.param(d, marks=[] if d == SAMPLE else [pytest.mark.slow]) for d in DEFECTS]


@pytest.mark.parametrize("defect", each_defect())
def test_both_programs_fail_until_the_defect_is_switched_off(desk, defect):
    vendor, test = SHOWN_BY[defect]
    profile = {"name": "flawed", "base": MACHINES[vendor], "defects": [defect]}
    (desk.folder / "flawed.yaml").write_text(yaml.safe_dump(profile))
    selection = ("--matrix", "full", "--only", "machine=flawed.yaml", "--test", test)
    desk.fail("driver", *selection, vendor=vendor, devices=1 if defect in ON_ONE_CARD else 2)
    (desk.folder / "flawed.yaml").unlink()  # a pack must not need it

    made = desk.vramlab("repro", "run", "--out", "packs")

    assert made.returncode == 0, made.stdout
    for pack in map(desk.open, (desk.folder / "packs").glob("*/")):
        program = build(vendor, pack.folder / "repro.c")
        assert (pack.manifest["layer"], pack.manifest["template"]) == ("driver", "general")
        assert f"virtual driver, with the defect {defect} switched on" in pack.text("issue.md")
        assert pack.manifest["c_file"]["failures"] > 0
        commands = [[sys.executable, pack.folder / "repro.py"], [program]]
        assert {pack.execute(*command).returncode for command in commands} == {1}
        mended = yaml.safe_load(pack.text("machine.yaml")) | {"defects": []}
        (pack.folder / "machine.yaml").write_text(yaml.safe_dump(mended))
        assert {pack.execute(*command).returncode for command in commands} == {0}


@pytest.mark.slow
def test_a_missing_wait_is_the_callers_fault_and_not_the_drivers(desk):
    """Two streams fill one block, and the test does not order them."""
    suite = desk.folder / "suite"
    shutil.copytree(shipped("suite"), suite, ignore=shutil.ignore_patterns("test_*", "__pycache__"))
    (suite / "driver" / "test_careless.py").write_text(CARELESS_TEST)
    desk.fail("driver", _VRAMLAB_SUITE=str(suite))

    pack = desk.pack()

    assert (pack.manifest["race_check"], pack.manifest["layer"]) == ("found", "caller")
    assert not (pack.folder / "repro.c").exists()


@pytest.mark.parametrize("vendor", MACHINES)
@pytest.mark.parametrize("language", ["c", "c++"])
def test_every_call_compiles_with_arguments_of_any_kind(tmp_path, vendor, language):
    functions = {symbol_of(name, vendor): row.parameters for name, row in FUNCTIONS.items()}
    del functions[None], functions[symbol_of("open_block", vendor)]  # these take a struct by value
    del functions[symbol_of("open_event", vendor)]
    steps = [{"do": "start", "args": {}}, {"do": "buffer", "args": {"size_bytes": 1}, "as": "host"}]
    steps += [{"do": "struct", "args": {"kind": kind, "device": 0}, "as": kind} for kind in STRUCTS]
    inside = {"op": "+", "left": {"ref": "host"}, "right": 8}
    for function, words in functions.items():
        for value in (None, inside):
            arguments = [{"out": "pointer"} if "&" in word and value else value for word in words]
            steps.append({"do": "call", "args": {"function": function, "arguments": arguments}})
    steps += [{"do": "switch_thread", "args": {"number": 1}}, {"do": "finish", "args": {}}]
    facts = {"title": "a */ b /* ??/", "rule": 'a "rule"\n', "kind": "driver", "devices": 1}
    source = tmp_path / "pack" / f"repro.{language}"
    source.parent.mkdir()
    source.write_text(write_c(Program(steps=steps, vendor=vendor, spec=resolve("driver"), **facts)))

    assert build(vendor, source, "-Wno-unused-result").exists()
