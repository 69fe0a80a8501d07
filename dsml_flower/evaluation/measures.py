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
_NOTABLE_SHARE = 0.05  # of a class, for rows that are too few to count
_CALIBRATION_BINS = 10
RARE = 0.8  # with so many rows in one class, accuracy says little
_LEAST_BALANCED_GAIN = 0.03
_USEFUL_AUC = 0.6


def measures(
    tallies: Sequence[Tally], threshold: float | None = None, event: int = 1, unmerged: Sequence[Tally] = ()
) -> Scores:
    """With more than two classes, what needs a ranking is the mean of each class against the rest.

    event: which of two classes the probabilities and the measures at the `threshold` are of.
    unmerged: a total before its scores were merged. Only the AUC, the average precision and the slope come from it.
    """
    rows = sum(one.rows for one in tallies)
    right = sum(one.correct for one in tallies)
    totals, correct = sum(np.maximum(one.by_class, 0) for one in tallies).T  # type: ignore[union-attr]
    classes, present = len(totals), np.count_nonzero(totals)
    merged = any(one.is_merged for one in tallies)
    withheld = any(one.withheld for one in tallies)
    probabilities = any(one.log_loss is not None for one in tallies)
    told = int(totals.sum()) if withheld else rows  # a guess gets a class that the model never met wrong too
    baseline = float(totals.max() / told) if totals.any() else None
    effect = sum(one.rows * one.design_effect for one in tallies) / rows
    widest = widest_effect(tallies)

    by_class = list(_ranked_for(tallies, event).values())
    both = [bins for bins in by_class if bins.pairs]
    risks = by_class[0] if probabilities and by_class and classes == 2 else None
    finest = unmerged if unmerged and both else tallies
    spread = _ranked_for(list(map(ranking.spread_out, finest)), event)
    finest_bins = {scored: bins for scored, bins in spread.items() if bins.pairs}

    figures = {
        "accuracy": clinical.rounded_share(right, rows, widest, _unsure(tallies)[-1].tolist()),
        "balanced_accuracy": _balanced_accuracy(tallies, totals, correct),
        **_of_ranks(finest_bins, finest, event, widest),
        **_of_losses(tallies, widest),
    }
    if classes == 2:
        figures |= _of_the_event(tallies, risks, threshold if probabilities else None, event, widest)
    if risks and finest_bins:
        figures["calibration_slope"] = clinical.slope_of(*clinical.calibration_line(finest_bins[1]), widest)
    accuracy, balanced = figures["accuracy"].value, figures["balanced_accuracy"].value
    beats_baseline = None
    if balanced is not None:
        beats_baseline = _beats_guessing(totals / effect, correct / effect, balanced - 1 / present)
    bounds = [ranking.average_precision_bounds(bins) for bins in _ranked_for(finest, event).values() if bins.pairs]
    heights = [np.interp(_ROC_GRID, *ranking.roc(bins)) for bins in both]
    return Scores(
        rows=rows,
        figures=dict.fromkeys(MEASURES, Estimate()) | figures,
        accuracy=right / rows if accuracy is None else accuracy,
        baseline_accuracy=baseline,
        balanced_accuracy=balanced,
        baseline_balanced_accuracy=None if balanced is None else 1 / present,
        measure="balanced_accuracy" if balanced is not None and (baseline or 0) >= RARE else "accuracy",
        beats_baseline=beats_baseline,
        auc=figures["auc"].value,
        log_loss=figures["log_loss"].value,
        calibration=_calibration(by_class, merged) if probabilities and by_class else None,
        roc=[[0, 0], *_mean_curve(_ROC_GRID, heights)] if both else None,
        partly_withheld=withheld,
        merged=merged,
        unwithheld=Unwithheld(told, float(correct.sum() / told)) if withheld and totals.any() else None,
        auc_within_sites=_auc_within_sites(tallies),
        average_precision_bounds=np.mean(bounds, axis=0).tolist() if bounds else None,
        confusion=_confusion(tallies, merged),
        precision_recall=_mean_curve(_RECALLS, list(map(_precisions, both))) if both else None,
        calibration_curve=risks and clinical.risk_groups(risks, widest, merged),
        decision_curve=risks and clinical.decision_curve(risks),
        threshold=threshold if classes == 2 else None,
    )


def _ranked_for(tallies: Sequence[Tally], event: int) -> dict[int, Ranked]:
    return {scored: bins if event else bins.mirrored() for scored, bins in ranking.ranked(tallies).items()}


