"""Prints how much of the varied catalogue is caught at the first try, and fails below the goals.

    python tests/faults/score.py [SEED...]

The varied catalogue has each fault as it is written, and with its constants multiplied by each of
FACTORS. Each is tried once, in one cell of the default matrix. What that misses is tried in `full`.
"""

import os
import sys

from trials import Trial, judge, suite_tests

from vramlab.targets.faults import PREFIX, catalogue

FACTORS = (2, 3, 4, 11, 16)
GOAL = 0.95
HARMLESS = {("guard-bytes-break-alignment", 16)}  # 256 guard bytes keep the alignment
# `full` has cards on which a size can reach a constant that no default card holds.
LARGEST_CARD = {"vendor": "rocm", "machine": "mi300x", "devices": 4, "platform": "linux"}

VARIANTS = [
    (name, factor)
    for name, fault in catalogue().items()
    for factor in (1, *(FACTORS if fault.constants else ()))
    if (name, factor) not in HARMLESS
]


def missed_by(variants, *, named, place=None, **options):
    """Those that get past the tests that they name, or else past all the others."""
    cells = {}
    for name, factor in variants:
        fault = catalogue()[name]
        for test, facts in suite_tests().items():
            applies = facts["kind"] == fault.kind and facts["depth"] == "quick"
            if applies and (test in fault.caught_by) == named:
                cells[Trial(PREFIX + name, test, True, factor)] = fault.cell | (place or {})
    verdicts = judge(cells, jobs=os.cpu_count() or 1, **options)
    caught = {
        (t.target.removeprefix(PREFIX), t.factor) for t, v in verdicts.items() if v.is_a_catch
    }
    return [variant for variant in variants if variant not in caught]


def words(variants):
    return ", ".join(f"{name} x{factor}" for name, factor in variants) or "none"


def main(seeds):
    print(f"{len(VARIANTS)} variants of {len(catalogue())} faults")
    misses, survivors = 0, []
    for seed in seeds:
        missed = missed_by(missed_by(VARIANTS, named=True, seed=seed), named=False, seed=seed)
        left = missed_by(missed, named=True, seed=seed, depth="full")
        left = missed_by(left, named=True, seed=seed, depth="full", place=LARGEST_CARD)
        left = missed_by(left, named=False, seed=seed, depth="full")
        print(f"seed {seed}: the default misses {words(missed)}; full misses {words(left)}")
        misses, survivors = misses + len(missed), survivors + left
    share = 1 - misses / len(seeds) / len(VARIANTS)
    print(f"first try: {share:.1%} by the default matrix; {len(survivors)} survive full")
    sys.exit(share < GOAL or bool(survivors))


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]] or range(10))
