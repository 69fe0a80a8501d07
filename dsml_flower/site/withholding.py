"""Taking out of a reply whatever too few rows stand behind, so that the run can go on without it."""

from dataclasses import replace

import numpy as np

from dsml_flower.disclosure.small_counts import hidden_counts
from dsml_flower.disclosure.summaries import withheld_summary
from dsml_flower.federation.messages import Reply
from dsml_flower.federation.score_messages import Evaluation
from dsml_flower.federation.study_messages import Description
from dsml_flower.models.tally import WITHHELD
from dsml_flower.site.site import Rows
from dsml_flower.tables.patient_summary import in_patients
from dsml_flower.tables.summary import Summary


def withhold(reply: Reply, rows: Rows) -> Reply:
    policy, held_back = rows.site.policy, rows.site.held_back_policy
    if policy.min_group_rows > 1 and isinstance(reply, Description):
        return _description(reply, rows, policy.min_group_rows, held_back.min_group_rows)
    if held_back.min_group_rows > 1 and isinstance(reply, Evaluation):
        return withheld_evaluation(reply, held_back.min_group_rows)
    return reply


def _description(reply: Description, rows: Rows, least: int, least_held_back: int) -> Description:
    table, options = rows.table, rows.header.options
    patients, patients_by_fold = in_patients(reply.summary, table, options), list(reply.folds)
    if table.patient_numbers is not None:
        patients_by_fold = [
            in_patients(summary, table.take(np.flatnonzero(rows.parts != fold)), options)
            for fold, summary in zip(rows.split.folds, reply.folds, strict=True)
        ]
    # A fold's figures differ from the whole's by the held-back rows, so those must be many enough too.
    thin = {
        whole.name
        for fold in patients_by_fold
        for whole, part in zip(patients.columns, fold.columns, strict=True)
        if 0 < whole.present - part.present < least_held_back
    }
    folds = tuple(
        withheld_summary(fold, least, thin, behind) for fold, behind in zip(reply.folds, patients_by_fold, strict=True)
    )
    folds = tuple(map(_uncounted, folds)) if least_held_back > 1 else folds
    return replace(reply, summary=withheld_summary(reply.summary, least, patients=patients), folds=folds)


def _uncounted(fold: Summary) -> Summary:
    return replace(fold, labels=dict.fromkeys(fold.labels), outcomes=fold.outcomes and dict.fromkeys(fold.outcomes))


def withheld_evaluation(reply: Evaluation, least: int) -> Evaluation:
    counts = dict(enumerate(reply.by_class[:, 0].tolist()))
    counts[-1] = reply.rows - sum(counts.values())  # of classes that the study does not know
    hidden = sorted(hidden_counts(counts, least) - {-1})
    by_class, only = reply.by_class.copy(), reply.only_by_class.copy()
    by_class[hidden] = only[hidden] = WITHHELD
    thin = reply.bins[reply.group_sizes() < least, 0]
    bins = reply.bins[~np.isin(reply.bins[:, 0], [*hidden, *thin])]
    # Of two classes, the confusion is no more than `by_class`. Of more, one small mistake is given away by the others.
    mistakes = ~np.eye(len(by_class), dtype=bool) & (len(by_class) > 2)
    small = np.any(mistakes & (reply.confusion > 0) & (reply.confusion < least), axis=1, keepdims=True)
    confusion = np.where((mistakes & small) | (by_class[:, :1] == WITHHELD), WITHHELD, reply.confusion)
    expected = None if hidden else reply.expected
    return replace(reply, by_class=by_class, only_by_class=only, bins=bins, confusion=confusion, expected=expected)
