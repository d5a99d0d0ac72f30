"""What issue.md says, one section at a time. issue.py puts them in each recipient's order."""

from collections.abc import Iterator
from typing import Any

from vramlab.repro import record
from vramlab.repro.evidence import ADAPTER_FOLDER, Evidence, Proof
from vramlab.repro.pack import commands
from vramlab.repro.pack.redaction import Redactor
from vramlab.results import markdown
from vramlab.results.model import Case
from vramlab.results.text import cell_words, counted
from vramlab.runner.execute.options import command_line
from vramlab.sizes import format_size

_MOST_INLINE_LINES = 250
_MOST_OUTPUT_LINES = 40
_LAYERS = {
    "allocator": "the allocator, {target}, and not the driver",
    "offloader": "the offloader, {target}, and not the driver",
    "driver": "the driver",
    "virtual driver": "vramlab's virtual driver{defects}. This says nothing about any vendor's",
    "real HIP": "AMD's HIP runtime, as far as the stand-in beneath it answers as a card would",
    "caller": "the caller: the steps themselves use memory without waiting for it",
    "unknown": "not established",
}
_RACE_CHECKS = {
    "clean": "on virtual GPUs, found no unordered use of memory in these steps",
    "found": "on virtual GPUs, found ",
    "not-made": "could not be made",
}


