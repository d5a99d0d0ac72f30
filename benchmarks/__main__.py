"""python -m benchmarks [--traces DIR] [ROW...]"""

import argparse
import sys
from pathlib import Path

from benchmarks import (
    cached,
    dry,
    endurance,
    offloading,
    records,
    runner,
    traces,
    training,
    verdict,
)
from benchmarks.measuring import BenchmarkError
from vramlab.errors import CommandError, unknown_word

VERDICTS = {True: "met", False: "**missed**", None: ""}


def rows(folder):
    replays = traces.Replays(folder)
    return {
        "verdict": verdict.time_to_a_verdict,
        "runner": runner.trivial_cases,
        "smallest-card": replays.smallest_card,
        "peak-reserved": replays.peak_reserved,
        "repeated-step": replays.repeated_step,
        "cached-pair": cached.cached_pair,
        "offloaded-step": offloading.offloaded_step,
        "pinned-bytes": offloading.pinned_bytes,
        "virtual-step": training.virtual_step,
        "real-cards": records.real_cards,
        "dry-step": dry.dry_step,
        "endurance": endurance.ten_million_calls,
    }


def print_table(lines):
    cells = [("Case", "vramlab", "Peer", "Goal", "Verdict")]
    cells += [(line.case, line.ours, line.peer, line.goal, VERDICTS[line.met]) for line in lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    for row in cells:
        print("|", " | ".join(map(str.ljust, row, widths)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measure vramlab beside its peers, on virtual GPUs. The exit status is 0 "
        "whether or not goals are met, and 3 if a row could not be measured.",
    )
    parser.add_argument(
        "--traces", type=Path, metavar="DIR", help="public traces, as CSV files or snapshots"
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(rows(None))}")
    arguments = parser.parse_args()
    if arguments.traces and not traces.trace_files(arguments.traces):
        parser.error(f"no .csv or .pickle file in {arguments.traces}")
    known = rows(arguments.traces)
    for name in set(arguments.rows) - known.keys():
        parser.error(unknown_word("row", name, known))
    verdicts = {}
    for name in arguments.rows or known:
        print(f"\n## {name}\n\n{' '.join(known[name].__doc__.split())}\n", flush=True)
        try:
            lines = list(known[name]())
        except (BenchmarkError, CommandError) as error:
            print(f"Not measured: {error}")
            verdicts[name] = "not measured"
            continue
        print_table(lines)
        judged = [line.met for line in lines if line.met is not None]
        verdicts[name] = f"{VERDICTS[all(judged)]}, with {sum(judged)} of {len(judged)} goals met"
    print("\n## Summary, on virtual GPUs\n")
    for name, outcome in verdicts.items():
        print(f"- {name}: {outcome}")
    return 3 if "not measured" in verdicts.values() else 0


if __name__ == "__main__":
    sys.exit(main())
