"""Raw columns to a predictor's matrix, in ONNX: recodes, missing values, levels, computed terms and splines.

A graph cannot refuse a row. So where `predict` would, or might read a cell otherwise, the row becomes NaN.
"""

from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_

import numpy as np

from dsml_flower.models.export import onnx_patterns as patterns
from dsml_flower.models.export.forms import Lookup
from dsml_flower.models.export.onnx_graph import Graph, Value
from dsml_flower.models.export.onnx_intervals import entries_of_numbers
from dsml_flower.models.export.portable import Portable, RawColumn, numbers_among
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.formula.expressions import Expression
from dsml_flower.tables.formula.splines import from_powers
from dsml_flower.tables.formula.structure import Factor, Term
from dsml_flower.tables.limits import LARGEST_NUMBER
from dsml_flower.tables.names import column_key, folded_key
from dsml_flower.tables.typing.recodes import recode_key

_OPERATORS = {
    "+": "Add",
    "-": "Sub",
    "*": "Mul",
    "/": "Div",
    "^": "Pow",
    "negative": "Neg",
    "log": "Log",
    "sqrt": "Sqrt",
}
_SURE_DIGITS = 6  # Every decimal of so many digits comes through 32 bits.
_NO_LEVEL = -0.5  # For a cell that matches no level. Slots and a lookup's entries are whole numbers.
_LEVELS_PER_PATTERN = 50  # RE2 limits the size of a pattern.


