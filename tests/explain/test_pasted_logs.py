"""The same failure must be read from a log however it was coloured, wrapped, prefixed or saved."""

import gzip
import io
import json
import pprint
import re
import textwrap
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vramlab.diagnose.explain.logs import MAX_FAILURES, read_log
from vramlab.diagnose.explain.logtext import BLOCK_CHARS
from vramlab.diagnose.explain.report import explain
from vramlab.errors import UsageError
from vramlab.sizes import GiB, MiB

FIGURES = {
    "verdict": "capacity",
    "device": 1,
    "requested_bytes": 3584 * MiB,
    "capacity_bytes": 24 * GiB,
    "free_bytes": 512 * MiB,
    "allocated_bytes": 22016 * MiB,
    "reserved_bytes": 23296 * MiB,
}


def figures(failures):
    return [{name: failure[name] for name in FIGURES} for failure in failures]


def wrapped(message, prefix="", suffix="", width=47):
    return "".join(f"{prefix}{line}{suffix}\n" for line in textwrap.wrap(message, width))


PASTES = {
    "colours": lambda m: re.sub(r"\d+\.\d+", "\x1b[1;36m\\g<0>\x1b[0m", m),
    "colours that lost their escape": lambda m: re.sub(r"\d+\.\d+", "[1;36m\\g<0>[0m", m),
    "colours in JSON": lambda m: json.dumps(re.sub(r"\d+\.\d+", "\x1b[36m\\g<0>\x1b[0m", m)),
    "wrapped inside JSON inside JSON": lambda m: json.dumps(json.dumps({"error": wrapped(m)})),
    "CRLF": lambda m: wrapped(m).replace("\n", "\r\n"),
    "UTF-16": lambda m: wrapped(m).encode("utf-16"),
    "UTF-16 without a mark": lambda m: m.encode("utf-16-le"),
    "UTF-16 appended to UTF-8": lambda m: b"started\n" + m.encode("utf-16"),
    "a legacy code page": lambda m: f"Größe: {m}".encode("cp1252"),
    "decimal commas": lambda m: re.sub(r"(\d)\.(\d)", r"\1,\2", m),
    "no-break spaces": lambda m: m.replace(" GiB", "\xa0GiB"),
    "after a progress bar": lambda m: f" 10%|#  | 1/10\r 20%|## | 2/10\r{m}",
    "sizes in bold": lambda m: re.sub(r"[\d.]+ .iB", r"**\g<0>**", m),
    "pretty-printed": lambda m: pprint.pformat({"error": m}),
    "with line numbers": lambda m: "\n".join(
        f"{number} {line}" for number, line in enumerate(textwrap.wrap(m, 47), 98)
    ),
    "HTML": lambda m: (
        wrapped(m).replace(" ", "&nbsp;").replace("\n", "<br>\n").replace(".", "&#46;")
    ),
    "rich's HTML": lambda m: re.sub(r"\d+\.\d+", '<span style="color: #088">\\g<0></span>', m),
    "a notebook's file": lambda m: json.dumps({"text": wrapped(m).splitlines(True)}, indent=1),
    "Docker's JSON log": lambda m: "\n".join(
        json.dumps({"log": line, "stream": "stderr"}) for line in wrapped(m).splitlines(True)
    ),
    "in a box": lambda m: wrapped(m, "│ ", "   │"),
    "beside rich's source column": lambda m: wrapped(m, " " * 20, "    train.py:88"),
}


@pytest.mark.parametrize("paste", PASTES)
def test_a_paste_changes_no_figure(paste, failures_in, torch_message):
    assert figures(failures_in(PASTES[paste](torch_message()))) == [FIGURES]


@pytest.mark.parametrize(
    "prefix",
    [
        "[rank3]: ",
        "2026-03-04T05:06:07.1234567Z ",
        "2026-03-04 05:06:07,890 - ERROR - ",
        "Mar  4 05:06:07 box trainer[4242]: ",
        "(Worker_TP0 pid=77) ERROR 03-04 05:06:07 [core.py:718] ",
        "E0304 05:06:07.123456 4242 api.py:869] ",
        "trainer-1  | ",
        "E       ",
        "> ",
        "12: ",
        "2026-03-04 05:06:07.890 | ERROR    | __main__:main:42 - ",
        "node-3: [rank3]: ",
        "build\tRun tests\t2026-03-04T05:06:07.1234567Z ",
        "#12 45.67 ",
        "1772600767.123 ",
    ],
)
def test_a_prefix_on_every_wrapped_line_changes_no_figure(prefix, failures_in, torch_message):
    for width in (30, 47, 61):
        assert figures(failures_in(wrapped(torch_message(), prefix, width=width))) == [FIGURES]


def test_a_line_without_the_prefix_keeps_its_first_figure(failures_in, torch_message):
    log = "1772600767.123 " + torch_message().replace("allocate 3.50", "allocate\n3.50")
    assert figures(failures_in(log)) == [FIGURES]


@pytest.mark.parametrize("label", ["[rank{}]: ", "(Worker pid=7{}) "])
def test_interleaved_ranks_keep_their_own_figures(label, failures_in, torch_message):
    ranks = [
        wrapped(message, label.format(rank)).splitlines(True)
        for rank, message in enumerate([torch_message(), torch_message(live="11.50 GiB")])
    ]
    failures = failures_in("".join(one + other for one, other in zip(*ranks, strict=True)))
    assert figures(failures)[0] == FIGURES
    assert [f["allocated_bytes"] for f in failures] == [22016 * MiB, 11776 * MiB]


