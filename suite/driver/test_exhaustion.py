"""What a driver does at the end of the card, and at the limit of pinned memory."""

import pytest

from vramlab.gpu.abi import HOST_PORTABLE, POOL_RESERVED_CURRENT, STREAM_NON_BLOCKING
from vramlab.harness.raw import OUT_POINTER, OUT_SIZE
from vramlab.outcomes import NotRun
from vramlab.sizes import GiB, KiB, MiB, format_size

pytestmark = [pytest.mark.offering("bare-calls"), pytest.mark.fills]
# Elsewhere a full card spills to system memory, and refuses nothing.
where_cards_end = pytest.mark.only(platform="linux")

OUT_OF_MEMORY = 2
CANNOT_REGISTER = {"cuda": 2, "rocm": 1}  # microsoft/WSL#14078 (R); ihipHostRegister (S)
STEP = 64 * MiB


def rest_of_the_arguments(lab, memory, call):
    if call == "create":
        memory.page_bytes()
        return lab.struct("allocation", 0), 0
    if call == "allocate_async":
        memory.require_pools()
        return (None,)
    return ()


@where_cards_end
@pytest.mark.parametrize("call", ["allocate", "allocate_async", "create"])
def test_a_refused_request_keeps_nothing(lab, memory, observe, call):
    """A request for more than is free fails, and changes nothing (R: ROCm/TheRock#7988)."""
    memory.require_own_memory()
    lab.require_free(0, 5 * STEP)
    rest = rest_of_the_arguments(lab, memory, call)
    lab.get("allocate", 4 * STEP)  # so that the request is less than the card, and is really tried
    before, free = lab.used(0), memory.free_bytes()
    status = lab.attempt(call, OUT_POINTER, free - free % STEP + 3 * STEP, *rest)
    lab.expect(status == OUT_OF_MEMORY, "more than is free is refused as out of memory")
    if call == "allocate_async":  # no source forbids a pool to keep what it had gathered, idle
        pool = lab.get("default_pool", 0)
        kept = lab.output(lab.do("pool_get", pool, POOL_RESERVED_CURRENT, OUT_SIZE))
        observe("what a refused pool keeps until a trim", kept)
        lab.do("pool_trim", pool, 0)
    lab.expect(lab.growth(0, before) <= lab.slack_bytes, "a refused request keeps nothing")
    lab.expect(lab.attempt("allocate", OUT_POINTER, STEP // 2) == 0, "a smaller request succeeds")


@where_cards_end
def test_free_memory_can_be_had(lab, memory):
    """Nearly all that is reported as free can be allocated (R: llama.cpp#25123)."""
    memory.require_own_memory()
    margin = max(lab.driver.describe(0).total_bytes // 16, STEP)
    lab.require_free(0, 2 * margin)
    status = lab.attempt("allocate", OUT_POINTER, memory.free_bytes() - margin)
    lab.expect(status == 0, "all but a sixteenth of the card can be had if it is reported free")


@pytest.mark.crash_prone
@pytest.mark.isolated
@pytest.mark.depth("full")
@pytest.mark.only(platform="linux", devices=1)
def test_a_stream_on_a_full_card_is_made_or_refused(lab, memory, observe):
    """With no memory left, creating a stream gives a status and does not end the process (D)."""
    memory.require_own_memory()
    memory.fill(lab.get("allocate", MiB), MiB, 1)  # the driver makes its own queue while it can
    lab.do("synchronize")
    # The driver's figure need not be exact, so the sizes halve until even a small one is refused.
    piece = 1 << memory.free_bytes().value.bit_length()
    while (piece := piece // 2) >= 256 * KiB:
        while lab.attempt("allocate", OUT_POINTER, piece).value == 0:
            pass
    status = lab.attempt("create_stream", OUT_POINTER, STREAM_NON_BLOCKING)
    observe("creating a stream on a full card", status)
    if status.value:
        lab.expect(status == OUT_OF_MEMORY, "a stream that does not fit is out of memory")


def pin_until_refused(lab, pin):
    """What was pinned, and the status of the refusal. The host keeps most of its memory."""
    piece = 4 * STEP
    allowed = min(4 * GiB, lab.pin_room_bytes())
    pinned = []
    while (len(pinned) + 1) * piece <= allowed:
        status, address = pin(piece)
        if status.value:
            return pinned, status
        pinned.append(address)
    raise NotRun(f"no limit was met in a pin budget of {format_size(allowed)}")


@pytest.mark.only(platform=("wsl", "windows"))
@pytest.mark.parametrize("registers", [False, True], ids=["allocated", "registered"])
def test_the_pinned_limit_is_a_clean_refusal(lab, memory, case_details, registers):
    """Running out of pinned memory is an error that the process recovers from (R: WSL#8447)."""

    def pin(size):
        if registers:
            host = lab.buffer(size)
            return lab.attempt("pin", host, size, HOST_PORTABLE), host
        status = lab.attempt("allocate_pinned", OUT_POINTER, size, HOST_PORTABLE)
        return status, lab.output(status)

    size = 256 * KiB
    pinned, refusal = pin_until_refused(lab, pin)
    case_details["observations"] = {"pinned bytes at the refusal": len(pinned) * 4 * STEP}
    code = CANNOT_REGISTER[lab.vendor] if registers else OUT_OF_MEMORY
    lab.expect(refusal == code, "the limit gives the vendor's usual status")
    block = lab.get("allocate", size)
    lab.do("upload", block, memory.pattern(size, 1), size)
    lab.expect(memory.wrong_bytes(block, size, 1, stride=1) == 0, "pageable copies still work")
    for address in pinned:
        lab.do("unpin" if registers else "free_pinned", address)
    if pinned:
        lab.expect(pin(4 * STEP)[0] == 0, "what is unpinned can be pinned again")
