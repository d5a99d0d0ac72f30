"""Which of PyTorch's CUDA kernels are replaced, and by what."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any, Callable

import torch
from torch._C import DisableTorchFunction, _is_any_autocast_enabled

from . import (  # noqa: F401 (SUBSTITUTES)
    attention,
    copies,
    graphs,
    repeats,
    scalars,
    scratch,
    sync_norm,
    tensors,
    workspaces,
)
from .operators import cannot_run, cuda_kernel, find_operator, one_by_one
from .substitutes import SUBSTITUTES

# These launch no kernel of their own, and they are the memory behaviour that is under test.
LEFT_TO_PYTORCH = {
    *("empty", "empty_strided", "_efficientzerotensor", "resize_", "_resize_output_", "set_"),
    *("as_strided", "view", "view_as_complex", "view_as_real", "_reshape_alias", "unfold"),
    *("_nested_view_from_buffer", "is_set_to", "record_stream", "_local_scalar_dense"),
    *("_fused_sdp_choice", "_use_cudnn_ctc_loss", "_use_miopen_ctc_loss"),
}
# Written for all devices, but they reach a kernel without going through the dispatcher again.
_HIDDEN_KERNELS = ("ldexp.Tensor", "ldexp.out", "ldexp_")
# nn.TransformerEncoder reaches these by itself, in inference with a padding mask.
_NESTED_OPERATORS = ("_transformer_encoder_layer_fwd", "to_padded_tensor")
_CPU_KEYS = (
    "CPU",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
    "CompositeImplicitAutograd",
)

_has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
_libraries: list[Any] = []  # a library's kernels last only as long as it does


def install() -> None:
    kernels = _kernels()
    _override("aten", "CUDA", repeats.added_to(kernels, scratch.added_to(kernels)))
    workspaces.install()
    nested = {name: partial(copies.by_round_trip, name) for name in _NESTED_OPERATORS}
    _override("aten", "NestedTensorCUDA", nested)
    graphs.wrap_replay()
    hide_from_dynamo(_isolated(print))
    _keep_cudnn_off()
    torch._C._jit_override_can_fuse_on_gpu(False)  # TorchScript would compile kernels of its own


def run_on_cpu(namespace: str) -> bool:
    """Replace the CUDA kernels of a package's operators. False if it has none."""
    kernels = {
        name.partition("::")[2]: _stand_in_for(name, name)
        for name in torch._C._dispatch_get_all_op_names()
        if name.startswith(f"{namespace}::") and _has_kernel(name, "CUDA")
    }
    _override(namespace, "CUDA", kernels)
    return bool(kernels)


def _override(namespace: str, key: str, kernels: Mapping[str, Callable[..., Any]]) -> None:
    library = torch._C._dispatch_library("IMPL", namespace, "", __file__, 0)
    _libraries.append(library)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # each override would be announced
        for name, kernel in kernels.items():
            library.impl(name, key, _isolated(kernel), False)


def _stand_in_for(qualified: str, name: str) -> Callable[..., Any]:
    on_cpu = any(_has_kernel(qualified, key) for key in _CPU_KEYS)
    return cuda_kernel(name) if on_cpu else partial(_refuse, qualified)


def _isolated(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """A real kernel is out of the reach of Python's hooks, and so must this one be."""

    def isolated(*args: Any, **kwargs: Any) -> Any:
        with DisableTorchFunction():
            if not _is_any_autocast_enabled():  # asking is much quicker than the guard
                return kernel(*args, **kwargs)
            with torch._C._DisableAutocast():
                return kernel(*args, **kwargs)

    return isolated


def hide_from_dynamo(function: Callable[..., Any]) -> None:
    """torch.compile must trace neither this function's code nor anything that it calls."""
    frames = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def _kernels() -> dict[str, Callable[..., Any]]:
    kernels = {}
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, name = qualified.partition("::")
        if namespace != "aten" or LEFT_TO_PYTORCH & {name, name.partition(".")[0]}:
            continue
        if name in _HIDDEN_KERNELS and _has_kernel(qualified, "CompositeImplicitAutograd"):
            continue  # in this version it is made of other operators, and gets their gradients
        if name in SUBSTITUTES or name in _HIDDEN_KERNELS:
            kernels[name] = cuda_kernel(name, SUBSTITUTES.get(name))
        elif _has_kernel(qualified, "CUDA"):
            kernels[name] = _stand_in_for(qualified, name)
    kernels["copy_"] = copies.copy_
    kernels.update(scalars.KERNELS)
    kernels.update(tensors.tracking_kernels())
    kernels["zero_"] = copies.zero_
    kernels["_foreach_copy_"] = partial(one_by_one, find_operator("_foreach_copy_"))
    if hasattr(torch.library, "get_kernel"):
        kernels["_local_scalar_dense"] = copies.with_site("_local_scalar_dense")
    return kernels


def _refuse(name: str, /, *_args: Any, **_kwargs: Any) -> Any:
    raise cannot_run(name, "it has no CPU kernel")


def _keep_cudnn_off() -> None:
    """cuDNN cannot start here, and training scripts often switch it on as a matter of course."""

    def ignore(_enabled: bool) -> None:
        pass

    torch._C._set_cudnn_enabled(False)
    torch._C._set_cudnn_enabled = ignore
    vars(type(torch.backends.cudnn))["enabled"].setter = ignore
