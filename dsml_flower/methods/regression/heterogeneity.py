"""How far the sites' own estimates of a coefficient differ, and their mean."""

from collections.abc import Mapping

import numpy as np
from scipy import special

from dsml_flower.evaluation.two_stage import summarise
from dsml_flower.methods.regression.report.contents import Figures, Heterogeneity
from dsml_flower.report.two_stage import MIN_SITES, SiteFigure


def heterogeneity_of(
    term: str, outcome: str | None, given: Mapping[str, Figures], n_sites: int, has_ratios: bool
) -> Heterogeneity:
    """Return the two-stage summary, Cochran's Q, and the I² and τ² that follow from Q (DerSimonian and Laird).

    `given` has the figures of those of the `n_sites` that withheld nothing.
    """
    known = [
        SiteFigure(site, figures.estimate, figures.std_error)
        for site, figures in given.items()
        if figures.estimate is not None and figures.std_error is not None
    ]
    two_stage = summarise(known, "log" if has_ratios else "identity", len(given), n_sites)
    if len(known) < MIN_SITES:
        return Heterogeneity(term, outcome, len(known), two_stage)
    estimates = np.array([figure.estimate for figure in known])
    weights = np.array([figure.std_error for figure in known]) ** -2
    df = len(known) - 1
    q = float(weights @ np.square(estimates - np.average(estimates, weights=weights)))
    excess = max(q - df, 0.0)
    i_squared = excess / (q or 1)
    tau_squared = excess / float(weights.sum() - weights @ weights / weights.sum())
    return Heterogeneity(term, outcome, len(known), two_stage, q, float(special.chdtrc(df, q)), i_squared, tau_squared)
