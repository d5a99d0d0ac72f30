"""Whatever happens to a worker or to the runner, finished cases are kept and nothing is left."""

import os
import select
import signal

import pytest

from vramlab.runner.worker.assignment import EventReader


def test_a_crash_or_a_hang_fails_that_case_and_the_run_goes_on(project):
    project.tests("ctypes.string_at(0)", "test_crashes_on_import.py")
    project.tests("import absent_module", "test_does_not_import.py")
    project.tests("""
        def test_before(case_details):
            case_details["pid"] = os.getpid()
        def test_retires(worker):
            worker.retire()
        def test_fresh(case_details):
            case_details["pid"] = os.getpid()
        def test_segfault():
            ctypes.string_at(0)
        @pytest.mark.time_limit(0.2)
        def test_hangs_with_the_gil():
            ctypes.PyDLL(None).pause()
        @pytest.mark.isolated
        def test_alone(case_details):
            case_details["pid"] = os.getpid()
        def test_after(case_details):
            case_details["pid"] = os.getpid()
    """)
    project.run(f"vramlab run {project.one_group}", status=1)
    cases = project.cases()
    assert {name: case.message for name, case in cases.items() if case.outcome != "passed"} == {
        "test_crashes_on_import.py": "crashed: Segmentation fault",
        "test_does_not_import.py": "ModuleNotFoundError: No module named 'absent_module'",
        "test_segfault": "crashed: Segmentation fault",
        "test_hangs_with_the_gil": "hung: no result within the limit of 0.2 s",
    }
    assert "in test_hangs_with_the_gil" in cases["test_hangs_with_the_gil"].traceback
    assert len({case.details["pid"] for case in cases.values() if "pid" in case.details}) == 4
    assert project.results().complete


def test_spare_workers_run_cases_side_by_side_and_survive_a_crash_too(project):
    os.mkfifo(project.root / "meeting")
    project.tests("""
        @pytest.mark.time_limit(30)
        @pytest.mark.parametrize("mode", "rw")
        def test_meets_the_other(mode):
            open("meeting", mode).close()
        def test_exits():
            os._exit(0)
        def test_retires(worker):
            worker.retire()
        @pytest.mark.parametrize("number", range(4))
        def test_after(number):
            pass
    """)
    project.run(f"vramlab run {project.one_group} -n 2", status=1)
    outcomes = project.outcomes()
    assert outcomes.pop("test_exits") == "failed"
    assert list(outcomes.values()) == ["passed"] * 7


@pytest.mark.parametrize("order", [1, -1])
def test_a_halt_in_one_lane_ends_the_others(project, order):
    tests = ["def test_fails(): raise RuntimeError", "def test_endless(): threading.Event().wait()"]
    project.tests("\n".join(tests[::order]))
    project.run(f"vramlab run {project.one_group} -n 2 -- -x", status=1)
    assert project.outcomes() == {"test_fails": "failed"}


def test_maxfail_counts_the_whole_groups_failures(project):
    project.tests("""
        @pytest.mark.parametrize("number", range(8))
        def test_early_ones_fail(number):
            assert number >= 3
    """)
    project.run(f"vramlab run {project.one_group} -n 2 -- --maxfail=3", status=1)
    assert list(project.outcomes().values()) == ["failed"] * 3


def test_xdist_is_refused_in_favour_of_the_runners_own_workers(project):
    command = f"vramlab run {project.one_group} -- -p xdist.plugin -n 2"
    assert "give -n to vramlab run" in project.run(command, status=2)


def test_the_lane_that_lists_the_cases_is_read_first(tmp_path):
    for lane in (*range(12, 0, -2), 0, *range(1, 12, 2)):
        (tmp_path / f"{lane}.events").write_text(f'{{"event": {lane}}}\n')
    assert EventReader(tmp_path).new_events()[0] == ("0", {"event": 0})


def test_groups_that_share_a_starter_each_get_their_own_machine(project):
    project.tests("""
        import psutil
        from vramlab import gpu
        from vramlab.gpu import host
        def test_machine(cell, case_details):
            case_details["found"] = [gpu.load(cell.vendor).device_count(), host.platform()]
            case_details["inherited"] = os.environ.get("LEFT_BEHIND")
            os.environ["LEFT_BEHIND"] = "by another group"
            case_details["starter"] = psutil.Process().parent().ppid()
    """)
    early_call = (
        "getattr(ctypes.CDLL(None), 'cuDriverGetVersion', id)(ctypes.pointer(ctypes.c_int()))"
    )
    project.write("site/sitecustomize.py", f"import ctypes; {early_call}")
    project.environment["PYTHONPATH"] = str(project.root / "site")
    project.run("vramlab run --virtual --target driver -n 1", status=0)
    cases = project.results().cases
    assert (len(cases), len({case.details.pop("starter") for case in cases})) == (8, 2)
    for case in cases:
        wanted = [case.cell["devices"], case.cell["platform"]]
        assert case.details == {"found": wanted, "inherited": None}


