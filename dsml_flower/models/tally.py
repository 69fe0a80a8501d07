"""Counts and binned scores: all that is needed to judge a model, and all that leaves a site to do so."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

WITHHELD = -1
UNBINNED = 10**9  # So many bins that each distinct score has its own.


class BrierSums(NamedTuple):
    total: float  # of each row's squared error
    squares: float  # of the square of each row's squared error


class WithheldLosses(NamedTuple):
    """The rows that are in no summed loss, and the most that they could add to each."""

    n_rows: float = 0
    max_log_loss: float = 0
    max_brier: float = 0


NO_WITHHELD_LOSSES = WithheldLosses()


@dataclass(frozen=True, eq=False, kw_only=True)
class Tally:
    """How a classifier did on some rows. Properties name the columns of its arrays."""

    rows: int
    correct: int
    log_loss: float | None  # summed; None where the scores are not probabilities
    by_class: np.ndarray  # (classes, 2): rows and correct rows, or WITHHELD
    bins: np.ndarray  # (bins, 4): the scored class, the rows that are of it, the mean score, all rows
    confusion: np.ndarray  # (true class, predicted class), or WITHHELD
    brier: BrierSums | None = None
    expected: float | None = None  # the summed probabilities of the second of two classes
    exact: bool = False  # each bin holds one score only
    design_effect: float = 1.0  # by which the rows of one patient, being alike, raise the variance of a share
    outcome_effect: float = 1.0  # the same for the outcomes themselves
    edges: np.ndarray | None = None  # (bins, 2): what each bin's scores lie within, where the coordinator chose that
    # The rest is for scores that a policy has merged. Each adds up over sites.
    unsure: np.ndarray | None = None  # (classes and then all, 2): right and wrong rows that a count of 0 may hide
    lost: np.ndarray | None = None  # (classes, 3): what merging took from the measures of ranks; see `ranking.lost`
    withheld_losses: WithheldLosses = NO_WITHHELD_LOSSES

    @property
    def class_rows(self) -> np.ndarray:
        """The number of rows of each class, or WITHHELD."""
        return self.by_class[:, 0]

    @property
    def class_correct(self) -> np.ndarray:
        """The number of those that were predicted rightly, or WITHHELD."""
        return self.by_class[:, 1]

    @property
    def bin_classes(self) -> np.ndarray:
        """The class whose scores each bin holds."""
        return self.bins[:, 0]

    @property
    def bin_cases(self) -> np.ndarray:
        """The number of each bin's rows that are of that class."""
        return self.bins[:, 1]

    @property
    def bin_scores(self) -> np.ndarray:
        """The mean score in each bin."""
        return self.bins[:, 2]

    @property
    def bin_rows(self) -> np.ndarray:
        """The number of rows in each bin."""
        return self.bins[:, 3]

    @property
    def lost_area(self) -> np.ndarray:
        """What merging took from each class's AUC, times its cases."""
        return np.zeros(len(self.by_class)) if self.lost is None else self.lost[:, 0]

    @property
    def is_merged(self) -> bool:
        return self.unsure is not None

    @property
    def withheld(self) -> bool:
        """Whether the counts of any class are withheld."""
        return bool((self.by_class == WITHHELD).any())


class Comparison(NamedTuple):
    """The shared model against the one that a site would have trained alone, on the same rows."""

    only_right: np.ndarray  # (classes and then all, 2): the rows that only the shared, or only the own, gets right
    brier_difference: float | None = None  # the shared model's Brier score less the own model's, summed over the rows
    brier_difference_variance: float = 0.0  # of that sum


class Behind(NamedTuple):
    """The patients behind a tally's counts.

    In the bins, each patient's rows of one class share a weight of 1. So the weights add up over bins, and their sum
    is never more than the patients whose rows are in it.
    """

    classes: np.ndarray  # and last, those of classes that the study does not know
    confusion: np.ndarray
    bins: np.ndarray  # (bins, 2): the controls and the cases
    brier_squares: float  # the sum of the squares of each patient's part of the Brier score

    @property
    def bin_controls(self) -> np.ndarray:
        return self.bins[:, 0]

    @property
    def bin_cases(self) -> np.ndarray:
        return self.bins[:, 1]


def scored_classes(n_classes: int) -> range:
    """Return the classes whose scores are binned. Of two, the first one's scores only mirror the second's."""
    return range(1, 2) if n_classes == 2 else range(n_classes)


def rows_by_class(y: np.ndarray, n_classes: int) -> np.ndarray:
    """Count the rows of each class. A row whose class is -1, which the study does not know, is in no count."""
    return np.bincount(y + 1, minlength=n_classes + 1)[1:]


def tally(
    y: np.ndarray,
    predicted: np.ndarray,
    scores: np.ndarray,
    *,
    probabilities: bool,
    most: int = UNBINNED,
    max_loss: float = math.inf,
) -> Tally:
    """Count a classifier's answers. A row whose `y` is -1, a class that the model never met, counts as wrong.

    Each class has at most twice `most` bins, which are cut by score alone. No row adds over `max_loss` to the log loss.
    """
    n_classes = scores.shape[1]
    is_right = predicted == y
    is_known = y >= 0
    cells = (y * n_classes + predicted)[is_known]
    bins, has_one_score_a_bin = _binned(y, scores, 2 * most)

    log_loss = None
    brier = None
    expected = None
    if probabilities:
        log_loss = _summed_log_loss(y, scores, max_loss)
        errors = squared_errors(y, scores)
        brier = BrierSums(float(errors.sum()), float(errors @ errors))
        if n_classes == 2:
            expected = float(scores[is_known, 1].sum())
    return Tally(
        rows=len(y),
        correct=int(is_right.sum()),
        log_loss=log_loss,
        by_class=np.column_stack([rows_by_class(y, n_classes), rows_by_class(y[is_right], n_classes)]),
        bins=bins,
        confusion=np.bincount(cells, minlength=n_classes**2).reshape(n_classes, n_classes),
        brier=brier,
        expected=expected,
        exact=has_one_score_a_bin,
    )


