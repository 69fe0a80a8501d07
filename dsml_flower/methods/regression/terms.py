"""The lines of a regression's table: each in its column's own units, against a named reference level, as in R.

A line is one estimate of the table of coefficients, such as `age` or `sex=male`. A term of the formula has one or more
lines. A factor is one column in a term, and a slot is one of the one-hot columns of a category. A "function" is a
linear predictor: a model has one for each class but the first, and otherwise just one.
"""

from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise, product
from typing import NamedTuple

import numpy as np

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.design import Design
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.formula.specification import is_spanned
from dsml_flower.tables.formula.structure import Factor, Term
from dsml_flower.tables.names import column_key, folded_key
from dsml_flower.tables.schema import Schema

INTERCEPT = "(intercept)"


def functions_of(schema: Schema) -> int:
    """Return how many linear functions are fitted."""
    return schema.family.n_functions(schema.outcome.count)


def extra_count(schema: Schema) -> int:
    """Return how many parameters the family has beside the coefficients, such as thresholds."""
    return schema.family.n_extra(schema.outcome.count)


def outcome_scaling(schema: Schema) -> tuple[float, float]:
    """Return the centre and scale by which the outcome is standardised for the fit."""
    if not schema.family.is_least_squares:
        return 0.0, 1.0
    return schema.design.scaling_of((Factor(schema.outcome.column),))


class Line(NamedTuple):
    """One estimate of the table, and how to get it from the fitted parameters."""

    name: str
    reference: str | None  # the level, or the spline's knot, that it is set against
    column: int  # of the matrix
    contrast: np.ndarray  # its estimate is contrast @ one function's parameters
    term: Term = ()  # empty for the intercept


