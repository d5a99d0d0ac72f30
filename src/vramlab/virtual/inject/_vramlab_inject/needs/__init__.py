"""What each CUDA kernel needs beyond its results, when it needs most.

A rule gets the call's arguments by name, with `result`, and yields sizes in bytes. It reads shapes,
strides, types and the deterministic mode, and nothing else, since its answer is kept for the next
such call. The sizes are those of PyTorch 2.14, without CUB's own tables, which add 1 or 2%.
tests/torch_virtual/test_scratch.py holds them to the real kernels.
"""

from . import attention, convolutions, layers, products, reductions, sorting  # noqa: F401 (RULES)
from .terms import RULES, Estimate, Kept, Library, Need, Rule

__all__ = ["RULES", "Estimate", "Kept", "Library", "Need", "Rule"]
