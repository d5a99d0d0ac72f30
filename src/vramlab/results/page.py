"""A merged run as one HTML page that needs no other file.

The cases travel as JSON, and the page's script draws only those on show, so that a large run opens
quickly. The script sets text and never markup, and the page's policy lets no other script run.
"""

import base64
import hashlib
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2

from vramlab.axes import environment_of
from vramlab.results.findings import cell_text, findings, gap_rows, ran_on, verdict, web_link
from vramlab.results.merge import target_versions
from vramlab.results.model import UNEXPECTED, Case, CellValues, Gap, MergedRun, SourceRun
from vramlab.results.store import RENDERING_MARK
from vramlab.results.text import GRID_AXES, SHOWN_AXES, cell_words, counted, spelled_out, under
from vramlab.virtual import DEFAULT_MACHINES

_TEMPLATES = Path(__file__).with_name("templates")
_PLOT_POINTS = 400
_LARGEST_PLOTTED = 2**64
_TRACEBACK_BUDGET_CHARACTERS = 5_000_000
_TEST_PLACEHOLDER = "\0"
_SCRIPTS = ("data.js", "plot.js", "grid.js", "lists.js", "page.js")


def page_html(run: MergedRun) -> str:
    script = "\n".join((_TEMPLATES / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    data = json.dumps(_PageData(run).whole(), separators=(",", ":"))
    page = templates.get_template("page.html").render(
        run=run,
        verdict=verdict(run),
        tone="bad" if run.failed else "good" if run.complete and run.ran_anything else "gap",
        ran_on=ran_on(run.cases),
        missing=gap_rows(run.missing),
        not_run=gap_rows(run.not_run),
        counted=counted,
        under=under,
        gpus_of=_gpus_of,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=data.replace("<", "\\u003c"),
    )
    return f"<!doctype html>\n{RENDERING_MARK}\n{spelled_out(page)}\n"


def _gpus_of(source: SourceRun) -> list[str]:
    names = []
    for gpus in source.environment.gpus:
        if gpus.virtual:
            runtime = f" under {gpus.hip_runtime}" if gpus.hip_runtime else ""
            names.append(f"virtual {gpus.machine or gpus.vendor}{runtime}")
        else:
            cards = ", ".join(card.name for card in gpus.cards)
            names.append(f"{cards} ({gpus.platform}, driver {gpus.driver_version})")
    return list(dict.fromkeys(names))


class _PageData:
    """Rows of numbers into tables of the texts and cells, which repeat a great deal."""

    def __init__(self, run: MergedRun) -> None:
        self._run = run
        self._texts: dict[str, int] = {"": 0}
        self._cells: dict[tuple[tuple[tuple[str, Any], ...], str], int] = {}
        self._traceback_room = _TRACEBACK_BUDGET_CHARACTERS
        self._disputed = {pair.id for pair in run.disagreements}
        found = findings(run.cases, *UNEXPECTED, "known-failure")
        self._findings = {id(case): n for n, alike in enumerate(found, 1) for case in alike}
        self._firsts = {id(alike[0]) for alike in found}

    def whole(self) -> dict[str, Any]:
        rows = [*map(self._row, self._run.cases), *self._missing_rows()]
        targets = dict.fromkeys(item.target for item in self._run.plan.groups + self._run.cases)
        return {
            "axes": SHOWN_AXES,
            "rows": rows,
            "texts": [_shown(text) for text in self._texts],
            "cells": [_cell(dict(cell), hip_runtime) for cell, hip_runtime in self._cells],
            "targets": [
                [spelled_out(name), ", ".join(target_versions(self._run.sources, name))]
                for name in targets
            ],
        }

    def _text(self, text: str) -> int:
        return self._texts.setdefault(text, len(self._texts))

    def _cell(self, item: Case | Gap) -> int:
        key = tuple(item.cell.items()), item.hip_runtime
        return self._cells.setdefault(key, len(self._cells))

    def _row(self, case: Case) -> list[Any]:
        """data.js reads these by position."""
        is_finding = id(case) in self._findings
        rerun = case.rerun if is_finding else case.rerun.replace(case.test, _TEST_PLACEHOLDER)
        texts = [case.outcome, case.target, case.test, case.id.removeprefix(case.test)]
        texts += [case.rule, case.message, rerun, case.source]
        row = [self._cell(case), int(case.virtual), *map(self._text, texts)]
        extra = self._extra(case)
        return [*row, round(case.duration_s, 3), *([extra] if extra else [])]

    def _extra(self, case: Case) -> dict[str, Any]:
        extra: dict[str, Any] = {
            "finding": self._findings.get(id(case)),
            "disputed": case.id in self._disputed,
            "series": plottable(case.details.get("series")),
        }
        if extra["finding"]:
            texts = {name: case.details.get(name, "") for name in ("rule", "expected", "observed")}
            texts["reason"] = case.known_failure.reason if case.known_failure else ""
            texts["link"] = web_link(case)
            texts["traceback"] = self._traceback(case)
            extra["texts"] = {name: self._text(str(text)) for name, text in texts.items()}
        return {name: value for name, value in extra.items() if value}

    def _traceback(self, case: Case) -> str:
        """Each finding keeps one. Its other cases keep theirs while there is room."""
        if case.traceback not in self._texts and id(case) not in self._firsts:
            self._traceback_room -= len(case.traceback)
            if self._traceback_room < 0:
                return "See results.json."
        return case.traceback

    def _missing_rows(self) -> Iterator[list[Any]]:
        for gap in self._run.missing:
            for case_id in gap.case_ids or [""]:
                test = case_id.rpartition(f"@{gap.target},")[0]
                texts = ["missing", gap.target, test, case_id.removeprefix(test)]
                texts += ["", "Planned, and no result came.", "", ""]
                yield [self._cell(gap), int(gap.virtual), *map(self._text, texts), 0]


def _shown(text: str) -> str:
    is_command = text.startswith("vramlab ")
    parts = text.split(_TEST_PLACEHOLDER) if is_command else [text]
    return _TEST_PLACEHOLDER.join(map(spelled_out, parts))


def _cell(cell: CellValues, hip_runtime: str) -> dict[str, Any]:
    """A hardware cell shares a row with the default virtual machine; a real HIP has its own."""
    vendor = str(cell.get("vendor", ""))
    is_default = cell.get("machine") == DEFAULT_MACHINES.get(vendor)
    twin = {axis: value for axis, value in cell.items() if axis != "machine" or not is_default}
    environment = environment_of(twin)
    row = cell_text({axis: environment[axis] for axis in GRID_AXES if axis in environment})
    runtime = spelled_out(under(hip_runtime))
    return {
        "label": spelled_out(cell_text(cell)) + runtime,
        "runtime": runtime,
        "words": cell_words(cell),
        "vendor": vendor,
        "row": row + runtime,
        "within": cell_text({a: value for a, value in twin.items() if a not in environment}),
        "order": [str(environment.get(axis, "")) for axis in GRID_AXES],
    }


def plottable(series: Any) -> dict[str, list[list[float]]] | None:
    """Each `*_bytes` list as [time, value] points. Thinning keeps every peak and trough."""
    if not isinstance(series, dict) or not isinstance(times := series.get("time_s"), list):
        return None
    lines = {}
    for name, values in series.items():
        if name.endswith("_bytes") and isinstance(values, list):
            pairs = zip(times, values, strict=False)
            points = [[time, value] for time, value in pairs if _is_number(time, value)]
            if points:
                lines[name.removesuffix("_bytes")] = _thinned(points)
    return lines or None


def _is_number(*values: Any) -> bool:
    return all(isinstance(value, int | float) and abs(value) < _LARGEST_PLOTTED for value in values)


def _thinned(points: list[list[float]]) -> list[list[float]]:
    if len(points) <= _PLOT_POINTS:
        return points
    step = math.ceil(2 * len(points) / _PLOT_POINTS)
    kept = {0, len(points) - 1}
    for start in range(0, len(points), step):
        span = range(start, min(start + step, len(points)))
        kept |= {pick(span, key=lambda place: points[place][1]) for pick in (min, max)}
    return [points[place] for place in sorted(kept)]
