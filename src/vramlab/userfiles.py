"""YAML files that people write: read as they were meant, or refused in one line with the place.

The YAML tree is walked beside the model's annotations. That is how `Linux` finds `linux`, a single
value becomes a list, the version `1.10` stays text, and every value keeps its line and column.
"""

import enum
import re
import types
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import pydantic
import yaml

from vramlab.errors import UsageError, newer_format, reading, unknown_word
from vramlab.sizes import KiB, TiB, format_size, parse_size

MAX_FILE_BYTES = 256 * KiB
MAX_VALUES = 50_000
MAX_SIZE_BYTES = 64 * TiB

_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"
_LISTS = (list, tuple, set, frozenset, Sequence)
_Location = tuple[object, ...]
_Model = TypeVar("_Model", bound=pydantic.BaseModel)


class UserModel(pydantic.BaseModel):
    """Base of everything in a user's file. A field with an alias is written by that alias."""

    model_config = pydantic.ConfigDict(extra="forbid", populate_by_name=True, allow_inf_nan=False)


def _checked_size(size: Any) -> int:
    size_bytes = parse_size(size)
    if size_bytes > MAX_SIZE_BYTES:
        raise ValueError(f"{size} is more than the limit of {format_size(MAX_SIZE_BYTES)}")
    return size_bytes


Size = Annotated[
    int,
    pydantic.BeforeValidator(_checked_size),
    pydantic.WithJsonSchema({"type": ["integer", "string"], "examples": ["16 GiB", "16GB"]}),
]


def load_file(path: Path | str, model: type[_Model], *, newest_format: int = 1) -> _Model:
    """Read `path` as a `model`, or raise UsageError("file:line:column: what is wrong").

    A ValueError from one of the model's validators is reported at the value that it validates.
    Validators get the file's folder as their context.
    The top-level key `format` is checked here, whether or not the model declares it.
    """
    reader = _YamlReader(str(path))
    try:
        root = _parse(Path(path))
        reader.check_format(root, newest_format, keep="format" in model.model_fields)
        return model.model_validate(reader.read(root, model, ()), context=Path(path).parent)
    except pydantic.ValidationError as error:
        raise reader.explain(error) from None
    except RecursionError:
        raise UsageError(f"{path}: nested too deeply, or an alias refers to itself") from None


def _parse(path: Path) -> yaml.Node:
    with reading(path), path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise UsageError(f"{path}: larger than the limit of {format_size(MAX_FILE_BYTES)}")
    try:
        documents = [
            node for node in yaml.compose_all(content, yaml.SafeLoader) if node.tag != _NULL
        ]
    except yaml.MarkedYAMLError as error:
        raise UsageError(f"{_place(path, error.problem_mark)}: {_syntax_problem(error)}") from None
    except yaml.reader.ReaderError as error:
        problem = f"not UTF-8 or UTF-16 text at position {error.position}; save it as UTF-8"
        raise UsageError(f"{path}: {problem}") from None
    if not documents:
        raise UsageError(f"{path}:1:1: the file is empty")
    if len(documents) > 1:
        raise UsageError(f"{_place(path, documents[1].start_mark)}: a second YAML document")
    root: yaml.Node = documents[0]
    return root


def _syntax_problem(error: yaml.MarkedYAMLError) -> str:
    problem = str(error.problem)
    if "'\\t'" in problem:
        return "YAML does not allow a tab here; use spaces"
    if error.context_mark is not None and error.context:
        problem += f" ({error.context} from line {error.context_mark.line + 1})"
    return f"not valid YAML: {problem}"


def _place(path: Path | str, mark: Any) -> str:
    return f"{path}:{mark.line + 1}:{mark.column + 1}" if mark else str(path)


def _folded(word: object) -> str:
    return re.sub(r"[-_ ]", "_", str(word).strip().casefold())


def _alternatives(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Annotated:
        yield from _alternatives(get_args(annotation)[0])
    elif get_origin(annotation) in (Union, types.UnionType):
        for member in get_args(annotation):
            yield from _alternatives(member)
    elif annotation is not type(None):
        yield annotation


def _is_subclass(annotation: Any, base: type) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, base)


def _is_list(annotation: Any) -> bool:
    return (get_origin(annotation) or annotation) in _LISTS


def _closed_values(annotation: Any) -> list[Any]:
    if _is_subclass(annotation, enum.Enum):
        return [member.value for member in annotation]
    return list(get_args(annotation)) if get_origin(annotation) is Literal else []


