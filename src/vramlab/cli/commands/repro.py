"""`vramlab repro`: a pack that a maintainer can run, for one failure or for each."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from vramlab.cli.commands.run import MayOverfill
from vramlab.errors import CannotRunError, UsageError, refusing

if TYPE_CHECKING:
    from vramlab.repro.evidence import Evidence


def command(
    run: Annotated[Path, Argument(metavar="RUN", help="A results folder, or its results.json.")],
    case: Annotated[
        str | None, Argument(metavar="[CASE]", help="A case's id or a test; * is a wildcard.")
    ] = None,
    out: Annotated[
        Path, Option(metavar="PACK", help="The folder. PACK.zip is written beside it.")
    ] = Path("vramlab-repro"),
    time_limit: Annotated[
        str, Option(metavar="TIME", help="How long to spend reducing each failure.")
    ] = "60s",
    allow_shared: Annotated[
        bool, Option("--allow-shared", help="Run risky steps on cards that others use.")
    ] = False,
    may_overfill: MayOverfill = False,
    hip_runtime: Annotated[
        str | None, Option(metavar="PATH", help="Where the run's real HIP runtime is now.")
    ] = None,
    vendor_dumps: Annotated[
        bool, Option("--vendor-dumps", help="Also save the vendors' dumps, in PACK-unredacted.")
    ] = False,
) -> None:
    """Turn a failure into a short script and an issue. Nothing is uploaded.

    With no CASE, each distinct failure gets a pack inside PACK. The exit status is 0 if every pack
    reproduces its failure, 1 if one does not, and 3 if one could not be run here.
    """
    from vramlab.repro import failures
    from vramlab.repro.investigation import Options, investigate
    from vramlab.repro.pack import contents, folders
    from vramlab.repro.trial import runtimes
    from vramlab.results.store import load_run
    from vramlab.runner.plan.durations import option_seconds

    time_limit_s = option_seconds("--time-limit", time_limit)
    options = Options(
        time_limit_s=time_limit_s,
        allow_shared=allow_shared,
        may_overfill=may_overfill,
        say=_say_once,
    )
    run, out = run.expanduser(), _folder(out)
    results, run_folder = load_run(run), run if run.is_dir() else run.parent
    opened = None
    if hip_runtime is not None:
        with refusing("--hip-runtime"):
            results, opened = runtimes.narrowed_to(hip_runtime, results)
    if case is None:
        packs = {out / found.folder_name: found for found in failures.distinct_failures(results)}
    else:
        packs = {out: failures.find_failure(results, case)}
    if not packs:
        raise UsageError(f"{run} has no failed or known-failure case")
    for folder in packs:
        folders.check_replaceable(folder)
    if vendor_dumps:
        folders.check_replaceable(contents.dumps_folder(out), zipped=False)
    opened = opened or runtimes.reopen(results, (each.cases[0] for each in packs.values()))

    found = []
    for folder, failure in packs.items():
        redact = contents.redactor_for(results, run_folder, failure)
        runtime = opened.get(failure.cases[0].hip_runtime)
        evidence = investigate(results, failure, redact, options, runtime)
        contents.write_pack(folder, evidence, contents.read_log(run_folder, evidence.case), redact)
        _report(evidence, f"{folder} and {folders.zip_path(folder).name}")
        found.append(evidence)
    if vendor_dumps:
        names = contents.write_dumps(out, found)
        saved = f"not redacted, so read before sharing: {contents.dumps_folder(out)}"
        _say(saved if names else "no vendor's tool was found, so there are no dumps")
    statuses = [evidence.status for evidence in found]
    if "not-reproduced" in statuses:
        raise Exit(1)
    if not_run := statuses.count("not-run"):
        raise CannotRunError(f"{not_run} of {len(statuses)} packs were written without being run")


def _folder(out: Path) -> Path:
    out = out.expanduser()
    out = out.resolve() if out.name in ("", "..") else out
    if not out.name:
        raise UsageError(f"--out {out}: name a folder inside it")
    return out.with_suffix("") if out.suffix.lower() == ".zip" else out


def _report(evidence: "Evidence", written: str) -> None:
    from vramlab.results.text import gpu_kind

    where = gpu_kind(*evidence.case.gpu_kind)
    proof, script, c_file = evidence.proof, evidence.script, evidence.c_file
    if proof and proof.runs:
        verdict = "reproduces" if proof.failures else "DID NOT REPRODUCE"
        verdict += f": failed in {proof.failures} of {proof.runs} runs on {where}"
    else:
        verdict = f"NOT RUN: {evidence.not_run_because}"
    size = f"{len(script.text.splitlines())} lines" if script else None
    facts = {
        "rule": evidence.rule,
        "result": verdict,
        "layer": evidence.layer,
        "script": size or f"none: {evidence.no_script_because}",
        "C file": c_file
        and (c_file.not_run_because or f"failed in {c_file.failures} of {c_file.runs} runs"),
        "control": evidence.control,
        "adapter": _adapter_words(evidence),
        "pack": written,
    }
    lines = [f"  {label:<9}{words}" for label, words in facts.items() if words]
    _say("\n".join([evidence.case.id, *lines, ""]))


def _adapter_words(evidence: "Evidence") -> str:
    if not evidence.adapter:
        return evidence.no_adapter_because and f"NOT COPIED: {evidence.no_adapter_because}"
    words = f"copied, so read before sharing: {', '.join(evidence.adapter)}"
    is_lacking = evidence.script and evidence.adapter_suffices is False
    return words + ("; NOT ENOUGH to run the script elsewhere" if is_lacking else "")


def _say(text: str) -> None:
    from vramlab.results.text import printable

    print(printable(text), flush=True)


_say_once = functools.cache(_say)
