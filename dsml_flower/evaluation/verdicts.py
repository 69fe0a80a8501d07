"""Whether the shared model does better at a site than the one that the site would have trained alone."""

import math
from collections.abc import Sequence

import numpy as np

from dsml_flower.evaluation.clinical import Z
from dsml_flower.protocol.score_messages import Evaluation
from dsml_flower.report.scores import Gain, Measure, Verdict, VerdictMeasure, VerdictWords

# An interval this narrow that includes 0 shows that the models are alike, and not that rows are lacking.
_NARROW_SHARE = 0.05  # in accuracy, plain or balanced
_NARROW_BRIER = 0.1  # as a part of the Brier score of the site's own model


def verdict(evaluations: Sequence[Evaluation], measure: Measure) -> Verdict:
    """Compare the shared model with the sites' own, over these evaluations.

    Visits of one patient count for less than rows would, by each site's design effect.
    The risk of a rare outcome seldom reaches one half, so the Brier score decides between two models of it.
    """
    n_rows = sum(evaluation.rows for evaluation in evaluations)
    effect = sum(evaluation.rows * evaluation.design_effect for evaluation in evaluations) / n_rows
    counts = [
        [evaluation.rows, evaluation.correct, evaluation.only_shared, evaluation.only_own] for evaluation in evaluations
    ]
    by_class = np.sum([_counts_by_class(evaluation) for evaluation in evaluations], axis=0)
    present_classes = np.array([stratum for stratum in by_class if stratum[0]])  # Its first count is its rows.
    gains: dict[VerdictMeasure, Gain | None] = {
        "accuracy": _paired_shares(np.sum(counts, axis=0, keepdims=True) / effect),
        "balanced_accuracy": _paired_shares(present_classes / effect) if len(present_classes) > 1 else None,
    }
    deciding: VerdictMeasure = measure
    has_briers = all(evaluation.brier_difference is not None for evaluation in evaluations)
    if measure == "balanced_accuracy" and has_briers:
        deciding = "brier"
        # Without a row of the rare class, whichever model gives the lower risks would win.
        gains["brier"] = _paired_briers(evaluations) if len(present_classes) > 1 else None
    return Verdict(gains, deciding, _in_words(gains[deciding], deciding))


def _counts_by_class(evaluation: Evaluation) -> np.ndarray:
    """Return a stratum of `_paired_shares` for each class. A withheld count is 0."""
    counts = [evaluation.class_rows, evaluation.class_correct, evaluation.class_only_shared, evaluation.class_only_own]
    return np.maximum(np.column_stack(counts), 0)


def _in_words(gain: Gain | None, measure: VerdictMeasure) -> VerdictWords:
    """Return the verdict that the gain's interval supports. For the Brier score, lower is better.

    A site that lacks a class has the same words as one with few of it: a masked study must not learn which.
    """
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
    """Return the gain in the share of correct rows, averaged over strata, with Bonett and Price's 95% interval.

    Each stratum is four counts: its rows, those that the shared model gets right, those that only it gets right, and
    those that only the site's own does. The interval adds one row to each of the last two.
    """
    n_rows, correct, only_shared, only_own = strata.T
    better = (only_shared + 1) / (n_rows + 2)
    worse = (only_own + 1) / (n_rows + 2)
    margin = Z * math.sqrt(np.sum((better + worse - (better - worse) ** 2) / (n_rows + 2))) / len(strata)
    centre = float(np.mean(better - worse))
    own_shares = (correct - only_shared + only_own) / n_rows
    differences = (only_shared - only_own) / n_rows
    own_share, difference = np.mean([own_shares, differences], axis=1)
    return Gain(float(own_share), float(difference), max(centre - margin, -1), min(centre + margin, 1))


def _paired_briers(evaluations: Sequence[Evaluation]) -> Gain:
    """Return the mean of the rows' differences in Brier score, with its normal interval."""
    n_rows = sum(evaluation.rows for evaluation in evaluations)
    shared_brier = sum(evaluation.brier or 0 for evaluation in evaluations) / n_rows
    sums = [(evaluation.brier_difference or 0, evaluation.brier_difference_variance) for evaluation in evaluations]
    total, variance = np.sum(sums, axis=0).tolist()
    difference = total / n_rows
    margin = Z * math.sqrt(max(variance, 0)) / n_rows
    return Gain(shared_brier - difference, difference, difference - margin, difference + margin)
