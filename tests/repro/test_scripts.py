"""Scripts are cut from the steps and adapters that the suite runs, and mean the same."""

import ast
import builtins
import dataclasses
import inspect
import json
import subprocess
import symtable
import sys
from pathlib import Path

import pytest

import vramlab
from vramlab.repro.write import script
from vramlab.repro.write.script import Program, write_script
from vramlab.repro.write.values import Expressions, InexpressibleError
from vramlab.sizes import GiB, KiB, MiB
from vramlab.steps.declaration import DECLARATIONS
from vramlab.targets import registry
from vramlab.targets.spec import TargetSpec
from vramlab.virtual import launch, pytorch
from vramlab.virtual.machines import load_machine

START = {"do": "start", "args": {}}
FINISH = {"do": "finish", "args": {}}
MACHINES = {"cuda": "rtx5090", "rocm": "rx9070xt"}
# Steps that only a target with the matching method can have taken.
OPTIONAL = {
    "counted": "counted_bytes",
    "reserved": "reserved_bytes",
    "unbooked": "reserved_bytes",
    "set_budget": "set_budget",
    "record_stream": "record_stream",
    "pause": "pause",
    "resume": "resume",
}


def program(target, vendor="cuda", steps=(START, FINISH), **more):
    spec = registry.resolve(target)
    facts = {"title": "t", "rule": "r", "kind": spec.kind or "allocator", "devices": 2} | more
    return Program(steps=list(steps), spec=spec, vendor=vendor, **facts)


def step(action, made=None, **args):
    return {"do": action, "args": args} | ({"as": made} if made else {})


def ref(handle):
    return {"ref": handle}


def every_step(plain):
    """Each step once, with every argument. They are written out, and never taken."""
    classes = [owner for _, owner in script._parts(plain).classes["target"]]
    methods = {getattr(node, "name", "") for owner in classes for node in owner.body}
    steps = [START]
    for name, declared in DECLARATIONS.items():
        is_offered = name not in OPTIONAL or methods & {OPTIONAL[name], "__getattr__"}
        if is_offered and (method := getattr(plain.steps_class, declared.method, None)):
            parameters = list(inspect.signature(method).parameters)[1:]
            steps.append(step(name, f"{name}1", **dict.fromkeys(parameters, 1)))
    return [*steps, FINISH]


def undefined_names(source):
    top = symtable.symtable(source, "repro.py", "exec")
    defined = {s.get_name() for s in top.get_symbols() if s.is_assigned() or s.is_imported()}
    used, scopes = set(), [top]
    while scopes:
        scope = scopes.pop()
        scopes += scope.get_children()
        used |= {s.get_name() for s in scope.get_symbols() if s.is_global() and s.is_referenced()}
    return used - defined - set(dir(builtins))


TARGETS = [
    *((name, spec.kind) for name, spec in registry.builtins().items()),
    ("pluggable:a.so:b:c", "allocator"),
    *(("json:loads", kind) for kind in ("allocator", "offloader", "model")),
    ("driver", "driver"),
]


