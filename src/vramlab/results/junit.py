"""A run as JUnit XML: one suite per target, one test case per case."""

from xml.etree import ElementTree

from vramlab.results.findings import grouped
from vramlab.results.model import SKIPPED, UNEXPECTED, Case, Run
from vramlab.results.text import gpu_kind, spelled_out


def junit_xml(run: Run) -> bytes:
    root = ElementTree.Element("testsuites", name="vramlab")
    for target, cases in grouped(run.cases, lambda case: case.target).items():
        suite = _child(root, "testsuite", name=target)
        if runtimes := sorted({case.hip_runtime for case in cases} - {""}):
            properties = _child(suite, "properties")
            for runtime in runtimes:
                _child(properties, "property", name="ran_on", value=gpu_kind(True, runtime))
        for case in cases:
            _add_case(suite, case)
    # A reader of this file alone must not take such a run for a green one.
    if not (run.complete and run.ran_anything):
        suite = _child(root, "testsuite", name="vramlab")
        element = _child(suite, "testcase", classname="vramlab", name="run", time="0")
        problem = "no case ran" if run.complete else "the run is incomplete"
        _child(element, "error", "\n".join(run.notes), message=problem)
    for element in (root, *root):
        _add_totals(element)
    ElementTree.indent(root)
    xml: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return xml


def _add_case(suite: ElementTree.Element, case: Case) -> None:
    kind = "virtual" if case.virtual else "hardware"
    if case.hip_runtime:  # readers take a dot for the start of a class's name
        kind += f"-under-real-hip-{case.hip_runtime.replace('.', '_')}"
    element = _child(
        suite,
        "testcase",
        classname=f"{case.target}.{kind}",
        name=case.id,
        time=f"{case.duration_s:.3f}",
    )
    if case.outcome in UNEXPECTED:
        text = "\n\n".join(filter(None, (case.rule, case.traceback, f"rerun: {case.rerun}")))
        _child(element, "failure", text, type=case.outcome, message=case.message)
    elif case.outcome in (*SKIPPED, "known-failure"):
        reason = f" ({case.known_failure.reason})" if case.known_failure else ""
        message = f"{case.outcome}: {case.message}{reason}"
        _child(element, "skipped", type=case.outcome, message=message)


def _add_totals(element: ElementTree.Element) -> None:
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for total, tag in tags.items():
        element.set(total, str(len(element.findall(f".//{tag}"))))
    element.set("time", f"{sum(float(c.attrib['time']) for c in element.iter('testcase')):.3f}")


def _child(
    parent: ElementTree.Element, tag: str, text: str = "", **attributes: str
) -> ElementTree.Element:
    element = ElementTree.SubElement(
        parent, tag, {k: spelled_out(v) for k, v in attributes.items()}
    )
    element.text = spelled_out(text)
    return element
