"""What the design is likely to look like, from made-up rows whose columns are independent and have the marginals."""

from typing import NamedTuple

import numpy as np

from dsml_flower.families.scores import score_of
from dsml_flower.methods.regression.private.marginals import Marginals
from dsml_flower.tables.design import Design
from dsml_flower.tables.schema import Schema

_ROWS = 2000
_ROWS_FOR_A_COLUMN = 10
_FOR_ANY_LEVEL = 0.1  # of the rare share. Common levels may still be rare together.
_RIDGE = 1e-9  # It keeps the Gram matrix invertible where the bounds make a column constant.


class Guess(NamedTuple):
    """All of these are over the fitted columns, and are means over the patients."""

    gram: np.ndarray
    # What it would gain if no level were rare. That is added before whitening, since a rare level's rows would
    # otherwise grow so long that they got no weight.
    of_levels: np.ndarray
    constant: np.ndarray  # the coefficients that give every row 1, or come nearest to it
    coef: np.ndarray  # those that give every row the mean outcome
    variance: float  # the family's, at that mean


def first_guess(schema: Schema, columns: list[int], marginals: Marginals, rare_share: float) -> Guess:
    """A level is rare if it has less than `rare_share` of the patients."""
    design = schema.design
    score = score_of(schema.family)
    rng = np.random.default_rng(0)  # The same totals must lead to the same requests, or a repeat would be charged.
    n_rows = _ROWS + _ROWS_FOR_A_COLUMN * len(columns)
    cells = {feature.name: marginals.by_feature[feature.name].draw(n_rows, rng) for feature in design.predictors}
    X = matrix_of(design, cells, n_rows)[:, columns]
    gram = X.T @ X / n_rows + _RIDGE * np.eye(len(columns))

    of_levels = np.zeros_like(gram)
    for feature in design.predictors:
        if feature.levels is not None:
            lacking = np.maximum(rare_share - marginals.by_feature[feature.name].shares, _FOR_ANY_LEVEL * rare_share)
            slots = rng.permutation(n_rows) % feature.width
            changes = matrix_of(design, cells | {feature.name: slots}, n_rows)[:, columns] - X
            of_levels += feature.width * (changes.T * lacking[slots]) @ changes / n_rows
    constant = np.linalg.solve(gram, X.mean(axis=0))

    start = score.start(marginals.outcome.mean, marginals.least_share)
    variance = float(score.variance(score.mean(np.array(start))))
    if schema.options.exposure is not None:
        start -= np.log(marginals.by_feature[design.feature(schema.options.exposure).name].mean)
    return Guess(gram, of_levels, constant, start * constant, variance)


def matrix_of(design: Design, cells: dict[str, np.ndarray], n_rows: int) -> np.ndarray:
    """Return the design of rows that are given by each feature's slots or numbers, with 1 for the intercept."""
    return np.column_stack([*(design.block_of(term, cells) for term in design.model_terms), np.ones(n_rows)])
