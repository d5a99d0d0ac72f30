"""The driver's own allocators, with nothing on top."""

from contextlib import nullcontext

from vramlab import gpu
from vramlab.gpu import abi
from vramlab.targets.protocols import Setup


class PlainDriver:
    """cuMemAlloc and cuMemFree, or hipMalloc and hipFree.

    A free changes no device: both vendors find the owner from the address. A thread with no context
    is given device 0, as the CUDA runtime would do before it calls the driver.
    """

    def __init__(self, setup: Setup) -> None:
        self._driver = gpu.load(setup.vendor)

    def allocate(self, size_bytes: int, device: int, stream: int) -> int:
        if size_bytes == 0:  # an error in CUDA's driver API, and NULL everywhere else
            return 0
        with self._driver.using(device):
            return self._driver.allocate(size_bytes)

    def free(self, address: int) -> None:
        with self._driver.using(0) if self._driver.current_device() is None else nullcontext():
            self._driver.free(address)

    def close(self) -> None:
        """It keeps nothing, so the next case needs no fresh process."""


class DriverPool:
    """The stream-ordered allocator, on each device's default pool."""

    capture_safe = True

    def __init__(self, setup: Setup) -> None:
        self._driver = gpu.load(setup.vendor)
        if not all(map(self._driver.supports_pools, range(setup.device_count))):
            raise NotImplementedError("this driver has no memory pools")
        self._pools: dict[int, int] = {}
        self._homes: dict[int, tuple[int, int]] = {}

    def allocate(self, size_bytes: int, device: int, stream: int) -> int:
        if size_bytes == 0:
            return 0
        with self._driver.using(device):
            self._pool(device)
            address = self._driver.allocate_async(size_bytes, stream)
        self._homes[address] = (device, stream)
        return address

    def free(self, address: int) -> None:
        if address:
            device, stream = self._homes.pop(address)
            with self._driver.using(device):  # stream 0 is the current device's
                self._driver.free_async(address, stream)

    def trim(self) -> None:
        for device, pool in list(self._pools.items()):
            self._driver.synchronize(device)
            self._driver.trim_pool(pool)

    def reserved_bytes(self, device: int) -> int:
        return self._driver.pool_bytes(self._pool(device), abi.POOL_RESERVED_CURRENT)

    def close(self) -> None:
        for pool in self._pools.values():
            self._driver.set_release_threshold(pool, 0)

    def _pool(self, device: int) -> int:
        if device not in self._pools:
            pool = self._driver.default_pool(device)
            # Cache without limit, as PyTorch has it do. By default it keeps nothing past a sync.
            self._driver.set_release_threshold(pool, 2**64 - 1)
            self._pools[device] = pool
        return self._pools[device]
