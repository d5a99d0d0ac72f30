"""Durations as users write them, in files and on the command line."""

import re
from typing import Annotated, Any

import pydantic

from vramlab.errors import refusing

MAX_DURATION_S = 7 * 24 * 3600
_UNITS_S = {"h": 3600, "m": 60, "s": 1}
_DURATION_PART = (
    r"(\d{1,9}(?:\.\d{1,9})?)\s*(h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)"
)


def parse_duration(duration: Any) -> float:
    """Seconds in `90`, `90s`, `10m` or `1h 30m`."""
    text = str(duration).strip().lower()
    text += "s" if re.fullmatch(r"[\d.]+", text) else ""
    if not re.fullmatch(rf"(?:{_DURATION_PART}\s*){{1,3}}", text):
        raise ValueError(f"{duration!r} is not a duration; write one such as 90s, 10m or 2h")
    parts = re.findall(_DURATION_PART, text)
    duration_s = sum(float(number) * _UNITS_S[unit[0]] for number, unit in parts)
    if not 0 < duration_s <= MAX_DURATION_S:
        raise ValueError(f"a duration is more than nothing and at most 7 days, not {duration}")
    return duration_s


def option_seconds(option: str, duration: str) -> float:
    with refusing(option):
        return parse_duration(duration)


Duration = Annotated[
    float,
    pydantic.BeforeValidator(parse_duration),
    pydantic.WithJsonSchema({"type": ["number", "string"], "examples": ["90s", "10m", "2h"]}),
]
