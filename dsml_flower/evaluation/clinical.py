"""The measures that a prediction model's paper reports, with their 95% intervals (Steyerberg and others, 2010).

`effect` is the design effect of a patient's several rows, by which each variance is multiplied.

Under a policy, a site's scores are *merged*: pooled into bins of several patients, with small counts rounded or
withheld. *Unsure* rows are those that a count rounded to 0 may hide.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from dsml_flower.evaluation.ranking import Ranked
from dsml_flower.evaluation.sigmoids import LineSums, fit_lines, shift_to, sigmoid_sums
from dsml_flower.models.probabilities import logit
from dsml_flower.report.scores import Benefit, Estimate, RiskGroup

Z = NormalDist().inv_cdf(0.975)
THRESHOLDS = np.arange(1, 100) / 100  # of the decision curve
_RISK_GROUPS = 10
_MIN_GROUP_ROWS = 10
_ROUNDING = 1e-9  # A cumulative count that falls short of its target by less than this has reached it.
_MAX_EXPONENT = 700  # The exponential of much more would overflow.


def normal(value: float, variance: float | None, minimum: float = -math.inf, maximum: float = math.inf) -> Estimate:
    """Return a value with its normal interval, cut to the range that the value can take."""
    if variance is None:
        return Estimate(float(value))
    margin = Z * math.sqrt(max(variance, 0))
    return Estimate(float(value), float(max(value - margin, minimum)), float(min(value + margin, maximum)))


def on_log_scale(value: float, variance: float) -> Estimate:
    """Return a value with an interval that is normal on the log scale. `variance` is the logarithm's."""
    factor = math.exp(min(Z * math.sqrt(max(variance, 0)), _MAX_EXPONENT))
    return Estimate(float(value), float(value / factor), float(value * factor))


def share(hits: float, n_rows: float, effect: float = 1.0) -> Estimate:
    """Return a proportion with Wilson's interval."""
    if not n_rows:
        return Estimate()
    proportion = hits / n_rows
    shrinkage = Z**2 * effect / n_rows
    centre = proportion + shrinkage / 2
    margin = math.sqrt(shrinkage * proportion * (1 - proportion) + shrinkage**2 / 4)
    low = max((centre - margin) / (1 + shrinkage), 0)
    high = min((centre + margin) / (1 + shrinkage), 1)
    return Estimate(float(proportion), float(low), float(high))


def rounded_share(hits: float, n_rows: float, effect: float, unsure: Sequence[float]) -> Estimate:
    """Return a proportion whose counts are rounded. `unsure` are the hits and the misses too few to count.

    Where those outweigh the counted ones, the result is only a bound. Otherwise the interval allows for them.

    For example, 100 hits in 100 rows with up to 4 uncounted misses give "over 96%".
    """
    more_hits, more_misses = unsure
    if not n_rows or (more_hits > hits and more_misses > n_rows - hits):
        return Estimate()
    if more_misses > n_rows - hits:
        return over((hits - more_misses) / n_rows) if hits > more_misses else Estimate()
    if more_hits > hits:
        return under((hits + more_hits) / n_rows) if hits + more_hits < n_rows else Estimate()
    low = share(max(hits - more_misses, 0), n_rows, effect).low
    high = share(min(hits + more_hits, n_rows), n_rows, effect).high
    return Estimate(float(hits / n_rows), low, high)


def over(bound: float) -> Estimate:
    """Return a share of which only a lower bound is known."""
    return Estimate(float(bound), float(bound), 1.0)


def under(bound: float) -> Estimate:
    """Return a share of which only an upper bound is known."""
    return Estimate(float(bound), 0.0, float(bound))


def mean_of(total: float, squares: float, n_rows: int, effect: float) -> Estimate:
    """Return the mean of values that are not negative, from their sum and their sum of squares."""
    variance = (squares - total**2 / n_rows) / (n_rows - 1) / n_rows * effect if n_rows > 1 else None
    return normal(total / n_rows, variance, 0)


def observed_over_expected(events: float, expected: float, n_rows: float, effect: float) -> Estimate:
    """Return the ratio, with the interval of Debray and others (2017), which takes the expected events as given."""
    if expected > 0 and not events:  # The exact upper limit is the Poisson mean at which no event has a chance of 2.5%.
        return Estimate(0.0, 0.0, float(-math.log(0.025) * effect / expected))
    if not (expected > 0 and 0 < events < n_rows):
        return Estimate(float(events / expected) if expected > 0 else None)
    return on_log_scale(events / expected, (1 - events / n_rows) / events * effect)


