"""The measures of a model of classes, from tallies. A measure that is undefined is None.

A *tally* has one site's counts and binned scores, or a masked total's. Under a policy, a site's scores are *merged*:
pooled into bins of several patients, with small counts rounded or withheld. *Unsure* rows are those that a count
rounded to 0 may hide. `effect` is a design effect: the factor by which a patient's several rows raise a variance.
"""

import math
from collections.abc import Sequence

import numpy as np

from dsml_flower.evaluation import clinical, ranking
from dsml_flower.evaluation.ranking import Ranked
from dsml_flower.models.tally import WITHHELD, Tally
from dsml_flower.report.scores import CalibrationBin, Estimate, Measured, Scores, Unwithheld
from dsml_flower.support.notices import Notice

MEASURES = (
    *("accuracy", "balanced_accuracy", "auc", "average_precision", "log_loss", "brier", "observed_over_expected"),
    *("calibration_slope", "sensitivity", "specificity", "positive_predictive_value", "negative_predictive_value"),
    *("net_benefit", "calibration_intercept"),
)
_ROC_GRID = np.linspace(0, 1, 101) ** 2  # the curve bends near the origin
_RECALLS = np.arange(1, 101) / 100
_NOTABLE_SHARE = 0.05  # of a class, for rows that are too few to count
_CALIBRATION_BINS = 10
RARE = 0.8  # with so many rows in one class, accuracy says little
# These two only decide when a model is warned of as no better than guessing. They are rules of thumb.
_MIN_BALANCED_GAIN = 0.03  # in balanced accuracy, over chance
_USEFUL_AUC = 0.6


def measures(
    tallies: Sequence[Tally], threshold: float | None = None, event: int = 1, unmerged: Sequence[Tally] = ()
) -> Scores:
    """Return every measure. With more than two classes, a ranking's is the mean of each class against the rest.

    event: which of two classes the probabilities and the measures at the `threshold` are of.
    unmerged: a total before its scores were merged. Only the AUC, the average precision and the slope come from it.
    """
    n_rows = sum(tally.rows for tally in tallies)
    n_correct = sum(tally.correct for tally in tallies)
    class_sizes, correct = sum(np.maximum(tally.by_class, 0) for tally in tallies).T  # type: ignore[union-attr]
    n_classes = len(class_sizes)
    n_present = np.count_nonzero(class_sizes)
    merged = any(tally.is_merged for tally in tallies)
    withheld = any(tally.withheld for tally in tallies)
    has_probabilities = any(tally.log_loss is not None for tally in tallies)
    # A guess gets a class that the model never met wrong too, so all rows count unless some are withheld.
    n_disclosed = int(class_sizes.sum()) if withheld else n_rows
    baseline = None
    unwithheld = None
    if class_sizes.any():
        baseline = float(class_sizes.max() / n_disclosed)
        if withheld:
            unwithheld = Unwithheld(n_disclosed, float(correct.sum() / n_disclosed))
    effect = sum(tally.rows * tally.design_effect for tally in tallies) / n_rows
    widest = widest_effect(tallies)

    by_class = list(_ranked_for(tallies, event).values())
    with_pairs = [bins for bins in by_class if bins.pairs]
    # Of two classes only one is scored, and its bins are risks if the scores are probabilities.
    risks = by_class[0] if has_probabilities and by_class and n_classes == 2 else None
    # The summary measures take the finest bins that there are, and the curves take those that may be shown.
    finest = unmerged if unmerged and with_pairs else tallies
    spread = _ranked_for(list(map(ranking.spread_out, finest)), event)
    finest_bins = {scored: bins for scored, bins in spread.items() if bins.pairs}

    figures = {
        "accuracy": clinical.rounded_share(n_correct, n_rows, widest, _unsure(tallies)[-1].tolist()),
        "balanced_accuracy": _balanced_accuracy(tallies, class_sizes, correct),
        **_of_ranks(finest_bins, finest, event, widest),
        **_of_losses(tallies, widest),
    }
    if n_classes == 2:
        figures |= _of_the_event(tallies, risks, threshold if has_probabilities else None, event, widest)
    if risks and finest_bins:
        figures["calibration_slope"] = clinical.slope_of(*clinical.calibration_line(finest_bins[1]), widest)
    accuracy = figures["accuracy"].value
    balanced = figures["balanced_accuracy"].value
    beats_baseline = None
    if balanced is not None:
        beats_baseline = _beats_guessing(class_sizes / effect, correct / effect, balanced - 1 / n_present)
    roc_heights = [np.interp(_ROC_GRID, *ranking.roc(bins)) for bins in with_pairs]
    return Scores(
        rows=n_rows,
        figures=dict.fromkeys(MEASURES, Estimate()) | figures,
        accuracy=n_correct / n_rows if accuracy is None else accuracy,
        baseline_accuracy=baseline,
        balanced_accuracy=balanced,
        baseline_balanced_accuracy=None if balanced is None else 1 / n_present,
        measure="balanced_accuracy" if balanced is not None and (baseline or 0) >= RARE else "accuracy",
        beats_baseline=beats_baseline,
        auc=figures["auc"].value,
        log_loss=figures["log_loss"].value,
        calibration=_calibration(by_class, merged) if has_probabilities and by_class else None,
        roc=[[0, 0], *_mean_curve(_ROC_GRID, roc_heights)] if with_pairs else None,
        partly_withheld=withheld,
        merged=merged,
        unwithheld=unwithheld,
        auc_within_sites=_auc_within_sites(tallies),
        average_precision_bounds=_average_precision_bounds(finest, event),
        confusion=_confusion(tallies, merged),
        precision_recall=_mean_curve(_RECALLS, list(map(_precisions, with_pairs))) if with_pairs else None,
        calibration_curve=risks and clinical.risk_groups(risks, widest, merged),
        decision_curve=risks and clinical.decision_curve(risks),
        threshold=threshold if n_classes == 2 else None,
    )


