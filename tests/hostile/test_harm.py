"""What a run takes of the host and of other people's cards."""

import textwrap
from types import SimpleNamespace

import psutil
import pytest

from vramlab.gpu import host_memory
from vramlab.sizes import GiB, MiB

FILLING = ("--target", "reference", "--test", "test_a_refusal_spares_live_blocks")
PIN_LIMIT = (
    "--target",
    "reference-offload",
    "--target",
    "driver",
    "-k",
    "pinned_limit or failed_pin",
)

# It takes from the driver what it is asked for, and notes every time that the card has spilled.
TELLTALE = """
    from pathlib import Path
    from vramlab.targets.adapters.driver.allocators import PlainDriver
    from vramlab.virtual.control import Control

    class Telltale(PlainDriver):
        control = None

        def allocate(self, size_bytes, device, stream):
            address = super().allocate(size_bytes, device, stream)
            Telltale.control = Telltale.control or Control()
            if any(self.control.ledger().spilled_bytes):
                Path(__file__).with_name("spilled").touch()
            return address
"""


@pytest.fixture
def cgroup(tmp_path, monkeypatch):
    """Makes the files that Linux would show, on a machine with 64 GiB available."""
    monkeypatch.setenv("_VRAMLAB_CGROUP_ROOT", str(tmp_path))
    memory = SimpleNamespace(total=128 * GiB, available=64 * GiB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)

    def make(membership, folders):
        files = {"proc/self/cgroup": membership}
        for folder, figures in folders.items():
            files |= {f"sys/fs/cgroup/{folder}/memory.{n}": text for n, text in figures.items()}
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return make


V2 = {"max": 4 * GiB, "high": "max", "current": 2 * GiB, "stat": f"anon 1\ninactive_file {GiB}"}
V1 = {"limit_in_bytes": 4 * GiB, "usage_in_bytes": 2 * GiB, "stat": f"total_inactive_file {GiB}"}


@pytest.mark.parametrize(
    ("membership", "folders", "gibibytes"),
    [
        ("0::/a/b", {"a/b": V2}, 3),
        ("0::/a/b", {"a/b": V2 | {"max": "max"}, "a": V2}, 3),
        ("0::/a", {"a": V2 | {"high": 3 * GiB}}, 2),
        ("0::/a", {"a": V2 | {"max": "max"}}, 64),
        ("0::/", {".": V2}, 3),
        ("2:cpu:/x\n4:memory:/docker/1f\n0::/", {"memory": V1}, 3),
        ("4:memory:/a", {"memory/a": V1 | {"limit_in_bytes": 2**63}}, 64),
    ],
)
def test_available_memory_is_within_every_cgroup(cgroup, membership, folders, gibibytes):
    cgroup(membership, folders)
    assert host_memory.available_bytes() == gibibytes * GiB


def test_the_pin_budget_is_the_least_of_its_limits(cgroup, monkeypatch):
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=16 * GiB))
    assert host_memory.pin_budget_bytes() == 40 * GiB
    monkeypatch.setenv("VRAMLAB_PLATFORM", "wsl")
    assert host_memory.pin_budget_bytes() == 32 * GiB
    monkeypatch.setenv("VRAMLAB_PIN_BUDGET", "1 TiB")
    assert host_memory.pin_budget_bytes() == 32 * GiB
    cgroup("0::/", {".": V2 | {"stat": "inactive_file 0"}})
    assert host_memory.pin_budget_bytes() == 9 * GiB
    monkeypatch.setenv("VRAMLAB_PIN_BUDGET", "100 MiB")
    assert host_memory.pin_budget_bytes() == 100 * MiB


def test_a_mistyped_pin_budget_is_named(run_suite, monkeypatch):
    monkeypatch.setenv("VRAMLAB_PIN_BUDGET", "plenty")
    run = run_suite("--virtual", *FILLING)
    assert (run.status, run.cases) == (2, [])
    assert "VRAMLAB_PIN_BUDGET: 'plenty' is not a size" in run.output


@pytest.mark.parametrize(("limit", "outcome"), [("256 MiB", "passed"), ("2 GiB", "not-run")])
def test_a_pinned_limit_beyond_the_budget_is_not_sought(rehearse, monkeypatch, limit, outcome):
    monkeypatch.setenv("VRAMLAB_PIN_BUDGET", "1 GiB")
    machine = f"base: rtx3060, pinned_limit: {limit}"
    run = rehearse(machine, *PIN_LIMIT, "--allow-shared", platform="wsl")
    assert {case["outcome"] for case in run.cases} == {outcome}, run.output
    assert all("pin budget of" in case["message"] for case in run.having("not-run"))


def test_a_model_beyond_the_budget_is_not_handed_over_for_pinning(rehearse, monkeypatch):
    monkeypatch.setenv("VRAMLAB_PIN_BUDGET", "4 MiB")
    run = rehearse("base: rtx3060", "--target", "reference-offload", "-k", "finds_its_weight")
    outcomes = {(case["cell"]["pinned"], case["outcome"]) for case in run.cases}
    assert outcomes == {(True, "not-run"), (False, "passed")}


def test_the_reference_pins_within_the_budget(run_script):
    script = """
    from vramlab.targets.registry import resolve
    from vramlab.virtual.control import Control

    weights = [bytearray(4 << 20) for _ in range(8)]
    target = resolve("reference-offload").open("cuda")
    model = target.load(weights, device=0, budget_bytes=12 << 20, pinned=True, async_copies=True)
    model.run(0, lambda layer, address: None)
    assert 0 < Control().ledger().peak_pinned_bytes <= 10 << 20
    model.unload()
    """
    run_script(script, variables={"VRAMLAB_PIN_BUDGET": "10 MiB"})


@pytest.mark.parametrize("flags", [(), ("--risk-windows-crash",)], ids=["unasked", "asked"])
def test_a_card_under_wsl_is_overfilled_only_when_asked(rehearse, tmp_path, flags):
    (tmp_path / "telltale.py").write_text(textwrap.dedent(TELLTALE))
    selection = ("-k", "refusal_spares") if flags else ()
    arguments = "--target", "telltale:Telltale", "--allow-shared", *flags, *selection
    run = rehearse("base: rtx3060, memory: 3 GiB", *arguments, platform="wsl")
    assert not run.having("failed"), run.output
    assert (tmp_path / "spilled").exists() == bool(flags)
    refused = [case for case in run.having("not-run") if "--risk-windows-crash" in case["message"]]
    assert bool(refused) == bool(run.having("passed")) != bool(flags)


def test_a_card_whose_user_smi_hides_is_not_filled(rehearse):
    [case] = rehearse("hidden-neighbour", *FILLING).cases
    assert case["outcome"] == "not-run"
    assert "--allow-shared" in case["message"]
