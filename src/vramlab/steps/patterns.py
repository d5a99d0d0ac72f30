"""Sampled byte patterns: enough to expose overlap and aliasing, and cheap at any size."""

import itertools
from ctypes import addressof, create_string_buffer

from vramlab.gpu import Driver
from vramlab.sizes import KiB
from vramlab.steps.common import Stream

Window = tuple[int, int, int]  # an offset, a size in bytes, and the byte that fills it

# Counted over the whole process, so that stale memory does not hold the right pattern by chance.
_pattern_numbers = itertools.count()


def new_pattern(size_bytes: int, address: int = 0, whole_bytes: int = 512) -> list[Window]:
    """(offset, size, byte) windows: all of a small block, or its ends and some places between."""
    spans = [(0, size_bytes)]
    if size_bytes > max(whole_bytes, 512):
        # At round addresses, so that blocks which overlap are likely to share a window.
        step = max(64 * KiB, 1 << (size_bytes // 8).bit_length())
        between = range(256 + -(address + 256) % step, size_bytes - 512, step)
        spans = [(offset, 256) for offset in (0, *between, size_bytes - 256)]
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
