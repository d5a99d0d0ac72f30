"""The tables in docs/contract.md and docs/faults.md say what the code says."""

import re
from pathlib import Path

from vramlab.targets.faults import MODELS, catalogue

DOCS = Path(__file__).parents[2] / "docs"


def rows(page, name_pattern):
    text = (DOCS / page).read_text(encoding="utf-8")
    return sorted(re.findall(rf"^\| `({name_pattern})` \| (.*) \|$", text, re.MULTILINE))


def test_the_contract_gives_each_tests_promise(trials):
    assert rows("contract.md", r"test_\w+") == sorted(
        (test, facts["promise"] + (" (exact)" if facts["exact"] else ""))
        for test, facts in trials.suite_tests().items()
    )


def test_the_list_of_faults_is_the_catalogue():
    assert rows("faults.md", r"[a-z0-9]+(?:-[a-z0-9]+)+") == sorted(
        (name, f"{fault.mistake}{' (exact)' if fault.exact else ''} | {fault.report or 'none'}")
        for name, fault in (catalogue() | catalogue(MODELS)).items()
    )
