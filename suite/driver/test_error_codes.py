"""What each vendor answers to a call that is wrong, or on the edge of it.

An answer is a status and the kind of source that it has:

    D   documented                  S   read in the vendor's source
    R   reported by users or staff  T   asserted by AMD's hip-tests, in the file named
    rt  asserted by hip-tests, but on NVIDIA through the runtime API, not the driver API called here
    U   no source

A D, S, R or T answer is expected. An rt or U answer is what virtual GPUs assume, and on hardware
it is only recorded. Arguments are numbers, or the things that `Things` makes.
"""

import re
from functools import cached_property

import pytest

from vramlab.harness.raw import OUT_POINTER
from vramlab.outcomes import Unsupported
from vramlab.sizes import KiB

pytestmark = pytest.mark.offering("bare-calls")

BLOCK_BYTES = 64 * KiB

# The call, CUDA's answer, HIP's answer, and where they come from.
ANSWERS = [
    # Plain memory
    ("allocate(null, size)", "1 rt", "1 T", "hipMalloc.cc"),
    ("allocate(out, size_max)", "2 rt", "2 T", "hipMalloc.cc"),
    ("allocate(out, 0)", "1 D", "0 T", "cuMemAlloc; hipMalloc.cc"),
    ("free(null)", "0 R", "0 T", "lupinemachines/lupine#858; hipFree.cc"),
    ("free(buffer)", "1 rt", "1 T", "hipFree.cc"),
    ("free(freed_block)", "1 rt", "1 T", "hipFree.cc"),
    ("free(inside_block)", "1 U", "0 S", "ihipFree, which frees the whole block"),
    # Pinned memory
    ("allocate_pinned(out, 0, 0)", "0 R", "0 S", "lupinemachines/lupine#437; ihipHostMalloc"),
    ("free_pinned(null)", "0 R", "0 T", "lupinemachines/lupine#858; hipFree.cc"),
    ("free_pinned(buffer)", "1 rt", "1 T", "hipFree.cc"),
    ("free_pinned(registered)", "1 rt", "1 T", "hipFree.cc"),
    ("free_pinned(freed_pinned)", "1 rt", "1 T", "hipFree.cc"),
    ("pin(null, size, 0)", "1 rt", "1 T", "hipHostRegister.cc"),
    ("pin(buffer, 0, 0)", "1 rt", "1 T", "hipHostRegister.cc"),
    ("pin(buffer, size, 0xF0)", "1 rt", "1 T", "hipHostRegister.cc"),
    ("pin(registered, size, 0)", "712 D", "0 S", "CUresult; ihipHostRegister does not check"),
    ("unpin(null)", "1 R", "1 T", "lupinemachines/lupine#858; hipHostUnregister.cc"),
    ("unpin(buffer)", "713 R", "713 T", "lupinemachines/lupine#437; hipHostUnregister.cc"),
    ("unpin(unregistered)", "713 R", "713 T", "lupinemachines/lupine#437; hipHostUnregister.cc"),
    ("host_device_pointer(out, unregistered, 0)", "1 rt", "1 T", "hipHostUnregister.cc"),
    # Copies and fills
    ("upload(null, buffer, size)", "1 T", "1 T", "hipMemcpy_derivatives.cc"),
    ("upload(block, null, size)", "1 T", "1 T", "hipMemcpy_derivatives.cc"),
    ("download(null, block, size)", "1 T", "1 T", "hipMemcpy_derivatives.cc"),
    ("download(buffer, null, size)", "1 T", "1 T", "hipMemcpy_derivatives.cc"),
    ("copy_on_device(block, null, size)", "1 T", "1 T", "hipMemcpy_derivatives.cc"),
    ("upload(inside_block, buffer, size)", "1 U", "1 S", "ihipMemcpy_validate"),
    ("memset(null, 1, size)", "1 rt", "1 T", "hipMemsetNegative.cc"),
    ("memset(buffer, 1, size)", "1 rt", "1 T", "hipMemsetNegative.cc"),
    # Pointers: attribute 3 is the device address, and 4 the host address
    ("pointer_attribute(out, 3, null)", "1 T", "1 T", "hipPointerGetAttribute.cc"),
    ("pointer_attribute(out, 3, freed_block)", "1 T", "1 T", "hipPointerGetAttribute.cc"),
    ("pointer_attribute(out, 4, block)", "1 T", "1 T", "hipPointerGetAttribute.cc"),
    ("pointer_attribute(out, -1, block)", "1 T", "1 T", "hipPointerGetAttribute.cc"),
    # Pools
    ("allocate_async(null, size, stream)", "1 rt", "1 T", "hipMallocAsync.cc"),
    ("allocate_async(out, size_max, stream)", "2 rt", "2 T", "hipMallocAsync.cc"),
    ("allocate_async(out, 0, stream)", "0 U", "0 S", "hipMallocAsync"),
    ("free_async(block, stream)", "0 U", "0 S", "hipFreeAsync"),
    ("destroy_pool(default_pool)", "1 rt", "1 T", "hipMemPoolDestroy.cc"),
    ("default_pool(out, no_device)", "101 rt", "101 T", "hipDeviceGetDefaultMemPool.cc"),
    # Devices and events
    ("device_get(out, -1)", "101 T", "101 T", "hipSetGetDevice.cc"),
    ("device_get(out, no_device)", "101 T", "101 T", "hipSetGetDevice.cc"),
    ("device_total(null, 0)", "1 T", "1 T", "hipDeviceTotalMem.cc"),
    ("device_total(out, no_device)", "101 T", "101 T", "hipDeviceTotalMem.cc"),
    ("can_access_peer(out, 0, no_device)", "101 rt", "101 T", "hipDeviceCanAccessPeer.cc"),
    ("record_event(null, null)", "400 rt", "400 T", "Unit_hipEventRecord.cc"),
    ("wait_event(null, null, 0)", "400 rt", "400 T", "hipStreamWaitEvent.cc"),
    # Virtual memory
    ("granularity(null, on_device, 0)", "1 T", "1 T", "hipMemGetAllocationGranularity.cc"),
    ("granularity(out, on_no_device, 0)", "0 T", "1 T", "hipMemGetAllocationGranularity.cc"),
    ("reserve(null, page, 0, null, 0)", "1 T", "1 T", "hipMemAddressReserve.cc"),
    ("reserve(out, page_less_1, 0, null, 0)", "1 T", "1 T", "hipMemAddressReserve.cc"),
    ("reserve(out, page, 3, null, 0)", "1 T", "1 T", "hipMemAddressReserve.cc"),
    ("create(out, 0, on_device, 0)", "1 T", "1 T", "hipMemCreate.cc"),
    ("create(out, page_less_1, on_device, 0)", "1 T", "1 T", "hipMemCreate.cc"),
    ("create(out, page, on_no_device, 0)", "101 T", "101 T", "hipMemCreate.cc"),
    ("unmap(null, page)", "1 T", "1 T", "hipMemUnmap.cc"),
    ("unmap(mapping, 0)", "1 T", "1 T", "hipMemUnmap.cc"),
]

