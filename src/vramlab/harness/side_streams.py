"""The suite's streams, which are kept for the life of the process, as PyTorch keeps its own.

A target may remember a stream from one case to the next, and a destroyed handle crashes ROCm 7.
"""

import threading
from collections import defaultdict

from vramlab.gpu import Driver
from vramlab.outcomes import NotRun

_streams: dict[tuple[str, int], list[int]] = defaultdict(list)
_creating = threading.Lock()


def get(driver: Driver, device: int, number: int) -> int:
    with _creating:
        streams = _streams[driver.vendor, device]
        while len(streams) <= number:
            try:
                with driver.using(device):
                    streams.append(driver.create_stream())
            except MemoryError as error:
                raise NotRun(f"device {device} has no room for another stream") from error
        return streams[number]


def count(driver: Driver, device: int) -> int:
    return len(_streams[driver.vendor, device])
