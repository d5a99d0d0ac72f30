"""Machine files with defects. tests/driver_suite shows that each defect has its effect."""

import re
from pathlib import Path
from typing import get_args

import pytest

from vramlab.errors import UsageError
from vramlab.virtual.machines import Defect, Machine, load_machine

ROOT = Path(__file__).parents[2]


@pytest.fixture
def load(tmp_path):
    def load_text(text):
        (tmp_path / "machine.yaml").write_text(text)
        return load_machine(tmp_path / "machine.yaml")

    return load_text


def test_a_profile_starts_from_its_base(load):
    machine = load("name: mine\nbase: RX9070XT\nmemory: 8 GiB\ndefects: Release Leaks\n")
    own = {"name": "mine", "memory": 8 << 30, "defects": ("release-leaks",)}
    assert machine.model_dump() == load_machine("rx9070xt").model_dump() | own
    assert Machine.model_validate(machine.model_dump(mode="json")).defects == machine.defects


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("name: a\nbase: rx9070\n", r":2:7: .*rx9070xt"),
        ("name: a\nbase: h100\ndefects: [release-leak]\n", r":3:11: .*release-leaks"),
        ("base: h100\n", "'name' is missing"),
    ],
)
def test_a_mistake_is_named(load, text, problem):
    with pytest.raises(UsageError, match=problem):
        load(text)


def test_the_driver_and_the_manual_list_the_same_defects():
    header = (ROOT / "native/core/defects.h").read_text()
    members = re.findall(r"\w+", header.partition("enum class Defect {")[2].partition("}")[0])
    assert tuple(member.replace("_", "-") for member in members) == get_args(Defect)
    manual = (ROOT / "docs/virtual-gpus.md").read_text()
    assert [defect for defect in get_args(Defect) if f"| `{defect}` |" not in manual] == []


def test_the_manual_names_every_key_of_a_machine_file():
    manual = (ROOT / "docs/virtual-gpus.md").read_text()
    assert [key for key in Machine.model_fields if not re.search(f"`{key}`|\n{key}:", manual)] == []


def test_covering_an_unmapped_range_gets_its_memory_back(load, run_script, tmp_path):
    """That is comfy-aimdo's way around the defect."""
    load("name: a\nbase: rx9070xt\ndefects: unmap-keeps-memory\n")
    source = """
        import ctypes
        from vramlab import gpu
        driver, size = gpu.load(), 2 << 20
        before = driver.memory_info(0).free_bytes
        address, handle = driver.reserve(size), driver.create(size, 0)
        driver.map(address, size, handle)
        driver.unmap(address, size)
        driver.release(handle)
        assert driver.memory_info(0).free_bytes == before - size
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), ctypes.c_size_t(size), 0)
        assert driver.memory_info(0).free_bytes == before
    """
    run_script(source, tmp_path / "machine.yaml")
