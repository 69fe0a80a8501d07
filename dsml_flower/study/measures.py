"""Accuracy, AUC, log loss and calibration from tallies. A measure that is undefined is None."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from dsml_flower.models.tally import WITHHELD, Tally

_Z = NormalDist().inv_cdf(0.975)
_CURVE_POINTS = 101
_CALIBRATION_BINS = 10


def measures(tallies: Sequence[Tally]) -> dict[str, Any]:
    """With more than two classes, AUC and the ROC curve are the means of each class against the rest."""
    rows = sum(one.rows for one in tallies)
    totals, correct = sum(np.maximum(one.by_class, 0) for one in tallies).T  # type: ignore[union-attr]
    bins = np.vstack([one.bins for one in tallies])
    curves = [curve for scored in np.unique(bins[:, 0]) if (curve := _roc(bins[bins[:, 0] == scored])) is not None]
    losses = [one.log_loss for one in tallies if one.log_loss is not None]
    grid = np.linspace(0, 1, _CURVE_POINTS) ** 2  # the curve bends near the origin
    mean_curve = [np.interp(grid, *curve) for curve in curves]
    return {
        "rows": rows,
        "accuracy": sum(one.correct for one in tallies) / rows,
        "balanced_accuracy": float(np.mean(correct[totals > 0] / totals[totals > 0]))
        if np.sum(totals > 0) > 1
        else None,
        "auc": float(np.mean([np.trapezoid(true, false) for false, true in curves])) if curves else None,
        "log_loss": sum(losses) / rows if losses else None,
        "calibration": _calibration(bins) if losses and len(bins) else None,
        "roc": [[0, 0], *np.column_stack([grid, np.mean(mean_curve, axis=0)]).round(4).tolist()] if curves else None,
        "partly_withheld": any(bool((one.by_class == WITHHELD).any()) for one in tallies),
    }


def _roc(bins: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """False and true positive rates, from the highest score down."""
    _, member, score, size = bins.T
    if member.all() or not member.any():
        return None
    ranks = np.unique(-score, return_inverse=True)[1]
    false, true = (np.append(0, np.bincount(ranks, size * side).cumsum()) for side in (1 - member, member))
    return false / false[-1], true / true[-1]


def _calibration(bins: np.ndarray) -> list[dict[str, float]]:
    _, member, score, size = bins.T
    place = np.searchsorted(np.linspace(0, 1, _CALIBRATION_BINS + 1)[1:-1], score)
    rows, predicted, observed = (np.bincount(place, size * weight) for weight in (1, score, member))
    return [
        {
            "predicted": float(predicted[at] / rows[at]),
            "observed": float(observed[at] / rows[at]),
            "rows": int(rows[at]),
        }
        for at in np.flatnonzero(rows)
    ]


def verdict(rows: int, shared_correct: int, only_shared: int, only_own: int) -> dict[str, Any]:
    """The shared model's accuracy less the site's own, with Bonett and Price's 95% interval for paired shares."""
    better, worse = (only_shared + 1) / (rows + 2), (only_own + 1) / (rows + 2)
    margin = _Z * math.sqrt((better + worse - (better - worse) ** 2) / (rows + 2))
    low, high = max(better - worse - margin, -1), min(better - worse + margin, 1)
    return {
        "own_accuracy": (shared_correct - only_shared + only_own) / rows,
        "difference": (only_shared - only_own) / rows,
        "difference_low": low,
        "difference_high": high,
        "verdict": "better" if low > 0 else "worse" if high < 0 else "too few rows to tell",
    }
