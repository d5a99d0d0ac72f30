"""Finding and launching a runtime, on libraries that have only its outline.

tests/real_hip has the same with AMD's own.
"""

import shutil
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from vramlab.cli import build_app
from vramlab.errors import CannotRunError, UsageError
from vramlab.runner.plan.inherited import distorting
from vramlab.runner.plan.listing import doctor_lines
from vramlab.runner.plan.planning import Request, make_plan
from vramlab.virtual import launch
from vramlab.virtual.machines import load_machine
from vramlab.virtual.real_hip.finding import find_library
from vramlab.virtual.real_hip.opening import open_runtime

MACHINE = load_machine("mi300x")
OUTLINE = """
#include <dlfcn.h>
int hipInit(int flags) { return START; }
int hipRuntimeGetVersion(int* version) { *version = 60342134; return 0; }
int hipMalloc() { return 0; }
int hipMemset() { return 0; }
int hipFree() { return 0; }
const char* hipGetErrorName() { return "hipErrorNoDevice"; }
"""


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a cache"))
    monkeypatch.delenv(launch.QUEUES_VARIABLE, raising=False)


def library(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-shared", "-fPIC", f"-Wl,--no-as-needed,-soname,{path.name}", "-o", path]
    subprocess.run([*command, *flags, "-xc", "-"], input=source, text=True, check=True)
    return path


def runtime(folder, *flags, start="0"):
    return library(folder / "libamdhip64.so.6", OUTLINE, f"-DSTART={start}", *flags)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return runtime(tmp_path_factory.mktemp("plain") / "lib")


@pytest.mark.parametrize(
    "folder",
    [
        ".",
        "lib",
        "lib64",
        "usr/lib/x86_64-linux-gnu",
        "opt/rocm-6.3.3/lib",
        "lib/python3.12/site-packages/_rocm_sdk_core/lib",
        "torch/lib",
    ],
)
def test_a_prefix_gives_its_one_runtime_under_all_its_names(tmp_path, monkeypatch, plain, folder):
    folder = (tmp_path / "my [rocm]" / folder).resolve()
    folder.mkdir(parents=True)
    shutil.copy(plain, folder / "libamdhip64.so.6.3.42134-9a63ab0")
    shutil.copy(plain, folder / "libamdhip64.so")
    (folder / "libamdhip64.so.6").symlink_to("libamdhip64.so.6.3.42134-9a63ab0")
    (folder / "libamdhip64.so.6.debug").write_text("symbols")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    words = ("~/my [rocm]", "my [rocm]/", str(folder / "libamdhip64.so.6"))
    assert set(map(find_library, words)) == {folder / "libamdhip64.so.6.3.42134-9a63ab0"}


def test_a_path_that_names_no_one_runtime_is_refused(tmp_path, plain):
    (tmp_path / "two/lib").mkdir(parents=True)
    shutil.copy(plain, tmp_path / "two/lib")
    (tmp_path / "two/lib/libamdhip64.so.7").write_text("another")
    (tmp_path / "cut.so").write_bytes(plain.read_bytes()[:2000])
    problems = {
        "": "is empty",
        tmp_path / "absent": "No such file",
        tmp_path: "there is no libamdhip64",
        tmp_path / "two": r"several runtimes; name one: .*so\.6, .*so\.7",
        tmp_path / "two/lib/libamdhip64.so.7": "not a HIP runtime",
        tmp_path / "cut.so": "not a library",
        library(tmp_path / "other.so", "int other;"): "not a HIP runtime",
        launch.library_dir("rocm").parent: "vramlab's virtual HIP",
        **dict.fromkeys(launch.library_dir("rocm").glob("libamdhip64*"), "vramlab's virtual HIP"),
    }
    for path, problem in problems.items():
        with pytest.raises(UsageError, match=problem):
            open_runtime(str(path), [MACHINE])


def test_a_runtime_that_cannot_load_names_all_that_it_lacks(tmp_path):
    versions = tmp_path / "versions"
    versions.write_text("GLIBC_2.99 { later; }; GLIBC_2.100 { latest; };")
    source = "int later() { return 0; } int latest() { return 0; }"
    newer_glibc = library(tmp_path / "libm.so.6", source, f"-Wl,--version-script={versions}")
    gone = library(tmp_path / "elsewhere/libgone.so.1", "int gone;")
    start = '({ int later(), latest(); later() + latest() + !dlopen("libamd_comgr.so.93", 1); })'
    with pytest.raises(CannotRunError) as refusal:
        open_runtime(str(runtime(tmp_path, newer_glibc, gone, start=start)), [MACHINE])
    for lack in ("libgone.so.1", "libamd_comgr.so.93", "libm.so.6, with GLIBC_2.100"):
        assert lack in str(refusal.value)


@pytest.mark.parametrize(
    ("start", "problem"), [("100", "hipInit gave hipErrorNoDevice"), ("*(int*)8", "signal 11")]
)
def test_a_runtime_that_does_not_start_is_one_error(tmp_path, start, problem):
    with pytest.raises(CannotRunError, match=f"does not start on the virtual mi300x .*{problem}"):
        open_runtime(str(runtime(tmp_path, start=start)), [MACHINE])


def test_children_get_the_runtime_and_no_other_library_of_its_folder(tmp_path):
    folder = tmp_path / "a prefix/lib"
    own = library(folder / "own/libown.so.1", "int own;")
    library(folder / "libamd_comgr.so.93", "int comgr;", own, "-Wl,-rpath,$ORIGIN/own")
    beside = library(folder / "libbeside.so.1", "int beside;")
    hip = runtime(
        folder, "-lm", beside, "-Wl,-rpath,$ORIGIN", start='!dlopen("libamd_comgr.so.93", 1)'
    )
    for name in ("libc.so.6", "libm.so.6", "libstdc++.so.6", "libhsa-runtime64.so.1"):
        library(
            folder / name,
            "__attribute__((constructor)) void f() { __builtin_trap(); }",
            "-nostdlib",
        )
    opened = open_runtime(str(hip), [MACHINE])
    script = """if True:
        import ctypes, os
        names = ["libamdhip64.so", "libamdhip64.so.6", "libamdhip64.so.7"]
        for name in [*names, os.environ["ROCM_PATH"] + "/lib/libamdhip64.so"]:
            assert ctypes.CDLL(name).hipInit(0) == 0
        ctypes.CDLL(os.environ["ROCM_PATH"] + "/lib/libamd_smi.so").amdsmi_init
        print(*{line.split(None, 5)[5] for line in open("/proc/self/maps") if "amdhip" in line})
    """
    environment = launch.environment(MACHINE, hip_runtime=opened)
    command = ["sh", "-c", '"$@"; exit', "sh", sys.executable, "-c", script]
    loaded = subprocess.check_output(command, env=environment, text=True)
    assert (opened.version, loaded.strip()) == ("6.3.42134", str(hip))


def test_leaving_the_runtime_restores_the_environment(plain):
    base, opened = {"LD_LIBRARY_PATH": "/mine"}, open_runtime(str(plain), [MACHINE])
    real = launch.environment(MACHINE, base=base, hip_runtime=opened)
    assert launch.environment(MACHINE, base=real) == launch.environment(MACHINE, base=base)


def test_each_stream_gets_a_queue_unless_the_machine_or_the_user_says_otherwise(plain):
    opened, name = open_runtime(str(plain), [MACHINE]), launch.QUEUES_VARIABLE
    shared = MACHINE.model_copy(update={"hardware_queues": 4})
    ours = launch.environment(MACHINE, base={}, hip_runtime=opened)
    users = launch.environment(shared, base={name: "2"}, hip_runtime=opened)
    assert (ours[name], distorting(ours)) == ("1024", [])
    assert (users[name], distorting(users)) == ("2", [name])
    assert launch.environment(shared, base=ours, hip_runtime=opened)[name] == "4"


def test_a_plan_keeps_to_rocm_on_linux_and_says_so(plain):
    plan = make_plan(Request.from_options("quick", False, False, None, None, None, str(plain)))
    cells = [placement.group.environment for placement in plan.placements]
    assert {(cell.vendor, cell.platform) for cell in cells} == {("rocm", "linux")}
    assert "does not model windows or wsl" in plan.notes[-1]
    assert "virtual GPUs, under AMD's real HIP 6.3.42134" in next(plan.where())


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("run --hardware", "--hardware cannot be combined with --hip-runtime"),
        ("run --vendor cuda", "for the vendor rocm"),
        ("run --only machine=h100", "needs a rocm machine"),
        ("run --only platform=windows", "does not model windows"),
        ("plan --github", "--github plans for others"),
        ("exec --machine h100 true", "needs a rocm machine"),
        ("exec --machine mi300x --platform wsl true", "does not model wsl"),
    ],
)
def test_what_real_hip_cannot_do_is_refused(tmp_path, monkeypatch, plain, words, problem):
    monkeypatch.chdir(tmp_path)
    command, *options = words.split()
    done = CliRunner().invoke(build_app(), [command, "--hip-runtime", str(plain), *options])
    assert isinstance(done.exception, UsageError)
    assert problem in str(done.exception)
    assert not list(tmp_path.iterdir())


def test_doctor_lists_each_runtime_with_its_version_or_its_lack(tmp_path, monkeypatch, plain):
    monkeypatch.setenv("ROCM_PATH", str(plain.parents[1]))
    fetched = runtime(
        tmp_path / "a cache/vramlab/hip/sid/lib", start='!dlopen("libamd_comgr.so.93", 1)'
    )
    lines = doctor_lines()
    assert f"  6.3.42134 at {plain}" in lines
    assert (
        f"  {fetched} cannot load here: it needs libamd_comgr.so.93, which was not found" in lines
    )
