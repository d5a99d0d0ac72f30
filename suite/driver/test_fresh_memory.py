"""Memory is usable as soon as the call that gives it returns, and is nobody else's.

Copy engines and kernels reach memory by different paths, so each test is run with both.
"""

import pytest

from vramlab.sizes import MiB

by_each_path = pytest.mark.parametrize(
    "path",
    [
        pytest.param("copy", marks=pytest.mark.offering("bare-calls")),
        pytest.param("kernel", marks=pytest.mark.offering("kernels")),
    ],
)
pytestmark = [pytest.mark.offering("bare-calls", "kernels"), by_each_path]


class ByCopy:
    def __init__(self, lab, memory, size):
        self._memory, self._size, self._host = memory, size, lab.buffer(size)

    def write(self, address, byte):
        self._memory.fill(address, self._size, byte)

    def wrong_bytes(self, address, byte):
        return self._memory.wrong_bytes(address, self._size, byte, host=self._host)


class ByKernel:
    def __init__(self, lab, memory, size):
        self._lab, self._size = lab, size

    def write(self, address, byte):
        self._lab.kernel_fill(address, self._size, byte)

    def wrong_bytes(self, address, byte):
        return self._lab.kernel_mismatches(address, self._size, byte)


PATHS = {"copy": ByCopy, "kernel": ByKernel}


@pytest.fixture
def new_bytes(lab, worker):
    """One byte for each piece of fresh memory. Two in a row differ, since pages may be reused."""
    rounds = 3 if worker.depth == "quick" else 25
    return (byte for _ in lab.rounds(rounds) for byte in (0x5A, 0xA5))


def test_a_fresh_mapping_holds_its_first_write(lab, memory, path, new_bytes):
    """A write straight after mapping and setting access is kept (R: rocm-systems#11693)."""
    size = memory.page_bytes()
    user, address = PATHS[path](lab, memory, size), memory.reserve(size)
    for byte in new_bytes:
        handle = memory.map_fresh(address, size)
        user.write(address, byte)
        lab.expect(user.wrong_bytes(address, byte) == 0, "a fresh mapping holds its first write")
        memory.drop(address, size, handle)


def test_a_fresh_pooled_block_holds_its_first_write(lab, memory, path, new_bytes):
    """A write straight after an async allocation is kept (R: rocm-systems#11693)."""
    memory.require_pools()
    user, pool = PATHS[path](lab, memory, 2 * MiB), lab.get("default_pool", 0)
    for byte in new_bytes:
        block = lab.get("allocate_async", 2 * MiB, None)
        user.write(block, byte)
        lab.expect(user.wrong_bytes(block, byte) == 0, "a fresh block holds its first write")
        lab.do("free_async", block, None)
        lab.do("synchronize")
        lab.do("pool_trim", pool, 0)


def test_distinct_handles_never_alias(lab, memory, path):
    """Growing a range does not change what its earlier mappings hold (R: hipfire#737)."""
    size = memory.page_bytes()
    user, address = PATHS[path](lab, memory, size), memory.reserve(3 * size)
    pages = {byte: address + (byte - 1) * size for byte in (1, 2, 3)}
    for byte, page in pages.items():
        memory.map_fresh(page, size)
        user.write(page, byte)
        user.write(page, byte)  # so that a lost first write is not taken for aliasing
    for byte, page in pages.items():
        lab.expect(user.wrong_bytes(page, byte) == 0, "each mapping keeps its own bytes")
