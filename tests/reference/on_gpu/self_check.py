"""The self-check on a sound driver. defects.py has it on defective ones."""

import itertools

import pytest

from vramlab import Allocator
from vramlab.reference import self_check
from vramlab.sizes import MiB


@pytest.fixture(autouse=True)
def _fresh_process(monkeypatch):
    monkeypatch.setattr(self_check, "_verdicts", {})


def maps_pages(**options):
    with Allocator(**options) as allocator:
        allocator.allocate(6 * MiB)
        return allocator.heap(0).backing.maps_pages


def test_mapping_is_the_default_on_cuda_only(card):
    assert maps_pages() == (card.driver.vendor == "cuda")


def test_the_check_runs_once(card):
    assert maps_pages(mapping=True)
    copies = card.control.calls()["copy"]
    assert maps_pages(mapping=True)
    assert card.control.calls()["copy"] == copies


@pytest.mark.parametrize("growth_bytes", [2 * MiB, 4 * MiB])
def test_a_neighbour_that_takes_what_is_returned_is_no_defect(card, monkeypatch, growth_bytes):
    memory_info, taken = card.driver.memory_info, itertools.count(0, growth_bytes)

    def with_neighbour(device):
        info = memory_info(device)
        return info._replace(free_bytes=info.free_bytes + 1024 * MiB - next(taken))

    monkeypatch.setattr(card.driver, "memory_info", with_neighbour)
    assert maps_pages(mapping=True)


def test_a_full_card_is_no_defect(card):
    with Allocator(mapping=True) as allocator:
        card.leave_free(0)
        with pytest.raises(MemoryError):
            allocator.allocate(MiB)
        card.drop_ballast()
        allocator.allocate(MiB)
        assert allocator.heap(0).backing.maps_pages


def test_a_check_that_is_cut_short_leaks_nothing_and_condemns_nothing(card):
    before = card.holdings()
    for armed in itertools.islice(card.injected_failures(persistent=True), 14):
        with armed():
            maps_pages(mapping=True)
        assert card.holdings() == before
    assert maps_pages(mapping=True)