def test_a_case_that_kills_the_starter_fails_alone(project):
    project.tests("""
        import psutil
        def test_kills():
            psutil.Process().parent().parent().kill()
            threading.Event().wait()
        def test_after():
            pass
    """)
    project.run(f"vramlab run {project.one_group}", status=1)
    assert project.outcomes() == {"test_kills": "failed", "test_after": "passed"}


def test_a_failure_is_printed_while_the_run_goes_on(project):
    os.mkfifo(project.root / "release")
    project.tests("""
        @pytest.mark.parametrize("number", range(2))
        def test_fails(number):
            raise Violation("[red]a rule", "this", "that")
        def test_waits():
            open("release").close()
    """)
    with project.start(f"vramlab run {project.one_group}") as runner:
        _, first, message, rerun, second = (runner.stdout.readline() for _ in range(5))
        (project.root / "release").write_text("")
        runner.communicate(timeout=60)
    assert first.startswith("FAILED driver: test_tiny.py::test_fails[0] (cuda, rtx5090, 2 GPUs")
    assert "[red]a rule: expected this, observed that" in message
    assert " run --virtual --vendor cuda --target driver" in rerun
    assert second.startswith("FAILED driver: test_tiny.py::test_fails[1]")
    assert project.outcomes()["test_waits"] == "passed"


def test_a_factory_that_hangs_while_starting_fails_once(project):
    project.tests("def test_never(): pass")
    project.write("mine.py", "import threading\ndef make(setup): threading.Event().wait()")
    project.write("m.yaml", "{targets: 'mine:make', start_up_limit: 1s, axes: {devices: 1}}")
    project.run("vramlab run --virtual --vendor rocm --matrix m.yaml", status=1)
    [case] = project.results().cases
    assert (case.test, case.outcome) == ("start-up", "failed")
    assert "in make" in case.traceback


def test_a_factory_that_raises_fails_once_unless_it_declines_the_vendor(project):
    project.tests("def test_opens(cell, target_spec): target_spec.open(cell.vendor)")
    factory = """
        from vramlab.outcomes import Unsupported
        def make(setup):
            raise Unsupported("CUDA only") if setup.vendor == "rocm" else RuntimeError("no luck")
    """
    project.write("mine.py", factory)
    command = "vramlab run --virtual --target mine:make --only devices=1 --only platform=wsl"
    project.run(command, status=1)
    assert "mine.py:4: in make" in project.results().cases[0].traceback
    assert [(case.outcome, case.message) for case in project.results().cases] == [
        ("failed", "RuntimeError: no luck"),
        ("unsupported", "CUDA only"),
    ]


def test_a_mistyped_factory_is_a_usage_error(project):
    project.write("mine.py", "def make(setup): ...")
    command = "vramlab run " + project.one_group.replace("driver", "mine:mkae")
    assert "did you mean 'make'?" in project.run(command, status=2)


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGKILL", -9)])
def test_a_stopped_run_keeps_its_cases_and_leaves_no_worker(project, name, status):
    os.mkfifo(project.root / "arrived")
    project.tests("""
        def test_first():
            pass
        def test_second():
            with open("arrived", "w") as arrived:
                arrived.write(str(os.getpid()))
            ctypes.PyDLL(None).pause()
    """)
    with project.start(f"vramlab run {project.one_group}") as runner:
        worker_end = os.pidfd_open(int((project.root / "arrived").read_text()))
        while not project.results().cases:
            assert runner.poll() is None
        runner.send_signal(getattr(signal, name))
        assert runner.wait(60) == status
    assert select.select([worker_end], [], [], 60)[0]
    os.close(worker_end)
    run = project.results()
    assert project.outcomes() == {"test_first": "passed"}
    assert not run.complete
    assert len(run.plan.groups[0].case_ids) == 2


def test_a_disk_that_fills_keeps_the_cases_written_so_far(project):
    resource = pytest.importorskip("resource")
    project.tests("""
        @pytest.mark.parametrize("number", range(20))
        def test_many(number, case_details):
            case_details["padding"] = "x" * 1000
    """)

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    project.run(f"vramlab run {project.one_group}", status=3, preexec_fn=limit_files)
    run = project.results()
    assert 0 < len(run.cases) < 20
    assert not run.complete
    assert {case.outcome for case in run.cases} == {"passed"}
