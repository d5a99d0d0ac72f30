"""Sampled byte patterns: enough to expose overlap and aliasing, and cheap at any size."""

import itertools
from ctypes import addressof, create_string_buffer

from vramlab.gpu import Driver
from vramlab.sizes import MiB
from vramlab.steps.common import Stream

Window = tuple[int, int, int]  # an offset, a size in bytes, and the byte that fills it

# Counted over the whole process, so that stale memory does not hold the right pattern by chance.
_pattern_numbers = itertools.count()


def new_pattern(size_bytes: int) -> list[Window]:
    """(offset, size, byte) windows: the first bytes, the last, and some between."""
    gaps = min(8, 1 + size_bytes // (2 * MiB))
    spans = [((size_bytes - 256) * index // gaps, 256) for index in range(gaps + 1)]
    spans = spans if size_bytes > 512 else [(0, size_bytes)]
    return [(offset, size, 1 + next(_pattern_numbers) % 251) for offset, size in spans if size]


def read(driver: Driver, address: int, size_bytes: int, stream: Stream) -> bytes:
    host = create_string_buffer(size_bytes)
    with driver.using(stream.device):
        driver.copy(addressof(host), address, size_bytes, stream.raw)
        driver.synchronize_stream(stream.raw)
    return host.raw


def compare(where: object, found: bytes | bytearray, offset: int, byte: int) -> list[str]:
    rest = found.lstrip(bytes([byte]))
    place = offset + len(found) - len(rest)
    return [f"{where}: byte {place} is {rest[0]:#04x}, not {byte:#04x}"] if rest else []