@pytest.mark.parametrize(
    ("target", "kind", "vendor"),
    [
        (target, kind, vendor)
        for target, kind in TARGETS
        for vendor in MACHINES
        # A function that offloads a model is copied alike for both, as it calls no driver.
        if vendor == "cuda" or kind != "model" or target == "json:loads"
    ],
)
def test_every_step_can_be_written_for_every_target(target, kind, vendor):
    plain = program(target, vendor, kind=kind)
    source = write_script(dataclasses.replace(plain, steps=every_step(plain))).text

    tree = ast.parse(source, feature_version=(3, 9))
    assert undefined_names(source) == set()
    names = [node.name for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    assert len(names) == len(set(names))
    assert ("from vramlab" in source) == target.startswith("reference")
    code = [line for line in source.splitlines() if not line.startswith("from ")]
    assert [line for line in code if len(line) > 100] == []


def test_the_steps_and_the_binding_need_only_the_standard_library():
    package_root = str(Path(vramlab.__file__).parents[1])
    imports = "import vramlab.steps.allocators, vramlab.steps.offloaders, vramlab.steps.driver"
    imports += ", vramlab.repro.write.runtime"
    imports += ", vramlab.targets.adapters.driver.allocators, vramlab.targets.adapters.pluggable"
    source = f"import sys; sys.path.append({package_root!r}); {imports}"
    subprocess.run([sys.executable, "-I", "-S", "-c", source], check=True)


def read(action, **args):
    """A reading, and a claim about it that always holds."""
    claim = {"op": "!=", "left": ref("reading1"), "right": -99}
    return [step(action, "reading1", **args), step("expect", claim=claim, rule=action)]


def allocator_tour():
    block, batch, home, other = map(ref, ("block1", "batch1", "stream1", "stream2"))
    return [
        START,
        step("stream", "stream1", device=1),
        step("stream", "stream2", device=1),
        step("used", "used1", device=1),
        step("allocate", "block1", size_bytes=3 * MiB, stream=home),
        step("allocate_many", "batch1", times=3, size_bytes=5 * MiB, stream=other),
        *(step("gate", stream=home), step("write", held=block), step("write", held=batch)),
        *(step("wait", stream=other, earlier=home), step("synchronize", stream=other)),
        *(*read("damage"), *read("overlaps"), *read("misaligned"), *read("owner", block=block)),
        *(*read("granted", held=batch), *read("growth", device=1, since=ref("used1"))),
        *read("lasting_growth", device=1, since=2**40),
        *(*read("used_by_smi", device=1), *read("current_device"), *read("pending_error")),
        *(step("free", held=batch), step("free", held=batch), step("synchronize"), step("trim")),
        step("leave_free", "ballast1", device=1, room_bytes=GiB),
        step("exhaust", "batch2", size_bytes=128 * MiB, stream=home),
        *read("granted", held=ref("batch2")),
        *(step("free", held=ref("batch2")), step("release", ballast=ref("ballast1"))),
        *(step("shuffle", batch=batch, seed=1), *read("stranded", stream=home)),
        step("inject", kind="any", persistent=True),
        step("allocate_through_faults", "block2", size_bytes=4 * GiB, stream=home),
        *(*read("stop_injecting"), *read("granted", held=ref("block2"))),
        *read("free_under_injection", block=block),
        step("absorb_cache", sizes_bytes=[MiB], stream=home),
        *read("ledger", entry="device_bytes"),
    ]


def offloader_tour():
    options = {"device": 1, "budget_bytes": 48 * MiB, "pinned": True, "async_copies": True}
    model, stream = ref("model1"), ref("stream1")
    return [
        START,
        step("stream", "stream1", device=1),
        step("model", "model1", sizes_bytes=[10 * MiB] * 6, **options),
        step("run", "pass1", model=model, stream=stream, measure=True),
        step("run", "pass2", model=model, stream=stream, interrupt_at=2),
        *(*read("wrong_weights", result=ref("pass1")), *read("wrong_weights", result=ref("pass2"))),
        *(*read("peak_used", result=ref("pass1")), *read("refused", result=ref("pass1"))),
        *(*read("pinned_weights", model=model), *read("changed_weights", model=model)),
        step("revise", "model2", model=model),
        step("twin", "model3", model=ref("model2")),
        step("run", "pass3", model=ref("model3"), stream=stream),
        *read("wrong_weights", result=ref("pass3")),
        *(step("unload", model=ref("model3")), step("synchronize"), step("trim")),
        *read("ledger", entry="device_bytes"),
    ]


def model_tour():
    """Passes only, which every such target offers."""
    trainee, graph = ref("trainee1"), ref("graph1")
    return [
        START,
        step("stream", "stream1", device=0, default=True),
        step("offload", "trainee1", stream=ref("stream1"), shapes=["buffers"], blocks=5),
        step("forward", "graph1", trainee=trainee, trains=False, measure=True),
        *(*read("most_in_use", graph=graph), *read("kept_activations", graph=graph)),
        *(*read("in_tensors", device=0), *read("in_use", device=0)),
        *read("wrong_values", trainee=trainee),
        step("trim"),
        *read("ledger", entry="device_bytes"),
    ]


def driver_tour():
    host = {"address": ref("buffer1"), "size_bytes": 4096}
    return [
        START,
        step("buffer", "buffer1", size_bytes=4096),
        step("paint", **host, first=7, stride=1),
        *(
            *read("mismatches", **host, first=7, stride=1),
            *read("mismatches", **host, first=7, stride=0),
        ),
    ]


TOURS = {
    "allocator": allocator_tour,
    "offloader": offloader_tour,
    "model": model_tour,
    "driver": driver_tour,
}
IN_THE_SUITE = """
    import json, sys
    from vramlab.harness import LABS, Conditions, replay
    from vramlab.targets.registry import resolve

    target, kind, vendor, steps = json.loads({request!r})
    lab = LABS[kind](lambda: resolve(target).open(vendor), Conditions(vendor=vendor, exact=True))
    handles = {{}}
    for step in steps:
        replay([step], lab, handles)
        if step["do"] == "expect":
            rule, observed = step["args"]["rule"], int(handles["reading1"])
            print(f"ok: {{rule}}: expected != -99, {{observed=}}")
"""


def toured_targets():
    yield pytest.param("driver", "driver", "rocm")
    for name, spec in registry.builtins().items():
        if name == "torch-memory-saver":
            continue  # the tour fills the card, which ends its process
        if {"torch", "torch-memory-saver", "cuda-core"} & set(spec.packages):
            yield pytest.param(name, spec.kind, "cuda", marks=pytest.mark.slow)
        else:
            yield from (pytest.param(name, spec.kind, vendor) for vendor in MACHINES)


@pytest.mark.parametrize(("target", "kind", "vendor"), list(toured_targets()))
def test_a_script_takes_the_readings_that_the_suite_takes(run_script, target, kind, vendor):
    plain = program(target, vendor, TOURS[kind](), kind=kind, rule="ledger")
    if lack := plain.spec.missing() or plain.spec.cannot_run(vendor, virtual=True):
        pytest.skip(lack)
    machine = launch.environment(load_machine(MACHINES[vendor]), devices=2)
    variables = pytorch.environment(machine) | dict(plain.spec.environment)
    request = json.dumps([target, kind, vendor, plain.steps])

    def readings(source):
        lines = run_script(source, variables=variables).splitlines()
        return [line for line in lines if line.startswith("ok: ") and "observed=" in line]

    in_the_suite = readings(IN_THE_SUITE.format(request=request))
    assert len(in_the_suite) == sum(each["do"] == "expect" for each in plain.steps)
    assert readings(write_script(plain).text) == in_the_suite


@pytest.mark.parametrize(
    ("kind", "target", "most_lines"),
    [
        ("allocator", "driver", 600),
        ("offloader", "reference-offload", 350),
        ("driver", "driver", 95),
    ],
)
def test_even_a_script_of_many_kinds_of_step_stays_short(kind, target, most_lines):
    source = write_script(program(target, "cuda", TOURS[kind](), kind=kind)).text
    assert len(source.splitlines()) <= most_lines


ADAPTER = """
import ctypes as ct
import functools
import os.path

@functools.cache
def width() -> int:
    return ct.sizeof(ct.c_void_p) + len(os.path.sep)

class Odd:
    def allocate(self, size_bytes: int, device: int, stream: int) -> int:
        return width()

    def free(self, address: int) -> None:
        super().free(address)
"""


def test_an_adapter_is_copied_with_its_imports_and_decorators_or_refused(tmp_path, monkeypatch):
    (tmp_path / "odd.py").write_text(ADAPTER)
    monkeypatch.setattr(vramlab, "__path__", [*vramlab.__path__, str(tmp_path)])
    spec = TargetSpec("odd", "allocator", "vramlab.odd:Odd")
    steps = [START, step("stream", "stream1", device=0)]
    steps.append(step("allocate", "block1", size_bytes=1, stream=ref("stream1")))
    plain = dataclasses.replace(program("driver", steps=steps), spec=spec)

    source = write_script(plain).text
    assert undefined_names(source) == set()
    assert "@functools.cache\ndef width():" in source
    with pytest.raises(InexpressibleError, match="needs its class"):
        write_script(dataclasses.replace(plain, steps=[*steps, step("free", held=ref("block1"))]))


def test_a_step_that_has_no_helper_is_named():
    with pytest.raises(InexpressibleError, match="`levitate`"):
        write_script(program("driver", steps=[START, {"do": "levitate", "args": {}}]))


def test_a_rule_stays_text(run_script):
    rule = 'a """ \\ {b} \n é " pass'
    claim = {"op": "==", "left": 1, "right": 1}
    steps = [START, {"do": "expect", "args": {"claim": claim, "rule": rule}}]
    source = write_script(program("driver", steps=steps, title=rule, rule=rule)).text

    assert source.isascii()
    assert run_script(source).startswith(f"ok: {rule}: ")


@pytest.mark.parametrize(
    "value", [0, 1, 255, -4 * MiB, KiB - 1, MiB + 1, MiB - KiB, 4 * GiB + 3 * MiB, 2**63 - 1]
)
def test_sizes_keep_their_value_inside_any_expression(value):
    times = {"op": "*", "left": {"op": "-", "left": 7, "right": value}, "right": value}
    text = Expressions(str).write({"op": "%", "left": times, "right": 3 * MiB})

    assert eval(text, {"KiB": KiB, "MiB": MiB, "GiB": GiB}) == (7 - value) * value % (3 * MiB)


@pytest.mark.parametrize(("size_bytes", "status"), [(MiB, 0), (GiB, 2)])
def test_a_script_that_may_fill_a_card_under_wsl_asks_first(size_bytes, status):
    steps = [START, step("stream", "stream1", device=0)]
    steps += [step("allocate", "block1", size_bytes=size_bytes, stream=ref("stream1")), FINISH]
    source = write_script(program("driver", "cuda", steps)).text
    environment = launch.environment(load_machine("rtx3060"), platform="wsl")
    del environment["VRAMLAB_RISK_WINDOWS_CRASH"]
    done = subprocess.run([sys.executable, "-c", source], env=environment, capture_output=True)
    assert (done.returncode, b"crash Windows" in done.stderr) == (status, bool(status)), done.stderr
