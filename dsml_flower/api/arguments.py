"""Telling a call's strategy from its data. Either may come first, or by keyword, and the strategy may be left out."""

from collections.abc import Mapping, Sequence
from os import PathLike
from os.path import exists
from typing import Any, NamedTuple

from dsml_flower.methods.base import Method
from dsml_flower.methods.catalogue import all_strategies
from dsml_flower.support.errors import InputError


class StrategyAndData(NamedTuple):
    strategy: Any  # None stands for the default.
    data: Any


def is_strategy_object(value: Any) -> bool:
    """Return whether this is a strategy, one of Flower's wrappers, or a class that was given in an object's place."""
    return isinstance(value, Method | type) or hasattr(type(value), "configure_train")


def _items_of(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _is_a_strategy(value: Any) -> bool:
    """Return whether this is a strategy's name or object, or a list that holds one."""
    names = [item for item in _items_of(value) if isinstance(item, str) and not exists(item)]
    return any(name in all_strategies() for name in names) or any(map(is_strategy_object, _items_of(value)))


def _may_be_a_strategy(value: Any) -> bool:
    """Return whether this is no table and no file. A misspelt name, say, is left to be refused as a strategy."""
    return not any(map(_is_a_table, _items_of(value)))


def _is_a_table(value: Any) -> bool:
    if isinstance(value, str):
        return value not in all_strategies() and (exists(value) or "." in value)
    return isinstance(value, PathLike | Mapping | list | tuple) or hasattr(value, "shape")


def strategy_and_data(function: str, arguments: Sequence[Any], strategy: Any, data: Any) -> StrategyAndData:
    """Return what a call of `function` means by its positional `arguments` and by these two keywords."""
    n_given = len(arguments) + sum(keyword is not None for keyword in (strategy, data))
    if n_given > 2:
        raise _too_many(function)
    if len(arguments) == 2:
        strategy, data = arguments
        if _is_a_strategy(data) or (data is None and not _may_be_a_strategy(strategy)):
            data, strategy = arguments
        elif not _may_be_a_strategy(strategy):
            raise _too_many(function)
    elif arguments and data is not None:
        strategy = arguments[0]
        if not _may_be_a_strategy(strategy):
            raise _too_many(function)
    elif arguments:
        data = arguments[0]
    if data is None or _is_a_strategy(data):
        raise InputError(f"{function} needs the sites' data, after the strategy or in its place.")
    return StrategyAndData(strategy, data)


def _too_many(function: str) -> InputError:
    return InputError(
        f"{function} takes a strategy and the sites' data, once each, and all else by keyword, as in label=. Give "
        "several sites as one list or mapping, and X and y as one pair, (X, y)."
    )
