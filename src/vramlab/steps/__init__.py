"""What a test can do, written once. The suite runs this code, and repro scripts are cut from it.

It therefore keeps to the standard library of Python 3.9, and to what repro/write/extraction.py can
follow. Whatever only a process that runs many cases needs is in the harness.
"""

from vramlab.steps.allocators import AllocatorSteps
from vramlab.steps.common import Steps
from vramlab.steps.driver import DriverSteps
from vramlab.steps.offloaders import OffloaderSteps

BY_KIND: dict[str, type[Steps]] = {
    "allocator": AllocatorSteps,
    "offloader": OffloaderSteps,
    "driver": DriverSteps,
}
