"""The measures of a model of classes, from tallies. A measure that is undefined is None."""

import math
from collections.abc import Sequence

import numpy as np

from dsml_flower.evaluation import clinical, ranking
from dsml_flower.evaluation.ranking import Ranked
from dsml_flower.models.tally import WITHHELD, Tally
from dsml_flower.report.contents import CalibrationBin, Estimate, Measured, Scores, Unwithheld

MEASURES = (
    *("accuracy", "balanced_accuracy", "auc", "average_precision", "log_loss", "brier", "observed_over_expected"),
    *("calibration_slope", "sensitivity", "specificity", "positive_predictive_value", "negative_predictive_value"),
    "net_benefit",
)
_ROC_GRID = np.linspace(0, 1, 101) ** 2  # the curve bends near the origin
_RECALLS = np.arange(1, 101) / 100
_FEWEST_IN_GROUP = 10
_CALIBRATION_BINS = 10
RARE = 0.8  # with so many rows in one class, accuracy says little
_LEAST_BALANCED_GAIN = 0.03
_USEFUL_AUC = 0.6


def measures(tallies: Sequence[Tally], threshold: float | None = None, event: int = 1, least: int = 1) -> Scores:
    """With more than two classes, what needs a ranking is the mean of each class against the rest.

    event: which of two classes the probabilities and the measures at the `threshold` are of.
    least: the fewest rows in a group of the calibration curve.
    """
    rows = sum(one.rows for one in tallies)
    totals, correct = sum(np.maximum(one.by_class, 0) for one in tallies).T  # type: ignore[union-attr]
    by_class = [bins if event else bins.mirrored() for bins in ranking.ranked(tallies).values()]
    both = [bins for bins in by_class if bins.pairs]
    losses = [one.log_loss for one in tallies if one.log_loss is not None]
    recalls = correct[totals > 0] / totals[totals > 0]
    balanced = float(recalls.mean()) if len(recalls) > 1 else None
    withheld = any(one.withheld for one in tallies)
    told = int(totals.sum()) if withheld else rows  # a guess gets a class that the model never met wrong too
    baseline = float(totals.max() / told) if totals.any() else None
    effect, right = sum(one.rows * one.design_effect for one in tallies) / rows, sum(one.correct for one in tallies)
    widest, risks = widest_effect(tallies), by_class[0] if losses and by_class and len(totals) == 2 else None
    figures = {
        "accuracy": clinical.share(right, rows, widest),
        "balanced_accuracy": Estimate(balanced),
        **_of_ranks(both, len(totals), widest),
        "log_loss": Estimate(sum(losses) / rows if losses else None),
    }
    if briers := [one.brier for one in tallies if one.brier]:
        total, squares = np.sum(briers, axis=0)
        figures["brier"] = clinical.mean_of(total, squares, rows, widest)
    if len(totals) == 2:
        figures |= _of_the_event(tallies, risks, threshold if losses else None, event, widest)
    return Scores(
        rows=rows,
        figures=dict.fromkeys(MEASURES, Estimate()) | figures,
        accuracy=right / rows,
        baseline_accuracy=baseline,
        balanced_accuracy=balanced,
        baseline_balanced_accuracy=None if balanced is None else 1 / len(recalls),
        measure="balanced_accuracy" if balanced is not None and (baseline or 0) >= RARE else "accuracy",
        beats_baseline=None
        if balanced is None
        else _beats_guessing(totals / effect, correct / effect, balanced - 1 / len(recalls)),
        auc=figures["auc"].value,
        log_loss=figures["log_loss"].value,
        calibration=_calibration(by_class) if losses and by_class else None,
        roc=[[0, 0], *_mean_curve(_ROC_GRID, [np.interp(_ROC_GRID, *ranking.roc(bins)) for bins in both])]
        if both
        else None,
        partly_withheld=withheld,
        unwithheld=Unwithheld(told, float(correct.sum() / told)) if withheld and totals.any() else None,
        auc_within_sites=_auc_within_sites(tallies),
        average_precision_bounds=np.mean(list(map(ranking.average_precision_bounds, both)), axis=0).tolist()
        if both
        else None,
        confusion=_confusion(tallies),
        precision_recall=_mean_curve(_RECALLS, list(map(_precisions, both))) if both else None,
        calibration_curve=risks and clinical.risk_groups(risks, max(least, _FEWEST_IN_GROUP), widest),
        decision_curve=risks and clinical.decision_curve(risks),
        threshold=threshold if len(totals) == 2 else None,
    )


def widest_effect(tallies: Sequence[Tally]) -> float:
    rows = sum(one.rows for one in tallies)
    return sum(one.rows * max(one.design_effect, one.outcome_effect) for one in tallies) / rows


def _of_ranks(both: list[Ranked], classes: int, effect: float) -> dict[str, Estimate]:
    if not both:
        return {"auc": Estimate()}
    areas, variances = zip(*map(ranking.auc, both), strict=True)
    variance = variances[0] * effect if classes == 2 and variances[0] else None
    precision = float(np.mean(list(map(ranking.average_precision, both))))
    return {"auc": clinical.normal(float(np.mean(areas)), variance, 0, 1), "average_precision": Estimate(precision)}