class Terms:
    """The lines of a model's table, and how they follow from its parameters.

    One function's parameters are the encoded columns, any extra parameters of the family, and then the intercept. In a
    `profiled` model each site keeps its own baseline, so there is no intercept among them. The matrix has a column for
    every level. Those that the others make redundant are not fitted, and stay 0.

    width: the number of one function's parameters.
    extra: the positions of the extra parameters. Everywhere they count as columns, though the matrix has none for them.
    bases: the position of each category's reference level among its levels. "Base" means reference throughout.
    base_class: the position of the reference class.
    base_chosen: whether the user named the reference class or the positive one.
    starts: the first column of each term.
    centre: what the intercept is corrected by, so that the table's is `intercept - centre @ slopes`.
    contrasts: a row for each class but the reference, which sets it against the reference, over the functions.
    """

    def __init__(self, schema: Schema, profiled: bool, references: Mapping[str, str], penalised: bool = False) -> None:
        design = schema.design
        outcome = schema.outcome
        self.schema = schema
        self.extra = range(design.width, design.width + extra_count(schema))
        self.width = self.extra.stop if profiled else self.extra.stop + 1
        # scikit-learn's penalty treats all levels alike, which has a meaning only for main effects.
        self._all_levels = penalised and design.intercept and all(len(term) == 1 for term in design.model_terms)

        chosen = {column_key(name): str(level) for name, level in references.items()}
        chosen_class = chosen.pop(column_key(outcome.column), None) if outcome.kind == "classes" else None
        if chosen_class is not None and schema.family.is_ordered:
            raise InputError("Ordered classes have no ⟦reference⟧. To turn their order round, give it in ⟦levels⟧.")
        self.base_chosen = chosen_class is not None or bool(schema.options.positive)
        self.base_class = _position(design.level_meant(outcome.column, chosen_class), outcome.names, outcome.column)
        self.bases = _reference_positions(design, chosen)

        self.starts = dict(zip(design.model_terms, accumulate(design.widths, initial=0), strict=False))
        self.lines: list[Line] = []
        for position, term in enumerate(design.model_terms):
            self.lines += self._lines(term, position)
        self.centre = self._centre()
        if schema.family.is_ordered:
            self.lines[:0] = self._thresholds(profiled)
        elif design.intercept and not profiled:
            self.lines.insert(0, Line(INTERCEPT, None, self.width - 1, self._unit(self.width - 1) - self.centre))
        self.contrasts = self._class_contrasts()

    def _thresholds(self, profiled: bool) -> Iterator[Line]:
        """Yield the log odds of the classes up to each threshold, at zeros and reference levels, as MASS::polr does.

        Each is the one before it plus a gap. Beside the sites' own intercepts, the first is 0 and has no line.
        """
        first, *others = (f"{INTERCEPT} {below}|{above}" for below, above in pairwise(self.schema.outcome.names))
        contrast = np.zeros(self.width)
        if not profiled:
            contrast = self.centre - self._unit(self.width - 1)
            yield Line(first, None, self.width - 1, contrast)
        for name, column in zip(others, self.extra, strict=True):
            contrast = contrast + self._unit(column)
            yield Line(name, None, column, contrast)

    def _centre(self) -> np.ndarray:
        """Return the negative of the encoded row that the table's intercept describes.

        In that row each number is 0 in its own units, which is -mean / scale once it is standardised, and each
        category is at its reference level.
        """
        centre = -self.row_of({}, at_means=False)
        for line in self.lines:
            # Where the reference cell has a line of its own, as in `y ~ a:b`, the intercept must leave it out.
            if line.term and self.is_categorical(line.term):
                centre[line.column] = 0
        return centre

    def _class_contrasts(self) -> np.ndarray:
        """Return the rows that turn log odds against the first class into log odds against the reference class."""
        of_class = np.eye(functions_of(self.schema) + 1)[:, 1:]  # The first class has no parameters.
        return np.delete(of_class - of_class[self.base_class], self.base_class, axis=0)

    def is_categorical(self, term: Term) -> bool:
        return all(factor.feature in self.bases for factor in term)

    def _lines(self, term: Term, position: int) -> Iterator[Line]:
        """Yield a line for each combination of its factors' columns, but for reference levels that are redundant."""
        design = self.schema.design
        start = self.starts[term]
        scale = design.scaling_of(term)[1]
        skipped = [self._skipped_slot(factor, term, position) for factor in term]
        choices = []
        for factor, skipped_slot in zip(term, skipped, strict=True):
            labels = self._labels(factor)[0]
            choices.append([(slot, label) for slot, label in enumerate(labels) if slot != skipped_slot])
        reference_slot = skipped[0] if len(term) == 1 else None
        reference = None
        if reference_slot is not None or (len(term) == 1 and term[0].df):
            reference = self._labels(term[0])[1]
        for cell in product(*choices):
            slots, names = zip(*cell, strict=True)
            column = start + int(np.ravel_multi_index(slots, design.shape_of(term)))
            contrast = self._unit(column) / scale
            if reference_slot is not None:
                contrast -= self._unit(start + reference_slot)
            yield Line(":".join(names), reference, column, contrast, term)

    def _skipped_slot(self, factor: Factor, term: Term, position: int) -> int | None:
        """Return a category's reference level if, as in R, earlier terms span the term without that category.

        In `y ~ a + a:b`, the term `a:b` skips the reference level of b, because `a` is there. It keeps every level of
        a, because `b` is not.
        """
        design = self.schema.design
        if factor.feature not in self.bases:
            return None
        rest = tuple(other for other in term if other != factor)
        if not is_spanned(rest, design.model_terms[:position], design, design.intercept):
            return None
        return self.bases[factor.feature]

    def _labels(self, factor: Factor) -> tuple[list[str], str | None]:
        """Return the labels of a factor's columns, and of what they are set against.

        A factor with `df` is a spline. Its columns are labelled by its knots, and are set against the first.
        """
        if factor.df:
            first, *others = (f"{knot:.10g}" for knot in self.schema.design.knots[factor.name])
            return [f"{factor.name}={knot}" for knot in others], first
        if factor.feature not in self.bases:
            return [factor.feature], None
        slots = self.schema.design.feature(factor.feature).slots
        return [f"{factor.feature}={slot}" for slot in slots], slots[self.bases[factor.feature]]

    def row_of(self, values: Mapping[str, float], at_means: bool = True) -> np.ndarray:
        """Return the encoded row of these values, at the reference levels.

        The other numbers are at their means. Unless `at_means`, every term that has a number in it is 0 instead.
        """
        design = self.schema.design
        cells = {}
        for feature in design.features:
            value = values.get(feature.name, feature.mean)
            cells[feature.name] = np.array([self.bases.get(feature.name, value)])
        row = np.zeros(self.width)
        for (term, start), width in zip(self.starts.items(), design.widths, strict=True):
            if at_means or self.is_categorical(term):
                row[start : start + width] = design.block_of(term, cells)[0]
            else:
                centre, scale = design.scaling_of(term)
                row[start : start + width] = -centre / scale
        return row

    @property
    def order(self) -> list[int]:
        """The columns to fit. Of several that are collinear, the last is dropped."""
        return list(dict.fromkeys([*(line.column for line in self.lines), *self.extra]))

    def columns_to_fit_if_penalised(self) -> list[int]:
        """Return the columns that a fit with a ridge penalty estimates, the unpenalised intercept among them.

        The penalty makes collinear columns estimable, so none is dropped. A model of main effects with an intercept
        even fits its reference levels, as scikit-learn does.
        """
        return list(range(self.width)) if self._all_levels else sorted(self.order)

    def _unit(self, column: int) -> np.ndarray:
        """Return the contrast that picks out one column's parameter."""
        return np.eye(1, self.width, column)[0]


def _reference_positions(design: Design, chosen: Mapping[str, str]) -> dict[str, int]:
    """Return the position of each category's reference level. `chosen` has the user's, by column key."""
    categories = {feature.name: reference_keys(feature) for feature in design.features if feature.levels is not None}
    unknown = [key for key in chosen if not any(key in keys for keys in categories.values())]
    if unknown:
        raise InputError(f"⟦reference⟧ names {listed(unknown)}, which is neither a category nor the label.")
    positions = {}
    for name, keys in categories.items():
        level = next((chosen[key] for key in keys if key in chosen), None)
        positions[name] = _position(design.level_meant(name, level), design.feature(name).slots, name)
    return positions


def reference_keys(feature: Feature) -> list[str]:
    """Return the keys of all names by which ⟦reference⟧ may call a category."""
    return [column_key(name) for name in (feature.name, f"C({feature.name})", *feature.columns)]


def _position(level: str | None, levels: tuple[str, ...] | list[str], column: str) -> int:
    """Find a level by its exact spelling, or else whatever its case. The default is the first."""
    if level is None:
        return 0
    if level in levels:
        return levels.index(level)
    folded = [folded_key(name) for name in levels]
    if folded_key(level) in folded:
        return folded.index(folded_key(level))
    raise InputError(f"⟦reference⟧ names {quoted(level)}, but {quoted(column)} holds {listed(levels)}.")
