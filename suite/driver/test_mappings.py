"""Virtual memory: whether what is unmapped comes back, and whether every legal shape is taken."""

import pytest

from vramlab.harness.raw import OUT_POINTER
from vramlab.sizes import GiB

pytestmark = pytest.mark.offering("bare-calls")


@pytest.fixture
def page(memory):
    return memory.page_bytes()


def use_and_drop(memory, address, size, page):
    handle = memory.map_fresh(address, size)
    memory.fill(address, page, 1)
    memory.drop(address, size, handle)


def warm_up(lab, memory, page):
    """A driver takes memory for its tables and its fill kernel the first time."""
    address = memory.reserve(page)
    use_and_drop(memory, address, page, page)
    lab.do("unreserve", address, page)


def test_memory_returns_while_its_range_stays_reserved(lab, memory, page):
    """Unmap and release return the memory, though the range is not freed (R: ROCm#6021)."""
    size = 16 * page
    warm_up(lab, memory, page)
    address = memory.reserve(size)
    before = lab.used(0)
    use_and_drop(memory, address, size, page)
    lab.expect(lab.growth(0, before) <= lab.slack_bytes, "unmap and release return the memory")


def test_memory_returns_once_everything_is_freed(lab, memory, page):
    """Nothing is left after unmap, release and freeing the range (R: ROCm/hip#3781)."""
    size = 16 * page
    warm_up(lab, memory, page)
    before = lab.used(0)
    address = memory.reserve(size)
    use_and_drop(memory, address, size, page)
    lab.do("unreserve", address, size)
    lab.expect(lab.growth(0, before) <= lab.slack_bytes, "a released handle leaves nothing")


def test_a_mapping_outlives_its_handle(lab, memory, page):
    """A handle may be released while it is mapped, and the memory stays usable (D; S T)."""
    address = memory.reserve(page)
    lab.do("release", memory.map_fresh(address, page))
    for byte in (6, 7):  # whether the very first write holds is another test's question
        memory.fill(address, page, byte)
    lab.expect(memory.wrong_bytes(address, page, 7) == 0, "the mapping is still usable")
    lab.do("unmap", address, page)
    lab.do("unreserve", address, page)


def test_contents_follow_the_handle(lab, memory, page):
    """Memory that is unmapped and mapped at another address keeps its bytes."""
    old, new = memory.reserve(page), memory.reserve(page)
    handle = memory.map_fresh(old, page)
    for byte in (8, 9):
        memory.fill(old, page, byte)
    lab.do("synchronize")
    lab.do("unmap", old, page)
    memory.map(new, page, handle)
    lab.expect(memory.wrong_bytes(new, page, 9) == 0, "the bytes move with the handle")


def test_access_can_be_set_on_mappings_of_unequal_sizes(lab, memory, page):
    """Each mapping appended to a range accepts access flags (R: rocm-systems#2516)."""
    sizes = [pages * page for pages in (1, 3, 2, 7, 1, 5)]
    address, access = memory.reserve(sum(sizes)), lab.struct("access", 0)
    for index, size in enumerate(sizes):
        start = address + sum(sizes[:index])
        lab.do("map", start, size, 0, memory.create(size), 0)
        status = lab.attempt("set_access", start, size, access, 1)
        lab.expect(status == 0, "a whole mapping accepts access flags")


def test_one_unmap_can_take_several_mappings(lab, memory, page):
    """A range can be freed after one unmap of all its mappings (R: ROCR-Runtime#285)."""
    address = memory.reserve(2 * page)
    memory.map_fresh(address, page)
    memory.map_fresh(address + page, page)
    lab.do("unmap", address, 2 * page)
    lab.expect(lab.attempt("unreserve", address, 2 * page) == 0, "the range can be freed")


@pytest.mark.crash_prone
@pytest.mark.isolated
@pytest.mark.depth("full")
@pytest.mark.only(devices=1)
def test_freed_addresses_can_be_reserved_again(lab, page):
    """Balanced cycles of reserve and free never use up address space (R: rocm-systems#6191)."""
    for _ in lab.rounds(256):
        status = lab.attempt("reserve", OUT_POINTER, 16 * GiB, page, None, 0)
        lab.expect(status == 0, "addresses that were freed can be reserved again")
        lab.do("unreserve", lab.output(status), 16 * GiB)
