"""Telling the virtual driver what a CPU kernel reads and writes."""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import threading
from array import array
from collections.abc import Iterator
from typing import Any, Callable

import torch

from .sites import check_library

READ = 1
WRITE = 2
RESULT = 4  # of a kernel that was declared already, so the modelled clock charges it once

# A view with gaps is declared row by row up to this many rows, and beyond that with its gaps.
MAX_ROWS = 1024
# In a dry run, a storage of up to this size always holds values that are safe to compute on.
TINY_BYTES = 4 << 10

_ILLEGAL_ADDRESS = 700
_RANGE_BYTES = 24

Steps = list[tuple[int, int]]  # for each dimension, the bytes between rows and their count

runtime = ctypes.CDLL(f"libcudart.so.{torch.version.cuda.split('.')[0]}", mode=os.RTLD_NOLOAD)
if not hasattr(runtime, "vramlab_runtime_kernel"):
    if check := check_library():
        check.vramlab_check_gap(b"loaded torch on NVIDIA's runtime; was LD_PRELOAD replaced?")
    raise ImportError(f"vramlab has no stand-in for the runtime of CUDA {torch.version.cuda}")
runtime.cudaGetErrorString.restype = ctypes.c_char_p
_checked_kernel = runtime.vramlab_runtime_checked_kernel  # argtypes would slow every call
runtime.cudaMemsetAsync.argtypes = ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t, ctypes.c_void_p
runtime.vramlab_runtime_capture_kernel.argtypes = (
    *(ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p),  # device, stream, site
    *(ctypes.c_void_p, ctypes.c_uint64),  # replay, kernel
)
next_released_kernel = runtime.vramlab_next_released_kernel
next_released_kernel.restype = ctypes.c_uint64
open_captures = ctypes.c_int.in_dll(runtime, "vramlab_open_captures")
set_site = runtime.vramlab_set_site
set_site.restype = None
_current_stream = torch._C._cuda_getCurrentRawStream


class _Dropping(threading.local):
    is_on = False


_dropping = _Dropping()


def is_dropping_bytes() -> bool:
    return _dropping.is_on


@contextlib.contextmanager
def dropping_bytes(is_on: bool) -> Iterator[None]:
    """See vramlab_drop_bytes in native/include/vramlab.h."""
    was_on, _dropping.is_on = is_dropping_bytes(), is_on
    runtime.vramlab_drop_bytes(is_on)
    try:
        yield
    finally:
        _dropping.is_on = was_on
        runtime.vramlab_drop_bytes(was_on)


def declare_kernel(
    device: int, name: bytes, site: bytes, ranges: list[int], stream: int | None = None
) -> None:
    """Check `ranges` on a stream, by default the current one, and run the work that is ahead."""
    if stream is None:
        declare_packed(device, name, site, packed(ranges))
        return
    # PyTorch has no part in a graph's kernels, until one fails.
    arguments = device, ctypes.c_void_p(stream), name, site, packed(ranges), len(ranges) // 3
    if code := runtime.vramlab_runtime_kernel(*arguments):
        _check_launch(code, name)


def packed(ranges: list[int]) -> bytes:
    return array("Q", ranges).tobytes()


def declare_packed(device: int, name: bytes, site: bytes, ranges: bytes) -> None:
    stream = _current_stream(device)
    handle = ctypes.c_void_p(stream) if stream else None
    if code := _checked_kernel(device, handle, name, site, ranges, len(ranges) // _RANGE_BYTES):
        raise _error(code, name.decode())


def _check_launch(code: int, name: bytes) -> None:
    last_error = runtime.cudaGetLastError()
    if code or last_error:
        raise _error(code or last_error, name.decode())


def is_capturing(device: int) -> bool:
    if not open_captures.value:
        return False
    status, stream = ctypes.c_int(), _current_stream(device)
    # The default stream never captures, and a kernel on it gets any error that is due.
    return bool(
        stream
        and not runtime.cudaStreamIsCapturing(ctypes.c_void_p(stream), ctypes.byref(status))
        and status.value
    )


def capture_kernel(device: int, name: bytes, site: bytes, replay: Any, number: int) -> None:
    stream = _current_stream(device)
    code = runtime.vramlab_runtime_capture_kernel(device, stream, site, replay, number)
    _check_launch(code, name)


def queue_zeroing(tensor: torch.Tensor) -> None:
    """Clear a contiguous tensor with a memset, for which the host gives no memory."""
    with torch.cuda.device(tensor.device):
        stream = _current_stream(tensor.get_device())
        code = runtime.cudaMemsetAsync(tensor.data_ptr(), 0, tensor.nbytes, stream)
    if code:
        raise _error(runtime.cudaGetLastError(), "aten::zero_")


def make_context_current(device: int) -> bool:
    """As a real launch does. Ours name their device, and leave the thread as it was."""
    return bool(runtime.cudaSetDevice(device) == 0)


def illegal_address(operator: str) -> Exception:
    return _error(_ILLEGAL_ADDRESS, operator)


def _error(code: int, operator: str) -> Exception:
    kind: type[Exception] = getattr(torch, "AcceleratorError", RuntimeError)
    return kind(f"CUDA error: {runtime.cudaGetErrorString(code).decode()} (in {operator})")


def has_streams() -> bool:
    return bool(runtime.vramlab_runtime_has_streams())


def ranges_of(tensor: torch.Tensor, access: int, rows_matter: Callable[[], bool]) -> list[int]:
    """Address, size and access of each run of bytes in a tensor that has elements."""
    start = tensor.data_ptr()
    if tensor.is_contiguous():
        return [start, tensor.nbytes, access]
    run_bytes, steps = runs_of(tensor, lambda rest: _row_count(rest) <= MAX_ROWS and rows_matter())
    starts = row_starts(start, steps)
    ranges = [0, run_bytes, access] * len(starts)
    ranges[::3] = starts
    return ranges


def runs_of(tensor: torch.Tensor, is_worth_it: Callable[[Steps], bool] = bool) -> tuple[int, Steps]:
    """The bytes in a run, and how it repeats. Gaps join the run until the rest `is_worth_it`."""
    run_bytes = item_bytes = tensor.element_size()
    pairs = zip(tensor.stride(), tensor.shape)
    steps = sorted((stride * item_bytes, count) for stride, count in pairs if stride and count > 1)
    while steps and (steps[0][0] <= run_bytes or not is_worth_it(steps)):
        step_bytes, count = steps.pop(0)
        run_bytes += step_bytes * (count - 1)
    return run_bytes, steps


def row_starts(start: int, steps: Steps) -> list[int]:
    starts = [start]
    for step_bytes, count in reversed(steps):
        starts = [
            row for base in starts for row in range(base, base + step_bytes * count, step_bytes)
        ]
    return starts


def _row_count(steps: Steps) -> int:
    return math.prod(count for _, count in steps)
