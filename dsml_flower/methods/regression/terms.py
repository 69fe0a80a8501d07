"""The lines of a regression's table: each in its column's own units, against a named reference level, as in R."""

from collections.abc import Iterator, Mapping
from itertools import accumulate, product
from typing import NamedTuple

import numpy as np

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.design import Feature
from dsml_flower.tables.formula.parsing import Factor, Term
from dsml_flower.tables.formula.specification import is_spanned
from dsml_flower.tables.names import column_key, folded_key
from dsml_flower.tables.schema import Schema

INTERCEPT = "(intercept)"


def functions_of(schema: Schema) -> int:
    """The linear functions that are fitted. The first class has none."""
    return schema.family.n_functions(schema.outcome.count)


def outcome_scaling(schema: Schema) -> tuple[float, float]:
    """The centre and scale of what is fitted."""
    if not schema.family.is_least_squares:
        return 0.0, 1.0
    return schema.design.scaling_of((Factor(schema.outcome.column),))


class Line(NamedTuple):
    name: str
    reference: str | None
    column: int
    contrast: np.ndarray  # its estimate is contrast @ one function's parameters
    term: Term = ()


class Terms:
    """One function's parameters are the encoded columns, then the intercept unless each site has its own.

    The matrix has a column for every level. Those that the others make redundant are not fitted, and stay 0.
    """

    def __init__(self, schema: Schema, profiled: bool, references: Mapping[str, str], penalised: bool = False) -> None:
        design, outcome = schema.design, schema.outcome
        self.schema, self.width = schema, design.width + (not profiled)
        # scikit-learn's penalty treats all levels alike, which has a meaning only for main effects.
        self._all_levels = penalised and design.intercept and all(len(term) == 1 for term in design.model_terms)
        chosen = {column_key(name): str(level) for name, level in references.items()}
        label = chosen.pop(column_key(outcome.column), None) if outcome.kind == "classes" else None
        self.base_chosen = label is not None or bool(schema.options.positive)
        self.base_class = _position(design.level_meant(outcome.column, label), outcome.names, outcome.column)
        categories = {one.name: _keys(one) for one in design.features if one.levels is not None}
        if unknown := [key for key in chosen if not any(key in keys for keys in categories.values())]:
            raise InputError(f"⟦reference⟧ names {listed(unknown)}, which is neither a category nor the label.")
        self.bases = {
            name: _position(
                design.level_meant(name, next((chosen[key] for key in keys if key in chosen), None)),
                design.feature(name).slots,
                name,
            )
            for name, keys in categories.items()
        }
        self.starts = dict(zip(design.model_terms, accumulate(design.widths, initial=0), strict=False))
        self.lines = [line for at, term in enumerate(design.model_terms) for line in self._lines(term, at)]
        self.centre = -self.row_of({}, at_means=False)
        for line in self.lines:
            # Where the reference cell has a line of its own, as in `y ~ a:b`, the intercept must leave it out.
            if line.term and all(factor.feature in self.bases for factor in line.term):
                self.centre[line.column] = 0
        if design.intercept and not profiled:
            self.lines.insert(0, Line(INTERCEPT, None, design.width, self._unit(design.width) - self.centre))
        of_class = np.eye(functions_of(schema) + 1)[:, 1:]  # the first class has no parameters
        self.contrasts = np.delete(of_class - of_class[self.base_class], self.base_class, axis=0)

    def _lines(self, term: Term, position: int) -> Iterator[Line]:
        design, start = self.schema.design, self.starts[term]
        scale, earlier, choices = design.scaling_of(term)[1], design.model_terms[:position], []
        for factor in term:
            labels, base = self._labels(factor)
            rest = tuple(other for other in term if other != factor)
            relative = factor.feature in self.bases and is_spanned(rest, earlier, design, design.intercept)
            skipped = self.bases[factor.feature] if relative else None
            choices.append([(slot, label) for slot, label in enumerate(labels) if slot != skipped])
        reference = base if len(term) == 1 and (relative or factor.df) else None
        for cell in product(*choices):
            slots, names = zip(*cell, strict=True)
            column = start + int(np.ravel_multi_index(slots, design.shape_of(term)))
            contrast = self._unit(column) / scale
            if len(term) == 1 and skipped is not None:
                contrast -= self._unit(start + skipped)
            yield Line(":".join(names), reference, column, contrast, term)

    def _labels(self, factor: Factor) -> tuple[list[str], str | None]:
        """Of its columns, and of what they are set against."""
        if factor.df:
            first, *others = (f"{knot:.10g}" for knot in self.schema.design.knots[factor.name])
            return [f"{factor.name}={knot}" for knot in others], first
        if factor.feature not in self.bases:
            return [factor.feature], None
        slots = self.schema.design.feature(factor.feature).slots
        return [f"{factor.feature}={slot}" for slot in slots], slots[self.bases[factor.feature]]

    def row_of(self, values: Mapping[str, float], at_means: bool = True) -> np.ndarray:
        """The encoded row at the reference levels, with the other numbers at their means or else with terms of 0."""
        design, row = self.schema.design, np.zeros(self.width)
        cells = {
            one.name: np.array([self.bases.get(one.name, values.get(one.name, one.mean))]) for one in design.features
        }
        for (term, start), width in zip(self.starts.items(), design.widths, strict=True):
            centre, scale = design.scaling_of(term)
            by_levels = at_means or all(factor.feature in self.bases for factor in term)
            row[start : start + width] = design.block_of(term, cells)[0] if by_levels else -centre / scale
        return row

    @property
    def order(self) -> list[int]:
        """The columns to fit. Of several that are collinear, the last is dropped."""
        return [line.column for line in self.lines]

    def penalised_columns(self) -> list[int]:
        return list(range(self.width)) if self._all_levels else sorted(self.order)

    def _unit(self, column: int) -> np.ndarray:
        return np.eye(1, self.width, column)[0]


def _keys(feature: Feature) -> list[str]:
    return list(map(column_key, [feature.name, f"C({feature.name})", *feature.columns]))


def _position(level: str | None, levels: tuple[str, ...] | list[str], column: str) -> int:
    if level is None:
        return 0
    for key in (str, folded_key):
        if key(level) in (keys := [key(name) for name in levels]):
            return keys.index(key(level))
    raise InputError(f"⟦reference⟧ names {quoted(level)}, but {quoted(column)} holds {listed(levels)}.")
