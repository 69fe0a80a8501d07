"""Raw columns to the design's matrix, in ONNX: recodes, missing values, levels, computed terms and splines."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np

from dsml_flower.models.onnx_graph import Graph, Value
from dsml_flower.models.portable import Portable, RawColumn
from dsml_flower.tables.design import Feature
from dsml_flower.tables.expressions import Expression
from dsml_flower.tables.formula import Term
from dsml_flower.tables.names import column_key, level_key
from dsml_flower.tables.splines import from_powers

_OPERATORS = {
    "+": "Add", "-": "Sub", "*": "Mul", "/": "Div", "^": "Pow", "negative": "Neg", "log": "Log", "sqrt": "Sqrt",
}  # fmt: skip
_SPACE = r"[\s\pZ]"


class Encoder:
    def __init__(self, graph: Graph, model: Portable) -> None:
        self.graph, self.design, self.columns = graph, model.schema.design, model.columns
        self.texts = {key: self._recoded(one) for key, one in model.columns.items() if one.as_text}
        self.blocks = {one.name: self._feature(one) for one in self.design.predictors}

    def matrix(self) -> Value:
        centres, scales = self.design.scalings()
        return (self.graph.joined([self._term(term) for term in self.design.model_terms]) - centres) / scales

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
        given = {name: self.numbers(name) for name in feature.columns}
        gaps = reduce(lambda a, b: a.op("Or", b), (one.op("IsNaN") for one in given.values()))
        return gaps.choose(feature.mean, self._computed(feature.source or Expression("column", feature.name), given))

    def _computed(self, expression: Expression, given: dict[str, Value]) -> Value:
        if expression.op == "column":
            return given[str(expression.value)]
        if expression.op == "number":
            return self.graph.constant(float(expression.value))
        return self.graph.op(_OPERATORS[expression.op], *(self._computed(part, given) for part in expression.of))

    def numbers(self, name: str) -> Value:
        """NaN where a cell is missing."""
        column = self.columns[key := column_key(name)]
        if column.as_text:
            return self._is_missing(key).choose("NaN", self.texts[key]).as_double()
        raw = values = Value(self.graph, column.name)
        for old, new in column.replaced_numbers().items():
            values = (raw.op("IsNaN") if np.isnan(old) else raw.op("Equal", old)).choose(new, values)
        return values

    def _recoded(self, column: RawColumn) -> Value:
        cells = Value(self.graph, column.name)
        for step in column.recodes:
            before = cells
            for old, new in step.items():
                cells = _matches(before, [_spelled(old, not column.distinct)]).choose(new, cells)
        return cells

    def _is_missing(self, key: str) -> Value:
        return _matches(self.texts[key], [_spelled(one, True) for one in sorted(self.columns[key].missing)])

    def _one_hot(self, feature: Feature, levels: Sequence[str]) -> Value:
        cells, column = self.texts[key := column_key(feature.columns[0])], self.columns[key]
        merged = key in map(column_key, self.design.merge_levels)
        slots = self.graph.constant(len(levels) if feature.other_level else -1)
        for at, level in enumerate(levels):
            stem = _spelled(level.removesuffix(".") or level, True, merged)
            slots = _matches(cells, [_spelled(level, False) if column.distinct else rf"(?i:{stem}\.?)"]).choose(
                at, slots
            )
        slots = self._is_missing(key).choose(feature.width - 1 if feature.missing_level else -1, slots)
        return slots.op("Equal", np.arange(feature.width, dtype=float)).as_double()


def _matches(cells: Value, patterns: Iterable[str]) -> Value:
    return cells.op("RegexFullMatch", pattern=f"{_SPACE}*(?:{'|'.join(patterns)}){_SPACE}*")


def _spelled(cell: str, by_value: bool, zeros: bool = False) -> str:
    """A pattern in RE2's syntax. `by_value`, 1 is also 1.0 and +1; with `zeros`, it is 001 too."""
    bare = re.sub(r"^0+(?=[0-9])", "", cell) if zeros else cell
    if by_value and (number := re.fullmatch(r"(-?)(0|[1-9][0-9]*)(?:\.([0-9]+))?", level_key(bare))):
        sign, whole, fraction = number.groups()
        start = (sign or r"\+?") + "0*" * zeros + whole + "?" * bool(fraction and whole == "0")
        return start + (f"[.,]{fraction}0*" if fraction else r"(?:\.0*|,0+)?")
    forms = dict.fromkeys(unicodedata.normalize(form, cell) for form in ("NFC", "NFD"))
    return f"(?:{'|'.join(''.join(map(_escaped, form)) for form in forms)})"


def _escaped(character: str) -> str:
    if character == " ":
        return f"{_SPACE}+"
    return character if character.isascii() and character.isalnum() else rf"\x{{{ord(character):x}}}"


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