def _unsure(tallies: Sequence[Tally]) -> np.ndarray:
    nothing = np.zeros((len(tallies[0].by_class) + 1, 2))
    return sum((one.unsure for one in tallies if one.unsure is not None), nothing)


def _balanced_accuracy(tallies: Sequence[Tally], totals: np.ndarray, correct: np.ndarray) -> Estimate:
    present = totals > 0
    if present.sum() < 2:
        return Estimate()
    balanced = float(np.mean(correct[present] / totals[present]))
    # Of several classes, a few mistakes in each are counted only in all.
    whole = [one for one in tallies if one.is_merged and not one.withheld]
    balanced -= sum(int(one.by_class[:, 1].sum()) - one.correct for one in whole) / totals.sum()
    more_right, more_wrong = _unsure(tallies)[:-1][present].T
    rows, right = totals[present], correct[present]
    shortfalls = np.where(more_wrong > rows - right, np.minimum(more_wrong / rows, 1), 0)
    excesses = np.where(more_right > right, np.minimum(more_right / rows, 1), 0)
    if balanced == 1 or shortfalls.max() >= max(_NOTABLE_SHARE, excesses.max()):
        return clinical.over(max(balanced - shortfalls.mean(), 0)) if shortfalls.any() else Estimate(1.0)
    if excesses.max() >= _NOTABLE_SHARE:
        return clinical.under(min(balanced + excesses.mean(), 1))
    return Estimate(float(balanced))


def _of_losses(tallies: Sequence[Tally], effect: float) -> dict[str, Estimate]:
    """Over the rows whose losses were told. If there are none, it gives bounds."""
    losses = [one.log_loss for one in tallies if one.log_loss is not None]
    if not losses:
        return {"log_loss": Estimate()}
    withheld_rows, max_log_loss, max_brier = np.sum([one.withheld_losses for one in tallies], axis=0).tolist()
    rows = round(sum(one.rows for one in tallies) - withheld_rows)
    if not rows:
        return {
            "log_loss": clinical.under(max_log_loss / withheld_rows),
            "brier": clinical.under(max_brier / withheld_rows),
        }
    total, squares = np.sum([one.brier for one in tallies if one.brier], axis=0)
    return {"log_loss": Estimate(sum(losses) / rows), "brier": clinical.mean_of(total, squares, rows, effect)}


def widest_effect(tallies: Sequence[Tally]) -> float:
    rows = sum(one.rows for one in tallies)
    return sum(one.rows * max(one.design_effect, one.outcome_effect) for one in tallies) / rows


def _of_ranks(by_class: dict[int, Ranked], tallies: Sequence[Tally], event: int, effect: float) -> dict[str, Estimate]:
    if not by_class:
        return {"auc": Estimate()}
    classes = len(tallies[0].by_class)
    lost = sum((one.lost for one in tallies if one.lost is not None), np.zeros((classes, 3)))
    areas, variances, precisions = [], [], []
    for scored, bins in by_class.items():
        members = bins.cases.sum() if event else bins.controls.sum()
        lost_area, lost_variance, lost_precision = lost[scored] / [members, members**2, members]
        area, variance = ranking.auc(bins)
        areas.append(area + lost_area)
        variances.append(None if variance is None else variance + lost_variance)
        precisions.append(ranking.average_precision(bins) + (lost_precision if event else 0))
    variance = variances[0] * effect if classes == 2 and variances[0] else None
    return {
        "auc": clinical.normal(float(np.clip(np.mean(areas), 0, 1)), variance, 0, 1),
        "average_precision": Estimate(float(np.clip(np.mean(precisions), 0, 1))),
    }


def _of_the_event(
    tallies: Sequence[Tally], risks: Ranked | None, threshold: float | None, event: int, effect: float
) -> dict[str, Estimate]:
    """Over the sites that told both classes."""
    told = [one for one in tallies if not one.withheld]
    confusion = sum((one.confusion for one in told), np.zeros((2, 2), int))[:: 2 * event - 1, :: 2 * event - 1]
    figures = clinical.at_threshold(confusion, threshold, effect, _unsure(tallies)[:2][:: 2 * event - 1])
    if risks and (rows := confusion.sum()):
        expected = sum(one.expected or 0 for one in told)
        figures["observed_over_expected"] = clinical.observed_over_expected(
            confusion[1].sum(), expected if event else rows - expected, rows, effect
        )
    return figures


