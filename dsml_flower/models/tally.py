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
    bins: np.ndarray  # (bins, 4): the scored class, whether the rows are of it, their mean score, their number


def tally(
    y: np.ndarray, predicted: np.ndarray, scores: np.ndarray, *, probabilities: bool, least: int = 1, most: int = 10**9
) -> Tally:
    """Bins hold `least` rows or more where there are so many, and each list of scores has at most `most` bins.

    A row whose `y` is -1, a class that the model never met, counts as wrong.
    """
    classes, right = scores.shape[1], predicted == y
    by_class = np.column_stack([np.bincount(y[chosen] + 1, minlength=classes + 1)[1:] for chosen in (..., right)])
    bins = [np.empty((0, 4))]
    for scored in range(classes == 2, classes):
        for member in (False, True):
            values = np.sort(scores[(y == scored) == member, scored])
            if len(values):
                count = min(max(len(values) // least, 1), most)
                edges = np.arange(count + 1) * len(values) // count
                sizes = np.diff(edges)
                means = np.add.reduceat(values, edges[:-1]) / sizes
                bins.append(np.column_stack([np.full(count, scored), np.full(count, member), means, sizes]))
    truth = np.where(y >= 0, scores[np.arange(len(y)), y], 0)
    log_loss = float(-np.log(np.maximum(truth, np.finfo(float).eps)).sum()) if probabilities else None
    return Tally(rows=len(y), correct=int(right.sum()), log_loss=log_loss, by_class=by_class, bins=np.vstack(bins))
