"""A weighted curve moves at the steps of the unweighted one, by the mean weight of several patients.

The weights of a group's events are summed only over *stretches* of time that hold a step's worth of them, and so are
those of its competing events, censored times and entries. The curve then takes the rounded counts of `curve_steps.py`,
each at the mean weight of its stretch. So a heavy patient's weight is spread over the patients around them.
"""

import math
from collections.abc import Callable

import numpy as np

from dsml_flower.disclosure.curve_steps import Times
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Rule
from dsml_flower.disclosure.small_counts import is_few

_FEWEST_EFFECTIVE = 2  # patients in a stretch, by Kish's formula. None then has over 71% of its weight
_GRAIN = 0.02  # A mean weight is rounded to about this share of itself.


class WeightedSteps(Rule):
    setting = "min-group-rows"
    promise = "A weighted curve moves by the mean weight of at least this many patients, of whom none dominates it."

    def stretches(self, counted: Times, step: int) -> Times:
        """Number the stretch of each bin. A kind of exit that is too rare for one joins the commonest kind's last."""
        numbered = []
        first = 0
        for counts in counted:
            runs = _runs(counts[:, None], lambda sums: sums[0] >= step)
            numbered.append(first + runs)
            first += runs[-1] + 1
        *exits, entries = numbered
        totals = [counts.sum() for counts in counted[:-1]]
        commonest = exits[int(np.argmax(totals))]
        for runs, total in zip(exits, totals, strict=True):
            if total < step:
                runs[:] = commonest[-1]
        return Times(*exits, entries)  # type: ignore[call-arg]

    def hides_unfollowed(self, rows_without_follow_up: float, step: int) -> bool:
        """Return whether these rows must be summed with a stretch, or Table 1 less the curve would be their weight."""
        return bool(is_few(np.asarray(rows_without_follow_up), step))

    def weighted(
        self, shown: Times, counted: Times, stretches: Times, sums: np.ndarray, step: int, policy: Policy
    ) -> tuple[Times, Times] | None:
        """Return the weights of the `shown` counts and their squares, or None if one patient would dominate a curve.

        `sums` has a line for each stretch: its rows, their weights and their squared weights.
        """
        rows_of_a_patient = max(step // policy.min_group_rows, 1)
        fewest = max(_FEWEST_EFFECTIVE, policy.max_leverage**-2) * rows_of_a_patient if step > 1 else 0

        def is_even(sums: np.ndarray) -> bool:
            return bool(sums[1] ** 2 >= fewest * sums[2])

        weights = []
        squares = []
        for shown_counts, counts, numbers in zip(shown, counted, stretches, strict=True):
            if counts.sum() < step:  # These have no stretch of their own, so they take the whole group's mean.
                numbers = np.full(len(counts), -1)
                own_sums = sums[np.unique(stretches.entries)].sum(axis=0, keepdims=True)
            else:
                own_sums = sums[np.unique(numbers)]
            if not is_even(own_sums.sum(axis=0)):
                return None
            runs = _runs(own_sums, is_even)
            rows, weight, square = (np.bincount(runs, column) for column in own_sums.T)
            sizes = np.bincount(runs[numbers - numbers[0]], counts)
            weights.append(_at_means(shown_counts, sizes, _means(weight, rows, step)))
            squares.append(_at_means(shown_counts, sizes, _means(square, rows, step)))
        return _balanced(Times(*weights)), _balanced(Times(*squares))


WEIGHTED_STEPS = WeightedSteps()


def _runs(sums: np.ndarray, is_enough: Callable[[np.ndarray], bool]) -> np.ndarray:
    """Number the runs of neighbouring lines whose totals are enough. What is left over joins the runs before it."""
    starts = [0]
    total = np.zeros(sums.shape[1])
    for index, line in enumerate(sums):
        total += line
        if is_enough(total):
            starts.append(index + 1)
            total[:] = 0
    while len(starts) > 1 and (starts[-1] == len(sums) or not is_enough(sums[starts[-1] :].sum(axis=0))):
        starts.pop()
    return np.searchsorted(starts, np.arange(len(sums)), "right") - 1


def _means(sums: np.ndarray, rows: np.ndarray, step: int) -> np.ndarray:
    """Return the stretches' means. Under the rule they lose the digits that could be set against a table's."""
    means = sums / np.maximum(rows, 1)
    if step == 1:
        return means
    grain = math.log1p(_GRAIN)
    with np.errstate(divide="ignore"):
        return np.exp(grain * np.round(np.log(means) / grain))


def _at_means(shown: np.ndarray, sizes: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Return each bin's weight, if the first `sizes[0]` of the shown rows have the first mean, and so on."""
    ends = np.append(0, np.cumsum(sizes))
    ends[-1] = max(ends[-1], shown.sum())  # A stated total can lie above the true one.
    running = np.append(0, np.cumsum(np.diff(ends) * means))
    return np.diff(np.interp(np.cumsum(shown), ends, running), prepend=0)


def _balanced(times: Times) -> Times:
    """Scale the entries, so that as much weight comes under observation as leaves it."""
    entered = times.entries.sum()
    return times._replace(entries=times.entries * times.n_rows / entered) if entered else times
