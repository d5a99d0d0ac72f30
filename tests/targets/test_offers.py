import re
from dataclasses import replace

from vramlab.paths import shipped
from vramlab.targets import registry


def test_the_suite_asks_only_for_what_targets_offer():
    """A misspelt word would drop its tests from every run, in silence."""
    source = "".join(path.read_text(encoding="utf-8") for path in shipped("suite").rglob("*.py"))
    asked = set(re.findall(r'"(.*?)"', "".join(re.findall(r"offering\((.*?)\)", source))))
    assert asked
    assert asked <= {word for spec in registry.builtins().values() for word in spec.offers}


def test_a_build_runs_only_on_its_vendor_and_a_static_runtime_only_on_hardware():
    rocm, cuda = (replace(registry.resolve("cupy"), built_for=each) for each in ("rocm", "cuda"))
    assert rocm.cannot_run("rocm", virtual=True) is cuda.cannot_run("cuda") is None
    assert "for rocm, not for cuda" in rocm.cannot_run("cuda")
    assert "statically" in cuda.cannot_run("cuda", virtual=True)
