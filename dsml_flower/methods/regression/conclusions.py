"""Whether adjusting for site changes what a reader would conclude from a line of the table."""

import math

from scipy import special

from dsml_flower.report.contents import Figures

_SIGNIFICANT = 0.05
_BY_CHANCE = 0.01  # how often any line of a table may pass the first test where the sites are alike
_CHANGE_IN_ESTIMATE = 0.2  # of the larger of the two
_SMALL_SITE_BIAS = 2.0  # with m rows to a site, the sites' intercepts inflate a log odds ratio by up to 2 / m of itself


def differs(pooled: Figures, within: Figures, lines: int, sites_per_row: float, is_inflated: bool) -> bool:
    """The shift must be more than chance, at least a standard error, and either large or across p = 0.05.

    `lines` are those of the table that are compared. A logistic fit with free intercepts `is_inflated` by small sites.
    """
    if pooled.estimate is None or within.estimate is None or not pooled.std_error or not within.std_error:
        return False
    unbiased = within.estimate * max(1 - _SMALL_SITE_BIAS * sites_per_row, 0) if is_inflated else within.estimate
    low, high = sorted((unbiased, within.estimate))
    shift = max(low - pooled.estimate, pooled.estimate - high, 0)
    # As in Hausman's (1978) test, the variance of the difference is the difference of the variances.
    by_chance = math.sqrt(abs(within.std_error**2 - pooled.std_error**2))
    # Two sandwiches can be equal by chance, though the sites' intercepts take up at least this share of the rows.
    by_chance = max(by_chance, within.std_error * math.sqrt(sites_per_row))
    if shift <= by_chance * special.ndtri(1 - _BY_CHANCE / (2 * lines)):
        return False
    if shift < min(pooled.std_error, within.std_error):
        return False
    significant = [(figures.p_value or 0) < _SIGNIFICANT for figures in (pooled, within)]
    if not all(significant):
        return any(significant)
    return shift > _CHANGE_IN_ESTIMATE * max(abs(pooled.estimate), abs(within.estimate))