class _YamlReader:
    """Turns YAML nodes into the plain data that a model expects, and remembers their places."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._nodes: dict[_Location, yaml.Node] = {}
        self._values_read = 0

    def refuse(self, node: yaml.Node, problem: str) -> UsageError:
        return UsageError(f"{_place(self._path, node.start_mark)}: {' '.join(problem.split())}")

    def check_format(self, root: yaml.Node, newest: int, *, keep: bool) -> None:
        """Comes before all else: a newer file's unknown keys are not spelling mistakes."""
        if not isinstance(root, yaml.MappingNode):
            raise self.refuse(root, "expected lines of the form 'key: value'")
        for key, value in list(root.value):
            if not isinstance(key, yaml.ScalarNode) or _folded(key.value) != "format":
                continue
            text = value.value if isinstance(value, yaml.ScalarNode) else ""
            if not re.fullmatch(r"[1-9][0-9]{0,8}(\.0)?", text):
                raise self.refuse(value, f"format must be a whole number, such as {newest}")
            if float(text) > newest:
                raise self.refuse(value, newer_format(text, newest))
            value.value = text.removesuffix(".0")
            if not keep:
                root.value.remove((key, value))

    def read(self, node: yaml.Node, annotation: Any, location: _Location) -> Any:
        self._count(node)
        self._nodes[location] = node
        choices = list(_alternatives(annotation))
        lists = [choice for choice in choices if _is_list(choice)]
        if node.tag == _NULL:
            return None
        if isinstance(node, yaml.SequenceNode) or len(lists) == len(choices):
            items = node.value if isinstance(node, yaml.SequenceNode) else [node]
            item_type = next(iter(get_args(lists[0])), Any) if lists else Any
            return [self.read(item, item_type, (*location, i)) for i, item in enumerate(items)]
        if isinstance(node, yaml.MappingNode):
            for choice in choices:
                if _is_subclass(choice, pydantic.BaseModel):
                    return self._read_model(node, choice, location)
            return self._read_dict(node, choices, location)
        return self._read_scalar(node, choices, location)

    def _count(self, node: yaml.Node) -> None:
        self._values_read += 1
        if self._values_read > MAX_VALUES:
            raise self.refuse(node, f"more than {MAX_VALUES} values once aliases are expanded")

    def _pairs(self, node: yaml.Node) -> list[tuple[yaml.Node, yaml.Node]]:
        """A mapping's entries, with those of any `<<: *anchor` that it does not override."""
        if not isinstance(node, yaml.MappingNode):
            raise self.refuse(node, "only a mapping can be merged with '<<'")
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        inherited: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            self._count(key)
            if not isinstance(key, yaml.ScalarNode):
                raise self.refuse(key, "a key must be a plain word")
            if key.tag == _MERGE:
                for base in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    self._count(base)
                    for pair in self._pairs(base):
                        inherited.setdefault(_folded(pair[0].value), pair)
            elif (first := own.setdefault(_folded(key.value), (key, value)))[0] is not key:
                line = first[0].start_mark.line + 1
                raise self.refuse(key, f"duplicate key {key.value!r}, first given on line {line}")
        return list((inherited | own).values())

    def _read_model(
        self, node: yaml.Node, model: type[pydantic.BaseModel], location: _Location
    ) -> dict[str, Any]:
        fields = {field.alias or name: field for name, field in model.model_fields.items()}
        names = {_folded(name): name for name in fields}
        values = {}
        for key, value in self._pairs(node):
            name = names.get(_folded(key.value))
            if name is None:
                raise self.refuse(key, unknown_word("key", key.value, fields))
            if value.tag != _NULL:
                values[name] = self.read(value, fields[name].annotation, (*location, name))
            elif fields[name].is_required():
                raise self.refuse(key, f"{name} needs a value")
        return values

    def _read_dict(self, node: yaml.Node, choices: list[Any], location: _Location) -> Any:
        typed = (get_args(choice) for choice in choices if get_origin(choice) in (dict, Mapping))
        key_type, value_type = next(typed, (str, Any))
        values = {}
        for key, value in self._pairs(node):
            name = self._read_scalar(key, list(_alternatives(key_type)), location)
            values[name] = self.read(value, value_type, (*location, name))
        return values

    def _read_scalar(self, node: yaml.Node, choices: list[Any], location: _Location) -> Any:
        text: str = node.value
        closed = [value for choice in choices for value in _closed_values(choice)]
        for value in closed:
            if _folded(value) == _folded(text):
                return value
        if all(_closed_values(choice) for choice in choices):
            raise self.refuse(node, unknown_word(_subject(location), text, map(str, closed)))
        if Any not in choices:
            # pydantic reads numbers and booleans from text, without YAML 1.1's octal and base 60.
            is_hex = int in choices and re.fullmatch(r"0x[0-9a-fA-F]{1,16}", text)
            return int(text, 16) if is_hex else text
        try:
            return yaml.constructor.SafeConstructor().construct_object(node)
        except (yaml.YAMLError, ValueError):
            return text

    def explain(self, error: pydantic.ValidationError) -> UsageError:
        first = error.errors()[0]
        location: _Location = ()
        for step in first["loc"]:
            # Steps that are not in the file name a union's member or a missing key.
            if (*location, step) in self._nodes:
                location = (*location, step)
        node = self._nodes[location]
        if first["type"] == "missing":
            return self.refuse(node, f"the key {first['loc'][-1]!r} is missing")
        if first["type"] == "value_error":
            return self.refuse(node, first["msg"].removeprefix("Value error, "))
        problem = _PLAIN_WORDS.get(first["type"]) or re.sub(r"^\w+ should", "should", first["msg"])
        found = f", not {node.value[:60]!r}" if isinstance(node, yaml.ScalarNode) else ""
        return self.refuse(node, f"{_subject(location)} {problem}{found}")


_PLAIN_WORDS = {
    "bool_parsing": "should be on or off",
    "dict_type": "should be lines of the form 'key: value'",
    "float_parsing": "should be a number",
    "int_parsing": "should be a whole number",
    "model_type": "should be lines of the form 'key: value'",
    "string_type": "should be a single piece of text",
    "too_short": "should not be empty",
}


def _subject(location: _Location) -> str:
    return next((step for step in reversed(location) if isinstance(step, str)), "value")
