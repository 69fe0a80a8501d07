"""The values of an expression. Only its listed operations exist here, so no text can ask for another."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from dsml_flower.tables.formula.expressions import Expression
from dsml_flower.tables.limits import LARGEST_NUMBER

_ARITHMETIC: dict[str, np.ufunc] = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power,
    "negative": np.negative, "log": np.log, "sqrt": np.sqrt,
}  # fmt: skip
_COMPARISONS: dict[str, np.ufunc] = {
    "==": np.equal, "!=": np.not_equal, "<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal,
}  # fmt: skip
_FAULTS = {
    "log": "takes the logarithm of zero or of a negative number",
    "sqrt": "takes the square root of a negative number",
    "/": "divides by zero",
}
UNKNOWN = 0.5  # between false and true, so that `and` is a minimum and `or` a maximum, as with R's NA
Numbers = Callable[[str], np.ndarray]


def computed(expression: Expression, numbers: Numbers, fault: Callable[[str, np.ndarray], None]) -> np.ndarray:
    """Return the values, with NaN for a missing cell. `fault` is told of the rows that have none for another reason."""
    if expression.op == "column":
        return numbers(str(expression.value))
    if expression.op == "number":
        return np.array([expression.value], float)
    parts = [computed(part, numbers, fault) for part in expression.of]
    with np.errstate(all="ignore"):
        values = _ARITHMETIC[expression.op](*parts)
    gaps = reduce(np.logical_or, map(np.isnan, parts))
    undefined = ~(np.abs(values) <= LARGEST_NUMBER) & ~gaps
    if undefined.any():
        fault(_FAULTS.get(expression.op, "has no finite value"), undefined)
    return np.where(gaps | undefined, np.nan, values)


def truth(condition: Expression, numbers: Numbers, special: Callable[[Expression], np.ndarray | None]) -> np.ndarray:
    """Return 0, 1 or `UNKNOWN` for each row. `special` answers where a column need not hold numbers."""
    answer = special(condition)
    if answer is not None:
        return answer
    if condition.op == "not":
        return 1 - truth(condition.of[0], numbers, special)
    if condition.op in ("and", "or"):
        combine = np.fmin if condition.op == "and" else np.fmax
        return reduce(combine, (truth(part, numbers, special) for part in condition.of))
    sides = [_with_infinities(part, numbers) for part in condition.of]
    gaps = reduce(np.logical_or, map(np.isnan, sides))
    if condition.op == "missing":
        return gaps.astype(float)
    return np.where(gaps, UNKNOWN, _COMPARISONS[condition.op](*sides))


def _with_infinities(expression: Expression, numbers: Numbers) -> np.ndarray:
    """Return the values as R has them: `log(0)` and `1/0` are infinite and can be compared. Only NaN is missing."""
    if expression.op == "column":
        return numbers(str(expression.value))
    if expression.op == "number":
        return np.array([expression.value], float)
    parts = [_with_infinities(part, numbers) for part in expression.of]
    with np.errstate(all="ignore"):
        return _ARITHMETIC[expression.op](*parts)
