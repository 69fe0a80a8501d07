"""The bins in which a masked study adds up the sites' scores, and the total as a tally."""

from typing import Any

import numpy as np

from dsml_flower.evaluation.clinical import THRESHOLDS
from dsml_flower.federation.score_messages import Evaluation, ScoreTotals
from dsml_flower.models.probabilities import expit, logit
from dsml_flower.models.tally import WITHHELD, Tally

_BINS = 1024
_REACH, _FARTHEST = 16.0, 64.0  # of the first bins, and of the two outer ones, in log odds or 4 asinh(score)


def _spread(scores: np.ndarray, probabilities: bool) -> np.ndarray:
    """On a scale where scores lie about evenly."""
    return logit(scores) if probabilities else 4 * np.arcsinh(scores)


def _scores(places: np.ndarray, probabilities: bool) -> np.ndarray:
    return expit(places) if probabilities else np.sinh(places / 4)


def _edges(places: np.ndarray, probabilities: bool) -> np.ndarray:
    """The decision curve's thresholds are always among them."""
    return np.unique(np.append(_scores(places, probabilities), THRESHOLDS if probabilities else ()))


def first_edges(probabilities: bool) -> np.ndarray:
    return _edges(np.linspace(-_REACH, _REACH, _BINS + 1), probabilities)


def refined(edges: np.ndarray, bins: np.ndarray, probabilities: bool) -> np.ndarray:
    """About as many bins, each old one cut into parts by its share of the cases and of the controls."""
    cases, controls = bins[..., 0], bins[..., 1] - bins[..., 0]
    shares = sum(one / np.maximum(one.sum(axis=1, keepdims=True), 1) for one in (cases, controls)).mean(axis=0) / 2  # type: ignore[union-attr]
    places = np.concatenate([[-_FARTHEST], _spread(edges, probabilities), [_FARTHEST]])
    parts = [np.linspace(places[at], places[at + 1], int(_BINS * shares[at]) + 2) for at in np.flatnonzero(shares)]
    return _edges(np.concatenate(parts), probabilities)


def tallies_of(total: ScoreTotals, edges: np.ndarray, probabilities: bool) -> list[Tally]:
    """The total as if one site had sent it. A second entry marks what was withheld."""
    (rows, correct, *_), by_class = total.overall.astype(int).tolist(), total.by_class.astype(int)
    log_loss, brier, squares, expected, design_effect, outcome_effect = total.sums.tolist()
    (scored, place), classes = np.nonzero(total.bins[..., 1]), len(by_class)
    places = _spread(edges, probabilities)
    middles = np.concatenate([[places[0] - 1], (places[1:] + places[:-1]) / 2, [places[-1] + 1]])
    within = np.column_stack([np.append(-np.inf, edges), np.nextafter(np.append(edges, np.inf), -np.inf)])[place]
    members, sizes = total.bins[scored, place].T
    scores = np.clip(_scores(middles[place], probabilities), *within.T)
    found = Tally(
        rows=rows,
        correct=correct,
        log_loss=log_loss if probabilities else None,
        by_class=by_class[:, :2],
        bins=np.column_stack([scored + (classes == 2), members, scores, sizes]),
        confusion=total.confusion[..., 0].astype(int),
        brier=(brier, squares) if probabilities else None,
        expected=expected if probabilities and classes == 2 else None,
        design_effect=max(design_effect / rows, 1),
        outcome_effect=max(outcome_effect / rows, 1),
        edges=within,
    )
    marks, cells = WITHHELD * np.sign(by_class[:, [4, 4]]), WITHHELD * np.sign(total.confusion[..., 1]).astype(int)
    return [found, Tally(rows=0, correct=0, log_loss=None, by_class=marks, bins=np.empty((0, 4)), confusion=cells)]


def evaluations_of(total: ScoreTotals, tallies: list[Tally]) -> dict[str, Evaluation]:
    """For the verdict over all sites."""
    told: dict[str, Any] = {name: value for name, value in vars(tallies[0]).items() if name != "edges"}
    only_shared, only_own = total.overall[2:4].astype(int).tolist()
    only = total.by_class[:, 2:4].astype(int)
    difference, variance, compared_rows = total.brier_difference.tolist()
    if round(compared_rows) == tallies[0].rows:
        told["brier_difference"] = difference, variance
    return {"": Evaluation(**told, only_shared=only_shared, only_own=only_own, only_by_class=only)}
