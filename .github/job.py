"""The steps of a fleet job and of the action, alike in every shell. It needs only Python.

python .github/job.py install   an environment for the job in $VRAMLAB_JOB
python .github/job.py run       that job's command, with its results in $VRAMLAB_OUT
python .github/job.py action    the run that the action's inputs ask for, and its report
python .github/job.py repro     a pack for each failure in $VRAMLAB_OUT
"""

import json
import os
import shlex
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def environment_path(name: str) -> Path:
    base = str(Path(os.environ["RUNNER_TEMP"], "vramlab-venv"))
    return Path(sysconfig.get_path(name, "venv", {"base": base, "platbase": base}))


def environment_python() -> Path:
    return environment_path("scripts") / ("python.exe" if os.name == "nt" else "python")


def vramlab(*arguments: str | Path) -> int:
    python = environment_python() if environment_python().exists() else sys.executable
    with subprocess.Popen([python, "-m", "vramlab", *arguments]) as process:
        try:
            return process.wait()
        except KeyboardInterrupt:
            # A cancelled job signals only this process, and vramlab needs a moment to finish.
            process.terminate()
            return process.wait()


def job() -> dict:
    return json.loads(os.environ.get("VRAMLAB_JOB", "{}"))


def out(folder: str) -> Path:
    return Path(os.environ["VRAMLAB_OUT"], folder)


def install() -> int:
    """The machine's own Python is never changed, and its packages, such as torch, stay in sight."""
    venv.create(environment_path("data"), clear=True, with_pip=True, symlinks=os.name != "nt")
    subprocess.check_call([environment_python(), ROOT / "tools" / "borrow.py", sys.executable])
    pip = [environment_python(), "-m", "pip", "install"]
    more = job().get("install", [])
    return subprocess.call([*pip, ROOT]) or (subprocess.call([*pip, *more]) if more else 0)


def run() -> int:
    return vramlab(*shlex.split(job()["command"])[1:], "--out", out("results"))


def action() -> int:
    gpus = os.environ["VRAMLAB_GPUS"]
    if gpus not in ("virtual", "hardware"):
        sys.exit(f"gpus is virtual or hardware, not {gpus!r}")
    targets = [line.strip() for line in os.environ["VRAMLAB_TARGET"].splitlines() if line.strip()]
    if not targets:
        sys.exit("target is required, such as my_allocator:MyAllocator")
    arguments = [f"--{gpus}", *(f"--target={target}" for target in targets)]
    arguments += ["--out", str(out("results")), *shlex.split(os.environ["VRAMLAB_ARGUMENTS"])]
    status = vramlab("run", *arguments)
    if not out("results").is_dir():
        return status
    report_status = vramlab("report", out("results"), "--out", out("report"))
    return status or report_status


def repro() -> int:
    """The run has failed the job already, so a pack's own verdict is only logged."""
    if out("results").is_dir():
        vramlab("repro", out("results"), "--out", out("repro"), "--time-limit", "20s")
    return 0


if __name__ == "__main__":
    steps = {step.__name__: step for step in (install, run, action, repro)}
    if len(sys.argv) != 2 or sys.argv[1] not in steps:
        sys.exit(__doc__)
    sys.exit(steps[sys.argv[1]]())
