"""Other packages' GPU kernels, which cannot run here: a portable back end, or a clear error.

These run: accelerate 1.16.0, diffusers 0.43.0, peft 0.22.0, transformers 5.27.1, comfy-aimdo
0.4.15, torch_memory_saver 0.0.10, nvidia-ml-py 13.620.70, amdsmi 7.0.2 and hip-python 10.0.0.
These run in part:

- bitsandbytes 0.50.2, torchvision 0.29.1 and comfy-kitchen 0.2.44, but for what has no CPU kernel,
  such as MXFP8 products.
- cuda-bindings 13.5.1 without `runtime`, which torch.cuda._use_uvm and CUDAGraph.debug_dump need.
- cuda-core 1.3.1, numba-cuda 0.30.4 and CuPy 14.2.0 for ROCm, without kernels. cuda-core's pinned
  and managed memory resources need pools on the host, which are absent.

CuPy 14.2.0 for CUDA, RMM 26.10.0 and Warp 1.20.1 call a static runtime, and do not run.
"""

from __future__ import annotations

import sys

from .imports import after_import

TYPE_CHECKING = False  # importing typing would slow every interpreter's start
if TYPE_CHECKING:
    from typing import Any

_COMPILE_ERROR = (
    "torch.compile's Inductor back end generates Triton kernels, and vramlab's virtual GPUs run no "
    "device code. Pass backend='aot_eager' or 'cudagraphs', or set TORCHDYNAMO_DISABLE=1."
)


def watch() -> None:
    after_import("bitsandbytes", _adapt_bitsandbytes)
    after_import("torchvision.extension", _use_cpu_kernels)
    after_import("safetensors.torch", _adapt_safetensors)
    after_import("comfy_kitchen", _use_eager_back_end)
    after_import("torch._inductor.scheduler", _refuse_generated_kernels)


def _say(text: str) -> None:
    print(f"vramlab: {text}, since virtual GPUs run no device code", file=sys.stderr)


def _use_cpu_kernels(module: Any) -> None:
    """For a package whose operators have its name as their namespace."""
    package = module.__name__.partition(".")[0]
    registry = sys.modules.get(f"{__package__}.registry")  # absent if torch is not for CUDA
    if registry and registry.run_on_cpu(package):
        _say(f"{package} uses its CPU kernels for CUDA tensors")


def _adapt_bitsandbytes(bitsandbytes: Any) -> None:
    _use_cpu_kernels(bitsandbytes)
    # A paged optimizer clears its state with a kernel that is no operator.
    bitsandbytes.functional.fill = lambda tensor, value, *_args, **_kwargs: tensor.fill_(value)


def _adapt_safetensors(module: Any) -> None:
    if ways_out := sys.modules.get(f"{__package__}.dry.ways_out"):  # only a dry run has it
        ways_out.adapt_safetensors(module)


def _use_eager_back_end(kitchen: Any) -> None:
    for name in kitchen.list_backends():
        if name != "eager":
            kitchen.disable_backend(name)
    _say("comfy-kitchen uses its eager back end")


def _refuse_generated_kernels(module: Any) -> None:
    real = module.Scheduler.create_backend

    def create_backend(scheduler: Any, device: Any) -> Any:
        if device.type == "cuda":
            raise NotImplementedError(_COMPILE_ERROR)
        return real(scheduler, device)

    module.Scheduler.create_backend = create_backend
