"""The log-rank test of a description's groups, stratified by site and by any strata() of the formula."""

from itertools import compress

import numpy as np

from dsml_flower.analyses.describe.counts import Counts
from dsml_flower.analyses.describe.curves.messages import CountMeetings, LogRankSums, SumLogRank
from dsml_flower.analyses.describe.curves.survival import Plan
from dsml_flower.analyses.describe.layout import groups_of
from dsml_flower.analyses.describe.report.contents import Comparison, LogRank
from dsml_flower.analyses.describe.weighted.messages import SumWeightedLogRank, WeightedLogRankSums
from dsml_flower.analyses.describe.weighted.scale import Scale
from dsml_flower.disclosure.log_rank import ENOUGH_MEET, Meetings
from dsml_flower.protocol.sites import Federation

_NO_VARIANCE = 1e-10  # An eigenvalue of the groups' correlations that is below this is rounding error.


def compare_groups(sites: Federation, counts: Counts, plan: Plan) -> Comparison:
    """Test whether the groups that may have a curve have the same hazard."""
    groups = plan.allowed
    options = sites.schema.options
    strata = tuple(options.formulas().strata_columns())
    if plan.rows_are_dependent:
        return Comparison(
            None,
            "some patients' rows overlap in time, follow an event or differ in weight, so they are not independent. A "
            "Cox model with ⟦group⟧ compares the groups, and allows for that.",
        )
    if len(groups) < 2:
        return Comparison(None, "it could give a small count away (min-group-rows).")

    has_rules = ENOUGH_MEET.applies(counts.policy) or counts.sites_have_own_rules
    if has_rules:
        groups = _that_meet_enough(sites, counts, groups)
    if len(groups) < 2:
        return Comparison(None, _never_meet(counts, strata, has_rules))
    total = _sums(sites, groups, plan.scale)
    meets = total.covariance.diagonal() > 0
    if not meets.any():
        return Comparison(None, _never_meet(counts, strata, has_rules))

    tested = list(compress(groups, meets))
    names = tuple(f"{options.by}={groups_of(sites.schema)[group]}" for group in tested)
    has_all = tested == counts.compared and not counts.omits_a_group
    return Comparison(
        _chi_squared(total.excess[meets], total.covariance[np.ix_(meets, meets)]),
        groups=() if has_all else names,
        strata=strata,
        is_cause_specific=bool(options.competing),
        is_robust=plan.scale is not None and not plan.scale.are_frequencies,
    )


def _sums(sites: Federation, groups: list[int], scale: Scale | None) -> LogRankSums | WeightedLogRankSums:
    if scale is None:
        return sites.total(SumLogRank(groups=tuple(groups)))
    return sites.total(SumWeightedLogRank(groups=tuple(groups), unit=scale.unit, are_frequencies=scale.are_frequencies))


def _that_meet_enough(sites: Federation, counts: Counts, groups: list[int]) -> list[int]:
    """Leave out groups until the rules allow a test of the rest. This comes before any sum is asked for."""
    while len(groups) > 1:
        total = sites.evidence(CountMeetings(groups=tuple(groups)))
        withheld = (total.withheld > 0) | ENOUGH_MEET.withheld(Meetings(total.events, total.at_risk), counts.policy)
        if not withheld.any():
            break
        groups = list(compress(groups, ~withheld))
    return groups


def _never_meet(counts: Counts, strata: tuple[str, ...], has_rules: bool) -> str:
    """Say that no event compares the groups. Under a policy, the words are the same for none as for a few."""
    where = "one site and stratum" if strata else "one site"
    if counts.sites_have_own_rules:
        return (
            f"the groups are never at risk together at an event within {where}, or at some site only a few of their "
            "patients are (min-group-rows)."
        )
    few = ", or only a few of their patients are (min-group-rows)" if has_rules else ""
    return (
        f"the groups are never at risk together at an event within {where}{few}. So a difference between the curves "
        "may be one between sites."
    )


def _chi_squared(excess: np.ndarray, covariance: np.ndarray) -> LogRank:
    """Return the test. Each set of groups that meet only among themselves takes away a degree of freedom."""
    from scipy import special  # SciPy is slow to import.

    scales = np.sqrt(covariance.diagonal())
    variances, axes = np.linalg.eigh(covariance / np.outer(scales, scales))
    varies = variances > _NO_VARIANCE
    statistic = float(np.sum(np.square(excess / scales @ axes[:, varies]) / variances[varies]))
    df = int(varies.sum())
    return LogRank(statistic, df, float(special.chdtrc(df, statistic)))
