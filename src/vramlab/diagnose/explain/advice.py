"""What to try: a step for each cause that the evidence supports, likeliest first.

It was scored once on 21 logs from GitHub issues, which were collected after the rules were written
and model-labelled with a pattern for each thread's cure. It named the cure in 14, and in its first
step in 10, with 3.4 steps on average; advice by verdict and server alone scored 13, 9 and 3.0. Of
the 11 cures that a user confirmed, it named 6. The rules have since been adjusted to some misses.
Only one log had a traceback, so the score says nothing of the advice by phase.
"""

from vramlab.diagnose.explain.allocator_settings import setting_steps
from vramlab.diagnose.explain.failure import Clue, Diagnosis, Failure, Verdict
from vramlab.diagnose.explain.savings import (
    DEVICE_SAVINGS,
    for_operation,
    is_server,
    savings,
    server_options,
)
from vramlab.diagnose.explain.wordings.wording import APPLICATION, GGML, PYTORCH, REFERENCE, XLA
from vramlab.sizes import GiB
from vramlab.sizes import format_size as size

WATCH = "vramlab watch --out oom.jsonl -- YOUR COMMAND"
PREDICT = "vramlab exec --dry --machine NAME -- YOUR COMMAND"
# A list of every known remedy would always hold the right one, and help nobody.
MAX_STEPS = 5

MEANINGS: dict[Verdict, str] = {
    "capacity": "the work needs more than the card has left",
    "fragmentation": "enough memory is unused, but not in one piece",
    "oversize-request": "one request is larger than the card",
    "held-elsewhere": "the memory is held outside the allocator that failed",
    "process-limit": "a cap on this process was reached",
    "pinned-limit": "pinned host memory has run out",
    "host-memory": "system memory has run out",
    "not-vram": "refused with room to spare",
    "unknown": "the evidence does not settle it",
}

_LIST_PROCESSES = (
    "List the card's processes (nvidia-smi, amd-smi process, or Task Manager under Windows "
    "and WSL), and end leftovers, or move to another card with CUDA_VISIBLE_DEVICES."
)
_LEAVE_WINDOWS_RAM = (
    "Under WSL, leave Windows more RAM: lower `memory` in .wslconfig, or close programs."
)
_CHECK_SHAPES = (
    "Check the shapes in the last frame of the traceback: a broadcast, an attention matrix or an "
    "uninitialised size is the usual cause."
)
_REBUILD = (
    "If the last frame calls a compiled extension, rebuild it for this card "
    "(TORCH_CUDA_ARCH_LIST): a kernel that did not run leaves garbage for a size."
)
# ComfyUI appends its own back end to the variable, so there only the option works.
_TRY_NATIVE_ALLOCATOR = (
    "Run once with the native allocator, whose message has every figure: "
    "PYTORCH_CUDA_ALLOC_CONF=backend:native (ComfyUI: --disable-cuda-malloc)."
)
# What makes the first candidate's step a test of it.
_TESTS: dict[Verdict, str] = {
    "capacity": " To test the first candidate, cut the work by half: if it still fails at the "
    "same place, go on to the next.",
    "held-elsewhere": " That tests the first candidate: the card should be near empty before "
    "the run.",
    "pinned-limit": " That tests the first candidate: a run that pins nothing cannot meet it.",
}
# No batch or resolution explains a request this large.
_GARBAGE_BYTES = 4096 * GiB
# A request for system memory that is the trouble itself, and not merely the last.
_LARGE_HOST_REQUEST_BYTES = 4 * GiB


def advise(failure: Failure, diagnosis: Diagnosis, most: int = MAX_STEPS) -> list[str]:
    if Clue.ABSURD_SIZE in failure.clues or (failure.requested_bytes or 0) > _GARBAGE_BYTES:
        rebuild = [_REBUILD] if diagnosis.verdict == "oversize-request" else []
        return [_CHECK_SHAPES, *rebuild, *_to_skip(failure, diagnosis)]
    if failure.stated_verdict and failure.remedy:
        held = diagnosis.verdict == "held-elsewhere"
        return [failure.remedy, *(_for_held_elsewhere(failure) if held else [])]
    closing = [*_to_skip(failure, diagnosis), *_to_learn_more(failure, diagnosis)]
    room = most - len(closing)
    return [*_cures(failure, diagnosis, room), *_to_predict(failure, diagnosis)][:room] + closing


