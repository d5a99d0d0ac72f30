"""Prints, as rows of a table, what `--check` and PyTorch's CUDA sanitizer say of the same code.

vramlab exec --machine h100 --check -- python tests/torch_virtual/programs/both_checkers.py
"""

import contextlib
import io

import hazards
import torch
from torch.cuda import _sanitizer

from vramlab.virtual.control import Control


def download_read_early(fixed):
    values = torch.ones(64, device="cuda").to("cpu", non_blocking=True)
    if fixed:
        torch.cuda.synchronize()
    return values.sum()


def batch_norm_on_two_streams(fixed):
    norm = torch.nn.BatchNorm2d(4).cuda().train(not fixed)
    norm.num_batches_tracked = None  # so that only the statistics can race
    images, results = torch.ones(2, 4, 3, 3, device="cuda"), []
    torch.cuda.synchronize()
    for stream in (torch.cuda.Stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream), torch.no_grad():
            results.append(norm(images))
    torch.cuda.synchronize()


def overlapping_slices(fixed):
    side, values = torch.cuda.Stream(), torch.empty(64, device="cuda")
    side.wait_stream(torch.cuda.current_stream())
    values[: 32 if fixed else 33].fill_(1)
    with torch.cuda.stream(side):
        values[32:].fill_(2)
    torch.cuda.synchronize()


PROGRAMS = {
    "Missing `wait_stream`": hazards.missing_wait_stream,
    "Prefetch not waited for": hazards.prefetch_not_waited_for,
    "`.item()` of another stream's result": hazards.item_not_waited_for,
    "Weight overwritten during backward": hazards.weight_swapped_during_backward,
    "Missing `record_stream`": hazards.missing_record_stream,
    "Overlapping slices of one tensor": overlapping_slices,
    "BatchNorm training on two streams": batch_norm_on_two_streams,
    "Pinned source overwritten": hazards.pinned_buffer_overwritten,
    "Download read before its wait": download_read_early,
}
# By whether the mistake was reported, and whether its corrected twin was.
VERDICTS = {(True, False): "found", (False, False): "missed"}


def settle():
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return Control().take_findings()


def check_reports(program, fixed):
    program(fixed)
    return bool(settle())


def sanitizer_reports(program, fixed):
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            program(fixed)
    except _sanitizer.CUDASanitizerErrors:
        return True
    finally:
        settle()
    return False


def column(reports):
    outcomes = [(reports(each, False), reports(each, True)) for each in PROGRAMS.values()]
    return [VERDICTS.get(outcome, "accuses the twin") for outcome in outcomes]


ours = column(check_reports)
_sanitizer.enable_cuda_sanitizer()
for row in zip(PROGRAMS, ours, column(sanitizer_reports), strict=True):
    print(f"| {' | '.join(row)} |")
