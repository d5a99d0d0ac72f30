"""Programs written against 0.1.0's classes, protocols and pytest plugin keep working."""

import inspect
import runpy
from pathlib import Path
from xml.etree import ElementTree

import pytest

import vramlab
import vramlab.targets
import vramlab.targets.registry

RELEASE = Path(__file__).parent / "0.1.0"
RELEASED = runpy.run_path(str(RELEASE / "programs" / "signatures.py"))
SUITE_OPTIONS = [
    *("--target", "--vendor", "--virtual", "--hardware", "--machine", "--devices", "--platform"),
    *("--depth", "--duration", "--seed", "--allow-shared", "--known-failures"),
    "--no-known-failures",
]


def methods(cls):
    return [name for name, member in vars(cls).items() if inspect.isfunction(member)]


def parameters(function):
    return inspect.signature(function).parameters


def assert_takes_every_call(new_function, old_function):
    old, new = parameters(old_function), parameters(new_function)
    for place, (name, was) in enumerate(old.items()):
        assert new[name].kind in (was.kind, was.POSITIONAL_OR_KEYWORD), name
        assert was.kind is was.KEYWORD_ONLY or list(new).index(name) == place, name
        assert was.default in (was.empty, new[name].default), name
    added = [new[name] for name in new.keys() - old.keys()]
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    assert [p.name for p in added if p.default is p.empty and p.kind not in variadic] == []


@pytest.mark.parametrize("method", methods(RELEASED["Allocator"]))
def test_the_allocator_takes_every_call_that_it_took(method):
    old = getattr(RELEASED["Allocator"], method)
    assert_takes_every_call(getattr(vramlab.Allocator, method), old)


def test_a_setup_is_made_and_a_target_resolved_as_before():
    assert_takes_every_call(vramlab.targets.Setup, RELEASED["Setup"])
    assert_takes_every_call(vramlab.targets.registry.resolve, RELEASED["resolve"])


@pytest.mark.parametrize("name", ["AllocatorTarget", "OffloaderTarget", "OffloadedModel"])
def test_a_protocol_asks_for_no_more_and_no_less(name):
    """Users implement these, so even an optional addition would break them."""

    def demands(cls):
        public = [method for method in methods(cls) if not method.startswith("_")]
        return {m: [(p.name, p.kind) for p in parameters(getattr(cls, m)).values()] for m in public}

    assert demands(getattr(vramlab.targets, name)) == demands(RELEASED[name])


@pytest.fixture
def run_pytest(spawn):
    """Each test's outcome, with none of this repository's configuration."""

    def call(*arguments, settings=""):
        Path("pytest.ini").write_text(f"[pytest]\n{settings}")
        own = ["-c", "pytest.ini", "-p", "no:cacheprovider", "--junit-xml=junit.xml"]
        done = spawn("pytest", *own, *arguments)
        assert done.status in (0, 1), done.output
        return {
            case.get("name"): next((child.get("type", child.tag) for child in case), "passed")
            for case in ElementTree.parse("junit.xml").iter("testcase")
        }

    return call


@pytest.fixture
def suite():
    shipped = [Path(folder, "suite") for folder in vramlab.__path__]
    return next(filter(Path.is_dir, shipped), Path(__file__).parents[2] / "suite")


def test_a_users_tests_of_the_allocator_and_the_fixtures_pass(stored, run_pytest):
    stored("programs")
    options = ["--vramlab-machine=rx9070xt", "--vramlab-devices=4", "--vramlab-platform=windows"]

    outcomes = run_pytest("users_tests.py", *options)

    assert outcomes.pop("test_a_leak") == "failure"
    assert outcomes == dict.fromkeys(
        [
            "test_the_machine",
            "test_blocks_and_their_figures",
            "test_running_out_of_memory",
            "test_a_tolerated_leak",
            *(
                f"test_each_axis[{current}-{pinned}-{copies}]"
                for current in ("owner", "other")
                for pinned in ("pinned", "pageable")
                for copies in ("async", "blocking")
            ),
        ],
        "passed",
    )


def test_the_plugin_takes_its_settings_from_pytests_configuration(stored, run_pytest):
    stored("programs")
    settings = "vramlab_machine = rx9070xt\nvramlab_devices = 4\nvramlab_platform = windows\n"

    outcomes = run_pytest("users_tests.py::test_the_machine", settings=settings)

    assert outcomes == {"test_the_machine": "passed"}


def test_the_suite_has_its_options_under_plain_pytest(spawn, suite):
    done = spawn("pytest", suite, "--help")

    offered = {word.partition("=")[0] for word in done.stdout.split()}
    assert set(SUITE_OPTIONS) - offered == set(), done.output


def test_plain_pytest_runs_a_target_in_the_cell_asked_for(run_pytest, suite):
    outcomes = run_pytest(
        suite / "cases" / "test_cross_device_free.py",
        *("--target=fault:free-booked-on-current-device", "--virtual", "--vendor=cuda"),
        *("--machine=h100", "--devices=4", "--platform=wsl", "--depth=full", "--duration=1s"),
        *("--seed=3", "--allow-shared", "-k", "three_blocks and h100 and 4gpu and wsl"),
        f"--known-failures={RELEASE / 'files' / 'known-failures.yaml'}",
    )

    assert sorted(outcomes.values()) == ["passed", "pytest.xfail"]


def test_a_users_targets_are_tested_through_every_optional_member(
    stored, run_pytest, suite, monkeypatch
):
    """A member that the suite no longer found would make its test unsupported."""
    stored("programs")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=":")
    Path("mine-1.0.dist-info").mkdir()
    Path("mine-1.0.dist-info", "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    entry_points = "[vramlab.targets]\nmine = users_targets:Allocator\n"
    Path("mine-1.0.dist-info", "entry_points.txt").write_text(entry_points)
    tests = {
        "conformance/test_blocks.py": "test_a_double_free_is_refused",
        "conformance/test_books.py": "test_reserved_bytes_agree_with_the_driver",
        "conformance/test_devices.py": "test_a_free_is_booked_on_its_owner",
        "conformance/test_streams.py": "test_a_recorded_stream_delays_reuse",
        "oom/test_budget.py": "test_a_budget_is_held",
        "offload/test_weights.py": "test_every_layer_finds_its_weight",
    }

    outcomes = run_pytest(
        *(f"{suite / file}::{test}" for file, test in tests.items()),
        *("--target=mine", "--target=users_targets:offloader", "--virtual", "--vendor=cuda"),
    )

    # That offloader never pins, so a pass with pinning on would be an empty one.
    pinning = {name for name in outcomes if "-pinned-" in name}
    assert {outcomes[name] for name in pinning} == {"pytest.skip"}
    seen = {(name.partition("[")[0], outcomes[name]) for name in outcomes.keys() - pinning}
    assert seen == {(test, "passed") for test in tests.values()}
