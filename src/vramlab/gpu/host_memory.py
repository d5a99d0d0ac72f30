"""How much of the host's memory is left, and how much of that may be pinned."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from vramlab.gpu import host
from vramlab.sizes import parse_size

PIN_BUDGET_VARIABLE = "VRAMLAB_PIN_BUDGET"
# By cgroup version: where it is mounted, its limits, its usage, and the cache that it can drop.
_V1 = ("memory", ("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_inactive_file")
_V2 = ("", ("memory.max", "memory.high"), "memory.current", "inactive_file")
_V1_UNLIMITED_BYTES = 2**62


def available_bytes() -> int:
    """psutil knows only the machine, which a container's limit may be far below."""
    import psutil

    return min([psutil.virtual_memory().available, *_cgroup_rooms_bytes()])


def pin_budget_bytes() -> int:
    """Half of what the process has or could get. It counts, as weights are pinned in place."""
    import psutil

    limits_bytes = [(available_bytes() + psutil.Process().memory_info().rss) // 2]
    if host.may_spill():  # Windows shares at most half of its memory with GPUs, spill included
        limits_bytes.append(psutil.virtual_memory().total // 4)
    if given := os.environ.get(PIN_BUDGET_VARIABLE):
        try:
            limits_bytes.append(parse_size(given))
        except ValueError as error:
            raise ValueError(f"{PIN_BUDGET_VARIABLE}: {error}") from None
    return min(limits_bytes)


def _cgroup_rooms_bytes() -> Iterator[int]:
    """What each limit above this process has left."""
    root = Path(os.environ.get("_VRAMLAB_CGROUP_ROOT", "/"))  # for vramlab's own tests
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limits, usage, cache = _V1 if controllers else _V2
        own = Path(group.lstrip("/"))
        # A container may see only its own group, at the top, under the host's name for it.
        for folder in (root / "sys/fs/cgroup" / mount / each for each in (own, *own.parents)):
            for limit in limits:
                with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                    room_bytes = int((folder / limit).read_text())
                    if room_bytes >= _V1_UNLIMITED_BYTES:
                        continue  # memory.stat is slow to read
                    room_bytes -= int((folder / usage).read_text())
                    lines = (folder / "memory.stat").read_text().splitlines()
                    figures = dict(map(str.split, lines))
                    yield max(0, room_bytes + int(figures.get(cache, 0)))