class Sections:
    """`environment` has been redacted. All other foreign text goes through `_text` or `_block`."""

    def __init__(self, evidence: Evidence, environment: dict[str, Any], redact: Redactor) -> None:
        self.evidence, self.environment, self._redact = evidence, environment, redact
        self._case = evidence.case
        self._target = markdown.code(" ".join(filter(None, environment["target"].values())))

    def title(self) -> str:
        rule = self._text(self.evidence.rule[:200])
        what = f'"{rule}" does not hold' if self.evidence.expected else rule
        return f"{self._target} on {self._text(str(self._case.cell['vendor']))}: {what}"

    def description(self) -> str:
        evidence = self.evidence
        rows = [("Expected", evidence.expected), ("Observed", evidence.observed)]
        facts = [(label, self._text(words)) for label, words in rows if words]
        facts += [("Layer at fault", self._layer()), ("Failure rate", self.frequency())]
        if evidence.control:
            facts.append(("Passes if", evidence.control))
        facts += [("The same steps pass with", self._text(w)) for w in evidence.passes_with]
        race_check = _RACE_CHECKS[evidence.race_check] + self._text(evidence.race_finding)
        facts.append(("Race check", race_check))
        if known := self._case.known_failure:
            facts.append(("Known as", self._text(f"{known.reason} {known.link or ''}")))
        promise = (
            f"The promise under test: {self._text(self._case.rule)}" if self._case.rule else ""
        )
        message = "" if evidence.expected else self._block(self._case.message)
        listed = "\n".join(f"- **{label}:** {words}" for label, words in facts)
        return _paragraphs(self._provenance(), promise, message, listed)

    def frequency(self) -> str:
        proof = self.evidence.proof
        if proof is None or not proof.runs:
            reason = self._text(self.evidence.not_run_because)
            return f"unknown. It failed once in the suite, and this pack was not run: {reason}"
        what = "`repro.py`" if self.evidence.script else "the test"
        return f"{what} failed in {proof.failures} of {counted(proof.runs, 'run')}"

    def steps(self) -> str:
        return _paragraphs(*self._needs(), *self._script(), *self._c_file(), *self._rerun())

    def switches(self) -> str:
        evidence = self.evidence
        tried = ({evidence.control: True} if evidence.control else {}) | evidence.switches
        rows = [
            (words, "passes" if passed else "still fails", "the steps above")
            for words, passed in tried.items()
        ]
        rows += [
            (
                self._text(words),
                "passes" if other.outcome == "passed" else "still fails",
                "the test",
            )
            for words, other in _neighbours(self._case, evidence.run.cases)
        ]
        if not rows:
            return "None was tried."
        return markdown.table(("One change", "Result", "Tried on"), rows)

    def environment_table(self) -> str:
        facts, packed = self.environment, self.environment["when_packed"]
        rows = [
            ("GPUs", self.cards()),
            ("Cell", self._text(", ".join(cell_words(self._case.cell).values()))),
            ("Driver", self.driver_version()),
            ("Target", self._target),
            ("System", self._text(facts["system"])),
            ("Python", self._text(facts["python"])),
            ("Packages", self._text(", ".join(map(" ".join, facts["packages"].items())))),
        ]
        rows += [(markdown.code(name), markdown.code(v)) for name, v in packed["variables"].items()]
        return markdown.table(("", "Value"), rows)

    def cards(self) -> str:
        cards = self.environment["cards"]
        names = dict.fromkeys(f"{c['name']} ({format_size(c['total_bytes'])})" for c in cards)
        kind = "virtual " if self._case.virtual else ""
        return self._text(f"{self._case.cell['devices']} x {kind}{' or '.join(names) or 'GPU'}")

    def driver_version(self) -> str:
        driver = self.environment["driver"]
        words = f"{self._case.cell['vendor']} {driver['version'] or 'of unknown version'}"
        if kernel := driver["kernel_driver_version"]:
            words += f", kernel driver {kernel}"
        if runtime := self.evidence.hip_runtime:
            words = f"AMD's real HIP {runtime.version}, whose SHA-256 begins {runtime.build}"
        elif self._case.virtual:
            words += " (as the virtual driver reports)"
        return self._text(words)

    def packed(self, fact: str) -> str:
        return self._text(self.environment["when_packed"][fact] or "unknown")

    def _provenance(self) -> str:
        if not self._case.virtual:
            return f"**Seen on hardware:** {self.cards()}."
        if runtime := self.evidence.hip_runtime:
            return (
                f"**Seen with AMD's real HIP {runtime.version} on virtual GPUs, not on hardware:** "
                f"{self.cards()}. libamdhip64 and the target ran unmodified, over vramlab's "
                "stand-in for the HSA runtime, which is backed by host memory."
            )
        return (
            f"**Seen on virtual GPUs, not on hardware:** {self.cards()}. They are vramlab's "
            "stand-in for the vendor's library, backed by host memory; the target ran unmodified."
        )

    def _layer(self) -> str:
        evidence = self.evidence
        is_virtual_driver = evidence.layer == "driver" and not evidence.has_vendors_driver
        switched_on = ", ".join(evidence.machine.defects if evidence.machine else ())
        defects = f", with the defect {self._text(switched_on)} switched on" if switched_on else ""
        layer = _LAYERS["virtual driver" if is_virtual_driver else evidence.layer]
        if evidence.layer == "driver" and evidence.hip_runtime and not is_virtual_driver:
            layer = _LAYERS["real HIP"]
        return layer.format(target=self._target, defects=defects)

    def _needs(self) -> Iterator[str]:
        evidence = self.evidence
        if runtime := evidence.hip_runtime:
            yield (
                f"For `{commands.HIP_PLACEHOLDER}`, give the libamdhip64 of HIP {runtime.version} "
                "or the ROCm prefix that has it. The `vramlab` commands need no GPU."
            )
        if pins := commands.requirements(evidence):
            listed = ", ".join(map(markdown.code, pins))
            yield f"The target needs {listed}: `pip install -r {commands.REQUIREMENTS_FILE}`."
        if evidence.adapter:
            yield (
                f"The reporter's own modules are in `{ADAPTER_FOLDER}/`, "
                "with private text taken out of their strings and comments. `repro.py` finds them "
                "there; for `vramlab run`, put that folder on `PYTHONPATH`."
            )
            if evidence.script and evidence.adapter_suffices is False:
                yield (
                    "**Those copies are not enough.** The script fails as described only beside "
                    "the originals, which use a library, a file or a string that this pack lacks."
                )
        elif evidence.no_adapter_because:
            reason = self._text(evidence.no_adapter_because)
            yield f"**The reporter's own modules are needed, and are not in this pack:** {reason}."

    def _script(self) -> Iterator[str]:
        evidence, script = self.evidence, self.evidence.script
        if script is None:
            reason = self._text(evidence.no_script_because)
            yield f"This failure cannot be expressed as a standalone script: {reason}."
            return
        count = len(record.leaves(evidence.steps))
        stopped = " (reduction ran out of time)" if evidence.ran_out_of_time else ""
        yield (
            f"`repro.py` takes {count} of the test's {evidence.recorded_step_count} steps"
            f"{stopped}. It exits 1 while the bug is there, 0 once it is fixed and 2 if it "
            "cannot run."
        )
        if script.needs_virtual:
            yield "It uses the virtual driver's ledger, race check or injected failures."
        else:
            yield "On hardware:"
            yield self._commands([], ["python", "repro.py"], script)
        if prefix := commands.exec_words(evidence):
            yield (
                "On virtual GPUs, as it was run for this report:"
                if script.runs
                else "On virtual GPUs:"
            )
            yield self._commands(prefix, ["python", "repro.py"], script)
        if "ALLOCATOR_LIBRARY" in script.text:
            yield "Set `ALLOCATOR_LIBRARY` to the path of the allocator's library."
        yield from self._listing(script, "python")

    def _c_file(self) -> Iterator[str]:
        if source := self.evidence.c_file:
            outcome = (
                f"Compiled, it failed in {source.failures} of {counted(source.runs, 'run')}."
                if source.runs
                else f"It was not run: {self._text(source.not_run_because)}."
            )
            yield f"`repro.c` takes the same steps, and begins with its build lines. {outcome}"
            if self.evidence.hip_runtime:
                yield "Once it is built, on virtual GPUs:"
                yield self._commands(commands.exec_words(self.evidence), ["./repro"], source)
            yield from self._listing(source, "c")
        elif reason := self.evidence.no_c_file_because:
            yield f"There is no C file: {self._text(reason)}."

    def _rerun(self) -> Iterator[str]:
        yield "To run the whole test again:"
        yield self._block(command_line(commands.rerun_words(self.evidence), windows=False), "sh")
        if self.evidence.rerun and self.evidence.rerun.output:
            yield self._output(self.evidence.rerun.output)

    def _commands(self, prefix: list[str], words: list[str], source: Proof) -> str:
        variants = [[], ["--control"]] if source.control_output is not None else [[]]
        lines = [command_line([*prefix, *words, *more], windows=False) for more in variants]
        return self._block("\n".join(lines), "sh")

    def _listing(self, source: Proof, language: str) -> Iterator[str]:
        if source.text.count("\n") <= _MOST_INLINE_LINES:
            yield markdown.block(source.text, language)
        if source.output:
            yield from ("Output:", self._output(source.output))
        if source.control_output:
            yield from ("With `--control`:", self._output(source.control_output))

    def _output(self, output: str) -> str:
        lines = self._redact(output).splitlines()[-_MOST_OUTPUT_LINES:]
        return markdown.block("\n".join(line[:500] for line in lines))

    def _text(self, words: str) -> str:
        return markdown.text(self._redact(words))

    def _block(self, content: str, language: str = "text") -> str:
        return markdown.block(self._redact(content), language)


def _paragraphs(*paragraphs: str) -> str:
    return "\n\n".join(filter(None, paragraphs))


def _neighbours(case: Case, cases: list[Case]) -> Iterator[tuple[str, Case]]:
    """Cases of the run that differ from this one in a single setting."""
    for other in cases:
        if (other.test, other.target, other.gpu_kind) != (case.test, case.target, case.gpu_kind):
            continue
        changed = {axis: v for axis, v in other.cell.items() if case.cell.get(axis) != v}
        if "vendor" in changed:
            changed.pop("machine", None)
        if changed.get("devices") == 1:  # where no other device can be current
            changed.pop("current_device", None)
        if len(changed) == 1 and other.outcome in ("passed", "failed", "known-failure"):
            yield ", ".join(cell_words(changed).values()), other