class Encoder:
    """Adds to a graph the nodes that do what `Predictor.matrix_of` does."""

    def __init__(self, graph: Graph, model: Portable) -> None:
        self.graph = graph
        self.design = model.schema.design
        self.columns = model.columns
        self._doubts: list[Value] = []  # Each is true in some rows that must get no number.
        self._texts = {key: self._recoded_text(column) for key, column in model.columns.items() if column.as_text}
        exposure = model.schema.options.exposure
        self.exposure = None if exposure is None else self._numbers(exposure)

    def matrix(self) -> Value:
        """Return the centred and scaled design matrix, with NaN throughout each doubtful row."""
        centres, scales = self.design.scalings()
        features = {feature.name: self._feature(feature) for feature in self.design.predictors}
        unscaled = self.graph.joined([self._term(term, features) for term in self.design.model_terms])
        scaled = (unscaled - centres) / scales
        return _any_of(self._doubts).choose(np.nan, scaled)

    def looked_up(self, lookups: Sequence[Lookup]) -> Value:
        """Return each row's entry in each lookup, as a double, with NaN throughout each doubtful row."""
        features = [self.design.feature(lookup.feature) for lookup in lookups]
        categories = [position for position, feature in enumerate(features) if feature.levels is not None]
        numbers = [position for position, feature in enumerate(features) if feature.levels is None]
        parts = [self._category_entries(features[position], lookups[position]) for position in categories]
        if numbers:
            values = self.graph.joined([self._values(features[position]) for position in numbers])
            parts.append(entries_of_numbers(values, [lookups[position] for position in numbers]))
        entries = self.graph.joined(parts).take(np.argsort(categories + numbers))
        return _any_of(self._doubts).choose(np.nan, entries)

    def _term(self, term: Term, features: dict[str, Value]) -> Value:
        """Return the products of one column of each factor, with the last factor varying fastest."""
        products, *other_factors = [self._factor(factor, features) for factor in term]
        width, *other_widths = self.design.shape_of(term)
        for factor, factor_width in zip(other_factors, other_widths, strict=True):
            outer = products.shaped(width, 1) * factor.shaped(1, factor_width)
            width *= factor_width
            products = outer.shaped(width)
        return products

    def _factor(self, factor: Factor, features: dict[str, Value]) -> Value:
        values = features[self.design.feature(factor.feature).name]
        return _spline(values, self.design.knots[factor.name]) if factor.df else values

    def _feature(self, feature: Feature) -> Value:
        """Return a category's one-hot columns, or a number with the training mean in its gaps."""
        if feature.levels is not None:
            return self._one_hot(feature)
        values = self._values(feature)
        return values.op("IsNaN").choose(feature.mean, values)

    def _values(self, feature: Feature) -> Value:
        """Return the values of a number, with NaN for a gap."""
        if feature.source is None:
            return self._clipped(feature.name, self._numbers(feature.name))
        inputs = {name: self._clipped(name, self._numbers(name, exact=True)) for name in feature.columns}
        return self._computed(feature.source, inputs)

    def _clipped(self, name: str, values: Value) -> Value:
        """Return a column's numbers within its bounds, if it has any. NaN stays, which ONNX's Clip does not promise."""
        bounds = self.columns[column_key(name)].bounds
        if bounds is None:
            return values
        values = values.op("Less", bounds.low).choose(bounds.low, values)
        return (values > bounds.high).choose(bounds.high, values)

    def _computed(self, expression: Expression, inputs: dict[str, Value]) -> Value:
        """Return an expression's value. A missing operand makes it missing, and an undefined result is doubtful."""
        if expression.op == "column":
            return inputs[str(expression.value)]
        if expression.op == "number":
            return self.graph.constant(float(expression.value))
        operands = [self._computed(operand, inputs) for operand in expression.of]
        values = self.graph.op(_OPERATORS[expression.op], *operands)
        is_missing = _any_of(operand.op("IsNaN") for operand in operands)
        self._doubts.append(~is_missing & (values.op("IsNaN") | (abs(values) > LARGEST_NUMBER)))
        return is_missing.choose(np.nan, values)

    def _numbers(self, name: str, exact: bool = False) -> Value:
        """Return a column's numbers, with NaN where a cell is missing.

        With `exact` the last digit matters, as it does in `log(x - 0.1)`.
        """
        column = self.columns[column_key(name)]
        values = self._parsed(column) if column.as_text else Value(self.graph, column.name)
        if exact or column.replaced_numbers():
            values = _as_short_decimal(values)
        if column.as_text:  # Its recodes were applied to the text.
            values = self._replaced(values, dict.fromkeys(column.missing_numbers(), np.nan))
        else:
            values = self._replaced(values, column.replaced_numbers())
        self._doubts.append(abs(values) > LARGEST_NUMBER)
        return values

    def _parsed(self, column: RawColumn) -> Value:
        """Return the numbers in a column of text. A cell that is neither a number nor missing is doubtful."""
        cells = self._texts[column_key(column.name)]
        is_missing = self._is_missing(column)
        is_number = cells.op("RegexFullMatch", pattern=patterns.PLAIN_NUMBER)
        self._doubts.append(~(is_missing | is_number))
        return (is_number & ~is_missing).choose(cells, "NaN").as_double()

    def _replaced(self, original: Value, replacements: dict[float, float]) -> Value:
        """Return the numbers with all the replacements made at once."""
        values = original
        for old, new in replacements.items():
            is_old = original.op("IsNaN") if np.isnan(old) else original.op("Equal", old)
            values = is_old.choose(new, values)
        codes = [code for code in replacements if not np.isnan(code)]
        if codes:
            # Whether `predict` takes a value so near a code for that code depends on the rest of its column.
            is_near = _is_near(original, codes)
            is_code = _any_of(original.op("Equal", code) for code in codes)
            self._doubts.append(is_near & ~is_code)
        return values

    def _recoded_text(self, column: RawColumn) -> Value:
        cells = Value(self.graph, column.name)
        for recodes in column.recodes:
            cells = self._after_recodes(cells, recodes, column.distinct)
        return cells

    def _after_recodes(self, original: Value, recodes: dict[str, str], distinct: bool) -> Value:
        """Return the cells with all these recodes made at once."""
        cells = original
        matches = []
        for old, new in recodes.items():
            pattern = patterns.exactly(old) if distinct else patterns.by_value(recode_key(old))
            is_old = _matches(original, [pattern])
            matches.append(is_old)
            cells = is_old.choose(new, cells)
        codes = numbers_among(recodes)
        if codes:
            # `predict` also knows 100 as 1e+2, and 0.3 as 0.30000000000000004.
            is_number = original.op("RegexFullMatch", pattern=patterns.PLAIN_NUMBER)
            values = is_number.choose(original, "NaN").as_double()
            is_short = _matches(original, [patterns.SHORT_NUMBER])
            self._doubts.append(_is_near(values, codes) & ~is_short & ~_any_of(matches))
        return cells

    def _is_missing(self, column: RawColumn) -> Value:
        return _matches(self._texts[column_key(column.name)], map(patterns.by_value, sorted(column.missing)))

    def _one_hot(self, feature: Feature) -> Value:
        slots = self._category_entries(feature, Lookup.of_slots(feature))
        return slots.op("Equal", np.arange(feature.width, dtype=float)).as_double()

    def _category_entries(self, feature: Feature, lookup: Lookup) -> Value:
        """Return each row's entry in a category's lookup."""
        key = column_key(feature.columns[0])
        entry_of_level = dict(zip(feature.levels or (), lookup.entries.tolist(), strict=False))
        entries = self._level_entries(key, entry_of_level)
        has_no_level = entries.op("Equal", _NO_LEVEL)
        is_missing = self._is_missing(self.columns[key])
        self._doubts.append(has_no_level & ~is_missing & _may_be_a_level(self._texts[key]))
        entries = has_no_level.choose(int(lookup.entries[feature.unknown_slot]), entries)
        return is_missing.choose(int(lookup.gap_entry), entries)

    def _level_entries(self, key: str, entry_of_level: dict[str, int]) -> Value:
        """Return the entry of the level that each cell of a column matches, or _NO_LEVEL."""
        cells = self._texts[key]
        distinct = self.columns[key].distinct
        is_merged = key in map(column_key, self.design.merge_levels)
        patterns_by_entry: dict[int, list[str]] = {}
        for level, entry in entry_of_level.items():
            pattern = patterns.exactly(level) if distinct else patterns.as_level(level, is_merged)
            patterns_by_entry.setdefault(entry, []).append(pattern)
        entries = self.graph.constant(_NO_LEVEL)
        for entry, alternatives in patterns_by_entry.items():
            for start in range(0, len(alternatives), _LEVELS_PER_PATTERN):
                entries = _matches(cells, alternatives[start : start + _LEVELS_PER_PATTERN]).choose(entry, entries)
        # A model of an earlier release may have levels that differ only in case. An exact match then decides.
        if not distinct and len(set(map(folded_key, entry_of_level))) < len(entry_of_level):
            for level, entry in entry_of_level.items():
                entries = _matches(cells, [patterns.exactly(level)]).choose(entry, entries)
        return entries


