"""Raw columns to the design's matrix, in ONNX: recodes, missing values, levels, computed terms and splines.

A graph cannot refuse a row. So where `predict` would, or might read a cell otherwise, the row becomes NaN.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_

import numpy as np

from dsml_flower.models.export import onnx_patterns as patterns
from dsml_flower.models.export.onnx_graph import Graph, Value
from dsml_flower.models.export.portable import Portable, RawColumn, numbers_among
from dsml_flower.tables.design import Feature
from dsml_flower.tables.formula.expressions import Expression
from dsml_flower.tables.formula.parsing import Term
from dsml_flower.tables.formula.splines import from_powers
from dsml_flower.tables.limits import LARGEST_NUMBER
from dsml_flower.tables.names import column_key, folded_key
from dsml_flower.tables.typing.recodes import recode_key

_OPERATORS = {
    "+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "^": "Pow", "negative": "Neg", "log": "Log", "sqrt": "Sqrt",
}  # fmt: skip
_SURE_DIGITS = 6  # every decimal of so many digits comes through 32 bits


class Encoder:
    def __init__(self, graph: Graph, model: Portable) -> None:
        self.graph, self.design, self.columns = graph, model.schema.design, model.columns
        self.doubts: list[Value] = []  # each is true in the rows that get no number
        self.texts = {key: self._recoded(one) for key, one in model.columns.items() if one.as_text}
        self.blocks = {one.name: self._feature(one) for one in self.design.predictors}
        exposure = model.schema.options.exposure
        self.exposure = None if exposure is None else self._numbers(exposure)

    def matrix(self) -> Value:
        centres, scales = self.design.scalings()
        matrix = (self.graph.joined([self._term(term) for term in self.design.model_terms]) - centres) / scales
        return reduce(or_, self.doubts).choose(np.nan, matrix)

    def _term(self, term: Term) -> Value:
        parts = []
        for factor in term:
            own = self.blocks[self.design.feature(factor.feature).name]
            parts.append(_spline(own, self.design.knots[factor.name]) if factor.df else own)
        block, (width, *widths) = parts[0], self.design.shape_of(term)
        for part, own_width in zip(parts[1:], widths, strict=True):
            block = (block.shaped(width, 1) * part.shaped(1, own_width)).shaped(width := width * own_width)
        return block

    def _feature(self, feature: Feature) -> Value:
        if feature.levels is not None:
            return self._one_hot(feature, feature.levels)
        if feature.source is None:
            values = self._numbers(feature.name)
        else:
            given = {name: self._numbers(name, exact=True) for name in feature.columns}
            values = self._computed(feature.source, given)
        return values.op("IsNaN").choose(feature.mean, values)

    def _computed(self, expression: Expression, given: dict[str, Value]) -> Value:
        """As `tables.computing.computed`."""
        if expression.op == "column":
            return given[str(expression.value)]
        if expression.op == "number":
            return self.graph.constant(float(expression.value))
        parts = [self._computed(part, given) for part in expression.of]
        values = self.graph.op(_OPERATORS[expression.op], *parts)
        gaps = reduce(or_, (part.op("IsNaN") for part in parts))
        self.doubts.append(~gaps & (values.op("IsNaN") | (abs(values) > LARGEST_NUMBER)))
        return gaps.choose(np.nan, values)

    def _numbers(self, name: str, exact: bool = False) -> Value:
        """NaN where a cell is missing. With `exact` the last digit matters, as it does in `log(x - 0.1)`."""
        column = self.columns[column_key(name)]
        values = self._parsed(column) if column.as_text else Value(self.graph, column.name)
        if exact or column.replaced_numbers():
            values = _as_short_decimal(values)
        if not column.as_text:
            values = self._replaced(values, column.replaced_numbers())
        else:
            values = self._replaced(values, dict.fromkeys(column.missing_numbers(), np.nan))
        self.doubts.append(abs(values) > LARGEST_NUMBER)
        return values

    def _parsed(self, column: RawColumn) -> Value:
        cells = self.texts[column_key(column.name)]
        missing = self._is_missing(column)
        is_number = cells.op("RegexFullMatch", pattern=patterns.PLAIN_NUMBER)
        self.doubts.append(~(missing | is_number))
        return (is_number & ~missing).choose(cells, "NaN").as_double()

    def _replaced(self, raw: Value, replacements: dict[float, float]) -> Value:
        values = raw
        for old, new in replacements.items():
            values = (raw.op("IsNaN") if np.isnan(old) else raw.op("Equal", old)).choose(new, values)
        # Whether `predict` takes a value so near a code for that code depends on the rest of its column.
        if codes := [code for code in replacements if not np.isnan(code)]:
            self.doubts.append(_is_near(raw, codes) & ~reduce(or_, (raw.op("Equal", code) for code in codes)))
        return values

    def _recoded(self, column: RawColumn) -> Value:
        cells = Value(self.graph, column.name)
        for step in column.recodes:
            before, matches = cells, []
            for old, new in step.items():
                pattern = patterns.exactly(old) if column.distinct else patterns.by_value(recode_key(old))
                matches.append(_matches(before, [pattern]))
                cells = matches[-1].choose(new, cells)
            if codes := numbers_among(step):  # `predict` also knows 100 as 1e+2, and 0.3 as 0.30000000000000004
                values = before.op("RegexFullMatch", pattern=patterns.PLAIN_NUMBER).choose(before, "NaN").as_double()
                is_short = _matches(before, [patterns.SHORT_NUMBER])
                self.doubts.append(_is_near(values, codes) & ~is_short & ~reduce(or_, matches))
        return cells

    def _is_missing(self, column: RawColumn) -> Value:
        return _matches(self.texts[column_key(column.name)], map(patterns.by_value, sorted(column.missing)))

    def _one_hot(self, feature: Feature, levels: Sequence[str]) -> Value:
        key = column_key(feature.columns[0])
        cells, column = self.texts[key], self.columns[key]
        merged = key in map(column_key, self.design.merge_levels)
        unseen = -1
        slots = self.graph.constant(unseen)
        for at, level in enumerate(levels):
            pattern = patterns.exactly(level) if column.distinct else patterns.as_level(level, merged)
            slots = _matches(cells, [pattern]).choose(at, slots)
        if len(set(map(folded_key, levels))) < len(levels):  # an earlier release told such levels apart
            for at, level in enumerate(levels):
                slots = _matches(cells, [patterns.exactly(level)]).choose(at, slots)
        missing = self._is_missing(column)
        self.doubts.append(slots.op("Equal", unseen) & ~missing & _may_be_a_level(cells))
        slots = missing.choose(feature.gap_slot, slots.op("Equal", unseen).choose(feature.unknown_slot, slots))
        return slots.op("Equal", np.arange(feature.width, dtype=float)).as_double()


def _matches(cells: Value, alternatives: Iterable[str]) -> Value:
    return cells.op("RegexFullMatch", pattern=f"{patterns.SPACE}*(?:{'|'.join(alternatives)}){patterns.SPACE}*")


def _may_be_a_level(cells: Value) -> Value:
    """Whether `predict` may find a level for a cell that matches no pattern, by Unicode's rules or by its value."""
    odd_number = _matches(cells, [patterns.NUMBER_LIKE]) & ~_matches(cells, [patterns.SHORT_NUMBER])
    return odd_number | ~_matches(cells, [patterns.PLAIN_TEXT])


