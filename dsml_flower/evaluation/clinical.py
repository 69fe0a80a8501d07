"""The measures that a prediction model's paper reports, with their 95% intervals (Steyerberg and others, 2010).

`effect` is the design effect of a patient's several rows, by which each variance is multiplied.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from dsml_flower.evaluation.ranking import Ranked
from dsml_flower.evaluation.sigmoids import fit_lines, sigmoid_sums
from dsml_flower.models.probabilities import logit
from dsml_flower.report.contents import Benefit, Estimate, RiskGroup

Z = NormalDist().inv_cdf(0.975)
THRESHOLDS = np.arange(1, 100) / 100  # of the decision curve
_RISK_GROUPS = 10
_FEWEST_IN_GROUP = 10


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


def rounded_share(hits: float, rows: float, effect: float, unsure: Sequence[float]) -> Estimate:
    """`unsure` are the hits and the misses that were too few to count. Where those outweigh the counted, it gives a
    bound; and otherwise the interval allows for them."""
    more_hits, more_misses = unsure
    if not rows or (more_hits > hits and more_misses > rows - hits):
        return Estimate()
    if more_misses > rows - hits:
        return over((hits - more_misses) / rows) if hits > more_misses else Estimate()
    if more_hits > hits:
        return under((hits + more_hits) / rows) if hits + more_hits < rows else Estimate()
    low = share(max(hits - more_misses, 0), rows, effect).low
    high = share(min(hits + more_hits, rows), rows, effect).high
    return Estimate(float(hits / rows), low, high)


def over(bound: float) -> Estimate:
    return Estimate(float(bound), float(bound), 1.0)


def under(bound: float) -> Estimate:
    return Estimate(float(bound), 0.0, float(bound))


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


def at_threshold(confusion: np.ndarray, risk: float | None, effect: float, unsure: np.ndarray) -> dict[str, Estimate]:
    """`risk` is the threshold, if that is a probability. `unsure` has each class's right and wrong rows."""
    (cleared, alarmed), (missed, found) = confusion.tolist()
    (more_cleared, more_alarmed), (more_found, more_missed) = unsure.tolist()
    figures = {
        "sensitivity": rounded_share(found, found + missed, effect, (more_found, more_missed)),
        "specificity": rounded_share(cleared, cleared + alarmed, effect, (more_cleared, more_alarmed)),
        "positive_predictive_value": rounded_share(found, found + alarmed, effect, (more_found, more_alarmed)),
        "negative_predictive_value": rounded_share(cleared, cleared + missed, effect, (more_cleared, more_missed)),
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


def risk_groups(bins: Ranked, effect: float, merged: bool) -> list[RiskGroup]:
    """Tenths of the rows by their risk, or fewer groups where those would be small."""
    cases, controls, risks = (one[::-1] for one in bins.tied())
    rows, starts = cases + controls, [0]
    size, so_far = max(rows.sum() / _RISK_GROUPS, _FEWEST_IN_GROUP), rows.cumsum()
    while True:
        before = so_far[starts[-1]] - rows[starts[-1]]
        end = int(np.searchsorted(so_far, max((before // size + 1) * size, before + _FEWEST_IN_GROUP) - 1e-9)) + 1
        if end >= len(rows) or so_far[-1] - so_far[end - 1] < _FEWEST_IN_GROUP:
            break
        starts.append(end)
    sums = np.add.reduceat(np.column_stack([cases, controls, rows * risks]), starts)
    groups = []
    for events, others, expected in with_both_classes(sums) if merged else sums:
        observed, low, high = share(events, events + others, effect)
        predicted = float(expected / (events + others))
        groups.append(RiskGroup(predicted, observed or 0, low or 0, high or 0, int(events + others)))
    return groups


def with_both_classes(sums: np.ndarray) -> np.ndarray:
    """Join neighbouring groups, whose first two sums are their cases and controls, until each has both.

    Merging gathers a few cases' scores in one place, so a group that seems to have none may have some.
    """
    joined = [np.zeros(sums.shape[1])]
    for group in sums:
        if joined[-1][:2].all():
            joined.append(group.copy())
        else:
            joined[-1] += group
    if len(joined) > 1 and not joined[-1][:2].all():
        joined[-2:] = [joined[-2] + joined[-1]]
    return np.array(joined)


def decision_curve(bins: Ranked) -> list[Benefit]:
    cases, controls, risks = bins.tied()
    treated, odds = np.searchsorted(-risks, -THRESHOLDS, "right"), THRESHOLDS / (1 - THRESHOLDS)
    found, alarmed = (np.append(0, one.cumsum()) / (cases + controls).sum() for one in (cases, controls))
    curves = THRESHOLDS, found[treated] - alarmed[treated] * odds, found[-1] - alarmed[-1] * odds
    return [Benefit(*point) for point in np.column_stack(curves).tolist()]
