"""Taking out of a reply whatever too few rows stand behind, so that the run can go on without it."""

from dataclasses import replace

import numpy as np

from dsml_flower.disclosure.summaries import withheld_summary
from dsml_flower.disclosure.thin_parts import NO_THIN_PARTS
from dsml_flower.protocol.messages import Reply
from dsml_flower.protocol.study_messages import Description
from dsml_flower.site.site import Rows
from dsml_flower.tables.agreement.patient_summary import in_patients
from dsml_flower.tables.agreement.summary import Summary


def withhold(reply: Reply, rows: Rows) -> Reply:
    policy, held_back = rows.site.policy, rows.site.held_back_policy
    if policy.min_group_rows > 1 and isinstance(reply, Description):
        return _description(reply, rows, policy.min_group_rows, held_back.min_group_rows)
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
        if NO_THIN_PARTS.differs_by_few(whole.present, part.present, least_held_back)
    }
    folds = tuple(
        withheld_summary(fold, least, thin, behind) for fold, behind in zip(reply.folds, patients_by_fold, strict=True)
    )
    folds = tuple(map(_uncounted, folds)) if least_held_back > 1 else folds
    return replace(reply, summary=withheld_summary(reply.summary, least, patients=patients), folds=folds)


def _uncounted(fold: Summary) -> Summary:
    return replace(fold, labels=dict.fromkeys(fold.labels), outcomes=fold.outcomes and dict.fromkeys(fold.outcomes))
