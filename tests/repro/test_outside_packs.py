"""A pack for an installed package, tested through the user's own adapter, stands alone."""

import json
import shutil

import pytest

from vramlab.repro.pack import folders

SHORT_TEST = ("--test", "test_an_empty_block_is_harmless")
POOL = """
from _tinypool_base import Sound
class Pool(Sound):
    def free(self, address):
        raise RuntimeError("cannot free")
"""
ADAPTER = {
    "kit/__init__.py": "",
    "kit/adapter.py": "from . import choice\ndef make(setup): return choice.Pool(setup)\n",
    "kit/choice.py": "import settings  # as in /srv/heron/notes\nfrom tinypool import Pool\n",
    "kit/unused.py": "",
    "settings.py": "",
}


@pytest.fixture
def site(desk, tmp_path_factory):
    """Where tinypool is installed. The adapter is on the desk."""
    site = tmp_path_factory.mktemp("site")
    shutil.move(desk.folder / "users_targets.py", site / "_tinypool_base.py")
    (site / "tinypool.py").write_text(POOL)
    (info := site / "tiny_pool-3.14.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: tiny-pool\nVersion: 3.14\n")
    (info / "RECORD").write_text("tinypool.py,,\n_tinypool_base.py,,\n")
    (desk.folder / "kit").mkdir()
    for name, source in ADAPTER.items():
        (desk.folder / name).write_text(source)
    return {"PYTHONPATH": str(site)}


def test_the_pack_pins_the_package_and_runs_without_the_users_folder(desk, site):
    desk.fail("kit.adapter:make", *SHORT_TEST, **site)
    pack = desk.pack(**site)
    shutil.rmtree(desk.folder / "kit")
    (desk.folder / "settings.py").unlink()

    assert pack.text("requirements.txt") == "tiny-pool==3.14\n"
    assert json.loads(pack.text("environment.json"))["packages"]["tiny-pool"] == "3.14"
    carried = {name for name in pack.manifest["files"] if name.startswith("adapter/")}
    assert carried == {f"adapter/{name}" for name in ADAPTER if "unused" not in name}
    assert not [name for name in pack.manifest["files"] if "heron" in pack.text(name)]
    assert pack.manifest["adapter_suffices"] is True
    assert (pack.run(**site).returncode, pack.run("--control", **site).returncode) == (1, 0)
    assert pack.run().returncode == 2
    folders.check_replaceable(pack.folder)  # running it has added nothing


def test_a_pack_that_lacks_a_file_of_the_users_says_so(desk, site):
    (desk.folder / "settings.py").write_text("open(__file__[:-2] + 'ini').close()\n")
    (desk.folder / "settings.ini").touch()
    desk.fail("kit.adapter:make", *SHORT_TEST, **site)
    pack = desk.pack(**site)

    assert (pack.manifest["status"], pack.manifest["adapter_suffices"]) == ("reproduces", False)
    assert "**Those copies are not enough.**" in pack.text("issue.md")


def test_another_exception_in_the_same_step_is_not_the_bug(desk, site):
    lazy = POOL.replace("        raise", "        open('limits.json').close()\n        raise")
    (desk.folder / "lazy.py").write_text(lazy)
    (desk.folder / "limits.json").touch()
    desk.fail("lazy:Pool", *SHORT_TEST, **site)
    pack = desk.pack(**site)

    assert (pack.manifest["status"], pack.manifest["adapter_suffices"]) == ("reproduces", False)
    assert pack.run(**site).returncode == 1
    (desk.folder / "limits.json").unlink()
    assert pack.run(**site).returncode == 2
