"""`python3 vramlab-bundle.pyz [ARGUMENTS]` installs vramlab and runs `vramlab survey ARGUMENTS`.

It needs no network, compiler or pip. All goes into ./vramlab-env, which borrows this Python's
packages, such as torch, and changes none. Any Python 3 can read this file, and say what it lacks.
"""

import json
import os
import platform
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

ENVIRONMENT = Path("vramlab-env").absolute()
MARK = ENVIRONMENT / "made-by-vramlab-bundle"
PYTHON = ENVIRONMENT / "bin" / "python"
CANNOT_RUN = 3  # as for vramlab itself


def refuse(reason):
    print(f"vramlab-bundle: {reason}", file=sys.stderr)
    sys.exit(CANNOT_RUN)


def check_machine(contents):
    here = (platform.python_implementation(), platform.system(), platform.machine())
    version = "{}.{}".format(*sys.version_info)
    if here != ("CPython", "Linux", contents["arch"]) or version not in contents["pythons"]:
        refuse(
            f"this bundle is for CPython {', '.join(contents['pythons'])} on Linux "
            f"{contents['arch']}, and this is {here[0]} {version} on {here[1]} {here[2]}"
        )
    if ENVIRONMENT.exists() and not MARK.exists():
        refuse(f"{ENVIRONMENT} is not the bundle's own; start from another folder")
    if Path(sys.prefix).resolve() == ENVIRONMENT.resolve():
        refuse(f"start it with the machine's Python, not that of {ENVIRONMENT}")


def install(folder, requirements):
    try:
        venv.create(ENVIRONMENT, clear=True, symlinks=True)
    finally:
        if ENVIRONMENT.is_dir():
            MARK.touch()
    # The machine's settings for pip may name an index, constraints or another place to install.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    variables["PIP_CONFIG_FILE"] = os.devnull
    [pip], [vramlab] = folder.glob("wheels/pip-*.whl"), folder.glob("wheels/vramlab-*.whl")
    pip_install = [PYTHON, pip / "pip", "install", "--quiet", "--no-cache-dir", "--no-index"]
    pip_install += ["--disable-pip-version-check", "--find-links", folder / "wheels"]
    for command in (
        [PYTHON, folder / "borrow.py", sys.executable],
        # The machine may have a vramlab of the same number.
        [*pip_install, "--ignore-installed", "--no-deps", vramlab],
        [*pip_install, "--no-warn-conflicts", "vramlab", *requirements],
    ):
        subprocess.run(command, env=variables, check=True)


def main():
    with zipfile.ZipFile(Path(__file__).parent) as bundle:
        contents = json.loads(bundle.read("contents.json"))
        try:
            check_machine(contents)
            with tempfile.TemporaryDirectory() as folder:
                bundle.extractall(folder)
                install(Path(folder), contents["with"])
        except (OSError, zipfile.BadZipFile) as error:
            refuse(f"cannot install: {error}")
        except subprocess.CalledProcessError:
            refuse("cannot install, for the reason above")
    print(f"Installed {ENVIRONMENT / 'bin' / 'vramlab'}", flush=True)
    os.execv(PYTHON, [PYTHON, "-P", "-m", "vramlab", "survey", *sys.argv[1:]])


if __name__ == "__main__":
    main()
