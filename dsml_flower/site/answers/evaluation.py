"""A site's evaluation of a classifier on held-back rows. It is the same whether it leaves masked or in the clear.

The *shared* model is the study's. A site's *own* model is the one that it would have trained alone. Under a policy,
scores are *merged*: pooled into bins of several patients, with small counts rounded or withheld.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.scores import MERGED_SCORES
from dsml_flower.evaluation import ranking
from dsml_flower.evaluation.measures import measures
from dsml_flower.evaluation.verdicts import verdict
from dsml_flower.models.scoring import Scored, score
from dsml_flower.models.tally import (
    UNBINNED,
    Behind,
    Comparison,
    Tally,
    design_effect,
    kish,
    patients_behind,
    squared_errors,
    tally,
)
from dsml_flower.protocol.score_messages import Evaluation
from dsml_flower.report.json_view import plain
from dsml_flower.site.answers.held_rows import HeldRows
from dsml_flower.site.answers.own_model import train_alone
from dsml_flower.site.approvals.study_folder import add_own_results

_CELLS_IN_A_BLOCK = 2**24


class ExactCounts(NamedTuple):
    """What the site has counted before any rule is applied. It is for the site's own eyes."""

    tally: Tally
    comparison: Comparison

    def evaluation(self) -> Evaluation:
        return Evaluation.of(self.tally, self.comparison)


def count_exactly(held: HeldRows, own_settings: dict | None, max_bins: int = UNBINNED) -> ExactCounts:
    """Tally the shared model. With `own_settings`, compare it with the model that the site would have trained alone."""
    y, predicted, scores = held.scored
    has_probabilities = held.parts[0].model.gives_probabilities
    shared_is_right = predicted == y
    own_is_right = shared_is_right
    own_probabilities = None
    if own_settings is not None:
        own_scored, own_has_probabilities = _score_own_models(own_settings, held)
        own_is_right = own_scored.predicted == y
        # Class weights make the probabilities those of equally common classes, which no Brier score should judge.
        if has_probabilities and own_has_probabilities and not held.rows.schema.options.class_weight:
            own_probabilities = own_scored.scores

    max_loss = MERGED_SCORES.max_log_odds(held.rows.site.held_back_policy)
    counts = tally(y, predicted, scores, probabilities=has_probabilities, most=max_bins, max_loss=max_loss)
    if held.groups is not None:
        # Rows of one patient are alike, which widens every interval by a design effect (Kish's). The classes are
        # shifted by 1 for counting, since one that the study does not know is -1.
        commonest_class = np.bincount(y + 1).argmax() - 1
        counts = replace(
            counts,
            design_effect=design_effect(y, shared_is_right, own_is_right, held.groups),
            outcome_effect=kish((y == commonest_class).astype(float), held.groups),
        )
    exact = ExactCounts(counts, _compare(held, shared_is_right, own_is_right, own_probabilities))
    _save_for_the_operator(held, exact, has_own_model=own_settings is not None)
    return exact


def as_told(held: HeldRows, exact: ExactCounts, policy: Policy, round_thresholds: bool = True) -> Evaluation:
    """Return the evaluation as the policy lets it be told: with merged scores and rounded counts, if it asks so.

    `round_thresholds` is passed on to `MERGED_SCORES.merged`.
    """
    if not MERGED_SCORES.applies(policy):
        return exact.evaluation()
    behind = patients_behind_scores(held)
    merged = MERGED_SCORES.merged(exact.tally, behind, policy, round_thresholds)
    if held.picks_out_a_patient(policy):
        merged = MERGED_SCORES.blank(merged, policy)
    # What merging took from the AUC goes with it, so that the coordinator can add that back.
    merged = replace(merged, lost=ranking.lost(exact.tally, merged))
    only_right = MERGED_SCORES.rounded_comparison(exact.comparison.only_right, merged, behind, policy)
    return Evaluation.of(merged, exact.comparison._replace(only_right=only_right))


def patients_behind_scores(held: HeldRows) -> Behind:
    """Return the number of patients whose rows are in each count and each bin of the exact tally."""
    return patients_behind(*held.scored, held.patient_numbers)


def _score_own_models(settings: dict, held: HeldRows) -> tuple[Scored, bool]:
    """Score each part by a model of the site's other rows. Also return whether the scores are probabilities."""
    rows = held.rows
    by_part = []
    has_probabilities = True
    for part in held.parts:
        training = replace(rows, header=replace(rows.header, fold=part.part, schema=part.schema))
        schema, model = train_alone(settings, training)
        # The shared model may need no one-hot matrix, so this one's is made in blocks.
        n_blocks = part.table.n_rows * schema.design.width // _CELLS_IN_A_BLOCK + 1
        for block in np.array_split(np.arange(part.table.n_rows), n_blocks):
            by_part.append(score(model, schema, part.table.take(block), rows.outcome.names))
        has_probabilities &= model.gives_probabilities
    scored = Scored(*(np.concatenate(field) for field in zip(*by_part, strict=True)))
    return scored, has_probabilities


def _compare(
    held: HeldRows, shared_is_right: np.ndarray, own_is_right: np.ndarray, own_probabilities: np.ndarray | None
) -> Comparison:
    """Count the rows that only one model gets right. With `own_probabilities`, compare the Brier scores too."""
    y = held.scored.y
    n_classes = held.rows.outcome.count
    only_shared = np.bincount(y[shared_is_right & ~own_is_right], minlength=n_classes)
    only_own = np.bincount(y[own_is_right & ~shared_is_right], minlength=n_classes)
    by_class = np.column_stack([only_shared, only_own])
    only_right = np.vstack([by_class, by_class.sum(axis=0)])  # the discordant rows of McNemar's test, last in all
    if own_probabilities is None:
        return Comparison(only_right)
    differences = squared_errors(y, held.scored.scores) - squared_errors(y, own_probabilities)
    effect = 1.0 if held.groups is None else kish(differences, held.groups)
    return Comparison(only_right, float(differences.sum()), float(effect * len(y) * differences.var()))


def _save_for_the_operator(held: HeldRows, exact: ExactCounts, has_own_model: bool) -> None:
    """Write a reported model's exact measures to the site's own folder of the study, if it keeps one."""
    if held.rows.study_folder is None or not held.request.reported:
        return
    scores = measures([exact.tally])
    validation = plain(scores)
    if has_own_model:
        validation |= plain(verdict([exact.evaluation()], scores.measure))
    add_own_results(held.rows.study_folder, {"validation": validation})
