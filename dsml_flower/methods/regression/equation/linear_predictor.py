"""A linear predictor as text, in the columns' own units and against the table's reference levels.

A line of it is a number times some *factors*: a column, a level's indicator, or a piece of a spline.
"""

import json
import math
from itertools import product

import numpy as np

from dsml_flower.methods.regression.terms import Terms
from dsml_flower.tables.design import Design
from dsml_flower.tables.feature import MISSING_LEVEL, Feature
from dsml_flower.tables.formula.expressions import Expression
from dsml_flower.tables.formula.splines import from_powers
from dsml_flower.tables.formula.structure import Factor

_DIGITS = 10  # A spline's cubes nearly cancel, and so use up several.


def number(value: float) -> str:
    return f"{value:z.{_DIGITS}g}"


def signed(value: float) -> str:
    """Return the number as it follows another in a sum."""
    return f"{'-' if value < 0 else '+'} {number(abs(value))}"


def name_of_column(name: str) -> str:
    """Return the name as a formula has it, in backticks if it has spaces or signs."""
    return str(Expression("column", name))


def is_level(column: str, level: str) -> str:
    return f"{name_of_column(column)} = {json.dumps(level, ensure_ascii=False)}"


def variable(feature: Feature) -> str:
    """Return a number's column, or the arithmetic that makes it."""
    source = feature.source or Expression("column", feature.name)
    return str(source) if source.op in ("column", "log", "sqrt") else f"({source})"


def indicator(feature: Feature, slot: int) -> str:
    (column,) = feature.columns
    level = feature.slots[slot]
    if slot < len(feature.levels or ()):
        return f"[{is_level(column, level)}]"
    unnamed = "missing" if level == MISSING_LEVEL else "another value"
    return f"[{name_of_column(column)} is {unnamed}]"


def at_zeros(terms: Terms, slopes: np.ndarray) -> float:
    """Return what the slopes add to the predictor's intercept, to make the equation's."""
    return float(-terms.centre[: len(slopes)] @ slopes)


def summands(terms: Terms, slopes: np.ndarray) -> list[str]:
    """Return a line for each product of factors, as in `+ 0.04 * age`. `slopes` are of the design's columns."""
    design = terms.schema.design
    by_column = np.zeros(design.width)
    for line in terms.lines:
        if line.term:
            by_column[line.column] = line.contrast[: design.width] @ slopes
    lines = []
    for term, start in terms.starts.items():
        shape = design.shape_of(term)
        coefficients = by_column[start : start + math.prod(shape)].reshape(shape)
        for axis, factor in enumerate(term):
            if factor.df:
                coefficients = np.apply_along_axis(_pieces(design.knots[factor.name]).dot, axis, coefficients)
        products = product(*(_texts(factor, design) for factor in term))
        for coefficient, factors in zip(coefficients.ravel(), products, strict=True):
            if coefficient:
                lines.append(" * ".join([signed(coefficient), *factors]))
    return lines


def _texts(factor: Factor, design: Design) -> list[str]:
    """Return what each coefficient of the factor multiplies."""
    feature = design.feature(factor.feature)
    if feature.levels is not None:
        return [indicator(feature, slot) for slot in range(feature.width)]
    if not factor.df:
        return [variable(feature)]
    past_knots = [f"{variable(feature)} {signed(-knot)}" for knot in design.knots[factor.name]]
    return [f"({past_knots[0]})", *(f"max({past_knot}, 0)^3" for past_knot in past_knots)]


def _pieces(knots: tuple[float, ...]) -> np.ndarray:
    """Return the matrix that turns a spline's coefficients into those of a line and of a cube past each knot.

    That is the form of Harrell's restricted cubic spline. Its columns undo `splines._truncated_powers`.
    """
    span = knots[-1] - knots[0]
    n_cubes = len(knots) - 1
    past_each_less_last = np.vstack([np.eye(n_cubes), -np.ones(n_cubes)])
    cubes = past_each_less_last / (span**2 * (knots[-1] - np.array(knots[:-1])))
    powers = np.zeros((1 + len(knots), n_cubes))
    powers[0, 0] = 1 / span
    powers[1:, 1:] = cubes[:, :-1] - cubes[:, -1:]
    return powers @ from_powers(knots)
