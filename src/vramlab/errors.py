"""Errors that end a command with one line and a documented exit status."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class CommandError(Exception):
    exit_status = 1


class UsageError(CommandError):
    """Bad usage or input. The message names the cause and, for a file, the place."""

    exit_status = 2


class CannotRunError(CommandError):
    """The request is valid, but this machine lacks what it needs."""

    exit_status = 3


@contextmanager
def reading(path: object) -> Iterator[None]:
    """Name the user's file that could not be opened or read."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"{path}: cannot be read: {error.strerror}") from None


@contextmanager
def refusing(place: object = None) -> Iterator[None]:
    """Turn a ValueError into a UsageError, and name the option or file that either is about."""
    try:
        yield
    except (ValueError, UsageError) as error:
        raise UsageError(f"{place}: {error}" if place else str(error)) from None


def newer_format(found: object, newest: int) -> str:
    return f"format {found} is newer than this vramlab reads ({newest}); upgrade it"


def unknown_word(kind: str, word: str, valid: Iterable[str]) -> str:
    """Say that `word` is no valid `kind`, and name the nearest one that is."""
    by_folded = {choice.casefold(): choice for choice in valid}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1, cutoff=0.4)
    if nearest:
        return f"unknown {kind} {word!r}; did you mean {by_folded[nearest[0]]!r}?"
    choices = f"; choose from {', '.join(by_folded.values())}" if by_folded else ""
    return f"unknown {kind} {word!r}{choices}"
