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
    """Return the reply without the figures that too few patients stand behind. Only a `Description` has such."""
    if rows.site.policy.min_group_rows > 1 and isinstance(reply, Description):
        return _description(reply, rows)
    return reply


def _description(reply: Description, rows: Rows) -> Description:
    """Return the description with its summary of all rows, and that of each fold, cut to what may be told."""
    min_cell = rows.site.policy.min_group_rows
    held_back_min_cell = rows.site.held_back_policy.min_group_rows
    table = rows.table
    options = rows.header.options
    # The rules count patients, so each summary is judged by a twin whose counts are of patients and not of rows.
    patients = in_patients(reply.summary, table, options)
    patients_by_fold = list(reply.folds)
    if table.patient_numbers is not None:
        patients_by_fold = [
            in_patients(summary, table.take(np.flatnonzero(rows.parts != fold)), options)
            for fold, summary in zip(rows.split.folds, reply.folds, strict=True)
        ]
    # A fold's figures differ from the whole's by the held-back rows, so those must be many enough too.
    thin_columns = {
        whole.name
        for fold in patients_by_fold
        for whole, part in zip(patients.columns, fold.columns, strict=True)
        if NO_THIN_PARTS.differs_by_few(whole.present, part.present, held_back_min_cell)
    }
    folds = tuple(
        withheld_summary(fold, min_cell, thin_columns, fold_patients)
        for fold, fold_patients in zip(reply.folds, patients_by_fold, strict=True)
    )
    if held_back_min_cell > 1:  # The whole's counts less a fold's would be those of its held-back rows.
        folds = tuple(map(_uncounted, folds))
    return replace(reply, summary=withheld_summary(reply.summary, min_cell, patients=patients), folds=folds)


def _uncounted(fold: Summary) -> Summary:
    """Return the summary with the names of its classes, and without their counts."""
    return replace(fold, labels=dict.fromkeys(fold.labels), outcomes=fold.outcomes and dict.fromkeys(fold.outcomes))
