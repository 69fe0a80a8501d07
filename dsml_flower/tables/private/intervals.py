"""The bounds of computed terms and of the matrix's columns, from those of the file's columns."""

import math
from collections.abc import Callable
from itertools import product

import numpy as np

from dsml_flower.tables.design import Design
from dsml_flower.tables.formula.expressions import Expression
from dsml_flower.tables.formula.splines import basis
from dsml_flower.tables.formula.structure import Factor
from dsml_flower.tables.private.settings import LARGEST_BOUND, Bounds

_POINTS_OF_A_SPLINE = 2001


class Unbounded(Exception):
    """An expression has no finite value somewhere within its columns' bounds. The message says what it does there."""


def interval_of(expression: Expression, bounds_of: Callable[[str], Bounds]) -> Bounds:
    """Return bounds that hold every value of an expression, by interval arithmetic."""
    if expression.op == "column":
        return bounds_of(str(expression.value))
    if expression.op == "number":
        return Bounds(float(expression.value), float(expression.value))
    operands = [interval_of(part, bounds_of) for part in expression.of]
    try:
        values = _extremes(expression.op, *operands)
    except OverflowError:
        values = [math.inf]
    if not all(abs(value) <= LARGEST_BOUND for value in values):
        raise Unbounded(f"can be larger than {LARGEST_BOUND:g}")
    return Bounds(min(values), max(values))


def _extremes(operator: str, first: Bounds, second: Bounds | None = None) -> list[float]:
    """Return values of an operation among which are its least and its greatest."""
    if second is None:
        return _extremes_of_a_function(operator, first)
    if operator == "^":
        return _extremes_of_a_power(first, second)
    corners = list(product(first, second))
    if operator == "+":
        return [left + right for left, right in corners]
    if operator == "-":
        return [left - right for left, right in corners]
    if operator == "*":
        return [left * right for left, right in corners]
    if _holds_zero(second):
        raise Unbounded("can divide by zero")
    return [left / right for left, right in corners]


def _extremes_of_a_function(function: str, operand: Bounds) -> list[float]:
    if function == "negative":
        return [-end for end in operand]
    if function == "log":
        if operand.low <= 0:
            raise Unbounded("can take the logarithm of zero or of a negative number")
        return [math.log(end) for end in operand]
    if operand.low < 0:
        raise Unbounded("can take the square root of a negative number")
    return [math.sqrt(end) for end in operand]


def _extremes_of_a_power(base: Bounds, exponent: Bounds) -> list[float]:
    is_whole = exponent.low == exponent.high and exponent.low.is_integer()
    if base.low < 0 and not is_whole:
        raise Unbounded("can take a fractional power of a negative number")
    if _holds_zero(base) and exponent.low < 0:
        raise Unbounded("can divide by zero")
    bases = [*base, 0.0] if _holds_zero(base) else list(base)
    return [math.pow(left, right) for left, right in product(bases, exponent)]


def _holds_zero(bounds: Bounds) -> bool:
    return bounds.low <= 0 <= bounds.high


def matrix_bounds(design: Design) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and the greatest value of each column of a public design's matrix, as it is scaled.

    A spline's are found on a grid, so they serve to choose a clipping norm, and do not replace the clipping.
    """
    lows: list[float] = []
    highs: list[float] = []
    for term in design.model_terms:
        centre, scale = design.scaling_of(term)
        for factor_bounds in product(*(_bounds_of_columns(factor, design) for factor in term)):
            corners = [math.prod(corner) for corner in product(*factor_bounds)]
            lows.append((min(corners) - centre) / scale)
            highs.append((max(corners) - centre) / scale)
    return np.array(lows), np.array(highs)


def _bounds_of_columns(factor: Factor, design: Design) -> list[tuple[float, float]]:
    feature = design.feature(factor.feature)
    if feature.bounds is None:
        return [(0.0, 1.0)] * feature.width
    if not factor.df:
        return [feature.bounds]
    columns = basis(np.linspace(*feature.bounds, _POINTS_OF_A_SPLINE), design.knots[factor.name])
    return list(zip(columns.min(axis=0).tolist(), columns.max(axis=0).tolist(), strict=True))
