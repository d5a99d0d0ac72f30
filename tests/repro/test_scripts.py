"""The helpers in repro/parts keep up with the harness and the targets that they stand for."""

import builtins
import dataclasses
import dis
import inspect

import pytest

from vramlab.harness import LABS
from vramlab.repro.write.library import Library, global_names
from vramlab.repro.write.script import Program, write_script
from vramlab.repro.write.statements import HELPERS
from vramlab.repro.write.subjects import subject_of
from vramlab.repro.write.values import Expressions, InexpressibleError
from vramlab.sizes import GiB, KiB, MiB
from vramlab.targets import registry
from vramlab.virtual import launch, pytorch
from vramlab.virtual.machines import load_machine

START = {"do": "start", "args": {}}
FINISH = {"do": "finish", "args": {}}
# Steps that only a target with the matching method can have taken.
OPTIONAL = {"trim", "counted", "reserved", "set_budget", "record_stream"}


def program(target, vendor="cuda", steps=(START, FINISH), **more):
    spec = registry.resolve(target)
    kind = spec.kind or "allocator"
    facts = {"title": "t", "rule": "r", "kind": kind, "vendor": vendor, "devices": 1} | more
    return Program(steps=list(steps), subject=subject_of(spec, kind), **facts)


def every_step(kind, left_out):
    """Each step of the lab once, with every argument. They are written out, and never taken."""
    steps = [START, {"do": "stream", "args": {"device": 0}, "as": "stream1"}]
    for name, method in inspect.getmembers(LABS[kind], lambda member: hasattr(member, "is_step")):
        names = list(inspect.signature(method).parameters)[1:]
        if name not in {"start", "expect", "stream", *left_out}:
            steps.append({"do": name, "args": dict.fromkeys(names, 1)})
    return [*steps, FINISH]


@pytest.mark.parametrize("vendor", ["cuda", "rocm"])
@pytest.mark.parametrize("target", [*registry.builtin_names(), "pluggable:a.so:b:c", "json:loads"])
def test_every_step_can_be_written_with_no_name_left_undefined(target, vendor):
    plain = program(target, vendor)
    left_out = set() if "methods" in plain.subject.parts else OPTIONAL
    source = write_script(dataclasses.replace(plain, steps=every_step(plain.kind, left_out))).source

    module = compile(source, "repro.py", "exec")
    defined = {i.argval for i in dis.get_instructions(module) if i.opname == "STORE_NAME"}
    assert global_names(source) - defined - set(dir(builtins)) == set()
    assert ("import resolve" in source) == target.startswith("reference")


@pytest.mark.parametrize("kind", ["allocator", "offloader"])
def test_helpers_take_their_steps_arguments_by_the_same_names(kind):
    library = Library(["common", "virtual", "cuda", kind, "targets/methods"], {})
    for name, method in inspect.getmembers(LABS[kind], lambda member: hasattr(member, "is_step")):
        if name not in ("start", "expect"):
            parameters = list(inspect.signature(method).parameters.values())[1:]
            positional = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
            assert library.positional(HELPERS.get(name, name)) == positional, name


def test_a_step_that_has_no_helper_is_named():
    with pytest.raises(InexpressibleError, match="`levitate`"):
        write_script(program("driver", steps=[START, {"do": "levitate", "args": {}}]))


def test_a_rule_stays_text(run_script):
    rule = 'a """ \\ {b} \n é " pass'
    claim = {"op": "==", "left": 1, "right": 1}
    steps = [START, {"do": "expect", "args": {"claim": claim, "rule": rule}}]
    source = write_script(program("driver", steps=steps, title=rule, rule=rule)).source

    assert source.isascii()
    assert run_script(source).startswith(f"ok: {rule}: ")


@pytest.mark.parametrize(
    "value", [0, 1, 255, -4 * MiB, KiB - 1, MiB + 1, MiB - KiB, 4 * GiB + 3 * MiB, 2**63 - 1]
)
def test_sizes_keep_their_value_inside_any_expression(value):
    times = {"op": "*", "left": {"op": "-", "left": 7, "right": value}, "right": value}
    text = Expressions(str).write({"op": "%", "left": times, "right": 3 * MiB})

    assert eval(text, {"KiB": KiB, "MiB": MiB, "GiB": GiB}) == (7 - value) * value % (3 * MiB)


def ordinary_use(kind):
    def step(action, made=None, **args):
        return {"do": action, "args": args} | ({"as": made} if made else {})

    stream, held = {"ref": "stream1"}, {"ref": "held1"}
    if kind == "allocator":
        use = [step("allocate", "held1", size_bytes=MiB, stream=stream), step("write", held=held)]
        reading, ending = step("damage", "faults1"), step("free", held=held)
    else:
        options = {"device": 0, "budget_bytes": 48 * MiB, "pinned": True, "async_copies": True}
        use = [step("model", "held1", sizes_bytes=[10 * MiB] * 6, **options)]
        use += [step("run", "pass1", model=held, stream=stream)]
        reading = step("wrong_weights", "faults1", result={"ref": "pass1"})
        ending = step("unload", model=held)
    claim = {"op": "==", "left": {"ref": "faults1"}, "right": 0}
    judging = [reading, step("expect", claim=claim, rule="intact")]
    return [
        START,
        step("stream", "stream1", device=0),
        *use,
        *judging,
        ending,
        step("trim"),
        FINISH,
    ]


def standalone_targets():
    specs = [registry.resolve(name) for name in registry.builtin_names()]
    return [
        pytest.param(spec, id=spec.name, marks=[pytest.mark.slow] * spec.uses_torch)
        for spec in specs
        if not spec.name.startswith("reference")
    ]


@pytest.mark.parametrize("spec", standalone_targets())
def test_each_targets_standalone_form_works(run_script, spec):
    if lack := spec.missing():
        pytest.skip(lack)
    steps = ordinary_use(spec.kind)
    source = write_script(program(spec.name, steps=steps, variables=spec.environment)).source
    variables = pytorch.environment(launch.environment(load_machine("rtx5090")))

    assert run_script(source, variables=variables).count("ok: ") == 2
