"""Scores are merged before any curve or table is drawn from them. A site merges its own, or the coordinator a total.

The scores of a class are ranked, and may be cut only at *steps*: counts of rows that have enough patients between each
two (`steps.py`). To merge is to give all rows between two steps their mean score, and to move each count to a step. A
`Tally` holds a classifier's counts of rows, and a `Behind` the patients behind each of those counts. For a class's
score, the cases are the rows of that class, and the controls are all others.
"""

import math
from dataclasses import replace

import numpy as np

from dsml_flower.disclosure.dominance import NO_DOMINANT_PATIENT
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Rule
from dsml_flower.disclosure.small_counts import hidden_counts
from dsml_flower.disclosure.steps import ROUNDING_NOISE, even_steps, nearest_step, steps_of
from dsml_flower.models.probabilities import expit, logit
from dsml_flower.models.tally import WITHHELD, Behind, BrierSums, Tally, WithheldLosses

MAX_LOG_ODDS = math.log(1e6)  # no row adds more to a log loss
_MAX_BRIER = 2.0  # the most that a row adds to a Brier score. Of two classes only one is counted, so it is 1
_BIN_COLUMNS = 4  # of `Tally.bins`: the scored class, the cases, the mean score and the rows
_MAX_BINS = 200  # for the cases, and as many for the controls
# The roundest thresholds come first, since most studies have one of those, and its counts are then exact.
_PERCENTS = dict.fromkeys(percent for step in (50, 10, 5, 1) for percent in range(step, 100, step))
_ROUND_RISKS = np.array(list(_PERCENTS)) / 100
_MIN_DOUBT = 0.25  # with less in all rows, the probabilities are all but 0 or 1; see `_losses_show_few`


class MergedScores(Rule):
    setting = "min-group-rows"
    promise = (
        "Every cell of a confusion table, and every step of a curve, holds at least this many patients of a class or "
        "none, at whatever threshold."
    )

    def applies(self, policy: Policy) -> bool:
        return policy.min_group_rows > 1

    def max_log_odds(self, policy: Policy) -> float:
        """Return the most that one row may add to a log loss."""
        return MAX_LOG_ODDS if self.applies(policy) else math.inf

    def merged(self, tally: Tally, behind: Behind, policy: Policy, round_thresholds: bool = True) -> Tally:
        """Return the tally as it may be told. `behind` has the patients behind each of its figures.

        Without `round_thresholds`, the counts are rounded even at a threshold where they could be exact.
        """
        if not self.applies(policy):
            return tally
        min_patients = policy.min_group_rows
        has_probabilities = tally.log_loss is not None
        # A score that is no probability has one usual threshold, which is 0.
        thresholds = _ROUND_RISKS if has_probabilities else np.zeros(1)
        hidden = self.hidden_classes(behind.classes, policy)

        merged = _with_counts_merged(tally, behind, hidden, thresholds if round_thresholds else [], min_patients)
        if has_probabilities and _losses_show_few(tally, merged, behind):
            merged = _with_losses_bounded(merged, min_patients)
            merged = _with_expected_events_rounded(merged, min_patients)
        if hidden:
            merged = _with_classes_withheld(merged, hidden)
        return merged

    def blank(self, merged: Tally, policy: Policy) -> Tally:
        """Return the tally of a model that picks a patient out. Only the accuracy is left, rounded."""
        # The last line is for all classes together, whose right and wrong rows may each be off by a step.
        uncounted_bounds = np.zeros((len(merged.by_class) + 1, 2), np.int64)
        uncounted_bounds[-1] = policy.min_group_rows
        blank = replace(
            merged,
            correct=nearest_step(merged.correct, even_steps(merged.rows, policy.min_group_rows)),
            by_class=np.full_like(merged.by_class, WITHHELD),
            confusion=np.full_like(merged.confusion, WITHHELD),
            bins=np.empty((0, _BIN_COLUMNS)),
            expected=None,
            unsure=uncounted_bounds,
            design_effect=1.0,
        )
        if merged.log_loss is None:
            return blank
        worst_case = WithheldLosses(
            n_rows=merged.rows, max_log_loss=MAX_LOG_ODDS * merged.rows, max_brier=_MAX_BRIER * merged.rows
        )
        return replace(blank, log_loss=0.0, brier=BrierSums(0.0, 0.0), withheld_losses=worst_case)

    def behind_merged(self, merged: Tally, exact: Behind) -> Behind:
        """Return the counts of patients that a site adds to a total beside its merged tally.

        The `exact` counts would undo the merging. So each is estimated as the merged count of rows times the site's
        patients per row, and that ratio is all that the estimates add to the tally.
        """
        patients_per_row = exact.classes.sum() / merged.rows
        rows_of_unknown_classes = 0
        by_class = np.append(np.maximum(merged.class_rows, 0), rows_of_unknown_classes)  # A withheld count becomes 0.
        cases = merged.bin_cases
        sizes = merged.bin_rows
        return Behind(
            classes=patients_per_row * by_class,
            confusion=patients_per_row * np.maximum(merged.confusion, 0),
            bins=patients_per_row * np.column_stack([sizes - cases, cases]),
            brier_squares=0.0,
        )

    def hidden_classes(self, patients_by_class: np.ndarray, policy: Policy) -> list[int]:
        """Return the classes whose counts are hidden. The last count is of classes that the study does not know."""
        counts = dict(enumerate(np.rint(patients_by_class).astype(int).tolist()))
        return sorted(hidden_counts(counts, policy.min_group_rows) - {len(counts) - 1})

    def rounded_comparison(self, discordant: np.ndarray, merged: Tally, behind: Behind, policy: Policy) -> np.ndarray:
        """Return the discordant counts of McNemar's test, each moved to the nearest step.

        `discordant` has a line for each class, and a last one for all. Each holds the rows that only the shared model
        gets right, and those that only the site's own model does. The first are some of the shared model's right rows
        and the second some of its wrong ones, so each is rounded within that count.
        """
        if not self.applies(policy):
            return discordant
        step_size = _rows_of(policy.min_group_rows, merged, behind)
        rounded = np.full_like(discordant, WITHHELD)
        for line, (n_rows, n_right) in enumerate([*merged.by_class.tolist(), (merged.rows, merged.correct)]):
            if n_rows == WITHHELD:
                continue
            only_shared, only_own = discordant[line]
            rounded[line, 0] = nearest_step(only_shared, even_steps(n_right, step_size))
            rounded[line, 1] = nearest_step(only_own, even_steps(n_rows - n_right, step_size))
        return rounded


