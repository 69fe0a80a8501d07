"""Cox's model with one baseline hazard for all sites.

Its likelihood is no sum over sites, but given the baseline hazard its gradient is. So each trial takes two trips: the
totals at risk in each step give the hazard, and each site then sums its rows' expected events under that. Where a step
is one moment, this is Efron's partial likelihood. In a longer step each row counts for the share of its events that
the row is likely to have been at risk for, as `clock.py` works out.

`shared_sums` answers the solver's usual requests in this way, so that nothing else need know of it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dsml_flower.families.likelihoods.matrix import Derivatives
from dsml_flower.methods.regression.hazards.messages import SumResiduals
from dsml_flower.methods.regression.hazards.risk_sets import ColumnSums, RiskSets
from dsml_flower.methods.regression.hazards.timeline import MAX_STRATA, Timeline
from dsml_flower.methods.regression.local_descent import minimise_alone
from dsml_flower.methods.regression.messages import (
    Differentiate,
    FitLocally,
    OfSlopes,
    ScoreProducts,
    Start,
    StartConstants,
    SumGradients,
    SummedDerivatives,
    SumPatients,
)
from dsml_flower.methods.regression.newton import Penalty
from dsml_flower.methods.regression.problem import Summed
from dsml_flower.methods.regression.terms import Terms
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed
from dsml_flower.tables.formula.strata import count_strata, stratum_names
from dsml_flower.tables.schema import Schema

# The last step, in standard errors. It is still taken, and what it leaves is far below the grid's own error.
_TOLERANCE = 0.03
_LAST_PILOT_STEP = 0.5  # The SD by which it moves the log hazard ratios of those at risk.
_CONSTANT = 1e-9  # A column with no more of its mean square as variance within risk sets has none.


def require_steps(timeline: Timeline | None, schema: Schema) -> Timeline:
    """Return the grid of a shared baseline. Refuse one that would leave some events out of the fit."""
    if timeline is None:
        raise InputError(f"⟦baseline=shared⟧ takes at most {MAX_STRATA} strata. Use fewer, or ⟦baseline=site⟧.")
    if len(timeline.steps.ends) and not timeline.with_few_events:
        return timeline
    where = "the study has"
    remedy = "Use ⟦baseline=site⟧."
    if count_strata(schema) > 1 and timeline.with_few_events:
        names = stratum_names(schema)
        where = f"{listed([names[stratum] for stratum in timeline.with_few_events])} has"
        remedy = "Merge strata with ⟦recode⟧, or use ⟦baseline=site⟧."
    at_a_site = ", at a site with rules of its own," if timeline.has_own_rules else ""
    raise InputError(
        f"⟦baseline=shared⟧ needs steps of time with enough events (min-group-rows), and {where}{at_a_site} too few "
        f"for one. {remedy}"
    )


def shared_sums(sites: Federation, timeline: Timeline, n_clusters: int, sum_middle: Callable[[Any], Any]) -> Summed:
    """Return the rows of one model, as the solver reaches them. `sum_middle` totals the middle of a sandwich."""
    return Summed(partial(_SharedSums(timeline, sum_middle).total, sites), len(sites.names), n_clusters, _TOLERANCE)


class _SharedSums:
    """One model's sums. It keeps those of the last trial, which the next request often needs again."""

    def __init__(self, timeline: Timeline, sum_middle: Callable[[Any], Any]) -> None:
        self._timeline = timeline
        self._sum_middle = sum_middle
        self._last: ColumnSums | None = None
        self._varies = np.empty(0, bool)  # For each column, whether it does so within the risk sets.

    def total(self, sites: Federation, request: Any) -> Any:
        is_within_sites = isinstance(request, OfSlopes) and request.hidden is not None
        if is_within_sites:  # The adjustment for site is the model stratified by site, which each site sums itself.
            return sites.total(request)
        if isinstance(request, FitLocally):
            return self._start(sites, request)
        if isinstance(request, Differentiate | SumGradients):
            return self._derivatives(sites, request.coef, request.weight_unit)
        if isinstance(request, SumPatients):
            return self._score_products(request)
        return sites.total(request)

    def _start(self, sites: Federation, request: FitLocally) -> Start:
        """Take Newton's first steps under an even hazard, and return the loss's quadratic model where they end.

        That pilot fit sets the sites' clocks for the other steps, whose losses can then be compared.
        """
        weight_unit = request.weight_unit

        def evaluate(slopes: np.ndarray) -> Derivatives:
            sums = self._derivatives(sites, slopes, weight_unit)
            return Derivatives(float(sums.loss[0]), sums.gradient, sums.hessian)

        zeros = np.zeros((1, sites.design.width))
        if self._timeline.is_tied.all():
            evaluate(zeros)
        else:
            penalty = Penalty(2, np.full(sites.design.width, 1 / request.settings.C))
            minimise_alone(evaluate, zeros, penalty, _LAST_PILOT_STEP**2 * self._timeline.n_events.sum())
        assert self._last is not None
        pilot = self._last.risk_sets.coef
        self._timeline = self._timeline.with_clocks(sites, pilot, weight_unit)

        column = sites.schema.options.weights
        has_frequencies = column is not None and weight_unit is None
        total_weight = sites.rows * sites.design.feature(column or "").mean if has_frequencies else sites.rows
        constants = StartConstants(
            total_weight=total_weight, saturated=0.0, intercept_gain=0.0, free_sites=len(sites.names), loss_at_zero=0.0
        )
        gradient, hessian = self._last_derivatives()
        moment = hessian @ pilot[0, :-1] - gradient
        return Start(rows=sites.rows, hessian=hessian, moment=moment, constants=np.array(constants))

    def _derivatives(self, sites: Federation, slopes: np.ndarray, weight_unit: float | None) -> SummedDerivatives:
        intercept = np.zeros(1)
        if self._last is not None:  # The events' mean row then has a risk of 1, however steep the model is.
            intercept = -slopes @ self._last.sums.observed / self._last.risk_sets.sums.weights.sum()
        coef = np.column_stack([slopes, intercept])
        self._last = RiskSets.ask(sites, self._timeline, coef, weight_unit).with_columns(sites)
        if not slopes.any():  # The baseline absorbs a constant column, which would be left as rounding noise.
            self._varies = self._last.derivatives()[1].diagonal() > _CONSTANT * self._last.sums.products.diagonal()
        gradient, hessian = self._last_derivatives()
        return SummedDerivatives(
            rows=sites.rows, loss=np.array([self._last.loss]), pearson=np.zeros(1), gradient=gradient, hessian=hessian
        )

    def _last_derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        assert self._last is not None
        score, information = self._last.derivatives()
        return -score * self._varies, information * np.outer(self._varies, self._varies)

    def _score_products(self, request: SumPatients) -> ScoreProducts:
        """Return the middle of a sandwich at the last trial, which is one short step from the estimate."""
        assert self._last is not None
        risk_sets = self._last.risk_sets
        total_weight = risk_sets.sums.weights.sum()
        directions = request.directions
        if directions.size:  # Each line's moves are about the mean of all sites' rows, and not about a site's own.
            mean_row = self._last.sums.expected[:, 0].sum(axis=0) / total_weight
            directions = np.column_stack([directions, -directions @ mean_row])
        return self._sum_middle(
            SumResiduals(
                means=self._last.means,
                waves_at_events=risk_sets.by_step(risk_sets.waves) / risk_sets.sums.weights,
                directions=directions,
                **risk_sets.request_fields(),
            )
        )


