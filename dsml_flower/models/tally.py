"""Counts and binned scores: all that is needed to judge a model, and all that leaves a site to do so."""

from dataclasses import dataclass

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

    @property
    def withheld(self) -> bool:
        return bool((self.by_class == WITHHELD).any())


def tally(
    y: np.ndarray, predicted: np.ndarray, scores: np.ndarray, *, probabilities: bool, least: int = 1, most: int = 10**9
) -> Tally:
    """Bins hold `least` rows or more where there are so many, and each class has at most twice `most` bins.
    They are cut by score alone: bins of one class each would rank whole bins of cases over whole bins of controls.

    A row whose `y` is -1, a class that the model never met, counts as wrong.
    """
    classes, right = scores.shape[1], predicted == y
    by_class = np.column_stack([np.bincount(y[chosen] + 1, minlength=classes + 1)[1:] for chosen in (..., right)])
    bins, exact = [np.empty((0, 4))], True
    for scored in range(classes == 2, classes):
        order = np.argsort(scores[:, scored], kind="stable")
        values, members = scores[order, scored], (y[order] == scored).astype(float)
        starts = _bin_starts(values, least, 2 * most)
        sizes = np.diff(starts, append=len(values))
        means = np.clip(np.add.reduceat(values, starts) / sizes, values[starts], values[starts + sizes - 1])
        exact &= bool(np.all(values[starts] == values[starts + sizes - 1]))
        bins.append(np.column_stack([np.full(len(starts), scored), np.add.reduceat(members, starts), means, sizes]))
    truth = np.where(y >= 0, scores[np.arange(len(y)), y], 0)
    log_loss = float(-np.log(np.maximum(truth, np.finfo(float).eps)).sum()) if probabilities else None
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


def _bin_starts(values: np.ndarray, least: int, most: int) -> np.ndarray:
    """Even bins of rising values, where equal values share a bin."""
    count = min(max(len(values) // least, 1), most)
    even = np.arange(count) * len(values) // count
    first, after = np.searchsorted(values, values[even], "left"), np.searchsorted(values, values[even], "right")
    edges = np.unique(np.append(first, after[(first < even) & (after < len(values))]))
    if least == 1:
        return edges
    starts = [0]
    for edge in edges.tolist():
        if edge - starts[-1] >= least and len(values) - edge >= least:
            starts.append(edge)
    return np.array(starts)
