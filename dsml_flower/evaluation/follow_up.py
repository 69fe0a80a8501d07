"""The counts from which the risk by a time is observed, beside the risks that a survival model predicts.

They add up over sites. A *line* is one group of predicted risk or, last, all patients.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.observed_risks import ROUNDED_RISKS
from dsml_flower.disclosure.policy import Policy
from dsml_flower.families.likelihoods.spells import CENSORED, COMPETING, EVENT, Spells
from dsml_flower.models.baseline_hazard import BaselineHazard
from dsml_flower.models.predictors import Predictor
from dsml_flower.tables.design import ROUNDING_NOISE
from dsml_flower.tables.formula.strata import strata_of
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.spells import spells_of
from dsml_flower.tables.table import Table

# An interval's number at risk is the mean of those at these shares of its length. That is right on average, and exact
# for times that lie on the grid, though no bin is of one moment.
_AT_RISK_AT = np.array([0.25, 0.75])


class Layout(NamedTuple):
    """How the patients and their follow-up are divided."""

    ranking_time: float  # Patients are ranked by their predicted risk at this time.
    edges: np.ndarray  # Each is the least such risk of a group, after the first group.
    points: np.ndarray  # the grid, from 0
    risk_times: np.ndarray  # at which the predicted risks are summed


class FollowUpCounts(NamedTuple):
    patients: np.ndarray  # by line
    predicted: np.ndarray  # (lines, risk times): the summed risks
    events: np.ndarray  # (lines, intervals)
    competing: np.ndarray
    censored: np.ndarray  # (lines, 2 * intervals): in the bin that ends at each of `_AT_RISK_AT`
    entered: np.ndarray  # likewise. Zeros, if the study has no entry times
    rounding_variance: np.ndarray  # (1,): of a running count

    def rounded(self, policy: Policy) -> "FollowUpCounts":
        """Return the counts as the policy lets them be used."""
        by_time = (self.events, self.competing, self.censored, self.entered)
        events, competing, censored, entered = (ROUNDED_RISKS.rounded(counts, policy) for counts in by_time)
        variance = self.rounding_variance + ROUNDED_RISKS.variance(policy)
        return FollowUpCounts(self.patients, self.predicted, events, competing, censored, entered, variance)


def hazard_in(predictor: Predictor) -> BaselineHazard | None:
    """Return the predictor's baseline hazard, if it has one."""
    return getattr(predictor.plain, "hazard", None)


class Predicted:
    """Some tables' rows, each table with the model that predicts its risks."""

    def __init__(self, parts: Sequence[tuple[Schema, Table, Predictor]]) -> None:
        self._parts = []
        spells = []
        for schema, table, predictor in parts:
            hazard = hazard_in(predictor)
            if hazard is None:
                raise ValueError("it was sent a model without a baseline hazard")
            linear_predictor = predictor.decision(predictor.matrix_of(schema.design, table))
            self._parts.append((hazard, linear_predictor, strata_of(table, schema)))
            spells.append(spells_of(table, schema))
        self.spells = Spells(*(np.concatenate(field) for field in zip(*spells, strict=True)))

    def risks_at(self, time: float) -> np.ndarray:
        """Return each row's risk, which is NaN in a stratum without a baseline."""
        times = np.array([time])
        return np.concatenate([hazard.risks(linear, strata, times)[:, 0] for hazard, linear, strata in self._parts])

    def have_risks(self, time: float) -> bool:
        return not np.isnan(self.risks_at(time)).any()

    def by_risk(self, time: float, edges: np.ndarray, policy: Policy) -> np.ndarray:
        """Count the rows in each bin of their risk at this time."""
        return np.bincount(ROUNDED_RISKS.groups_of(self.risks_at(time), edges, policy), minlength=len(edges) + 1)

    def count(self, layout: Layout, policy: Policy) -> FollowUpCounts:
        """Return the exact counts. The policy only moves the groups' bounds, so that each has enough patients."""
        groups = ROUNDED_RISKS.groups_of(self.risks_at(layout.ranking_time), layout.edges, policy)
        n_groups = len(layout.edges) + 1
        entries, exits, statuses, _ = self.spells
        ends = layout.points[1:] * (1 + ROUNDING_NOISE)
        inner_points = (layout.points[:-1, None] + np.diff(layout.points)[:, None] * _AT_RISK_AT).ravel()

        def by_time(times: np.ndarray, chosen: np.ndarray, bin_ends: np.ndarray) -> np.ndarray:
            counts = np.zeros((n_groups, len(bin_ends) + 1))
            np.add.at(counts, (groups[chosen], np.searchsorted(bin_ends, times[chosen])), 1)
            return _with_all(counts[:, :-1])  # Nothing is told of later times.

        predicted = [np.bincount(groups, self.risks_at(time), n_groups) for time in layout.risk_times]
        return FollowUpCounts(
            patients=_with_all(np.bincount(groups, minlength=n_groups).astype(float)),
            predicted=_with_all(np.column_stack(predicted)),
            events=by_time(exits, statuses == EVENT, ends),
            competing=by_time(exits, statuses == COMPETING, ends),
            censored=by_time(exits, statuses == CENSORED, inner_points),
            entered=by_time(entries, np.isfinite(entries), inner_points),
            rounding_variance=np.zeros(1),
        )


def _with_all(by_group: np.ndarray) -> np.ndarray:
    return np.concatenate([by_group, by_group.sum(axis=0, keepdims=True)])
