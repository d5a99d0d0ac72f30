import re

from vramlab.paths import shipped
from vramlab.targets import registry


def test_the_suite_asks_only_for_what_targets_offer():
    """A misspelt word would drop its tests from every run, in silence."""
    source = "".join(path.read_text(encoding="utf-8") for path in shipped("suite").rglob("*.py"))
    asked = set(re.findall(r'"(.*?)"', "".join(re.findall(r"offering\((.*?)\)", source))))
    assert asked
    assert asked <= {word for spec in registry.builtins().values() for word in spec.offers}