class OverTime(NamedTuple):
    """Sums in which each event counts by a function of its time."""

    score: np.ndarray
    information: np.ndarray
    events: float


def derivatives_over_time(
    sites: Federation,
    timeline: Timeline,
    slopes: np.ndarray,
    weight_unit: float | None,
    transforms: Sequence[Callable[[np.ndarray], np.ndarray]],
) -> list[OverTime]:
    """Return the score and the information in which each event counts by each function of its time.

    A function must be smooth, or flag a period in which `EnoughEventsInCells` allows the sums of every term.

    It takes up to three trips. A step's events all count as at its middle.
    """
    intercept = -slopes @ Terms(sites.schema, profiled=True, references={}).row_of({})
    coef = np.column_stack([slopes, intercept])
    risk_sets = RiskSets.ask(sites, timeline.with_clocks(sites, coef, weight_unit), coef, weight_unit)
    steps = timeline.steps
    middles = np.minimum((steps.starts + steps.tick + steps.ends) / 2, steps.ends)
    if steps.tick:
        middles = np.where(timeline.is_tied, steps.ends, middles)
    jobs = [(sites.schema, partial(risk_sets.with_columns, emphasis=transform(middles))) for transform in transforms]
    totals: list[ColumnSums] = sites.together(jobs)
    return [OverTime(*sums.derivatives(), float(sums.emphasis @ risk_sets.sums.weights)) for sums in totals]
