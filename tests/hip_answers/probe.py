"""Puts the questions of answers.tsv to the HIP library that this process finds.

    vramlab exec --machine mi300x --devices 2 --memory 4GiB --hip-runtime PATH -- \\
        python tests/hip_answers/probe.py --record

That rewrites the runtime's column. Without --record, each answer is printed as a line of JSON.
"""

import argparse
import ctypes
import json
import os
import resource
import signal
import traceback
from pathlib import Path
from typing import NamedTuple

from asking import Vocabulary

from vramlab.gpu.loaded import LINUX_NAMES, already_loaded
from vramlab.virtual.control import Control

RECORD = Path(__file__).with_name("answers.tsv")
CRASH = "crash"
VERSION_QUESTION = "hipRuntimeGetVersion(INT)"
PATIENCE_S = 120


class Row(NamedTuple):
    question: str
    marks: list[str]
    answers: list[str]


def parse(line):
    first, *answers = line.split("\t")
    question, _, marks = first.partition("  # ")
    return Row(question, marks.split(), answers)


def is_question(line):
    return line and not line.startswith("#")


def read_record():
    """The versions that head the columns, and the rows."""
    head, *lines = RECORD.read_text().splitlines()
    return parse(head).answers, [parse(line) for line in lines if is_question(line)]


def answer_in_turn(questions, pipe, with_findings):
    names = LINUX_NAMES["rocm"]
    library = already_loaded(*names) or ctypes.CDLL(names[-1])
    vocabulary = Vocabulary(library)
    for question in questions:
        signal.alarm(PATIENCE_S)
        answer = vocabulary.answer(question)
        findings = Control().take_findings() if with_findings else []
        print(json.dumps([answer, [found.kind for found in findings]]), file=pipe, flush=True)
        library.hipSetDevice(0)
        library.hipGetLastError()


def ask_in_one_process(questions, with_findings):
    """Stops short if the process dies. HIP starts only in the fork."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            answer_in_turn(questions, os.fdopen(writing, "w"), with_findings)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        answers = dict(zip(questions, map(json.loads, pipe), strict=False))
    if os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in (1, -signal.SIGALRM):
        raise SystemExit(f"could not ask: {questions[len(answers)]}")
    return answers


def ask(rows, with_findings=False):
    """Each question's answer and kinds of finding. A crash counts only in a process of its own."""
    alone = [row.question for row in rows if "alone" in row.marks]
    together = [row.question for row in rows if "alone" not in row.marks]
    answers = {}
    while together:
        answers |= ask_in_one_process(together, with_findings)
        left = [question for question in together if question not in answers]
        alone, together = alone + left[:1], left[1:]
    for question in alone:
        answers |= ask_in_one_process([question], with_findings) or {question: [CRASH, []]}
    return answers


def record(versions, rows):
    answers = ask([*rows, Row(VERSION_QUESTION, [], [])])
    number = int(answers[VERSION_QUESTION][0].partition(":")[2])
    release = f"{number // 10_000_000}.{number // 100_000 % 100}."
    columns = [place for place, version in enumerate(versions, 1) if version.startswith(release)]
    if not columns:
        raise SystemExit(f"{RECORD} has no column for HIP {release}x: add one to its first line")
    lines = RECORD.read_text().splitlines()
    for index, line in enumerate(lines):
        if is_question(line):
            cells = (line.split("\t") + [""] * len(versions))[: len(versions) + 1]
            cells[columns[0]] = answers.get(parse(line).question, [cells[columns[0]]])[0]
            lines[index] = "\t".join(cells)
    RECORD.write_text("\n".join(lines) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--record", action="store_true")
    parser.add_argument("--matching", default="", help="ask only questions that hold this text")
    parser.add_argument("--quick", action="store_true", help="leave out those marked alone")
    options = parser.parse_args()
    versions, rows = read_record()
    rows = [row for row in rows if options.matching in row.question]
    rows = [row for row in rows if not (options.quick and "alone" in row.marks)]
    if options.record:
        record(versions, rows)
    else:
        for question, answer in ask(rows, with_findings=True).items():
            print(json.dumps([question, *answer]))


if __name__ == "__main__":
    main()
