"""A site scores models on rows that they were not trained on.

Under a policy, scores are *merged*: pooled into bins of several patients, with small counts rounded or withheld. A
`Behind` has the patients whose rows are in each count. A *small* site may add to a masked total, but its own rows fall
short of a rule on figures. A model is `reported` if its scores go into the report, and do not merely choose a setting.
"""

from typing import Any

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.scores import MERGED_SCORES
from dsml_flower.disclosure.site_figures import SITE_FIGURES
from dsml_flower.evaluation import errors
from dsml_flower.evaluation.measures import areas_of, measures
from dsml_flower.evaluation.sigmoids import sigmoid_sums
from dsml_flower.evaluation.verdicts import verdict
from dsml_flower.models.predictors import cut_of
from dsml_flower.models.probabilities import logit
from dsml_flower.models.tally import WITHHELD, Behind, rows_by_class, scored_classes
from dsml_flower.protocol.messages import SumsRequest
from dsml_flower.protocol.score_messages import (
    CountSmallSites,
    ErrorSums,
    Evaluate,
    Evaluation,
    Judge,
    OwnFigures,
    RatioSums,
    ScoreTotals,
    SigmoidSums,
    SmallSites,
    SumErrors,
    SumScores,
    SumSigmoids,
)
from dsml_flower.report.json_view import plain
from dsml_flower.report.scores import Measured
from dsml_flower.site.answers.evaluation import as_told, count_exactly, patients_behind_scores
from dsml_flower.site.answers.held_rows import HeldRows
from dsml_flower.site.approvals.study_folder import add_own_results
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows

_MAX_BINS = 4_000  # over all classes
_MAX_BINS_OF_A_WHOLE_SITE = 100_000  # where all its rows are scored, as for a paper
_MIN_BINS_OF_A_CLASS = 200
_MEASURES_OF_NO_CLASS = ("accuracy", "log_loss", "brier")  # these give no class's count away

Fields = dict[str, Any]


def _sums(request: SumsRequest, rows: Rows, **values: Any) -> Fields:
    """Return the fields of a reply to `request`, as arrays of floats. A sum that is not given is zero."""
    arrays = {name: np.zeros(shape) for name, shape in request.shapes(rows.schema).items()}
    for name, value in values.items():
        arrays[name][:] = value
    return {"rows": rows.table.n_rows, **arrays}


