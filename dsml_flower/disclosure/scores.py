"""Scores are merged before any curve or table is drawn from them. A site merges its own, or the coordinator a total."""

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
_MAX_BINS = 200  # for the cases, and as many for the controls
# The roundest thresholds come first, since most studies have one of those, and its counts are then exact.
_PERCENTS = dict.fromkeys(percent for step in (50, 10, 5, 1) for percent in range(step, 100, step))
_ROUND_RISKS = np.array(list(_PERCENTS)) / 100
_MIN_DOUBT = 0.25  # in rows: with less, the probabilities are all but 0 or 1, and a summed loss counts the mistakes


class MergedScores(Rule):
    setting = "min-group-rows"
    promise = (
        "Every cell of a confusion table, and every step of a curve, holds at least this many patients of a class or "
        "none, at whatever threshold."
    )

    def applies(self, policy: Policy) -> bool:
        return policy.min_group_rows > 1

    def max_log_odds(self, policy: Policy) -> float:
        return MAX_LOG_ODDS if self.applies(policy) else math.inf

    def merged(self, tally: Tally, behind: Behind, policy: Policy, round_thresholds: bool = True) -> Tally:
        """Return the tally as it may be told. `behind` has the patients behind each of its figures.

        Without `round_thresholds`, the counts are rounded even at a threshold where they could be exact.
        """
        if not self.applies(policy):
            return tally
        min_patients = policy.min_group_rows
        has_probabilities = tally.log_loss is not None
        thresholds = _ROUND_RISKS if has_probabilities else np.zeros(1)
        hidden = self.hidden_classes(behind.classes, policy)
        bins, steps = _merged_bins(tally, behind, hidden, thresholds if round_thresholds else [], min_patients)

        step_size = _rows_of(min_patients, tally, behind)
        if len(tally.by_class) > 2:
            confusion = _without_small_cells(tally, behind, min_patients)
        else:
            confusion = _at_nearest_steps(tally, steps, step_size)
        correct = _correct_in_all(tally, confusion, step_size, bool(hidden))
        by_class = np.column_stack([tally.class_rows, confusion.diagonal()])
        merged = replace(tally, bins=bins, confusion=confusion, by_class=by_class, correct=correct)
        merged = replace(merged, unsure=_unsure(merged, tally, step_size, hidden), exact=False, edges=None)

        if has_probabilities and _losses_show_few(tally, merged, behind):
            merged = _with_losses_bounded(merged, min_patients)
        if hidden:
            by_class[hidden] = WITHHELD
            confusion[hidden] = WITHHELD
            merged = replace(merged, expected=None)
        return merged

    def blank(self, merged: Tally, policy: Policy) -> Tally:
        """Return the tally of a model that picks a patient out. Only the accuracy is left, rounded."""
        unsure = np.zeros((len(merged.by_class) + 1, 2), np.int64)
        unsure[-1] = policy.min_group_rows
        blank = replace(
            merged,
            correct=nearest_step(merged.correct, even_steps(merged.rows, policy.min_group_rows)),
            by_class=np.full_like(merged.by_class, WITHHELD),
            confusion=np.full_like(merged.confusion, WITHHELD),
            bins=np.empty((0, 4)),
            expected=None,
            unsure=unsure,
            design_effect=1.0,
        )
        if merged.log_loss is None:
            return blank
        worst_case = WithheldLosses(merged.rows, MAX_LOG_ODDS * merged.rows, 2.0 * merged.rows)
        return replace(blank, log_loss=0.0, brier=BrierSums(0.0, 0.0), withheld_losses=worst_case)

    def behind_merged(self, merged: Tally, exact: Behind) -> Behind:
        """Return the patients behind merged scores that a site adds to a total.

        It tells only how many rows a patient has on average.
        """
        patients_per_row = exact.classes.sum() / merged.rows
        by_class = np.append(np.maximum(merged.class_rows, 0), 0)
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

    def rounded_comparison(self, only: np.ndarray, merged: Tally, behind: Behind, policy: Policy) -> np.ndarray:
        """Round the rows that only the shared model gets right, and only a site's own: by class, then in all."""
        if not self.applies(policy):
            return only
        size = _rows_of(policy.min_group_rows, merged, behind)
        rounded = np.full_like(only, WITHHELD)
        for line, (rows, correct) in enumerate([*merged.by_class.tolist(), (merged.rows, merged.correct)]):
            if rows != WITHHELD:
                rounded[line, 0] = nearest_step(only[line, 0], even_steps(correct, size))
                rounded[line, 1] = nearest_step(only[line, 1], even_steps(rows - correct, size))
        return rounded


MERGED_SCORES = MergedScores()


def _rows_of(patients: int, tally: Tally, behind: Behind) -> int:
    """Return how many rows so many patients have on average, rounded up."""
    rows = np.maximum(tally.class_rows, 0).sum() or tally.rows
    return patients * max(math.ceil(rows / max(behind.classes.sum(), 1) - ROUNDING_NOISE), 1)


