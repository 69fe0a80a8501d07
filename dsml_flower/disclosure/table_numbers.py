"""The means, standard deviations and quartiles of Table 1. An array's last place is all patients, after the groups."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Rule
from dsml_flower.disclosure.small_counts import is_few

_DIGITS_OF_SD = 3  # significant digits, at most, where a count is hidden
_MAX_DECIMALS = 6  # in which a measurement is looked for to have been recorded
# In units of min-group-rows. Among so many patients, nobody can tell whose value lies at a given rank.
_CROWD = 20
_MIN_SCATTER = 0.001  # of the variance: the other patients must make this much to blur a few far values
_UNIT_TOLERANCE = 1e-3  # of a unit, by which a floating-point sum may miss a multiple of it


class Spread(NamedTuple):
    """The number, mean and sum of squares of some values."""

    rows: float
    mean: float
    squares: float  # about the mean

    @classmethod
    def of(cls, values: np.ndarray) -> "Spread":
        if len(values) == 0:
            return cls(0, 0, 0)
        deviations = values - values.mean()
        return cls(len(values), values.mean(), deviations @ deviations)


class EnoughBehindAMean(Rule):
    setting = "min-group-rows"
    promise = "A mean and its SD rest on this many patients, and so does the overall mean less those of the groups."

    def count_behind(self, values: np.ndarray, patients: np.ndarray | None) -> list[int]:
        """Count the patients with a value, those without the commonest value, and those without the commonest two.

        In a column of 0 and 1, the mean gives the second count away. With three values, the SD gives the third.
        """
        _, value_of_row, counts = np.unique(values, return_inverse=True, return_counts=True)
        ranks = np.argsort(np.argsort(-counts, kind="stable"))[value_of_row]
        if patients is None:
            return [int(np.sum(ranks >= commonest)) for commonest in range(3)]
        return [len(np.unique(patients[ranks >= commonest])) for commonest in range(3)]

    def withheld(self, behind: np.ndarray, known: np.ndarray, has_repeats: bool, policy: Policy) -> np.ndarray:
        """Flag the groups whose mean and SD are withheld.

        `behind` has a column of `count_behind` for each group, and `known` are withheld in any case. The withheld
        groups together follow from the overall figures, so the smallest others join them until they are enough.
        """
        min_cell = policy.min_group_rows
        hidden = is_few(behind, min_cell).any(axis=0) | known
        groups = hidden[:-1]  # a view, so a group that is flagged here is flagged in `hidden`
        sizes = behind[0, :-1]
        while min_cell > 1 and groups.any():
            pooled = behind[:, :-1][:, groups]
            # With repeats, two groups may hold the same patients.
            patients = pooled.max(axis=1) if has_repeats else pooled.sum(axis=1)
            # A group helps if it adds to a count that is still too small, or if the pool is one group alone.
            would_help = behind[patients < min_cell, :-1].any(axis=0)
            if np.count_nonzero(sizes[groups]) < 2:
                would_help |= sizes > 0
            candidates = np.flatnonzero(would_help & ~groups)
            if len(candidates) == 0:
                break
            groups[candidates[sizes[candidates].argmin()]] = True
        return hidden

    def differ_only_by_site(self, apart: np.ndarray, sds: np.ndarray, policy: Policy) -> np.ndarray:
        """Flag the groups whose values vary, though within no site. Each is then a whole site's, which may be tiny.

        `apart` counts each group's patients who differ from the commonest value at their own site.
        """
        return (apart == 0) & (sds > 0) & (policy.min_group_rows > 1)

    def decimals(self, group: Spread, overall: Spread) -> int | None:
        """Return the decimals to which a mean and an SD are given if their count is hidden, or None for any number.

        One value more or less must be lost in the rounding: in the group's sum, which is a whole number of the
        column's units, and in the overall figures, which are the groups' weighted by their numbers of values.
        """
        if group.rows < 2 or group.squares == 0:
            return None
        sd = math.sqrt(group.squares / (group.rows - 1))
        shifts_by_one_value = [_unit_of(group.rows * group.mean) / group.rows]
        if overall.rows > 1:
            overall_sd = math.sqrt(overall.squares / (overall.rows - 1))
            shifts_by_one_value.append(max(abs(group.mean - overall.mean), abs(sd - overall_sd)) / overall.rows)
        decimals = _DIGITS_OF_SD - 1 - math.floor(math.log10(sd))
        if max(shifts_by_one_value) > 0:
            decimals = min(decimals, -math.ceil(math.log10(max(shifts_by_one_value))))
        return decimals


def _unit_of(total: float) -> float:
    """Return the largest of 1, 0.1, 0.01 and so on of which the total is a multiple, or 0."""
    for decimals in range(_MAX_DECIMALS + 1):
        if abs(total - round(total, decimals)) < _UNIT_TOLERANCE * 10.0**-decimals:
            return 10.0**-decimals
    return 0.0


class Outlying(NamedTuple):
    """How far a site's patients stand out among the values of a group. The fields can be added over the sites."""

    sites_with_dominant: ArrayLike = 0  # one patient's leverage is above the limit
    far_patients: ArrayLike = 0  # each has more of the variance than a dominant one would leave to the others
    sites_with_scatter: ArrayLike = 0  # the other patients' values differ enough to blur those


