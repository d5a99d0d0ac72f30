from pathlib import Path

import pytest

from vramlab import gpu
from vramlab.gpu import host, libraries


def place(folder, name):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).touch()
    return str(folder / name)


@pytest.mark.parametrize(
    ("windows", "folder", "name"),
    [(True, "bin", "amdhip64_7.dll"), (False, "lib", "libamdhip64.so.7")],
)
def test_torchs_runtime_is_tried_first_and_the_installed_one_last(
    tmp_path, monkeypatch, windows, folder, name
):
    place(tmp_path / "site" / "torch", "__init__.py")
    bundled = place(tmp_path / "site" / "torch" / "lib", name)
    installed = place(tmp_path / "rocm" / folder, name)
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "rocm"))

    tried = list(libraries.candidates("rocm", windows=windows))

    assert tried.index(bundled) < tried.index(name) < tried.index(installed)


def test_rocms_wheels_are_searched_without_torch(tmp_path, monkeypatch):
    runtime = place(tmp_path / "_rocm_sdk_core" / "lib", "libamdhip64.so.7")
    monkeypatch.syspath_prepend(tmp_path)
    assert runtime in libraries.candidates("rocm", windows=False)


def test_windows_finds_cuda_by_the_systems_own_search():
    assert list(libraries.candidates("cuda", windows=True)) == ["nvcuda.dll"]


def test_a_loaded_copy_wins_over_the_search(run_script, tmp_path):
    broken = Path(place(tmp_path / "torch" / "lib", "libamdhip64.so.7"))
    place(tmp_path / "torch", "__init__.py")
    script = "from vramlab import gpu; print(gpu.load('rocm').path)"
    path = run_script(script, "mi300x", variables={"PYTHONPATH": str(tmp_path)})
    assert "virtual/lib" in path
    assert str(broken) not in path


def test_a_driver_that_sees_no_gpu_says_which_library_it_is(run_script):
    script = """
    import pytest
    from vramlab import gpu
    with pytest.raises(gpu.DriverUnavailable, match="libcuda.so.1"):
        gpu.load("cuda")
    """
    run_script(script, variables={"CUDA_VISIBLE_DEVICES": ""})


def test_an_unknown_vendor_or_platform_is_named(monkeypatch):
    with pytest.raises(ValueError, match="'intel'"):
        gpu.load("intel")
    monkeypatch.setenv("VRAMLAB_PLATFORM", "macos")
    with pytest.raises(ValueError, match="'macos'"):
        host.platform()