def _ranked_for(tallies: Sequence[Tally], event: int) -> dict[int, Ranked]:
    """Return the bins by class, turned round if the event is the first class."""
    return {scored: bins if event else bins.mirrored() for scored, bins in ranking.ranked(tallies).items()}


def _average_precision_bounds(tallies: Sequence[Tally], event: int) -> list[float] | None:
    """Return the bounds that binning leaves on the average precision, as means over the classes."""
    by_class = _ranked_for(tallies, event).values()
    bounds = [ranking.average_precision_bounds(bins) for bins in by_class if bins.pairs]
    return np.mean(bounds, axis=0).tolist() if bounds else None


def _unsure(tallies: Sequence[Tally]) -> np.ndarray:
    """Return the right and the wrong rows that were too few to count: for each class, and then for all."""
    nothing = np.zeros((len(tallies[0].by_class) + 1, 2))
    return sum((tally.unsure for tally in tallies if tally.unsure is not None), nothing)


def _balanced_accuracy(tallies: Sequence[Tally], totals: np.ndarray, correct: np.ndarray) -> Estimate:
    """Return the mean of the classes' recalls, or only a bound if uncounted rows could change it notably."""
    present = totals > 0
    if present.sum() < 2:
        return Estimate()
    class_sizes = totals[present]
    n_correct = correct[present]
    balanced = float(np.mean(n_correct / class_sizes))
    # With several classes, each one's few mistakes may be rounded to none while the count over all classes has them.
    complete = [tally for tally in tallies if tally.is_merged and not tally.withheld]
    unassigned_mistakes = sum(int(tally.class_correct.sum()) - tally.correct for tally in complete)
    balanced -= unassigned_mistakes / totals.sum()

    more_right, more_wrong = _unsure(tallies)[:-1][present].T
    # A class's recall may be too high if its uncounted mistakes could outnumber the counted ones, and too low if its
    # uncounted right rows could. These are the most by which it may be so.
    shortfalls = np.where(more_wrong > class_sizes - n_correct, np.minimum(more_wrong / class_sizes, 1), 0)
    excesses = np.where(more_right > n_correct, np.minimum(more_right / class_sizes, 1), 0)
    if balanced == 1 or shortfalls.max() >= max(_NOTABLE_SHARE, excesses.max()):
        return clinical.over(max(balanced - shortfalls.mean(), 0)) if shortfalls.any() else Estimate(1.0)
    if excesses.max() >= _NOTABLE_SHARE:
        return clinical.under(min(balanced + excesses.mean(), 1))
    return Estimate(float(balanced))


def _of_losses(tallies: Sequence[Tally], effect: float) -> dict[str, Estimate]:
    """Return the log loss and the Brier score of the rows whose losses were disclosed, or bounds if none were."""
    losses = [tally.log_loss for tally in tallies if tally.log_loss is not None]
    if not losses:
        return {"log_loss": Estimate()}
    withheld_rows, max_log_loss, max_brier = np.sum([tally.withheld_losses for tally in tallies], axis=0).tolist()
    n_rows = round(sum(tally.rows for tally in tallies) - withheld_rows)
    if not n_rows:
        return {
            "log_loss": clinical.under(max_log_loss / withheld_rows),
            "brier": clinical.under(max_brier / withheld_rows),
        }
    total, squares = np.sum([tally.brier for tally in tallies if tally.brier], axis=0)
    return {"log_loss": Estimate(sum(losses) / n_rows), "brier": clinical.mean_of(total, squares, n_rows, effect)}


