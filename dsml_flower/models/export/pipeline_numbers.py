"""Raw columns to a numeric feature's values, as steps of a pipeline: codes, and a formula's arithmetic."""

from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import check_array

from dsml_flower.models.export.pipeline_steps import applying, taking
from dsml_flower.models.export.portable import Portable, RawColumn, as_number
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.formula.expressions import Expression
from dsml_flower.tables.limits import LARGEST_NUMBER
from dsml_flower.tables.names import column_key

_OF_ONE_OPERAND: dict[str, np.ufunc] = {"negative": np.negative, "log": np.log, "sqrt": np.sqrt}
_OF_TWO_OPERANDS: dict[str, np.ufunc] = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}
_LARGEST_BLURRED = 1e5  # Below this, `predict` also knows a code in its 32-bit form.


def number_steps(model: Portable, feature: Feature) -> list[Any]:
    """Return the steps that take the feature's raw columns, and give its values with NaN for a gap."""
    by_column = [_reading_steps(model.columns[column_key(name)]) for name in feature.columns]
    if len(by_column) == 1:
        steps = by_column[0]
    else:
        readers = [(make_pipeline(*reading), [position]) for position, reading in enumerate(by_column)]
        steps = [make_column_transformer(*readers)]
    if feature.source is not None:
        steps.append(_computing(feature.source, feature.columns))
    return steps


def _reading_steps(column: RawColumn) -> list[Any]:
    """Return the steps that replace a numeric column's codes.

    A code is a cell that the study recodes or takes for missing. It may arrive as text, such as "-99", or as a number,
    so text is replaced first and numbers second.
    """
    steps = []
    cells = column.named_cells()
    if cells:
        # Each named cell first becomes a number that no column holds, so that all are replaced at once and by value.
        stand_ins = {cell: LARGEST_NUMBER * multiple for multiple, cell in enumerate(cells, start=2)}
        for_stand_ins = {stand_ins[cell]: as_number(column.read(cell)) for cell in cells}
        for_codes = column.replaced_numbers()
        # A code such as 99.9 is a slightly different number if it was stored in 32 bits, and `predict` knows both.
        for_32_bits = {float(np.float32(old)): new for old, new in for_codes.items() if abs(old) < _LARGEST_BLURRED}
        steps += _replacing_steps(object, stand_ins)
        steps += _replacing_steps(float, for_stand_ins | for_32_bits | for_codes)
    steps.append(_refusing_infinity())
    if column.bounds is not None:
        steps.append(applying(np.clip, a_min=column.bounds.low, a_max=column.bounds.high))
    return steps


def _replacing_steps(dtype: type, replacements: dict[Any, float]) -> list[FunctionTransformer]:
    return [
        applying(np.asarray, dtype=dtype),
        applying(pd.DataFrame),
        applying(pd.DataFrame.replace, to_replace=replacements),
    ]


def _refusing_infinity() -> FunctionTransformer:
    """Return the step that gives an array of doubles, and raises ValueError if one is infinite."""
    return applying(check_array, dtype=np.float64, ensure_all_finite="allow-nan")


def _computing(expression: Expression, columns: list[str]) -> FunctionTransformer | Pipeline:
    """Return the step that gives an expression's value, from an array of these columns.

    As in `predict`, a missing operand makes it missing, and a row in which it has no value is refused.
    """
    if expression.op == "column":
        return taking([columns.index(str(expression.value))])
    if expression.op == "number":
        return make_pipeline(taking([0]), applying(np.full_like, fill_value=expression.value))
    infinite_if_undefined = applying(np.nan_to_num, nan=np.inf, posinf=np.inf, neginf=np.inf)
    zeros_or_gaps = applying(partial(np.multiply, 0))
    return make_pipeline(
        make_union(*(_computing(operand, columns) for operand in expression.of)),
        make_union(make_pipeline(_operation(expression), infinite_if_undefined), zeros_or_gaps),
        applying(np.sum, axis=1, keepdims=True),
        _refusing_infinity(),
    )


def _operation(expression: Expression) -> FunctionTransformer | Pipeline:
    """Return the step that applies an expression's operator to an array of its operands."""
    if expression.op in _OF_ONE_OPERAND:
        return applying(_OF_ONE_OPERAND[expression.op])
    exponent = expression.of[1]
    if expression.op == "^" and exponent.op == "number":
        # NumPy's last digit depends on whether the exponent is a constant, and that digit can decide a cell.
        return make_pipeline(taking([0]), applying(methodcaller("__pow__", exponent.value)))
    return applying(_OF_TWO_OPERANDS[expression.op].reduce, axis=1, keepdims=True)
