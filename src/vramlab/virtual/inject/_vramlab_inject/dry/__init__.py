"""`exec --dry`: PyTorch allocates, queues and copies as ever, but large tensors have no contents.

Bytes that were not computed are absent, and so is whatever follows from them. `contents` keeps
track of which they are, and `reads` reports each time that the program looks at some.

It departs from a full run in small ways too: `embedding_bag` allocates a little differently, a few
rare operators such as `svd` order their results' dimensions differently, and an operator with no
meta kernel is computed on zeros. Small tensors still cost the host their size.
"""

from __future__ import annotations

from .. import operators
from . import checkpoints, collectives, host, kernels, transfers, ways_out


def install() -> None:
    operators.implementation = kernels.DryOperator
    for part in (host, transfers, collectives, ways_out):
        part.install()
    checkpoints.install(host.hook_every_operator)