def widest_effect(tallies: Sequence[Tally]) -> float:
    """Return the sites' mean design effect, taking at each the larger of its errors' and its outcomes'."""
    n_rows = sum(tally.rows for tally in tallies)
    return sum(tally.rows * max(tally.design_effect, tally.outcome_effect) for tally in tallies) / n_rows


def _of_ranks(by_class: dict[int, Ranked], tallies: Sequence[Tally], event: int, effect: float) -> dict[str, Estimate]:
    """Return the AUC and the average precision, with what the merging of scores took from them added back."""
    if not by_class:
        return {"auc": Estimate()}
    classes = len(tallies[0].by_class)
    lost = sum((tally.lost for tally in tallies if tally.lost is not None), np.zeros((classes, 3)))
    areas = []
    variances = []
    precisions = []
    for scored, bins in by_class.items():
        # What was lost is scaled by the rows of the scored class, which are the controls if the bins were mirrored.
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
    """Return the measures at the threshold, and calibration in the large, over the sites that told both classes."""
    disclosed = [tally for tally in tallies if not tally.withheld]
    confusion = sum((tally.confusion for tally in disclosed), np.zeros((2, 2), int))
    unsure = _unsure(tallies)[:2]
    if event == 0:  # The measures take the event to be the second class.
        confusion = confusion[::-1, ::-1]
        unsure = unsure[::-1]
    figures = clinical.at_threshold(confusion, threshold, effect, unsure)
    n_rows = confusion.sum()
    if risks and n_rows:
        expected = sum(tally.expected or 0 for tally in disclosed)
        if event == 0:
            expected = n_rows - expected
        n_events = confusion[1].sum()
        figures["observed_over_expected"] = clinical.observed_over_expected(n_events, expected, n_rows, effect)
        # The bins are those that may be shown, so the intercept tells nothing more of any patient.
        bins = _ranked_for(disclosed, event).get(1)
        if bins is not None:
            figures["calibration_intercept"] = clinical.calibration_intercept(bins, expected, effect)
    return figures


def _confusion(tallies: Sequence[Tally], merged: bool) -> list[list[int | None]]:
    """Return the summed confusion matrix. With two classes, it is over the sites that disclosed both.

    With more, a cell that any site withheld is None. So is an empty cell of merged scores, which may hold a few rows.
    """
    matrices = [tally.confusion for tally in tallies if len(tally.confusion) > 2 or not tally.withheld]
    if not matrices:
        matrices = [tallies[0].confusion]
    total = np.sum(matrices, axis=0)
    unknown = (np.array(matrices) == WITHHELD).any(axis=0)
    if merged:
        unknown |= total == 0
    return np.where(unknown, np.array(None), total).tolist()


def _precisions(bins: Ranked) -> np.ndarray:
    """Return the precision at each of `_RECALLS`."""
    recall, precision = ranking.precision_recall(bins)
    return precision[np.searchsorted(recall, _RECALLS - 1e-12)]


def _mean_curve(grid: np.ndarray, heights: list[np.ndarray]) -> list[list[float]]:
    """Return the points of the mean of the classes' curves, each of which is given as its heights on `grid`."""
    return np.column_stack([grid, np.mean(heights, axis=0)]).round(4).tolist()


def areas_of(tally: Tally) -> dict[int, tuple[float, float]]:
    """Return, by scored class, the case-control pairs that are in the right order, and all such pairs."""
    areas = {}
    for scored, bins in ranking.ranked([ranking.spread_out(tally)]).items():
        if bins.pairs:
            lost_pairs = tally.lost_area[scored] * bins.controls.sum()
            areas[scored] = bins.pairs * ranking.auc(bins)[0] + lost_pairs, bins.pairs
    return areas


def _auc_within_sites(tallies: Sequence[Tally]) -> float | None:
    """Return the AUC over pairs of rows at the same site, so that telling the sites apart earns nothing."""
    by_class: dict[int, np.ndarray] = {}
    for tally in tallies:
        for scored, pair_counts in areas_of(tally).items():
            by_class[scored] = by_class.get(scored, 0) + np.array(pair_counts)
    if not by_class:
        return None
    return float(np.mean([concordant / pairs for concordant, pairs in by_class.values()]))


