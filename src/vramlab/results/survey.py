"""A survey file: a run made small, by storing once what many cases have in common."""

import json
from typing import Any, Literal, Self

import pydantic

from vramlab.results.findings import grouped
from vramlab.results.model import FORMAT, Case, CellValues, Environment, Explanation, Outcome, Run

# A few bytes of the file make a whole case in memory.
MAX_CASES = 100_000


class Place(pydantic.BaseModel):
    """One target in one cell."""

    target: str
    cell: CellValues


class Answer(pydantic.BaseModel):
    """The cases of one test that ended alike."""

    test: str
    outcome: Outcome
    at: list[int]
    """Positions in `places`."""
    message: str = ""
    known_failure: Explanation | None = None
    details: dict[str, Any] = {}


class Survey(pydantic.BaseModel):
    format: int = FORMAT
    tool: Literal["vramlab"] = "vramlab"
    virtual: bool
    complete: bool
    started: str = ""
    duration_s: float = 0.0
    notes: list[str] = []
    doctor: list[str] = []
    environment: Environment
    places: dict[str, Place]
    """By the end of their cases' ids."""
    answers: list[Answer]

    @pydantic.model_validator(mode="after")
    def _can_be_unfolded(self) -> Self:
        if sum(len(answer.at) for answer in self.answers) > MAX_CASES:
            raise ValueError(f"more than the {MAX_CASES:,} cases that a survey may hold")
        for answer in self.answers:
            if not all(0 <= position < len(self.places) for position in answer.at):
                raise ValueError(f"{answer.test} is at a place that the file does not list")
        return self

    @classmethod
    def of(cls, run: Run, *, virtual: bool, doctor: list[str]) -> Self:
        places = {_place_id(case): Place(target=case.target, cell=case.cell) for case in run.cases}
        positions = {name: position for position, name in enumerate(places)}
        shared = Answer.model_fields.keys() - {"at"}
        alike = grouped(run.cases, lambda case: json.dumps(case.model_dump(include=shared)))
        answers = [
            Answer(**json.loads(fields), at=[positions[_place_id(case)] for case in cases])
            for fields, cases in alike.items()
        ]
        answers.sort(key=lambda answer: answer.test)
        heading = run.model_dump(include=set(cls.model_fields))
        return cls(**heading, virtual=virtual, doctor=doctor, places=places, answers=answers)

    def as_run(self) -> Run:
        places = list(self.places.items())
        virtual = self.virtual or any(gpus.virtual for gpus in self.environment.gpus)
        cases = [
            Case(
                id=f"{answer.test}@{name}",
                virtual=virtual,
                **place.model_dump(),
                **answer.model_dump(exclude={"at"}),
            )
            for answer in self.answers
            for name, place in (places[position] for position in answer.at)
        ]
        return Run(**self.model_dump(include=set(Run.model_fields)), cases=cases)

    def as_text(self) -> str:
        """A line for each place and each answer, so that its owner can read it before sharing."""
        heading = self.model_dump(mode="json", exclude={"places", "answers"})
        places = [f"{json.dumps(n)}: {json.dumps(p.model_dump())}" for n, p in self.places.items()]
        answers = [json.dumps(answer.model_dump(exclude_defaults=True)) for answer in self.answers]
        start = json.dumps(heading, indent=1).removesuffix("\n}")
        return f'{start},\n "places": {{{_rows(places)}}},\n "answers": [{_rows(answers)}]\n}}\n'


def _place_id(case: Case) -> str:
    return case.id.removeprefix(f"{case.test}@")


def _rows(rows: list[str]) -> str:
    return ",".join(f"\n  {row}" for row in rows) + "\n "
