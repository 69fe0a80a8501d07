"""A site scores models on rows that they were not trained on."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.scores import MERGED_SCORES
from dsml_flower.disclosure.site_figures import SITE_FIGURES
from dsml_flower.evaluation import errors, ranking
from dsml_flower.evaluation.measures import areas_of, measures
from dsml_flower.evaluation.sigmoids import sigmoid_sums
from dsml_flower.evaluation.verdicts import verdict
from dsml_flower.models.predictors import cut_of
from dsml_flower.models.probabilities import logit
from dsml_flower.models.scoring import Scored, score
from dsml_flower.models.tally import (
    WITHHELD,
    Behind,
    Tally,
    design_effect,
    kish,
    patients_behind,
    squared_errors,
    tally,
)
from dsml_flower.protocol.messages import SumsRequest
from dsml_flower.protocol.score_messages import (
    CountSmallSites,
    ErrorSums,
    Evaluate,
    Evaluation,
    Judge,
    OwnFigures,
    ScoreTotals,
    SigmoidSums,
    SmallSites,
    SumErrors,
    SumScores,
    SumSigmoids,
)
from dsml_flower.report.contents import Measured
from dsml_flower.report.json_view import plain
from dsml_flower.site.answers.held_rows import HeldRows
from dsml_flower.site.answers.own_model import train_alone
from dsml_flower.site.approvals.study_folder import add_own_results
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows

_MOST_BINS = 4_000  # over all classes
_MOST_BINS_OF_A_SITE = 100_000  # where all its rows are scored, as for a paper
_UNBINNED = 10**9
_OF_NO_CLASS = ("accuracy", "log_loss", "brier")  # these give no class's count away


class _Counted(NamedTuple):
    """Exact, and so for the site's own eyes."""

    tally: Tally
    only: np.ndarray  # as `Evaluation.of` takes it
    brier_difference: tuple[float, float] | None


def _scored_alone(settings: dict, held: HeldRows) -> tuple[Scored, bool]:
    """By the models that the site would have trained alone, and whether their scores are probabilities."""
    rows, each, probabilities = held.rows, [], True
    for part in held.parts:
        training = replace(rows, header=replace(rows.header, fold=part.part, schema=part.schema))
        schema, model = train_alone(settings, training)
        each.append(score(model, schema, part.table, rows.outcome.names))
        probabilities &= model.gives_probabilities
    return Scored(*map(np.concatenate, zip(*each, strict=True))), probabilities


def _count(held: HeldRows, own_settings: dict | None, most_bins: int = _UNBINNED) -> _Counted:
    rows, groups = held.rows, held.groups
    y, predicted, scores = held.scored
    shared_right = own_right = predicted == y
    probabilities = held.parts[0].model.gives_probabilities
    brier_difference = None
    if own_settings is not None:
        alone, has_probabilities = _scored_alone(own_settings, held)
        own_right = alone.predicted == y
        # Class weights make the probabilities those of equally common classes, which no Brier score should judge.
        if probabilities and has_probabilities and not rows.schema.options.class_weight:
            differences = squared_errors(y, scores) - squared_errors(y, alone.scores)
            effect = 1.0 if groups is None else kish(differences, groups)
            brier_difference = float(differences.sum()), float(effect * len(y) * differences.var())

    max_loss = MERGED_SCORES.max_log_odds(rows.site.held_back_policy)
    counted = tally(y, predicted, scores, probabilities=probabilities, most=most_bins, max_loss=max_loss)
    if groups is not None:
        effect, commonest = design_effect(y, shared_right, own_right, groups), np.bincount(y + 1).argmax() - 1
        counted = replace(counted, design_effect=effect, outcome_effect=kish(1.0 * (y == commonest), groups))
    sides = (shared_right & ~own_right, own_right & ~shared_right)
    only = np.column_stack([np.bincount(y[side], minlength=rows.outcome.count) for side in sides])
    exact = _Counted(counted, np.vstack([only, only.sum(axis=0)]), brier_difference)

    if rows.study_folder is not None and held.request.reported:
        found = measures([counted])
        beside = {} if own_settings is None else plain(verdict([Evaluation.of(*exact)], found.measure))
        add_own_results(rows.study_folder, {"validation": plain(found) | beside})
    return exact


def _behind(held: HeldRows) -> Behind:
    return patients_behind(*held.scored, held.patient_numbers)


