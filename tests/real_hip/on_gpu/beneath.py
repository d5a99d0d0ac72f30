"""What the core does beneath AMD's HIP, asked through HIP's own functions. Two 4 GiB cards."""

import ctypes
import itertools
import os
import random
import threading
from ctypes import addressof, byref, c_size_t, c_void_p

import pytest

from vramlab import gpu
from vramlab.gpu import abi
from vramlab.gpu.smi import open_smi
from vramlab.sizes import KiB, MiB
from vramlab.virtual.control import Control

driver = gpu.load("rocm")
library, control = ctypes.CDLL(driver.path), Control()
ANYWHERE = abi.HIP_COPY_DEFAULT
# HIP chooses between a kernel, a copy engine, staging and pinning by the size.
SIZES = [1, 61, 4 * KiB + 3, 70 * KiB, MiB + 16, 9 * MiB + 1, 40 * MiB]


def hip(name, *arguments):
    words = [c_size_t(each) if isinstance(each, int) else each for each in arguments]
    assert getattr(library, name)(*words) == 0, name


def read(address, size):
    host = ctypes.create_string_buffer(size)
    hip("hipMemcpy", host, address, size, ANYWHERE)
    return host.raw


def block_on(device, size):
    with driver.using(device):
        return driver.allocate(size)


def kinds_found():
    return [finding.kind for finding in control.take_findings()]


@pytest.fixture(autouse=True)
def nothing_else_is_found():
    yield
    control.clear_injection()
    for device in (0, 1):
        driver.synchronize(device)
    assert control.take_findings() == []


@pytest.fixture
def streams():
    made = [driver.create_stream() for _ in range(8)]  # more than HIP's usual four queues
    yield made
    for stream in made:
        driver.destroy_stream(stream)


@pytest.mark.parametrize("size", SIZES)
def test_bytes_survive_every_kind_of_copy(size, streams):
    sent = ctypes.create_string_buffer(random.Random(size).randbytes(size), size)
    back, registered = ctypes.create_string_buffer(size), ctypes.create_string_buffer(size)
    blocks = [block_on(device, size + 5) for device in (0, 0, 1, 0, 0)]
    pinned = driver.allocate_pinned(size)
    driver.pin(addressof(registered), size)
    stops = [addressof(sent), blocks[0], blocks[1] + 5, blocks[2], pinned, blocks[3]]
    stops += [addressof(registered), blocks[4], addressof(back)]
    for source, destination in itertools.pairwise(stops):
        driver.copy(destination, source, size, streams[0])
    driver.synchronize_stream(streams[0])
    assert back.raw == sent.raw
    driver.unpin(addressof(registered))
    driver.free_pinned(pinned)
    for block in blocks:
        driver.free(block)


@pytest.mark.parametrize(("unit", "value"), [(1, 0xAB), (2, 0xABCD), (4, 0x01020304)])
@pytest.mark.parametrize(("offset", "count"), [(0, 1), (1, 77), (3, 100_001)])
def test_a_fill_covers_its_range_and_no_more(unit, value, offset, count):
    block = driver.allocate(MiB)
    driver.fill(block, 0x11, MiB)
    hip(f"hipMemsetD{8 * unit}", block + offset * unit, value, count)
    filled = b"\x11" * offset * unit + value.to_bytes(unit, "little") * count
    assert read(block, MiB) == filled.ljust(MiB, b"\x11")
    driver.free(block)


@pytest.mark.parametrize(("width", "pitch"), [(5, 13), (64, 256)])
def test_rows_are_copied_and_filled(width, pitch):
    rows, size = 7, 7 * pitch
    sent = bytes(1 + index % 200 for index in range(rows * width))
    first, second, pinned = (
        driver.allocate(size),
        driver.allocate(size),
        driver.allocate_pinned(size),
    )
    ctypes.memmove(pinned, sent, len(sent))
    driver.fill(second, 0, size)
    hip("hipMemset2D", second + width, pitch, 255, 2, rows)
    hip("hipMemcpy2D", first, pitch, pinned, width, width, rows, ANYWHERE)
    hip("hipMemcpy2D", second, pitch, first, pitch, width, rows, ANYWHERE)
    expected = [sent[row * width :][:width] + b"\xff\xff" for row in range(rows)]
    assert read(second, size) == b"".join(row.ljust(pitch, b"\0") for row in expected)


