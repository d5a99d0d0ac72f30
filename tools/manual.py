"""Rewrite the manual's generated parts, which lie between `<!-- generated: NAME -->` and its end.

    python tools/manual.py [--run REPORT]

tests/manual fails while one is stale. How the targets fare can only come from a run, so that part
changes only with --run:

    nox -s cuda -- --virtual --out runs/cuda
    nox -s rocm -- --virtual --out runs/rocm
    vramlab report runs --out report
    python tools/manual.py --run report
"""

import argparse
import ast
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import typer
from corpus_entries import figures, load_bugs

from vramlab.cli import build_app
from vramlab.errors import CommandError
from vramlab.results.findings import grouped, promise_of, ran_on
from vramlab.results.model import BROKEN, SKIPPED, Case, Run
from vramlab.results.store import load_run
from vramlab.runner.plan.known_failures import KnownFailures
from vramlab.targets import functions, registry
from vramlab.targets.faults import MODELS, catalogue

ROOT = Path(__file__).resolve().parents[1]
PART = re.compile(r"(<!-- generated: (\w+) -->\n)(.*?)(<!-- end -->)", re.DOTALL)
Writer = Callable[[], Iterable[str]]


def row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def heading(*titles: str) -> str:
    return f"{row(*titles)}\n{'|---' * len(titles)}|"


def link(words: str, path: Path) -> str:
    return f"[{words}](../{path.relative_to(ROOT).as_posix()})"


def names(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def commands() -> Iterator[str]:
    """An option that several commands share is described under the first."""
    app: Any = typer.main.get_command(build_app())
    yield from (f"`vramlab {each.opts[0]}`: {each.help}\n" for each in app.params)
    described_under: dict[str, str] = {}
    for name in sorted(app.commands, key=lambda name: name != "run"):
        command = app.commands[name]
        yield f"## {name}\n\n{command.help}\n"
        places: dict[str, list[Any]] = {}
        for each in command.params:
            place = described_under.setdefault(_entry(each), name)
            places.setdefault(place if _flag(each) else name, []).append(each)
        yield from map(_entry, places.pop(name, []))
        for place, shared in places.items():
            yield f"- As for `{place}`: {names(map(_flag, shared))}."
        yield ""


def _flag(parameter: Any) -> str:
    return parameter.opts[0] if parameter.param_type_name == "option" else ""


def _entry(parameter: Any) -> str:
    usage = " ".join(filter(None, [_flag(parameter), parameter.metavar]))
    has_default = parameter.default is not None and parameter.default is not False
    words = [parameter.help, has_default and f"Default: `{parameter.default}`."]
    return ": ".join(filter(None, [f"- `{usage}`", " ".join(filter(None, words))]))


def vocabulary() -> Iterator[str]:
    yield f"- Shapes: {names(functions.SHAPES)}."
    yield f"- Shapes that matter only in training: {names(functions.TRAINING_SHAPES)}."
    yield f"- Optional shapes: {names(functions.EXTRA_SHAPES)}."
    habits = (*functions.CHECKPOINTING, *functions.HABITS, *functions.CONDITIONS)
    yield f"- Habits: {names(habits)}."


def tests() -> Iterator[str]:
    """Those that some fault names, which tests/faults shows to be all of the contract's."""
    every = catalogue() | catalogue(MODELS)
    promised = {test.partition("[")[0] for fault in every.values() for test in fault.caught_by}
    for path in sorted((ROOT / "suite").glob("*/test_*.py")):
        defined = (getattr(node, "name", "") for node in ast.parse(path.read_bytes()).body)
        if own := [name for name in defined if name in promised]:
            yield f"- {link(f'{path.parent.name}/{path.name}', path)}: {names(own)}"


def corpus() -> Iterator[str]:
    bugs = load_bugs()
    for group in grouped(bugs, lambda bug: bool(bug.first_try)).values():
        [figure] = figures(group, [bug for bug in group if bug.test])
        yield f"\n**{figure}**\n"
        for bug in group:
            report = f"[{bug.report}](https://github.com/{bug.report.replace('#', '/issues/')})"
            yield f"- {report}: {bug.mistake}." + ("" if bug.test else " **Missed.**")


def faults() -> Iterator[str]:
    yield heading("Kind", "Faults", "Exact")
    every = []
    for folder in ("", MODELS):
        for group, own in grouped(catalogue(folder).values(), lambda fault: fault.group).items():
            path = ROOT / "fixtures" / "faults" / folder / f"{group}.py"
            docstring = ast.get_docstring(ast.parse(path.read_bytes())) or group
            kind = f"Offloading a model's {group}" if folder else re.split("[.:]", docstring)[0]
            yield row(link(kind, path), len(own), sum(fault.exact for fault in own))
            every += own
    yield row("All", len(every), sum(fault.exact for fault in every))


def compatibility(run: Run) -> Iterator[str]:
    """A target of which no case was judged is left out."""
    judged = grouped((c for c in run.cases if c.outcome not in SKIPPED), lambda case: case.target)
    known = KnownFailures.load([], {}).entries
    folder = ROOT / "matrix" / "known-failures"  # the entries' own paths may be a wheel's
    matrix = Path(run.plan.matrix).stem
    yield f"From {len(run.cases):,} cases of the `{matrix}` matrix, on {ran_on(run.cases)}:\n"
    yield heading("Subject", "Promises kept")
    for subject, targets in grouped(judged, partial(_subject, run)).items():
        broken = [t for t in targets if any(case.outcome in BROKEN for case in judged[t])]
        files = [folder / p.name for p, entry in known if any(map(entry.names_target, broken))]
        own_file = next((path for path in files if path.stem in subject), None)
        scores = ", ".join(f"`{target}` {_score(judged[target])}" for target in targets)
        yield row(link(subject, own_file) if own_file else subject, scores)


def _subject(run: Run, target: str) -> str:
    environments = [source.environment for source in getattr(run, "sources", [])]
    versions = {each.targets.get(target) for each in [run.environment, *environments]}
    subject = registry.resolve(target).subject or "The driver"
    return " ".join([subject, *sorted(filter(None, versions))])


def _score(cases: list[Case]) -> str:
    promises = set(map(promise_of, cases))
    broken = {promise_of(case) for case in cases if case.outcome in BROKEN}
    score = f"{len(promises - broken)}/{len(promises)}"
    return f"**{score}**" if broken else score


WRITERS: dict[str, Writer] = {w.__name__: w for w in (commands, vocabulary, tests, corpus, faults)}


def rewritten(page: str, writers: Mapping[str, Writer]) -> str:
    def fill(part: re.Match[str]) -> str:
        if part[2] == compatibility.__name__ and part[2] not in writers:
            return part[0]
        text = re.sub(r"\n{3,}", "\n\n", "\n".join(writers[part[2]]())).strip()
        return f"{part[1]}\n{text}\n\n{part[4]}"

    return PART.sub(fill, page)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--run", type=Path, metavar="REPORT", help="a report of every target")
    writers = dict(WRITERS)
    if report := parser.parse_args().run:
        try:
            writers[compatibility.__name__] = partial(compatibility, load_run(report))
        except CommandError as error:
            parser.error(str(error))
    for page in (ROOT / "docs").glob("*.md"):
        page.write_text(rewritten(page.read_text(encoding="utf-8"), writers), encoding="utf-8")


if __name__ == "__main__":
    main()
