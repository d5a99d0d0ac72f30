from pathlib import Path

import pytest

from vramlab.axes import Cell
from vramlab.errors import CannotRunError, UsageError
from vramlab.results.model import Card, Gpus
from vramlab.runner.execute.options import parse_shard
from vramlab.runner.plan import planning
from vramlab.runner.plan.durations import parse_duration
from vramlab.runner.plan.known_failures import KnownFailures
from vramlab.runner.plan.settings import parse_settings
from vramlab.runner.schemas import schemas
from vramlab.targets import registry


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plan(*only, matrix="quick", targets=None, hardware=False):
    if ":" in matrix:
        Path("m.yaml").write_text(matrix)
        matrix = "m.yaml"
    request = planning.Request.from_options(matrix, not hardware, hardware, [], targets, list(only))
    return planning.make_plan(request)


def values(plan, *axes, runnable=True):
    return {
        " ".join(str({"target": p.group.target, **cell.axes()}[axis]) for axis in axes)
        for p in plan.placements
        for cell in p.group.cells
        if (p.refusal is None) == runnable
    }


@pytest.mark.parametrize("vendor", ["cuda", "rocm"])
def test_quick_has_every_value_on_each_vendor(vendor):
    quick = plan(f"vendor={vendor}")
    assert values(quick, "platform") == {"linux", "wsl", "windows"}
    assert values(quick, "devices", "current_device") == {"1 owner", "2 owner", "2 other"}
    assert len(values(quick, "pinned", "async")) == 4


def test_rocm_under_wsl_with_several_devices_is_unsupported():
    full = plan(matrix="full")
    assert values(full, "vendor", "platform", "devices", runnable=False) == {"rocm wsl 2"}
    assert values(full, "devices") == {"1", "2", "4", "8"}


def test_a_named_target_is_not_dropped_by_a_vendor_exclusion():
    assert "reference-mapped cuda" not in values(plan(), "target", "vendor")
    assert values(plan(targets=["reference-mapped"]), "vendor") == {"cuda", "rocm"}


def test_only_filters_where_it_can_and_substitutes_where_it_cannot():
    assert values(plan("platform=WSL"), "devices") == {"1"}
    assert values(plan("devices=4", "current-device=other"), "devices") == {"4"}
    assert values(plan("machine=MI300X"), "vendor", "machine") == {"rocm mi300x"}


def test_an_include_adds_back_only_what_it_names():
    matrix = """
        targets: [driver, reference]
        axes: {vendor: cuda, devices: [1, 2]}
        exclude: [{devices: 1}, {target: driver, platform: wsl}]
        include: {devices: 1, platform: wsl}
    """
    assert values(plan(matrix=matrix), "target", "devices", "platform") == {
        "driver 2 linux",
        "reference 2 linux",
        "reference 1 wsl",
    }


def test_paths_in_a_matrix_start_from_its_folder():
    Path("ci").mkdir()
    Path("ci/card.yaml").write_text("{name: mine, vendor: rocm, device_name: X, memory: 4GB}")
    Path("ci/m.yaml").write_text("axes: {machine: card.yaml}")
    assert values(plan(matrix="ci/m.yaml"), "vendor", "machine") == {"rocm mine"}


def test_a_missing_extra_is_left_out_unless_it_was_asked_for(monkeypatch):
    absent = {"comfy-aimdo": "comfy-aimdo needs comfy-aimdo"}
    monkeypatch.setattr(registry.TargetSpec, "missing", lambda spec: absent.get(spec.name))
    assert "comfy-aimdo" not in values(plan(), "target")
    assert "needs comfy-aimdo" in plan().notes[0]
    with pytest.raises(CannotRunError):
        plan(targets=["comfy-aimdo"])