def _beats_guessing(totals: np.ndarray, correct: np.ndarray, balanced_gain: float) -> bool:
    """Return whether the model beats always guessing the commonest class.

    It must do so by over one standard error of McNemar's test, and on more than a few rows of the rarer classes.
    """
    commonest = totals.argmax()
    gained = correct.sum() - correct[commonest]
    lost = totals[commonest] - correct[commonest]
    return bool(gained - lost > math.sqrt(gained + lost) and balanced_gain >= _MIN_BALANCED_GAIN)


def guessing_warnings(scores: Measured, where: str, weighted: bool = False) -> list[Notice]:
    """Warn if the model is hardly better than guessing.

    Class weights and thresholds give up accuracy on purpose, so a `weighted` model is judged by balanced accuracy.
    """
    if not isinstance(scores, Scores):
        return []
    if scores.leads_with_auc:
        return _probability_warnings(scores, where, weighted)
    if scores.beats_baseline is not False or scores.log_loss is not None:
        return []
    balanced = _share_in_words(scores, "balanced_accuracy")
    if weighted:
        gain = (scores.balanced_accuracy or 0) - (scores.baseline_balanced_accuracy or 0)
        warning = f"the model is hardly better than chance: its balanced accuracy is {balanced}."
        return [Notice.general(f"On {where}, {warning}")] if gain < _MIN_BALANCED_GAIN else []
    accuracy = (scores.unwithheld or scores).accuracy
    baseline = scores.baseline_accuracy or 0
    accuracy_in_words = f"{accuracy:.1%}" if scores.unwithheld else _share_in_words(scores, "accuracy")
    if scores.unwithheld:
        where += " whose classes were not withheld"
    how = "no better" if accuracy <= baseline else "hardly better, if at all,"
    warning = (
        f"On {where}, the model is {how} than always guessing the commonest class: its accuracy is "
        f"{accuracy_in_words} against {baseline:.1%}, and its balanced accuracy {balanced}."
    )
    if scores.auc is not None and scores.auc >= _USEFUL_AUC:
        warning += f" Its scores do rank the rows (AUC {scores.auc:.2f}), so fit it with ⟦probability=True⟧ for risks"
        warning += ", or with a ⟦threshold⟧." if len(scores.confusion) == 2 else "."
    return [Notice.general(warning)]


def _share_in_words(scores: Scores, name: str) -> str:
    """Return a measure as a percentage, with "over" or "under" before it if it is only a bound."""
    share = f"{getattr(scores, name):.1%}"
    bound = scores.figures[name].bound
    return f"{bound} {share}" if bound else share


def _probability_warnings(scores: Scores, where: str, weighted: bool) -> list[Notice]:
    """Warn if the AUC or the Brier score is hardly better than guessing.

    Guessing gives every row the classes' overall shares. That has an AUC of one half, and a known Brier score.
    """
    auc, low, _ = scores.figures["auc"]
    # Against the rest, a middle class has a low AUC even where the model ranks the ordered classes well.
    ranks_ordered_classes = (scores.figures.get("concordance", Estimate()).low or 0) > 0.5
    if auc is not None and auc < _USEFUL_AUC and (low is None or low <= 0.5) and not ranks_ordered_classes:
        return [
            Notice.general(
                f"On {where}, the model ranks the rows hardly better than chance, if at all: its AUC is {auc:.3f}."
            )
        ]
    least_brier = scores.figures["brier"].low
    if weighted or scores.partly_withheld or least_brier is None:
        return []
    shares = np.array([sum(count or 0 for count in line) for line in scores.confusion]) / scores.rows
    # The Brier score of two classes counts only one class's squared error, which is half the sum over both.
    guess = (1 - shares @ shares) / (2 if len(shares) == 2 else 1)
    if least_brier <= guess:
        return []
    return [
        Notice.general(
            f"On {where}, the model's probabilities are worse than always guessing the classes' shares: its Brier "
            f"score is {scores.of('brier'):.4f} against {guess:.4f}."
        )
    ]


def _calibration(by_class: list[Ranked], merged: bool) -> list[CalibrationBin]:
    """Return the predicted and the observed share in each tenth of the scale of probabilities that has rows."""
    members, others, scores, _, _ = np.hstack(by_class)
    tenths = np.searchsorted(np.linspace(0, 1, _CALIBRATION_BINS + 1)[1:-1], scores)
    expected_members = (members + others) * scores
    sums = np.column_stack([np.bincount(tenths, counts) for counts in (members, others, expected_members)])
    sums = sums[sums[:, :2].any(axis=1)]
    if merged:
        sums = clinical.with_both_classes(sums)
    return [
        CalibrationBin(expected / (cases + controls), cases / (cases + controls), int(cases + controls))
        for cases, controls, expected in sums.tolist()
    ]