MERGED_SCORES = MergedScores()


def _with_counts_merged(
    tally: Tally, behind: Behind, hidden: list[int], thresholds: np.ndarray | list[float], min_patients: int
) -> Tally:
    """Return the tally with its bins, its confusion table and its counts of right rows in whole steps."""
    bins, steps = _merged_bins(tally, behind, hidden, thresholds, min_patients)
    step_size = _rows_of(min_patients, tally, behind)
    if len(tally.by_class) > 2:
        confusion = _without_small_cells(tally, behind, min_patients)
    else:
        confusion = _at_nearest_steps(tally, steps, step_size)
    merged = replace(
        tally,
        bins=bins,
        exact=False,  # A bin holds several scores,
        edges=None,  # and does not lie between the edges that the coordinator chose.
        confusion=confusion,
        by_class=np.column_stack([tally.class_rows, confusion.diagonal()]),
        correct=_correct_in_all(tally, confusion, step_size, bool(hidden)),
    )
    return replace(merged, unsure=_bounds_on_uncounted_rows(merged, tally, step_size, hidden))


def _with_classes_withheld(merged: Tally, hidden: list[int]) -> Tally:
    """Return the tally without these classes' counts, and without the expected number of events."""
    by_class = merged.by_class.copy()
    by_class[hidden] = WITHHELD
    confusion = merged.confusion.copy()
    confusion[hidden] = WITHHELD
    return replace(merged, by_class=by_class, confusion=confusion, expected=None)


def _rows_of(patients: int, tally: Tally, behind: Behind) -> int:
    """Return how many rows so many patients have on average, rounded up."""
    rows = np.maximum(tally.class_rows, 0).sum() or tally.rows
    return patients * max(math.ceil(rows / max(behind.classes.sum(), 1) - ROUNDING_NOISE), 1)


