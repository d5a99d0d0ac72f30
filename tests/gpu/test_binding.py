"""The binding, on both vendors' virtual drivers."""

import pytest

both_vendors = pytest.mark.parametrize("machine", ["h100", "mi300x"])

PRELUDE = """
    import ctypes, threading, pytest
    from vramlab import gpu
    from vramlab.gpu import abi, functions
    from vramlab.gpu.smi import open_smi
    from vramlab.sizes import MiB
    driver = gpu.load()
    driver.set_device(0)

    def read(address):
        byte = ctypes.c_ubyte()
        driver.copy(ctypes.addressof(byte), address, 1)
        driver.synchronize_stream(0)
        return byte.value
"""


@both_vendors
def test_every_declared_function_exists_and_memory_of_each_kind_works(run_script, machine):
    script = """
    symbols = [functions.symbol_of(name, driver.vendor) for name in functions.FUNCTIONS]
    assert [name for name in symbols if name and not hasattr(driver.library, name)] == []
    assert "/virtual/lib/" in driver.path

    stream, event = driver.create_stream(), driver.create_event()
    plain, pooled = driver.allocate(MiB), driver.allocate_async(MiB, stream)
    mapped, handle = driver.reserve(2 * MiB), driver.create(2 * MiB, 1)
    driver.map(mapped, 2 * MiB, handle)
    driver.set_access(mapped, 2 * MiB, [0, 1])
    pinned = driver.allocate_pinned(MiB)
    assert [driver.owner(each) for each in (plain, pooled, mapped, pinned)] == [0, 0, 1, None]
    assert driver.is_pinned(pinned) and not driver.is_pinned(plain)

    called, polled = [], threading.Event()

    @abi.HostFunction
    def callback(_):
        polled.wait()  # it starts unasked, and could otherwise be over before the poll
        called.append(ctypes.string_at(pinned, 1))

    driver.fill(plain, 7, MiB, stream)
    driver.copy(pooled, plain, MiB, stream)
    driver.copy_peer(mapped, 1, pooled, 0, MiB, stream)
    driver.copy(pinned, mapped, MiB, stream)
    driver.calls.check("call_on_stream", stream, callback, None)
    driver.record_event(event, stream)
    assert not driver.event_is_done(event)
    polled.set()
    driver.wait_event(0, event)
    assert read(mapped) == 7 and called == [b"\\7"] and driver.stream_is_done(stream)

    assert driver.can_access_peer(0, 1)
    driver.calls.check("enable_peer", driver._as_peer(1), 0)
    """
    run_script(PRELUDE + script, machine, devices=2)


@both_vendors
def test_errors_are_typed_and_leave_nothing_pending(run_script, machine):
    script = """
    with pytest.raises(gpu.OutOfMemory, match=r"(cuMemAlloc_v2|hipMalloc) failed .* \\(2\\)"):
        driver.allocate(2**64 + MiB)
    with pytest.raises(gpu.errors.InvalidDevice):
        driver.set_device(5)
    with pytest.raises(gpu.InvalidValue):
        driver.free(4096)
    with pytest.raises(ValueError, match="negative"):
        driver.allocate(-1)
    assert driver.take_pending_error() == 0
    """
    run_script(PRELUDE + script, machine)


@pytest.mark.parametrize(("machine", "at_first"), [("h100", None), ("mi300x", 0)])
def test_using_a_device_puts_back_what_a_new_thread_had(run_script, machine, at_first):
    script = """
    def look():
        with driver.using(1):
            print(driver.current_device())
        print(driver.current_device())
    threading.Thread(target=look).start()
    """
    assert run_script(PRELUDE + script, machine, devices=2).split() == ["1", str(at_first)]


@both_vendors
def test_using_the_current_device_undoes_a_change_inside_the_block(run_script, machine):
    script = """
    with driver.using(0):
        driver.set_device(1)
    assert driver.current_device() == 0
    """
    run_script(PRELUDE + script, machine, devices=2)


@pytest.mark.parametrize(
    ("machine", "mask"), [("h100", "CUDA_VISIBLE_DEVICES"), ("mi300x", "HIP_VISIBLE_DEVICES")]
)
def test_smi_finds_each_device_under_a_reordering_mask(run_script, machine, mask):
    script = """
    smi = open_smi(driver.vendor)
    def used(device):
        return smi.card(driver.describe(device).pci_address).used_bytes
    for device in range(3):
        driver.set_device(device)
        driver.free(driver.allocate(1))
        before = used(device)
        driver.allocate((device + 1) * 64 * MiB)
        assert used(device) - before == (device + 1) * 64 * MiB
    assert smi.gaps == []
    """
    run_script(PRELUDE + script, machine, devices=4, variables={mask: "2,0,3"})


@both_vendors
def test_what_smi_cannot_tell_under_wsl_is_none_with_a_reason(run_script, machine):
    script = """
    smi = open_smi(driver.vendor)
    assert smi.card(driver.describe(0).pci_address).processes is None
    assert smi.gaps
    """
    assert run_script(PRELUDE + script, machine, platform="wsl") == ""


def test_a_device_error_keeps_the_name_that_stored_messages_have():
    from vramlab.gpu.errors import ERROR_CLASSES

    assert ERROR_CLASSES[700].__name__ == "DeviceFault"
