"""Whether adjusting for site changes what a reader would conclude from a line of the table."""

import math

from scipy import special

from dsml_flower.methods.regression.report.contents import Figures

_SIGNIFICANT = 0.05
_BY_CHANCE = 0.01  # how often any line of a table may pass the first test where the sites are alike
_CHANGE_IN_ESTIMATE = 0.2  # of the larger of the two
_SMALL_SITE_BIAS = 2.0  # with m rows to a site, the sites' intercepts inflate a log odds ratio by up to 2 / m of itself


def differs(pooled: Figures, within: Figures, n_lines: int, sites_per_row: float, is_inflated: bool) -> bool:
    """Return whether the shift is more than chance, at least a standard error, and either large or across p = 0.05.

    `n_lines` of the table are compared. The shift is from the `pooled` estimate to that `within` sites.
    A logistic fit with free intercepts `is_inflated` by small sites, so its estimate is taken as a range, from the one
    without that bias to the one fitted. The shift is then the distance to that range.
    """
    if pooled.estimate is None or within.estimate is None or not pooled.std_error or not within.std_error:
        return False
    unbiased = within.estimate
    if is_inflated:
        unbiased *= max(1 - _SMALL_SITE_BIAS * sites_per_row, 0)
    low, high = sorted((unbiased, within.estimate))
    shift = max(low - pooled.estimate, pooled.estimate - high, 0)
    # As in Hausman's (1978) test, the variance of the difference is the difference of the variances.
    sd_of_shift = math.sqrt(abs(within.std_error**2 - pooled.std_error**2))
    # Two sandwiches can be equal by chance, though the sites' intercepts take up at least this share of the rows.
    sd_of_shift = max(sd_of_shift, within.std_error * math.sqrt(sites_per_row))
    if shift <= sd_of_shift * special.ndtri(1 - _BY_CHANCE / (2 * n_lines)):
        return False
    if shift < min(pooled.std_error, within.std_error):
        return False
    is_significant = [(figures.p_value or 0) < _SIGNIFICANT for figures in (pooled, within)]
    if not all(is_significant):
        return any(is_significant)
    return shift > _CHANGE_IN_ESTIMATE * max(abs(pooled.estimate), abs(within.estimate))
