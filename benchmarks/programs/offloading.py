"""Offloaded steps, timed with events. Each peer sets the memory that vramlab then gets.

With the argument `sweep`, vramlab runs alone, at budgets from two weights to nearly all.

On a virtual GPU the times are modelled, and a product costs in proportion to its weight. On a real
one they are measured, and the number of tokens sets the load.
"""

import gc
import json
import os
import sys
from functools import partial

import accelerate
import torch
from diffusers.hooks import apply_group_offloading
from torch import nn

import vramlab
from benchmarks.offload_bound import least_step
from vramlab.sizes import MiB
from vramlab.virtual import launch
from vramlab.virtual.control import Control

LOADS = (0.5, 1, 2)  # compute, over the time to transfer every weight once
TOKENS_AT_LOAD_1 = 2048
SWEPT_PERCENT = (20, 30, 40, 45, 50, 55, 60, 75, 90, 98)  # closest where copies balance compute
WARM_STEPS = 2
TIMED_STEPS = 1 if launch.active() else 4  # modelled steps repeat exactly
GPU = torch.device("cuda", 0)
WIDTHS = {
    "even": [1024] * 12,
    "uneven": [512, 512, 768, 768, 1024, 1280, 1280, 1024, 768, 768, 512, 512],
}


def elapsed_ms(work):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end)


class LoadMeter:
    """The load that is being run, and the memory that it has taken."""

    def __init__(self):
        self.control = Control() if launch.active() else None
        self.load = 1
        self.charge(0)
        probe = torch.empty(256 * MiB, dtype=torch.uint8, pin_memory=True)
        times_ms = [elapsed_ms(lambda: probe.to(GPU, non_blocking=True)) for _ in range(2)]
        self.ms_per_byte = min(times_ms) / probe.nbytes

    def empty(self):
        gc.collect()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        self._free_when_empty_bytes = torch.cuda.mem_get_info()[0]
        self.peak_bytes = 0

    def note_memory(self):
        taken_bytes = self._free_when_empty_bytes - torch.cuda.mem_get_info()[0]
        self.peak_bytes = max(self.peak_bytes, taken_bytes)

    def charge(self, weight_bytes):
        if self.control:
            cost_ms = weight_bytes and self.load * weight_bytes * self.ms_per_byte
            self.control.set_kernel_cost(cost_ms / 1000, "aten::mm")

    def tokens(self):
        return 1 if self.control else round(TOKENS_AT_LOAD_1 * self.load)


class Product(nn.Linear):
    def __init__(self, card, before, after):
        super().__init__(before, after, bias=False)
        self.charge = partial(card.charge, self.weight.nbytes)
        self.note_memory = card.note_memory

    def reset_parameters(self):
        nn.init.constant_(self.weight, 1 / self.in_features)

    def forward(self, hidden):
        self.charge()
        hidden = super().forward(hidden)
        self.note_memory()
        if hidden.requires_grad:
            hidden.register_hook(lambda _: self.charge())
        return hidden


class Block(nn.Module):
    """Four weights with the sizes of a transformer block's."""

    def __init__(self, card, width, next_width):
        super().__init__()
        self.qkv, self.out = Product(card, width, 3 * width), Product(card, width, width)
        self.up, self.down = Product(card, width, 4 * width), Product(card, 4 * width, next_width)

    def forward(self, hidden):
        return self.down(self.up(self.out(self.qkv(hidden).chunk(3, -1)[0])))


class Model(nn.Module):
    def __init__(self, card, widths):
        super().__init__()
        self.width = widths[0]
        self.blocks = nn.ModuleList(map(partial(Block, card), widths, [*widths[1:], widths[-1]]))
        self.head = Product(card, widths[-1], 16)
        self.requires_grad_(False)

    def forward(self, hidden):
        for block in self.blocks:
            hidden = block(hidden)
        return self.head(hidden)


def step(card, model, *, backward=False):
    """The host reads the result, as a sampler or a trainer does."""
    hidden = torch.ones(card.tokens(), model.width, device=GPU, requires_grad=backward)
    result = model(hidden).mean()
    if backward:
        result.backward()
    assert abs(result.item() - 1) < 1e-2, "the weights were wrong"  # not tested by a dry run


