"""The test of proportional hazards after a survival model's fit: one trip, or up to three under a shared baseline."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from dsml_flower.families import family_named
from dsml_flower.methods.needs import Replies
from dsml_flower.methods.regression.copies import Copy, for_each_copy
from dsml_flower.methods.regression.hazards.shared import derivatives_over_time
from dsml_flower.methods.regression.imputation.pooling.hazards import common_periods, pool_examined
from dsml_flower.methods.regression.proportional_hazards import cells
from dsml_flower.methods.regression.proportional_hazards.messages import PeriodCounts, SumTrends, TrendSums
from dsml_flower.methods.regression.proportional_hazards.periods import MAX_COLUMNS, Periods
from dsml_flower.methods.regression.proportional_hazards.section import ProportionalHazardsSection
from dsml_flower.methods.regression.proportional_hazards.trends import (
    Departure,
    Examined,
    Trends,
    departures,
    effects_over_time,
)
from dsml_flower.methods.regression.solving import Solved
from dsml_flower.methods.regression.step import Addition, Step
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed
from dsml_flower.tables.formula.structure import name_of
from dsml_flower.tables.options import ColumnOptions

_STRICT_LEVEL = 0.01  # If all hazards are proportional, a warning has at most twice this chance.
_USUAL_LEVEL = 0.05  # It names the terms once the overall test has met the strict one.
_LEAST_DRIFT = math.log(1.2)  # A large study can detect a change that alters no conclusion.


class CheckProportionalHazards(Step):
    is_a_test = True

    def applies(self, options: ColumnOptions) -> bool:
        return family_named(options.family).has_baseline_hazard

    def replies(self, options: ColumnOptions) -> Replies:
        return (PeriodCounts,) if options.baseline is not None else (PeriodCounts, TrendSums)

    def run(self, sites: Federation, solved: Solved) -> Addition:
        untested = _if_untestable(sites, solved)
        if untested is not None:
            return untested
        return _addition(sites, solved, _examine(sites, solved))

    def pool(self, sites: Federation, solved: Solved, copies: Sequence[Copy]) -> Addition:
        """Test every imputation, each term in the periods that all of them allow."""
        periods = common_periods([copy.solved.periods for copy in copies])
        solved = solved._replace(periods=periods[0])
        untested = _if_untestable(sites, solved)
        if untested is not None:
            return untested
        copies = [
            copy._replace(solved=copy.solved._replace(periods=of_copy))
            for copy, of_copy in zip(copies, periods, strict=True)
        ]
        return _addition(sites, solved, pool_examined(for_each_copy(sites, copies, _examine)))


def _if_untestable(sites: Federation, solved: Solved) -> Addition | None:
    """Return what is said in place of the test, or None if there can be one."""
    if not solved.solution.columns:
        return Addition()
    if solved.periods is None:
        return _untested(_why_no_periods(sites, solved))
    if all(depth is None for depth in solved.periods.depths):
        return _untested("a level has too few events (min-group-rows)")
    return None


def _examine(sites: Federation, solved: Solved) -> Examined:
    periods = solved.periods
    assert periods is not None
    if sites.schema.is_stratified_by_site:
        trends = _within_sites(sites, solved, periods)
    else:
        trends = _under_a_shared_baseline(sites, solved, periods)
    tested = list(departures(trends, solved.solution, periods))
    return Examined(tested, list(effects_over_time(trends, solved.solution, periods)) if tested else [])


def _addition(sites: Federation, solved: Solved, examined: Examined) -> Addition:
    assert solved.periods is not None
    if not examined.departures:
        return _untested("no term has an estimate that could change with time")
    depths = zip(sites.design.model_terms, solved.periods.depths, strict=True)
    withheld = [name_of(term) for term, depth in depths if depth is None]
    options = sites.schema.options
    has_sandwich = solved.solution.has_sandwich
    section = ProportionalHazardsSection(
        tests=[departure.test for departure in examined.departures],
        effects=examined.effects,
        withheld=withheld,
        time=options.time or "",
        ratio_name=sites.schema.family.ratio_name or "",
        errors_are_robust=has_sandwich,
        has_clusters_or_weights=has_sandwich and (options.group or options.weights) is not None,
    )
    return Addition(sections=[section], notes=_notes(withheld), warnings=_warnings(examined.departures, sites))


def _why_no_periods(sites: Federation, solved: Solved) -> str:
    if solved.settings.is_penalised:
        return "the test is for a fit without a penalty"
    if sites.design.width > MAX_COLUMNS:
        return f"the model has over {MAX_COLUMNS:,} columns"
    return "there are too few events, in all or at a site with rules of its own (min-group-rows)"


def _untested(reason: str) -> Addition:
    return Addition(notes=[Notice.general(f"Proportional hazards were not tested: {reason}.")])


def _within_sites(sites: Federation, solved: Solved, periods: Periods) -> Trends:
    request = SumTrends(
        coef=solved.solution.last_trial,
        curve=periods.curve.as_array(),
        cuts=periods.cuts,
        depths=periods.depths,
        weight_unit=solved.settings.weight_unit,
    )
    total = sites.total(request)
    return Trends(*(getattr(total, name) for name in Trends._fields))


def _under_a_shared_baseline(sites: Federation, solved: Solved, periods: Periods) -> Trends:
    """Return the same totals over all sites' risk sets together. Here every term has the same depth."""

    def power_of_transform(power: int, times: np.ndarray) -> np.ndarray:
        return (1 - periods.curve.before(times)) ** power

    def is_in(period: int, times: np.ndarray) -> np.ndarray:
        return (cells.periods_at(depth, times, periods.cuts) == period).astype(float)

    assert solved.timeline is not None
    depth = periods.depths[0] or 0
    emphases: list[Callable[[np.ndarray], np.ndarray]] = [partial(power_of_transform, power) for power in (1, 2)]
    emphases += [partial(is_in, period) for period in range(2**depth)]
    by_transform, by_its_square, *by_period = derivatives_over_time(
        sites, solved.timeline, solved.solution.last_trial, solved.settings.weight_unit, emphases
    )
    period_scores = np.zeros((len(periods.cuts) + 1, sites.design.width))
    period_weights = np.zeros(len(period_scores))
    firsts = slice(None, None, len(period_scores) // len(by_period))
    period_scores[firsts] = [sums.score for sums in by_period]
    period_weights[firsts] = [sums.events for sums in by_period]
    return Trends(
        score=period_scores.sum(axis=0),
        trend_score=by_transform.score,
        cross_information=by_transform.information,
        trend_information=by_its_square.information,
        period_scores=period_scores,
        period_weights=period_weights,
    )


def _notes(withheld: list[str]) -> list[Notice | str]:
    if not withheld:
        return []
    return [
        Notice.general(
            f"The test of proportional hazards leaves out {listed(withheld)}, where a level has too few events "
            "(min-group-rows)."
        )
    ]


def _warnings(tested: list[Departure], sites: Federation) -> list[Notice | str]:
    """Warn of the terms that depart by more than chance, by Bonferroni's bound over all, and by enough to matter."""
    *by_term, overall = tested
    level = _USUAL_LEVEL if overall.cautious_p_value < _STRICT_LEVEL else _STRICT_LEVEL
    names = [
        departure.test.term
        for departure in by_term
        if departure.cautious_p_value * len(by_term) < level and departure.drift > _LEAST_DRIFT
    ]
    if not names:
        return []
    return [
        Notice.general(
            f"The {sites.schema.family.ratio_name} of {listed(names)} changes with time, so its estimate is an average "
            "over the follow-up; report.html shows how. If you only adjust for a category, move it into strata(). "
            "Otherwise split each follow-up into periods (⟦entry⟧), with a column for the term in each."
        )
    ]
