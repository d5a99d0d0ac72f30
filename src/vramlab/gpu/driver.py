"""What both vendors offer, under one set of names.

Addresses, streams, events and handles are plain integers. As in C, stream 0 is the default stream
of the current device, and calls that take no device act on the current one.
"""

import ctypes
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from ctypes import byref, c_size_t, c_uint64
from typing import Any, ClassVar, NamedTuple

from vramlab.gpu import abi
from vramlab.gpu.calls import Calls
from vramlab.gpu.errors import InvalidValue


class DeviceInfo(NamedTuple):
    name: str
    total_bytes: int
    pci_address: str
    uuid: str
    integrated: bool  # its memory is the host's


class MemoryInfo(NamedTuple):
    free_bytes: int
    total_bytes: int


class _Staying:
    def __init__(self, driver: "Driver", device: int) -> None:
        self._driver, self._device = driver, device

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._driver.set_device(self._device)  # the block may have changed it


def switch_of_device(
    switch: Callable[[Any, int], Iterator[None]],
) -> Callable[[Any, int], AbstractContextManager[None]]:
    """As `contextmanager`, but cheaper where the device is current already, as is usual."""
    switching = contextmanager(switch)

    @functools.wraps(switch)
    def using(driver: "Driver", device: int) -> AbstractContextManager[None]:
        return (_Staying if driver.is_current(device) else switching)(driver, device)

    return using


