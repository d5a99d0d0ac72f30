"""One table of every target against the contract. It has no times, so it can be committed."""

from collections.abc import Iterator

from vramlab.results.findings import cell_text, findings, grouped, promise_of, ran_on, web_link
from vramlab.results.markdown import code, table, text
from vramlab.results.merge import target_versions
from vramlab.results.model import BROKEN, SKIPPED, Case, MergedRun
from vramlab.results.store import RENDERING_MARK
from vramlab.results.text import gpu_kind, spelled_out

_AREAS = {
    "conformance/test_blocks.py": "Blocks",
    "conformance/test_devices.py": "Devices",
    "conformance/test_streams.py": "Streams",
    "conformance/test_capture.py": "Capture",
    "conformance/test_books.py": "Books",
    "offload": "Offloading",
    "models": "Models",
    "oom": "OOM",
    "leak": "Leaks",
    "stress": "Stress",
    "cases": "Cases",
}
_LEGEND = """\
Each box counts the promises kept out of those judged. A promise is kept if it held in every cell in
which it ran. A dash means that none was judged, because none applies or none could be run."""


def compatibility_markdown(run: MergedRun) -> str:
    return spelled_out("\n\n".join(_parts(run))) + "\n"


def _parts(run: MergedRun) -> Iterator[str]:
    yield RENDERING_MARK
    yield "# Compatibility"
    version = run.environment.packages.get("vramlab", "")
    torch = run.environment.packages.get("torch")
    facts = f"vramlab {version}" + (f" with torch {torch}" if torch else "")
    yield text(f"From {len(run.cases)} cases of the {run.plan.matrix} matrix") + (
        f" on {ran_on(run.cases)}, under {text(facts)}."
    )
    if not run.complete:
        yield "**The run is incomplete**, so a promise may be broken in a cell that is missing."
    yield _LEGEND
    judged = {_area(case) for case in run.cases if case.outcome not in SKIPPED}
    areas = [a for a in dict.fromkeys([*_AREAS.values(), *sorted(judged)]) if a in judged]
    yield table(["Target", "Version", "Ran on", *map(text, areas)], _target_rows(run, areas))
    if broken := findings(run.cases, *BROKEN):
        yield "## Broken promises"
        rows = (_broken_row(alike, run) for alike in sorted(broken, key=lambda c: c[0].target))
        yield table(["Target", "Tests", "Where", "Cause"], rows)


def _area(case: Case) -> str:
    file = case.test.partition("::")[0]
    folder = file.partition("/")[0]
    return _AREAS.get(file) or _AREAS.get(folder) or folder.capitalize()


def _target_rows(run: MergedRun, areas: list[str]) -> Iterator[list[str]]:
    for target, cases in grouped(run.cases, lambda case: case.target).items():
        for kind, own in grouped(cases, lambda case: case.gpu_kind).items():
            ran = [case for case in own if case.outcome not in SKIPPED]
            names = {case.source for case in ran or own}
            versions = target_versions((s for s in run.sources if s.name in names), target)
            vendors = ", ".join(sorted({str(case.cell.get("vendor")) for case in ran}))
            by_area = grouped(ran, _area)
            yield [
                code(target),
                text(", ".join(versions)),
                text(f"{gpu_kind(*kind)}: {vendors or 'not run'}"),
                *(_box(by_area.get(area, [])) for area in areas),
            ]


def _box(cases: list[Case]) -> str:
    judged = set(map(promise_of, cases))
    broken = {promise_of(case) for case in cases if case.outcome in BROKEN}
    score = f"{len(judged - broken)}/{len(judged)}" if judged else "-"
    return f"**{score}** ✗" if broken else score


def _broken_row(cases: list[Case], run: MergedRun) -> list[str]:
    first, promises = cases[0], dict.fromkeys(map(promise_of, cases))
    tests = ", ".join(code(promise.rpartition("::")[2]) for promise in promises)
    if first.known_failure and first.outcome == "known-failure":
        cause = text(first.known_failure.reason)
        link = web_link(first)
        cause += f" <{link}>" if link and not {*"<> \n\t"} & {*link} else ""
    else:
        cause = "**Unexplained:** " + text(first.message.partition("\n")[0][:200])
    runtimes = {case.hip_runtime for case in cases}
    tried = [
        case
        for case in run.cases
        if case.target == first.target
        and case.outcome not in SKIPPED
        and promise_of(case) in promises
        and case.hip_runtime in runtimes
    ]
    return [code(first.target), tests, text(f"{ran_on(cases)}: {_where(cases, tried)}"), cause]


def _where(broken: list[Case], tried: list[Case]) -> str:
    """The values that the broken cases have, on each axis where the tests also ran with others."""
    words = []
    for axis in broken[0].cell:
        values, others = ({c.cell[axis] for c in cs if axis in c.cell} for cs in (broken, tried))
        if values != others and all(axis in case.cell for case in broken):
            words.append(" or ".join(sorted(cell_text({axis: value}) for value in values)))
    if words:
        return ", ".join(words)
    cells = [{frozenset(case.cell.items()) for case in cases} for cases in (broken, tried)]
    return "every cell tried" if cells[0] == cells[1] else "some cells"