class NoDominatedMean(Rule):
    setting = "max-leverage"
    promise = "No mean or SD is given that one patient's value dominates, or that is all but a few patients'."

    def applies(self, policy: Policy) -> bool:
        return policy.max_leverage < 1

    def measure(self, values: np.ndarray, patients: np.ndarray | None, whole: Spread, policy: Policy) -> Outlying:
        """Count a site's outlying patients, by their leverage in a model of a constant and this column.

        That model is over all the values of `whole`.
        """
        if len(values) == 0 or whole.rows == 0:
            return Outlying()
        if patients is None:
            patients = np.arange(len(values))
        constant = np.full(len(values), 1 / math.sqrt(whole.rows))
        column = (values - whole.mean) / math.sqrt(whole.squares) if whole.squares > 0 else np.zeros(len(values))
        # The larger eigenvalue of each patient's 2 by 2 matrix of products.
        size = np.bincount(patients, constant**2)
        product = np.bincount(patients, constant * column)
        share = np.bincount(patients, column**2)
        leverages = (size + share) / 2 + np.hypot((size - share) / 2, product)

        is_far = (share > 1 - policy.max_leverage) & self.applies(policy)
        scatter = Spread.of(column[~is_far[patients]]).squares
        has_dominant = self.applies(policy) and leverages.max() > policy.max_leverage
        return Outlying(has_dominant, is_far.sum(), scatter > _MIN_SCATTER)

    def is_dominated(self, outlying: Outlying, policy: Policy) -> np.ndarray:
        """Flag the groups in which one patient dominates, or a few lie far out and the others are all but equal."""
        dominant, far_patients, scatter = map(np.asarray, outlying)
        return (dominant > 0) | (is_few(far_patients, policy.min_group_rows) & (scatter == 0))

    def is_in_doubt(self, values: np.ndarray, patients: np.ndarray | None, policy: Policy) -> bool:
        """Whether a site's own values leave it open that the mean is dominated. More patients only lower a leverage."""
        if len(values) == 0 or not self.applies(policy):
            return False
        count = len(values) if patients is None else len(np.unique(patients))
        outlying = self.measure(values, patients, Spread.of(values), policy)
        return self.are_too_few_to_tell(count, policy) or bool(self.is_dominated(outlying, policy))

    def are_too_few_to_tell(self, patients: int, policy: Policy) -> bool:
        """Whether a site has too few patients to judge by itself.

        None at all count too, or the number of trips would tell an empty site from one with a few patients.
        """
        return self.applies(policy) and patients < 2 * policy.min_group_rows

    def withheld(self, hidden: np.ndarray, dominated: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Return `hidden` with further groups flagged. The caller repeats this until it withholds no more.

        `dominated` has one further place, for the hidden groups together, which follow from the overall figures.
        """
        if np.any(dominated[:-1] & ~hidden):
            return hidden | dominated[:-1]
        shown = np.flatnonzero(~hidden[:-1] & (sizes[:-1] > 0))
        hidden = hidden.copy()
        # If the hidden groups are dominated together, the smallest shown group joins them.
        if dominated[-1] and not hidden[-1] and len(shown) > 0:
            hidden[shown[sizes[shown].argmin()]] = True
        return hidden


class Quartiles(NamedTuple):
    shares: tuple[float, ...]  # those that may be given
    window: int  # each is the mean of so many neighbouring values


class NoQuartileOfOnePatient(Rule):
    setting = "min-group-rows"
    promise = "In a small group, a median or a quartile is the mean of this many patients' values."

    def allowed(self, rows: int, patients: int, rows_of_a_patient: int, policy: Policy) -> Quartiles:
        """Return the quartiles that a total may give, and how many values each is the mean of.

        A window's worth of values must lie outside all the windows, or the mean and the SD would give those values.
        So three quartiles take four windows, and a median takes two.
        """
        window = policy.min_group_rows * rows_of_a_patient
        if policy.min_group_rows == 1 or patients >= _CROWD * policy.min_group_rows:
            return Quartiles((0.25, 0.5, 0.75), 1)
        if rows >= 4 * window:
            return Quartiles((0.25, 0.5, 0.75), window)
        if rows >= 2 * window:
            return Quartiles((0.5,), window)
        return Quartiles((), window)

    def in_lumps(self, values: np.ndarray, patients: np.ndarray | None, policy: Policy) -> np.ndarray | None:
        """Return a site's sorted values, with each run of neighbours (a lump) replaced by its mean.

        A lump has enough patients, so no bin of a histogram can hold a few. The result is None if the patients are
        too few for one lump.
        """
        ordered = np.sort(values)
        if policy.min_group_rows == 1 or len(values) == 0:
            return ordered
        rows_of_each = np.ones(len(values), int) if patients is None else np.unique(patients, return_counts=True)[1]
        if len(rows_of_each) < policy.min_group_rows:
            return None
        lump_count = max(len(values) // (policy.min_group_rows * rows_of_each.max()), 1)
        lumps = np.arange(len(values)) * lump_count // len(values)
        first = ordered[np.searchsorted(lumps, lumps)]  # measured from it, equal values stay exactly what they are
        return first + (np.bincount(lumps, ordered - first) / np.bincount(lumps))[lumps]


ENOUGH_BEHIND_A_MEAN = EnoughBehindAMean()
NO_DOMINATED_MEAN = NoDominatedMean()
NO_QUARTILE_OF_ONE_PATIENT = NoQuartileOfOnePatient()