def _any_of(conditions: Iterable[Value]) -> Value:
    return reduce(or_, conditions)


def _matches(cells: Value, alternatives: Iterable[str]) -> Value:
    """Return whether each cell, without the space around it, matches one of these patterns."""
    return cells.op("RegexFullMatch", pattern=f"{patterns.SPACE}*(?:{'|'.join(alternatives)}){patterns.SPACE}*")


def _may_be_a_level(cells: Value) -> Value:
    """Return whether `predict` may find a level for a cell that matches no pattern, by Unicode's rules or by value."""
    is_odd_number = _matches(cells, [patterns.NUMBER_LIKE]) & ~_matches(cells, [patterns.SHORT_NUMBER])
    return is_odd_number | ~_matches(cells, [patterns.PLAIN_TEXT])


def _is_near(values: Value, codes: Sequence[float]) -> Value:
    """Return whether 32 bits cannot tell each value from one of the codes."""
    rounded = values.through_32_bits()
    with np.errstate(over="ignore"):
        return _any_of(rounded.op("Equal", float(np.float32(code))) for code in codes)


def _as_short_decimal(values: Value) -> Value:
    """Restore decimals that went through 32 bits, as reading a table does: 99.9000015 becomes 99.9 again."""
    exponent = (abs(values).op("Log") / np.log(10)).op("Floor")
    shift = values.graph.op("Pow", 10, _SURE_DIGITS - 1 - exponent)
    short = (values * shift).op("Round") / shift
    was_short = (shift >= 1) & short.through_32_bits().op("Equal", values)
    return was_short.choose(short, values)


def _spline(values: Value, knots: Sequence[float]) -> Value:
    """Return the natural cubic spline basis of `tables.formula.splines`, from truncated powers on the knots' range."""
    span = knots[-1] - knots[0]
    position = (values - knots[0]) / span
    knot_positions = (np.array(knots[:-1]) - knots[0]) / span
    past_knot = (position.op("Min", 1) - knot_positions).op("Max", 0)
    past_end = (position - 1).op("Max", 0)
    # Beyond the last knot, each cube goes on along its tangent.
    cubes = past_knot * past_knot * (past_knot + 3 * past_end) / (1 - knot_positions)
    last = len(knot_positions) - 1
    curved = cubes.take(range(last)) - cubes.take([last])
    return values.graph.joined([position, curved]) @ from_powers(knots)
