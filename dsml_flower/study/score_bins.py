"""The bins in which a masked study adds up the sites' scores, and the total as a tally."""

import numpy as np

from dsml_flower.evaluation.clinical import THRESHOLDS
from dsml_flower.models.probabilities import expit, logit
from dsml_flower.models.tally import WITHHELD, Behind, Tally
from dsml_flower.protocol.score_messages import ScoreTotals

_BINS = 1024
_COARSE_BINS = 128  # under a policy, unless they turn out too crowded
_REACH, _FARTHEST = 16.0, 64.0  # of the first bins, and of the two outer ones, in log odds or 4 asinh(score)


def _spread(scores: np.ndarray, probabilities: bool) -> np.ndarray:
    """On a scale where scores lie about evenly."""
    return logit(scores) if probabilities else 4 * np.arcsinh(scores)


def _scores(places: np.ndarray, probabilities: bool) -> np.ndarray:
    return expit(places) if probabilities else np.sinh(places / 4)


def _edges(places: np.ndarray, probabilities: bool) -> np.ndarray:
    """The decision curve's thresholds are always among them, and so is a margin of 0."""
    return np.unique(np.append(_scores(places, probabilities), THRESHOLDS if probabilities else 0))


def first_edges(probabilities: bool, coarse: bool) -> np.ndarray:
    bins = _COARSE_BINS if coarse else _BINS
    return _edges(np.linspace(-_REACH, _REACH, bins + 1), probabilities)


def refined(edges: np.ndarray, bins: np.ndarray, probabilities: bool) -> np.ndarray:
    """About as many bins, each old one cut into parts by its share of the cases and of the controls."""
    cases, controls = bins[..., 0], bins[..., 1] - bins[..., 0]
    shares = sum(one / np.maximum(one.sum(axis=1, keepdims=True), 1) for one in (cases, controls)).mean(axis=0) / 2  # type: ignore[union-attr]
    places = np.concatenate([[-_FARTHEST], _spread(edges, probabilities), [_FARTHEST]])
    parts = [np.linspace(places[at], places[at + 1], int(_BINS * shares[at]) + 2) for at in np.flatnonzero(shares)]
    return _edges(np.concatenate(parts), probabilities)


def tally_of(total: ScoreTotals, edges: np.ndarray, probabilities: bool) -> Tally:
    """The total as if one site had sent it."""
    rows, correct = total.overall[:2].astype(int).tolist()
    log_loss, brier, squares, _, expected, design_effect, outcome_effect = total.sums.tolist()
    withheld_rows, max_log_loss, max_brier = total.withheld_losses.tolist()
    scored, place = np.nonzero(total.bins[..., 1])
    classes, was_merged = len(total.by_class), bool(total.merging_sites[0])
    places = _spread(edges, probabilities)
    middles = np.concatenate([[places[0] - 1], (places[1:] + places[:-1]) / 2, [places[-1] + 1]])
    within = np.column_stack([np.append(-np.inf, edges), np.nextafter(np.append(edges, np.inf), -np.inf)])[place]
    members, sizes = total.bins[scored, place].T
    scores = np.clip(_scores(middles[place], probabilities), *within.T)
    return Tally(
        rows=rows,
        correct=correct,
        log_loss=log_loss if probabilities else None,
        by_class=total.by_class[:, :2].astype(int),
        bins=np.column_stack([scored + (classes == 2), members, scores, sizes]),
        confusion=total.confusion.astype(int),
        brier=(brier, squares) if probabilities else None,
        expected=expected if probabilities and classes == 2 else None,
        design_effect=max(design_effect / rows, 1),
        outcome_effect=max(outcome_effect / rows, 1),
        edges=within,
        unsure=total.unsure.astype(int) if was_merged else None,
        lost=total.lost if was_merged else None,
        withheld_losses=(withheld_rows, max_log_loss, max_brier),
    )


def behind_of(total: ScoreTotals) -> Behind:
    bins = total.bin_patients[np.nonzero(total.bins[..., 1])]
    return Behind(total.class_patients, total.confusion_patients, bins, float(total.sums[3]))


def marks_of(total: ScoreTotals) -> Tally:
    """A tally of no rows, which marks the classes that some site withheld."""
    classes = len(total.by_class)
    marks = np.where(total.withholding_sites > 0, WITHHELD, 0)[:, None]
    return Tally(
        rows=0,
        correct=0,
        log_loss=None,
        by_class=np.tile(marks, 2),
        bins=np.empty((0, 4)),
        confusion=np.tile(marks, classes),
    )


def comparison_of(total: ScoreTotals) -> tuple[np.ndarray, tuple[float, float] | None]:
    """With the sites' own models, as `Evaluation.of` takes it."""
    only = np.vstack([total.by_class[:, 2:], total.overall[2:]]).astype(int)
    difference, variance, compared_rows = total.brier_difference.tolist()
    return only, (difference, variance) if round(compared_rows) == total.overall[0] else None
