"""A site scores models on rows that they were not trained on."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.small_counts import hidden_counts
from dsml_flower.evaluation import errors
from dsml_flower.evaluation.measures import areas_of, measures
from dsml_flower.evaluation.sigmoids import sigmoid_sums
from dsml_flower.evaluation.verdicts import verdict
from dsml_flower.federation.score_messages import (
    CountSmallSites,
    ErrorSums,
    Evaluate,
    Evaluation,
    Judge,
    OwnFigures,
    ScoreTotals,
    Scoring,
    SigmoidSums,
    SmallSites,
    SumErrors,
    SumScores,
    SumSigmoids,
    model_digest,
)
from dsml_flower.models.predictors import Predictor, cut_of, predictor_from
from dsml_flower.models.probabilities import logit
from dsml_flower.models.scoring import Scored, score
from dsml_flower.models.tally import WITHHELD, design_effect, kish, squared_errors, tally
from dsml_flower.report.contents import Measured
from dsml_flower.report.json_view import plain
from dsml_flower.serialisation.arrays import digest_of, unstack
from dsml_flower.serialisation.json import to_json
from dsml_flower.site.handlers import handles
from dsml_flower.site.own_model import train_alone
from dsml_flower.site.site import Rows
from dsml_flower.site.study_folder import add_own_results
from dsml_flower.site.withholding import withheld_evaluation
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table
from dsml_flower.wording.errors import RunError

_MOST_BINS = 4_000  # over all classes
_MOST_BINS_OF_A_SITE = 100_000  # where all its rows are scored, as for a paper
_UNBINNED = 10**9
_OF_NO_CLASS = ("accuracy", "log_loss", "brier")  # these give no class's count away


class _Held(NamedTuple):
    part: int | None
    table: Table
    schema: Schema
    model: Predictor


def _held(request: Scoring, rows: Rows) -> Iterator[_Held]:
    proposed = rows.header.proposal.settings.get("model")
    if proposed is not None and str(proposed).split()[:1] != [model_digest(request.arrays, request.schemas[0])]:
        raise RunError("it was sent another model than the one in the request for approval.")
    for part, schema, arrays in zip(request.parts, request.schemas, unstack(request.arrays), strict=True):
        table = rows.table if part is None else rows.table.take(np.flatnonzero(rows.parts == part))
        if table.rows:  # a holdout can pass a tiny site over
            yield _Held(part, table, schema, predictor_from(arrays, schema).near(rows.site.name))


def _digest(request: Scoring) -> bytes:
    about = f"{request.parts} {to_json(tuple[Schema, ...], request.schemas)}"
    return hashlib.sha256(about.encode() + digest_of(request.arrays)).digest()


def _scored(request: Scoring, rows: Rows) -> Scored:
    def compute() -> Scored:
        each = [score(one.model, one.schema, one.table, rows.outcome.names) for one in _held(request, rows)]
        return Scored(*map(np.concatenate, zip(*each, strict=True)))

    return rows.keep(("scored", _digest(request)), compute) if request.reported else compute()


def _scored_alone(settings: dict, held: list[_Held], rows: Rows) -> tuple[Scored, bool]:
    """By the models that the site would have trained alone, and whether their scores are probabilities."""
    each, probabilities = [], True
    for one in held:
        training = replace(rows, header=replace(rows.header, fold=one.part, schema=one.schema))
        schema, model = train_alone(settings, training)
        each.append(score(model, schema, one.table, rows.outcome.names))
        probabilities &= model.gives_probabilities
    return Scored(*map(np.concatenate, zip(*each, strict=True))), probabilities


def _evaluation(request: Scoring, rows: Rows, own: dict | None, least: int, most: int) -> Evaluation:
    held, classes, (y, predicted, scores) = list(_held(request, rows)), rows.outcome.names, _scored(request, rows)

    shared_right = own_right = predicted == y
    probabilities = held[0].model.gives_probabilities
    patients = None if rows.table.groups is None else np.concatenate([one.table.groups for one in held])
    brier_difference = None
    if own is not None:
        alone, has_probabilities = _scored_alone(own, held, rows)
        own_right = alone.predicted == y
        # Class weights make the probabilities those of equally common classes, which no Brier score should judge.
        if probabilities and has_probabilities and not rows.schema.options.class_weight:
            differences = squared_errors(y, scores) - squared_errors(y, alone.scores)
            effect = 1.0 if patients is None else kish(differences, patients)
            brier_difference = float(differences.sum()), float(effect * len(y) * differences.var())
    counted = tally(y, predicted, scores, probabilities=probabilities, least=least, most=most)
    if patients is not None:
        effect, commonest = design_effect(y, shared_right, own_right, patients), np.bincount(y + 1).argmax() - 1
        counted = replace(counted, design_effect=effect, outcome_effect=kish(1.0 * (y == commonest), patients))
    sides = (shared_right & ~own_right, own_right & ~shared_right)
    only = np.column_stack([np.bincount(y[side], minlength=len(classes)) for side in sides])
    only_shared, only_own = only.sum(axis=0).tolist()
    told = {name: value for name, value in vars(counted).items() if name != "edges"}
    reply = Evaluation(
        **told, only_shared=only_shared, only_own=only_own, only_by_class=only, brier_difference=brier_difference
    )
    if rows.study_folder is not None and request.reported:
        found = measures([counted])
        beside = {} if own is None else plain(verdict([reply], found.measure))
        add_own_results(rows.study_folder, {"validation": plain(found) | beside})
    return reply


def _least(rows: Rows) -> int:
    return min(rows.least, rows.site.held_back_policy.min_group_rows)


@handles(Evaluate)
def evaluate(request: Evaluate, rows: Rows) -> Evaluation:
    most = max(200, (_MOST_BINS_OF_A_SITE if None in request.parts else _MOST_BINS) // rows.outcome.count)
    return _evaluation(request, rows, request.own, _least(rows), most)


@handles(SumScores)
def sum_scores(request: SumScores, rows: Rows) -> ScoreTotals:
    sums = {name: np.zeros(shape) for name, shape in request.shapes(rows.schema).items()}
    if not (None in request.parts or set(rows.parts.tolist()) & set(request.parts)):
        return ScoreTotals(rows=rows.table.rows, verdict=None, **sums)
    own = withheld_evaluation(_evaluation(request, rows, request.own, _least(rows), _UNBINNED), rows.least)
    sums["overall"][:] = own.rows, own.correct, own.only_shared, own.only_own, not own.exact
    sums["by_class"][:] = np.column_stack(
        [np.maximum(np.hstack([own.by_class, own.only_by_class]), 0), own.by_class[:, 0] == WITHHELD]
    )
    sums["confusion"][:] = np.stack([np.maximum(own.confusion, 0), own.confusion == WITHHELD], axis=2)
    effects = own.rows * np.array([own.design_effect, own.outcome_effect])
    sums["sums"][:] = own.log_loss or 0, *(own.brier or (0, 0)), own.expected or 0, *effects
    if own.brier_difference is not None:
        sums["brier_difference"][:] = *own.brier_difference, own.rows
    scored, members, scores, size = own.bins.T
    places = scored.astype(int) - (rows.outcome.count == 2), np.searchsorted(request.edges, scores, "right")
    np.add.at(sums["bins"], places, np.column_stack([members, size]))
    for at, pairs in areas_of(own.tally()).items():
        sums["areas"][at] = pairs
    judges = request.own is not None and rows.has_enough_patients
    return ScoreTotals(rows=rows.table.rows, verdict=verdict([own], request.measure).words if judges else None, **sums)


@handles(SumSigmoids)
def sum_sigmoids(request: SumSigmoids, rows: Rows) -> SigmoidSums:
    """A class of which the site has too few rows takes no part."""
    y, margins = rows.keep(("margins", request.reported, _digest(request)), lambda: _margins(request, rows))
    counts, sums = (
        np.bincount(y + 1, minlength=rows.outcome.count + 1)[1:],
        np.zeros(request.shapes(rows.schema)["sums"]),
    )
    counts[hidden := list(hidden_counts(dict(enumerate(counts.tolist())), rows.least))] = 0
    for at, pair in enumerate(zip(*np.triu_indices(len(counts), 1), strict=True)):
        if not set(pair) & set(hidden):
            own = np.flatnonzero(np.isin(y, pair))
            targets = request.targets[at, 1 * (y[own] == pair[1])]
            sums[at] = sigmoid_sums(margins[own, at], targets, request.lines[at])
    return SigmoidSums(rows=rows.table.rows, sums=sums, counts=counts.astype(float))


def _margins(request: SumSigmoids, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    if request.reported:
        y, _, scores = _scored(request, rows)
        return y, logit(scores[:, 1:])
    held = list(_held(request, rows))
    y = np.concatenate([np.empty(0, int), *(one.schema.encode_outcome(one.table) for one in held)])
    margins = (one.model.margins(one.schema.design.encode(one.table)[0]) for one in held)
    return y, np.vstack([np.empty((0, len(request.lines))), *margins])


def _error_sums(request: Scoring, rows: Rows, unit: tuple[float, float], least: int) -> tuple[np.ndarray, int]:
    held = [(one.table, one.model.decision(one.schema.design.encode(one.table)[0])) for one in _held(request, rows)]
    events = sum(np.count_nonzero(rows.schema.encode_outcome(table)) for table, _ in held)
    if rows.outcome.kind == "survival" and events < least:
        return np.zeros(errors.SHAPE), 0
    return errors.error_sums(rows.schema, held, unit), sum(table.rows for table, _ in held)


@handles(SumErrors)
def sum_errors(request: SumErrors, rows: Rows) -> ErrorSums:
    sums, scored = _error_sums(request, rows, request.unit, rows.least * (rows.least > 1))
    if rows.study_folder is not None and request.reported and scored:
        add_own_results(rows.study_folder, {"validation": plain(_of_errors(rows, sums, scored, request.unit))})
    return ErrorSums(rows=rows.table.rows, sums=sums, scored=np.array([scored], float))


def _of_errors(rows: Rows, sums: np.ndarray, scored: int, unit: tuple[float, float]) -> Measured:
    return errors.error_measures(rows.outcome.kind, sums, scored, unit, rows.table.groups is not None)


def _is_small(rows: Rows) -> bool:
    return not rows.has_enough_patients or rows.sizes.patients < rows.site.policy.min_group_rows


def _has_few_of_a_class(rows: Rows) -> bool:
    classes = {"classes": range(rows.outcome.count), "survival": [1]}.get(rows.outcome.kind, ())
    return any(0 < rows.table.patients(rows.kept[rows.y == at]) < rows.site.policy.min_group_rows for at in classes)


@handles(CountSmallSites)
def count_small_sites(request: CountSmallSites, rows: Rows) -> SmallSites:
    hides = rows.on_totals and (_is_small(rows) or _has_few_of_a_class(rows))
    return SmallSites(rows=len(rows.y), sites=np.array([float(hides)]))


@handles(Judge)
def judge(request: Judge, rows: Rows) -> OwnFigures:
    """No total hides these, so the rules on small numbers are for the site's own rows."""
    least = rows.site.policy.min_group_rows
    if _is_small(rows):
        return OwnFigures(figures=None)
    if rows.outcome.kind != "classes":
        unit = errors.unit_of(rows.schema, rows.table.rows)
        return OwnFigures(figures=dict(_of_errors(rows, *_error_sums(request, rows, unit, least), unit).figures))
    own = _evaluation(request, rows, None, 1, _UNBINNED)
    figures = measures([own.tally()], cut_of(next(_held(request, rows)).model), request.event).figures
    few = _has_few_of_a_class(rows)
    return OwnFigures(figures={name: one for name, one in figures.items() if name in _OF_NO_CLASS or not few})
