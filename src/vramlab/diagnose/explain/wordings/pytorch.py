"""The messages of PyTorch's allocators."""

from vramlab.diagnose.explain.failure import Clue
from vramlab.diagnose.explain.wordings.wording import PYTORCH, Wording

_CACHING_ALLOCATOR = (
    "<(|.> <GPU|XPU|NPU> {device:int}",
    # Since 2.1, which spelled it "capacty".
    "total <capacity|capacty> of {capacity}",
    "of which {free} is free",
    "this process has {this_process} memory in use",
    "Process {pid:int} has {process} memory in use",
    "memory {allocated} is allocated by PyTorch",
    "with {private_pool} allocated in private pools",
    "and {idle} is reserved by PyTorch",
    "<.|;> {limit} allowed",
    # Up to 2.0. Before 1.4, "cached" was the idle part alone.
    "; {capacity} total capacity",
    "; {allocated} already allocated",
    "; {free} free",
    "; {reserved} reserved in total",
    "; {idle} cached",
)

WORDINGS = (
    Wording(
        PYTORCH,
        "<out of memory. |>Tried to allocate more than 1EB",
        clue=Clue.ABSURD_SIZE,
    ),
    Wording(
        PYTORCH,
        "<out of memory. |>Tried to allocate {requested}",
        details=_CACHING_ALLOCATOR,
    ),
    Wording(
        PYTORCH,
        "GPU {device:int} has a total <capacity|capacty> of",
        details=_CACHING_ALLOCATOR,
        note="The start of the message, which has the request, is missing.",
        weak=True,
    ),
    Wording(
        "PyTorch on DirectML",
        "Could not allocate tensor with {requested}. There is not enough GPU video memory",
    ),
    Wording(
        PYTORCH,
        "<out of memory. |>Allocation was preemptively rejected",
        details=(
            "Requested size: {requested}",
            "Currently allocated: {allocated}",
            "Total <GPU |device |>memory: {capacity}",
        ),
        verdict="process-limit",
        note="PyTorch refused the request itself, to stay within per_process_memory_fraction.",
    ),
    Wording(
        PYTORCH,
        "Allocation on device {device:int} would exceed allowed memory",
        # From 2.3, device 0 was printed as a NUL, at which Python cuts the message short.
        "Allocation on device <would exceed|This error means|\n|\r|\"|'|\\|`|*|,|.|)>",
        "<Error:|Message:**> Allocation on device",
        details=(
            "Allocation on device {device:int}",
            "Currently allocated : {allocated}",
            "Requested : {requested}",
            "Device limit : {capacity}",
            "(according to <CUDA|HIP>) : {free}",
            "memory fraction)...: {limit}",
        ),
        clue=Clue.ASYNC_POOL,
    ),
    Wording(
        PYTORCH,
        "MPS backend out of memory (MPS allocated: {allocated}, other allocations:...max allowed: "
        "{limit}). Tried to allocate {requested}",
        verdict="process-limit",
        note="This is Apple's MPS back end, which stops at a share of the unified memory.",
        remedy="Hold less, or raise PYTORCH_MPS_HIGH_WATERMARK_RATIO at the risk of swapping.",
    ),
    Wording(
        PYTORCH,
        "Invalid buffer size: {requested:GiB} <GB|GiB>",
        verdict="oversize-request",
        note="This is Apple's MPS back end: one tensor exceeds the largest buffer that Metal "
        "allows, whatever is free.",
    ),
    Wording(
        PYTORCH,
        "failed with OOM on device {device:int} while trying to <allocate|map> {requested}",
        details=("(free: {free:int}", "total: {capacity:int}"),
        note="This is a warning: PyTorch empties its cache and tries again before it gives up.",
        weak=True,
    ),
    Wording(
        "PyTorch's error path",
        "NVML_SUCCESS == ...INTERNAL ASSERT FAILED at...CachingAllocator.cpp",
        note="PyTorch asks NVML for the process list while it words an out-of-memory error. That "
        "query failed, as it does under MIG and in some containers, and hid the real message.",
    ),
    Wording(
        "PyTorch's CPU allocator",
        "allocate memory: you tried to allocate {requested}",
        "not enough memory: you tried to allocate {requested}",
        "unable to mmap {requested}...Cannot allocate memory",
        clue=Clue.HOST,
    ),
)
