"""What to try, for each verdict."""

from vramlab.diagnose.explain.failure import Clue, Diagnosis, Failure, Verdict
from vramlab.diagnose.explain.wordings.wording import DRIVER, GGML, PYTORCH, REFERENCE, TGI, XLA
from vramlab.sizes import GiB
from vramlab.sizes import format_size as size

WATCH = "vramlab watch --out oom.jsonl -- YOUR COMMAND"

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

_DEVICE_SAVINGS = (
    "a smaller batch, resolution or context; gradient checkpointing; lower precision or "
    "quantised weights; or offloading to the CPU"
)
_SERVER_SAVINGS = "a shorter context, fewer parallel requests, or a smaller quantisation"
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
_HOST_SAVINGS = (
    "Hold less in system memory: fewer data loader workers, memory-mapped weights, less "
    "offloading to the CPU."
)
# ComfyUI appends its own back end to the variable, so there only the option works.
_TRY_NATIVE_ALLOCATOR = (
    "Run once with the native allocator, whose message has every figure: "
    "PYTORCH_CUDA_ALLOC_CONF=backend:native (ComfyUI: --disable-cuda-malloc)."
)
# No batch or resolution explains a request this large.
_GARBAGE_BYTES = 4096 * GiB
_STEPS: dict[Verdict, tuple[str, ...]] = {
    "oversize-request": (
        _CHECK_SHAPES,
        "If the size is intended, split the operation: tiles, chunks or memory-efficient "
        "attention. Freeing other memory cannot help.",
    ),
    "process-limit": (
        "Find what sets the cap, and raise it. In PyTorch that is set_per_process_memory_fraction, "
        "or per_process_memory_fraction in PYTORCH_CUDA_ALLOC_CONF; it lasts until the process "
        "ends.",
    ),
    "pinned-limit": (
        "Pin less: pin_memory=False, or the application's switch (ComfyUI: "
        "--disable-pinned-memory). A non_blocking copy to the CPU pins its result too.",
        "PyTorch rounds each pinned block up to a power of two and keeps it cached, so a few "
        "reused staging buffers cost far less than pinning every tensor.",
        _LEAVE_WINDOWS_RAM,
    ),
    "host-memory": (
        _HOST_SAVINGS,
        "Add swap, or raise the limit of the container, the job or WSL.",
    ),
    "not-vram": (
        "Check system memory, and on Windows the commit limit (RAM plus paging file).",
        "Run once without pinned memory, and once with only this GPU visible.",
        "Check the limits of the container and the process (ulimit -v, vm.max_map_count), and "
        "the kernel log.",
    ),
}


def advise(failure: Failure, diagnosis: Diagnosis) -> list[str]:
    return [
        *_for_verdict(failure, diagnosis),
        *_for_runner_up(failure, diagnosis),
        *_to_learn_more(failure, diagnosis.verdict),
    ]


def _for_verdict(failure: Failure, diagnosis: Diagnosis) -> list[str]:
    verdict = diagnosis.verdict
    if Clue.ABSURD_SIZE in failure.clues or (failure.requested_bytes or 0) > _GARBAGE_BYTES:
        return _for_garbage_size(verdict)
    steps = [failure.remedy] if failure.remedy else []
    if not steps and verdict in ("capacity", "fragmentation", "held-elsewhere", "unknown"):
        steps += _for_server(failure)
    if verdict == "held-elsewhere":
        return steps + _for_held_elsewhere(failure)
    if failure.stated_verdict and failure.remedy:
        return steps
    if verdict == "capacity":
        return steps + _for_capacity(failure)
    if verdict == "fragmentation":
        return steps + _for_fragmentation(failure)
    if verdict == "unknown" and failure.time_s is None:
        return steps + _for_candidates(failure, diagnosis.candidates)
    if verdict == "pinned-limit" and failure.source in (GGML, XLA):
        return [*steps, _LEAVE_WINDOWS_RAM]
    if verdict == "process-limit" and failure.source == REFERENCE:
        return [*steps, f"Raise the allocator's budget, or hold less: {_DEVICE_SAVINGS}."]
    return [*steps, *_STEPS.get(verdict, ())]


