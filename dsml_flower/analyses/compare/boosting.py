"""Pooled gradient boosting: scikit-learn's HistGradientBoosting, with its defaults, on the columns as they are.

It has no loss for a time to an event. So it fits each row's event as a count, over the events that the row's time at
risk would bring under Nelson and Aalen's hazard at its site, as the first step of LeBlanc and Crowley (1992) does.
"""

import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from dsml_flower.families import Family
from dsml_flower.families.likelihoods.spells import EVENT
from dsml_flower.families.links import IdentityLink, LogLink
from dsml_flower.families.poisson import Poisson
from dsml_flower.methods.regression.own_rows.site import likelihood_of
from dsml_flower.site.site import Rows
from dsml_flower.support import cores
from dsml_flower.support.errors import RunError
from dsml_flower.support.text import printable
from dsml_flower.tables.design import Design
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.spells import spells_of
from dsml_flower.tables.table import Table

N_TREES = 100  # scikit-learn's default
_MAX_CATEGORIES = 255  # scikit-learn's limit for a column
_LOSSES = {IdentityLink: "squared_error", LogLink: Poisson.name}  # scikit-learn calls that loss as we call the family


def suits(family: Family) -> bool:
    return family.predicts_classes or type(family.link) in _LOSSES


@dataclass(frozen=True)
class Boosted:
    """Fitted trees. They are no `Predictor`, since they cannot be stored or sent as plain arrays."""

    schema: Schema
    estimator: Any
    codes: dict[int, np.ndarray]  # For each column that is a category, the code of each slot.

    def probabilities(self, table: Table) -> np.ndarray:
        """Return a column for each of the schema's classes."""
        probabilities = np.zeros((table.n_rows, self.schema.outcome.count))
        trained_on = self.estimator.classes_
        with _within_the_granted_cores():
            probabilities[:, trained_on] = self.estimator.predict_proba(self._matrix(table))[:, : len(trained_on)]
        return probabilities

    def linear_predictor(self, table: Table) -> np.ndarray:
        """Return each row's mean, log rate or log hazard ratio."""
        with _within_the_granted_cores():
            means = self.estimator.predict(self._matrix(table))
        return np.log(means) if isinstance(self.schema.family.link, LogLink) else means

    def _matrix(self, table: Table) -> np.ndarray:
        return _recoded(_raw_matrix(self.schema.design, table), self.codes)


def boost(rows_of_sites: Sequence[Rows], seed: int) -> Boosted:
    """Fit the trees to all sites' training rows."""
    schema = rows_of_sites[0].schema
    with_rows = [rows for rows in rows_of_sites if len(rows.y)]
    raw = np.vstack([_raw_matrix(schema.design, rows.training) for rows in with_rows])
    y, weights = (np.concatenate(parts) for parts in zip(*map(_target_of, with_rows), strict=True))
    codes = {
        position: _codes_of(raw[:, position], feature.width)
        for position, feature in enumerate(schema.design.predictors)
        if feature.levels is not None
    }
    counts = weights > 0
    X = _recoded(raw[counts], codes)
    X[:, np.isnan(X).all(axis=0)] = 0  # scikit-learn cannot bin a column that has no value.
    is_weighted = bool(np.any(weights != 1))

    estimator = _estimator_for(schema.family, list(codes), seed)
    try:
        with _within_the_granted_cores(), warnings.catch_warnings(action="ignore"):
            estimator.fit(X, y[counts], sample_weight=weights[counts] if is_weighted else None)
    except ValueError as error:
        raise RunError(f"scikit-learn could not fit it: {printable(str(error))}") from None
    return Boosted(schema, estimator, codes)


def _within_the_granted_cores() -> AbstractContextManager[Any]:
    """Hold scikit-learn's threads to ⟦jobs⟧, and to any lower limit that its process has."""
    libraries = _openmp_libraries()
    return libraries.limit(limits=min([cores.granted_or_all(), *(info["num_threads"] for info in libraries.info())]))


@cache
def _openmp_libraries() -> ThreadpoolController:
    """Search the process once, since that is slow. scikit-learn has been imported by then."""
    return ThreadpoolController().select(user_api="openmp")


def _estimator_for(family: Family, categories: list[int], seed: int) -> Any:
    # It is slow to import.
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    settings = {"max_iter": N_TREES, "categorical_features": categories or None, "random_state": seed % 2**32}
    if family.predicts_classes:
        return HistGradientBoostingClassifier(**settings)
    return HistGradientBoostingRegressor(loss=_LOSSES[type(family.link)], **settings)


def _target_of(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Return what the trees are to predict, and each row's weight. A count over an exposure is a weighted rate."""
    schema = rows.schema
    if schema.family.needs_time:
        events = rows.weights * (spells_of(rows.table, schema).status[rows.training_indices] == EVENT)
        expected = np.maximum(likelihood_of(rows).curvatures(np.zeros((1, rows.design.width + 1))), 0)
        return np.divide(events, expected, out=np.zeros(len(events)), where=expected > 0), expected
    if schema.options.exposure:
        exposure = rows.training.column(schema.options.exposure).values
        return rows.y / exposure, rows.weights * exposure
    return rows.y, rows.weights


def _raw_matrix(design: Design, table: Table) -> np.ndarray:
    """Return a column for each predictor: a number with NaN for a gap, or a category's slot with -1 for none."""
    columns = [design.cells_of(feature, column) for feature, column in design.paired_with(table, design.predictors)]
    return np.column_stack(columns).astype(float)


def _codes_of(slots: np.ndarray, n_slots: int) -> np.ndarray:
    """Return a code for each slot, and last NaN for -1. Beyond scikit-learn's limit, the rarest levels share a code."""
    codes = np.arange(n_slots)
    if n_slots > _MAX_CATEGORIES:
        n_rows = np.bincount(slots[slots >= 0].astype(int), minlength=n_slots)
        ranks = np.argsort(np.argsort(-n_rows, kind="stable"))
        codes = np.minimum(ranks, _MAX_CATEGORIES - 1)
    return np.append(codes, np.nan)


def _recoded(raw: np.ndarray, codes: dict[int, np.ndarray]) -> np.ndarray:
    """Put the categories' codes in the place of their slots."""
    for position, code_of_slot in codes.items():
        raw[:, position] = code_of_slot[raw[:, position].astype(int)]
    return raw
