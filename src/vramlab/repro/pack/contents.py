"""A pack's files, from the evidence. All foreign text in them has been through the redactor."""

import json
import os
from pathlib import Path
from typing import Any

from vramlab.repro import record
from vramlab.repro.evidence import ADAPTER_FOLDER, Evidence
from vramlab.repro.failures import FailureGroup
from vramlab.repro.pack import commands, folders, surroundings
from vramlab.repro.pack.issue import choose_template, write_issue
from vramlab.repro.pack.redaction import Redactor
from vramlab.results.model import Case, Run
from vramlab.results.store import log_path
from vramlab.runner.execute.options import command_line

_MOST_LOG_BYTES = 200_000


def read_log(run_folder: Path, case: Case) -> str:
    """The end of what the case's process printed, if the run's folder still has it."""
    try:
        with log_path(run_folder, case.group).open("rb") as log:
            if log.seek(max(0, log.seek(0, os.SEEK_END) - _MOST_LOG_BYTES)):
                log.readline()  # half of a secret would not be recognised
            return log.read().decode(errors="replace")
    except OSError:
        return ""


def redactor_for(run: Run, run_folder: Path, failure: FailureGroup) -> Redactor:
    samples = [run.environment.model_dump_json()]
    for case in failure.cases[:3]:
        samples += [case.id, case.message, case.traceback, case.rerun, read_log(run_folder, case)]
    uuids = [card.uuid for gpus in run.environment.gpus for card in gpus.cards]
    return Redactor(samples, [uuid.removeprefix("GPU-") for uuid in uuids])


def write_pack(folder: Path, evidence: Evidence, log: str, redact: Redactor) -> None:
    environment = redact.data(surroundings.describe(evidence))
    sources = {"repro.py": evidence.script, "repro.c": evidence.c_file}
    texts = {
        commands.MACHINE_FILE: commands.machine_profile(evidence),
        "logs/test.txt": f"{evidence.case.message}\n\n{evidence.case.traceback}\n",
        "logs/process.txt": log,
        "logs/repro.txt": evidence.proof and evidence.proof.output,
        "logs/control.txt": evidence.script and evidence.script.control_output,
    }
    files = {"issue.md": write_issue(evidence, environment, redact)}
    files |= {name: source.text for name, source in sources.items() if source}
    files |= {f"{ADAPTER_FOLDER}/{name}": text for name, text in evidence.adapter.items()}
    if pins := commands.requirements(evidence):
        files[commands.REQUIREMENTS_FILE] = "".join(f"{pin}\n" for pin in pins)
    files["environment.json"] = json.dumps(environment, indent=1) + "\n"
    files |= {name: redact(text) for name, text in texts.items() if text}
    folders.write_folder(folder, files, redact.data(_summary(evidence)))


def dumps_folder(out: Path) -> Path:
    return out.with_name(f"{out.name}-unredacted")


def write_dumps(out: Path, evidence: list[Evidence]) -> list[str]:
    """Beside the pack and outside its zip. Gives the names of the files."""
    uses_torch = any(each.spec and "torch" in each.spec.packages for each in evidence)
    dumps: dict[str, str] = {}
    for vendor in sorted({str(each.case.cell["vendor"]) for each in evidence}):
        wants_torch = uses_torch and "collect_env.txt" not in dumps
        dumps |= surroundings.vendor_dumps(vendor, uses_torch=wants_torch)
    if dumps:
        folders.write_folder(dumps_folder(out), dumps, {"redacted": False}, zipped=False)
    return list(dumps)


def _summary(evidence: Evidence) -> dict[str, Any]:
    case, proof, c_file = evidence.case, evidence.proof, evidence.c_file
    return {
        "case": case.id,
        "target": case.target,
        "packages": evidence.packages,
        "adapter_suffices": evidence.adapter_suffices if evidence.script else None,
        "cell": case.cell,
        "virtual": case.virtual,
        "hip_runtime": evidence.hip_runtime and evidence.hip_runtime.version,
        "rule": evidence.rule,
        "expected": evidence.expected,
        "observed": evidence.observed,
        "status": evidence.status,
        "runs": proof.runs if proof else 0,
        "failures": proof.failures if proof else 0,
        "c_file": c_file and {"runs": c_file.runs, "failures": c_file.failures},
        "layer": evidence.layer,
        "race_check": evidence.race_check,
        "template": choose_template(evidence),
        "control": evidence.control,
        "recorded_steps": evidence.recorded_step_count,
        "reduced_steps": len(record.leaves(evidence.steps)),
        "no_script_because": None if evidence.script else evidence.no_script_because,
        "exec": commands.exec_words(evidence),
        "rerun": command_line(commands.rerun_words(evidence), windows=False),
    }
