"""Which of its arguments an operator writes, whether or not its schema says so."""

import functools
from typing import Any

# The batch norms update these in training, and most of them do not declare it.
_STATISTICS = ("running_mean", "running_var")
_TRAINING_FLAGS = ("training", "train")


def written_by(op: Any, args: Any, kwargs: Any) -> list[Any]:
    declared, statistics, flags = _parameters_of(op)
    if statistics and all(_given(flag, args, kwargs) for flag in flags):
        declared += statistics
    return [_given(parameter, args, kwargs) for parameter in declared]


def returned_arguments(op: Any, args: Any, kwargs: Any) -> list[Any]:
    """Those that an in-place or `out=` operator returns."""
    count = sum(bool(result.alias_info) for result in op._schema.returns)
    declared = _parameters_of(op)[0][-count:] if count else ()
    return [_given(parameter, args, kwargs) for parameter in declared]


_Parameters = tuple[tuple[int, str], ...]


@functools.cache
def _parameters_of(op: Any) -> tuple[_Parameters, _Parameters, _Parameters]:
    """Those declared as written, the running statistics, and the flags that say it is training."""
    arguments = op._schema.arguments
    named = [(position, argument.name) for position, argument in enumerate(arguments)]
    aliases = [argument.alias_info for argument in arguments]
    declared = tuple(each for each in named if aliases[each[0]] and aliases[each[0]].is_write)
    only_reads = any(word in op._schema.name for word in ("backward", "no_training", "no_update"))
    statistics = () if only_reads else tuple(each for each in named if each[1] in _STATISTICS)
    return declared, statistics, tuple(each for each in named if each[1] in _TRAINING_FLAGS)


def _given(parameter: tuple[int, str], args: Any, kwargs: Any) -> Any:
    position, name = parameter
    return args[position] if position < len(args) else kwargs.get(name)
