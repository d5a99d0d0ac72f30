"""The one harness through which tests act, and which records what they do as plain data."""

from vramlab.harness.allocators import AllocatorLab
from vramlab.harness.lab import DRIVER_OBJECTS, Conditions, Lab
from vramlab.harness.models import ModelLab
from vramlab.harness.offloaders import OffloaderLab
from vramlab.harness.raw import DriverLab
from vramlab.harness.recording import replay
from vramlab.harness.sweeps import Sweeps

__all__ = ["DRIVER_OBJECTS", "LABS", "Conditions", "Lab", "Sweeps", "replay"]

LABS: dict[str, type[Lab]] = {
    "allocator": AllocatorLab,
    "offloader": OffloaderLab,
    "model": ModelLab,
    "driver": DriverLab,
}
