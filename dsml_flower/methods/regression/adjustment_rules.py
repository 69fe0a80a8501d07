"""The trips in which the rules for the total allow the adjustment for site, or leave it out.

Nobody has asked for that adjustment, so what the rules find in it never stops the pooled fit.

The adjustment is a second fit, with an intercept for each site. Two rules bear on it. One hides the "thin" columns, in
which too few patients differ from the others at their site. The other forbids the whole fit if one patient has so much
leverage that the estimates would show their outcome.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from dsml_flower.disclosure.hat_matrix import root_of
from dsml_flower.disclosure.leverage import as_published, possible_causes
from dsml_flower.disclosure.within_sites import NO_THIN_LINES, PatientsApart, Thin, obstacle_of_leverage
from dsml_flower.methods.regression.hazards.messages import JudgeStratified
from dsml_flower.methods.regression.messages import CountWithinSites, FitSettings
from dsml_flower.methods.regression.problem import Problem
from dsml_flower.methods.regression.terms import Terms
from dsml_flower.protocol.leverage_messages import JudgeTerms, SumProducts
from dsml_flower.protocol.sites import Federation, Totals

_ALL_ROWS = ((),)  # One fit, which holds no part back.
_FEW_COMPARED = (
    "at a site with rules of its own, some term would rest on a few patients (min-group-rows, max-leverage). Use "
    "simpler terms"
)


class _Objection(Exception):
    """It ends the job whose sums the objecting site has spoiled."""


def pose_if_allowed(
    sites: Federation, settings: FitSettings, pose: Callable[[Federation, tuple[int, ...]], Problem]
) -> tuple[Thin, Problem | None]:
    """Return what the rules leave out of the adjustment, and its problem unless they forbid it.

    `pose` takes the adjustment's first trip, without the columns that it is given.
    A site whose rules are for its own rows has been held to them in the pooled fit, which tells no less. But a shared
    baseline hazard compares more of its patients than the adjustment does, so it is then asked.
    """
    if sites.schema.options.baseline is not None and sites.total(JudgeStratified()).sites.any():
        return Thin(obstacle=_FEW_COMPARED), None
    totals = sites.totals
    if totals is None or not totals.policy.on_totals:
        return Thin(), pose(sites, ())
    model = as_published(sites.schema)  # Leverage is judged on scaled columns with an intercept.
    products = None
    counting = partial(_thin, settings=settings, totals=totals)
    # The sites' doubts were about the pooled model. A shared baseline's says nothing of the sets within a site.
    in_doubt = totals.leverage.in_doubt or sites.schema.options.baseline is not None
    if in_doubt and totals.leverage.is_safe_within_sites:
        # The products share the trip of the counts. They are asked for again only if a column turns out to be thin.
        thin, products = sites.together([(sites.schema, counting), (model, partial(_products, hidden=()))])
    else:
        thin = counting(sites)
    if thin.obstacle is not None:
        return thin, None

    def posing(job: Federation) -> Problem:
        return pose(job, thin.hidden)

    if not in_doubt:
        return thin, posing(sites)
    if products is None or thin.hidden:
        products = _products(sites.under(model), thin.hidden)
    judging = partial(_judge, products=products, hidden=thin.hidden)
    try:
        return thin, sites.together([(model, judging), (sites.schema, posing)])[1]
    except _Objection as objection:
        return Thin(obstacle=str(objection)), None


def _thin(sites: Federation, settings: FitSettings, totals: Totals) -> Thin:
    """Return the columns in which too few patients differ from the others at their site."""
    total = sites.evidence(CountWithinSites(enough=totals.min_cell))
    counts = PatientsApart(total.columns, total.outcomes, *map(int, total.sites))
    references = Terms(sites.schema, profiled=True, references=settings.reference).bases
    return NO_THIN_LINES.left_out(counts, sites.schema, references, totals.policy, totals.sites_needed)


def _products(sites: Federation, hidden: tuple[int, ...]) -> np.ndarray:
    """Return the total of X'X within sites, against which the sites judge their patients' leverage."""
    return sites.total(SumProducts(fits=_ALL_ROWS, within_sites=True, adjustment=True, hidden=hidden)).products


def _judge(sites: Federation, products: np.ndarray, hidden: tuple[int, ...]) -> None:
    """Raise `_Objection` if any site finds a patient whose outcome the adjusted estimates would show."""
    roots = np.array([root_of(matrix) for matrix in products])
    request = JudgeTerms(fits=_ALL_ROWS, within_sites=True, adjustment=True, hidden=hidden, roots=roots)
    (flags,) = sites.total(request).sites
    if flags.any():
        causes = [name for name, count in zip(possible_causes(sites.schema), flags, strict=False) if count]
        raise _Objection(obstacle_of_leverage(causes))
