"""Two-stage summaries of the figures that sites have given. They ask nothing more of any site.

A model's measures are pooled on the scales that Snell and others (2018) and Debray and others (2017) advise, where
their true values lie most nearly normally across sites.
"""

import math
from collections.abc import Mapping, Sequence

from dsml_flower.evaluation.clinical import Z
from dsml_flower.evaluation.meta_analysis import meta_analyse
from dsml_flower.report.scores import Estimate, Measured
from dsml_flower.report.two_stage import MIN_SITES, MIN_SITES_TO_PREDICT, Scale, SiteFigure, TwoStage

SCALES: dict[str, Scale] = {
    "auc": "logit",
    "concordance": "logit",
    "brier": "log",
    "rmse": "log",
    "mae": "log",
    "mean_deviance": "log",
    "mean_error": "identity",
    "observed_over_expected": "log",
    "calibration_slope": "identity",
    "calibration_intercept": "identity",
}
_WITH_LOG_INTERVALS = ("rmse", "observed_over_expected")  # A site's interval of any other is normal as it stands.
_ROUNDING = 1e-12  # A standard error below this share of its figure is 0.


def summarise(figures: Sequence[SiteFigure], scale: Scale, n_answering: int, n_sites: int) -> TwoStage:
    """Pool these figures. Of the study's `n_sites`, `n_answering` withheld nothing, though some may have no figure."""
    pooled = None
    if len(figures) >= MIN_SITES:
        pooled = meta_analyse([figure.estimate for figure in figures], [figure.std_error for figure in figures])
        if len(figures) < MIN_SITES_TO_PREDICT:
            pooled = pooled._replace(prediction_interval=None)
    return TwoStage(scale, len(figures), n_sites - n_answering, n_answering - len(figures), list(figures), pooled)


def summarise_measures(overall: Measured, by_site: Mapping[str, Measured], n_sites: int) -> dict[str, TwoStage]:
    """Return a summary of each measure that has an interval. A site's figures lack those that it withheld."""
    if n_sites < MIN_SITES:
        return {}
    summaries = {}
    for measure in overall.figures:
        estimates = [scores.figures.get(measure, Estimate()) for scores in (overall, *by_site.values())]
        if measure in SCALES and any(estimate.low is not None for estimate in estimates):
            summaries[measure] = summarise_measure(measure, by_site, n_sites)
    return summaries


def summarise_measure(measure: str, by_site: Mapping[str, Measured], n_sites: int) -> TwoStage:
    """Return the summary of one measure, over the sites whose figures have it."""
    given = {site: scores.figures[measure] for site, scores in by_site.items() if measure in scores.figures}
    scaled = [_on_its_scale(site, measure, estimate) for site, estimate in given.items()]
    figures = [figure for figure in scaled if figure is not None]
    summary = summarise(figures, SCALES[measure], len(given), n_sites)
    return summary._replace(rows=sum(by_site[figure.site].rows for figure in figures))


def _on_its_scale(site: str, measure: str, estimate: Estimate) -> SiteFigure | None:
    """Return a site's measure on the scale of its pooling, by the delta method. Its interval gives its error."""
    value, low, high = estimate
    scale = SCALES[measure]
    if value is None or low is None or high is None or estimate.bound or (scale != "identity" and value <= 0):
        return None
    if measure in _WITH_LOG_INTERVALS:
        std_error = value * math.log(high / value) / Z
    else:  # One end may have been cut at the edge of the measure's range.
        std_error = max(value - low, high - value) / Z
    if not _ROUNDING * abs(value) < std_error < math.inf:
        return None
    if scale == "log":
        return SiteFigure(site, math.log(value), std_error / value)
    if scale == "identity":
        return SiteFigure(site, value, std_error)
    is_cut_at_both_ends = low == 0 and high == 1
    if value >= 1 or is_cut_at_both_ends:
        return None
    return SiteFigure(site, math.log(value / (1 - value)), std_error / (value * (1 - value)))
