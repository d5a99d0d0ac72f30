"""One interface over the CUDA driver API and the HIP runtime."""

import threading

from vramlab.gpu.cuda import CudaDriver
from vramlab.gpu.driver import Driver
from vramlab.gpu.errors import DriverError, DriverUnavailable, InvalidValue, OutOfMemory
from vramlab.gpu.hip import HipDriver
from vramlab.gpu.libraries import VENDORS, open_library
from vramlab.gpu.loaded import NAMES, already_loaded

__all__ = ["Driver", "DriverError", "DriverUnavailable", "InvalidValue", "OutOfMemory", "load"]

DRIVERS: dict[str, type[CudaDriver | HipDriver]] = {"cuda": CudaDriver, "rocm": HipDriver}
_drivers: dict[str, Driver] = {}
_loading = threading.RLock()


def load(vendor: str | None = None) -> Driver:
    """The vendor's initialised driver, one per process. With no vendor, whichever has a GPU."""
    if vendor is None:
        return _load_any()
    if vendor not in VENDORS:
        raise ValueError(f"unknown vendor {vendor!r}; choose from {', '.join(VENDORS)}")
    with _loading:
        if vendor not in _drivers:
            _drivers[vendor] = _started(DRIVERS[vendor](*open_library(vendor)))
        return _drivers[vendor]


def is_started() -> bool:
    return bool(_drivers)


def _started(driver: Driver) -> Driver:
    try:
        driver.calls.check("init", 0)
        device_count = driver.device_count()
    except DriverError as error:
        raise DriverUnavailable(f"{driver.path}: {error}") from error
    if device_count == 0:
        raise DriverUnavailable(f"{driver.path} sees no GPU")
    return driver


def _load_any() -> Driver:
    reasons = []
    for vendor in sorted(VENDORS, key=lambda vendor: not already_loaded(*NAMES[vendor])):
        try:
            return load(vendor)
        except DriverUnavailable as error:
            reasons.append(str(error))
    raise DriverUnavailable("; ".join(reasons))
