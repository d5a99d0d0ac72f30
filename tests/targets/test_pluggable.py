"""A library with only allocate and free is judged from outside."""

import subprocess
from pathlib import Path

import pytest

from vramlab.virtual import launch

SOURCE = Path(__file__).with_name("caching_allocator.cpp")
RUNTIMES = {"cuda": "libcudart.so.13", "rocm": "libamdhip64.so.7"}
ONE_CELL = ("--virtual", "--only", "platform=linux", "--only", "devices=2")


def build(folder, vendor, fault):
    library = folder / f"lib {fault}.so"
    flags = [
        "-shared",
        "-fPIC",
        "-std=c++17",
        f"-DFAULT={fault}",
        *(["-DHIP"] if vendor == "rocm" else []),
    ]
    runtime = launch.library_dir(vendor) / RUNTIMES[vendor]
    subprocess.run(["c++", *flags, SOURCE, runtime, "-o", library], check=True)
    return ("--vendor", vendor, "--target", f"pluggable:{library}:allocate:release")


@pytest.mark.parametrize("vendor", ["cuda", pytest.param("rocm", marks=pytest.mark.slow)])
def test_a_legal_library_passes(run_suite, tmp_path, vendor):
    run = run_suite(*ONE_CELL, *build(tmp_path, vendor, "none"))
    assert run.status == 0, run.output
    assert len(run.having("passed")) > 40


@pytest.mark.parametrize(
    ("vendor", "fault", "test"),
    [
        ("cuda", "wrong_device", "test_a_block_is_on_the_device_asked_for"),
        ("rocm", "busy_stream", "test_a_busy_block_is_not_given_to_another_stream"),
        ("cuda", "too_short", "test_blocks_hold_every_byte_asked_for"),
        ("rocm", "misaligned", "test_blocks_are_aligned"),
        ("cuda", "keeps_device", "test_the_current_device_is_left_as_found"),
        ("rocm", "grows", "test_device_memory_does_not_grow"),
        ("cuda", "hoards", "test_idle_memory_is_used_before_refusing"),
    ],
)
def test_each_illegal_library_breaks_its_promise(run_suite, tmp_path, vendor, fault, test):
    run = run_suite(*ONE_CELL, *build(tmp_path, vendor, fault), "-k", test)
    assert run.status == 1, run.output
    assert all("expected" in case["message"] for case in run.having("failed"))
