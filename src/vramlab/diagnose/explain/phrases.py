"""Phrases: a program's words with slots for its figures, found however the lines were wrapped.

    {name}      a size with its unit: 5.06 GiB, 5,06 GiB, 25,600,000 bytes
    {name:GiB}  a size in that unit, which is not printed next to it
    {name:int}  a whole number
    <this|that> either wording; one may be empty
    ...         up to 200 characters of anything

Every repetition in the resulting expression is bounded.
"""

import functools
import re
from decimal import Decimal

_PARTS = re.compile(r"(\{\w+(?::\w+)?\}|<[^<>]*\|[^<>]*>|\.\.\.)")
_WRAP = r"[\n\r]?"
_SPACE = r"\s{0,3}"
_NUMBER = r"\d(?:[\d.,'\n\r ]{0,30}\d)?"
# Digits on the next line belong to the number only if they are all that the line has.
_INTEGER = r"\d{1,24}(?:[\n\r]\d{1,12}(?=[\n\r]))?"
_UNIT = rf"(?:b{_WRAP}y{_WRAP}t{_WRAP}e{_WRAP}s?|[kmgtpe]{_WRAP}(?:i{_WRAP})?b|[kmgtb]\b)"
_SIZE = re.compile(r"([\d.,']+)([a-z]*)")


class Phrase:
    def __init__(self, template: str) -> None:
        self._parts = _PARTS.split(template)
        slots = (part[1:-1].partition(":") for part in self._parts if part.startswith("{"))
        self._units = {name: unit for name, _, unit in slots}
        # Text that lacks this cannot hold the phrase, which is much quicker to find out.
        self.needle = max((squeezed(part) for part in self._parts[::2]), key=len)
        self._choices = [
            [self.needle],
            *(squeezed(part[1:-1]).split("|") for part in self._parts[1::2] if part[0] == "<"),
        ]

    @functools.cached_property
    def pattern(self) -> re.Pattern[str]:
        expression = "".join(map(_expression, self._parts)).removeprefix(_WRAP)
        return re.compile(expression, re.IGNORECASE | re.ASCII)

    def may_occur_in(self, squeezed_text: str) -> bool:
        return all(any(word in squeezed_text for word in choice) for choice in self._choices)

    def figures(self, match: re.Match[str]) -> dict[str, int]:
        return {name: _number(match[name], unit) for name, unit in self._units.items()}


def squeezed(text: str) -> str:
    return "".join(text.lower().split())


def _expression(part: str) -> str:
    if part == "...":
        return r"[\s\S]{0,200}?"
    if part.startswith("{"):
        name, _, unit = part[1:-1].partition(":")
        if unit == "int":
            return rf"{_WRAP}(?P<{name}>{_INTEGER})"
        return rf"{_WRAP}(?P<{name}>{_NUMBER}{'' if unit else _SPACE + _UNIT})"
    if part.startswith("<") and "|" in part:
        return f"{_WRAP}(?:{'|'.join(map(_expression, part[1:-1].split('|')))})"
    return _SPACE.join(_WRAP.join(map(re.escape, word)) for word in part.split(" "))


def _number(text: str, implied_unit: str) -> int:
    """Allocators mean powers of 1024, whether they print GiB or GB."""
    size = _SIZE.match(squeezed(text.encode("ascii", "ignore").decode()))
    digits, unit = size.groups() if size else ("0", "")
    exponent = "bkmgtpe".find((unit or implied_unit.lower())[0])
    groups = re.split(r"[.,']", digits)
    only_commas = "." not in digits
    if exponent <= 0 or len(groups) == 1 or (only_commas and len(groups[-1]) == 3):
        return int(int("".join(groups)) * 1024 ** max(exponent, 0))
    return int(Decimal(f"{''.join(groups[:-1])}.{groups[-1]}") * 1024**exponent)
