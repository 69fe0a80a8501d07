"""The test of proportional hazards, and the effects over time, over all imputations."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from dsml_flower.methods.regression.imputation.pooling.rules import pool_estimates, pool_tests
from dsml_flower.methods.regression.proportional_hazards.periods import Periods
from dsml_flower.methods.regression.proportional_hazards.section import EffectOverTime, HazardsTest, PeriodEffect
from dsml_flower.methods.regression.proportional_hazards.trends import Z_95, Departure, Examined


def common_periods(copies: Sequence[Periods | None]) -> list[Periods | None]:
    """Return each imputation's periods, with every term at the least depth that it has in any."""
    known = [periods for periods in copies if periods is not None]
    if len(known) < len(copies):
        return [None] * len(copies)
    by_term = zip(*(periods.depths for periods in known), strict=True)
    depths = tuple(None if None in of_term else min(of_term) for of_term in by_term)
    return [periods._replace(depths=depths) for periods in known]


def pool_examined(copies: Sequence[Examined]) -> Examined:
    """Pool the tests and the lines that every imputation has."""
    departures = [{departure.test.term: departure for departure in copy.departures} for copy in copies]
    tested = [term for term in departures[0] if all(term in copy for copy in departures)]
    return Examined(
        departures=[_pool_departures([copy[term] for copy in departures]) for term in tested],
        effects=list(_pool_effects(copies)),
    )


def _pool_departures(copies: Sequence[Departure]) -> Departure:
    df = max(copy.test.df for copy in copies)
    test = pool_tests([copy.test.statistic for copy in copies], df)
    cautious = pool_tests([copy.test.statistic / copy.design_effect for copy in copies], df)
    return Departure(
        HazardsTest(copies[0].test.term, *test),
        cautious_p_value=cautious.p_value,
        design_effect=float(np.mean([copy.design_effect for copy in copies])),
        drift=float(np.mean([copy.drift for copy in copies])),
    )


def _pool_effects(copies: Sequence[Examined]) -> Iterator[EffectOverTime]:
    """Yield the lines that have the same periods in every imputation."""
    by_line = [{(effect.term, _spans(effect)): effect for effect in copy.effects} for copy in copies]
    for line, first in by_line[0].items():
        if all(line in copy for copy in by_line):
            effects = [copy[line] for copy in by_line]
            periods = list(map(_pool_periods, zip(*(effect.periods for effect in effects), strict=True)))
            yield first._replace(estimate=float(np.mean([effect.estimate for effect in effects])), periods=periods)


def _spans(effect: EffectOverTime) -> tuple[tuple[float, float], ...]:
    return tuple((period.start, period.end) for period in effect.periods)


def _pool_periods(copies: Sequence[PeriodEffect]) -> PeriodEffect:
    from scipy import special  # SciPy is slow to import.

    errors = [(copy.high - copy.estimate) / Z_95 for copy in copies]
    pooled = pool_estimates([copy.estimate for copy in copies], errors, math.inf)
    margin = float(special.stdtrit(pooled.df, 0.975)) * pooled.std_error
    return copies[0]._replace(estimate=pooled.estimate, low=pooled.estimate - margin, high=pooled.estimate + margin)