TOO_MANY = "axes: {devices: [1, 2, 4, 8], platform: [linux, wsl]}\ninclude: [" + "{}, " * 150 + "]"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"matrix": "quik"}, "unknown matrix 'quik'; did you mean 'quick'?"),
        ({"targets": ["referense"]}, "did you mean 'reference'?"),
        ({"matrix": "targets: [drivr]"}, "m.yaml:1:11: unknown target 'drivr'; did you mean"),
        ({"matrix": "axes: {machine: h10}"}, "m.yaml:1:17: unknown machine 'h10'; did you mean"),
        ({"matrix": "axes: {pined: on}"}, "m.yaml:1:8: unknown key 'pined'; did you mean"),
        ({"matrix": "axes: {vendor: []}"}, "m.yaml:1:16: vendor should not be empty"),
        ({"matrix": "time_limit: soon"}, "m.yaml:1:13: 'soon' is not a duration"),
        ({"matrix": "known_failures: x.yaml"}, "m.yaml:1:17: there is no file x.yaml"),
        ({"matrix": TOO_MANY}, "m.yaml:1:1: targets times cells is more than the limit of 20000"),
    ],
)
def test_a_mistake_names_its_place_and_the_nearest_word(arguments, message):
    with pytest.raises(UsageError) as refusal:
        plan(**arguments)
    assert message in str(refusal.value)


@pytest.mark.parametrize("setting", ["devices", "device=2", "devices=3", "pinned=maybe"])
def test_a_bad_setting_is_refused(setting):
    with pytest.raises(UsageError, match=f"--only {setting}: "):
        plan(setting)


@pytest.mark.parametrize("shard", ["0/3", "4/3", "2", "a/b"])
def test_a_bad_shard_is_refused(shard):
    with pytest.raises(UsageError, match="--shard"):
        parse_shard(shard)


def test_durations():
    assert [*map(parse_duration, (90, "1.5s", "10 min", "1H 30m"))] == [90, 1.5, 600, 5400]


@pytest.mark.parametrize(
    ("versions", "installed", "applies"),
    [("0.4.15", "0.4.15", True), ("'<0.5'", "0.5.0", False), ("'>=2.9'", "2.14.1+cu130", True)],
)
def test_a_known_failure_keeps_to_its_versions(versions, installed, applies):
    entry = f"target: x, test: 'a.py::test_b[1]', reason: r, versions: {versions}"
    Path("k.yaml").write_text(f"known_failures: {{{entry}}}")
    known = KnownFailures.load([Path("k.yaml")], {"x": installed})
    assert bool(known.judge("x", "a.py::test_b[1]", Cell(), virtual=True, failure="f")) == applies


@pytest.fixture
def one_radeon(monkeypatch):
    card = Card(name="Radeon", total_bytes=1, pci_address="0000:03:00.0", uuid="a")
    built_in = card.model_copy(update={"integrated": True})
    answers = {
        "cuda": Gpus(vendor="cuda", platform="linux", virtual=False, unavailable="no libcuda"),
        "rocm": Gpus(vendor="rocm", platform="linux", virtual=False, cards=[built_in, card]),
    }
    monkeypatch.setattr(planning, "discover_each", lambda names: {n: answers[n] for n in names})


@pytest.mark.usefixtures("one_radeon")
class TestOnOneRadeon:
    def test_it_runs_its_own_cell_and_lists_the_rest_as_not_run(self):
        quick = plan(hardware=True)
        assert values(quick, "vendor", "devices", "platform") == {"rocm 1 linux"}
        assert {p.refusal[0] for p in quick.placements if p.refusal} == {"not-run"}
        assert not any(p.virtual for p in quick.placements)

    def test_the_other_vendor_cannot_run(self):
        with pytest.raises(CannotRunError, match="no libcuda"):
            plan("vendor=cuda", hardware=True)

    @pytest.mark.parametrize("unmet", ["devices=2", "platform=wsl", "vendor=cuda"])
    def test_a_requirement_that_it_lacks_is_unmet(self, unmet):
        quick = plan(hardware=True)
        planning.check_requirements(quick, parse_settings("--require", ["devices=1"]))
        with pytest.raises(CannotRunError, match="has 1 rocm GPU under linux"):
            planning.check_requirements(quick, parse_settings("--require", [unmet]))


@pytest.mark.parametrize(("name", "text"), schemas().items(), ids=schemas())
def test_the_published_schemas_are_current(name, text):
    published = Path(__file__).parents[2] / "schemas" / name
    assert published.read_text() == text, "run: python -m vramlab.runner.schemas schemas"
