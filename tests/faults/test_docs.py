"""Each test of the contract states its promise, and docs/contract.md lists it."""

import re
from pathlib import Path

CONTRACT = Path(__file__).parents[2] / "docs" / "contract.md"


def test_each_test_has_a_promise_of_its_own(trials):
    promises = [facts["promise"] for facts in trials.suite_tests().values()]
    assert [promise for promise in promises if not re.fullmatch(r"[A-Z].*\.", promise)] == []
    assert len(set(promises)) == len(promises)


def test_the_contract_lists_every_test(trials):
    listed = re.findall(r"`(test_\w+)`", CONTRACT.read_text(encoding="utf-8"))
    assert sorted(listed) == sorted(trials.suite_tests())
