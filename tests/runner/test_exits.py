"""How a test process ends is part of the verdict."""

import pytest

SEGFAULT = "import atexit; atexit.register(ctypes.string_at, 0)"
# These run after Python has finished, and after faulthandler has let go.
IN_C = "libc = ctypes.CDLL(None); libc['__cxa_atexit'](libc.{}, None, None)"
EXIT_1 = "import atexit; atexit.register(os._exit, 1)"
# The limit is shortened only now, since it is also the one for starting.
THREAD = """
    threading.Thread(target=threading.Event().wait, daemon=False).start()
    for plugin in request.config.pluginmanager.get_plugins():
        if isinstance(plugin, sys.modules["vramlab.runner.worker.collection"].Collector):
            vars(plugin.assignment)["start_up_limit_s"] = 0.2
"""


@pytest.mark.parametrize(
    ("deed", "options", "message"),
    [
        (SEGFAULT, "", "crashed: Segmentation fault, as it exited"),
        (IN_C.format("abort"), "", "crashed: the process ended with SIGABRT, as it exited"),
        (IN_C.format("abort"), "-n 2", "crashed: the process ended with SIGABRT, as it exited"),
        (EXIT_1, "-n 2", "crashed: the process ended with exit status 1, as it exited"),
        (THREAD, "", "hung: no exit within the limit of 0.2 s"),
    ],
    ids=["handler", "destructor", "destructor-in-a-lane", "status-in-a-lane", "thread"],
)
def test_a_death_at_exit_is_a_failed_case(project, deed, options, message):
    project.tests(f"def test_first(): pass\ndef test_passes(request): {deed}")
    project.run(f"vramlab run {project.one_group} {options}", status=1)
    passed = {"test_first": "passed", "test_passes": "passed"}
    assert project.outcomes() == passed | {"shut-down": "failed"}
    assert project.cases()["shut-down"].message == message


def test_a_crash_as_the_targets_own_module_is_taken_apart_is_seen(project):
    module = """
        import ctypes
        class Handle:
            def __del__(self, crash=ctypes.CDLL(None).abort):
                crash()
        handle = Handle()
    """
    project.write("theirs/library.py", module)
    project.tests("def test_passes(): sys.path.append('theirs'); import library")
    project.run(f"vramlab run {project.one_group}", status=1)
    assert project.outcomes() == {"test_passes": "passed", "shut-down": "failed"}


@pytest.mark.parametrize(("deed", "status"), [("pass", 0), (EXIT_1, 1)])
def test_a_known_failure_does_not_cover_for_a_wrong_exit_status(project, deed, status):
    project.tests(f"def test_known():\n    {deed}\n    raise RuntimeError")
    project.write("k.yaml", "known_failures: [{target: driver, test: test_known, reason: known}]")
    project.run(f"vramlab run {project.one_group} --known-failures k.yaml", status=status)
    assert ("shut-down" in project.outcomes()) == bool(status)
