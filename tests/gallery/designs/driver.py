"""One device of either vendor, through ctypes."""

import collections
import ctypes
import functools
import threading
from ctypes import byref, c_int, c_uint64

# By CUDA's name.
ON_HIP = {
    "cuCtxSynchronize": "hipDeviceSynchronize",
    "cuEventCreate": "hipEventCreateWithFlags",
    "cuMemAllocFromPoolAsync": "hipMallocFromPoolAsync",
    "cuMemAlloc_v2": "hipMalloc",
    "cuMemFreeAsync": "hipFreeAsync",
    "cuMemFreeHost": "hipHostFree",
    "cuMemFree_v2": "hipFree",
    "cuMemHostAlloc": "hipHostMalloc",
    "cuMemHostRegister_v2": "hipHostRegister",
    "cuMemHostUnregister": "hipHostUnregister",
    "cuStreamCreate": "hipStreamCreateWithFlags",
}
NOT_READY = 600
WITHOUT_TIMING = 2


class DriverError(Exception):
    pass


class Device:
    """Each call makes the device current, puts the caller's back, and leaves no error pending."""

    def __init__(self, setup, index):
        self.library, self.is_hip = ctypes.CDLL(setup.library_path), setup.vendor == "rocm"
        self.index = index
        self.owed = collections.deque()
        self.owed_bytes = 0
        self.lock = threading.RLock()

    @functools.cached_property
    def context(self):
        context = c_uint64()
        if status := self.library.cuDevicePrimaryCtxRetain(byref(context), self.index):
            raise DriverError(f"no context on device {self.index}: error {status}")
        return context

    def call(self, name, *arguments):
        """The status."""
        library = self.library
        arguments = [c_uint64(each) if isinstance(each, int) else each for each in arguments]
        if not self.is_hip:
            library.cuCtxPushCurrent_v2(self.context)
            status = getattr(library, name)(*arguments)
            library.cuCtxPopCurrent_v2(byref(c_uint64()))
            return status
        name = ON_HIP.get(name) or "hip" + name.removeprefix("cu").removesuffix("_v2")
        previous = c_int()
        library.hipGetDevice(byref(previous))
        library.hipSetDevice(self.index)
        if status := getattr(library, name)(*arguments):
            library.hipGetLastError()
        library.hipSetDevice(previous)
        return status

    def check(self, name, *arguments):
        if status := self.call(name, *arguments):
            raise DriverError(f"{name} on device {self.index}: error {status}")

    def make(self, name, *arguments):
        """What the call writes to its first parameter, or None if it fails."""
        made = c_uint64()
        return None if self.call(name, byref(made), *arguments) else made.value

    def give_back(self, name, *arguments, size_bytes=0):
        """A call that releases something. If it fails it is made again later, in its order."""
        with self.lock:
            self.owed.append((name, arguments, size_bytes))
            self.owed_bytes += size_bytes
            self.settle()

    def settle(self):
        with self.lock:
            while self.owed and not self.call(self.owed[0][0], *self.owed[0][1]):
                self.owed_bytes -= self.owed.popleft()[2]

    def total_bytes(self):
        return self.make("cuDeviceTotalMem_v2", self.index)

    def wait(self):
        self.check("cuCtxSynchronize")

    def wait_for(self, stream):
        self.check("cuStreamSynchronize", stream)

    def mark(self, stream, event=None):
        """The event, or a new one, behind the stream's work. Failing that, this waits for the work.

        None, which stands for an event that is past, if no event could be made.
        """
        event = event or self.make("cuEventCreate", WITHOUT_TIMING)
        if not event or self.call("cuEventRecord", event, stream):
            self.wait_for(stream)
        return event

    def follow(self, stream, event):
        if event:
            self.check("cuStreamWaitEvent", stream, event, 0)

    def is_past(self, event):
        status = self.call("cuEventQuery", event) if event else 0
        if status not in (0, NOT_READY):
            raise DriverError(f"cuEventQuery on device {self.index}: error {status}")
        return not status

    def discard(self, event):
        if event:
            self.give_back("cuEventDestroy_v2", event)
