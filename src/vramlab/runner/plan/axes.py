"""The axes and durations as users write them, in files and on the command line."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import pydantic

from vramlab.errors import UsageError, unknown_word
from vramlab.runner.cell import AXES, AxisValue
from vramlab.userfiles import UserModel

Vendor = Literal["cuda", "rocm"]
Devices = Literal[1, 2, 4, 8]
Platform = Literal["linux", "wsl", "windows"]
CurrentDevice = Literal["owner", "other"]
Selection = dict[str, list[AxisValue]]

MAX_DURATION_S = 7 * 24 * 3600
_SWITCH: dict[str, AxisValue] = {
    **dict.fromkeys(("on", "true", "yes", "1"), True),
    **dict.fromkeys(("off", "false", "no", "0"), False),
}
_WORDS: dict[str, dict[str, AxisValue]] = {
    "vendor": {value: value for value in get_args(Vendor)},
    "devices": {str(value): value for value in get_args(Devices)},
    "platform": {value: value for value in get_args(Platform)},
    "current_device": {value: value for value in get_args(CurrentDevice)},
    "pinned": _SWITCH,
    "async": _SWITCH,
}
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


Duration = Annotated[
    float,
    pydantic.BeforeValidator(parse_duration),
    pydantic.WithJsonSchema({"type": ["number", "string"], "examples": ["90s", "10m", "2h"]}),
]


def values_field(description: str, alias: str | None = None) -> Any:
    return pydantic.Field(None, description=description, alias=alias, min_length=1)


class AxisValues(UserModel):
    """Some values on some axes."""

    vendor: list[Vendor] | None = values_field("The GPU vendor's API.")
    machine: list[str] | None = values_field("Virtual machines; each pairs with its own vendor.")
    devices: list[Devices] | None = values_field("How many GPUs are visible.")
    platform: list[Platform] | None = values_field("Whose memory rules apply.")
    current_device: list[CurrentDevice] | None = values_field("Which device is current at a free.")
    pinned: list[bool] | None = values_field("Whether host memory is pinned.")
    async_copies: list[bool] | None = values_field("Whether copies are asynchronous.", "async")

    def named(self) -> Selection:
        given = self.model_dump(by_alias=True, exclude_none=True)
        return {axis: list(dict.fromkeys(values)) for axis, values in given.items()}


def parse_value(axis: str, word: str) -> AxisValue:
    if axis not in _WORDS:
        return word
    try:
        return _WORDS[axis][word.strip().casefold()]
    except KeyError:
        raise UsageError(unknown_word(axis, word, _WORDS[axis])) from None


def parse_settings(option: str, settings: Iterable[str]) -> Selection:
    """The values of `--only` or `--require`, each `AXIS=VALUE` or `AXIS=VALUE,VALUE`."""
    selection: Selection = {}
    for setting in settings:
        name, _, words = setting.partition("=")
        axis = name.strip().casefold().replace("-", "_")
        try:
            if not words:
                raise UsageError("write AXIS=VALUE, such as devices=2")
            if axis not in (*AXES, "target"):
                raise UsageError(unknown_word("axis", name, (*AXES, "target")))
            is_one_name = axis == "target" or (axis == "machine" and Path(words).suffix)
            for word in [words] if is_one_name else words.split(","):
                # A machine may have any number of cards, although a cell may not.
                is_count = (option, axis) == ("--require", "devices") and word.isdecimal()
                selection.setdefault(axis, []).append(
                    int(word) if is_count else parse_value(axis, word)
                )
        except UsageError as error:
            raise UsageError(f"{option} {setting}: {error}") from None
    return selection
