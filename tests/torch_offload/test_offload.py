import importlib.util
import re
from pathlib import Path

import pytest

ON_GPU = Path(__file__).with_name("on_gpu")
EXAMPLE = Path(__file__).parents[2] / "examples" / "train_lora.py"
EVERYDAY = (
    "tensors.py",
    "training.py",
    "shapes.py",
    "lifecycle.py",
    "habits_in_budget.py",
    "pressure.py",
    "interrupts.py",
    "twins.py",
)


def needing(*packages):
    missing = [name for name in packages if not importlib.util.find_spec(name)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def pytest_on(*files):
    options = "-q", "--tb=short", "-p", "no:cacheprovider", "--confcutdir", ON_GPU
    options += "-o", "pythonpath=tests/reference tests/torch_offload/twins"
    return "-m", "pytest", *options, "--import-mode=prepend", *(ON_GPU / name for name in files)


def losses_and_sample(output):
    return re.findall(r"^(?:step \d+|sample):.*", output, re.MULTILINE)


@pytest.mark.parametrize(
    "allocator",
    [
        "backend:native",
        pytest.param("expandable_segments:True", marks=pytest.mark.slow),
        pytest.param("backend:cudaMallocAsync", marks=pytest.mark.slow),
    ],
)
def test_offloading_and_tensors(run_checked, allocator):
    run_checked("--devices 2 --memory 256MiB", *pytest_on(*EVERYDAY), allocator=allocator)


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["linux", "wsl", "windows"])
def test_three_times_the_card_in_every_cell(run_checked, platform):
    run_checked(f"--devices 2 --memory 32MiB --platform {platform}", *pytest_on("every_cell.py"))


@pytest.mark.slow
@needing("transformers", "diffusers", "peft")
def test_real_architectures(run_checked):
    run_checked("--memory 256MiB", *pytest_on("architectures.py"))


@pytest.mark.slow
@needing("optimum", "torchao", "safetensors")
def test_quantised_weights_and_safetensors(run_checked):
    run_checked("--memory 256MiB", *pytest_on("libraries.py"))


@needing("transformers", "peft")
def test_the_example_learns_on_a_card_a_third_of_its_size(run_checked):
    output = run_checked("--memory 32MiB", EXAMPLE, "--steps", "3")
    first, *_, last = map(float, re.findall(r"loss (\S+)", output))
    assert last < first
    assert sum(map(int, re.findall(r"(?:resident|streamed)_bytes=(\d+)", output))) > 3 * (32 << 20)


@pytest.mark.slow
@needing("transformers", "peft")
def test_the_example_matches_the_resident_run_for_twenty_steps(run_checked):
    offloaded = losses_and_sample(run_checked("--memory 32MiB", EXAMPLE))
    assert len(offloaded) == 21
    assert offloaded == losses_and_sample(run_checked("", EXAMPLE, "--resident"))
