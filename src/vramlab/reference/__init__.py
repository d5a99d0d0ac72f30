"""The reference allocator and, in `offload`, the offloader. Start reading at allocator.py.

A request goes from allocator.py to its device's heap.py, which places it with pool.py and grows
with backing.py. `pytorch` builds `vramlab.offload` on the offloader, which is not public itself.
"""

from vramlab.reference.allocator import Allocator
from vramlab.reference.books import OutOfMemoryError, Stats

__all__ = ["Allocator", "OutOfMemoryError", "Stats"]