def _cures(failure: Failure, diagnosis: Diagnosis, room: int) -> list[str]:
    """Every cause gets its best step before the likeliest gets any more."""
    verdict = diagnosis.verdict
    causes = [verdict, *diagnosis.candidates]
    if verdict == "unknown":
        causes.remove("unknown")
    # A recording's timeline says more than a guess would.
    if not causes or (verdict == "unknown" and failure.time_s is not None):
        return [failure.remedy] if failure.remedy else []
    if verdict == "not-vram":
        causes.remove("host-memory")  # Its own first step covers that.
    likeliest, *others = (_for_cause(failure, cause) for cause in causes)
    if verdict == "unknown":
        test = _TESTS.get(causes[0], "") if others else ""
        others = [steps for steps in others if steps[0] != likeliest[0]]
        likeliest = [likeliest[0] + test, *likeliest[1:2]]
    own = [failure.remedy] if failure.remedy else []
    if not own and verdict in ("fragmentation", "held-elsewhere"):
        own = server_options(failure)
    firsts = [steps[0] for steps in others]
    chosen = list(dict.fromkeys([*own, likeliest[0], *firsts, *likeliest]))[:room]
    return [step for step in dict.fromkeys([*own, *likeliest, *firsts]) if step in chosen]


def _for_cause(failure: Failure, cause: Verdict) -> list[str]:
    return {
        "capacity": _for_capacity,
        "fragmentation": _for_fragmentation,
        "oversize-request": _for_oversize_request,
        "held-elsewhere": _for_held_elsewhere,
        "process-limit": _for_process_limit,
        "pinned-limit": _for_pinned_limit,
        "host-memory": _for_host_memory,
        "not-vram": _for_not_vram,
    }[cause](failure)


def _to_skip(failure: Failure, diagnosis: Diagnosis) -> list[str]:
    causes = {diagnosis.verdict, *diagnosis.candidates}
    if Clue.SETTINGS_TRIED in failure.clues:
        return []
    if Clue.ADVISES_SETTING not in failure.clues or causes & {"fragmentation", "unknown"}:
        return []
    if (failure.idle_bytes or 0) >= (failure.requested_bytes or 0) and "not-vram" in causes:
        return []  # Whatever the limit was, the idle memory would have stayed within it.
    return [
        "Skip the allocator setting that PyTorch's message suggests. It cures fragmentation, "
        "which is not the cause here."
    ]


def _to_predict(failure: Failure, diagnosis: Diagnosis) -> list[str]:
    """Virtual GPUs run PyTorch's CUDA build, without anyone's own kernels."""
    can_run = failure.source == PYTORCH and Clue.ROCM not in failure.clues
    if diagnosis.verdict == "capacity" and can_run and Clue.TRAINING in failure.clues:
        return [f"Predict whether a change fits, with no GPU:\n{PREDICT}"]
    return []


def _to_learn_more(failure: Failure, diagnosis: Diagnosis) -> list[str]:
    verdict = diagnosis.verdict
    native = [_TRY_NATIVE_ALLOCATOR] if Clue.ASYNC_POOL in failure.clues else []
    if failure.time_s is not None:
        timeline = ["Look in the timeline for what grew just before the failure."]
        return (native or timeline) if verdict == "unknown" else []
    if verdict not in ("unknown", "not-vram"):
        return []
    record = f"Record a failing run, and explain the recording:\n{WATCH}"
    return [*native, record] if verdict == "unknown" else [record]


def _for_private_pools(failure: Failure) -> list[str]:
    pooled = failure.private_pool_bytes or 0
    if not pooled >= failure.missing_bytes > 0:
        return []
    return [
        f"Capture fewer CUDA graphs: {size(pooled)} of what is called allocated lies idle in "
        "private pools, where other tensors cannot use it."
    ]


def _for_capacity(failure: Failure) -> list[str]:
    first, *rest = savings(failure)
    return [first, *_for_private_pools(failure), *rest]


def _for_fragmentation(failure: Failure) -> list[str]:
    if not failure.source.startswith((PYTORCH, APPLICATION)):
        return server_options(failure) or [
            "Allocate long-lived blocks first, and keep sizes the same from step to step."
        ]
    # Holding less leaves larger holes, and works where no setting does.
    mostly_live = (failure.allocated_bytes or 0) > (failure.capacity_bytes or 0) * 2 // 3
    hold_less = savings(failure)[: 2 if mostly_live else 1]
    steps = [*setting_steps(failure), *_for_private_pools(failure), *hold_less]
    if Clue.ASYNC_POOL not in failure.clues and not is_server(failure):
        steps.append(
            "Call torch.cuda.empty_cache() between phases, before the next one's long-lived "
            "tensors settle in the last one's large blocks."
        )
    return steps


