"""Telling a call's strategy from its data. Either may come first, or by keyword, and the strategy may be left out."""

from collections.abc import Sequence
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


def _is_a_strategy(value: Any) -> bool:
    """Return whether this is a strategy's name or object, or a list of them."""
    if isinstance(value, list | tuple):
        return any(map(_is_a_strategy, value))
    if isinstance(value, str):
        return value in all_strategies() and not exists(value)
    return is_strategy_object(value)


def _may_be_a_strategy(value: Any) -> bool:
    """Return whether this is a strategy or could be meant for one, as a misspelt name is."""
    if isinstance(value, list | tuple):
        return all(map(_may_be_a_strategy, value))
    if isinstance(value, str):
        return value in all_strategies() or not (exists(value) or "." in value)
    return value is None or is_strategy_object(value) or hasattr(type(value), "get_params")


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
