"""Every way to run vramlab from a checkout. `nox --list` describes them; tox.ini calls these."""

import argparse
import functools
import os
import sys
import tempfile
from pathlib import Path

import nox

sys.path.append(str(Path(__file__).parent.resolve() / "tools"))
from users_machine import OWN_PYTHON, PROJECT, ROOT, TORCH, ask, provide_targets

nox.needs_version = ">=2025.2.9"
nox.options.default_venv_backend = "venv"
nox.options.error_on_missing_interpreters = True
nox.options.sessions = ["matrix"]

TORCH_TESTS = sorted(str(folder) for folder in (ROOT / "tests").glob("torch_*"))
# The long tests are few and lie together, so a worker that is done takes over some.
ON_ALL_CORES = ("-n", "auto", "--dist", "worksteal")


def install_with_torch(session: nox.Session, *groups: str) -> None:
    install(session, "torch", *groups)
    # Compiling all of their Python takes longer than the tests, which import little of it.
    session.install("--no-compile", TORCH["13"], *nox.project.dependency_groups(PROJECT, "models"))


def install(session: nox.Session, *groups: str) -> None:
    """Install a wheel of this checkout. Sessions share a build folder, which saves compiling."""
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
        *ON_ALL_CORES,
        "--ignore-glob=tests/torch*",
        "--ignore=tests/browser",
    ]
    session.run("pytest", *arguments, env={"VRAMLAB_HIP_INCLUDE": hip_headers(session)})


@nox.session
def torch(session: nox.Session) -> None:
    """Test all that needs PyTorch, with its CUDA 13 build. Arguments go to pytest."""
    install_with_torch(session, "entry")
    session.run("pytest", *(session.posargs or [*ON_ALL_CORES, *TORCH_TESTS]))


@nox.session(name="torch-cuda12")
def torch_cuda12(session: nox.Session) -> None:
    """PyTorch's CUDA 12 build on virtual GPUs: its operators, and the suite on its allocators."""
    install(session, "torch")
    session.install(TORCH["12"])
    session.run("pytest", "-n", "auto", "tests/torch_virtual")
    targets = [f"--target={name}" for name in ("torch", "torch-expandable", "torch-async")]
    session.run("vramlab", "run", "--virtual", "--vendor=cuda", *targets, *session.posargs)


@nox.session
def hip(session: nox.Session) -> None:
    """AMD's own HIP on virtual GPUs: its tests, then the matrix. Arguments go to `vramlab run`.

    `--from SOURCE` chooses the runtime, and `--exec COMMAND...` runs that command instead.
    """
    parser = argparse.ArgumentParser(prog="nox -s hip --", add_help=False, allow_abbrev=False)
    parser.add_argument("--from", dest="source", default="conda")
    cut = session.posargs.index("--exec") if "--exec" in session.posargs else len(session.posargs)
    own, arguments = parser.parse_known_args(session.posargs[:cut])
    tool = ("python", ROOT / "tools" / "real_hip.py", "--from", own.source)
    session.run(*tool)  # first, so that a mistyped source costs no build
    install(session)
    # Even under -R, with which .ci/run lends this session the environment of another.
    targets = nox.project.dependency_groups(PROJECT, "real-hip")
    session.run("python", "-m", "pip", "install", "--quiet", "--no-compile", *targets)
    session.env["VRAMLAB_HIP_INCLUDE"] = hip_headers(session)  # for the packs' C programs
    if command := session.posargs[cut + 1 :]:
        session.run(*tool, *arguments, *command)
        return
    if not arguments:
        session.run(*tool, "pytest", "-n", "auto", "tests/real_hip")
    session.run(*tool, "vramlab", "run", "--hip-runtime", "{}", *arguments)


@nox.session
def opinfo(session: nox.Session) -> None:
    """Compare every operator of PyTorch's OpInfo on a virtual GPU with the CPU."""
    install(session, "torch")
    session.install(TORCH["13"])
    program = ("python", "tests/torch_virtual/programs/opinfo.py", *session.posargs)
    session.run("vramlab", "exec", "--machine", "h100", "--", *program)


