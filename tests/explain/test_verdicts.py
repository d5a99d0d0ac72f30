"""Each verdict, with the neighbouring figures that give another. The card has 24 GiB."""

import pytest

from vramlab.diagnose.explain.failure import Clue, Failure
from vramlab.diagnose.explain.verdicts import diagnose
from vramlab.sizes import GiB

THIS = "Including non-PyTorch memory, this process has {} memory in use. "


@pytest.mark.parametrize(
    ("asked", "free", "live", "idle", "verdict"),
    [
        ("4.01 GiB", "1.00 GiB", "19.00 GiB", "3.00 GiB", "capacity"),
        ("4.00 GiB", "1.00 GiB", "19.00 GiB", "3.00 GiB", "fragmentation"),
        ("24.00 GiB", "23.00 GiB", "0 bytes", "0 bytes", "capacity"),
        ("24.01 GiB", "23.00 GiB", "0 bytes", "0 bytes", "oversize-request"),
        ("2.00 GiB", "1.00 GiB", "21.00 GiB", "0 bytes", "capacity"),
        ("2.00 GiB", "1.00 GiB", "20.00 GiB", "0 bytes", "held-elsewhere"),
        # It would not have fitted on an empty card either.
        ("9.00 GiB", "1.00 GiB", "20.00 GiB", "0 bytes", "capacity"),
        # A little fragmentation does not outweigh a neighbour that has most of the card.
        ("40.00 MiB", "4.00 MiB", "1.00 GiB", "60.00 MiB", "held-elsewhere"),
        ("1.00 GiB", "2.00 GiB", "21.00 GiB", "0 bytes", "not-vram"),
        ("1.00 GiB", "1.01 GiB", "22.00 GiB", "2.00 MiB", "capacity"),
        ("1.00 GiB", "90.00 GiB", "2.00 GiB", "0 bytes", "unknown"),
        ("1.00 GiB", "0 bytes", "40.00 GiB", "0 bytes", "capacity"),
        ("1.00 GiB", "0 bytes", "40.00 GiB", "3.00 GiB", "capacity"),
        # Slivers are no reason to call a full card fragmented.
        ("20.00 MiB", "2.00 MiB", "22.50 GiB", "490.00 MiB", "capacity"),
        ("20.00 MiB", "2.00 MiB", "22.50 GiB", "500.00 MiB", "fragmentation"),
        # A driver's count of free memory that wrapped round below zero.
        ("2.00 GiB", "17179869184.00 GiB", "23.00 GiB", "0 bytes", "capacity"),
        ("2.00 GiB", "17179869184.00 GiB", "20.00 GiB", "0 bytes", "unknown"),
    ],
)
def test_the_verdict_follows_the_sums(asked, free, live, idle, verdict, failures_in, torch_message):
    (failure,) = failures_in(torch_message(asked, free, live, idle))
    assert failure["verdict"] == verdict


@pytest.mark.parametrize(
    ("allowed", "verdict"), [("4.50 GiB", "process-limit"), ("6.00 GiB", "not-vram")]
)
def test_a_cap_is_blamed_only_when_reached(allowed, verdict, failures_in, torch_message):
    log = torch_message("1.00 GiB", "19.00 GiB", "4.00 GiB", "0 bytes", f"{allowed} allowed; ")
    assert failures_in(log)[0]["verdict"] == verdict


@pytest.mark.parametrize(
    ("live", "idle", "fragmented"),
    [("3.00 GiB", "2.50 GiB", True), ("5.25 GiB", "0.25 GiB", False)],
)
def test_idle_memory_may_be_what_reached_a_cap(live, idle, fragmented, failures_in, torch_message):
    (failure,) = failures_in(torch_message("1.00 GiB", "18.00 GiB", live, idle, "6 GiB allowed; "))
    advice = " ".join(failure["advice"])
    assert failure["verdict"] == "process-limit"
    assert ("fragmentation" in failure["candidates"]) == fragmented
    assert ("expandable_segments:True" in advice) == fragmented
    assert ("Skip the allocator setting" in advice) != fragmented


@pytest.mark.parametrize(("live_mib", "verdict"), [(1280, "capacity"), (768, "held-elsewhere")])
def test_a_context_is_no_smaller_on_a_small_card(live_mib, verdict, failures_in):
    (failure,) = failures_in(
        f"Tried to allocate 64.00 MiB (GPU 0; 2.00 GiB total capacity; {live_mib}.00 MiB already "
        f"allocated; 0 bytes free; {live_mib}.00 MiB reserved in total by PyTorch)"
    )
    assert failure["verdict"] == verdict