def _is_near(values: Value, codes: Sequence[float]) -> Value:
    """Whether 32 bits cannot tell a value from one of the codes."""
    narrow = values.through_32_bits()
    with np.errstate(over="ignore"):
        return reduce(or_, (narrow.op("Equal", float(np.float32(code))) for code in codes))


def _as_short_decimal(values: Value) -> Value:
    """A 32-bit 99.9 arrives as 99.9000015, and is 99.9 again. It is `tables.precision.as_decimals`."""
    shift = values.graph.op("Pow", 10, _SURE_DIGITS - 1 - (abs(values).op("Log") / np.log(10)).op("Floor"))
    short = (values * shift).op("Round") / shift
    return ((shift >= 1) & short.through_32_bits().op("Equal", values)).choose(short, values)


def _spline(values: Value, knots: Sequence[float]) -> Value:
    """As `tables.splines.basis`."""
    at, places = (
        (values - knots[0]) / (knots[-1] - knots[0]),
        (np.array(knots[:-1]) - knots[0]) / (knots[-1] - knots[0]),
    )
    past, beyond = (at.op("Min", 1) - places).op("Max", 0), (at - 1).op("Max", 0)
    cubes = past * past * (past + 3 * beyond) / (1 - places)
    inner = cubes.take(range(len(places) - 1)) - cubes.take([len(places) - 1])
    return values.graph.joined([at, inner]) @ from_powers(knots)
