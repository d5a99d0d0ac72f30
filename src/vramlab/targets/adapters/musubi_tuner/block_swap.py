"""musubi-tuner's block swap. Hooks make the calls that its models have in their loops.

No mode takes `pinned`: without use_pinned_memory it still pins its staging buffers, by design.
"""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from musubi_tuner.modules.custom_offloading_utils import BlockSwapConfig, create_offloader

_RESIDENT_BLOCKS = 2  # the fewest that its FLUX.2 allows


def exchange(model: Any, device: Any) -> Iterator[Any]:
    yield from swap_blocks(model, BlockSwapConfig(device, supports_backward=True))


def exchange_pinned(model: Any, device: Any) -> Iterator[Any]:
    config = BlockSwapConfig(device, supports_backward=True, use_pinned_memory=True)
    yield from swap_blocks(model, config)


def upload_only(model: Any, device: Any) -> Iterator[Any]:
    yield from swap_blocks(model, BlockSwapConfig(device, supports_backward=True, h2d_only=True))


def swap_blocks(model: Any, config: Any) -> Iterator[Any]:
    swapped = {
        name: blocks
        for name, blocks in model.named_children()
        if isinstance(blocks, torch.nn.ModuleList) and len(blocks) > _RESIDENT_BLOCKS
    }
    for name in swapped:  # so that these are never all on the device
        setattr(model, name, None)
    model.to(config.device)
    offloaders = []
    for name, blocks in swapped.items():
        setattr(model, name, blocks)
        count = len(blocks)
        offloader = create_offloader(name, blocks, count, count - _RESIDENT_BLOCKS, config)
        offloader.prepare_block_devices_before_forward(blocks)
        drive(offloader, model, blocks)
        offloaders.append(offloader)
    yield model
    for offloader in offloaders:
        offloader.set_forward_only(True)  # which joins its thread's last swaps
        for handle in offloader.remove_handles:
            handle.remove()


def drive(offloader: Any, model: Any, blocks: Any) -> None:
    """A block that checkpointing runs again is outside the model's loop, and is not reported."""
    loop_hooks: list[Any] = []

    def wait(number: int, *_: Any) -> None:
        offloader.wait_for_block(number)

    def submit(number: int, *_: Any) -> None:
        offloader.submit_move_blocks_forward(blocks, number)

    def enter_loop(*_: Any) -> None:
        if offloader.forward_only == torch.is_grad_enabled():  # as its trainers do around sampling
            offloader.set_forward_only(not torch.is_grad_enabled())
            offloader.prepare_block_devices_before_forward(blocks)
        for number, block in enumerate(blocks):
            loop_hooks.append(block.register_forward_pre_hook(functools.partial(wait, number)))
            loop_hooks.append(block.register_forward_hook(functools.partial(submit, number)))

    def leave_loop(*_: Any) -> None:
        while loop_hooks:
            loop_hooks.pop().remove()

    model.register_forward_pre_hook(enter_loop)
    model.register_forward_hook(leave_loop, always_call=True)
