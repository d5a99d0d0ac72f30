"""Which calls follow the current device, and which follow their arguments.

Each test names its sources, with the marks that test_error_codes.py explains.
"""

import pytest

from vramlab.gpu.abi import POINTER_DEVICE_ORDINAL, STREAM_NON_BLOCKING
from vramlab.harness.raw import OUT_INT, OUT_POINTER
from vramlab.sizes import KiB, MiB

pytestmark = [pytest.mark.offering("bare-calls"), pytest.mark.only(devices=(2, 4, 8))]

SIZE = 64 * MiB
INVALID_CONTEXT, INVALID_HANDLE = 201, 400


def owner_of(lab, address):
    return lab.get("pointer_attribute", POINTER_DEVICE_ORDINAL, address, out=OUT_INT)


def test_a_new_thread_does_not_inherit_the_device(lab):
    """A new CUDA thread has no context (D R), and a new HIP thread is on device 0 (S)."""
    lab.set_device(1)
    lab.switch_thread(1)
    if lab.vendor == "cuda":
        lab.expect(lab.get("get_context") == 0, "a new thread has no context")
        status = lab.attempt("allocate", OUT_POINTER, SIZE)
        lab.expect(status == INVALID_CONTEXT, "a thread with no context cannot allocate")
    else:
        lab.expect(lab.get("get_device", out=OUT_INT) == 0, "a new thread is on device 0")


def test_a_block_is_taken_from_the_current_device(lab):
    """A block is on the current device, and says so whichever is current later (D; S T)."""
    before = [lab.used(0), lab.used(1)]
    lab.set_device(1)
    block = lab.get("allocate", SIZE)
    lab.set_device(0)
    lab.expect(owner_of(lab, block) == 1, "the pointer names its owner")
    lab.expect(lab.used(1) - before[1] >= SIZE - lab.slack_bytes, "the owner gives the memory")
    lab.expect(lab.growth(0, before[0]) <= lab.slack_bytes, "the other device gives none")


@pytest.mark.parametrize("thread", [0, 1], ids=["other-device", "new-thread"])
def test_a_free_acts_on_the_owner(lab, thread):
    """A free works from anywhere, and the owner gets the memory (R: cuda-python#2750; S)."""
    lab.set_device(1)
    before = lab.used(1)
    block = lab.get("allocate", SIZE)
    lab.set_device(0)
    lab.switch_thread(thread)
    lab.do("free", block)
    lab.switch_thread(0)
    lab.expect(lab.growth(1, before) <= lab.slack_bytes, "the owner has its memory back")
    lab.expect(lab.get("get_device", out=OUT_INT) == 0, "the current device stays as it was")


def test_a_pooled_block_is_taken_from_its_streams_device(lab, memory):
    """An async allocation follows the stream, not the current device (D; S)."""
    memory.require_pools()
    lab.set_device(1)
    stream = lab.get("create_stream", STREAM_NON_BLOCKING)
    lab.set_device(0)
    block = lab.get("allocate_async", MiB, stream)
    lab.do("synchronize_stream", stream)
    lab.expect(owner_of(lab, block) == 1, "the block is on the stream's device")


def test_physical_memory_is_taken_from_the_device_named(lab, memory):
    """Physical memory follows its properties, not the current device (D; S)."""
    size = 16 * memory.page_bytes()
    before = lab.used(1)
    memory.create(size, device=1)
    lab.expect(lab.used(1) - before >= size - lab.slack_bytes, "the device named gives it")


def test_a_copy_reaches_a_block_of_another_device(lab, memory):
    """Copies work while another device is current (D; S)."""
    size = 256 * KiB
    lab.set_device(1)
    block = lab.get("allocate", size)
    lab.set_device(0)
    lab.do("upload", block, memory.pattern(size, 3), size)
    lab.synchronize()
    lab.expect(memory.wrong_bytes(block, size, 3, stride=1) == 0, "the bytes arrive")


def test_an_event_is_recorded_at_home_and_awaited_anywhere(lab):
    """Another device's stream may wait for an event, but not record it (D; S T)."""
    event = lab.get("create_event", 0)
    lab.do("record_event", event, None)
    lab.set_device(1)
    lab.expect(lab.attempt("wait_event", None, event, 0) == 0, "another device can wait for it")
    status = lab.attempt("record_event", event, None)
    lab.expect(status == INVALID_HANDLE, "another device cannot record it")