def _merged(held: HeldRows, exact: _Counted, policy: Policy, round_thresholds: bool = True) -> Evaluation:
    if not MERGED_SCORES.applies(policy):
        return Evaluation.of(*exact)
    behind = _behind(held)
    merged = MERGED_SCORES.merged(exact.tally, behind, policy, round_thresholds)
    if held.picks_out_a_patient(policy):
        merged = MERGED_SCORES.blank(merged, policy)
    merged = replace(merged, lost=ranking.lost(exact.tally, merged))
    only = MERGED_SCORES.rounded_comparison(exact.only, merged, behind, policy)
    return Evaluation.of(merged, only, exact.brier_difference)


def _zeros(request: SumsRequest, rows: Rows) -> dict[str, np.ndarray]:
    return {name: np.zeros(shape) for name, shape in request.shapes(rows.schema).items()}


@handles(Evaluate)
def evaluate(request: Evaluate, rows: Rows) -> Evaluation:
    held, policy = HeldRows(request, rows), rows.site.held_back_policy
    if MERGED_SCORES.applies(policy):
        return _merged(held, _count(held, request.own), policy)
    most_bins = _MOST_BINS_OF_A_SITE if None in request.parts else _MOST_BINS
    return Evaluation.of(*_count(held, request.own, max(200, most_bins // rows.outcome.count)))


@handles(SumScores)
def sum_scores(request: SumScores, rows: Rows) -> ScoreTotals:
    held, sums = HeldRows(request, rows), _zeros(request, rows)
    if not held.adds_to_the_total:
        return ScoreTotals(rows=rows.table.rows, verdict=None, **sums)
    exact = _count(held, request.own)
    part = _merged(held, exact, held.policy_for_own_part)
    counted = part.tally()
    behind = MERGED_SCORES.behind_merged(counted, _behind(held)) if counted.is_merged else _behind(held)

    sums["overall"][:] = part.rows, part.correct, part.only_shared, part.only_own
    sums["by_class"][:] = np.maximum(np.hstack([part.by_class, part.only_by_class]), 0)
    sums["confusion"][:] = np.maximum(part.confusion, 0)
    sums["class_patients"][:] = behind.classes
    sums["confusion_patients"][:] = behind.confusion
    effects = part.rows * np.array([part.design_effect, part.outcome_effect])
    sums["sums"][:] = part.log_loss or 0, *(part.brier or (0, 0)), behind.brier_squares, part.expected or 0, *effects
    if part.brier_difference is not None:
        sums["brier_difference"][:] = *part.brier_difference, part.rows
    if counted.is_merged:
        sums["merging_sites"][:] = 1
        sums["withholding_sites"][:] = part.by_class[:, 0] == WITHHELD
        sums["unsure"][:] = part.unsure
        sums["lost"][:] = part.lost
        sums["withheld_losses"][:] = part.withheld_losses

    scored, members, scores, sizes = counted.bins.T
    places = scored.astype(int) - (rows.outcome.count == 2), np.searchsorted(request.edges, scores, "right")
    np.add.at(sums["bins"], places, np.column_stack([members, sizes]))
    np.add.at(sums["bin_patients"], places, behind.bins)
    for scored_class, pairs in areas_of(counted).items():
        sums["areas"][scored_class] = pairs

    words = None
    if request.own is not None and rows.has_enough_patients:
        words = verdict([Evaluation.of(*exact)], request.measure).words
    return ScoreTotals(rows=rows.table.rows, verdict=words, **sums)


@handles(SumSigmoids)
def sum_sigmoids(request: SumSigmoids, rows: Rows) -> SigmoidSums:
    """A class of which the site has too few patients takes no part."""
    held, sums = HeldRows(request, rows), _zeros(request, rows)
    policy = held.policy_for_own_part
    if not held.adds_to_the_total or held.picks_out_a_patient(policy):
        return SigmoidSums(rows=rows.table.rows, **sums)
    y, margins = rows.keep(("margins", request.reported, held.digest), lambda: _margins(held))
    classes = range(rows.outcome.count)
    hidden = MERGED_SCORES.hidden_classes(np.array([*(held.patients(y == at) for at in classes), 0]), policy)
    sums["counts"][:] = np.bincount(y + 1, minlength=len(classes) + 1)[1:]
    sums["counts"][hidden] = 0
    for line, pair in enumerate(zip(*np.triu_indices(len(classes), 1), strict=True)):
        if not set(pair) & set(hidden):
            members = np.flatnonzero(np.isin(y, pair))
            targets = request.targets[line, (y[members] == pair[1]).astype(int)]
            sums["sums"][line] = sigmoid_sums(margins[members, line], targets, request.lines[line])
    return SigmoidSums(rows=rows.table.rows, **sums)


def _margins(held: HeldRows) -> tuple[np.ndarray, np.ndarray]:
    if not held.request.reported:
        return held.outcomes, np.vstack([part.model.margins(part.matrix()) for part in held.parts])
    limit = MERGED_SCORES.max_log_odds(held.rows.site.held_back_policy)
    return held.scored.y, logit(held.scored.scores[:, 1:]).clip(-limit, limit)


def _error_sums(held: HeldRows, unit: tuple[float, float]) -> dict[str, np.ndarray]:
    tables = [part.table for part in held.parts]
    sums = errors.error_sums(held.rows.schema, list(zip(tables, held.decisions, strict=True)), unit)
    by_patient = held.squared_errors(unit[1])
    if held.patient_numbers is not None:
        by_patient = np.bincount(held.patient_numbers, by_patient)
    has_events = held.rows.outcome.kind != "measurement"
    return {
        "sums": sums,
        "scored": np.array([held.count], float),
        "with_events": np.array([held.patients(held.outcomes > 0) if has_events else 0], float),
        "squared_errors": np.array([by_patient.sum(), by_patient @ by_patient]),
    }


def _of_errors(held: HeldRows, sums: np.ndarray, unit: tuple[float, float]) -> Measured:
    return errors.error_measures(held.rows.schema.family, sums, held.count, unit, held.groups is not None)


@handles(SumErrors)
def sum_errors(request: SumErrors, rows: Rows) -> ErrorSums:
    held = HeldRows(request, rows)
    nothing = ErrorSums(rows=rows.table.rows, **_zeros(request, rows))
    if not held.adds_to_the_total or held.picks_out_a_patient(held.policy_for_own_part):
        return nothing
    part = ErrorSums(rows=rows.table.rows, **_error_sums(held, request.unit))
    if rows.study_folder is not None and request.reported:
        add_own_results(rows.study_folder, {"validation": plain(_of_errors(held, part.sums, request.unit))})
    if SITE_FIGURES.errors_may_be_shown(part.with_events, part.squared_errors, held.policy_for_own_part):
        return part
    return nothing


@handles(CountSmallSites)
def count_small_sites(request: CountSmallSites, rows: Rows) -> SmallSites:
    """A site that holds its own part to its rules adds nothing."""
    held, sums = HeldRows(request, rows), _zeros(request, rows)
    if held.is_small:
        sums["sites"][:] = 1
        sums["patients"][:] = held.standing.patients, *held.standing.by_outcome
    if rows.on_totals and held.adds_to_the_total:
        sums["magnitudes"][:] = [spread.magnitudes for spread in held.standing.spreads]
    return SmallSites(rows=rows.table.rows, **sums)


@handles(Judge)
def judge(request: Judge, rows: Rows) -> OwnFigures:
    """No total hides these, so the rules on small numbers are for the site's own rows."""
    held, policy = HeldRows(request, rows), rows.site.policy
    nothing = OwnFigures(figures=None, is_small=held.is_small)
    if not SITE_FIGURES.has_enough_patients(held.standing, policy) or held.picks_out_a_patient(policy):
        return nothing
    if held.is_small and (request.beside_small_sites or held.is_near_an_earlier_study):
        return nothing
    has_enough_outcomes = SITE_FIGURES.has_enough_outcomes(held.standing, policy)
    if rows.outcome.kind != "classes":
        if not has_enough_outcomes:
            return nothing
        unit = errors.unit_of(rows.schema, rows.table.rows)
        figures = _of_errors(held, _error_sums(held, unit)["sums"], unit).figures
        return OwnFigures(figures=dict(figures), rows=held.count)

    exact = _count(held, None)
    merged = _merged(held, exact, policy, round_thresholds=not request.beside_small_sites).tally()
    figures = measures([merged], cut_of(held.parts[0].model), request.event, [exact.tally]).figures
    if not has_enough_outcomes:
        figures = {name: figures[name] for name in _OF_NO_CLASS}
    return OwnFigures(figures=dict(figures), rows=held.count, is_small=held.is_small)
