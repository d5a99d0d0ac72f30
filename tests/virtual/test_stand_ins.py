"""The libraries that CuPy links fail loudly, and give way to real ones."""

import pytest

from vramlab.virtual import launch, stand_ins
from vramlab.virtual.machines import load_machine


@pytest.fixture(autouse=True)
def loader_cache(tmp_path, monkeypatch):
    cache = tmp_path / "ld.so.cache"
    monkeypatch.setattr(stand_ins, "_LOADER_CACHE", cache)
    return cache


def offered(machine="mi300x", **base):
    path = launch.environment(load_machine(machine), base=base)["LD_LIBRARY_PATH"]
    return [each.rpartition("/")[2] for each in path.split(":") if "/stand-ins/" in each]


def test_each_is_offered_only_where_it_hides_no_real_copy(tmp_path, loader_cache):
    nowhere = str(tmp_path / "nowhere")
    assert offered(ROCM_PATH=nowhere) == ["rocfft", "roctracer"]
    assert offered("h100", ROCM_PATH=nowhere) == []
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "librocfft.so.0").touch()
    assert offered(ROCM_PATH=str(tmp_path)) == ["roctracer"]
    assert offered(ROCM_PATH=nowhere, LD_LIBRARY_PATH=f"/a:{tmp_path}/lib") == ["roctracer"]
    loader_cache.write_bytes(b"\0/usr/lib/libroctracer64.so.4\0/usr/lib/librocfft.so.01\0")
    assert offered(ROCM_PATH=nowhere) == ["rocfft"]


def test_their_functions_fail_and_say_so(run_script, tmp_path):
    source = """
        import ctypes, os
        os.dup2(1, 2)
        assert ctypes.CDLL("librocfft.so.0").rocfft_setup() != 0
        ctypes.CDLL("libroctracer64.so.4").roctracer_start()
    """
    lines = run_script(source, "mi300x", base={"ROCM_PATH": str(tmp_path)}).splitlines()
    assert [line.split()[1:3] for line in lines] == [
        ["rocfft_setup", "failed:"],
        ["roctracer_start", "failed:"],
    ]