def _for_oversize_request(failure: Failure) -> list[str]:
    if options := server_options(failure):
        attention = "So large a request is often plain attention: install FlashAttention."
        return [*options, attention] if failure.source == PYTORCH else options
    split = "Or split the operation: tiles, chunks or memory-efficient attention."
    steps = [
        "Shrink the input: the batch size, the resolution or the sequence length. Freeing other "
        "memory cannot help.",
        *(for_operation(failure) or [split]),
        _CHECK_SHAPES,
    ]
    return [_REBUILD, *steps] if Clue.EXTENSION in failure.clues else steps


def _for_held_elsewhere(failure: Failure) -> list[str]:
    clues = failure.clues
    others, this = failure.other_processes_bytes, failure.this_process_bytes
    in_process = (
        "Look for a second memory manager in this process: another framework, a weight pager or "
        "a block swapper. Give it a fixed budget, since each takes the free memory for its own."
    )
    if Clue.TENSORFLOW in clues and failure.source != XLA:
        in_process = "TensorFlow takes most of the card: set TF_FORCE_GPU_ALLOW_GROWTH=true."
    elsewhere = [_LIST_PROCESSES]
    if (others or 0) >= failure.missing_bytes > 0:
        elsewhere[0] += (
            f" Close the other processes, or run fewer at once: they hold {size(others or 0)}."
        )
    if Clue.CHECKPOINT_ON_GPU in clues:
        elsewhere.insert(0, savings(failure)[0])
    elif Clue.RANKS in clues:
        elsewhere.append(
            "Check that each rank has a card of its own: call torch.cuda.set_device(local_rank) "
            "first, and load checkpoints with map_location='cpu'."
        )
    if this is not None:
        ours = this - (failure.reserved_bytes or 0)
        if ours <= (failure.outside_bytes or 0) // 2:
            return elsewhere
        return [in_process, *elsewhere] if others else [in_process]
    if others or failure.stated_verdict:
        return elsewhere
    if Clue.TENSORFLOW in clues or clues >= {Clue.COMFYUI, Clue.OFFLOADER}:
        return [in_process, *elsewhere]
    return [*elsewhere, in_process]


def _for_process_limit(failure: Failure) -> list[str]:
    if failure.source == REFERENCE:
        return [f"Raise the allocator's budget, or hold less: {DEVICE_SAVINGS}."]
    return [
        "Find what sets the cap, and raise it. In PyTorch that is set_per_process_memory_fraction, "
        "or per_process_memory_fraction in PYTORCH_CUDA_ALLOC_CONF; it lasts until the process "
        "ends."
    ]


def _for_pinned_limit(failure: Failure) -> list[str]:
    if failure.source in (GGML, XLA):
        return [_LEAVE_WINDOWS_RAM]
    if Clue.GGML in failure.clues or Clue.OLLAMA in failure.clues:
        return ["Set GGML_CUDA_NO_PINNED=1 to do without pinned memory.", _LEAVE_WINDOWS_RAM]
    own = " An offloader may pin on its own." if Clue.OFFLOADER in failure.clues else ""
    return [
        "Pin less: pin_memory=False, or the application's switch (ComfyUI: "
        f"--disable-pinned-memory).{own} A non_blocking copy to the CPU pins its result too.",
        _LEAVE_WINDOWS_RAM,
        "PyTorch rounds each pinned block up to a power of two and keeps it cached, so a few "
        "reused staging buffers cost far less than pinning every tensor.",
    ]


def _for_host_memory(failure: Failure) -> list[str]:
    ways = "fewer data loader workers, memory-mapped weights, less offloading to the CPU"
    if (failure.requested_bytes or 0) >= _LARGE_HOST_REQUEST_BYTES:
        ways = "a smaller input or batch, a narrower type, or one chunk at a time"
    elif Clue.COMFYUI in failure.clues:
        ways = "smaller or quantised weights, --cache-none, --disable-pinned-memory"
    elif failure.phase in ("loading", "resuming"):
        ways = "smaller or memory-mapped weights, loaded straight to the GPU or by one rank"
    hold_less = f"Hold less in system memory: {ways}."
    more = "Add swap or enlarge the paging file, or raise the limit of the container, job or WSL."
    if failure.remedy:
        return [hold_less]
    return [more, hold_less] if Clue.WDDM in failure.clues else [hold_less, more]


def _for_not_vram(failure: Failure) -> list[str]:
    has_loader = not (is_server(failure) or Clue.COMFYUI in failure.clues)
    workers = "use fewer data loader workers (num_workers), " if has_loader else ""
    steps = [
        f"Check system memory, which the driver needs too. If it is short, {workers}close "
        "programs, or on Windows enlarge the paging file.",
        "Run once with only this GPU visible, and check the limits of the container and the "
        "process (ulimit -v, vm.max_map_count) and the kernel log.",
    ]
    if Clue.DRIVER_API in failure.clues:
        steps.insert(0, "If expandable_segments is set, run once without it.")
    return steps
