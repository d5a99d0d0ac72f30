import io

import pytest

from vramlab.diagnose.explain.report import explain


@pytest.fixture
def failures_in():
    """The `failures` of `explain --json` for a log given as text or as bytes."""

    def read(log):
        content = log.encode() if isinstance(log, str) else log
        return explain(io.BytesIO(content), "log").as_json()["failures"]

    return read


@pytest.fixture
def torch_message():
    """PyTorch's present wording, by default for a card that is really full."""

    def word(request="3.50 GiB", free="512.00 MiB", live="21.50 GiB", idle="1.25 GiB", more=""):
        return (
            f"torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {request}. GPU 1 has a "
            f"total capacity of 24.00 GiB of which {free} is free. {more}Of the allocated memory "
            f"{live} is allocated by PyTorch, and {idle} is reserved by PyTorch but unallocated. "
            "If reserved but unallocated memory is large try setting "
            "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid fragmentation."
        )

    return word
