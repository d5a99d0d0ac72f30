"""Values of axes as users write them, in files and on the command line."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pydantic

from vramlab.axes import ATTRIBUTES, AXES, Axis, AxisValue
from vramlab.errors import UsageError, refusing, unknown_word
from vramlab.userfiles import UserModel

Selection = dict[str, list[AxisValue]]

_SWITCH: dict[str, AxisValue] = {
    **dict.fromkeys(("on", "true", "yes", "1"), True),
    **dict.fromkeys(("off", "false", "no", "0"), False),
}


def values_field(description: str, alias: str | None = None) -> Any:
    return pydantic.Field(None, description=description, alias=alias, min_length=1)


def _model_field(axis: Axis) -> Any:
    value_type: Any = Literal[axis.values] if axis.values else str
    if isinstance(axis.usual, bool):
        value_type = bool
    alias = None if axis.name == ATTRIBUTES[axis.name] else axis.name
    return list[value_type] | None, values_field(axis.description, alias)


if TYPE_CHECKING:
    _AxisFields = UserModel
else:
    _fields = {ATTRIBUTES[name]: _model_field(axis) for name, axis in AXES.items()}
    _AxisFields = pydantic.create_model("AxisFields", __base__=UserModel, **_fields)


class AxisValues(_AxisFields):
    """Some values on some axes."""

    def named(self) -> Selection:
        given = self.model_dump(by_alias=True, exclude_none=True)
        return {axis: list(dict.fromkeys(values)) for axis, values in given.items()}


def parse_value(axis: str, word: str) -> AxisValue:
    if axis not in AXES or not AXES[axis].values:
        return word
    is_switch = isinstance(AXES[axis].usual, bool)
    values = _SWITCH if is_switch else {str(value): value for value in AXES[axis].values}
    try:
        return values[word.strip().casefold()]
    except KeyError:
        raise UsageError(unknown_word(axis, word, values)) from None


def parse_settings(option: str, settings: Iterable[str]) -> Selection:
    """The values of `--only` or `--require`, each `AXIS=VALUE` or `AXIS=VALUE,VALUE`."""
    selection: Selection = {}
    for setting in settings:
        name, _, words = setting.partition("=")
        axis = name.strip().casefold().replace("-", "_")
        with refusing(f"{option} {setting}"):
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
    return selection
