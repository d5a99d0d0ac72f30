"""`python -m vramlab.runner.plan.probe VENDOR`: what the driver and SMI say, as a line of JSON."""

import json
import os
import sys
from typing import Any

from vramlab import gpu
from vramlab.gpu.smi import open_smi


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
        reading = smi.card(device.pci_address)
        # AMD SMI lists a process that has merely started HIP, and in a container by another id.
        holders = {pid for pid, size_bytes in (reading.processes or {}).items() if size_bytes != 0}
        others = None if reading.processes is None else len(holders - {os.getpid()})
        usage = {"drives_display": reading.drives_display, "other_processes": others}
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
