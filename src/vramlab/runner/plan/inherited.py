"""Variables of the caller's shell that would change what the tests see of a target."""

import re
from collections.abc import Mapping

from vramlab.virtual import launch

_DISTORTING = re.compile(
    # PyTorch's allocator, and what else makes PyTorch hold memory or wait
    r"PYTORCH_\w*(ALLOC|MEM|CACHING|NVML|DSA)\w*|TORCH_CUDA_(SANITIZER|EXPANDABLE_\w+)"
    r"|(CU|HIP)BLAS(LT)?_WORKSPACE_\w+"
    # Calls that block, or streams that share a queue, would hang at a gate or hide a race
    r"|(CUDA|HIP)_LAUNCH_BLOCKING|AMD_SERIALIZE_\w+|AMD_DIRECT_DISPATCH"
    r"|CUDA_DEVICE_MAX_(COPY_)?CONNECTIONS|GPU_MAX_HW_QUEUES"
    # How much memory there is, and what takes it
    r"|CUDA_MODULE_(DATA_)?LOADING|CUDA_MANAGED_FORCE_DEVICE_ALLOC"
    r"|GPU_MAX_HEAP_SIZE|GPU_(MAX|SINGLE)_ALLOC_PERCENT"
    # These remove assertions, turn a library's warning into a failure, or spoil exit statuses
    r"|PYTHON(OPTIMIZE|WARNINGS|INSPECT)"
)


def distorting(environment: Mapping[str, str]) -> list[str]:
    names = environment.keys() - launch.added_for_real_hip(environment)
    return sorted(filter(_DISTORTING.fullmatch, names))


def ignored_note(environment: Mapping[str, str]) -> list[str]:
    names = ", ".join(distorting(environment))
    return [f"ignored, since it would change what the tests see: {names}"] if names else []
