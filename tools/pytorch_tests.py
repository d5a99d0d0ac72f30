"""Run two files of PyTorch 2.6's own tests on virtual GPUs, and fail if fewer pass than should.

    python tools/pytorch_tests.py [PYTEST ARGUMENTS]

No wheel has the files, so they come from Debian's source package, which is kept in the cache.
It needs over 4 GiB of host memory. With torch 2.14.1, 58 of 61 pass in test_cuda_multigpu.py, and
74 of 96 in test_cuda.py. The others:

- Need sparse kernels: test_broadcast_coalesced, test_reduce_add_coalesced.
- Need two streams to overlap in time: test_stream_event_nogil, and test_graph_concurrent_replay,
  which expects the corruption that `--check` reports as a race.
- Need sensors: test_clock_speed, test_power_draw, test_temperature.
- Calls cuda-bindings' static runtime: test_graph_debugdump.
- Use interfaces that have changed since 2.6: test_allocator_settings, test_mempool_context,
  test_mempool_multithread, test_mempool_with_allocator, test_allocate_in_thread_to_pool.
- Expects 2.6's sizes, and sets CUBLAS_WORKSPACE_CONFIG after 2.14 has read it:
  test_cublas_workspace_explicit_allocation.
- Count a generator's two blocks as 2.6 made them, where 2.14 makes a pair for each graph that
  draws: test_graph_memory_stats_and_use_result_after_destroy_graph,
  test_memory_stats_of_multiple_generators_and_graphs.
- Pass alone, but not after the others: test_graph_two_successive, during which reserved memory
  falls by the size of two cuBLAS workspaces; and for no known reason,
  test_memory_plots_free_segment_stack and test_memory_snapshot_with_cpp.
- Are skipped or expected to fail by PyTorch: three for AMD SMI, three of make_graphed_callables.
"""

import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from fetching import cache_folder, call, private_apt

PACKAGE = "pytorch=2.6.0+dfsg-7"
SELECTION = (
    "(mem or stream or graph or alloc or event or TestBlockState)"
    " and not TestCudaOptims and not TestCudaAutocast and not TestGDS"
    # test_memory_snapshot downloads a script and runs it.
    " and (not test_memory_snapshot or test_memory_snapshot_)"
)
# Each file, its arguments, and how many of its tests must pass.
RUNS = {
    "test_cuda_multigpu.py": ((), 57),
    "test_cuda.py": (("-k", SELECTION), 72),
}


def fetch(folder: Path) -> None:
    with private_apt("deb-src", ["trixie"], folder.parent) as (settings, state):
        call("apt-get", *settings, "-qq", "source", "--download-only", PACKAGE, cwd=state)
        with tarfile.open(next(state.glob("pytorch_*.orig.tar.*"))) as archive:
            for member in archive:
                *_, parent, name = ["", *member.name.split("/")]
                if member.name.count("/") == 2 and parent == "test" and name in RUNS:
                    (folder / name).write_bytes(archive.extractfile(member).read())


def passes(folder: Path, file: str, arguments: list[str]) -> tuple[int, int]:
    with tempfile.TemporaryDirectory() as elsewhere:
        report = Path(elsewhere, "report.xml")
        command = ["vramlab", "exec", "--machine", "rtx5090", "--devices", "2", "--"]
        # With a worker, a test that ends its process fails alone.
        command += [sys.executable, "-m", "pytest", "-n1", "-q", "--tb=line", "-rfsx", file]
        command += [f"--junitxml={report}", f"--rootdir={folder}", "-pno:cacheprovider", *arguments]
        subprocess.run(command, cwd=folder, env=os.environ | {"TMPDIR": elsewhere}, check=False)
        cases = list(ElementTree.parse(report).iter("testcase"))
    names = [(case.get("classname"), case.get("name")) for case in cases]  # a teardown repeats one
    others = {
        name
        for name, case in zip(names, cases, strict=True)
        if any(case.find(each) is not None for each in ("failure", "error", "skipped"))
    }
    return len(set(names) - others), len(set(names))


def main() -> None:
    with cache_folder("pytorch-tests", PACKAGE.replace("=", "-")) as (folder, is_new):
        if is_new:
            folder.mkdir()
            fetch(folder)
    counts = {
        file: (*passes(folder, file, [*own, *sys.argv[1:]]), goal)
        for file, (own, goal) in RUNS.items()
    }
    for file, (passed, total, goal) in counts.items():
        print(f"{file}: {passed} of {total} pass on virtual GPUs; the goal is {goal}")
    sys.exit(any(passed < goal for passed, _, goal in counts.values()))


if __name__ == "__main__":
    main()