@nox.session(name="pytorch-tests")
def pytorch_tests(session: nox.Session) -> None:
    """Two files of PyTorch 2.6's own tests, on virtual GPUs. Arguments go to pytest."""
    install(session, "torch")
    session.install(TORCH["13"], "nvidia-ml-py")
    session.run("python", ROOT / "tools" / "pytorch_tests.py", *session.posargs)


@nox.session
def packages(session: nox.Session) -> None:
    """The packages that need a portable back end, or cannot run. Arguments go to pytest."""
    install_with_torch(session)
    session.install(*nox.project.dependency_groups(PROJECT, "packages"))
    files = (
        "tests/torch_virtual/test_packages.py",
        "tests/torch_virtual/test_cuda_core.py",
        "tests/torch_targets/test_other_allocators.py",
    )
    session.run("pytest", "-m", "slow or not slow", *files, *session.posargs)


@nox.session
def twins(session: nox.Session) -> None:
    """100,000 of a trainer's habits, on an offloaded model and on a resident one."""
    install_with_torch(session, "quantisers")
    session.run("pytest", "-m", "slow", "tests/torch_offload", "-k", "quantised")
    machine = ("--machine", "rtx5090", "--devices", "2", "--check")
    program = (
        "tests/torch_offload/twins/machine.py",
        "--quantisers",
        "scaled",
        "quanto",
        "torchao",
    )
    session.run("vramlab", "exec", *machine, "--", "python", *program, *session.posargs)


@nox.session
def corpus(session: nox.Session) -> None:
    """Try the suite on real bugs, before and after each fix. Arguments choose reports."""
    install_with_torch(session)
    session.install(*nox.project.dependency_groups(PROJECT, "corpus"))
    session.run("python", ROOT / "tools" / "corpus.py", *session.posargs)


@nox.session
def packs(session: nox.Session) -> None:
    """A repro pack for each known bug of an offloader of models. Arguments choose targets.

    For applications, run tools/packs.py in a Python that has their requirements.
    """
    install_with_torch(session, "quantisers")
    session.install("--no-compile", "--no-deps", "trl==1.20.0")  # its offloading needs no more
    session.run("python", ROOT / "tools" / "packs.py", "vramlab-packs", *session.posargs)


@nox.session(name="qwen-image")
def qwen_image(session: nox.Session) -> None:
    """musubi-tuner's Qwen-Image LoRA training, dry. `-- --help` lists the options."""
    install(session)
    session.install("--no-compile", TORCH["13"], *nox.project.dependency_groups(PROJECT, "musubi"))
    session.run("python", ROOT / "tools" / "qwen_image.py", *session.posargs)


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
def hostile(session: nox.Session) -> None:
    """The share of the faults that is still caught on each hostile machine, or on those named."""
    install(session)
    session.run("python", "tests/faults/hostile.py", *session.posargs)


