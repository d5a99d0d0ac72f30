"""The text of `vramlab plan` and `vramlab doctor`."""

import platform
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from vramlab.axes import TEST_AXES, spell
from vramlab.errors import CommandError
from vramlab.results.findings import grouped
from vramlab.results.model import Card, Gpus
from vramlab.results.terminal import cell_label
from vramlab.results.text import counted, printable
from vramlab.runner.plan.discovery import discover_each
from vramlab.runner.plan.environment import discover_virtual, package_versions
from vramlab.runner.plan.planning import RunPlan
from vramlab.sizes import format_size
from vramlab.targets import registry
from vramlab.virtual import DEFAULT_MACHINES, launch
from vramlab.virtual.machines import load_machine, machine_names
from vramlab.virtual.real_hip.finding import installed_libraries
from vramlab.virtual.real_hip.opening import open_runtime


def plan_lines(plan: RunPlan) -> list[str]:
    lines = [*plan.where()]
    for (cells, refusal), alike in grouped(plan.placements, lambda p: (p.cells, p.refusal)).items():
        targets = [placement.spec.name for placement in alike]
        values = {a: dict.fromkeys(spell(c.axes()[a]) for c in cells) for a in TEST_AXES}
        axes = " ".join(f"{axis}={','.join(words)}" for axis, words in values.items())
        lines += ["", cell_label(cells[0].using().axes())]
        lines += [f"  {counted(len(cells), 'cell'):<10}{axes}", f"  targets   {', '.join(targets)}"]
        lines += [f"  {': '.join(refusal)}"] if refusal else []
    cell_count = len({cell for placement in plan.placements for cell in placement.group.cells})
    target_count = len({placement.group.target for placement in plan.placements})
    lines += ["", *(f"note: {note}" for note in plan.notes)]
    lines += [
        f"{counted(target_count, 'target')} and {counted(cell_count, 'cell')} in "
        f"{counted(len(plan.placements), 'group')}, depth {plan.matrix.depth}"
    ]
    return [printable(line) for line in lines]


def doctor_lines() -> list[str]:
    found = discover_each(DEFAULT_MACHINES)
    versions = ", ".join(f"{name} {version}" for name, version in package_versions().items())
    lines = [f"Python {platform.python_version()} on {platform.platform()}", versions, "", "GPUs"]
    for gpus in found.values():
        lines += _gpu_lines(gpus)
    lines += [
        "",
        "Virtual GPUs",
        *_virtual_lines(),
        *_real_hip_lines(),
        "",
        "Targets",
        *_target_lines(),
        "",
    ]
    if usable := [vendor for vendor, gpus in found.items() if gpus.cards]:
        lines.append(f"`vramlab run` will use the {' and '.join(usable)} GPUs above.")
    elif launch.why_unavailable():
        lines.append("`vramlab run` has nothing to run on.")
    else:
        lines.append("`vramlab run` will use virtual GPUs.")
    return [printable(line) for line in lines]


def _gpu_lines(gpus: Gpus) -> Iterator[str]:
    if not gpus.cards:
        yield f"  {gpus.vendor}: none ({gpus.unavailable})"
        return
    kind = counted(len(gpus.cards), "virtual GPU" if gpus.virtual else "GPU")
    yield f"  {gpus.vendor}: {kind} under {gpus.platform}"
    yield f"    driver {gpus.driver_version} at {gpus.driver_path}"
    for number, card in enumerate(gpus.cards):
        use = _use_of(card) if number in gpus.testable_cards else "integrated, so not used"
        size = format_size(card.total_bytes)
        yield f"    {number}: {card.name}, {size}, {card.pci_address}: {use}"
    yield from (f"    {gap}" for gap in gpus.smi_gaps)


def _use_of(card: Card) -> str:
    if card.exclusive:
        return "nothing else uses it"
    users = ["drives a display"] if card.drives_display else []
    users += ["serves another process"] if card.other_processes else []
    if card.unexplained_bytes:
        users.append(f"has {format_size(card.unexplained_bytes)} in use that SMI does not explain")
    use = " and ".join(users) or "SMI cannot tell who uses it"
    return f"{use}, so filling and crash-prone tests need --allow-shared"


def _virtual_lines() -> Iterator[str]:
    if reason := launch.why_unavailable():
        yield f"  none: {reason}"
        return
    machines = [load_machine(name) for name in machine_names()]
    for vendor, default in DEFAULT_MACHINES.items():
        trial = discover_virtual(load_machine(default), "linux")
        names = ", ".join(machine.name for machine in machines if machine.vendor == vendor)
        yield f"  {vendor}: {names if trial.cards else f'not working ({trial.unavailable})'}"


def _real_hip_lines() -> list[str]:
    if launch.why_unavailable():
        return []
    with ThreadPoolExecutor() as pool:
        lines = list(pool.map(_real_hip_line, installed_libraries()))
    return ["", "AMD's HIP runtimes, for --hip-runtime", *(lines or ["  none found"])]


def _real_hip_line(library: Path) -> str:
    try:
        runtime = open_runtime(str(library))
    except CommandError as error:
        return f"  {error}"
    return f"  {runtime.version} at {runtime.path}"


def _target_lines() -> Iterator[str]:
    for name, spec in registry.builtins().items():
        if missing := spec.missing():
            state = missing.removeprefix(f"{name} ")
        elif spec.checkout and (lack := spec.checkout.lack()):
            state = lack
        else:
            limits = [f"not on {v}: {why}" for v in DEFAULT_MACHINES if (why := spec.cannot_run(v))]
            state = "; ".join([f"ready {spec.version() or ''}".strip(), *limits])
        yield f"  {name:<19} {spec.kind or '':<11}{state}"
