"""Recorded steps as Python statements on `lab`, from which extraction starts."""

import inspect
import itertools
from collections import Counter
from typing import Any

from vramlab.gpu.functions import FUNCTIONS, NAMES
from vramlab.harness.lab import FINDING_RULES
from vramlab.repro import record
from vramlab.repro.record import CRASH_RULE, HANG_LIMIT_S, HANG_RULE, Step
from vramlab.repro.write.values import Expressions, InexpressibleError, Variables, quoted
from vramlab.steps.declaration import DECLARATIONS, Trait

TARGET_SET_UP = "pass  # the target's set-up goes here"

_WATCHDOG = f"faulthandler.dump_traceback_later({HANG_LIMIT_S}, exit=True)"
_BEFORE_FINDINGS = [
    "with suppress(RuntimeError):  # a finding says more than the error that it led to",
    "    lab.synchronize()",
]


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" if line else line for line in lines or ["pass"]]


class Statements:
    def __init__(self, steps: list[Step], lab_class: type, *, is_plain: bool) -> None:
        """`is_plain` says that the target only passes each request on to the driver."""
        self._steps, self._lab_class = steps, lab_class
        self._names: Variables[str] = Variables()
        self._values = Expressions(self._names.__getitem__)
        self._thread: Any = 0
        leaves = record.leaves(steps)
        self._uses = Counter(name for step in leaves for name in record.references(step["args"]))
        self._outputs = record.outputs(steps)
        self._default_streams = {
            step["as"]: step["args"]["device"]
            for step in leaves
            if step["do"] == "stream" and step["args"].get("default") in (True, 1)
        }
        self._bare_blocks = _can_do_without_blocks(steps)
        self._direct = self._bare_blocks and is_plain and _allocates_on_current_device(steps)

    def lines(self, rule: str, error_types: tuple[str, ...]) -> list[str]:
        """The last step is the one that breaks `rule`, by a false claim or by such an error."""
        *earlier, last = self._steps
        if rule in record.claimed_rules([last]):
            return self._block(self._steps)
        if rule in (CRASH_RULE, HANG_RULE):
            before, watchdog = self._block(earlier), [_WATCHDOG] if rule == HANG_RULE else []
            return [f"expect_survival({quoted(rule)})", *before, *watchdog, *self._block([last])]
        if rule in FINDING_RULES:
            steps = earlier if last["do"] in ("finish", "synchronize") else self._steps
            verdict = f'expect({quoted(rule)}, count(lab.take_findings()), "==", 0)'
            return [*self._block(steps), *_BEFORE_FINDINGS, verdict]
        before, words = self._block(earlier), ", ".join(map(quoted, (rule, *error_types)))
        guard = f"with expect_no_error({words}):"
        return [*before, guard, *_indented(self._block([last]))]

    def _block(self, steps: list[Step]) -> list[str]:
        lines = []
        for step, following in itertools.zip_longest(steps, steps[1:]):
            written = self._statement(step, following)
            if written and "only" in step:
                guard = "if CONTROL:" if step["only"] == "control" else "if not CONTROL:"
                written = [guard, *_indented(written)]
            lines += written
        return lines

    def _statement(self, step: Step, following: Step | None) -> list[str]:
        action = step["do"]
        if action == "rounds":
            return [f"for _ in range({step['times']}):", *_indented(self._block(step["steps"]))]
        if action == "together":
            return self._threads(step)
        if action == "switch_thread":
            self._thread = step["args"]["number"]
            return []
        if action == "start":
            device = self._values.write(step["args"].get("device", 0))
            return [f"lab.set_device({device})", TARGET_SET_UP]
        if action == "expect":
            return [self._expectation(**step["args"])]
        if action == "call":
            return self._raw_call(step)
        if action == "output":
            return []
        if self._bare_blocks and self._is_just_a_device(step.get("as")):
            return []
        expression = self._on_its_thread(self._call(step))
        if not self._uses[step.get("as", "")]:
            return [expression]
        if self._is_read_at_once(step, following):
            self._names[step["as"]] = expression
            return []
        self._names[step["as"]] = name = self._names.fresh_name(step["as"].rstrip("0123456789"))
        return [f"{name} = {expression}"]

    def _on_its_thread(self, expression: str) -> str:
        if self._thread == 0:
            return expression
        return f"on_thread({self._values.write(self._thread)}, lambda: {expression})"

    def _raw_call(self, step: Step) -> list[str]:
        """A call with one result, in its first argument, reads as an assignment."""
        args, handle = step["args"], step.get("as", "")
        outs = [isinstance(value, dict) and "out" in value for value in args["arguments"]]
        results = [self._outputs[handle, index] for index in range(sum(outs))]
        if args["function"] not in NAMES:
            raise InexpressibleError(f"the prototype of {args['function']!r} is not known")
        stems = FUNCTIONS[NAMES[args["function"]]].parameters
        is_assignment = outs[:1] == [True] and sum(outs) == 1 and not args.get("may_fail")
        lines, words, target = [], [quoted(NAMES[args["function"]])], ""
        for value, is_out, stem in itertools.zip_longest(
            args["arguments"], outs, stems[: len(outs)]
        ):
            if not is_out:
                words.append(self._values.write(value))
                continue
            stem = "value" if stem in (None, "any", "&int") else stem.removeprefix("&")
            name = self._names.fresh_name(stem)
            self._names |= dict.fromkeys(results.pop(0), name if is_assignment else f"{name}.value")
            if is_assignment:
                target = f"{name} = "
            else:
                lines.append(f"{name} = {'c_int' if value['out'] == 'int' else 'c_uint64'}()")
                words.append(f"byref({name})")
        if args.get("may_fail"):
            self._names[handle] = self._names.fresh_name("status")
            target = f"{self._names[handle]} = "
        helper = "attempt" if args.get("may_fail") else "get" if is_assignment else "check"
        return [*lines, target + self._on_its_thread(f"lab.calls.{helper}({', '.join(words)})")]

    def _is_just_a_device(self, handle: str | None) -> bool:
        """A default stream that only allocations name needs no variable."""
        return handle in self._default_streams and all(
            step["do"] == "allocate"
            for step in record.leaves(self._steps)
            if handle in record.references(step["args"])
        )

    def _is_read_at_once(self, step: Step, following: Step | None) -> bool:
        """Whether a reading can be written where it is used, in the claim that follows it."""
        return (
            following is not None
            and following["do"] == "expect"
            and record.references(following["args"]).count(step["as"]) == 1
            and self._uses[step["as"]] == 1
        )

    def _call(self, step: Step) -> str:
        action, args = str(step["do"]), step["args"]
        if self._bare_blocks and action in ("allocate", "free"):
            return self._bare_call(action, args)
        method = DECLARATIONS[action].method if action in DECLARATIONS else ""
        if not hasattr(self._lab_class, method):
            raise InexpressibleError(f"the step `{action}` has no form outside vramlab")
        signature = inspect.signature(getattr(self._lab_class, method))
        words = []
        for name, value in signature.bind("lab", **args).arguments.items():
            parameter = signature.parameters[name]
            if parameter.kind is parameter.VAR_KEYWORD:
                words += [f"{key}={self._values.write(each)}" for key, each in value.items()]
            elif name != "self" and value != parameter.default:
                is_next = list(signature.parameters).index(name) == len(words) + 1
                by_place = is_next and parameter.kind is not parameter.KEYWORD_ONLY
                words.append(("" if by_place else f"{name}=") + self._values.write(value))
        return f"lab.{method}({', '.join(words)})"

    def _bare_call(self, action: str, args: dict[str, Any]) -> str:
        helper = f"lab.{'driver' if self._direct else 'target'}.{action}"
        if action == "free":
            return f"{helper}({self._values.write(args['held'])})"
        size, stream = self._values.write(args["size_bytes"]), args["stream"]["ref"]
        if self._direct:
            return f"{helper}({size})"
        if self._is_just_a_device(stream):
            device = self._values.write(self._default_streams[stream])
            return f"{helper}({size}, device={device}, stream=0)"
        return f"{helper}({size}, {self._names[stream]}.device, {self._names[stream]}.raw)"

    def _expectation(self, claim: dict[str, Any], rule: str) -> str:
        observed, bound = self._values.write(claim["left"]), self._values.write(claim["right"])
        return f"expect({quoted(rule)}, {observed}, {quoted(claim['op'])}, {bound})"

    def _threads(self, step: Step) -> list[str]:
        lines, names = [], []
        for body in step["threads"]:
            names.append(self._names.fresh_name("thread"))
            lines += ["", f"def {names[-1]}():", *_indented(self._block(body))]
        if "in_turn" in step:
            names.append("in_turn=CONTROL")
        return [*lines, "", f"together({', '.join(names)})"]


def _can_do_without_blocks(steps: list[Step]) -> bool:
    """Whether a block can be a bare address, because nothing but `free` looks at one."""
    leaves = record.leaves(steps)
    blocks = {step.get("as") for step in leaves if step["do"] == "allocate"}
    for step in leaves:
        names_block = not blocks.isdisjoint(record.references(step["args"]))
        if names_block != (step["do"] == "free") or step["args"].get("may_refuse"):
            return False
    return bool(blocks) and not record.any_has(steps, Trait.ALL_BLOCKS)


def _allocates_on_current_device(steps: list[Step]) -> bool:
    """Then the driver's allocator needs no change of device, and can be called as it is."""
    if record.actions(steps) & {"rounds", "together", "switch_thread"}:
        return False
    for each in (record.variant(steps, "failing"), record.variant(steps, "control")):
        owners, current = record.owners(each), None
        for step in each:
            if step["do"] in ("start", "set_device"):
                current = step["args"].get("device", 0)
            elif step["do"] == "allocate":
                owner = owners.get(step["args"]["stream"]["ref"])
                if owner != current or not step["args"]["size_bytes"]:
                    return False
    return True