class Driver(ABC):
    vendor: ClassVar[str]
    _INTEGRATED_ATTRIBUTE: ClassVar[int]

    def __init__(self, library: ctypes.CDLL, path: str) -> None:
        self.library = library
        self.path = path
        self.calls = Calls(self.vendor, library)

    # Where the vendors differ

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def current_device(self) -> int | None:
        """None in a CUDA thread that has no context. A new HIP thread starts on device 0."""

    @abstractmethod
    def is_current(self, device: int) -> bool: ...

    @abstractmethod
    def set_device(self, device: int) -> None: ...

    @abstractmethod
    def using(self, device: int) -> AbstractContextManager[None]:
        """Make `device` current for a `with` block, then put back whatever was current."""

    @abstractmethod
    def take_pending_error(self) -> int:
        """Read and clear the code that this thread's next kernel launch would be blamed for."""

    @abstractmethod
    def copy(self, destination: int, source: int, size_bytes: int, stream: int = 0) -> None:
        """Queue a copy between any two of device, pinned and pageable memory."""

    @abstractmethod
    def _as_peer(self, device: int) -> int:
        """How calls about peers name a device."""

    @abstractmethod
    def _format_uuid(self, raw: bytes) -> str: ...

    # Devices

    def device_count(self) -> int:
        return self.calls.get("device_count")

    def describe(self, device: int) -> DeviceInfo:
        name, uuid = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
        self.calls.check("device_name", name, len(name), device)
        self.calls.check("device_uuid", uuid, device)
        return DeviceInfo(
            name=name.value.decode(errors="replace"),
            total_bytes=self.calls.get("device_total", device),
            pci_address=self.pci_address(device),
            uuid=self._format_uuid(uuid.raw),
            integrated=self.is_integrated(device),
        )

    def pci_address(self, device: int) -> str:
        self.calls.check("device_pci", text := ctypes.create_string_buffer(32), 32, device)
        return text.value.decode().lower()

    def is_integrated(self, device: int) -> bool:
        return bool(self.calls.get("device_attribute", self._INTEGRATED_ATTRIBUTE, device))

    def supports_mapping(self, device: int) -> bool:
        return self._has(abi.ATTRIBUTE_MAPPING_SUPPORTED, device)

    def supports_pools(self, device: int) -> bool:
        return self._has(abi.ATTRIBUTE_POOLS_SUPPORTED, device)

    def memory_info(self, device: int) -> MemoryInfo:
        free, total = c_size_t(), c_size_t()
        with self.using(device):
            self.calls.check("memory_info", byref(free), byref(total))
        return MemoryInfo(free.value, total.value)

    def synchronize(self, device: int) -> None:
        with self.using(device):
            self.calls.check("synchronize")

    # Plain and stream-ordered allocation

    def allocate(self, size_bytes: int) -> int:
        return self.calls.get("allocate", size_bytes)

    def free(self, address: int) -> None:
        self.calls.check("free", address)

    def allocate_async(self, size_bytes: int, stream: int = 0) -> int:
        return self.calls.get("allocate_async", size_bytes, stream)

    def free_async(self, address: int, stream: int = 0) -> None:
        self.calls.check("free_async", address, stream)

    def default_pool(self, device: int) -> int:
        return self.calls.get("default_pool", device)

    def pool_bytes(self, pool: int, attribute: int) -> int:
        """Read one of the `abi.POOL_*` attributes."""
        value = c_uint64()
        self.calls.check("pool_get", pool, attribute, byref(value))
        return value.value

    def set_release_threshold(self, pool: int, keep_bytes: int) -> None:
        self.calls.check("pool_set", pool, abi.POOL_RELEASE_THRESHOLD, byref(c_uint64(keep_bytes)))

    def trim_pool(self, pool: int, keep_bytes: int = 0) -> None:
        self.calls.check("pool_trim", pool, keep_bytes)

    def owner(self, address: int) -> int | None:
        """The device that holds `address`, or None if it is not device memory."""
        if self._memory_type(address) in (None, abi.MEMORY_TYPE_HOST):
            return None
        return self.calls.get("pointer_attribute", abi.POINTER_DEVICE_ORDINAL, address)

    def allocation_around(self, address: int) -> range:
        """The driver's own allocation or mapping in which `address` lies."""
        start, size = c_uint64(), c_size_t()
        self.calls.check("address_range", byref(start), byref(size), address)
        return range(start.value, start.value + size.value)

    # Virtual memory

    def granularity_bytes(self, device: int) -> int:
        properties = byref(_physical_memory_on(device))
        return self.calls.get("granularity", properties, abi.GRANULARITY_MINIMUM)

    def reserve(self, size_bytes: int, alignment_bytes: int = 0) -> int:
        return self.calls.get("reserve", size_bytes, alignment_bytes, None, 0)

    def unreserve(self, address: int, size_bytes: int) -> None:
        self.calls.check("unreserve", address, size_bytes)

    def create(self, size_bytes: int, device: int) -> int:
        return self.calls.get("create", size_bytes, byref(_physical_memory_on(device)), 0)

    def release(self, handle: int) -> None:
        self.calls.check("release", handle)

    def map(self, address: int, size_bytes: int, handle: int) -> None:
        self.calls.check("map", address, size_bytes, 0, handle, 0)

    def unmap(self, address: int, size_bytes: int) -> None:
        self.calls.check("unmap", address, size_bytes)

    def set_access(self, address: int, size_bytes: int, devices: Iterable[int]) -> None:
        grants = [abi.AccessDesc(_location(device), abi.ACCESS_READ_WRITE) for device in devices]
        array = (abi.AccessDesc * len(grants))(*grants)
        self.calls.check("set_access", address, size_bytes, array, len(grants))

    # Pinned host memory, usable from every device

    def allocate_pinned(self, size_bytes: int) -> int:
        return self.calls.get("allocate_pinned", size_bytes, abi.HOST_PORTABLE)

    def free_pinned(self, address: int) -> None:
        self.calls.check("free_pinned", address)

    def pin(self, address: int, size_bytes: int) -> None:
        self.calls.check("pin", address, size_bytes, abi.HOST_PORTABLE)

    def unpin(self, address: int) -> None:
        self.calls.check("unpin", address)

    def is_pinned(self, address: int) -> bool:
        return self._memory_type(address) == abi.MEMORY_TYPE_HOST

    # Peers

    def can_access_peer(self, device: int, peer: int) -> bool:
        return bool(self.calls.get("can_access_peer", device, peer))

    def copy_peer(
        self, to: int, to_device: int, source: int, source_device: int, size_bytes: int, stream: int
    ) -> None:
        ends = (to, self._as_peer(to_device), source, self._as_peer(source_device))
        self.calls.check("copy_peer_async", *ends, size_bytes, stream)

    # Streams and events

    def create_stream(self, *, blocking: bool = False) -> int:
        """A stream on the current device. A blocking one is ordered with the default stream."""
        return self.calls.get("create_stream", 0 if blocking else abi.STREAM_NON_BLOCKING)

    def destroy_stream(self, stream: int) -> None:
        self.calls.check("destroy_stream", stream)

    def stream_is_done(self, stream: int) -> bool:
        return self.calls.is_done("query_stream", stream)

    def synchronize_stream(self, stream: int) -> None:
        self.calls.check("synchronize_stream", stream)

    def wait_event(self, stream: int, event: int) -> None:
        self.calls.check("wait_event", stream, event, 0)

    def fill(self, address: int, byte: int, size_bytes: int, stream: int = 0) -> None:
        self.calls.check("fill", address, byte, size_bytes, stream)

    def create_event(self, *, timing: bool = False) -> int:
        return self.calls.get("create_event", 0 if timing else abi.EVENT_DISABLE_TIMING)

    def destroy_event(self, event: int) -> None:
        self.calls.check("destroy_event", event)

    def record_event(self, event: int, stream: int = 0) -> None:
        self.calls.check("record_event", event, stream)

    def event_is_done(self, event: int) -> bool:
        return self.calls.is_done("query_event", event)

    def _has(self, attribute: dict[str, int], device: int) -> bool:
        try:
            return bool(self.calls.get("device_attribute", attribute[self.vendor], device))
        except InvalidValue:  # a driver from before the feature does not know its attribute
            return False

    def _memory_type(self, address: int) -> int | None:
        try:
            return self.calls.get("pointer_attribute", abi.POINTER_MEMORY_TYPE, address) or None
        except InvalidValue:
            return None


def _location(device: int) -> abi.Location:
    return abi.Location(abi.LOCATION_TYPE_DEVICE, device)


@functools.cache
def _physical_memory_on(device: int) -> abi.AllocationProp:
    return abi.AllocationProp(type=abi.ALLOCATION_TYPE_PINNED, location=_location(device))
