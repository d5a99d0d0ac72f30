"""Applications that are named by a variable. None of this imports torch or the application."""

import subprocess
from dataclasses import replace

import pytest

from vramlab.runner.plan import listing
from vramlab.runner.plan.discovery import target_environment
from vramlab.targets import registry

SPEC = replace(registry.resolve("comfyui"), packages=())  # whether or not torch is installed


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    root = tmp_path / "ComfyUI"
    (root / "comfy").mkdir(parents=True)
    (root / "comfy" / "model_patcher.py").touch()
    (root / "comfyui_version.py").write_text('# generated\n__version__ = "0.28.0"\n')
    monkeypatch.setenv("VRAMLAB_COMFYUI", str(root))
    return root


def commit_in(folder):
    git = ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-qm", "a", "--allow-empty", "--no-gpg-sign"], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True)[:8]


def test_without_a_checkout_the_reason_names_the_variable(monkeypatch):
    monkeypatch.delenv("VRAMLAB_COMFYUI", raising=False)
    reason = "needs a checkout of Comfy-Org/ComfyUI: set VRAMLAB_COMFYUI to its folder"
    assert (SPEC.cannot_run("cuda"), SPEC.version()) == (reason, None)

    monkeypatch.setattr(registry, "builtins", lambda: {"comfyui": SPEC})
    [line] = listing._target_lines()
    assert line.split(maxsplit=2) == ["comfyui", "model", reason]


def test_a_wrong_folder_is_told_by_what_it_lacks(checkout, monkeypatch):
    assert SPEC.cannot_run("cuda") is None
    monkeypatch.setenv("VRAMLAB_COMFYUI", str(checkout.parent))
    lacking = checkout.parent / "comfy" / "model_patcher.py"
    assert SPEC.cannot_run("cuda").endswith(f"there is no {lacking}")


def test_a_relative_folder_reaches_a_child_as_a_whole_path(checkout, monkeypatch):
    monkeypatch.chdir(checkout.parent)
    monkeypatch.setenv("VRAMLAB_COMFYUI", "ComfyUI")
    child = target_environment(SPEC, {"VRAMLAB_COMFYUI": "ComfyUI"}, None)
    assert child["VRAMLAB_COMFYUI"] == str(checkout)


def test_the_version_has_the_checkouts_own_commit_and_no_other(checkout):
    commit_in(checkout.parent)
    assert SPEC.version() == "0.28.0"
    commit = commit_in(checkout)
    assert SPEC.version() == f"0.28.0+{commit}"


@pytest.mark.parametrize(
    ("target", "text"),
    [
        ("ai-toolkit", 'VERSION = "1.2.3"'),
        ("musubi-tuner", '[project]\nname = "a"\nversion = "1.2.3"\n[b]\ntarget-version = "py310"'),
    ],
)
def test_each_application_has_its_own_way_to_state_a_version(tmp_path, monkeypatch, target, text):
    spec = registry.resolve(target)
    landmark = tmp_path / spec.checkout.landmark
    landmark.parent.mkdir(parents=True)
    landmark.touch()
    monkeypatch.setenv(spec.checkout.variable, str(tmp_path))
    assert spec.version() is None
    (tmp_path / spec.checkout.version_file).write_text(text)
    assert spec.version() == "1.2.3"
