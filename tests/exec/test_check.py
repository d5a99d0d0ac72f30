import shlex
import signal
import sys
from pathlib import Path

import pytest

PROGRAM = Path(__file__).with_name("programs") / "raw_driver.py"
MACHINES = {"cuda": "rtx3060", "rocm": "rx9070xt"}


def site(comment):
    lines = PROGRAM.read_text().splitlines()
    number = next(n for n, line in enumerate(lines, 1) if line.endswith(f"# {comment}"))
    return f"{PROGRAM}:{number}"


def check(vramlab_exec, vendor, *runs, then="true"):
    """Each run is a grandchild, below a shell that ignores how it ended."""
    commands = [shlex.join([sys.executable, str(PROGRAM), vendor, *run.split()]) for run in runs]
    script = "; ".join([*commands, then])
    return vramlab_exec("--machine", MACHINES[vendor], "--check", "--", "sh", "-c", script)


@pytest.mark.parametrize("vendor", MACHINES)
def test_a_race_fails_with_both_lines_however_its_process_ends(vramlab_exec, vendor):
    done = check(vramlab_exec, vendor, "racy return", "racy _exit", "racy killed")
    races = [line for line in done.stderr.splitlines() if line.startswith("  race:")]
    assert (done.returncode, len(races)) == (1, 3), done.stderr
    for race in races:
        assert f"({site('first write')})" in race
        assert f"({site('second write')})" in race
    assert done.stderr.count("no memory figures: it was killed") == 1
    assert done.stderr.endswith("3 findings in 3 processes\n")


@pytest.mark.parametrize("vendor", MACHINES)
def test_memory_held_at_exit_is_reported_and_does_not_fail(vramlab_exec, vendor):
    done = check(vramlab_exec, vendor, "ordered return")
    assert done.returncode == 0, done.stderr
    assert "device 0: peak 4 MiB, 4 MiB held at exit" in done.stderr
    assert f"4 MiB allocated at {site('allocation')}\n" in done.stderr
    assert done.stderr.endswith("not a finding\nno findings in 1 process\n")


def test_the_commands_own_failure_is_kept(vramlab_exec):
    assert check(vramlab_exec, "cuda", "racy return", then="exit 5").returncode == 5


@pytest.mark.parametrize("vendor", MACHINES)
def test_just_the_lines_with_mistakes_are_reported(vramlab_exec, marked_and_reported, vendor):
    program = PROGRAM.with_name("habits.py")
    options = "--machine", MACHINES[vendor], "--devices", 3, "--check"
    done = vramlab_exec(*options, "--", sys.executable, program, vendor)
    marked, reported = marked_and_reported(program, done.stderr)
    assert (done.returncode, done.stdout, reported) == (1, "done\n", marked), done.stderr


def test_a_note_leaves_the_exit_status_alone(vramlab_exec):
    source = "import ctypes; ctypes.CDLL('libcudart.so.13').cudaFree(8)"
    done = vramlab_exec("--machine", "h100", "--check", "--", sys.executable, "-c", source)
    assert done.returncode == 0
    assert "  note: refused-call: cudaFree (<string>:1) failed with error 1" in done.stderr


@pytest.mark.parametrize("handler", ["pass", "faulthandler.enable()", "enable_and_disable()"])
def test_a_real_crash_beside_a_pending_copy_is_still_one(vramlab_exec, handler):
    source = f"""if True:
        import ctypes, faulthandler, mmap
        enable_and_disable = lambda: (faulthandler.enable(), faulthandler.disable())
        cuda, host, device = ctypes.CDLL("libcudart.so.13"), ctypes.c_void_p(), ctypes.c_void_p()
        assert cuda.cudaMalloc(ctypes.byref(device), 8) == 0
        assert cuda.cudaMallocHost(ctypes.byref(host), 8) == 0
        assert cuda.cudaMemcpyAsync(host, device, 8, 4, None) == 0
        {handler}
        mmap.mmap(-1, 8, prot=0)[0]
    """
    done = vramlab_exec("--machine", "h100", "--check", "--", sys.executable, "-c", source)
    assert done.returncode == 128 + signal.SIGSEGV
    assert ("Fatal Python error" in done.stderr) == (handler == "faulthandler.enable()")


def test_a_c_programs_use_after_free_is_found(vramlab_exec, build):
    done = vramlab_exec("--machine", "h100", "--check", "--", build("use_after_free.c"))
    assert done.returncode == 1
    assert "use-after-free: memset" in done.stderr
    assert "(use_after_free+0x" in done.stderr


def test_an_interrupt_that_arrives_in_a_driver_call_reaches_the_caller(vramlab_exec):
    source = """if True:
        import ctypes, functools, operator, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        cuda, block = ctypes.CDLL("libcudart.so.13"), ctypes.c_void_p()
        interrupt = functools.partial(ctypes.CDLL(None)["raise"], signal.SIGINT)
        allocate = functools.partial(cuda.cudaMalloc, ctypes.byref(block), 8)
        try:
            list(map(operator.call, (interrupt, allocate)))  # no bytecode runs between the two
            len("")
        except KeyboardInterrupt:
            print("interrupted", bool(block))
    """
    done = vramlab_exec("--machine", "h100", "--check", "--", sys.executable, "-c", source)
    assert done.stdout == "interrupted True\n", done.stderr


def test_a_line_is_named_in_any_script_and_with_signals_blocked(vramlab_exec):
    source = """if True:
        import ctypes, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        call = "ctypes.CDLL('libcudart.so.13').cudaMalloc(ctypes.byref(ctypes.c_void_p()), 8)"
        exec(compile(call, "é中😀.py", "exec"))
    """
    done = vramlab_exec("--machine", "h100", "--check", "--", sys.executable, "-c", source)
    assert "allocated at é中😀.py:1\n" in done.stderr
