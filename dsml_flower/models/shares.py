"""Each column's share of a row's score. With the baseline, a row's shares add up to its decision function."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from dsml_flower.tables.design import Design
from dsml_flower.tables.feature import Feature


class Shares(NamedTuple):
    names: list[str]  # of the columns
    by_column: np.ndarray  # (columns, rows, functions)
    baseline: np.ndarray  # (functions,): the score of a row whose shares are all 0

    @classmethod
    def of_terms(
        cls, terms: Sequence[Sequence[Feature]], values: Iterable[np.ndarray], baseline: np.ndarray, n_rows: int
    ) -> "Shares":
        """Add up each term's `values`, shaped (rows, functions). A term of several columns is split evenly."""
        names_by_term = [list(dict.fromkeys(map(_column_of, features))) for features in terms]
        names = list(dict.fromkeys(name for names in names_by_term for name in names))
        positions = {name: position for position, name in enumerate(names)}
        by_column = np.zeros((len(names), n_rows, len(baseline)))
        for names_in_term, of_term in zip(names_by_term, values, strict=True):
            for name in names_in_term:
                by_column[positions[name]] += of_term / len(names_in_term)
        return cls(names, by_column, baseline)

    def contrast(self, classes: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's baseline, and the shares by column and row, of one class's score less another's."""
        rows = np.arange(len(classes))
        by_column = self.by_column[:, rows, classes] - self.by_column[:, rows, others]
        return self.baseline[classes] - self.baseline[others], by_column


def _column_of(feature: Feature) -> str:
    """Return the file's column that a feature is made of. One that is computed from several goes by its own name."""
    return feature.columns[0] if len(feature.columns) == 1 else feature.name


def linear_shares(design: Design, X: np.ndarray, slopes: np.ndarray, intercepts: np.ndarray) -> Shares:
    """Return the shares of linear functions, against a row that has each number at its mean and no known level."""
    unknown = {feature.name: np.array([np.nan if feature.levels is None else -1]) for feature in design.predictors}
    usual_row = np.concatenate([np.empty(0), *(design.block_of(term, unknown)[0] for term in design.model_terms)])
    ends = accumulate(design.widths)
    places = [slice(end - width, end) for end, width in zip(ends, design.widths, strict=True)]
    values = ((X[:, place] - usual_row[place]) @ slopes[:, place].T for place in places)
    terms = [[design.feature(factor.feature) for factor in term] for term in design.model_terms]
    return Shares.of_terms(terms, values, intercepts + slopes @ usual_row, len(X))