def _of_the_event(
    tallies: Sequence[Tally], risks: Ranked | None, threshold: float | None, event: int, effect: float
) -> dict[str, Estimate]:
    """Over the sites that told both classes."""
    told = [one for one in tallies if not one.withheld]
    confusion = sum((one.confusion for one in told), np.zeros((2, 2), int))[:: 2 * event - 1, :: 2 * event - 1]
    figures = clinical.at_threshold(confusion, threshold, effect)
    if risks and (rows := confusion.sum()):
        expected = sum(one.expected or 0 for one in told)
        figures["observed_over_expected"] = clinical.observed_over_expected(
            confusion[1].sum(), expected if event else rows - expected, rows, effect
        )
    if risks and risks.pairs:
        figures["calibration_slope"] = clinical.slope_of(*clinical.calibration_line(risks), effect)
    return figures


def _confusion(tallies: Sequence[Tally]) -> list[list[int | None]]:
    """With two classes, over the sites that told both. With more, a cell that any site withheld is None."""
    told = [one.confusion for one in tallies if len(one.confusion) > 2 or not one.withheld] or [tallies[0].confusion]
    return np.where((np.array(told) == WITHHELD).any(axis=0), np.array(None), np.sum(told, axis=0)).tolist()


def _precisions(bins: Ranked) -> np.ndarray:
    recall, precision = ranking.precision_recall(bins)
    return precision[np.searchsorted(recall, _RECALLS - 1e-12)]


def _mean_curve(grid: np.ndarray, heights: list[np.ndarray]) -> list[list[float]]:
    return np.column_stack([grid, np.mean(heights, axis=0)]).round(4).tolist()


def areas_of(one: Tally) -> dict[int, tuple[float, float]]:
    """By scored class: the pairs of a case and a control that are in the right order, and all such pairs."""
    return {
        at: (bins.pairs * ranking.auc(bins)[0], bins.pairs) for at, bins in ranking.ranked([one]).items() if bins.pairs
    }


def _auc_within_sites(tallies: Sequence[Tally]) -> float | None:
    """Over the pairs of a case and a control at one site, so that telling the sites apart earns nothing."""
    by_class: dict[int, np.ndarray] = {}
    for scored, own in (pair for one in tallies for pair in areas_of(one).items()):
        by_class[scored] = by_class.get(scored, 0) + np.array(own)
    return float(np.mean([right / pairs for right, pairs in by_class.values()])) if by_class else None


def _beats_guessing(totals: np.ndarray, correct: np.ndarray, balanced_gain: float) -> bool:
    """By more than one standard error of McNemar's test, and on more than a few rows of the rarer classes."""
    commonest = totals.argmax()
    gained, lost = correct.sum() - correct[commonest], totals[commonest] - correct[commonest]
    return bool(gained - lost > math.sqrt(gained + lost) and balanced_gain >= _LEAST_BALANCED_GAIN)


def guessing_warnings(scores: Measured, where: str, weighted: bool = False) -> list[str]:
    """Class weights and thresholds give up accuracy on purpose, so a `weighted` model is judged by the balanced."""
    if not isinstance(scores, Scores):
        return []
    if scores.leads_with_auc:
        return _probability_warnings(scores, where, weighted)
    if scores.beats_baseline is not False or scores.log_loss is not None:
        return []
    if weighted:
        gain = (scores.balanced_accuracy or 0) - (scores.baseline_balanced_accuracy or 0)
        told = f"the model is hardly better than chance: its balanced accuracy is {scores.balanced_accuracy:.1%}."
        return [f"On {where}, {told}"] if gain < _LEAST_BALANCED_GAIN else []
    accuracy, baseline = (scores.unwithheld or scores).accuracy, scores.baseline_accuracy or 0
    if scores.unwithheld:
        where += " whose classes were not withheld"
    how = "no better" if accuracy <= baseline else "hardly better, if at all,"
    told = (
        f"On {where}, the model is {how} than always guessing the commonest class: its accuracy is {accuracy:.1%} "
        f"against {baseline:.1%}, and its balanced accuracy {scores.balanced_accuracy:.1%}."
    )
    if scores.auc is not None and scores.auc >= _USEFUL_AUC:
        told += f" Its scores do rank the rows (AUC {scores.auc:.2f}), so fit it with ⟦probability=True⟧ for risks"
        told += ", or with a ⟦threshold⟧." if len(scores.confusion) == 2 else "."
    return [told]


def _probability_warnings(scores: Scores, where: str, weighted: bool) -> list[str]:
    """Guessing gives every row the classes' overall shares. That has an AUC of one half, and a known Brier score."""
    auc, low, _ = scores.figures["auc"]
    if auc is not None and auc < _USEFUL_AUC and (low is None or low <= 0.5):
        return [f"On {where}, the model ranks the rows hardly better than chance, if at all: its AUC is {auc:.3f}."]
    least_brier = scores.figures["brier"].low
    if weighted or scores.partly_withheld or least_brier is None or any(None in row for row in scores.confusion):
        return []
    shares = np.sum(np.array(scores.confusion), axis=1) / scores.rows
    guess = (1 - shares @ shares) / (2 if len(shares) == 2 else 1)
    if least_brier <= guess:
        return []
    return [
        f"On {where}, the model's probabilities are worse than always guessing the classes' shares: its Brier score "
        f"is {scores.of('brier'):.4f} against {guess:.4f}."
    ]


def _calibration(by_class: list[Ranked]) -> list[CalibrationBin]:
    members, others, score, _, _ = np.hstack(by_class)
    size = members + others
    place = np.searchsorted(np.linspace(0, 1, _CALIBRATION_BINS + 1)[1:-1], score)
    rows, predicted, observed = (np.bincount(place, weight) for weight in (size, size * score, members))
    return [
        CalibrationBin(float(predicted[at] / rows[at]), float(observed[at] / rows[at]), int(rows[at]))
        for at in np.flatnonzero(rows)
    ]
