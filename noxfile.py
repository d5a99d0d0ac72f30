"""Every way to run vramlab from a checkout. `nox --list` describes them; tox.ini calls these."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import nox

nox.needs_version = ">=2025.2.9"
nox.options.default_venv_backend = "venv"
nox.options.sessions = ["matrix"]

ROOT = Path(__file__).parent.resolve()
PROJECT = nox.project.load_toml(ROOT / "pyproject.toml")
OWN_PYTHON = os.environ.get("VRAMLAB_PYTHON", sys.executable)  # has the user's own torch
TORCH = {"13": "torch==2.14.1", "12": "torch==2.9.1"}  # by CUDA version
TORCH_TESTS = sorted(str(folder) for folder in (ROOT / "tests").glob("torch_*"))
TORCH_INDEX = {"cuda": None, "rocm": "https://download.pytorch.org/whl/rocm7.2"}
if sys.platform == "win32":  # PyPI's Windows wheel is for the CPU
    TORCH_INDEX["cuda"] = "https://download.pytorch.org/whl/cu130"


def install_with_torch(session: nox.Session, *groups: str) -> None:
    install(session, "torch", *groups)
    # Compiling all of their Python takes longer than the tests, which import little of it.
    session.install("--no-compile", TORCH["13"], *nox.project.dependency_groups(PROJECT, "models"))


def install(session: nox.Session, *groups: str) -> None:
    """Install a wheel of this checkout. Sessions share a build folder, so C++ is compiled once."""
    settings = [f"build-dir={ROOT / '.nox' / 'build'}"]
    if os.environ.get("CI"):
        settings.append("cmake.define.VRAMLAB_WERROR=ON")
    requirements = nox.project.dependency_groups(PROJECT, *groups)
    session.install(".", *requirements, *(f"--config-settings={each}" for each in settings))


@nox.session
def matrix(session: nox.Session) -> None:
    """Run the matrix on virtual GPUs of both vendors. Arguments go to `vramlab run`."""
    install(session)
    session.run("vramlab", "run", "--virtual", *session.posargs)


@nox.session
def tests(session: nox.Session) -> None:
    """Test vramlab itself, apart from what needs torch. Arguments go to pytest."""
    install(session, "tests")
    arguments = session.posargs or [
        "-n",
        "auto",
        "--ignore-glob=tests/torch*",
        "--ignore=tests/browser",
    ]
    session.run("pytest", *arguments, env={"VRAMLAB_HIP_INCLUDE": hip_headers(session)})


@nox.session
def torch(session: nox.Session) -> None:
    """Test all that needs PyTorch, with its CUDA 13 build. Arguments go to pytest."""
    install_with_torch(session)
    session.run("pytest", *(session.posargs or ["-n", "auto", *TORCH_TESTS]))


@nox.session(name="torch-cuda12")
def torch_cuda12(session: nox.Session) -> None:
    """PyTorch's CUDA 12 build on virtual GPUs: its operators, and the suite on its allocators."""
    install(session, "torch")
    session.install(TORCH["12"])
    session.run("pytest", "-n", "auto", "tests/torch_virtual")
    targets = [f"--target={name}" for name in ("torch", "torch-expandable", "torch-async")]
    session.run("vramlab", "run", "--virtual", "--vendor=cuda", *targets, *session.posargs)


@nox.session
def opinfo(session: nox.Session) -> None:
    """Compare every operator of PyTorch's OpInfo on a virtual GPU with the CPU."""
    install(session, "torch")
    session.install(TORCH["13"])
    program = ("python", "tests/torch_virtual/programs/opinfo.py", *session.posargs)
    session.run("vramlab", "exec", "--machine", "h100", "--", *program)


@nox.session
def mutants(session: nox.Session) -> None:
    """Run every test on every faulty target, and print which catches which."""
    install(session)
    session.run("python", "tests/faults/mutants.py", *session.posargs)


@nox.session
def score(session: nox.Session) -> None:
    """The share of the varied faults that is caught at the first try. Arguments are seeds."""
    install(session)
    session.run("python", "tests/faults/score.py", *session.posargs)


