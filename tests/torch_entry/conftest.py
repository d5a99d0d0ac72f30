"""A user's GPU machine: virtual libraries, and a Python of its own that has torch."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from filelock import FileLock

ROOT = Path(__file__).parents[2]
LIBRARY = Path("lib", "python{}.{}".format(*sys.version_info), "site-packages")


class Machine:
    """Its packages are links to those of these tests, apart from vramlab and amdsmi."""

    def __init__(self, root):
        self.root, self.python = root, root / "python/bin/python"
        self.site, self.user_site = root / "python" / LIBRARY, root / "user" / LIBRARY
        venv.create(root / "python", symlinks=True, system_site_packages=True)  # for a user site
        self.user_site.mkdir(parents=True)
        for folder in (Path(entry) for entry in sys.path if entry.endswith("site-packages")):
            for package in folder.iterdir():
                link = self.site / package.name
                is_left_out = "vramlab" in link.name or link.name.startswith(("amdsmi", "__pyc"))
                if not (is_left_out or link.suffix == ".pth" or link.exists()):
                    link.symlink_to(package)

    def move(self, pattern, folder):
        folder.mkdir(exist_ok=True)
        for link in list(self.site.glob(pattern)):
            link.rename(folder / link.name)

    def packages(self):
        return sorted([*self.site.glob("[!_]*"), *self.user_site.glob("[!_]*")])

    def run(self, card, *command, cwd=ROOT, **variables):
        environment = {name: value for name, value in os.environ.items() if "GITHUB_" not in name}
        environment.pop("VRAMLAB_PYTHON", None)
        environment |= {
            "PATH": f"{self.python.parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONUSERBASE": str(self.root / "user"),
            "VRAMLAB_LEASE_DIR": str(self.root / "leases"),
            **variables,
        }
        on_card = [sys.executable, "-m", "vramlab", "exec", "--machine", card, "--"]
        before = self.packages()
        with FileLock(ROOT / ".nox" / "build.lock"):  # the sessions share a build folder
            # From this, scikit-build-core would see a new build environment and compile again.
            (ROOT / ".nox/build/.skbuild-info.json").unlink(missing_ok=True)
            done = subprocess.run(
                [*on_card, *command], cwd=cwd, env=environment, capture_output=True, text=True
            )
        assert self.packages() == before
        return done.returncode, done.stdout + done.stderr

    def nox(self, card, session, *arguments, **variables):
        nox = (self.python, "-m", "nox", "--envdir", self.root / "nox", "-s", session)
        return self.run(card, *nox, "--", "--out", self.root / "out", *arguments, **variables)

    def results(self):
        return json.loads((self.root / "out/results.json").read_text())

    def installed_in(self, environment):
        found = (self.root / environment / LIBRARY).glob("*.dist-info")
        return {each.name.partition("-")[0] for each in found}


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)
