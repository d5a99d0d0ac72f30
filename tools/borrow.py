"""`ENVIRONMENT/bin/python borrow.py PYTHON` lets a virtual environment import all that PYTHON can.

Do this before installing, and pip adds only what the machine lacks. It never removes or changes a
package outside the environment. The nox sessions, the fleet's jobs and the bundle all start here.
"""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

QUESTION = """
import json, site, sys
sites = site.getsitepackages() + [site.getusersitepackages()]
print()
print(json.dumps({"version": sys.version, "prefix": sys.prefix, "path": sys.path, "sites": sites}))
"""
# An editable vramlab of the machine's has an import hook, which would beat the environment's own.
OWN_VRAMLAB_WINS = (
    "import sys; sys.meta_path[:] = [hook for hook in sys.meta_path"
    " if not ('vramlab' in hook.__module__ and 'editable' in hook.__module__)]"
)


def describe(python: str, *options: str) -> dict:
    # PYTHONPATH reaches the environment by itself, and may be another tomorrow.
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [python, *options, "-c", QUESTION]
    return json.loads(subprocess.check_output(command, env=variables).splitlines()[-1])


def borrow(python: str) -> None:
    machine = describe(python)
    if sys.prefix == sys.base_prefix or Path(sys.prefix).samefile(machine["prefix"]):
        sys.exit(f"{sys.prefix} is not an environment made for this run, so it is left alone")
    if machine["version"] != sys.version:
        sys.exit(
            f"{sys.prefix} was made from Python {sys.version.split()[0]}, not from {python} "
            f"({machine['version'].split()[0]}), whose packages it is to borrow; make it anew"
        )
    packages = Path(sysconfig.get_path("purelib"))
    links = packages / "zz-borrowed.pth"
    if not links.exists() and (packages / "setuptools").is_dir():
        # Up to Python 3.11 a new environment has its own, which would hide the machine's.
        subprocess.check_call([sys.executable, "-m", "pip", "uninstall", "-qy", "setuptools"])
    standard = describe(python, "-S")["path"]
    folders = [folder for folder in machine["path"] if folder not in standard]
    # Plain lines keep the machine's order, and pip leaves them out of an isolated build.
    # `addsitedir` runs the hooks of editable installs, and takes any name in any locale.
    lines = [folder for folder in folders if folder.isascii()]
    lines += [
        f"import site; site.addsitedir({folder!a})"
        for folder in folders
        if folder in machine["sites"] or not folder.isascii()
    ]
    links.write_text("\n".join([*lines, OWN_VRAMLAB_WINS, ""]), encoding="ascii")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    borrow(sys.argv[1])
