"""The bins in which a masked study adds up the sites' scores, and the total as if one site had counted it.

A *tally* is the counts and sums from which a classifier's measures follow. Under a policy, a site may *merge* its
scores so that no bin shows a few patients; the tally then also bounds what that has hidden.
"""

import numpy as np

from dsml_flower.evaluation.clinical import THRESHOLDS
from dsml_flower.models.probabilities import expit, logit
from dsml_flower.models.tally import WITHHELD, Behind, BrierSums, Comparison, Tally, WithheldLosses, scored_classes
from dsml_flower.protocol.score_messages import ScoreTotals

_BINS = 1024
_COARSE_BINS = 128  # under a policy, unless they turn out too crowded
# Bins are laid out on a scale where scores lie about evenly: the log odds of a probability, or 4 asinh(margin).
_MARGIN_STRETCH = 4
_FIRST_REACH = 16.0  # The first bins lie within this of 0 on that scale.
_OUTER_REACH = 64.0  # The two outer bins are taken to end here, if they must be divided.


def _to_even_scale(scores: np.ndarray, probabilities: bool) -> np.ndarray:
    return logit(scores) if probabilities else _MARGIN_STRETCH * np.arcsinh(scores)


def _from_even_scale(positions: np.ndarray, probabilities: bool) -> np.ndarray:
    return expit(positions) if probabilities else np.sinh(positions / _MARGIN_STRETCH)


def _edges_at(positions: np.ndarray, probabilities: bool) -> np.ndarray:
    """Return edges at these positions on the even scale, and at the decision curve's thresholds or a margin of 0."""
    thresholds = THRESHOLDS if probabilities else 0
    return np.unique(np.append(_from_even_scale(positions, probabilities), thresholds))


def first_edges(probabilities: bool, coarse: bool) -> np.ndarray:
    """Return the edges to begin with, before anything is known of the scores."""
    n_bins = _COARSE_BINS if coarse else _BINS
    return _edges_at(np.linspace(-_FIRST_REACH, _FIRST_REACH, n_bins + 1), probabilities)


def refined_edges(edges: np.ndarray, total: ScoreTotals, probabilities: bool) -> np.ndarray:
    """Return the edges of about as many bins, with each old one cut up by its share of the cases and the controls."""
    case_shares = _shares_of_bins(total.bin_cases)
    control_shares = _shares_of_bins(total.bin_rows - total.bin_cases)
    shares = (case_shares + control_shares).mean(axis=0) / 2
    bounds = np.concatenate([[-_OUTER_REACH], _to_even_scale(edges, probabilities), [_OUTER_REACH]])
    positions = []
    for old_bin in np.flatnonzero(shares):
        n_edges = int(_BINS * shares[old_bin]) + 2  # The old bin's own two edges always stay.
        positions.append(np.linspace(bounds[old_bin], bounds[old_bin + 1], n_edges))
    return _edges_at(np.concatenate(positions), probabilities)


def _shares_of_bins(counts: np.ndarray) -> np.ndarray:
    return counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)


def tally_of(total: ScoreTotals, edges: np.ndarray, probabilities: bool) -> Tally:
    """Return the total as a tally, in which each bin that has rows stands at its middle score."""
    n_rows = int(total.scored_rows.item())
    n_classes = len(total.class_rows)
    occupied = np.nonzero(total.bin_rows)
    class_indices, bin_indices = occupied
    lowest = np.append(-np.inf, edges)[bin_indices]
    highest = np.nextafter(np.append(edges, np.inf), -np.inf)[bin_indices]
    scores = np.clip(_middle_scores(edges, probabilities)[bin_indices], lowest, highest)
    bin_classes = class_indices + scored_classes(n_classes).start  # Of two classes, only the second has bins.

    # If sites merged their scores: bounds on the rows that they hid, and what the ranking measures have lost.
    unsure = None
    lost = None
    if total.merging_sites.item():
        unsure = np.column_stack([total.unsure_right, total.unsure_wrong]).astype(int)
        lost = np.column_stack([total.lost_area, total.lost_variance, total.lost_precision])
    return Tally(
        rows=n_rows,
        correct=int(total.correct.item()),
        log_loss=total.log_loss.item() if probabilities else None,
        by_class=np.column_stack([total.class_rows, total.class_correct]).astype(int),
        bins=np.column_stack([bin_classes, total.bin_cases[occupied], scores, total.bin_rows[occupied]]),
        confusion=total.confusion.astype(int),
        brier=BrierSums(total.brier.item(), total.brier_squares.item()) if probabilities else None,
        expected=total.expected.item() if probabilities and n_classes == 2 else None,
        design_effect=max(total.rows_times_design_effect.item() / n_rows, 1),
        outcome_effect=max(total.rows_times_outcome_effect.item() / n_rows, 1),
        edges=np.column_stack([lowest, highest]),
        unsure=unsure,
        lost=lost,
        withheld_losses=WithheldLosses(
            total.withheld_rows.item(),
            total.max_withheld_log_loss.item(),
            total.max_withheld_brier.item(),
        ),
    )


def _middle_scores(edges: np.ndarray, probabilities: bool) -> np.ndarray:
    """Return each bin's middle on the even scale. The two outer bins stand one unit beyond their edge."""
    positions = _to_even_scale(edges, probabilities)
    middles = np.concatenate([[positions[0] - 1], (positions[1:] + positions[:-1]) / 2, [positions[-1] + 1]])
    return _from_even_scale(middles, probabilities)


def behind_of(total: ScoreTotals) -> Behind:
    """Return the patients behind the figures of `tally_of`."""
    occupied = np.nonzero(total.bin_rows)
    return Behind(
        classes=total.class_patients,
        confusion=total.confusion_patients,
        bins=np.column_stack([total.bin_control_patients[occupied], total.bin_case_patients[occupied]]),
        brier_squares=total.brier_squares_by_patient.item(),
    )


def withheld_classes_of(total: ScoreTotals) -> Tally:
    """Return a tally of no rows, which marks the classes that some site withheld."""
    marks = np.where(total.withholding_sites > 0, WITHHELD, 0)[:, None]
    return Tally(
        rows=0,
        correct=0,
        log_loss=None,
        by_class=np.tile(marks, 2),
        bins=np.empty((0, 4)),
        confusion=np.tile(marks, len(marks)),
    )


def comparison_of(total: ScoreTotals) -> Comparison:
    """Return the comparison with the sites' own models. It has Brier scores only if every site gave its part."""
    # As in McNemar's test, these count the rows that only one of the two models got right: by class, then in all.
    only_shared = np.append(total.class_only_shared, total.only_shared)
    only_own = np.append(total.class_only_own, total.only_own)
    only_right = np.column_stack([only_shared, only_own]).astype(int)
    if round(total.brier_difference_rows.item()) != total.scored_rows.item():
        return Comparison(only_right)
    return Comparison(only_right, total.brier_difference.item(), total.brier_difference_variance.item())


def auc_within_sites(total: ScoreTotals) -> float | None:
    """Return the AUC over pairs of rows at the same site, as a mean over the classes that have any."""
    has_pairs = total.pairs != 0
    if not has_pairs.any():
        return None
    return float(np.mean(total.concordant_pairs[has_pairs] / total.pairs[has_pairs]))
