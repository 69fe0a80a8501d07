"""The likelihood of a site's training rows, in which no patient stands out. `start` has a model's intercepts alone."""

import math
from typing import Protocol

import numpy as np

from dsml_flower.disclosure.cell_shares import NO_DOMINANT_SHARE, shares_of
from dsml_flower.families.likelihoods import base
from dsml_flower.families.likelihoods.base import AtScores, Likelihood
from dsml_flower.methods.additive.cells.counting import SiteRows
from dsml_flower.methods.additive.sums.units import Units
from dsml_flower.models.matrix import Matrix
from dsml_flower.tables.spells import spells_of
from dsml_flower.tables.whole_weights import has_a_fraction

_HEAVY = 3.0  # A row with this many times the usual weight or exposure would stand out whatever its outcome.


class WeightedRows(SiteRows, Protocol):
    """Each array is by training row."""

    @property
    def y(self) -> np.ndarray: ...

    @property
    def weights(self) -> np.ndarray: ...

    @property
    def frequency_weights(self) -> np.ndarray: ...


def plain_shares(rows: WeightedRows, start: np.ndarray) -> np.ndarray:
    """Return each patient's share of the errors, before anyone is made ordinary."""
    slopes = _at_start(_plain_likelihood(rows), start).slopes
    return shares_of(slopes / Units.of(rows.schema).of_sums, _patients_of(rows))


def levelled_likelihood(rows: WeightedRows, start: np.ndarray, max_share: float | None) -> Likelihood:
    """Return the likelihood in which no share exceeds `max_share`, or what the site's own patients hide."""
    policy = rows.site.policy
    plain = _plain_likelihood(rows)
    if not NO_DOMINANT_SHARE.applies(policy):
        return plain
    shares = plain_shares(rows, start)
    if max_share is None or not rows.on_totals:
        max_share = NO_DOMINANT_SHARE.max_share(NO_DOMINANT_SHARE.measure(shares), policy)
    if np.all(shares <= max_share):
        return plain

    max_slope = max_share * Units.of(rows.schema).of_sums
    outcomes = _drawn_in(rows, _at_start(plain, start), max_slope)
    slopes = _at_start(_likelihood_of(rows, outcomes, rows.weights), start).slopes
    kept = NO_DOMINANT_SHARE.kept_of_rows(slopes, _patients_of(rows), max_slope)
    if not has_fractional_weights(rows):
        copies = np.maximum(np.rint(rows.frequency_weights), 1)
        kept = np.floor(kept * copies) / copies
    return _likelihood_of(rows, outcomes, rows.weights * kept)


def _drawn_in(rows: WeightedRows, at_start: AtScores, max_slope: float) -> np.ndarray:
    """Return the outcomes, with any number that lies too far out drawn in."""
    family = rows.schema.family
    if not family.outcome_is_number or max_slope == 0:
        return rows.y
    units = Units.of(rows.schema)
    slopes, curvatures = at_start.slopes[0], at_start.curvatures[0]
    is_outlying = (np.abs(slopes) > max_slope) & (curvatures <= _HEAVY * units.of_sums)
    error_of_a_slope = units.scale / rows.weights[is_outlying]
    outcomes = rows.y.astype(float)
    outcomes[is_outlying] = NO_DOMINANT_SHARE.drawn_in(
        outcomes[is_outlying],
        errors=slopes[is_outlying] * error_of_a_slope,
        max_errors=max_slope * error_of_a_slope,
        is_count=rows.schema.outcome.kind == "count",
    )
    return outcomes


def _at_start(likelihood: Likelihood, start: np.ndarray) -> AtScores:
    return likelihood.at_scores(np.repeat(start[:, None], len(likelihood.weights), axis=1))


def _patients_of(rows: WeightedRows) -> np.ndarray | None:
    patients = rows.table.patient_numbers
    return None if patients is None else patients[rows.training_indices]


def _plain_likelihood(rows: WeightedRows) -> Likelihood:
    return rows.remember("plain likelihood", lambda: _likelihood_of(rows, rows.y, rows.weights))


def _likelihood_of(rows: WeightedRows, outcomes: np.ndarray, weights: np.ndarray) -> Likelihood:
    """Return the family's likelihood. It is asked only at given scores, and so has no columns."""
    schema = rows.schema
    family = schema.family

    def column(role: str) -> np.ndarray:
        name = schema.options.roles().get(role)
        return np.ones(len(outcomes)) if name is None else rows.table.column(name).values[rows.training_indices]

    outcome = schema.design.feature(schema.outcome.column) if family.outcome_is_number else None
    site_rows = base.SiteRows(
        X=Matrix.of_array(np.empty((len(outcomes), 0))),
        y=Units.of(schema).standardised(outcomes) if family.is_least_squares else outcomes,
        weights=weights,
        has_sampling_weights=has_fractional_weights(rows),
        n_classes=schema.outcome.count,
        outcome_mean=math.nan if outcome is None else outcome.mean,
        outcome_sd=math.nan if outcome is None else outcome.scale,
        column=column,
        spells=lambda: spells_of(rows.table, schema).take(rows.training_indices),
        remember=lambda _, compute: compute(),
    )
    return family.likelihood(site_rows)


def has_fractional_weights(rows: WeightedRows) -> bool:
    """Return whether the weights are sampling weights. Held-back rows count too, so that all folds agree."""
    name = rows.schema.options.weights
    if name is None:
        return False
    weights = rows.table.column(name).values
    return rows.remember("fractional weights", lambda: has_a_fraction(weights))
