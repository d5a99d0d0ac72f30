"""The row that compares predicted memory with what people published from real NVIDIA cards."""

import statistics
from typing import NamedTuple

from benchmarks.measuring import Line, require, run_program

MOST_MEDIAN_PERCENT, MOST_WORST_PERCENT = 1, 10
# The default machine stands for every card before sm_90, which share a size of cuBLAS's workspace.
HOPPER, LARGE, DRY = "--machine=h100", "--memory=80GiB", "--dry"


class Record(NamedTuple):
    program: str
    """A function in `programs/recorded`, written to make the allocations of the source's."""
    source: str
    card: str
    published_bytes: int
    options: tuple[str, ...] = ()
    rounding_bytes: int = 1
    """The unit of the published figure's last digit."""

    def error_percent(self, figure_bytes):
        gap_bytes = figure_bytes - self.published_bytes
        slack_bytes = self.rounding_bytes / 2
        beyond_bytes = gap_bytes - max(-slack_bytes, min(gap_bytes, slack_bytes))
        return 100 * beyond_bytes / self.published_bytes


RECORDS = (
    Record("dropped_linear", "pytorch/pytorch#95668", "A10G", 8_519_680),
    Record(
        "one_matrix_sgd",
        "ailzhang/EfficientPyTorch, chapter_07_memory/11_no_accumulation.py",
        "RTX 4090",
        85_328_384,
    ),
    Record(
        "checkpointed_mlp",
        "ailzhang/EfficientPyTorch, chapter_07_memory/12_pow_model_checkpoint.py",
        "RTX 4090",
        659_173_376,
    ),
    Record("radam_step", "pytorch/pytorch#125511, the eager figure", "not named", 225_280),
    Record(
        "plain_attention",
        "MarkMrLi/assignment2-systems, results/profile_attention/pytorch.md",
        "H20",
        204_570_886,
        (HOPPER,),
        rounding_bytes=1049,
    ),
    Record(
        "fused_attention",
        "priangshu17/flashattention-benchmark, notebooks/analysis.ipynb",
        "before sm_90, by its workspace",
        46_272_512,
    ),
    Record(
        "cross_entropy",
        "mryab/efficient-dl-systems, week06_dl_arithmetic/seminar/cross_entropy",
        "not named",
        1_048_584_196,
        (HOPPER,),
    ),
    Record("resnet50_forward", "youkaichao/TRUMPY, README.md", "not named", 1_379_094_016),
    Record(
        "conv2d",
        "pytorch/pytorch#123533, the first row",
        "not named",
        4_316_442_132,
        (DRY,),
        rounding_bytes=10_737_418,
    ),
    Record(
        "conv3d",
        "pytorch/pytorch#95024, with x_dim 361",
        "not named, 80 GB",
        12_874_233_344,
        (LARGE, DRY),
    ),
    Record(
        "gpt2_small_autocast",
        "erees.dev/transformer-memory",
        "A100 80GB",
        23_512_798_462,
        (LARGE, DRY),
        rounding_bytes=1_073_742,
    ),
    Record(
        "gpt2_large",
        "ailzhang/EfficientPyTorch, chapter_10_mingpt/memory_profiles/0_VRAM_Original.pickle",
        "sm_90, by its workspace",
        36_397_155_340,
        (HOPPER, DRY),
    ),
)


def real_cards():
    """Error against figures that real cards printed, beside that of PyTorch's MemTracker on fake
    tensors."""
    require("torch")
    ours, peers = [], []
    for record in RECORDS:
        figure_bytes = run_program("recorded", *record.options, arguments=[record.program])
        card = [option for option in record.options if option != DRY]
        tracked_bytes = run_program("recorded", *card, arguments=[record.program, "--tracker"])
        ours.append(record.error_percent(figure_bytes))
        peer = "has no such measure"
        if tracked_bytes is not None:
            peers.append(record.error_percent(tracked_bytes))
            peer = f"{peers[-1]:+.2f}%"
        mode = ", dry" if DRY in record.options else ""
        yield Line(f"{record.program}{mode}", f"{ours[-1]:+.2f}%", peer, None)
    for name, summary, most in (
        ("median", statistics.median, MOST_MEDIAN_PERCENT),
        ("worst", max, MOST_WORST_PERCENT),
    ):
        our, peer = (summary(map(abs, errors)) for errors in (ours, peers))
        figures = f"{our:.2f}% of {len(ours)}", f"{peer:.2f}% of {len(peers)}"
        yield Line(name, *figures, our <= most, f"at most {most}%")
