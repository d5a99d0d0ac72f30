"""What tests/faults runs inside a process on virtual GPUs. Each command prints JSON."""

import functools
import itertools
import json
import sys
from collections import Counter

from vramlab.harness import LABS, Conditions, replay
from vramlab.outcomes import Violation
from vramlab.targets.registry import resolve
from vramlab.virtual import launch

# The steps that act. The others read, or judge.
OPERATIONS = {"allocate", "free", "write", "record_stream", "wait", "synchronize", "trim"}
OPERATIONS |= {"set_device", "switch_thread", "leave_free", "release", "run", "unload"}


class Labs:
    """Makes one lab after another, and counts the operations of those that it has closed."""

    def __init__(self, target):
        self.spec, self.vendor = resolve(target), launch.active().vendor
        self.latest, self.operations, self.mismatch = None, Counter(), False

    def new(self):
        self.close()
        conditions = Conditions(vendor=self.vendor, exact=True, mismatch=self.mismatch)
        open_target = functools.partial(self.spec.open, self.vendor)
        self.latest = LABS[self.spec.kind](open_target, conditions)
        return self.latest

    def close(self):
        if self.latest:
            self.latest.close()
            self.operations.update(s["do"] for s in self.latest.steps if s["do"] in OPERATIONS)
        self.latest = None


def generate(target, operations):
    """Until a sequence fails, or the target has taken this many operations."""
    from vramlab.harness import generated

    labs = Labs(target)
    if int(operations) >= 100_000:  # or most of the time would go on drawing
        generated.MACHINES["allocator"].churn_moves = 200
    seeds = itertools.count()
    while labs.operations.total() < int(operations):
        seed = next(seeds)
        labs.mismatch = seed % 2 == 1
        try:
            generated.explore(labs.spec.kind, labs.new, seed, 25)
        except Violation as violation:
            steps = labs.latest.steps
            acting = [step["do"] for step in steps if step["do"] in OPERATIONS]
            return {"rule": violation.rule, "steps": steps, "operations": acting}
        labs.close()
        print(f"seed {seed}: {labs.operations.total()} operations", file=sys.stderr)
    return {"operations": labs.operations}


def replay_from_json(target, steps):
    sys.modules["hypothesis"] = None  # so that importing it is an error
    try:
        replay(json.loads(steps), Labs(target).new())
    except Violation as violation:
        return violation.rule
    return "passed"


if __name__ == "__main__":
    command = {"generate": generate, "replay": replay_from_json}[sys.argv[1]]
    print(json.dumps(command(*sys.argv[2:])))
