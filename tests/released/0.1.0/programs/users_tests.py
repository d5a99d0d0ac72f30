"""A user's own suite, for four virtual rx9070xt under windows."""

from ctypes import CDLL, byref, c_int, c_size_t, c_void_p

import pytest

import vramlab

MiB = 1 << 20
hip = CDLL("libamdhip64.so.7")


def test_the_machine(vramlab_devices):
    assert vramlab_devices == 4
    assert round(vramlab.Allocator().stats().capacity_bytes / (1 << 30)) == 16
    # Under linux this much could be pinned.
    assert hip.hipHostMalloc(byref(c_void_p()), c_size_t(3 << 30), 0) == 2


def test_each_axis(request, vramlab_current_device, vramlab_pinned, vramlab_async):
    hip.hipGetDevice(byref(current := c_int()))
    assert current.value == vramlab_current_device == int("other" in request.node.name)
    assert vramlab_pinned is ("pinned" in request.node.name)
    assert vramlab_async is ("async" in request.node.name)


def test_blocks_and_their_figures(vramlab_leak_check):
    with vramlab.Allocator(vendor="rocm", mapping=False, budget="1 GiB") as allocator:
        assert allocator.allocate(0) == 0
        address = allocator.allocate(64 * MiB, device=1, stream=0)
        allocator.record_stream(address, 0)
        stats = allocator.stats(1)
        assert address % 512 == 0
        assert (stats.allocated_bytes, stats.reserved_bytes) == (64 * MiB, 64 * MiB)
        assert stats.budget_bytes == 1024 * MiB
        allocator.free(address)
        with pytest.raises(ValueError):  # noqa: PT011 (the wording is not promised)
            allocator.free(address)
        allocator.trim()
        allocator.set_budget(1, None)
        stats = allocator.stats(device=1)
        assert (stats.allocated_bytes, stats.reserved_bytes) == (0, 0)
        assert (stats.peak_allocated_bytes, stats.peak_reserved_bytes) == (64 * MiB, 64 * MiB)
        assert stats.budget_bytes == stats.capacity_bytes
        allocator.allocate(MiB)


def test_running_out_of_memory():
    with vramlab.Allocator(budget=8 * MiB) as allocator, pytest.raises(MemoryError) as refusal:
        allocator.allocate(9 * MiB, device=2)
    error = refusal.value
    assert (error.device, error.requested_bytes, error.stats.budget_bytes) == (2, 9 * MiB, 8 * MiB)
    assert error.free_bytes > 9 * MiB


def test_a_leak(vramlab_leak_check):
    hip.hipMalloc(byref(c_void_p()), c_size_t(32 * MiB))


@pytest.mark.vramlab_leak_tolerance("64 MiB")
def test_a_tolerated_leak(vramlab_leak_check):
    assert hip.hipMalloc(byref(c_void_p()), c_size_t(32 * MiB)) == 0