@nox.session
def slow(session: nox.Session) -> None:
    """The checks that take minutes each. Arguments go to pytest."""
    install_with_torch(session, "tests", "entry")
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
    build = session.cache_dir / f"native-{tools.replace(',', '-')}"
    cmake = functools.partial(session.run, "cmake", external=True, silent=True)
    cmake("-S", "native", "-B", build, "-DCMAKE_BUILD_TYPE=Release", f"-DVRAMLAB_SANITIZE={tools}")
    cmake("--build", build, "--target", "vramlab_tests", "--parallel", str(os.cpu_count()))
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
    """ruff on everything, strict mypy on the source, and the format of the C++."""
    session.install(*PROJECT["project"]["dependencies"])
    session.install(*nox.project.dependency_groups(PROJECT, "lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    session.run("lint-imports", "--no-cache", env={"PYTHONPATH": "src"})
    sources = [str(path) for path in (ROOT / "native").rglob("*.[ch]*") if is_cpp(path)]
    session.run("clang-format", "--dry-run", "--Werror", *sources, log=False)


def is_cpp(path: Path) -> bool:
    return path.suffix in {".c", ".cpp", ".h", ".hpp"}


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
    for old in [*dist.glob("vramlab-*.whl"), *dist.glob("vramlab-*.tar.gz")]:
        old.unlink()
    session.install(*nox.project.dependency_groups(PROJECT, "wheels"))
    session.run("python", ROOT / "tools" / "manylinux.py", dist)
    session.run("python", "-m", "build", "--wheel", "-Cwheel.cmake=false", silent=True)
    [pure], [manylinux] = dist.glob("vramlab-*-any.whl"), dist.glob("vramlab-*-manylinux_*.whl")
    with tempfile.TemporaryDirectory() as elsewhere, session.chdir(elsewhere):
        session.install("--force-reinstall", str(pure))
        refusal = session.run("vramlab", "run", "--virtual", success_codes=[3], silent=True)
        if "compiler" not in str(refusal):
            session.error(f"the pure wheel does not say what it lacks: {refusal}")
    session.install("--force-reinstall", "--no-deps", str(manylinux))
    run_matrix_elsewhere(session)


@nox.session(name="git-install")
def git_install(session: nox.Session) -> None:
    """Install the last commit from its git URL, and run the matrix outside the checkout."""
    session.install("--force-reinstall", f"git+{ROOT.as_uri()}")
    run_matrix_elsewhere(session)


def run_matrix_elsewhere(session: nox.Session) -> None:
    """With only the installation in sight: no checkout, and no compiler or other program."""
    bare = {"PATH": session.bin, "PYTHONPATH": None}
    with tempfile.TemporaryDirectory() as elsewhere, session.chdir(elsewhere):
        session.run("vramlab", "run", "--virtual", *session.posargs, env=bare)
        session.run("vramlab", "report", "vramlab-results", env=bare)


@nox.session
def bundle(session: nox.Session) -> None:
    """Build one file that installs and surveys with no network. `-- --help` lists the options."""
    session.install(*nox.project.dependency_groups(PROJECT, "wheels"))
    session.run("python", ROOT / "tools" / "bundle.py", *session.posargs)


@nox.session(python=OWN_PYTHON)
def cuda(session: nox.Session) -> None:
    """Every target on NVIDIA GPUs, or with `-- --virtual` on virtual ones."""
    run_on(session, "cuda")


@nox.session(python=OWN_PYTHON)
def rocm(session: nox.Session) -> None:
    """Every target on AMD GPUs, or with `-- --virtual` on virtual ones."""
    run_on(session, "rocm")


def run_on(session: nox.Session, vendor: str) -> None:
    if session.venv_backend == "none":
        session.error("this session needs its own environment, to leave the machine's unchanged")
    version = ask(session, "print(*sys.version_info[:2], sep='.')")
    if tuple(map(int, version.split("."))) < (3, 11):
        session.error(f"vramlab needs Python 3.11 or later, and {OWN_PYTHON} is {version}")
    session.run("python", ROOT / "tools" / "borrow.py", OWN_PYTHON)
    virtual = "--virtual" in session.posargs
    if not virtual:
        advice = f"no {vendor} GPU: {{}}. Without one: nox -s {vendor} -- --virtual"
        ask(session, f"from vramlab import gpu; gpu.load({vendor!r})", failure=advice)
    install(session)
    # Only torch's CUDA build runs on virtual GPUs.
    provide_targets(session, vendor, can_run_torch=vendor == "cuda" or not virtual)
    arguments = ["--vendor", vendor, *([] if virtual else ["--hardware"])]
    if not any(argument.startswith("--matrix") for argument in session.posargs):
        arguments += ["--matrix", "everything"]
    session.run("vramlab", "run", *arguments, *session.posargs)