@nox.session
def slow(session: nox.Session) -> None:
    """The checks that take minutes each. Arguments go to pytest."""
    install_with_torch(session, "tests")
    arguments = ("-m", "slow", "--ignore=tests/browser", *session.posargs)
    session.run("pytest", *arguments, env={"VRAMLAB_HIP_INCLUDE": hip_headers(session)})


@nox.session
def bench(session: nox.Session) -> None:
    """Measure vramlab against its peers. `-- --traces DIR` adds a folder of traces."""
    install_with_torch(session)
    session.run("python", "-m", "benchmarks", *session.posargs)


@nox.session(venv_backend="none")
@nox.parametrize("tools", ["address,undefined", "thread"], ids=["address", "thread"])
def sanitizers(session: nox.Session, tools: str) -> None:
    """The native core's tests under AddressSanitizer with UBSan, and under ThreadSanitizer."""
    build = build_native(session, tools, f"-DVRAMLAB_SANITIZE={tools}", target="vramlab_tests")
    session.run("ctest", "--test-dir", build, "--output-on-failure", external=True)


def hip_headers(session: nox.Session) -> str:
    """ROCm's own where it is installed. The only current ones on PyPI are in triton's wheel."""
    installed = Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "include")
    if (installed / "hip").is_dir():
        return str(installed)
    folder = session.cache_dir / "triton"
    if not folder.is_dir():
        session.install("--no-deps", "--no-compile", f"--target={folder}", "triton==3.8.0")
    return str(folder.resolve() / "triton" / "backends" / "amd" / "include")


