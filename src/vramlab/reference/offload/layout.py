"""What one model has on the device."""

from typing import NamedTuple


class Layout(NamedTuple):
    resident: frozenset[int]
    buffer_bytes: int
