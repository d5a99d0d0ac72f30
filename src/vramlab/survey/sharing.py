"""What of a run may leave the machine. All else is dropped, and free text is redacted."""

import functools
from collections.abc import Callable
from pathlib import PureWindowsPath
from typing import Any

from vramlab.repro.pack.redaction import Redactor
from vramlab.results.model import Case, Environment, Run
from vramlab.results.survey import Survey

_DETAILS = ("rule", "expected", "observed", "died")
_MAX_TEXT_CHARS = 400


def shareable(run: Run, *, virtual: bool, doctor: str) -> Survey:
    uuids = [card.uuid for gpus in run.environment.gpus for card in gpus.cards]
    redactor = Redactor(secrets=[uuid.removeprefix("GPU-") for uuid in uuids])

    @functools.cache
    def redact(text: str) -> str:
        # Cut last, since half of a secret is no longer recognised.
        return redactor(text)[:_MAX_TEXT_CHARS]

    kept = {
        "notes": list(dict.fromkeys(map(redact, run.notes))),
        "environment": _environment(run.environment, redactor),
        "cases": [_case(case, redact) for case in run.cases],
    }
    for path in filter(None, (gpus.driver_path for gpus in run.environment.gpus)):
        doctor = doctor.replace(path, PureWindowsPath(path).name)
    lines = [redact(line) for line in doctor.splitlines() if line]
    return Survey.of(run.model_copy(update=kept), virtual=virtual, doctor=lines)


def _environment(environment: Environment, redactor: Redactor) -> Environment:
    stored = environment.model_dump(mode="json", exclude={"machines"})
    # The keys, vendors and cards' names are not the user's, even if a host is named after one.
    shared = _redacted(stored, redactor)
    for gpus, original in zip(shared["gpus"], environment.gpus, strict=True):
        gpus |= {"vendor": original.vendor, "platform": original.platform}
        if original.driver_path:
            gpus["driver_path"] = PureWindowsPath(original.driver_path).name
        for card, named in zip(gpus["cards"], original.cards, strict=True):
            card |= {"name": named.name, "uuid": "<uuid>"}
    return Environment.model_validate(shared)


def _case(case: Case, redact: Callable[[str], str]) -> Case:
    """Its id and the names of its observations are the suite's own words, and must match later."""
    details = {key: case.details[key] for key in (*_DETAILS, "observations") if key in case.details}
    kept = {"message": redact(case.message), "details": _redacted(details, redact)}
    return case.model_copy(update=kept)


def _redacted(value: Any, redact: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item, redact) for key, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item, redact) for item in value]
    return redact(value) if isinstance(value, str) else value