# Some release of a real driver crashes on each of these, or its documentation allows it to.
RISKY_ANSWERS = [
    ("unpin(inside_registered)", "1 U", "1 U", "HIP 6 aborts, in RemoveMemObj"),
    ("unreserve(buffer, page)", "1 U", "1 U", "hipMemAddressFree follows a null pointer"),
    ("unmap(reservation, page)", "1 U", "1 U", "HIP 6 follows a null pointer, in hipMemUnmap"),
    ("unmap(mapping, page_less_1)", "1 T", "1 T", "hipMemUnmap.cc; HIP 6 does not check"),
    ("release(released_handle)", "1 U", "1 U", "undefined in cuMemRelease; unchecked in HIP"),
]


class Things:
    null, out, size, size_max = None, OUT_POINTER, BLOCK_BYTES, 2**64 - 1

    def __init__(self, lab, memory):
        self._lab, self._memory = lab, memory
        self.no_device = len(lab.devices)

    def named(self, word):
        thing = getattr(self, word) if word.isidentifier() else int(word, 0)
        return thing() if callable(thing) else thing

    def block(self):
        return self._lab.get("allocate", BLOCK_BYTES)

    def inside_block(self):
        return self.block() + 512

    def freed_block(self):
        return self._after("free", self.block())

    def buffer(self):
        return self._lab.buffer(BLOCK_BYTES)

    def registered(self):
        return self._after("pin", self.buffer(), BLOCK_BYTES, 0)

    def inside_registered(self):
        return self.registered() + 512

    def unregistered(self):
        return self._after("unpin", self.registered())

    def freed_pinned(self):
        return self._after("free_pinned", self._lab.get("allocate_pinned", BLOCK_BYTES, 0))

    def stream(self):
        self._memory.require_pools()

    def default_pool(self):
        self._memory.require_pools()
        return self._lab.get("default_pool", 0)

    @cached_property
    def page(self):
        return self._memory.page_bytes()

    def page_less_1(self):
        return self.page - 1

    def on_device(self):
        return self._lab.struct("allocation", 0)

    def on_no_device(self):
        self._memory.page_bytes()
        return self._lab.struct("allocation", self.no_device)

    def reservation(self):
        return self._memory.reserve(self.page)

    def mapping(self):
        address = self.reservation()
        self._memory.map_fresh(address, self.page)
        return address

    def released_handle(self):
        return self._after("release", self._memory.create(self.page))

    def _after(self, name, thing, *arguments):
        self._lab.do(name, thing, *arguments)
        return thing