def at_threshold(confusion: np.ndarray, risk: float | None, effect: float, unsure: np.ndarray) -> dict[str, Estimate]:
    """Return the measures of a two-by-two table.

    `risk` is the threshold, if that is a probability. `unsure` has each class's uncounted right and wrong rows.
    """
    # The true and false negatives and positives.
    (tn, fp), (fn, tp) = confusion.tolist()
    (unsure_tn, unsure_fp), (unsure_tp, unsure_fn) = unsure.tolist()
    figures = {
        "sensitivity": rounded_share(tp, tp + fn, effect, (unsure_tp, unsure_fn)),
        "specificity": rounded_share(tn, tn + fp, effect, (unsure_tn, unsure_fp)),
        "positive_predictive_value": rounded_share(tp, tp + fp, effect, (unsure_tp, unsure_fp)),
        "negative_predictive_value": rounded_share(tn, tn + fn, effect, (unsure_tn, unsure_fn)),
    }
    n_rows = int(confusion.sum())
    if risk is not None and 0 < risk < 1 and n_rows:  # Vickers and Elkin, 2006
        odds = risk / (1 - risk)
        benefit = (tp - fp * odds) / n_rows
        variance = ((tp + fp * odds**2) / n_rows - benefit**2) / n_rows * effect
        figures["net_benefit"] = normal(benefit, variance)
    return figures


def calibration_line(bins: Ranked) -> tuple[np.ndarray, float]:
    """Return the slope and intercept of the outcome on the predicted log odds, and the slope's variance."""
    log_odds = logit(bins.score)
    sizes = bins.cases + bins.controls

    def sums_at(lines: np.ndarray) -> LineSums:
        sums = sigmoid_sums(log_odds, bins.cases / sizes, lines[0], sizes)
        return LineSums(sums.loss[None], sums.gradient[None], sums.hessian[None])

    start = np.array([[0, math.log(bins.cases.sum() / bins.controls.sum())]])
    lines, variances = fit_lines(sums_at, start, tolerance=1e-7)
    return lines[0], float(variances[0])


def slope_of(line: np.ndarray, variance: float, effect: float) -> Estimate:
    """Return the slope of a `calibration_line` with its interval, or nothing if it has no finite estimate."""
    return normal(line[0], variance * effect) if math.isfinite(variance) else Estimate()


def calibration_intercept(bins: Ranked, expected: float, effect: float) -> Estimate:
    """Return the intercept of a logistic regression with the predicted log odds as its offset, with Wald's interval.

    It is the shift of the log odds at which the risks add up to the events. Rows that stand at their bin's score do
    not quite add up to the `expected` events, so the shift at which they would is taken off.
    """
    sizes = bins.cases + bins.controls
    n_events = bins.cases.sum()
    if not (0 < n_events < sizes.sum() and 0 < expected < sizes.sum()):
        return Estimate()
    log_odds = logit(bins.score)
    to_observed, information = shift_to(n_events, log_odds, sizes)
    to_expected, _ = shift_to(expected, log_odds, sizes)
    return normal(to_observed - to_expected, effect / information)


def risk_groups(bins: Ranked, effect: float, merged: bool) -> list[RiskGroup]:
    """Return tenths of the rows by their risk, or fewer groups where those would be small."""
    cases, controls, risks = (descending[::-1] for descending in bins.tied())
    sizes = cases + controls
    sums = np.add.reduceat(np.column_stack([cases, controls, sizes * risks]), _group_starts(sizes))
    if merged:
        sums = with_both_classes(sums)
    groups = []
    for events, non_events, expected in sums:
        n_rows = events + non_events
        observed, low, high = share(events, n_rows, effect)
        groups.append(RiskGroup(float(expected / n_rows), observed or 0, low or 0, high or 0, int(n_rows)))
    return groups


def _group_starts(sizes: np.ndarray) -> list[int]:
    """Return the position at which each risk group starts, given the number of rows at each distinct risk."""
    group_size = max(sizes.sum() / _RISK_GROUPS, _MIN_GROUP_ROWS)
    cumulative = sizes.cumsum()
    starts = [0]
    while True:
        n_before = cumulative[starts[-1]] - sizes[starts[-1]]
        next_tenth = (n_before // group_size + 1) * group_size
        target = max(next_tenth, n_before + _MIN_GROUP_ROWS)
        end = int(np.searchsorted(cumulative, target - _ROUNDING)) + 1
        if end >= len(sizes) or cumulative[-1] - cumulative[end - 1] < _MIN_GROUP_ROWS:
            return starts
        starts.append(end)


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
    """Return, at each threshold, the net benefit of treating by the model and of treating everyone."""
    cases, controls, risks = bins.tied()
    n_rows = (cases + controls).sum()
    true_positives = np.append(0, cases.cumsum()) / n_rows
    false_positives = np.append(0, controls.cumsum()) / n_rows
    # The risks fall, so this counts those at or above each threshold.
    treated = np.searchsorted(-risks, -THRESHOLDS, "right")
    odds = THRESHOLDS / (1 - THRESHOLDS)
    by_model = true_positives[treated] - false_positives[treated] * odds
    treating_all = true_positives[-1] - false_positives[-1] * odds
    return [Benefit(*point) for point in np.column_stack([THRESHOLDS, by_model, treating_all]).tolist()]
