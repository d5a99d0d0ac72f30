"""The modes of diffusers' group offloading. It pins if and only if it streams."""

import tempfile
from collections.abc import Iterator
from typing import Any

from diffusers.hooks import apply_group_offloading


def plain(level: str, model: Any, device: Any, *, async_copies: bool) -> Any:
    return _apply(level, model, device, use_stream=async_copies)


def recorded(level: str, model: Any, device: Any, *, async_copies: bool) -> Any:
    if not async_copies:
        raise NotImplementedError("record_stream needs a stream")
    return _apply(level, model, device, use_stream=True, record_stream=True)


def pinning_late(level: str, model: Any, device: Any, *, async_copies: bool) -> Any:
    if not async_copies:
        raise NotImplementedError("low_cpu_mem_usage matters only with a stream")
    return _apply(level, model, device, use_stream=True, low_cpu_mem_usage=True)


def on_disk(level: str, model: Any, device: Any, *, async_copies: bool) -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as folder:
        yield _apply(level, model, device, use_stream=async_copies, offload_to_disk_path=folder)


def in_pairs(model: Any, device: Any) -> Any:
    """With a stream, a group is always one block."""
    apply_group_offloading(model, device, offload_type="block_level", num_blocks_per_group=2)
    return model


def _apply(level: str, model: Any, device: Any, **options: Any) -> Any:
    blocks = 1 if level == "block_level" else None
    apply_group_offloading(
        model, device, offload_type=level, num_blocks_per_group=blocks, **options
    )
    return model