def _for_runner_up(failure: Failure, diagnosis: Diagnosis) -> list[str]:
    verdict, candidates = diagnosis.verdict, diagnosis.candidates
    if verdict == "capacity" and "fragmentation" in candidates:
        return [f"Less fragmentation would gain {size(failure.idle_bytes or 0)} at most."]
    if verdict == "process-limit" and "fragmentation" in candidates:
        return _for_fragmentation(failure)
    steps = []
    if verdict in ("fragmentation", "held-elsewhere") and "capacity" in candidates:
        steps.append(f"The card is nearly full either way, so hold less too: {_ways(failure)}.")
    if Clue.ADVISES_SETTING in failure.clues and verdict not in ("fragmentation", "unknown"):
        steps.append(
            "Skip the allocator setting that PyTorch's message suggests. It cures fragmentation, "
            "which is not the cause here."
        )
    return steps


def _to_learn_more(failure: Failure, verdict: Verdict) -> list[str]:
    if verdict in ("unknown", "not-vram") and failure.time_s is None:
        return [f"Record a failing run, and explain the recording:\n{WATCH}"]
    if verdict != "unknown":
        return []
    if Clue.ASYNC_POOL in failure.clues:
        return [_TRY_NATIVE_ALLOCATOR]
    return ["Look in the timeline for what grew just before the failure."]


def _ways(failure: Failure) -> str:
    return _SERVER_SAVINGS if _is_server(failure) else _DEVICE_SAVINGS


def _is_server(failure: Failure) -> bool:
    return failure.source == TGI or bool(_for_server(failure))


def _for_server(failure: Failure) -> list[str]:
    """Whoever runs an inference server has its options to work with, and not its code."""
    if Clue.OLLAMA in failure.clues and failure.source in (GGML, DRIVER):
        return [
            "Lower Ollama's num_ctx or num_gpu, or set OLLAMA_GPU_OVERHEAD to a margin in bytes."
        ]
    if failure.source == GGML or (Clue.GGML in failure.clues and failure.source == DRIVER):
        return [
            "Put fewer layers on this GPU (-ngl, --tensor-split), or shrink the context (-c) or "
            "the batch (-ub)."
        ]
    if Clue.KILLED in failure.clues:
        return []
    # SGLang's tracebacks may pass through vLLM's layers.
    if Clue.SGLANG in failure.clues:
        return [
            "SGLang fills its share of the card with the KV cache. If the weights had loaded, "
            "lower --mem-fraction-static, --chunked-prefill-size or --max-running-requests."
        ]
    if Clue.VLLM in failure.clues:
        return [
            "vLLM fills its share of the card with the KV cache. If the weights had loaded, lower "
            "--gpu-memory-utilization or --max-num-seqs, or pass --enforce-eager."
        ]
    return []


def _for_garbage_size(verdict: Verdict) -> list[str]:
    steps = [_CHECK_SHAPES]
    if verdict == "oversize-request":
        steps.append(
            "If that frame calls a compiled extension, rebuild it for this card "
            "(TORCH_CUDA_ARCH_LIST): a kernel that did not run leaves garbage for a size."
        )
    return steps


def _for_candidates(failure: Failure, candidates: tuple[Verdict, ...]) -> list[str]:
    """A first step for each candidate, since a log is often all that there will be."""
    first_steps: dict[Verdict, str] = {
        "capacity": f"Hold less: {_ways(failure)}.",
        "held-elsewhere": _LIST_PROCESSES,
        "oversize-request": "Compare the request with the card: if it is larger, only a smaller "
        "input or a split operation can help.",
        "host-memory": _HOST_SAVINGS,
    }
    steps = [first_steps[candidate] for candidate in candidates if candidate in first_steps]
    if Clue.ASYNC_POOL in failure.clues:
        steps.append(_TRY_NATIVE_ALLOCATOR)
    return steps


