"""What the order of the scores tells: AUC, average precision, and the score that reaches a sensitivity."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dsml_flower.models.probabilities import expit, logit
from dsml_flower.models.tally import Tally

_OFFSETS = np.array([-0.4, -0.2, 0.0, 0.2, 0.4])  # of the parts of a merged bin, in its widths
_TIED_BIN = 3  # times the smallest bin of its class


class Ranked(NamedTuple):
    """One class's bins, from all sites. A bin's scores lie from `low` to `high`, and are taken to be `score`."""

    cases: np.ndarray
    controls: np.ndarray
    score: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def mirrored(self) -> "Ranked":
        """Of the other class's probabilities."""
        return Ranked(self.controls, self.cases, 1 - self.score, 1 - self.high, 1 - self.low)

    def tied(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The cases and the controls at each distinct score, from the highest down, and those scores."""
        scores, ranks = np.unique(-self.score, return_inverse=True)
        return np.bincount(ranks, self.cases), np.bincount(ranks, self.controls), -scores

    @property
    def pairs(self) -> float:
        return float(self.cases.sum() * self.controls.sum())


def ranked(tallies: Sequence[Tally]) -> dict[int, Ranked]:
    """By the class that is scored."""
    parts: dict[int, list[np.ndarray]] = {}
    for one in tallies:
        for scored in np.unique(one.bins[:, 0]).astype(int).tolist():
            _, cases, score, size = one.bins[own := one.bins[:, 0] == scored].T
            if one.edges is not None:
                low, high = one.edges[own].T
            else:  # a site's bins follow each other, so each lies between its neighbours' means
                alone = (size == 1) | one.exact
                low, high = score.copy(), score.copy()
                for run in (cases == 0, cases > 0) if one.is_merged else (np.ones(len(score), bool),):
                    low[run] = np.append(-np.inf, score[run])[:-1]
                    high[run] = np.append(score[run], np.inf)[1:]
                low, high = np.where(alone, score, low), np.where(alone, score, high)
            parts.setdefault(scored, []).append(np.array([cases, size - cases, score, low, high]))
    return {scored: Ranked(*np.hstack(own)) for scored, own in sorted(parts.items())}


def roc(bins: Ranked) -> tuple[np.ndarray, np.ndarray]:
    """The false and the true positive rates."""
    cases, controls, _ = bins.tied()
    return np.append(0, controls.cumsum() / controls.sum()), np.append(0, cases.cumsum() / cases.sum())


def auc(bins: Ranked) -> tuple[float, float | None]:
    """And its variance (DeLong, DeLong and Clarke-Pearson, 1988)."""
    cases, controls, _ = bins.tied()
    beaten = 1 - (controls.cumsum() - controls / 2) / controls.sum()
    beating = (cases.cumsum() - cases / 2) / cases.sum()
    area = float(cases @ beaten / cases.sum())
    if min(cases.sum(), controls.sum()) < 2:
        return area, None
    sides = ((cases, beaten), (controls, beating))
    return area, sum(float(rows @ np.square(own - area) / rows.sum() / (rows.sum() - 1)) for rows, own in sides)


def spread_out(merged: Tally) -> Tally:
    """For the summary measures: a site's merged scores, with each bin's rows spread towards the neighbouring means.

    Left at their mean, they would all rank above or below another site's bin. Scores that seem tied stay as they are.
    """
    if not merged.is_merged or merged.edges is not None or not len(merged.bins):
        return merged
    probabilities, parts = merged.log_loss is not None, []
    for scored in np.unique(merged.bins[:, 0]):
        of_class = merged.bins[merged.bins[:, 0] == scored]
        controls, cases = of_class[of_class[:, 1] == 0], of_class[of_class[:, 1] > 0]
        for side, other in ((controls, cases), (cases, controls)):
            scores, sizes = side[:, 2], side[:, 3]
            places = logit(scores) if probabilities else scores
            slopes = np.gradient(places, sizes.cumsum() - sizes / 2) if len(side) > 1 else np.zeros(len(side))
            is_tied = np.isin(scores, other[:, 2]) | (sizes > _TIED_BIN * sizes.min(initial=np.inf)) | (slopes == 0)
            for offset in _OFFSETS:
                moved = places + offset * slopes * sizes
                part = side / [1, len(_OFFSETS), 1, len(_OFFSETS)]
                part[:, 2] = np.where(is_tied, scores, expit(moved) if probabilities else moved)
                parts.append(part)
    return replace(merged, bins=np.vstack(parts))


def summed_ranks(bins: Ranked) -> np.ndarray:
    """The AUC, its variance and the average precision, each scaled by the cases so that sites' parts add up."""
    area, variance = auc(bins)
    cases = bins.cases.sum()
    return np.array([cases * area, cases**2 * (variance or 0), cases * average_precision(bins)])


def lost(exact: Tally, merged: Tally) -> np.ndarray:
    """By class, what merging took from `summed_ranks`. Adding it back makes one site's measures exact, and those of
    several sites nearly so."""
    differences = np.zeros((len(exact.by_class), 3))
    exact_bins = ranked([exact])
    for scored, bins in ranked([spread_out(merged)]).items():
        if bins.pairs:
            differences[scored] = summed_ranks(exact_bins[scored]) - summed_ranks(bins)
    return differences


def tied_share(bins: Ranked) -> float:
    """Of the pairs of a case and a control. Binning can have moved the AUC by half of this."""
    cases, controls, _ = bins.tied()
    return float(cases @ controls) / (bins.pairs or 1)


def precision_recall(bins: Ranked) -> tuple[np.ndarray, np.ndarray]:
    """The recall and the precision at each distinct score."""
    cases, controls, _ = bins.tied()
    return cases.cumsum() / cases.sum(), cases.cumsum() / (cases + controls).cumsum()


def average_precision(bins: Ranked) -> float:
    recall, precision = precision_recall(bins)
    return float(np.diff(recall, prepend=0) @ precision)


def average_precision_bounds(bins: Ranked) -> tuple[float, float]:
    """Whatever the scores within their bins. The k-th case's lies between the k-th `low` and the k-th `high`."""
    cases = np.rint(bins.cases).astype(np.int64)
    low, high = (-np.sort(-np.repeat(edge, cases)) for edge in (bins.low, bins.high))

    def reaching(edges: np.ndarray, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        order = np.argsort(-edges)
        return np.append(0, rows[order].cumsum())[np.searchsorted(-edges[order], -scores, "right")]

    fewest = np.maximum(np.arange(1, len(low) + 1), reaching(bins.low, bins.cases, high))
    most = reaching(bins.high, bins.cases, low)
    worst = fewest / (fewest + reaching(bins.high, bins.controls, low))
    return float(worst.mean()), float(np.mean(most / (most + reaching(bins.low, bins.controls, high))))


def cut_for(bins: Ranked, measure: str, share: float) -> float:
    """A threshold that reaches this sensitivity or specificity. It lies between two scores, and so is nobody's."""
    side, rows = (1, bins.cases) if measure == "sensitivity" else (-1, bins.controls)
    edges = bins.low if side == 1 else -bins.high
    order = np.argsort(-edges)
    last = order[np.searchsorted(rows[order].cumsum(), math.ceil(share * rows.sum() - 1e-9))]
    scores = side * bins.score
    edge = edges[last] if np.isfinite(edges[last]) else scores.min() - max(np.ptp(scores), 1e-6)
    below = scores[scores < edge]
    return float(side * (edge + below.max()) / 2 if len(below) else side * (edge - 1e-6 * max(abs(edge), 1e-3)))


def cut_between_means(bins: Ranked, measure: str, share: float, probabilities: bool) -> float:
    """The same for merged scores: halfway between the mean of the last group that is needed and that of the next."""
    side, rows = (1, bins.cases) if measure == "sensitivity" else (-1, bins.controls)
    places = side * (logit(bins.score) if probabilities else bins.score)
    negated, group_of = np.unique(-places[rows > 0], return_inverse=True)
    means, reached = -negated, np.bincount(group_of, rows[rows > 0]).cumsum()
    last = int(np.searchsorted(reached, math.ceil(share * rows.sum() - 1e-9)))
    if last + 1 < len(means):
        place = (means[last] + means[last + 1]) / 2
    else:  # The outermost group is spread about as widely as the means are.
        place = means[last] - max(np.std(means if len(means) > 1 else places), 1e-6)
    return float(expit(side * place) if probabilities else side * place)
