"""Counts and binned scores: all that is needed to judge a model, and all that leaves a site to do so."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

WITHHELD = -1


@dataclass(frozen=True, eq=False, kw_only=True)
class Tally:
    rows: int
    correct: int
    log_loss: float | None  # summed; None where the scores are not probabilities
    by_class: np.ndarray  # (classes, 2): rows and correct rows, or WITHHELD
    bins: np.ndarray  # (bins, 4): the scored class, the rows that are of it, the mean score, all rows
    confusion: np.ndarray  # (true class, predicted class), or WITHHELD
    brier: tuple[float, float] | None = None  # the sums of each row's squared error, and of its square
    expected: float | None = None  # the summed probabilities of the second of two classes
    exact: bool = False  # each bin holds one score only
    design_effect: float = 1.0  # by which the rows of one patient, being alike, raise the variance of a share
    outcome_effect: float = 1.0  # the same for the outcomes themselves
    edges: np.ndarray | None = None  # (bins, 2): what each bin's scores lie within, where the server chose that
    # The rest is for scores that a policy has merged. Each adds up over sites.
    unsure: np.ndarray | None = None  # (classes and then all, 2): right and wrong rows that a count of 0 may hide
    lost: np.ndarray | None = None  # (classes, 3): what merging took from the measures of ranks; see `ranking.lost`
    withheld_losses: tuple[float, float, float] = (0, 0, 0)  # the rows that are in no loss, and bounds on their two

    @property
    def is_merged(self) -> bool:
        return self.unsure is not None

    @property
    def withheld(self) -> bool:
        return bool((self.by_class == WITHHELD).any())


class Behind(NamedTuple):
    """The patients behind a tally's counts.

    In the bins, each patient's rows of one class share a weight of 1. So the weights add up over bins, and their sum
    is never more than the patients whose rows are in it.
    """

    classes: np.ndarray  # and last, those of classes that the study does not know
    confusion: np.ndarray
    bins: np.ndarray  # (bins, 2): the controls and the cases
    brier_squares: float  # the sum of the squares of each patient's part of the Brier score


def tally(
    y: np.ndarray,
    predicted: np.ndarray,
    scores: np.ndarray,
    *,
    probabilities: bool,
    most: int = 10**9,
    max_loss: float = math.inf,
) -> Tally:
    """Each class has at most twice `most` bins, which are cut by score alone. No row adds over `max_loss` to the loss.

    A row whose `y` is -1, a class that the model never met, counts as wrong.
    """
    classes, right = scores.shape[1], predicted == y
    by_class = np.column_stack([np.bincount(y[chosen] + 1, minlength=classes + 1)[1:] for chosen in (..., right)])
    bins, exact = [np.empty((0, 4))], True
    for scored in range(classes == 2, classes):
        order = np.argsort(scores[:, scored], kind="stable")
        values, members = scores[order, scored], (y[order] == scored).astype(float)
        starts = _bin_starts(values, 2 * most)
        sizes = np.diff(starts, append=len(values))
        means = np.clip(np.add.reduceat(values, starts) / sizes, values[starts], values[starts + sizes - 1])
        exact &= bool(np.all(values[starts] == values[starts + sizes - 1]))
        bins.append(np.column_stack([np.full(len(starts), scored), np.add.reduceat(members, starts), means, sizes]))
    truth = np.where(y >= 0, scores[np.arange(len(y)), y], 0)
    least_risk = max(np.finfo(float).eps, math.exp(-max_loss))
    log_loss = float(-np.log(np.maximum(truth, least_risk)).sum()) if probabilities else None
    errors = squared_errors(y, scores)
    return Tally(
        rows=len(y),
        correct=int(right.sum()),
        log_loss=log_loss,
        by_class=by_class,
        bins=np.vstack(bins),
        confusion=np.bincount((y * classes + predicted)[y >= 0], minlength=classes**2).reshape(classes, classes),
        brier=(float(errors.sum()), float(errors @ errors)) if probabilities else None,
        expected=float(scores[y >= 0, 1].sum()) if probabilities and classes == 2 else None,
        exact=exact,
    )


def patients_behind(
    y: np.ndarray, predicted: np.ndarray, scores: np.ndarray, patient_numbers: np.ndarray | None
) -> Behind:
    """For a tally that has a bin for each distinct score."""
    classes = scores.shape[1]
    patients = np.arange(len(y)) if patient_numbers is None else patient_numbers.astype(np.int64)

    def weights_within(kinds: np.ndarray) -> np.ndarray:
        if patient_numbers is None:
            return np.ones(len(y))
        _, place, rows = np.unique(patients * (classes + 1) + kinds, return_inverse=True, return_counts=True)
        return 1 / rows[place]

    bins = []
    for scored in range(classes == 2, classes):
        distinct, place = np.unique(scores[:, scored], return_inverse=True)
        is_case = y == scored
        bins.append(np.bincount(2 * place + is_case, weights_within(is_case), 2 * len(distinct)).reshape(-1, 2))
    known, class_of = y >= 0, np.where(y >= 0, y, classes)
    cells = np.unique((patients * classes**2 + y * classes + predicted)[known]) % classes**2
    return Behind(
        classes=np.bincount(class_of, weights_within(class_of), classes + 1),
        confusion=np.bincount(cells, minlength=classes**2).reshape(classes, classes).astype(float),
        bins=np.vstack(bins),
        brier_squares=float(np.square(np.bincount(patients, squared_errors(y, scores))).sum()),
    )


def squared_errors(y: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Each row's part of the Brier score. Of two classes, only one counts."""
    classes = probabilities.shape[1]
    errors = np.square(probabilities - (y[:, None] == np.arange(classes))).sum(axis=1) + (y < 0)
    return errors / 2 if classes == 2 else errors


def design_effect(y: np.ndarray, shared_right: np.ndarray, own_right: np.ndarray, patients: np.ndarray) -> float:
    """The variance by patients over that by rows (Kish): the largest among the measures that are tested."""
    gain, rows = shared_right.astype(float) - own_right, np.bincount(y + 1)[y + 1]
    return max(kish(one, patients) for one in (gain, gain / rows, shared_right.astype(float) - (rows == rows.max())))


def kish(values: np.ndarray, patients: np.ndarray) -> float:
    spread = values - values.mean()
    return max(1.0, float(np.square(np.bincount(patients, spread)).sum() / (np.square(spread).sum() or 1)))


def _bin_starts(values: np.ndarray, most: int) -> np.ndarray:
    """Even bins of rising values, where equal values share a bin."""
    count = min(max(len(values), 1), most)
    even = np.arange(count) * len(values) // count
    first, after = np.searchsorted(values, values[even], "left"), np.searchsorted(values, values[even], "right")
    return np.unique(np.append(first, after[(first < even) & (after < len(values))]))