def _summed_log_loss(y: np.ndarray, probabilities: np.ndarray, max_loss: float) -> float:
    of_true_class = np.where(y >= 0, probabilities[np.arange(len(y)), y], 0)
    min_probability = max(np.finfo(float).eps, math.exp(-max_loss))
    return float(-np.log(np.maximum(of_true_class, min_probability)).sum())


def _binned(y: np.ndarray, scores: np.ndarray, n_bins: int) -> tuple[np.ndarray, bool]:
    """Return a tally's bins, and whether all the scores in each bin are equal."""
    bins = [np.empty((0, 4))]
    has_one_score_a_bin = True
    for scored_class in scored_classes(scores.shape[1]):
        order = np.argsort(scores[:, scored_class], kind="stable")
        sorted_scores = scores[order, scored_class]
        is_case = (y[order] == scored_class).astype(float)
        starts = _bin_starts(sorted_scores, n_bins)
        sizes = np.diff(starts, append=len(sorted_scores))
        lowest = sorted_scores[starts]
        highest = sorted_scores[starts + sizes - 1]
        means = np.clip(np.add.reduceat(sorted_scores, starts) / sizes, lowest, highest)
        cases = np.add.reduceat(is_case, starts)
        bins.append(np.column_stack([np.full(len(starts), scored_class), cases, means, sizes]))
        has_one_score_a_bin &= bool(np.all(lowest == highest))
    return np.vstack(bins), has_one_score_a_bin


def _bin_starts(sorted_scores: np.ndarray, max_bins: int) -> np.ndarray:
    """Return where each bin starts, for bins of about equal size in which equal scores stay together."""
    n_scores = len(sorted_scores)
    n_bins = min(max(n_scores, 1), max_bins)
    even_starts = np.arange(n_bins) * n_scores // n_bins
    run_starts = np.searchsorted(sorted_scores, sorted_scores[even_starts], "left")
    run_ends = np.searchsorted(sorted_scores, sorted_scores[even_starts], "right")
    # A run of equal scores that an even cut would have divided gets a bin to itself.
    needs_own_bin = (run_starts < even_starts) & (run_ends < n_scores)
    return np.unique(np.append(run_starts, run_ends[needs_own_bin]))


def patients_behind(
    y: np.ndarray, predicted: np.ndarray, scores: np.ndarray, patient_numbers: np.ndarray | None
) -> Behind:
    """Count the patients behind a tally that has a bin for each distinct score."""
    n_classes = scores.shape[1]
    patients = np.arange(len(y)) if patient_numbers is None else patient_numbers.astype(np.int64)

    def shared_weights(labels: np.ndarray) -> np.ndarray:
        """Return a weight for each row, such that a patient's rows with the same label share a weight of 1."""
        if patient_numbers is None:
            return np.ones(len(y))
        keys = patients * (n_classes + 1) + labels
        _, key_of_row, rows_of_key = np.unique(keys, return_inverse=True, return_counts=True)
        return 1 / rows_of_key[key_of_row]

    bins = []
    for scored_class in scored_classes(n_classes):
        distinct_scores, bin_of_row = np.unique(scores[:, scored_class], return_inverse=True)
        is_case = y == scored_class
        weights = np.bincount(2 * bin_of_row + is_case, shared_weights(is_case), 2 * len(distinct_scores))
        bins.append(weights.reshape(-1, 2))

    is_known = y >= 0
    class_of_row = np.where(is_known, y, n_classes)
    n_cells = n_classes**2
    patient_and_cell = np.unique((patients * n_cells + y * n_classes + predicted)[is_known])
    confusion = np.bincount(patient_and_cell % n_cells, minlength=n_cells).reshape(n_classes, n_classes)
    brier_by_patient = np.bincount(patients, squared_errors(y, scores))
    return Behind(
        classes=np.bincount(class_of_row, shared_weights(class_of_row), n_classes + 1),
        confusion=confusion.astype(float),
        bins=np.vstack(bins),
        brier_squares=float(np.square(brier_by_patient).sum()),
    )


def squared_errors(y: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return each row's part of the Brier score. Of two classes, only one counts."""
    n_classes = probabilities.shape[1]
    indicators = y[:, None] == np.arange(n_classes)
    errors = np.square(probabilities - indicators).sum(axis=1)
    errors = errors + (y < 0)  # The model gives no probability to a class that it never met.
    return errors / 2 if n_classes == 2 else errors


def design_effect(y: np.ndarray, shared_right: np.ndarray, own_right: np.ndarray, patients: np.ndarray) -> float:
    """Return the largest design effect among the measures that are tested."""
    class_size_of_row = np.bincount(y + 1)[y + 1]
    is_commonest_class = class_size_of_row == class_size_of_row.max()
    accuracy_gain = shared_right.astype(float) - own_right
    balanced_gain = accuracy_gain / class_size_of_row
    gain_over_guessing = shared_right.astype(float) - is_commonest_class
    return max(kish(gain, patients) for gain in (accuracy_gain, balanced_gain, gain_over_guessing))


def kish(values: np.ndarray, patients: np.ndarray) -> float:
    """Return Kish's design effect for the mean of `values`: its variance by patients over that by rows, or else 1."""
    deviations = values - values.mean()
    by_patients = np.square(np.bincount(patients, deviations)).sum()
    by_rows = np.square(deviations).sum()
    return max(1.0, float(by_patients / (by_rows or 1)))
