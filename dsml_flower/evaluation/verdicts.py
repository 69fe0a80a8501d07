"""Whether the shared model does better at a site than the one that the site would have trained alone."""

import math
from collections.abc import Sequence

import numpy as np

from dsml_flower.evaluation.clinical import Z
from dsml_flower.protocol.score_messages import Evaluation
from dsml_flower.report.contents import Gain, Measure, Verdict, VerdictMeasure, VerdictWords

# An interval this narrow that includes 0 shows that the models are alike, and not that rows are lacking.
_NARROW_SHARE = 0.05  # in accuracy, plain or balanced
_NARROW_BRIER = 0.1  # as a part of the Brier score of the site's own model


def verdict(evaluations: Sequence[Evaluation], measure: Measure) -> Verdict:
    """Visits of one patient count for less than rows would, by each site's design effect.

    The risk of a rare outcome seldom reaches one half, so the Brier score decides between two models of it.
    """
    effect = sum(one.rows * one.design_effect for one in evaluations) / sum(one.rows for one in evaluations)
    counts = [[one.rows, one.correct, one.only_shared, one.only_own] for one in evaluations]
    by_class = sum(np.maximum(np.hstack([one.by_class, one.only_by_class]), 0) for one in evaluations)
    held = np.array([row for row in np.asarray(by_class) if row[0]])
    gains: dict[VerdictMeasure, Gain | None] = {
        "accuracy": _paired_shares(np.sum(counts, axis=0, keepdims=True) / effect),
        "balanced_accuracy": _paired_shares(held / effect) if len(held) > 1 else None,
    }
    deciding: VerdictMeasure = measure
    if measure == "balanced_accuracy" and all(one.brier_difference for one in evaluations):
        deciding = "brier"
        # Without a row of the rare class, whichever model gives the lower risks would win.
        gains["brier"] = _paired_briers(evaluations) if len(held) > 1 else None
    return Verdict(gains, deciding, _in_words(gains[deciding], deciding))


def _in_words(gain: Gain | None, measure: VerdictMeasure) -> VerdictWords:
    """A site that lacks a class has the same words as one with few of it: a masked study must not learn which."""
    if gain is None:
        return "too few of a class to tell"
    if gain.low > 0:
        return "worse" if measure == "brier" else "better"
    if gain.high < 0:
        return "better" if measure == "brier" else "worse"
    narrow = _NARROW_BRIER * gain.own if measure == "brier" else _NARROW_SHARE
    if gain.high - gain.low <= narrow:
        return "about the same"
    return "too few rows to tell" if measure == "accuracy" else "too few of a class to tell"


def _paired_shares(strata: np.ndarray) -> Gain:
    """Means over strata: the own share, the difference, and Bonett and Price's 95% interval for paired shares."""
    rows, correct, only_shared, only_own = strata.T
    better, worse = (only_shared + 1) / (rows + 2), (only_own + 1) / (rows + 2)
    margin = Z * math.sqrt(np.sum((better + worse - (better - worse) ** 2) / (rows + 2))) / len(strata)
    centre = float(np.mean(better - worse))
    own, difference = np.mean([(correct - only_shared + only_own) / rows, (only_shared - only_own) / rows], axis=1)
    return Gain(float(own), float(difference), max(centre - margin, -1), min(centre + margin, 1))


def _paired_briers(evaluations: Sequence[Evaluation]) -> Gain:
    """The normal interval for the mean of the rows' differences."""
    rows = sum(one.rows for one in evaluations)
    shared = sum(one.brier[0] for one in evaluations if one.brier) / rows
    total, variance = np.sum([one.brier_difference for one in evaluations if one.brier_difference], axis=0).tolist()
    difference, margin = total / rows, Z * math.sqrt(max(variance, 0)) / rows
    return Gain(shared - difference, difference, difference - margin, difference + margin)