def _merged_bins(
    tally: Tally, behind: Behind, hidden: list[int], thresholds: np.ndarray | list[float], min_patients: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the merged bins, and the steps at which each class's controls and cases were cut.

    Cases and controls are merged apart, or a bin could hold one case.
    """
    bins = [np.empty((0, 4))]
    all_steps = []
    for scored_class in np.unique(tally.bin_classes).astype(int).tolist():
        if scored_class in hidden:
            continue
        chosen = tally.bin_classes == scored_class
        _, cases, scores, sizes = tally.bins[chosen].T
        preferred = np.searchsorted(scores, thresholds).tolist()
        sides = [(sizes - cases, behind.bin_controls[chosen]), (cases, behind.bin_cases[chosen])]
        for is_case, (rows, patients) in enumerate(sides):
            steps = steps_of(rows, patients, preferred, min_patients)
            all_steps.append(steps)
            if patients.sum() < min_patients - ROUNDING_NOISE:
                continue
            ends = _thinned(steps, np.append(0, rows.cumsum())[preferred])
            means, counts = _means_between(ends, rows, scores, tally.log_loss is not None)
            case_counts = counts if is_case else np.zeros_like(counts)
            bins.append(np.column_stack([np.full(len(means), scored_class), case_counts, means, counts]))
    return np.vstack(bins), all_steps


def _thinned(steps: np.ndarray, preferred: np.ndarray) -> np.ndarray:
    """Return about `_MAX_BINS` of the steps, evenly spread, with the preferred ones. No curve needs more."""
    firsts = np.unique(steps * _MAX_BINS // steps[-1], return_index=True)[1]
    return np.union1d(steps[firsts], np.intersect1d(steps, np.rint(preferred)))


def _means_between(
    ends: np.ndarray, rows: np.ndarray, scores: np.ndarray, has_probabilities: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The mean score and the rows between neighbouring `ends`, on a scale where no score outweighs the others."""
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
    """Return the confusion table of two classes, with each class cut at the step nearest to the threshold."""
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
        return nearest_step(tally.correct, even_steps(tally.rows, step_size))
    gained = int(confusion.trace() - tally.confusion.trace())
    if len(confusion) > 2 and abs(gained) >= step_size:
        return tally.correct  # many classes' few mistakes are together enough to count
    return tally.correct + gained


def _unsure(merged: Tally, exact: Tally, step_size: int, hidden: list[int]) -> np.ndarray:
    """Return a bound on the right and on the wrong rows that are shown as none, for each class and then in all."""

    def right_and_wrong(tally: Tally) -> np.ndarray:
        rows, correct = np.vstack([tally.by_class, [tally.rows, tally.correct]]).T
        return np.column_stack([correct, rows - correct])

    shown = right_and_wrong(merged)
    true = right_and_wrong(exact)
    is_empty = (shown == 0) & shown.any(axis=1, keepdims=True)
    is_empty[hidden] = False
    bound = step_size
    while bound <= true[:-1][is_empty[:-1]].max(initial=0):
        bound *= 2
    unsure = np.where(is_empty, bound, 0)
    if len(merged.by_class) == 2 and not hidden:
        unsure[-1] = np.where((true[-1] - shown[-1]) < bound, unsure[:-1].max(axis=0), unsure[:-1].sum(axis=0))
    return unsure if exact.unsure is None else unsure + exact.unsure


def _losses_show_few(exact: Tally, merged: Tally, behind: Behind) -> bool:
    """Whether the summed losses would count the mistakes that merging hides, or rest on one patient."""
    assert exact.brier is not None
    brier, squares = exact.brier
    worst_error = 1 if len(exact.by_class) == 2 else 2
    counts_mistakes = brier - squares / worst_error < _MIN_DOUBT
    hides_mistakes = not merged.confusion.all() or (merged.confusion != exact.confusion).any()
    return bool(counts_mistakes and hides_mistakes) or NO_DOMINANT_PATIENT.rests_on_one(brier, behind.brier_squares)


def _with_losses_bounded(merged: Tally, min_patients: int) -> Tally:
    """Return the tally with each summed loss rounded up to what whole groups of patients could add to it."""
    assert merged.log_loss is not None and merged.brier is not None

    def rounded_up(total: float, unit: float) -> float:
        return (total // unit + 1) * unit

    _, log_loss, brier = merged.withheld_losses
    log_loss += rounded_up(merged.log_loss, min_patients * MAX_LOG_ODDS)
    brier += rounded_up(merged.brier.total, min_patients * (1 if len(merged.by_class) == 2 else 2))
    expected = merged.expected
    if expected is not None:
        events = int(merged.class_rows[1])
        expected = float(events + min_patients * round((expected - events) / min_patients))
    withheld_losses = WithheldLosses(merged.rows, log_loss, brier)
    return replace(merged, log_loss=0.0, brier=BrierSums(0.0, 0.0), expected=expected, withheld_losses=withheld_losses)