def steps_ms(card, model, **options):
    """The time of a step at each load."""

    def run(count):
        for _ in range(count):
            step(card, model, **options)

    times_ms = []
    for card.load in LOADS:
        run(1 if times_ms else WARM_STEPS)
        times_ms.append(elapsed_ms(partial(run, TIMED_STEPS)) / TIMED_STEPS)
    return times_ms


def half_resident(model):
    places = {f"blocks.{index}": "cpu" if index % 2 else 0 for index in range(len(model.blocks))}
    accelerate.dispatch_model(model, places | {"head": 0})


by_block = partial(apply_group_offloading, onload_device=GPU, num_blocks_per_group=1)
PEERS = {
    "accelerate cpu_offload": partial(accelerate.cpu_offload, execution_device=GPU),
    "accelerate, half resident": half_resident,
    "diffusers blocks": partial(by_block, use_stream=True),
    "diffusers blocks, record_stream": partial(by_block, use_stream=True, record_stream=True),
    "diffusers leaves": partial(
        apply_group_offloading, onload_device=GPU, offload_type="leaf_level", use_stream=True
    ),
}


def measure_peer(card, widths, apply):
    card.empty()
    model = Model(card, widths)
    apply(model)
    with torch.no_grad():
        return {"step_ms": steps_ms(card, model), "peak_bytes": card.peak_bytes}


def measure_resident(card, model, **options):
    """Compute alone."""
    card.empty()
    times_ms = steps_ms(card, model.to(GPU), **options)
    model.cpu()
    return times_ms


def measure_ours(card, model, budget_bytes, compute_ms, *, backward=False):
    card.empty()
    with vramlab.offload(model, GPU, budget_bytes):
        times_ms = steps_ms(card, model, backward=backward)
    sizes = [weight.nbytes for weight in model.parameters()]
    forward = list(range(len(sizes)))
    uses = forward + forward[::-1] if backward else forward
    used_bytes = sum(sizes[weight] for weight in uses)
    bounds_ms = [
        card.ms_per_byte
        * least_step(sizes, uses, budget_bytes, each_ms / card.ms_per_byte / used_bytes)
        for each_ms in compute_ms
    ]
    absent_ms = (1 + backward) * (sum(sizes) - budget_bytes) * card.ms_per_byte
    return {
        "step_ms": times_ms,
        "bound_ms": bounds_ms,
        "plain_bound_ms": [max(each_ms, absent_ms) for each_ms in compute_ms],
        "budget_bytes": budget_bytes,
        "holds_two": budget_bytes >= 2 * max(sizes),
        "peak_bytes": card.peak_bytes,
    }


def measure_within(card, model, most_bytes, compute_ms):
    """With the largest budget, in steps of 2 MiB, that keeps the peak within `most_bytes`."""
    budget_bytes = most_bytes - 2 * MiB
    while (ours := measure_ours(card, model, budget_bytes, compute_ms))["peak_bytes"] > most_bytes:
        budget_bytes -= ours["peak_bytes"] - most_bytes
    return ours


def swept_budgets(model):
    sizes = [weight.nbytes for weight in model.parameters()]
    shares = [sum(sizes) * percent // 100 for percent in SWEPT_PERCENT]
    return [2 * max(sizes), 3 * max(sizes), *shares]


def against_peers(card, shape, widths):
    model = Model(card, widths)
    compute_ms = measure_resident(card, model)
    for name, apply in PEERS.items():
        peer = measure_peer(card, widths, apply)
        ours = measure_within(card, model, peer["peak_bytes"], compute_ms)
        yield {"name": f"{shape}, {name}", "ours": ours, "peer": peer}


def sweeps(card, shape, widths):
    model = Model(card, widths)
    for name, backward in {"forward": False, "with backward": True}.items():
        compute_ms = measure_resident(card, model, backward=backward)
        points = [
            measure_ours(card, model, budget_bytes, compute_ms, backward=backward)
            for budget_bytes in swept_budgets(model)
        ]
        yield {"name": f"{shape}, {name}", "loads": LOADS, "points": points}


if __name__ == "__main__":
    # A smaller workspace would hold on to the rest of its segment, for a peer to use unseen.
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    gc.freeze()  # or each collection would go through all that was imported
    cases, card = sweeps if sys.argv[1:] == ["sweep"] else against_peers, LoadMeter()
    print(json.dumps([case for each in WIDTHS.items() for case in cases(card, *each)]))
