"""The groups of patients that an imputed value can move between, in the order in which they are counted.

First come the classes of each imputable column: a category's levels, or the 0 and the 1 of a number. Then come the
cells of the interactions and the stretches of the splines.
"""

from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.hidden_gaps import ColumnGaps
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.formula.structure import name_of
from dsml_flower.tables.formula.support import compound_terms, patients_behind_terms, term_lines
from dsml_flower.tables.gaps import imputable, values_of
from dsml_flower.tables.names import column_key
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table

_INTERCEPT_AND_OUTCOME = 2  # columns


class Groups(NamedTuple):
    by_class: dict[str, np.ndarray]  # by column. A measurement has no classes.
    by_part: np.ndarray  # of the interactions and splines

    @classmethod
    def in_rows(cls, table: Table, schema: Schema) -> "Groups":
        """Count the patients of a table by their observed values."""
        by_class = {}
        for name, values in values_of(table, schema).items():
            n_classes = _classes_of(schema.design.feature(name))
            classes = np.where(np.isin(values, range(n_classes)), values, -1).astype(np.int64)
            by_class[name] = table.patients_by(classes, n_classes) if n_classes else np.zeros(0, int)
        return cls(by_class, patients_behind_terms(schema.design, table, [np.ones(table.n_rows, bool)])[0])

    @classmethod
    def from_array(cls, counts: np.ndarray, schema: Schema) -> "Groups":
        features = imputable(schema)
        *by_class, by_part = np.split(counts, np.cumsum([_classes_of(feature) for feature in features], dtype=int))
        return cls({feature.name: part for feature, part in zip(features, by_class, strict=True)}, by_part)

    def to_array(self) -> np.ndarray:
        return np.concatenate([*self.by_class.values(), self.by_part])

    def gaps_of(self, feature: Feature, schema: Schema, patients: int, lacking: int) -> ColumnGaps:
        """Return what the rules ask about one column."""
        terms = _terms_with(feature, schema)
        in_its_terms = np.array([line.name in terms for line in term_lines(schema.design)], bool)
        sizes = np.concatenate([self.by_class[feature.name], self.by_part[in_its_terms]])
        smallest = int(sizes[sizes > 0].min(initial=patients))
        return ColumnGaps(feature.name, patients, lacking, smallest, width_of(schema))


def count_groups(schema: Schema) -> int:
    return sum(map(_classes_of, imputable(schema))) + len(term_lines(schema.design))


def width_of(schema: Schema) -> int:
    """Return the columns of the widest X'X that is summed over imputed rows: the chains', or the model's."""
    return max(sum(feature.width for feature in imputable(schema)), schema.design.width) + _INTERCEPT_AND_OUTCOME


def _classes_of(feature: Feature) -> int:
    if feature.levels is not None:
        return feature.width
    return 2 if feature.codes == (0, 1) else 0


def _terms_with(feature: Feature, schema: Schema) -> set[str]:
    """Return the names of the interactions and splines that are made of this column."""
    design = schema.design
    keys = set(map(column_key, feature.columns))
    names = set()
    for term in compound_terms(design):
        if any(column_key(name) in keys for factor in term for name in design.feature(factor.feature).columns):
            names.add(name_of(term))
    return names
