"""Packs for a user's own allocator."""

import re
import sys
import zipfile

import pytest

THREAD_TEST = ("--test", "test_a_thread_new_to_the_gpu_can_free", "--only", "current_device=owner")
SHORT_TEST = ("--test", "test_an_empty_block_is_harmless")


@pytest.mark.slow
def test_a_leak_is_reduced_and_its_script_passes_once_it_is_fixed(desk):
    selection = ("--test", "test_device_memory_does_not_grow[large]")
    desk.fail("users_targets:Leaky", *selection, "--only", "current_device=owner")
    pack = desk.pack()

    assert "vramlab" not in pack.text("repro.py")
    measured = pack.text("repro.py").partition("used1 = ")[2]
    assert measured.count("target_allocate(") == 1
    assert int(re.search(r"in range\((\d+)\)", measured)[1]) <= 40  # two losses are enough
    assert pack.run().returncode == 1
    with (desk.folder / "users_targets.py").open("a") as module:
        module.write("Leaky = Sound\n")
    assert pack.run().returncode == 0


@pytest.mark.slow
def test_what_the_harness_noticed_in_passing_becomes_a_check(desk):
    desk.fail("users_targets:Repeating", "--test", "test_blocks_are_aligned[small]")
    pack = desk.pack()

    assert pack.manifest["rule"] == "no address is handed out twice"
    assert (pack.run().returncode, pack.run("--control").returncode) == (1, 0)


@pytest.mark.slow
def test_the_steps_of_a_crash_are_recovered(desk):
    desk.fail("users_targets:Crashing", *THREAD_TEST)
    pack = desk.pack()

    assert pack.manifest["observed"] == "SIGABRT"
    assert pack.manifest["control"] == "one thread takes every step"
    assert (pack.run().returncode, pack.run("--control").returncode) == (1, 0)


@pytest.mark.slow
def test_the_steps_of_a_hang_are_recovered(desk):
    desk.fail("users_targets:Hanging", *THREAD_TEST)
    pack = desk.pack("*", "--time-limit", "15s")

    assert pack.manifest["observed"] == "a hang"
    assert (pack.run().returncode, pack.run("--control").returncode) == (1, 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variables", "status", "verdict"),
    [({}, 0, "reproduces"), ({"MENDED": "1"}, 1, "not-reproduced")],
)
def test_without_a_script_the_test_itself_is_run(desk, variables, status, verdict):
    desk.fail("users_targets:FailsOnlyUnderPytest", *SHORT_TEST)
    pack = desk.pack(status=status, **variables)

    assert pack.manifest["status"] == verdict
    assert not (pack.folder / "repro.py").exists()
    issue = pack.text("issue.md")
    assert "cannot be expressed as a standalone script: in a fresh process, its steps pass" in issue
    assert "vramlab run --virtual --vendor rocm --target users_targets:FailsOnly" in issue


def test_nothing_planted_reaches_the_pack(desk):
    home = desk.folder / "homes" / "wilhelmina"
    variables = {
        "HOME": str(home),
        "USER": "wilhelmina",
        "HOSTNAME": "bluejay-rig.example.org",
        "DEPLOY_PASSWORD": "correct horse battery",
        "UNLISTED": "kept-out-by-the-allow-list",
        "CUDA_VISIBLE_DEVICES": "GPU-5c1e77aa-90b1-4c0d-8f11-0123456789ab",
        "PYTORCH_ALLOC_CONF": "max_split_size_mb:77",
    }
    variables["CHATTER"] = (
        f"wilhelmina on bluejay-rig read {home}/tax-returns/weights.bin and "
        r"C:\Users\Ignatius Reilly\Desktop\novel\a.py with correct horse battery, "
        f"hf_{'aB3' * 11} and {variables['CUDA_VISIBLE_DEVICES']} ``` <script>"
    )
    desk.fail("users_targets:Chatty", *SHORT_TEST, **variables)
    assert "tax-returns" in next((desk.folder / "run" / "logs").iterdir()).read_text()

    pack = desk.pack(**variables)

    with zipfile.ZipFile(desk.folder / "pack.zip") as archive:
        everything = "\n".join(name + archive.read(name).decode() for name in archive.namelist())
    planted = ["wilhelmina", "bluejay", "tax-returns", "Ignatius", "Reilly", "novel", "horse"]
    planted += ["aB3aB3", "5c1e77aa", "allow-list", str(desk.folder), desk.folder.name]
    assert [word for word in planted if word in everything] == []
    assert "max_split_size_mb:77" in pack.text("environment.json")
    assert "<user> on <host> read ~/" in pack.text("logs/process.txt")
    assert pack.manifest["status"] == "reproduces"


@pytest.mark.slow
def test_a_card_that_others_use_is_not_put_at_risk_unasked(desk):
    (desk.folder / "desktop.yaml").write_text(
        "{name: desktop, vendor: rocm, device_name: Radeon, memory: 8 GiB,"
        " neighbour: {cards: [0], memory: 1 GiB}}"
    )
    on_desktop = ("exec", "--machine", "desktop.yaml", "--", sys.executable, "-m", "vramlab")
    run = ("run", "--hardware", "--target", "users_targets:Chatty", "--out", "run", "--test")
    test = "test_a_busy_block_is_not_given_to_another_stream[side-stream]"
    assert desk.vramlab(*on_desktop, *run, test, CHATTER="no").returncode == 1

    refused = desk.vramlab(*on_desktop, "repro", "run", "*", "--out", "pack", CHATTER="no")
    assert (refused.returncode, desk.open(desk.folder / "pack").manifest["status"]) == (
        3,
        "not-run",
    )
    allowed = ("repro", "run", "*", "--out", "pack", "--allow-shared")
    assert desk.vramlab(*on_desktop, *allowed, CHATTER="no").returncode == 0
    assert desk.open(desk.folder / "pack").manifest["virtual"] is True
