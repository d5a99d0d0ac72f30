"""After an operator that waits on hardware, a download may be read. After another, it may not.

A comment gives the kind of entry that `--check` must have for a line. No other line may have one.
"""

import re

import torch
from torch import linalg

MATRIX, COUNTS = torch.eye(3, device="cuda") * 2, torch.ones(3, dtype=torch.long, device="cuda")
CALLS = {
    "solve": lambda: linalg.solve(MATRIX, MATRIX),
    "solve_ex": lambda **options: linalg.solve_ex(MATRIX, MATRIX, **options),
    "lstsq": lambda: linalg.lstsq(MATRIX, MATRIX),
    "normal": lambda: torch.normal(MATRIX, MATRIX),
    "repeat_interleave": lambda: torch.repeat_interleave(COUNTS, COUNTS),
}


def download_and(call, **options):
    torch.cuda.synchronize()
    values = torch.ones(4, device="cuda").to("cpu", non_blocking=True)
    call(**options)
    return values


def documented_to_wait(module):
    words = r"synchronizes\s+(that|its|only)|(host-device|avoid stream) synchronization"
    members = ((name, each) for name, each in vars(module).items() if callable(each))
    return [name for name, each in members if re.search(words, str(each.__doc__))]


def call_of(module, name):
    return CALLS.get(name) or (lambda **options: getattr(module, name)(MATRIX, **options))


waiting = {
    linalg: [*documented_to_wait(linalg), "lstsq", "matrix_exp"],
    torch: [*documented_to_wait(torch), "cholesky_inverse", "histc"],
}
assert {"eigh", "svd", "inv_ex", "nonzero", "normal"} <= {*waiting[linalg], *waiting[torch]}
for module, names in waiting.items():
    for name in names:
        call, options = call_of(module, name), {"check_errors": True} if name[-3:] == "_ex" else {}
        for _ in range(2):  # a second call may take a shorter way
            # Compiled under its own name, so that a finding says which operator it was.
            exec(compile("download_and(call, **options).sum()", name, "exec"))

download_and(lambda: linalg.inv_ex(MATRIX)).sum()  # race
download_and(lambda: torch.normal(MATRIX, 1.0)).sum()  # race
download_and(lambda: torch.histc(MATRIX, min=0, max=2)).sum()  # race
download_and(lambda: torch.repeat_interleave(COUNTS, COUNTS, output_size=3)).sum()  # race
print("done")