def _shortfall_bytes(failure: Failure) -> int:
    return (failure.requested_bytes or 0) - (failure.free_bytes or 0) - (failure.idle_bytes or 0)


def _missing_bytes(failure: Failure) -> int:
    """Where the sum shows no shortfall, what is free and idle was of no use to the request."""
    short = _shortfall_bytes(failure)
    return short if short > 0 else failure.requested_bytes or 0


def _for_private_pools(failure: Failure) -> list[str]:
    pooled = failure.private_pool_bytes or 0
    if not pooled >= _missing_bytes(failure) > 0:
        return []
    return [
        f"Capture fewer CUDA graphs: {size(pooled)} of what is called allocated lies idle in "
        "private pools, where other tensors cannot use it."
    ]


def _for_capacity(failure: Failure) -> list[str]:
    short = _shortfall_bytes(failure)
    amount = f"at least {size(short)} " if short > 0 and failure.idle_bytes is not None else ""
    steps = [f"Hold {amount}less at this point: {_ways(failure)}."]
    if (failure.other_processes_bytes or 0) >= _missing_bytes(failure) > 0:
        steps.append(
            f"Close the other processes on the card: their "
            f"{size(failure.other_processes_bytes or 0)} would cover this request."
        )
    steps += _for_private_pools(failure)
    if failure.source == PYTORCH and not _is_server(failure):
        steps.append(
            "If earlier steps passed, look for tensors kept by accident: a loss stored with its "
            "graph, inference without no_grad, or a retry inside the except block."
        )
    return steps


def _for_fragmentation(failure: Failure) -> list[str]:
    clues = failure.clues
    variable = f"PYTORCH_{'HIP' if Clue.HIP_SETTING in clues else 'CUDA'}_ALLOC_CONF"
    split = f"{variable}=max_split_size_mb:256"
    if failure.source != PYTORCH:
        steps = ["Allocate long-lived blocks first, and keep sizes the same from step to step."]
    elif Clue.ASYNC_POOL in clues:
        steps = [
            "Synchronise and call torch.cuda.empty_cache() before the large request, or leave "
            "cudaMallocAsync for the native allocator (ComfyUI: --disable-cuda-malloc)."
        ]
    elif Clue.NO_EXPANDABLE_SEGMENTS in clues:
        steps = [
            "PyTorch suggests expandable segments, but the log says that this build does not "
            f"support them. Set {split} instead."
        ]
    elif Clue.BEFORE_EXPANDABLE_SEGMENTS in clues:
        steps = ["Upgrade to PyTorch 2.1 or later, which has expandable segments."]
        if Clue.ADVISES_SETTING in clues:
            steps.insert(0, f"Set {split} before the process starts.")
    elif Clue.EXPANDABLE_SEGMENTS_ON in clues:
        steps = ["Expandable segments are on already: look for memory idle on other streams."]
    else:
        unsupported = "vLLM's sleep mode" if Clue.VLLM in clues else "PyTorch before 2.1"
        steps = [
            f"Set {variable}=expandable_segments:True before the process starts. "
            f"Where that is not supported (Windows, {unsupported}), set {split}."
        ]
    if failure.source == PYTORCH and Clue.ASYNC_POOL not in clues and not _is_server(failure):
        steps.append(
            "Call torch.cuda.empty_cache() between phases, before the next one's long-lived "
            "tensors settle in the last one's large blocks."
        )
    return steps + _for_private_pools(failure)


def _for_held_elsewhere(failure: Failure) -> list[str]:
    in_process = (
        "Look for a second memory manager in this process: another framework, a weight pager or "
        "a block swapper. Give it a fixed budget, since each takes the free memory for its own."
    )
    others, this = failure.other_processes_bytes, failure.this_process_bytes
    if this is None:
        if others or failure.stated_verdict:
            return [_LIST_PROCESSES]
        return [_LIST_PROCESSES, in_process]
    mostly_ours = this - (failure.reserved_bytes or 0) > (failure.outside_bytes or 0) // 2
    return [in_process if mostly_ours else _LIST_PROCESSES]