def _merged_bins(
    tally: Tally, behind: Behind, hidden: list[int], thresholds: np.ndarray | list[float], min_patients: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the merged bins, and the steps at which each class's controls and cases were cut.

    Cases and controls are merged apart, or a bin could hold one case.

    A step is put at each of the `thresholds` if enough patients lie on both sides, so that the counts there are exact.
    """
    bins = [np.empty((0, _BIN_COLUMNS))]
    all_steps = []
    for scored_class in np.unique(tally.bin_classes).astype(int).tolist():
        if scored_class in hidden:
            continue
        chosen = tally.bin_classes == scored_class
        _, cases, scores, sizes = tally.bins[chosen].T
        threshold_bins = np.searchsorted(scores, thresholds).tolist()
        sides = [(sizes - cases, behind.bin_controls[chosen]), (cases, behind.bin_cases[chosen])]
        for is_case, (rows, patients) in enumerate(sides):
            steps = steps_of(rows, patients, threshold_bins, min_patients)
            all_steps.append(steps)
            if patients.sum() < min_patients - ROUNDING_NOISE:
                continue
            rows_below_thresholds = np.append(0, rows.cumsum())[threshold_bins]
            ends = _thinned(steps, rows_below_thresholds)
            means, counts = _means_between(ends, rows, scores, tally.log_loss is not None)
            case_counts = counts if is_case else np.zeros_like(counts)
            bins.append(np.column_stack([np.full(len(means), scored_class), case_counts, means, counts]))
    return np.vstack(bins), all_steps


def _thinned(steps: np.ndarray, rows_below_thresholds: np.ndarray) -> np.ndarray:
    """Return about `_MAX_BINS` of the steps, evenly spread, and those at a threshold. No curve needs more."""
    firsts = np.unique(steps * _MAX_BINS // steps[-1], return_index=True)[1]
    return np.union1d(steps[firsts], np.intersect1d(steps, np.rint(rows_below_thresholds)))


def _means_between(
    ends: np.ndarray, rows: np.ndarray, scores: np.ndarray, has_probabilities: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean score and the number of rows between neighbouring `ends`, with equal means joined.

    The mean is taken of the logit or the arcsinh, so that no extreme score outweighs the others.
    """
    scores = scores[rows > 0]
    rows = rows[rows > 0]
    transformed = logit(scores) if has_probabilities else np.arcsinh(scores)
    rows_below = np.append(0, rows.cumsum())
    sums_below = np.interp(ends, rows_below, np.append(0, (rows * transformed).cumsum()))
    means = np.diff(sums_below) / np.diff(ends)
    lowest = scores[np.searchsorted(rows_below, ends[:-1], "right") - 1]
    highest = scores[np.searchsorted(rows_below, ends[1:], "left") - 1]
    # Equal scores stay equal, whatever the rounding.
    means = np.clip(expit(means) if has_probabilities else np.sinh(means), lowest, highest)
    distinct, bin_of = np.unique(means, return_inverse=True)
    return distinct, np.bincount(bin_of, np.diff(ends))


def _at_nearest_steps(tally: Tally, steps: list[np.ndarray], step_size: int) -> np.ndarray:
    """Return the confusion table of two classes, with each class cut at the step nearest to the threshold.

    `steps` has those of the controls and those of the cases. Where they do not cover a class, even steps are used.
    """
    confusion = np.zeros((2, 2), np.int64)
    for observed, (below, above) in enumerate(tally.confusion.tolist()):
        rows = below + above
        has_steps = bool(steps) and steps[observed][-1] == rows
        below = nearest_step(below, steps[observed] if has_steps else even_steps(rows, step_size))
        confusion[observed] = below, rows - below
    return confusion


def _without_small_cells(tally: Tally, behind: Behind, min_patients: int) -> np.ndarray:
    """Return the confusion table of more than two classes, with each small cell shown as empty.

    If a line's small cells are few even together, its total would give them away, so they are added to a large cell.
    """
    enough = min_patients - ROUNDING_NOISE
    is_small = behind.confusion < enough
    confusion = np.where(is_small, 0, tally.confusion)
    for observed, small in enumerate(is_small):
        if behind.confusion[observed, small].sum() < enough and not small.all():
            receiver = confusion[observed].argmax() if small[observed] else observed
            confusion[observed, receiver] += tally.confusion[observed, small].sum()
    return confusion


def _correct_in_all(tally: Tally, confusion: np.ndarray, step_size: int, hides_classes: bool) -> int:
    """Return the count of correct rows that may be told beside this merged confusion table."""
    if hides_classes:
        # The exact count, less the shown classes' correct rows, would give those of the hidden classes.
        return nearest_step(tally.correct, even_steps(tally.rows, step_size))
    # The exact count, less the table's diagonal, would give the rows that merging has moved.
    gained = int(confusion.trace() - tally.confusion.trace())
    if len(confusion) > 2 and abs(gained) >= step_size:
        return tally.correct  # Over many classes those rows make a whole step, so their number may be known.
    return tally.correct + gained


def _bounds_on_uncounted_rows(merged: Tally, exact: Tally, step_size: int, hidden: list[int]) -> np.ndarray:
    """Return how many right rows, and how many wrong ones, a merged count of 0 may stand for.

    There is a line for each class, and a last one for all. A report then says "over 97.5%" in place of 100%.
    """

    def right_and_wrong(tally: Tally) -> np.ndarray:
        rows, correct = np.vstack([tally.by_class, [tally.rows, tally.correct]]).T
        return np.column_stack([correct, rows - correct])

    shown = right_and_wrong(merged)
    true = right_and_wrong(exact)
    is_empty = (shown == 0) & shown.any(axis=1, keepdims=True)
    is_empty[hidden] = False
    # Several small cells can add up to more than a step. Doubling keeps the bound true, and tells the count only
    # roughly.
    bound = step_size
    while bound <= true[:-1][is_empty[:-1]].max(initial=0):
        bound *= 2
    bounds = np.where(is_empty, bound, 0)
    if len(merged.by_class) == 2 and not hidden:
        # The overall count lacks both classes' uncounted rows. One class's bound does for both, if they stay below it.
        one_bound_holds = (true[-1] - shown[-1]) < bound
        bounds[-1] = np.where(one_bound_holds, bounds[:-1].max(axis=0), bounds[:-1].sum(axis=0))
    # A total may hold sites that have merged their own scores, and their bounds add to these.
    return bounds if exact.unsure is None else bounds + exact.unsure


def _losses_show_few(exact: Tally, merged: Tally, behind: Behind) -> bool:
    """Return whether the summed losses would count the mistakes that merging hides, or rest on one patient.

    A row's squared error e lies between 0 and the worst, w. The sum of e * (1 - e / w) is near 0 only if every e is
    near 0 or near w. The Brier score is then w times the number of mistakes.
    """
    assert exact.brier is not None
    brier, squares = exact.brier
    doubt = brier - squares / _worst_squared_error(exact)
    counts_mistakes = doubt < _MIN_DOUBT
    hides_mistakes = not merged.confusion.all() or (merged.confusion != exact.confusion).any()
    return bool(counts_mistakes and hides_mistakes) or NO_DOMINANT_PATIENT.rests_on_one(brier, behind.brier_squares)


def _worst_squared_error(tally: Tally) -> float:
    return 1.0 if len(tally.by_class) == 2 else _MAX_BRIER


def _with_losses_bounded(merged: Tally, min_patients: int) -> Tally:
    """Return the tally with its summed losses set to 0, and an upper bound on each in `withheld_losses`.

    A bound is the loss rounded up to a multiple of the most that `min_patients` rows could add to it.
    """
    assert merged.log_loss is not None and merged.brier is not None

    def rounded_up(total: float, unit: float) -> float:
        return (total // unit + 1) * unit

    _, max_log_loss, max_brier = merged.withheld_losses  # those that sites have withheld from a total
    max_log_loss += rounded_up(merged.log_loss, min_patients * MAX_LOG_ODDS)
    max_brier += rounded_up(merged.brier.total, min_patients * _worst_squared_error(merged))
    bounds = WithheldLosses(n_rows=merged.rows, max_log_loss=max_log_loss, max_brier=max_brier)
    return replace(merged, log_loss=0.0, brier=BrierSums(0.0, 0.0), withheld_losses=bounds)


def _with_expected_events_rounded(merged: Tally, min_patients: int) -> Tally:
    """Return the tally with its expected events a multiple of `min_patients` away from the observed ones.

    Where the probabilities are all but 0 or 1, the exact difference is the false positives less the false negatives.
    """
    if merged.expected is None:
        return merged
    observed = int(merged.class_rows[1])
    excess = min_patients * round((merged.expected - observed) / min_patients)
    return replace(merged, expected=float(observed + excess))