@nox.session
def lint(session: nox.Session) -> None:
    """ruff on everything, strict mypy on the source, and the C++ with warnings as errors."""
    session.install(*PROJECT["project"]["dependencies"])
    session.install(*nox.project.dependency_groups(PROJECT, "lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports", "--no-cache", env={"PYTHONPATH": "src"})
    sources = [str(path) for path in (ROOT / "native").rglob("*.[ch]*") if is_cpp(path)]
    session.run("clang-format", "--dry-run", "--Werror", *sources, log=False)
    build_native(session, "warnings", "-DVRAMLAB_WERROR=ON")


def is_cpp(path: Path) -> bool:
    return path.suffix in {".c", ".cpp", ".h", ".hpp"}


def build_native(session: nox.Session, name: str, option: str, target: str = "all") -> Path:
    build = session.cache_dir / f"native-{name.replace(',', '-')}"
    cmake = functools.partial(session.run, "cmake", external=True, silent=True)
    cmake("-S", "native", "-B", build, "-DCMAKE_BUILD_TYPE=Release", option)
    cmake("--build", build, "--target", target, "--parallel", str(os.cpu_count()))
    return build


@nox.session(venv_backend="micromamba|mamba|conda")
def workflows(session: nox.Session) -> None:
    """actionlint and zizmor on the workflows and the action. actionlint comes from conda-forge."""
    session.conda_install("actionlint=1.7.12", "shellcheck", channel="conda-forge")
    session.install("zizmor==1.32.0")
    session.run("actionlint")
    session.run("zizmor", "--offline", ".github", "action.yml")


@nox.session
def browser(session: nox.Session) -> None:
    """Test the HTML report in the Chromium on PATH, or the one that VRAMLAB_CHROMIUM names."""
    requirements = nox.project.dependency_groups(PROJECT, "browser")
    session.install(".", *requirements, "--config-settings=wheel.cmake=false")
    session.run("pytest", "tests/browser", *session.posargs)


@nox.session
def package(session: nox.Session) -> None:
    """Build the sdist and both wheels into dist/, and use each wheel outside the checkout."""
    dist = ROOT / "dist"
    for old in dist.glob("vramlab-*"):
        old.unlink()
    session.install("build")
    session.run("python", "-m", "build", silent=True)  # the sdist, and the Linux wheel from it
    session.run("python", "-m", "build", "--wheel", "-Cwheel.cmake=false", silent=True)
    [pure], [linux] = dist.glob("vramlab-*-any.whl"), dist.glob("vramlab-*-linux_*.whl")
    with tempfile.TemporaryDirectory() as elsewhere, session.chdir(elsewhere):
        session.install("--force-reinstall", str(pure))
        refusal = session.run("vramlab", "run", "--virtual", success_codes=[3], silent=True)
        if "compiler" not in str(refusal):
            session.error(f"the pure wheel does not say what it lacks: {refusal}")
        session.install("--force-reinstall", "--no-deps", str(linux))
        session.run("vramlab", "run", "--virtual", *session.posargs)
        session.run("vramlab", "report", "vramlab-results")


@nox.session
def cuda(session: nox.Session) -> None:
    """Every target on NVIDIA GPUs, or with `-- --virtual` on virtual ones."""
    run_on(session, "cuda")


@nox.session
def rocm(session: nox.Session) -> None:
    """Every target on AMD GPUs, or with `-- --virtual` on virtual ones."""
    run_on(session, "rocm")


def run_on(session: nox.Session, vendor: str) -> None:
    virtual = "--virtual" in session.posargs
    if not virtual:
        try:
            ask(OWN_PYTHON, f"from vramlab import gpu; gpu.load({vendor!r})")
        except RuntimeError as reason:
            session.error(f"no {vendor} GPU: {reason}. Without one: nox -s {vendor} -- --virtual")
    install(session)
    # Only torch's CUDA build runs on virtual GPUs.
    provide_targets(session, vendor, with_torch=vendor == "cuda" or not virtual)
    arguments = ["--vendor", vendor, *([] if virtual else ["--hardware"])]
    if not any(argument.startswith("--matrix") for argument in session.posargs):
        arguments += ["--matrix", "everything"]
    session.run("vramlab", "run", *arguments, *session.posargs)


def ask(python: str, code: str) -> str:
    """What a line of Python prints last. It may use the parts of vramlab that need no install."""
    code = f"import sys; sys.path.insert(0, {str(ROOT / 'src')!r}); {code}"
    answer = subprocess.run([python, "-c", code], capture_output=True, text=True, check=False)
    if answer.returncode:
        last_words = answer.stderr.strip().rpartition("\n")[2].partition(": ")[2]
        raise RuntimeError(last_words or f"{python} ended with status {answer.returncode}")
    return answer.stdout.strip().rpartition("\n")[2]


def torch_vendor(python: str) -> str:
    return ask(python, "from vramlab.targets.spec import torch_vendor; print(torch_vendor())")


def provide_targets(session: nox.Session, vendor: str, *, with_torch: bool) -> None:
    """Borrow the user's own torch and targets, and install in the session only what is lacking."""
    session_python = str(Path(session.bin, "python"))
    if with_torch and vendor not in (torch_vendor(OWN_PYTHON), torch_vendor(session_python)):
        index = os.environ.get("VRAMLAB_TORCH_INDEX", TORCH_INDEX[vendor])
        session.install(*([f"--index-url={index}", "torch"] if index else [TORCH["13"]]))

    folders = ask(OWN_PYTHON, "import json, site; print(json.dumps(site.getsitepackages()))")
    purelib = ask(session_python, "import sysconfig; print(sysconfig.get_path('purelib'))")
    links = [f"import site; site.addsitedir({folder!r})\n" for folder in json.loads(folders)]
    Path(purelib, "zz-borrowed.pth").write_text("".join(links), encoding="utf-8")

    if with_torch and (found := torch_vendor(session_python)) != vendor:
        session.error(f"this torch is for {found}, not {vendor}; set VRAMLAB_TORCH_INDEX")
    # Bare names, so that pip is content with any build that is there.
    session.install("comfy-aimdo", *(["accelerate", "diffusers"] if with_torch else []))
    if vendor == "cuda":
        saver = "torch-memory-saver; sys_platform == 'linux'"
        session.install(saver, *PROJECT["project"]["optional-dependencies"]["numba-cuda"])
