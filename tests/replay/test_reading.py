"""Both kinds of trace file, as they come and as they go wrong."""

import pickle
from pathlib import Path

import pytest

from vramlab.diagnose.replay.files import read_trace
from vramlab.diagnose.replay.trace import FREE
from vramlab.errors import UsageError
from vramlab.paths import shipped

PLAIN = "op,id,bytes\nalloc,1,1048576\nalloc,2,512\nfree,1,1048576\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        if isinstance(content, dict):
            content = pickle.dumps(content)
        (tmp_path / "trace").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_trace(tmp_path / "trace")

    return read


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.replace("512", "5.120E+02"),
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace(",", "\t").encode("utf-16"),
        ("Modèle\n\n" + PLAIN.replace(",", ";") + ";;\n").encode("cp1252"),
        ',Bytes ,OP,id,note\n0,"1,048,576",Alloc,1.0,x\n1,512.0,alloc,2\n2,,FREE,1\n',
        "op;id;bytes\nalloc;a;1.048.576\n# comment\nop;id;bytes\nalloc;b;512 B\nfree;a;1 MiB",
    ],
)
def test_ordinary_variations_of_a_table_read_alike(read, content):
    (device,) = read(content).devices
    assert device.requests == [(0, 1048576, 0), (1, 512, 0), (0, FREE, 0)]
    assert device.peak_live_bytes == 1049088


def test_devices_have_their_own_ids_and_streams(read):
    first, second = read(
        "op,id,bytes,stream,device\nalloc,a,8,0x7f,cuda:3\nalloc,a,4,,0\nalloc,b,2,0x7f,3"
    ).devices
    assert (first.device, first.requests) == (0, [(0, 4, 0)])
    assert (second.device, second.requests) == (3, [(0, 8, 1), (1, 2, 1)])


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ("aloc,3,8", "did you mean 'alloc'"),
        ("alloc,2,8", "allocated again"),
        ("free,1,8", "not allocated"),
        ("free,2,8", "has 512 bytes"),
        ("alloc,,8", "id is missing"),
        ("alloc,3", "needs its bytes"),
        ("alloc,3,-8", "not a size"),
        ("alloc,3,4.000", "decimal point or a separator"),
        ("alloc,3,4.1E+07", "rounded"),
        ("alloc,3,1,024", "more cells than columns"),
        ("alloc,3,2 TiB", "limit of 1 TiB"),
    ],
)
def test_a_bad_row_is_named_by_its_line(read, row, problem):
    with pytest.raises(UsageError, match=f"line 6: .*{problem}"):
        read(f"{PLAIN}\n{row}\n")


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("", "neither a PyTorch snapshot nor CSV"),
        ("op,id,bytes\n", "allocates nothing"),
        ("op,id,size\nalloc,1,2\n", "no column 'bytes'"),
        (b"PK\x03\x04", "workbook"),
        (pickle.dumps({"device_traces": [[]]})[:-4], "not read as a snapshot"),
        (pickle.dumps([1]), "not one from torch"),
        ({"segments": [], "device_traces": [[]]}, "_record_memory_history"),
        ({"device_traces": [[], [{"action": "alloc", "size": 1}]]}, "device 1: entry 0: 'addr'"),
    ],
)
def test_other_files_are_refused_with_the_reason(read, content, problem):
    with pytest.raises(UsageError, match=problem):
        read(content)


def test_a_pickle_cannot_run_code(read, tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    with pytest.raises(UsageError, match="only plain data"):
        read({"device_traces": [[Touch()]]})
    assert not (tmp_path / "touched").exists()


def entry(action, address, size_bytes, **more):
    return {"action": action, "addr": address, "size": size_bytes, "stream": 0} | more


def segment(*blocks):
    blocks = [{"state": state, "size": size_bytes} for state, size_bytes in blocks]
    total_bytes = sum(block["size"] for block in blocks)
    return {"device": 0, "address": 1000, "total_size": total_bytes, "blocks": blocks}


def test_a_block_is_live_until_its_free_completes(read):
    history = [
        entry("alloc", 1, 10, stream=77),
        entry("free_requested", 1, 10),
        entry("alloc", 2, 20),
        entry("free_completed", 1, 10),
    ]
    (device,) = read({"device_traces": [[], history]}).devices
    assert (device.device, device.requests) == (1, [(0, 10, 1), (1, 20, 0), (0, FREE, 0)])
    assert read({"device_traces": [history[:3]]}).devices[0].peak_live_bytes == 20


def test_blocks_from_before_the_recording_come_first(read):
    history = [entry("alloc", 1500, 1), entry("free_completed", 7, 20), entry("alloc", 7, 2)]
    final = segment(("active_allocated", 300), ("inactive", 200), ("active_allocated", 512))
    trace = read({"device_traces": [history], "segments": [final]})
    assert [request.size_bytes for request in trace.devices[0].requests] == [20, 300, 1, FREE, 2]
    assert "before the recording (2, 320 B)" in trace.notes[0]


@pytest.mark.parametrize(("free_bytes", "had_bytes"), [(5, 135), (50, None)])
def test_only_the_refusal_that_ended_the_job_is_replayed(read, free_bytes, had_bytes):
    history = [
        {"action": "oom", "size": 999},
        entry("alloc", 1000, 100),
        {"action": "oom", "size": 40, "device_free": free_bytes},
        entry("segment_free", 2000, 30),
    ]
    final = segment(("active_allocated", 100))
    (device,) = read({"device_traces": [history], "segments": [final]}).devices
    assert (device.peak_live_bytes, device.failed_with_bytes) == (140, had_bytes)


@pytest.mark.parametrize(("name", "streams"), [("three-streams", 3), ("offload-diffusers", 2)])
def test_the_shipped_traces_use_several_streams(name, streams):
    (device,) = read_trace(shipped("fixtures") / "traces" / f"{name}.csv").devices
    assert device.stream_count == streams
