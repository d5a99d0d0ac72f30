"""What a process was started with, less whatever could identify or betray its user."""

from __future__ import annotations

import os
import re
import sys

_ALLOWED_VARIABLES = (
    "AMD_SERIALIZE_KERNEL",
    "CUBLAS_WORKSPACE_CONFIG",
    "CUDA_DEVICE_ORDER",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_MODULE_LOADING",
    "CUDA_VISIBLE_DEVICES",
    "CUPY_GPU_MEMORY_LIMIT",
    "GGML_CUDA_ENABLE_UNIFIED_MEMORY",
    "GGML_CUDA_NO_PINNED",
    "GPU_DEVICE_ORDINAL",
    "HIP_LAUNCH_BLOCKING",
    "HIP_VISIBLE_DEVICES",
    "HSA_ENABLE_DXG_DETECTION",
    "HSA_ENABLE_SDMA",
    "HSA_OVERRIDE_GFX_VERSION",
    "HSA_XNACK",
    "NCCL_CUMEM_ENABLE",
    "NCCL_P2P_DISABLE",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_HIP_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
    "PYTORCH_NO_HIP_MEMORY_CACHING",
    "ROCR_VISIBLE_DEVICES",
    "TF_FORCE_GPU_ALLOW_GROWTH",
    "TF_GPU_ALLOCATOR",
    "XLA_PYTHON_CLIENT_ALLOCATOR",
    "XLA_PYTHON_CLIENT_MEM_FRACTION",
    "XLA_PYTHON_CLIENT_PREALLOCATE",
)


def environment() -> dict[str, str]:
    present = (name for name in _ALLOWED_VARIABLES if name in os.environ)
    # A card's UUID is a serial number.
    return {name: re.sub(r"(GPU|MIG)-[\w/-]+", r"\1-*", os.environ[name]) for name in present}


def packages() -> dict[str, str]:
    """Read from the names of the metadata folders, which costs nothing and imports nothing."""
    found: dict[str, str] = {}
    for entry in list(sys.path):
        try:
            names = os.listdir(entry)  # noqa: PTH208 (pathlib is slow to import)
        except OSError:
            continue
        for name in names:
            match = re.fullmatch(r"([^-]+)-(\d[^-]*)(?:-py.*)?\.(?:dist|egg)-info", name)
            if match:
                found.setdefault(re.sub(r"[_.]+", "-", match[1]).lower(), match[2])
    return found


def virtual_machine(config: str | None) -> str | None:
    """The machine's name, from the description that `vramlab exec` puts in the environment."""
    if not config:
        return None
    match = re.search(r"(?:^|;)name=([^;]+)", config)
    return match[1] if match else "unnamed"


def file_name(path: str) -> str:
    return re.split(r"[\\/]", path)[-1]
