"""Copies between devices, and a second device that is only there."""

import itertools

import pytest

from vramlab.gpu.abi import HOST_PORTABLE
from vramlab.harness.raw import OUT_INT
from vramlab.outcomes import Unsupported
from vramlab.sizes import KiB, MiB

pytestmark = [pytest.mark.offering("bare-calls"), pytest.mark.only(devices=(2, 4, 8))]

ALREADY_ENABLED, NOT_ENABLED = 704, 705
# cuCtxEnablePeerAccess (D) and hip_peer.cpp (S)
NOT_A_PEER = {"cuda": 217, "rocm": 101}
ITSELF = {"cuda": 201, "rocm": 101}


def copy_through_host(lab, memory, to, source, size):
    host = lab.buffer(size)
    lab.do("download", host, source[0], size)
    lab.set_device(to[1])
    lab.do("upload", to[0], host, size)


def copy_directly(lab, memory, to, source, size):
    lab.do("copy_peer", to[0], memory.name_of(to[1]), source[0], memory.name_of(source[1]), size)


def copy_with_access(lab, memory, to, source, size):
    peer = memory.name_of(to[1])
    lab.do("enable_peer", peer, 0)
    copy_directly(lab, memory, to, source, size)
    lab.synchronize()
    lab.do("disable_peer", peer)


ROUTES = {"through-host": copy_through_host, "direct": copy_directly, "enabled": copy_with_access}


@pytest.mark.parametrize("route", ROUTES)
def test_every_ordered_pair_copies_exactly(lab, memory, worker, route):
    """A copy from any device to any other delivers every byte (R: llama.cpp#6208)."""
    size = (256 * KiB if worker.depth == "quick" else 2 * MiB) + 13
    pairs = list(itertools.permutations(lab.devices, 2))
    if route == "enabled":
        pairs = [pair for pair in pairs if lab.driver.can_access_peer(*pair)]
    if not pairs:
        raise Unsupported("no two of these devices offer peer access")
    for first, (sender, receiver) in enumerate(pairs, 1):
        lab.set_device(receiver)
        to = lab.get("allocate", size)
        lab.set_device(sender)
        source = lab.get("allocate", size)
        lab.do("upload", source, memory.pattern(size, first), size)
        lab.synchronize()
        ROUTES[route](lab, memory, (to, receiver), (source, sender), size)
        lab.synchronize()
        lab.set_device(receiver)
        wrong = memory.wrong_bytes(to, size, first, stride=1)
        lab.expect(wrong == 0, f"a copy from device {sender} to device {receiver} is exact")
        lab.do("free", to)
        lab.do("free", source)


def test_access_can_be_enabled_just_where_it_is_advertised(lab, memory):
    """Enabling peer access agrees with the query, and neither it nor disabling repeats (D; S T)."""
    status = lab.attempt("enable_peer", memory.name_of(0), 0)
    lab.expect(status == ITSELF[lab.vendor], "a device is not its own peer")
    peer = memory.name_of(1)
    advertised = lab.get("can_access_peer", 0, 1, out=OUT_INT)
    status = lab.attempt("enable_peer", peer, 0)
    if not advertised.value:
        lab.expect(status == NOT_A_PEER[lab.vendor], "access that is not advertised is refused")
        return
    lab.expect(status == 0, "advertised access can be enabled")
    lab.expect(lab.attempt("enable_peer", peer, 0) == ALREADY_ENABLED, "enabling twice is refused")
    lab.do("disable_peer", peer)
    lab.expect(lab.attempt("disable_peer", peer) == NOT_ENABLED, "disabling twice is refused")


@pytest.mark.parametrize("pinned", [True, False], ids=["registered", "pageable"])
def test_an_idle_second_gpu_does_not_affect_copies(lab, memory, pinned):
    """Asking another GPU for its free memory does not break copies here (R: ComfyUI#15255)."""
    size, sample = 20 * MiB, 256 * KiB
    lab.set_device(1)
    memory.free_bytes()
    lab.set_device(0)
    block, host = lab.get("allocate", size), lab.buffer(size)
    lab.paint(host + (size - sample), sample, 5, 1)
    if pinned:
        lab.do("pin", host, size, HOST_PORTABLE)
    status = lab.attempt("upload_async", block, host, size, None)
    lab.expect(status == 0, "a copy to a nearly empty card succeeds")
    wrong = memory.wrong_bytes(block + (size - sample), sample, 5, stride=1)
    lab.expect(wrong == 0, "the end of the copy arrives")
