"""`python -m vramlab.runner.plan.probe VENDOR`: what the driver and SMI say, as a line of JSON."""

import json
import os
import sys
import time
from typing import Any

from vramlab import gpu
from vramlab.gpu.smi import CardReading, open_smi
from vramlab.sizes import MiB

_TOKEN_BYTES = 16 * MiB  # what merely starting the driver may take on each card
_LATE_S = 1.0  # ROCm takes a while to give back what the last group's process had


def usage_of(reading: CardReading, total_bytes: int) -> dict[str, Any]:
    """AMD SMI may list a process under cards that it does not use, and may leave one out."""
    used_bytes = total_bytes if reading.used_bytes is None else reading.used_bytes
    idle_bytes = 64 * MiB + total_bytes // 512  # the driver's own, which grows with the card
    listed = dict(reading.processes or {})
    own_bytes = listed.pop(os.getpid(), None) or 0
    others = [size for size in listed.values() if size is None or size > _TOKEN_BYTES]
    if reading.used_bytes is not None and used_bytes <= idle_bytes:
        others = [size for size in others if size is None or size <= used_bytes]
    is_known = reading.processes is not None and (others or reading.used_bytes is not None)
    is_explained = others or reading.drives_display or reading.used_bytes is None
    is_idle = used_bytes - own_bytes <= idle_bytes
    return {
        "drives_display": reading.drives_display,
        "other_processes": len(others) if is_known else None,
        "unexplained_bytes": None if is_explained or is_idle else used_bytes - own_bytes,
    }


def probe(vendor: str) -> dict[str, Any]:
    try:
        driver = gpu.load(vendor)
        devices = [driver.describe(device) for device in range(driver.device_count())]
        version = driver.version()
    except (gpu.DriverUnavailable, gpu.DriverError) as error:
        return {"unavailable": str(error)}
    smi = open_smi(vendor)
    cards = []
    for device in devices:
        deadline_s = time.monotonic() + _LATE_S
        while True:
            usage = usage_of(smi.card(device.pci_address), device.total_bytes)
            if not usage["unexplained_bytes"] or time.monotonic() > deadline_s:
                break
        cards.append(device._asdict() | usage)
    return {
        "driver_path": str(driver.path),
        "driver_version": version,
        "smi_driver_version": smi.driver_version(),
        "cards": cards,
        "smi_gaps": smi.gaps,
        "unavailable": None if cards else "the driver sees no GPU",
    }


if __name__ == "__main__":
    # Vendor libraries print too, so the answer is on a marked line of its own.
    print(f"\nvramlab-probe {json.dumps(probe(sys.argv[1]))}", flush=True)
