"""Driver status codes as exceptions. CUDA and HIP number these alike."""

NOT_READY = 600
NOT_SUPPORTED = 801


class DriverUnavailable(RuntimeError):
    """The vendor's library is missing, does not start, or sees no GPU."""


class DriverError(RuntimeError):
    def __init__(self, call: str, code: int, name: str) -> None:
        super().__init__(call, code, name)
        self.call = call
        self.code = code
        self.name = name

    def __str__(self) -> str:
        return f"{self.call} failed with {self.name} ({self.code})"


class InvalidValue(DriverError):
    """A bad argument. HIP also answers a failure to pin with this."""


class OutOfMemory(DriverError, MemoryError):
    """Device memory or pinned host memory has run out. The process can go on."""


class InvalidDevice(DriverError):
    """No such device."""


class InvalidHandle(DriverError):
    """A missing or destroyed context, or a stream or event of another device."""


class NotSupported(DriverError):
    """The device, the platform or this version of the driver does not offer the call."""


class DeviceError(DriverError):
    """Queued work failed on the device. Every later call fails until the process is restarted."""


DeviceError.__name__ = "DeviceFault"  # as in stored messages, which known-failure files match

ERROR_CLASSES: dict[int, type[DriverError]] = {
    1: InvalidValue,
    2: OutOfMemory,
    100: InvalidDevice,
    101: InvalidDevice,
    201: InvalidHandle,
    217: NotSupported,
    400: InvalidHandle,
    700: DeviceError,
    709: InvalidHandle,
    719: DeviceError,
    NOT_SUPPORTED: NotSupported,
}
