"""An upload that is mostly zeros writes only its other pages, and must be none the less exact."""

import pytest

SCRIPT = """
import ctypes, random, psutil
from vramlab import gpu
driver, MiB, chance = gpu.load(), 1 << 20, random.Random(0)
driver.set_device(0)
size = 64 * MiB
if {twice_mapped}:
    handle, block = driver.create(size, 0), driver.reserve(2 * size)
    for address in (block, block + size):
        driver.map(address, size, handle)
        driver.set_access(address, size, [0])
else:
    block = driver.allocate(size)
source, found = ctypes.create_string_buffer(size), ctypes.create_string_buffer(size)
ctypes.memset(source, 0, size)
driver.pin(ctypes.addressof(source), size)

before = psutil.Process().memory_info().rss
driver.copy(block, ctypes.addressof(source), size)
driver.synchronize(0)
assert psutil.Process().memory_info().rss - before < size // 4

for start, length in ((0, 2 * MiB), (4097, MiB + 1), (13, 3 * MiB - 20)):
    for place in (0, length - 1, *(chance.randrange(length) for _ in range(20))):
        source[place] = chance.randrange(1, 256)
    driver.fill(block, 0xAB, 4 * MiB)
    driver.copy(block + start, ctypes.addressof(source), length)
    driver.copy(ctypes.addressof(found), block, 4 * MiB)
    driver.synchronize(0)
    assert found[: 4 * MiB] == (b"\\xab" * start + source[:length]).ljust(4 * MiB, b"\\xab")
"""


@pytest.mark.parametrize("twice_mapped", [False, True])
def test_a_sparse_upload_replaces_every_byte_and_takes_few_pages(run_script, twice_mapped):
    run_script(SCRIPT.format(twice_mapped=twice_mapped))