@pytest.mark.parametrize("size", [4 * KiB, 8 * MiB])
@pytest.mark.parametrize("remedy", [None, "event", "synchronize", "query"])
def test_an_event_that_nothing_waits_for_leaves_a_race(size, remedy, streams):
    block, pinned, event = (
        driver.allocate(size),
        driver.allocate_pinned(size),
        driver.create_event(),
    )
    writer, reader = streams[0], streams[4]
    driver.fill(block, 7, size, writer)
    driver.record_event(event, writer)
    if remedy == "event":
        driver.wait_event(reader, event)
    elif remedy == "synchronize":
        hip("hipEventSynchronize", event)
    while remedy == "query" and not driver.event_is_done(event):
        pass
    driver.copy(pinned, block, size, reader)
    driver.synchronize_stream(reader)
    assert kinds_found() == ([] if remedy else ["race"])
    assert (ctypes.string_at(pinned, size) == b"\7" * size) == bool(remedy)


def test_an_event_on_an_idle_stream_is_over_at_once(streams):
    driver.record_event(event := driver.create_event(), streams[0])
    assert driver.event_is_done(event)


def test_waiting_for_one_device_does_not_cover_the_other(streams):
    mine, event = driver.allocate(MiB), driver.create_event()
    driver.fill(mine, 1, MiB, streams[0])
    driver.record_event(event, streams[0])
    with driver.using(1):
        driver.fill(theirs := driver.allocate(MiB), 1, MiB)
        driver.free(theirs)
    driver.fill(mine, 2, MiB, streams[1])
    assert kinds_found() == ["race"]


def test_unmapping_under_work_is_found(streams):
    address, handle = driver.reserve(2 * MiB), driver.create(2 * MiB, 0)
    driver.map(address, 2 * MiB, handle)
    driver.set_access(address, 2 * MiB, [0])
    driver.fill(address, 1, MiB, streams[0])
    driver.unmap(address, 2 * MiB)
    assert kinds_found() == ["free-under-pending-work"]
    driver.map(address, 2 * MiB, handle)  # or the fill would fault


def test_a_callback_holds_its_stream_and_sees_the_work_before_it(streams):
    block, pinned = driver.allocate(MiB), driver.allocate_pinned(MiB)
    seen, entered, may_leave = [], threading.Event(), threading.Event()

    @abi.HostFunction
    def callback(_):
        seen.append(ctypes.string_at(pinned, 1))
        ctypes.memset(pinned, 9, MiB)
        entered.set()
        may_leave.wait()

    driver.fill(block, 3, MiB, streams[0])
    driver.copy(pinned, block, MiB, streams[0])
    hip("hipLaunchHostFunc", streams[0], callback, None)
    driver.copy(block, pinned, MiB, streams[0])
    assert entered.wait(60)
    assert not any(driver.stream_is_done(streams[0]) for _ in range(20))
    may_leave.set()
    driver.synchronize_stream(streams[0])
    assert (seen, read(block, 1)) == ([b"\3"], b"\x09")


def test_a_gate_holds_its_own_stream_until_it_is_opened(streams):
    block = driver.allocate(MiB)
    assert control.gate(streams[0], 60) == 0
    driver.fill(block, 1, MiB, streams[1])
    driver.synchronize_stream(streams[1])
    assert not any(driver.stream_is_done(streams[0]) for _ in range(20))
    control.open_gates()
    assert any(driver.stream_is_done(streams[0]) for _ in range(20))