@handles(Evaluate)
def evaluate(request: Evaluate, rows: Rows) -> Evaluation:
    """Return the site's evaluation, to be sent in the clear."""
    held = HeldRows(request, rows)
    policy = rows.site.held_back_policy
    if MERGED_SCORES.applies(policy):  # Merging starts from a bin for each score.
        exact = count_exactly(held, request.own)
    else:
        max_bins = _MAX_BINS_OF_A_WHOLE_SITE if None in request.parts else _MAX_BINS
        exact = count_exactly(held, request.own, max(_MIN_BINS_OF_A_CLASS, max_bins // rows.outcome.count))
    return as_told(held, exact, policy)


@handles(SumScores)
def sum_scores(request: SumScores, rows: Rows) -> ScoreTotals:
    """Return the site's evaluation as its part of a masked total, and its own verdict in a word."""
    held = HeldRows(request, rows)
    if not held.adds_to_the_total:
        return ScoreTotals(**_sums(request, rows), verdict=None)
    exact = count_exactly(held, request.own)
    evaluation = as_told(held, exact, held.policy_for_own_part)
    behind = patients_behind_scores(held)
    if evaluation.is_merged:
        behind = MERGED_SCORES.behind_merged(evaluation.tally(), behind)

    sums = _sums(
        request,
        rows,
        **_counts_to_add(evaluation, behind),
        **_losses_to_add(evaluation, behind),
        **_bins_to_add(evaluation, behind, request.edges),
        **_pairs_to_add(evaluation),
        **_merging_to_add(evaluation),
    )
    words = None
    if request.own is not None and rows.has_enough_patients:
        words = verdict([exact.evaluation()], request.measure).words
    return ScoreTotals(**sums, verdict=words)


def _counts_to_add(evaluation: Evaluation, behind: Behind) -> Fields:
    """Return the counts of rows and patients. One that is withheld adds 0."""
    return {
        "scored_rows": evaluation.rows,
        "correct": evaluation.correct,
        "only_shared": evaluation.only_shared,
        "only_own": evaluation.only_own,
        "class_rows": np.maximum(evaluation.class_rows, 0),
        "class_correct": np.maximum(evaluation.class_correct, 0),
        "class_only_shared": np.maximum(evaluation.class_only_shared, 0),
        "class_only_own": np.maximum(evaluation.class_only_own, 0),
        "confusion": np.maximum(evaluation.confusion, 0),
        "class_patients": behind.classes,
        "confusion_patients": behind.confusion,
    }


def _losses_to_add(evaluation: Evaluation, behind: Behind) -> Fields:
    """Return the summed losses. A design effect is multiplied by the rows, so that the total gives its mean."""
    losses = {
        "log_loss": evaluation.log_loss or 0,
        "brier": evaluation.brier or 0,
        "brier_squares": evaluation.brier_squares,
        "brier_squares_by_patient": behind.brier_squares,
        "expected": evaluation.expected or 0,
        "rows_times_design_effect": evaluation.rows * evaluation.design_effect,
        "rows_times_outcome_effect": evaluation.rows * evaluation.outcome_effect,
    }
    if evaluation.brier_difference is not None:
        losses["brier_difference"] = evaluation.brier_difference
        losses["brier_difference_variance"] = evaluation.brier_difference_variance
        losses["brier_difference_rows"] = evaluation.rows
    return losses


def _bins_to_add(evaluation: Evaluation, behind: Behind, edges: np.ndarray) -> Fields:
    """Move the site's own bins into those that all sites share, each by its mean score."""
    classes = scored_classes(len(evaluation.class_rows))
    class_indices = evaluation.bin_classes.astype(int) - classes.start
    bin_indices = np.searchsorted(edges, evaluation.bin_scores, "right")

    def in_shared_bins(counts: np.ndarray) -> np.ndarray:
        shared = np.zeros((len(classes), len(edges) + 1))
        np.add.at(shared, (class_indices, bin_indices), counts)
        return shared

    control_patients, case_patients = behind.bins.T
    return {
        "bin_cases": in_shared_bins(evaluation.bin_cases),
        "bin_rows": in_shared_bins(evaluation.bin_rows),
        "bin_control_patients": in_shared_bins(control_patients),
        "bin_case_patients": in_shared_bins(case_patients),
    }


def _pairs_to_add(evaluation: Evaluation) -> Fields:
    """Return the sums for the AUC within sites, which the total's bins cannot give."""
    concordant_pairs = np.zeros(len(evaluation.class_rows))
    pairs = np.zeros(len(evaluation.class_rows))
    for scored_class, (n_concordant, n_pairs) in areas_of(evaluation.tally()).items():
        concordant_pairs[scored_class] = n_concordant
        pairs[scored_class] = n_pairs
    return {"concordant_pairs": concordant_pairs, "pairs": pairs}


def _merging_to_add(evaluation: Evaluation) -> Fields:
    """Return what the site's own merging of scores has hidden, if it merged them."""
    if not evaluation.is_merged:
        return {}
    return {
        "merging_sites": 1,
        "withholding_sites": evaluation.class_rows == WITHHELD,
        "unsure_right": evaluation.unsure_right,
        "unsure_wrong": evaluation.unsure_wrong,
        "lost_area": evaluation.lost_area,
        "lost_variance": evaluation.lost_variance,
        "lost_precision": evaluation.lost_precision,
        "withheld_rows": evaluation.withheld_rows,
        "max_withheld_log_loss": evaluation.max_withheld_log_loss,
        "max_withheld_brier": evaluation.max_withheld_brier,
    }


@handles(SumSigmoids)
def sum_sigmoids(request: SumSigmoids, rows: Rows) -> SigmoidSums:
    """Return the sums for one Newton step of a logistic curve through the scores, for each pair of classes.

    A class of which the site has too few patients takes no part.
    """
    held = HeldRows(request, rows)
    policy = held.policy_for_own_part
    reply = SigmoidSums(**_sums(request, rows))
    if not held.adds_to_the_total or held.picks_out_a_patient(policy):
        return reply
    y, margins = rows.keep(("margins", request.reported, held.digest), lambda: _classes_and_margins(held))
    n_classes = rows.outcome.count
    class_patients = [held.patients(y == label) for label in range(n_classes)]
    n_of_unknown_class = 0  # The rule expects this count last.
    hidden_classes = MERGED_SCORES.hidden_classes(np.array([*class_patients, n_of_unknown_class]), policy)
    reply.class_rows[:] = rows_by_class(y, n_classes)
    reply.class_rows[hidden_classes] = 0

    for pair, (first, second) in enumerate(zip(*np.triu_indices(n_classes, 1), strict=True)):
        if first in hidden_classes or second in hidden_classes:
            continue
        row_indices = np.flatnonzero((y == first) | (y == second))
        targets = request.targets[pair, (y[row_indices] == second).astype(int)]
        sums = sigmoid_sums(margins[row_indices, pair], targets, request.lines[pair])
        reply.loss[pair] = sums.loss
        reply.gradient[pair] = sums.gradient
        reply.hessian[pair] = sums.hessian
    return reply


def _classes_and_margins(held: HeldRows) -> tuple[np.ndarray, np.ndarray]:
    """Return each held row's class, and its margin for each pair of classes or else its log odds."""
    if not held.request.reported:
        return held.outcomes, np.vstack([part.model.margins(part.matrix()) for part in held.parts])
    limit = MERGED_SCORES.max_log_odds(held.rows.site.held_back_policy)
    return held.scored.y, logit(held.scored.scores[:, 1:]).clip(-limit, limit)


@handles(SumErrors)
def sum_errors(request: SumErrors, rows: Rows) -> ErrorSums:
    """Return the sums of the model's errors, or zeros if the site's rules withhold them."""
    held = HeldRows(request, rows)
    policy = held.policy_for_own_part
    zeros = ErrorSums(**_sums(request, rows))
    if not held.adds_to_the_total or held.picks_out_a_patient(policy) or _hides_a_class(held, policy):
        return zeros

    by_ratio = _ratio_sums(held, request.unit)
    if rows.study_folder is not None and request.reported and rows.outcome.kind != "classes":
        add_own_results(rows.study_folder, {"validation": plain(_error_measures(held, by_ratio, request.unit))})
    _, scale = request.unit
    by_patient = held.squared_errors(scale)
    if held.patient_numbers is not None:
        by_patient = np.bincount(held.patient_numbers, by_patient)
    sums = _sums(
        request,
        rows,
        **ErrorSums.fields_for(by_ratio),
        scored_rows=held.count,
        with_events=0 if rows.outcome.kind in ("measurement", "classes") else held.patients(held.outcomes > 0),
        squared_error=by_patient.sum(),
        squares_by_patient=by_patient @ by_patient,
    )
    reply = ErrorSums(**sums)
    return reply if SITE_FIGURES.errors_may_be_shown(reply.with_events, reply.dominance, policy) else zeros


def _hides_a_class(held: HeldRows, policy: Policy) -> bool:
    """Return whether the site withholds the size of one of its ordered classes, which its pairs of rows would tell."""
    if held.rows.outcome.kind != "classes":
        return False
    class_patients = [held.patients(held.outcomes == label) for label in range(held.rows.outcome.count)]
    n_of_unknown_class = 0  # The rule expects this count last.
    return bool(MERGED_SCORES.hidden_classes(np.array([*class_patients, n_of_unknown_class]), policy))


def _ratio_sums(held: HeldRows, unit: errors.Unit) -> dict[str, RatioSums]:
    """Return, for each measure of error, the sums over the held rows from which it is computed."""
    tables = [part.table for part in held.parts]
    return errors.error_sums(held.rows.schema, list(zip(tables, held.decisions, strict=True)), unit)


def _error_measures(held: HeldRows, by_ratio: dict[str, RatioSums], unit: errors.Unit) -> Measured:
    """Return the site's own measures of error, from its `_ratio_sums`."""
    return errors.error_measures(held.rows.schema.family, by_ratio, held.count, unit, held.groups is not None)


@handles(CountSmallSites)
def count_small_sites(request: CountSmallSites, rows: Rows) -> SmallSites:
    """Count the site and its patients if it is small, and add how far its patients' scores stand out.

    A site whose rules judge its own rows adds nothing, since it applies them itself.
    """
    held = HeldRows(request, rows)
    values: Fields = {}
    if held.is_small:
        values["sites"] = 1
        values["patients"] = held.standing.patients
        values["patients_by_outcome"] = held.standing.by_outcome
    if rows.on_totals and held.adds_to_the_total:
        values["magnitudes"] = [spread.magnitudes for spread in held.standing.spreads]
    return SmallSites(**_sums(request, rows, **values))


@handles(Judge)
def judge(request: Judge, rows: Rows) -> OwnFigures:
    """Return the site's own measures. No total hides them, so the rules on small numbers are for its own rows."""
    held = HeldRows(request, rows)
    policy = rows.site.policy
    no_figures = OwnFigures(figures=None, is_small=held.is_small)
    if not SITE_FIGURES.has_enough_patients(held.standing, policy) or held.picks_out_a_patient(policy):
        return no_figures
    # A small site may still give the measures that need no class's count, but for these two cases.
    if held.is_small and (request.beside_small_sites or held.is_near_an_earlier_study):
        return no_figures
    has_enough_outcomes = SITE_FIGURES.has_enough_outcomes(held.standing, policy)
    if rows.outcome.kind != "classes":
        if not has_enough_outcomes:
            return no_figures
        unit = errors.unit_of(rows.schema, rows.table.n_rows)
        figures = _error_measures(held, _ratio_sums(held, unit), unit).figures
        return OwnFigures(figures=dict(figures), rows=held.count)

    exact = count_exactly(held, None)
    merged = as_told(held, exact, policy, round_thresholds=not request.beside_small_sites).tally()
    figures = measures([merged], cut_of(held.parts[0].model), request.event, [exact.tally]).figures
    if rows.schema.family.is_ordered and not _hides_a_class(held, policy):
        unit = errors.unit_of(rows.schema, rows.table.n_rows)
        figures = {**figures, **_error_measures(held, _ratio_sums(held, unit), unit).figures}
    if not has_enough_outcomes:
        figures = {name: figures[name] for name in _MEASURES_OF_NO_CLASS}
    return OwnFigures(figures=dict(figures), rows=held.count, is_small=held.is_small)