def test_a_full_card_shows_the_shortfall_and_rejects_pytorchs_advice(failures_in, torch_message):
    (failure,) = failures_in(torch_message())
    assert "1.75 GiB short" in failure["reasoning"]
    assert "Skip the allocator setting" in failure["advice"][-1]


def test_expandable_segments_are_not_advised_where_unsupported(failures_in, torch_message):
    log = torch_message(request="1.50 GiB")
    warning = "\n" * 100_000 + "UserWarning: expandable_segments not supported on this platform"
    assert "expandable_segments:True" in failures_in(log)[0]["advice"][0]
    assert "expandable_segments:True" not in " ".join(failures_in(log + warning)[0]["advice"])


@pytest.mark.parametrize(("live", "candidates"), [("20.00 GiB", ("capacity",)), ("15.00 GiB", ())])
def test_little_held_elsewhere_may_be_overhead(live, candidates, failures_in, torch_message):
    (failure,) = failures_in(torch_message("2.00 GiB", "1.00 GiB", live, "0 bytes"))
    assert (failure["verdict"], failure["candidates"]) == ("held-elsewhere", candidates)


def test_two_to_the_64_is_not_a_size(failures_in, torch_message):
    (failure,) = failures_in(torch_message(more=THIS.format("17179869184.00 GiB")))
    assert failure["this_process_bytes"] is None
    assert "WSL" in failure["notes"][0]


@pytest.mark.parametrize(
    ("listing", "others_bytes", "advice"),
    [
        ("Process 7 has 14.00 GiB memory in use. " + THIS.format("9.00 GiB"), 14 * GiB, "List the"),
        (THIS.format("23.00 GiB"), None, "second memory manager"),
        ("Process 7 has 0 bytes memory in use. " + THIS.format("0 bytes"), None, "List the"),
        # A container: this process is listed under the id that the host gave it.
        ("Process 7 has 23.00 GiB memory in use. ", None, "second memory manager"),
    ],
)
def test_advice_names_whoever_holds_the_memory(
    listing, others_bytes, advice, failures_in, torch_message
):
    (failure,) = failures_in(torch_message(live="8.00 GiB", idle="0 bytes", more=listing))
    assert failure["verdict"] == "held-elsewhere"
    assert failure["other_processes_bytes"] == others_bytes
    assert advice in failure["advice"][0]


def test_an_unknown_verdict_gives_candidates_and_the_way_to_separate_them(failures_in):
    (failure,) = failures_in("torch.OutOfMemoryError: Allocation on device \n")
    assert set(failure["candidates"]) == {"capacity", "held-elsewhere", "pinned-limit"}
    assert "vramlab watch" in failure["advice"][-1]


def recorded(**changes):
    """A refusal under WSL with 6 GiB free and 20 GiB pinned."""
    figures = {
        "requested_bytes": GiB,
        "capacity_bytes": 32 * GiB,
        "free_bytes": 6 * GiB,
        "allocated_bytes": 20 * GiB,
        "reserved_bytes": 25 * GiB,
        "pinned_bytes": 20 * GiB,
        "windows_total_bytes": 96 * GiB,
        "clues": {Clue.WDDM, Clue.ASYNC_POOL},
    }
    return Failure("PyTorch", "", **figures | changes)


@pytest.mark.parametrize(
    ("changes", "verdict"),
    [
        ({}, "pinned-limit"),
        ({"windows_available_bytes": 4 * GiB}, "pinned-limit"),
        ({"windows_available_bytes": 60 * GiB}, "not-vram"),
        ({"windows_available_bytes": GiB, "pinned_bytes": 0}, "host-memory"),
        ({"pinned_bytes": 0}, "not-vram"),
        ({"clues": {Clue.ASYNC_POOL}}, "not-vram"),
        ({"free_bytes": 0, "reserved_bytes": 20 * GiB}, "held-elsewhere"),
        ({"free_bytes": 0, "allocated_bytes": 31 * GiB, "reserved_bytes": 31 * GiB}, "capacity"),
    ],
)
@pytest.mark.parametrize("requested_bytes", [GiB, None])
def test_a_sample_separates_the_causes_under_wsl(changes, verdict, requested_bytes):
    diagnosis = diagnose(recorded(**changes, requested_bytes=requested_bytes))
    # Without the request, free memory alone does not prove that there was room.
    unproven = requested_bytes is None and verdict in ("not-vram", "host-memory")
    assert diagnosis.verdict == ("unknown" if unproven else verdict)