def test_another_ranks_frame_does_not_make_a_refusal_a_pin(failures_in):
    log = "[rank0]: x.cuda()\n[rank1]: x.pin_memory()\n[rank{}]: CUDA error: out of memory\n"
    verdicts = [failures_in(log.format(rank))[0]["verdict"] for rank in (0, 1)]
    assert verdicts == ["unknown", "pinned-limit"]


def test_a_long_process_list_hides_no_figure(failures_in, torch_message):
    log = torch_message(more="Process 123456 has 2.00 MiB memory in use. " * 64)
    assert figures(failures_in(log)) == [FIGURES]


def test_a_console_may_wrap_at_any_character(failures_in, torch_message):
    message = torch_message()
    for width in range(40, 121):
        lines = [message[start : start + width] for start in range(0, len(message), width)]
        assert figures(failures_in("\r\n".join(lines))) == [FIGURES], width


@pytest.mark.parametrize("filler", ["step done\n", "step done ", "x"])
def test_a_message_that_straddles_two_blocks_is_read_once(filler, failures_in, torch_message):
    for overlap in range(0, 400, 97):
        lead = filler * ((BLOCK_CHARS - overlap) // len(filler))
        (failure,) = failures_in(f"{lead} {wrapped(torch_message())}{filler * 9000}")
        assert figures([failure]) == [FIGURES]
        assert (failure["line"], failure["mentions"]) == (lead.count("\n") + 1, 1)


def test_repeats_in_a_chained_traceback_and_a_summary_are_one_failure(failures_in, torch_message):
    message = torch_message()
    log = (
        f"{message}\n\nThe above exception was the direct cause of the following exception:\n\n"
        f"    except torch.OutOfMemoryError:\nRuntimeError: worker failed: {message}\n"
        f"FAILED test_train.py::test_step - {message[:80]}...\nGot an OOM, unloading models.\n"
    )
    (failure,) = failures_in(log)
    assert figures([failure]) == [FIGURES]
    assert failure["mentions"] == 3


def test_different_failures_are_kept_apart_and_in_order(failures_in, torch_message):
    cut_short = "CUDA out of memory. Tried to allocate 64.00 MiB. GPU"
    log = f"{cut_short}\n{torch_message()}\n\n{torch_message(request='1.50 GiB')}\n"
    assert [(f["line"], f["verdict"], f["free_bytes"]) for f in failures_in(log)] == [
        (1, "unknown", None),
        (2, "capacity", 512 * MiB),
        (4, "fragmentation", 512 * MiB),
    ]


@pytest.mark.parametrize(
    "log",
    [
        "",
        "epoch 1: loss 0.52, 14.55 GiB allocated\nCUDA OOMs: 0 | cudaMalloc retries: 0\n",
        "Allocation on device 0 succeeded\n",
        "Tried to allocate ٣ GiB\n",
        "Tip: if you run out of memory, lower the batch size\n",
        "    except torch.cuda.OutOfMemoryError:\n    if 'CUDA error: out of memory' in str(e):\n",
        '--> 12     raise RuntimeError("CUDA error: out of memory")\nKeyError: 1\n',
        "│ ❱ 12 │   │   except torch.cuda.OutOfMemoryError:   │\n",
        "bfc_allocator.cc:1] tried to allocate 0 bytes\n",
        "0 Workers (tasks / actors) killed due to memory pressure (OOM), 1 Workers crashed\n",
        "failed (exitcode: 1) local_rank: 0\nforcefully exiting via Signals.SIGKILL\n",
        "RuntimeError: CUDA error: an illegal memory access was encountered\n",
        "[cudaMallocAsync] recovered from an allocation failure by trimming the pool and retrying.",
    ],
)
def test_a_log_without_a_failure_has_none(log, failures_in):
    assert failures_in(log) == []


def test_a_compressed_log_is_refused_rather_than_found_clean(failures_in, torch_message):
    with pytest.raises(UsageError, match="is compressed"):
        failures_in(gzip.compress(torch_message().encode()))


def test_a_flood_of_failures_keeps_the_first_ones_and_the_last():
    sizes = range(1, MAX_FAILURES + 51)
    log = "".join(
        f"Tried to allocate 2.00 MiB (GPU 0; 8.00 GiB total capacity; {n} bytes free)\n"
        for n in sizes
    )
    tally = read_log(io.StringIO(log))
    assert [failure.free_bytes for failure in tally.failures] == [
        *sizes[: MAX_FAILURES - 1],
        sizes[-1],
    ]
    assert tally.omitted == 50


def test_one_giant_line_is_read_in_bounded_memory(tmp_path, torch_message):
    path = tmp_path / "giant.log"
    path.write_text("0123456789" * 2 * MiB + torch_message())
    tracemalloc.start()
    with path.open("rb") as stream:
        failures = explain(stream, path.name).failures
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(failures) == 1
    assert peak_bytes < 5 * MiB


PIECES = [
    *("Tried to allocate ", "; ", " total capacity", " free", " already allocated", " allowed"),
    *(" reserved in total", " cached", "(GPU ", "0", "1,", "7.", "9" * 20, " GiB", " bytes"),
    *("Allocation on device ", "Requested : ", "\n", "\\n", "\x1b[", "\x00", "٣", "İ", "\u212a"),
    *("[rank1]: ", "&#10;", "&NewLine;", '",\n "', "<b>", "\r"),
]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=40))
def test_no_jumble_of_a_message_raises(pieces):
    log = "Tried to allocate 1 GiB" + "".join(pieces)
    assert explain(io.BytesIO(log.encode()), "log").as_json()["format"] == 1
