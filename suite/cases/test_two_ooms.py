"""Case 3: two OOMs that look alike and are not (ostris/ai-toolkit, on an RTX 5090).

Both messages recommend expandable segments. In (b) free plus idle memory exceeds the request, so
that works. In (a) it falls short, and only holding less can help.

fixtures/workloads/qwen_image.py has the reports' figures. It loads each weight in the place of a
larger temporary, which leaves the idle holes.
"""

import runpy
from types import SimpleNamespace

import pytest

from vramlab.outcomes import Violation
from vramlab.paths import shipped
from vramlab.sizes import format_size

workload = SimpleNamespace(**runpy.run_path(str(shipped("fixtures") / "workloads/qwen_image.py")))

pytestmark = [pytest.mark.fills, pytest.mark.only(platform="linux")]
both_reports = pytest.mark.parametrize("report", ["a", "b"])


def as_reported(lab, report):
    """The report's figures for this card, with ballast for what was outside the allocator."""
    lab.stream(0, default=True)
    lab.trim()
    figures = workload.REPORTS[report].scaled_to(lab.driver.memory_info(0))
    lab.leave_free(0, figures.room_bytes)
    return figures


def request_after_loading(lab, report):
    figures, stream = as_reported(lab, report), lab.stream(0, default=True)
    workload.load_model(figures, lambda size_bytes: lab.allocate(size_bytes, stream), lab.free)
    return lab.allocate(figures.requested_bytes, stream, may_refuse=True)


@pytest.mark.offering("torch-segments")
@both_reports
def test_the_native_allocator_fails_as_reported(lab, report):
    """PyTorch's message has the reported figures, to within a hundredth of the card."""
    import torch

    figures, message = as_reported(lab, report), None
    try:
        workload.sample_with_torch(figures, offload=False)
    except torch.OutOfMemoryError as error:
        message = str(error)
    if message is None:
        raise Violation("the reported request is refused", "an OOM", "it was granted")
    from vramlab.diagnose.explain.logs import read_message  # slow to import

    failure = read_message(message)
    for name in ("requested_bytes", "free_bytes", "allocated_bytes", "idle_bytes"):
        expected_bytes = getattr(figures, name)
        if abs(getattr(failure, name) - expected_bytes) > figures.capacity_bytes // 100:
            raise Violation(f"{name} is as reported", format_size(expected_bytes), message)


@pytest.mark.offering("mapped-pages")
@pytest.mark.only(vendor="cuda")  # on ROCm, neither maps pages by default
@both_reports
def test_mapping_pages_cures_only_the_fragmentation(lab, report):
    """An allocator that maps pages grants request (b), and cannot grant request (a)."""
    request = request_after_loading(lab, report)
    if report == "a":
        lab.expect(lab.granted(request) == 0, "no allocator finds room that is not there")
    else:
        lab.expect(lab.granted(request) != 0, "idle memory in many holes serves one request")


@pytest.mark.offering("vramlab.offload")
def test_offloading_cures_the_shortage(lab):
    """With a fifth of the weights offloaded, request (a) is granted in every block."""
    visited = workload.sample_with_torch(as_reported(lab, "a"), offload=True)
    if visited != workload.OFFLOADED_BLOCKS:
        raise Violation(
            "every block finds its weight", str(workload.OFFLOADED_BLOCKS), str(visited)
        )
