"""The measures that a prediction model's paper reports, with their 95% intervals (Steyerberg and others, 2010).

`effect` is the design effect of a patient's several rows, by which each variance is multiplied.
"""

import math
from statistics import NormalDist

import numpy as np

from dsml_flower.evaluation.ranking import Ranked
from dsml_flower.evaluation.sigmoids import fit_lines, sigmoid_sums
from dsml_flower.models.probabilities import logit
from dsml_flower.report.contents import Benefit, Estimate, RiskGroup

Z = NormalDist().inv_cdf(0.975)
THRESHOLDS = np.arange(1, 100) / 100  # of the decision curve
_RISK_GROUPS = 10


def normal(value: float, variance: float | None, least: float = -math.inf, most: float = math.inf) -> Estimate:
    if variance is None:
        return Estimate(float(value))
    reach = Z * math.sqrt(max(variance, 0))
    return Estimate(float(value), float(max(value - reach, least)), float(min(value + reach, most)))


def on_log_scale(value: float, variance: float) -> Estimate:
    """`variance` is the logarithm's."""
    reach = math.exp(min(Z * math.sqrt(max(variance, 0)), 700))
    return Estimate(float(value), float(value / reach), float(value * reach))


def share(hits: float, rows: float, effect: float = 1.0) -> Estimate:
    """Wilson's interval."""
    if not rows:
        return Estimate()
    value, spare = hits / rows, Z**2 * effect / rows
    centre, reach = value + spare / 2, math.sqrt(spare * value * (1 - value) + spare**2 / 4)
    return Estimate(
        float(value), float(max((centre - reach) / (1 + spare), 0)), float(min((centre + reach) / (1 + spare), 1))
    )


def mean_of(total: float, squares: float, rows: int, effect: float) -> Estimate:
    variance = (squares - total**2 / rows) / (rows - 1) / rows * effect if rows > 1 else None
    return normal(total / rows, variance, 0)


def observed_over_expected(events: float, expected: float, rows: float, effect: float) -> Estimate:
    """The interval of Debray and others (2017), which takes the expected events as given."""
    if expected > 0 and not events:  # Poisson's exact limit
        return Estimate(0.0, 0.0, float(-math.log(0.025) * effect / expected))
    if not (expected > 0 and 0 < events < rows):
        return Estimate(float(events / expected) if expected > 0 else None)
    return on_log_scale(events / expected, (1 - events / rows) / events * effect)


def at_threshold(confusion: np.ndarray, risk: float | None, effect: float) -> dict[str, Estimate]:
    """`risk` is the threshold, if that is a probability."""
    (cleared, alarmed), (missed, found) = confusion.tolist()
    figures = {
        "sensitivity": share(found, found + missed, effect),
        "specificity": share(cleared, cleared + alarmed, effect),
        "positive_predictive_value": share(found, found + alarmed, effect),
        "negative_predictive_value": share(cleared, cleared + missed, effect),
    }
    if risk is not None and 0 < risk < 1 and (rows := int(confusion.sum())):  # Vickers and Elkin, 2006
        odds = risk / (1 - risk)
        benefit = (found - alarmed * odds) / rows
        figures["net_benefit"] = normal(benefit, ((found + alarmed * odds**2) / rows - benefit**2) / rows * effect)
    return figures


def calibration_line(bins: Ranked) -> tuple[np.ndarray, float]:
    """The slope and intercept of the outcome on the predicted log odds, and the slope's variance."""
    odds, rows = logit(bins.score), bins.cases + bins.controls
    start = np.array([[0, math.log(bins.cases.sum() / bins.controls.sum())]])
    lines, variances = fit_lines(lambda at: sigmoid_sums(odds, bins.cases / rows, at[0], rows)[None], start, 1e-7)
    return lines[0], float(variances[0])


def slope_of(line: np.ndarray, variance: float, effect: float) -> Estimate:
    return normal(line[0], variance * effect) if math.isfinite(variance) else Estimate()


def risk_groups(bins: Ranked, least: int, effect: float) -> list[RiskGroup]:
    """Tenths of the rows by their risk, or fewer groups where those would have under `least` rows."""
    cases, controls, risks = (one[::-1] for one in bins.tied())
    rows, groups, start = cases + controls, [], 0
    size, so_far = max(rows.sum() / _RISK_GROUPS, least), rows.cumsum()
    while start < len(rows):
        before = so_far[start] - rows[start]
        end = int(np.searchsorted(so_far, max((before // size + 1) * size, before + least) - 1e-9)) + 1
        own = slice(start, end if end < len(rows) and so_far[-1] - so_far[end - 1] >= least else len(rows))
        observed, low, high = share(cases[own].sum(), held := rows[own].sum(), effect)
        groups.append(RiskGroup(float(rows[own] @ risks[own] / held), observed or 0, low or 0, high or 0, int(held)))
        start = own.stop
    return groups


def decision_curve(bins: Ranked) -> list[Benefit]:
    cases, controls, risks = bins.tied()
    treated, odds = np.searchsorted(-risks, -THRESHOLDS, "right"), THRESHOLDS / (1 - THRESHOLDS)
    found, alarmed = (np.append(0, one.cumsum()) / (cases + controls).sum() for one in (cases, controls))
    curves = THRESHOLDS, found[treated] - alarmed[treated] * odds, found[-1] - alarmed[-1] * odds
    return [Benefit(*point) for point in np.column_stack(curves).tolist()]
