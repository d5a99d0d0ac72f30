"""Where SMI cannot rule out a neighbour, a failure counts only if fresh processes repeat it.

The process that failed is no witness: what it lost once, it need not lose again.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from vramlab.runner.worker.assignment import Event

CONFIRMATIONS = 2
_DOUBT = "on a card that another process may be using"

Rerun = Callable[[Sequence[str]], Mapping[str, Event]]
"""Runs cases in one fresh process, and gives the results by id."""


def confirm(
    suspects: Mapping[str, Event], order: Sequence[str], rerun: Rerun
) -> Iterator[tuple[str, Event]]:
    """The result to store for each suspect. `order` has all the cases of the suspects' process."""
    cleared: dict[str, Event | None] = {}
    for identifier, result in suspects.items():
        cleared |= _first_acquittals([identifier], [identifier], rerun)
        if identifier not in cleared:
            yield identifier, result
    # Alone it lacks what the earlier cases did to the target, so it gets them back.
    followers = [identifier for identifier in cleared if identifier != order[0]]
    if followers:
        last = max(map(order.index, followers))
        in_company = _first_acquittals(followers, order[: last + 1], rerun)
        for identifier in (each for each in followers if each not in in_company):
            del cleared[identifier]
            result = suspects[identifier]
            caveat = "it passes alone, and fails after the earlier cases of its process"
            yield identifier, result | {"message": f"{result['message']} ({caveat})"}
    for identifier, again in cleared.items():
        passed = again is not None and again["outcome"] == "passed"
        ending = "then passed" if passed else "could not be judged again"
        yield identifier, unconfirmed(suspects[identifier], f"{ending} in a fresh process")


def _first_acquittals(
    suspects: Sequence[str], cases: Sequence[str], rerun: Rerun
) -> dict[str, Event | None]:
    acquittals: dict[str, Event | None] = {}
    for _ in range(CONFIRMATIONS):
        if len(acquittals) == len(suspects):
            break
        results = rerun(cases)
        for identifier in suspects:
            result = results.get(identifier)
            if result is None or result["outcome"] != "failed":
                acquittals.setdefault(identifier, result)
    return acquittals


def unconfirmed(result: Event, sequel: str) -> Event:
    """The failure's traceback stays, for whoever wants to know what was seen."""
    message = f"failed once and {sequel}, {_DOUBT}"
    return result | {"outcome": "not-run", "message": message, "details": {}}
