"""What the order of the scores tells: AUC, average precision, and the score that reaches a sensitivity.

The scores come in bins. For the class that is *scored*, a bin's *cases* are its rows of that class, and its *controls*
the others. Under a policy, a site's scores are *merged*: its cases and its controls are each pooled into bins of
several patients, of which only the mean score is told.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dsml_flower.models.probabilities import expit, logit
from dsml_flower.models.tally import Tally

_OFFSETS = np.array([-0.4, -0.2, 0.0, 0.2, 0.4])  # of the parts of a merged bin, in its widths
_TIED_BIN = 3  # A merged bin of over so many times the rows of the smallest is taken to hold equal scores.
_ROUNDING = 1e-9  # It keeps a product that should be whole, such as 0.07 * 100, from being rounded up.
_MIN_MARGIN = 1e-6  # by which a threshold clears the outermost score
_MIN_MAGNITUDE = 1e-3  # A margin that is relative to a score takes the score to be at least this large.
# These are the columns of `Tally.bins`, after the scored class.
_CASES = 1
_SCORE = 2
_ROWS = 3


class Ranked(NamedTuple):
    """One class's bins, from all sites. A bin's scores lie from `low` to `high`, and are taken to be `score`."""

    cases: np.ndarray
    controls: np.ndarray
    score: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def mirrored(self) -> "Ranked":
        """Return the same bins as the other class's probabilities."""
        return Ranked(self.controls, self.cases, 1 - self.score, 1 - self.high, 1 - self.low)

    def tied(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the cases and the controls at each distinct score, from the highest down, and those scores."""
        scores, ranks = np.unique(-self.score, return_inverse=True)
        return np.bincount(ranks, self.cases), np.bincount(ranks, self.controls), -scores

    @property
    def pairs(self) -> float:
        """The number of pairs of a case and a control. Without any, no measure of ranking is defined."""
        return float(self.cases.sum() * self.controls.sum())


def ranked(tallies: Sequence[Tally]) -> dict[int, Ranked]:
    """Return all the tallies' bins, by the class that is scored."""
    by_class: dict[int, list[np.ndarray]] = {}
    for tally in tallies:
        for scored in np.unique(tally.bin_classes).astype(int).tolist():
            of_class = tally.bin_classes == scored
            _, cases, scores, sizes = tally.bins[of_class].T
            if tally.edges is None:
                low, high = _edges_from_neighbours(tally, cases, scores, sizes)
            else:
                low, high = tally.edges[of_class].T
            by_class.setdefault(scored, []).append(np.array([cases, sizes - cases, scores, low, high]))
    return {scored: Ranked(*np.hstack(bins)) for scored, bins in sorted(by_class.items())}


def _edges_from_neighbours(
    tally: Tally, cases: np.ndarray, scores: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return bounds on each bin's scores. A site's bins follow each other, so each lies between its neighbours."""
    # Merging bins the controls and the cases separately.
    sequences = [cases == 0, cases > 0] if tally.is_merged else [np.ones(len(scores), bool)]
    low = scores.copy()
    high = scores.copy()
    for sequence in sequences:
        low[sequence] = np.append(-np.inf, scores[sequence])[:-1]
        high[sequence] = np.append(scores[sequence], np.inf)[1:]
    is_exact = (sizes == 1) | tally.exact
    return np.where(is_exact, scores, low), np.where(is_exact, scores, high)


def roc(bins: Ranked) -> tuple[np.ndarray, np.ndarray]:
    """The false and the true positive rates."""
    cases, controls, _ = bins.tied()
    return np.append(0, controls.cumsum() / controls.sum()), np.append(0, cases.cumsum() / cases.sum())


def auc(bins: Ranked) -> tuple[float, float | None]:
    """Return the AUC and its variance (DeLong, DeLong and Clarke-Pearson, 1988)."""
    cases, controls, _ = bins.tied()
    controls_below = 1 - (controls.cumsum() - controls / 2) / controls.sum()
    cases_above = (cases.cumsum() - cases / 2) / cases.sum()
    area = float(cases @ controls_below / cases.sum())
    if min(cases.sum(), controls.sum()) < 2:
        return area, None

    def variance_of_mean(counts: np.ndarray, placements: np.ndarray) -> float:
        return float(counts @ np.square(placements - area) / counts.sum() / (counts.sum() - 1))

    return area, variance_of_mean(cases, controls_below) + variance_of_mean(controls, cases_above)


def spread_out(merged: Tally) -> Tally:
    """Spread each bin of a site's merged scores towards the neighbouring means, for the summary measures.

    Left at their mean, they would all rank above or below another site's bin. Scores that seem tied stay as they are.
    """
    if not merged.is_merged or merged.edges is not None or not len(merged.bins):
        return merged
    are_probabilities = merged.log_loss is not None
    pieces = []
    for scored in np.unique(merged.bin_classes):
        of_class = merged.bins[merged.bin_classes == scored]
        controls = of_class[of_class[:, _CASES] == 0]
        cases = of_class[of_class[:, _CASES] > 0]
        pieces += _split_bins(controls, cases[:, _SCORE], are_probabilities)
        pieces += _split_bins(cases, controls[:, _SCORE], are_probabilities)
    return replace(merged, bins=np.vstack(pieces))


def _split_bins(bins: np.ndarray, opposite_scores: np.ndarray, are_probabilities: bool) -> list[np.ndarray]:
    """Split the bins of the cases, or of the controls, into equal pieces: one for each of `_OFFSETS`."""
    scores = bins[:, _SCORE]
    sizes = bins[:, _ROWS]
    positions = logit(scores) if are_probabilities else scores
    # The slope is the rise in score for each row, from the neighbouring bins. Times a bin's rows, it is its width.
    slopes = np.gradient(positions, sizes.cumsum() - sizes / 2) if len(bins) > 1 else np.zeros(len(bins))
    is_oversized = sizes > _TIED_BIN * sizes.min(initial=np.inf)
    is_tied = np.isin(scores, opposite_scores) | is_oversized | (slopes == 0)
    pieces = []
    for offset in _OFFSETS:
        moved = positions + offset * slopes * sizes
        piece = bins / [1, len(_OFFSETS), 1, len(_OFFSETS)]  # Only the two counts are divided.
        piece[:, _SCORE] = np.where(is_tied, scores, expit(moved) if are_probabilities else moved)
        pieces.append(piece)
    return pieces


def summed_ranks(bins: Ranked) -> np.ndarray:
    """The AUC, its variance and the average precision, each scaled by the cases so that sites' parts add up."""
    area, variance = auc(bins)
    cases = bins.cases.sum()
    return np.array([cases * area, cases**2 * (variance or 0), cases * average_precision(bins)])


def lost(exact: Tally, merged: Tally) -> np.ndarray:
    """Return, by class, what merging took from `summed_ranks`.

    Adding it back makes one site's measures exact, and those of several sites nearly so.
    """
    differences = np.zeros((len(exact.by_class), 3))
    exact_bins = ranked([exact])
    for scored, bins in ranked([spread_out(merged)]).items():
        if bins.pairs:
            differences[scored] = summed_ranks(exact_bins[scored]) - summed_ranks(bins)
    return differences


def tied_share(bins: Ranked) -> float:
    """Return the share of case-control pairs that are tied. Binning can have moved the AUC by half of this."""
    cases, controls, _ = bins.tied()
    return float(cases @ controls) / (bins.pairs or 1)


def precision_recall(bins: Ranked) -> tuple[np.ndarray, np.ndarray]:
    """The recall and the precision at each distinct score."""
    cases, controls, _ = bins.tied()
    return cases.cumsum() / cases.sum(), cases.cumsum() / (cases + controls).cumsum()


def average_precision(bins: Ranked) -> float:
    """Return the area under the precision-recall curve, taken as a step function."""
    recall, precision = precision_recall(bins)
    return float(np.diff(recall, prepend=0) @ precision)


def average_precision_bounds(bins: Ranked) -> tuple[float, float]:
    """Return the lowest and the highest average precision that any scores within the bins could give.

    The k-th case's score lies between the k-th `low` and the k-th `high`.
    """
    cases = np.rint(bins.cases).astype(np.int64)
    low = -np.sort(-np.repeat(bins.low, cases))
    high = -np.sort(-np.repeat(bins.high, cases))

    def count_reaching(edges: np.ndarray, counts: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Count, for each score, the rows of the bins whose edge is at least that score."""
        order = np.argsort(-edges)
        n_bins = np.searchsorted(-edges[order], -scores, "right")
        return np.append(0, counts[order].cumsum())[n_bins]

    # The precision at each case is worst with the fewest cases and the most controls that can score as high.
    fewest_cases = np.maximum(np.arange(1, len(low) + 1), count_reaching(bins.low, bins.cases, high))
    most_cases = count_reaching(bins.high, bins.cases, low)
    worst = fewest_cases / (fewest_cases + count_reaching(bins.high, bins.controls, low))
    best = most_cases / (most_cases + count_reaching(bins.low, bins.controls, high))
    return float(worst.mean()), float(best.mean())


def _oriented(bins: Ranked, measure: str) -> tuple[int, np.ndarray]:
    """Return the sign that puts the rows which `measure` counts at the top of the scores, and their counts."""
    if measure == "sensitivity":
        return 1, bins.cases
    return -1, bins.controls


def cut_for(bins: Ranked, measure: str, share: float) -> float:
    """Return a threshold that reaches this sensitivity or specificity. It lies between two scores, so is nobody's."""
    sign, counts = _oriented(bins, measure)
    scores = sign * bins.score
    edges = bins.low if sign == 1 else -bins.high
    order = np.argsort(-edges)
    n_needed = math.ceil(share * counts.sum() - _ROUNDING)
    # The threshold must clear the far edge of the last bin that is needed. The outermost bin may have no such edge.
    edge = edges[order[np.searchsorted(counts[order].cumsum(), n_needed)]]
    if not np.isfinite(edge):
        edge = scores.min() - max(np.ptp(scores), _MIN_MARGIN)
    below = scores[scores < edge]
    if len(below):
        return float(sign * (edge + below.max()) / 2)
    return float(sign * (edge - _MIN_MARGIN * max(abs(edge), _MIN_MAGNITUDE)))


def cut_between_means(bins: Ranked, measure: str, share: float, probabilities: bool) -> float:
    """Return such a threshold for merged scores: halfway between the means of the last group needed and the next."""
    sign, counts = _oriented(bins, measure)
    positions = sign * (logit(bins.score) if probabilities else bins.score)
    negated, group_of = np.unique(-positions[counts > 0], return_inverse=True)
    means = -negated
    cumulative = np.bincount(group_of, counts[counts > 0]).cumsum()
    last = int(np.searchsorted(cumulative, math.ceil(share * counts.sum() - _ROUNDING)))
    if last + 1 < len(means):
        cut = (means[last] + means[last + 1]) / 2
    else:  # The outermost group is spread about as widely as the means are.
        cut = means[last] - max(np.std(means if len(means) > 1 else positions), _MIN_MARGIN)
    return float(expit(sign * cut) if probabilities else sign * cut)
