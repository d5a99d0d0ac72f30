"""These tests act through the lab whose record is the vendor's own calls.

A test calls the driver by the names in gpu/functions.py, which serve for both vendors: `lab.get`
and `lab.do` must succeed, and `lab.attempt` gives the status. The lab gives back what a test
leaves, and ignores misuse, since wrong calls are made on purpose. Mark a call that can crash a real
driver `crash_prone`, `isolated` and `depth("full")`. tests/driver_suite shows each test failing on
a wrong driver.
"""

import pytest

from vramlab.harness.raw import OUT_SIZE
from vramlab.outcomes import NotRun, Unsupported
from vramlab.sizes import MiB, round_up
from vramlab.virtual import launch


@pytest.fixture
def lab_kind():
    return "driver"


@pytest.fixture
def observe(lab, case_details):
    """Records what no source settles, and whether it is what virtual GPUs assume.

    A difference fails the virtual driver only. Of a real driver it is a fact to learn from.
    """

    def record(name, reading, assumed=None):
        __tracebackhide__ = True
        case_details.setdefault("observations", {})[name] = reading.value
        if assumed is None:
            return
        if lab.conditions.exact and not launch.active().hip_runtime:
            lab.expect(reading == assumed, f"virtual GPUs give what is listed for {name}")
        elif reading.value != assumed:
            difference = f"{name} is {reading.value}; virtual GPUs assume {assumed}"
            case_details.setdefault("differences", []).append(difference)

    return record


@pytest.fixture
def memory(lab):
    return Memory(lab)


class Memory:
    """The short runs of calls that most tests need."""

    def __init__(self, lab):
        self._lab = lab

    def page_bytes(self):
        """A size that can be mapped, and that is large enough to show in a reading."""
        if not self._lab.driver.supports_mapping(0):
            raise Unsupported("the device does not offer virtual memory")
        return round_up(2 * MiB, self._lab.driver.granularity_bytes(0))

    def require_pools(self):
        if not self._lab.driver.supports_pools(0):
            raise Unsupported("the device does not offer stream-ordered allocation")

    def require_own_memory(self):
        if self._lab.driver.describe(0).integrated:
            raise NotRun("filling an integrated GPU would fill the host's memory")

    def free_bytes(self):
        return self._lab.output(self._lab.do("memory_info", OUT_SIZE, OUT_SIZE))

    def reserve(self, size):
        return self._lab.get("reserve", size, 0, None, 0)

    def create(self, size, device=0):
        return self._lab.get("create", size, self._lab.struct("allocation", device), 0)

    def map(self, address, size, handle, device=0):
        self._lab.do("map", address, size, 0, handle, 0)
        self._lab.do("set_access", address, size, self._lab.struct("access", device), 1)

    def map_fresh(self, address, size):
        handle = self.create(size)
        self.map(address, size, handle)
        return handle

    def drop(self, address, size, handle):
        self._lab.do("synchronize")
        self._lab.do("unmap", address, size)
        self._lab.do("release", handle)

    def fill(self, address, size, byte):
        self._lab.do("fill", address, byte, size, None)

    def pattern(self, size, first):
        """Host memory in which no two pages are alike."""
        host = self._lab.buffer(size)
        self._lab.paint(host, size, first, 1)
        return host

    def wrong_bytes(self, address, size, first, *, stride=0, host=None):
        """Read device memory back, and compare every byte."""
        host = self._lab.buffer(size) if host is None else host
        self._lab.do("download", host, address, size)
        return self._lab.mismatches(host, size, first, stride)

    def name_of(self, device):
        """How calls about peers name a device: CUDA by its context, HIP by its number."""
        return self._lab.get("retain_context", device) if self._lab.vendor == "cuda" else device
