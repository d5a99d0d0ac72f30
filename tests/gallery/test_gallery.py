"""Sound designs, unlike the reference and unlike each other. None may ever fail."""

import importlib
from pathlib import Path

import pytest

HERE = Path(__file__).parent

LIBRARIES = [
    "power_of_two",
    "small_slabs",
    "large_slabs",
    "events",
    "delayed",
    "thread_caches",
    "mapped",
    "stream_ordered",
    "fixed_arena",
    "growing_arena",
    "undeclared_arena",
]
ALLOCATORS = [
    "arenas:FixedArena",
    "arenas:preallocating",
    "arenas:GrowingArena",
    "vmm_pool:VmmPool",
    "buddy:Buddy",
    "bins:binning",
    "bins:CappedBins",
    "stream_lists:StreamLists",
    "segments:Segments",
    "async_pool:AsyncPool",
    "quarantine:Quarantine",
    "delayed:Batched",
    "delayed:Reaped",
    "watermark:watermark",
]
OFFLOADERS = ["on_demand:OnDemand", "ring:Ring", "in_place:PinsInPlace"]
DESIGNS = [*LIBRARIES, *ALLOCATORS, *OFFLOADERS]

# One for each seed. The platforms that spill cannot judge a refusal, so Linux has most.
CELLS = [
    {"vendor": "cuda", "platform": "linux", "devices": 2, "current_device": "other"},
    {"vendor": "rocm", "platform": "linux", "devices": 2, "current_device": "other"},
    {"vendor": "cuda", "platform": "linux", "devices": 1, "machine": "rtx3060"},
    {"vendor": "rocm", "platform": "linux", "devices": 1},
    {"vendor": "cuda", "platform": "linux", "devices": 2, "current_device": "owner"},
    {"vendor": "rocm", "platform": "linux", "devices": 4, "machine": "mi300x"},
    {"vendor": "cuda", "platform": "windows", "devices": 2, "current_device": "other"},
    {"vendor": "rocm", "platform": "windows", "devices": 2, "current_device": "owner"},
    {"vendor": "cuda", "platform": "wsl", "devices": 1},
    {"vendor": "rocm", "platform": "wsl", "devices": 1},
]

# A design that has the member must pass the test, and not merely escape it.
JUDGED_BY = {
    "allocate": "test_blocks_hold_every_byte_asked_for",
    "free": "test_device_memory_does_not_grow",
    "record_stream": "test_a_recorded_stream_delays_reuse",
    "counted_bytes": "test_the_books_balance_after_reuse",
    "reserved_bytes": "test_reserved_bytes_agree_with_the_driver",
    "set_budget": "test_a_budget_is_held",
    "rejects_bad_frees": "test_a_double_free_is_refused",
    "trim": "test_trimming_returns_idle_memory",
    "load": "test_every_layer_finds_its_weight",
}


def names_among(cases):
    return {case["test"].partition("::")[2].partition("[")[0] for case in cases}


@pytest.fixture
def members_of(monkeypatch):
    monkeypatch.syspath_prepend(HERE)

    def members(design):
        if design in LIBRARIES:
            return {"allocate", "free"}
        if design in OFFLOADERS:
            return {"load"}
        module, _, name = design.partition(":")
        factory = getattr(importlib.import_module(f"designs.{module}"), name)
        return JUDGED_BY.keys() & dir(getattr(factory, "design", factory))

    return members


@pytest.fixture
def check(run_suite, library, members_of):
    def check(design, cell, *arguments):
        target = library(cell["vendor"], design) if design in LIBRARIES else f"designs.{design}"
        only = [f"--only={axis}={value}" for axis, value in cell.items()]
        run = run_suite("--virtual", "-n1", f"--target={target}", *only, *arguments, cwd=HERE)
        assert not [(case["rerun"], case["message"]) for case in run.having("failed")]
        assert run.status == 0, run.output
        passed = names_among(run.having("passed"))
        assert passed >= {JUDGED_BY[member] for member in members_of(design)}
        least_share = 1 / 2 if cell["platform"] == "linux" else 1 / 3
        assert len(passed) > least_share * len(names_among(run.cases)), run.output

    return check


@pytest.mark.parametrize("design", DESIGNS[::5])
def test_a_sound_design_passes(check, design):
    """A sample of the slow test below. The stress tests cost as much as all the rest."""
    index = DESIGNS.index(design)
    check(design, CELLS[index % 2], *(("-k", "not stress") if index % 4 != 2 else ()))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1, len(CELLS) + 1))
@pytest.mark.parametrize("design", DESIGNS)
def test_a_sound_design_passes_whatever_the_seed(check, design, seed):
    # Designs meet each cell with different seeds.
    check(design, CELLS[(seed + DESIGNS.index(design)) % len(CELLS)], f"--seed={seed}")


def test_every_optional_member_is_offered_and_omitted(members_of):
    offers = [members_of(design) for design in ALLOCATORS]
    for member in JUDGED_BY.keys() - {"allocate", "free", "load"}:
        assert {member in each for each in offers} == {True, False}, member


def test_a_cache_that_outlives_its_case_crowds_out_no_other(run_suite, library):
    """Slabs of 1 GiB on a card of 12 would fill it within a dozen cases."""
    only = ("--only", "machine=rtx3060", "--only", "platform=linux", "--only", "devices=2")
    target = ("--target", library("cuda", "large_slabs"))
    run = run_suite("--virtual", "-n1", *only, *target, "-k", "not stress and not leak")
    assert run.status == 0, run.output
    assert not run.having("not-run")