def words_of(call):
    return re.findall(r"[-\w]+", call)


def each_of(rows):
    return pytest.mark.parametrize("row", rows, ids=lambda row: "-".join(words_of(row[0])))


def check_answer(lab, memory, observe, row):
    call, cuda, rocm, source = row
    code, mark = (cuda if lab.vendor == "cuda" else rocm).split()
    name, *words = words_of(call)
    things = Things(lab, memory)
    status = lab.attempt(name, *map(things.named, words))
    if mark in ("rt", "U"):
        observe(call, status, assumed=int(code))
    else:
        observe(call, status)
        lab.expect(status == int(code), f"{call} gives {code} ({mark}: {source})")
    lab.expect(lab.attempt("allocate", OUT_POINTER, BLOCK_BYTES) == 0, "the next call succeeds")


@each_of(ANSWERS)
def test_the_answer_to(lab, memory, observe, row):
    """A wrong call gives the status that its source says, and the driver carries on."""
    check_answer(lab, memory, observe, row)


@pytest.mark.crash_prone
@pytest.mark.isolated
@pytest.mark.depth("full")
@pytest.mark.only(devices=1)
@each_of(RISKY_ANSWERS)
def test_the_process_survives(lab, memory, observe, row):
    """A wrong address or handle gives a status, and does not end the process."""
    check_answer(lab, memory, observe, row)


@pytest.mark.only(vendor="rocm")
def test_the_last_error_stays_until_it_is_read(lab):
    """From HIP 7.0 a success does not clear the last error, and reading it does (D: changelog)."""
    if int(lab.driver.version().partition(".")[0]) < 7:
        raise Unsupported("before HIP 7.0 every call overwrites the last error")
    lab.attempt("allocate", OUT_POINTER, Things.size_max)
    lab.get("allocate", BLOCK_BYTES)
    lab.expect(lab.attempt("take_last_error") == 2, "a success leaves the last error in place")
    lab.expect(lab.attempt("take_last_error") == 0, "reading the last error clears it")
