"""The flags, names and test ids of 0.1.0 are still there. Later ones may join them."""

from pathlib import Path

import pytest

from vramlab.targets.registry import resolve

RELEASE = Path(__file__).parent / "0.1.0"

SELECTION = "--vendor= --virtual --hardware --target= --matrix= --only= --require="
# A flag that takes a value ends in "=".
FLAGS = {
    "compare": "--json",
    "doctor": "--help",
    "exec": "--machine= --devices= --memory= --platform= --check",
    "explain": "--json",
    "plan": f"{SELECTION} --github --runners= --out=",
    "replay": "--target= --machine= --json",
    "report": "--out=",
    "repro": "--out= --time-limit= --allow-shared --vendor-dumps",
    "run": f"{SELECTION} --test= -k= -n= --strict --known-failures= --allow-shared --duration= "
    "--seed= --shard= --out=",
    "watch": "--out=",
}
MACHINES = ["h100", "rtx3060", "rtx5090", "mi300x", "rx7900xtx", "rx9070xt"]
AXES = {
    "vendor": ["cuda", "rocm"],
    "devices": [1, 2, 4, 8],
    "platform": ["linux", "wsl", "windows"],
    "current_device": ["owner", "other"],
    "pinned": ["on", "off"],
    "async": ["on", "off"],
}


def lines(name):
    return (RELEASE / name).read_text("utf-8").splitlines()


@pytest.mark.parametrize("command", FLAGS)
def test_every_flag_is_accepted_with_or_without_a_value_as_before(vramlab, command):
    """The whole line is parsed before --help answers, so a hidden alias would pass too."""
    flags = FLAGS[command].split()

    def is_accepted(flag):
        name = flag.removesuffix("=")
        alone = vramlab(command, "--help", name).status == 0
        return (
            alone if name == flag else not alone and not vramlab(command, "--help", name, 1).status
        )

    assert [flag for flag in flags if not is_accepted(flag)] == []
    assert not is_accepted("--never-offered")


def test_every_target_and_fault_resolves():
    """Released packs call `resolve(name).open(vendor)`."""
    assert all(callable(resolve(name).open) for name in lines("targets.txt"))
    assert callable(resolve("pluggable:libmine.so:my_alloc:my_free").open)


@pytest.mark.parametrize(
    ("matrix", "depth"),
    [("quick", "quick"), ("full", "full"), ("soak", "soak"), ("everything", "quick")],
)
def test_every_matrix_has_its_name_and_depth(vramlab, matrix, depth):
    done = vramlab("plan", "--virtual", "--matrix", matrix, "--target", "reference")

    assert done.status == 0, done.output
    assert f"depth {depth}" in done.stdout


def test_every_machine_has_its_name(vramlab):
    done = vramlab("plan", "--target=driver", *(f"--only=machine={name}" for name in MACHINES))

    assert [name for name in MACHINES if name not in done.stdout] == [], done.output


def test_every_axis_takes_each_of_its_values(vramlab):
    settings = [f"--only={axis}={value}" for axis, values in AXES.items() for value in values]

    done = vramlab("plan", "--virtual", "--target=driver", *settings)

    assert done.status == 0, done.output


@pytest.mark.parametrize(
    ("vendor", "depth", "lists"),
    [
        ("cuda", "quick", ["quick"]),
        ("rocm", "full", ["full", "rocm"]),
        ("cuda", "soak", ["soak"]),
    ],
    ids=["quick", "full", "soak"],
)
def test_every_test_id_still_names_a_test(run, vendor, depth, lists):
    Path("matrix.yaml").write_text(
        f"depth: {depth}\n"
        "targets: [reference, driver, reference-offload]\n"
        f"axes: {{vendor: {vendor}, pinned: on, async: on, devices: 2}}\n"
        "include: {devices: 1, platform: wsl}\n"
    )
    # A Windows machine can run none of these cells, so it lists their cases as not run.
    windows = ["--machine", {"cuda": "rtx5090", "rocm": "rx9070xt"}[vendor], "--platform=windows"]

    cases = run("--hardware", "--matrix", "matrix.yaml", inside=windows).cases

    released = {test for name in lists for test in lines(f"test-ids/{name}.txt")}
    assert released - {case["test"] for case in cases} == set()