def _confusion(tallies: Sequence[Tally], merged: bool) -> list[list[int | None]]:
    """With two classes, over the sites that told both. With more, a cell that any site withheld is None.

    So is an empty cell of merged scores, since it may hold a few rows.
    """
    told = [one.confusion for one in tallies if len(one.confusion) > 2 or not one.withheld] or [tallies[0].confusion]
    total = np.sum(told, axis=0)
    unknown = (np.array(told) == WITHHELD).any(axis=0)
    if merged:
        unknown |= total == 0
    return np.where(unknown, np.array(None), total).tolist()


def _precisions(bins: Ranked) -> np.ndarray:
    recall, precision = ranking.precision_recall(bins)
    return precision[np.searchsorted(recall, _RECALLS - 1e-12)]


def _mean_curve(grid: np.ndarray, heights: list[np.ndarray]) -> list[list[float]]:
    return np.column_stack([grid, np.mean(heights, axis=0)]).round(4).tolist()


def areas_of(one: Tally) -> dict[int, tuple[float, float]]:
    """By scored class: the pairs of a case and a control that are in the right order, and all such pairs."""
    areas = {}
    for scored, bins in ranking.ranked([ranking.spread_out(one)]).items():
        if bins.pairs:
            lost_pairs = 0 if one.lost is None else one.lost[scored, 0] * bins.controls.sum()
            areas[scored] = bins.pairs * ranking.auc(bins)[0] + lost_pairs, bins.pairs
    return areas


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
    balanced = _share_in_words(scores, "balanced_accuracy")
    if weighted:
        gain = (scores.balanced_accuracy or 0) - (scores.baseline_balanced_accuracy or 0)
        told = f"the model is hardly better than chance: its balanced accuracy is {balanced}."
        return [f"On {where}, {told}"] if gain < _LEAST_BALANCED_GAIN else []
    accuracy, baseline = (scores.unwithheld or scores).accuracy, scores.baseline_accuracy or 0
    accuracy_in_words = f"{accuracy:.1%}" if scores.unwithheld else _share_in_words(scores, "accuracy")
    if scores.unwithheld:
        where += " whose classes were not withheld"
    how = "no better" if accuracy <= baseline else "hardly better, if at all,"
    told = (
        f"On {where}, the model is {how} than always guessing the commonest class: its accuracy is "
        f"{accuracy_in_words} against {baseline:.1%}, and its balanced accuracy {balanced}."
    )
    if scores.auc is not None and scores.auc >= _USEFUL_AUC:
        told += f" Its scores do rank the rows (AUC {scores.auc:.2f}), so fit it with ⟦probability=True⟧ for risks"
        told += ", or with a ⟦threshold⟧." if len(scores.confusion) == 2 else "."
    return [told]


def _share_in_words(scores: Scores, name: str) -> str:
    share, bound = f"{getattr(scores, name):.1%}", scores.figures[name].bound
    return f"{bound} {share}" if bound else share


def _probability_warnings(scores: Scores, where: str, weighted: bool) -> list[str]:
    """Guessing gives every row the classes' overall shares. That has an AUC of one half, and a known Brier score."""
    auc, low, _ = scores.figures["auc"]
    if auc is not None and auc < _USEFUL_AUC and (low is None or low <= 0.5):
        return [f"On {where}, the model ranks the rows hardly better than chance, if at all: its AUC is {auc:.3f}."]
    least_brier = scores.figures["brier"].low
    if weighted or scores.partly_withheld or least_brier is None:
        return []
    shares = np.array([sum(count or 0 for count in line) for line in scores.confusion]) / scores.rows
    guess = (1 - shares @ shares) / (2 if len(shares) == 2 else 1)
    if least_brier <= guess:
        return []
    return [
        f"On {where}, the model's probabilities are worse than always guessing the classes' shares: its Brier score "
        f"is {scores.of('brier'):.4f} against {guess:.4f}."
    ]


def _calibration(by_class: list[Ranked], merged: bool) -> list[CalibrationBin]:
    members, others, score, _, _ = np.hstack(by_class)
    place = np.searchsorted(np.linspace(0, 1, _CALIBRATION_BINS + 1)[1:-1], score)
    sums = np.column_stack([np.bincount(place, weight) for weight in (members, others, (members + others) * score)])
    sums = sums[sums[:, :2].any(axis=1)]
    return [
        CalibrationBin(expected / (cases + controls), cases / (cases + controls), int(cases + controls))
        for cases, controls, expected in (clinical.with_both_classes(sums) if merged else sums).tolist()
    ]