def test_the_ledger_has_the_programs_memory_apart_from_the_runtimes():
    smi, before = open_smi("rocm"), control.ledger()
    stream, event = driver.create_stream(), driver.create_event()
    used_bytes = smi.card(driver.pci_address(1)).used_bytes
    block, pinned = block_on(1, 64 * MiB), driver.allocate_pinned(3 * MiB)
    during = control.ledger()
    assert during.device_bytes == (before.device_bytes[0], before.device_bytes[1] + 64 * MiB)
    assert during.pinned_bytes == before.pinned_bytes + 3 * MiB
    assert during.stream_bytes[0] > before.stream_bytes[0]
    assert (during.streams, during.events) == (before.streams + 1, before.events + 1)
    assert smi.card(driver.pci_address(1)).used_bytes == used_bytes + 64 * MiB
    assert driver.memory_info(1).free_bytes == 4096 * MiB - used_bytes - 64 * MiB
    driver.free(block)
    driver.free_pinned(pinned)
    driver.destroy_stream(stream)
    driver.destroy_event(event)
    after = control.ledger()
    for entry in ("device_bytes", "pinned_bytes", "allocations", "streams", "events"):
        assert getattr(after, entry) == getattr(before, entry)


@pytest.mark.parametrize(
    ("kind", "call"),
    [
        ("allocate", lambda: driver.allocate(MiB)),
        ("pin", lambda: driver.allocate_pinned(MiB)),
        ("reserve", lambda: driver.reserve(2 * MiB)),
        ("create", lambda: driver.create(2 * MiB, 0)),
    ],
)
def test_an_injected_failure_meets_the_programs_call(kind, call):
    control.inject(kind)
    driver.destroy_stream(driver.create_stream())
    with pytest.raises(gpu.OutOfMemory):
        call()
    assert control.injected_count() == 1
    assert call()


def test_a_kind_that_hsa_never_sees_cannot_be_injected():
    with pytest.raises(ValueError, match="event_record"):
        control.inject("event_record")


def test_the_binding_notices_a_mapping_that_hip_did_not_make():
    before = control.ledger()
    address, handle = driver.reserve(4 * MiB), driver.create(2 * MiB, 0)
    driver.map(address, 2 * MiB, driver.create(2 * MiB, 0))
    control.inject("map")
    with pytest.raises(gpu.OutOfMemory):
        driver.map(address + 2 * MiB, 2 * MiB, handle)
    driver.release(handle)
    assert control.ledger().handles == before.handles + 1


def test_a_mapping_over_a_mapping_succeeds_and_is_found():
    address = driver.reserve(2 * MiB)
    for _ in range(2):
        hip("hipMemMap", address, 2 * MiB, 0, driver.create(2 * MiB, 0), 0)
    assert kinds_found() == ["misuse"]


def test_threads_do_not_race_on_their_own_streams():
    def work(byte):
        stream, block = driver.create_stream(), driver.allocate(MiB)
        back = ctypes.create_string_buffer(MiB)
        for _ in range(50):
            driver.fill(block, byte, MiB, stream)
            driver.copy(addressof(back), block, MiB, stream)
            driver.synchronize_stream(stream)
            driver.free(driver.allocate(MiB))
        results[byte] = set(back.raw)

    results = {}
    threads = [threading.Thread(target=work, args=(byte,)) for byte in range(1, 5)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == {byte: {byte} for byte in range(1, 5)}


def test_a_forked_child_is_refused_and_does_not_hang():
    if not (child := os.fork()):
        os._exit(library.hipMalloc(byref(c_void_p()), c_size_t(MiB)))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) > 0


# Last, since the flag stays.
def test_a_wait_that_sleeps_ends(streams):
    hip("hipSetDeviceFlags", 4)  # hipDeviceScheduleBlockingSync
    for _ in range(5):
        block = driver.allocate(MiB)
        driver.fill(block, 1, MiB, streams[0])
        driver.record_event(driver.create_event(), streams[0])
        driver.free(block)
        assert driver.stream_is_done(streams[0])
