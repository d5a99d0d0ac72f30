"""What the reference allocator's cache costs a caller."""

from benchmarks.measuring import Line, require, run_program


def cached_pair():
    """CPU time of a cached allocate and free, called from Python. Goal: at most 1.0x
    `torch.cuda.caching_allocator_alloc` and `_delete`, and at most 1.5x our own time with 100
    times the live blocks."""
    require("torch")
    for pattern, (few, many) in run_program("cached_pair").items():
        ratio, growth = few["ours_us"] / few["torch_us"], many["ours_us"] / few["ours_us"]
        crowded_ratio = many["ours_us"] / many["torch_us"]
        yield Line(
            f"{pattern}, {few['live']:,} live",
            f"{few['ours_us']:.2f} µs, {ratio:.2f}x torch",
            f"{few['torch_us']:.2f} µs",
            ratio <= 1,
            "at most 1.0x torch",
        )
        yield Line(
            f"{pattern}, {many['live']:,} live",
            f"{many['ours_us']:.2f} µs, {growth:.2f}x our own, {crowded_ratio:.2f}x torch",
            f"{many['torch_us']:.2f} µs",
            growth <= 1.5 and crowded_ratio <= 1,
            "at most 1.5x our own, and 1.0x torch",
        )
