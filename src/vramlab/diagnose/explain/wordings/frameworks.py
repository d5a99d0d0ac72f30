"""The messages of other frameworks and of inference servers."""

from vramlab.diagnose.explain.failure import Clue
from vramlab.diagnose.explain.wordings.wording import GGML, REFERENCE, TGI, XLA, Wording

WORDINGS = (
    Wording(
        REFERENCE,
        "out of memory on device {device:int}: requested {requested}",
        details=(
            "; capacity {capacity}",
            ", free {free}",
            ", allocated {allocated}",
            "reserved but idle {idle}",
            ", budget {limit}",
        ),
    ),
    Wording(
        "CuPy",
        "Out of memory allocating {requested} (allocated so far: {allocated}",
        "out of memory to allocate {requested} (total",
        details=("limit set to: {limit}",),
    ),
    Wording(
        XLA,
        "ran out of memory trying to allocate {requested} with freed_by_count",
        note="This is a warning: TensorFlow goes on with a slower algorithm that needs less.",
        weak=True,
    ),
    Wording(
        XLA,
        "failed to alloc {requested} on host<: CUDA_ERROR_OUT_OF_MEMORY|>",
        "could not allocate pinned host memory of size: {requested:int}",
        clue=Clue.PINNED,
    ),
    Wording(
        XLA,
        "ran out of memory trying to allocate...(rounded to {requested:int})",
        "ran out of memory trying to allocate {requested}",
        "Out of memory while trying to allocate {requested}",
        "Out of memory allocating {requested}",
        "Failed to allocate request for...({requested}) on device ordinal {device:int}",
        "OOM when allocating tensor",
        "failed to allocate memory [Op:",
        details=("<GPU_|GPU:>{device:int}",),
        remedy="JAX and TensorFlow take most of the card at the start and allocate within that: "
        "see XLA_CLIENT_MEM_FRACTION (formerly XLA_PYTHON_CLIENT_MEM_FRACTION) and "
        "TF_FORCE_GPU_ALLOW_GROWTH, above all if another framework shares the card.",
    ),
    Wording(
        XLA,
        "failed to allocate...({requested}) from device: <CUDA_ERROR_OUT_OF_MEMORY|>",
        note="This is a warning: the allocator goes on to ask for less.",
        weak=True,
    ),
    Wording(
        "ONNX Runtime",
        "Failed to allocate memory for requested buffer of size {requested:int}",
        note="ONNX Runtime words its host and device arenas' failures alike.",
        remedy="Set the provider option arena_extend_strategy to kSameAsRequested.",
    ),
    Wording(
        "ONNX Runtime",
        "Available memory of {free:int} is smaller than requested bytes of {requested:int}",
        verdict="process-limit",
        note="The arena has reached the size that it was given.",
        remedy="Raise the provider option gpu_mem_limit.",
    ),
    Wording(
        "PaddlePaddle",
        "Cannot allocate {requested} memory on GPU {device:int}",
        details=("available memory is only {free}",),
    ),
    Wording(
        "vLLM",
        "Free memory on device...({free:GiB}/{capacity}) on startup is less than desired GPU "
        "memory utilization (..., {requested})",
        verdict="held-elsewhere",
        note="vLLM had loaded nothing yet, so what is missing was held by something else.",
        remedy="Lower --gpu-memory-utilization to the share of the card that is free.",
    ),
    Wording(
        "vLLM",
        "({requested} KV cache is needed, which is larger than the available KV cache memory "
        "({free})",
        "is larger than the maximum number of tokens that can be stored in KV cache",
        "No available memory for the cache blocks",
        verdict="capacity",
        note="The weights leave too little of vLLM's share of the card for the KV cache.",
        remedy="Lower --max-model-len, raise --gpu-memory-utilization, or quantise the weights.",
    ),
    Wording(
        "SGLang",
        "Not enough memory. Please try to increase --mem-fraction-static",
        verdict="capacity",
        note="The weights leave nothing of SGLang's share of the card for the KV cache.",
        remedy="Raise --mem-fraction-static, or spread the weights over more cards (--tp-size).",
    ),
    Wording(
        TGI,
        "Not enough memory to handle {tokens:int} prefill tokens",
        remedy="Lower --max-batch-prefill-tokens. Some releases say this of any error during "
        "warm-up, so read the traceback above it too.",
        weak=True,
    ),
    Wording(
        "ExLlama",
        "Insufficient VRAM <in split |>for model and cache",
        verdict="capacity",
        remedy="Lower max_seq_len, quantise the cache, or choose smaller weights.",
    ),
    Wording(
        "Transformers",
        "Some modules are dispatched on the CPU or the disk",
        verdict="capacity",
        note="The quantised weights did not fit in the VRAM that was free, or in max_memory.",
        remedy="End other users of the card, or allow a split with the CPU: "
        "llm_int8_enable_fp32_cpu_offload=True and a device_map.",
    ),
    Wording(
        GGML,
        "allocating {requested} on device {device:int}: <cuda|hip>Malloc failed",
        "failed to allocate <CUDA|ROCm|Vulkan>{device:int} buffer of size {requested:int}",
        "failed to allocate Metal buffer of size {requested:int}",
        "unable to allocate <CUDA|ROCm|Vulkan>{device:int} buffer",
        "process has terminated: cudaMalloc failed",
        "Device memory allocation of size {requested:int} failed...ErrorOutOfDeviceMemory",
        "Device memory allocation of size {requested:int} failed",
    ),
    Wording(
        GGML,
        "failed to allocate {requested} of pinned memory",
        clue=Clue.PINNED,
        note="llama.cpp carries on with pageable memory, so this alone does not stop it.",
        remedy="Set GGML_CUDA_NO_PINNED=1 to do without pinned memory.",
    ),
    Wording(
        GGML,
        "failed to allocate CPU buffer of size {requested:int}",
        "cpu_buffer_type_alloc_buffer: failed to allocate buffer of size {requested:int}",
        "model requires more system memory ({requested}) than is available",
        clue=Clue.HOST,
    ),
)
