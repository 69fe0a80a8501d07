"""A site's half of the cascade SVM."""

import numpy as np

from dsml_flower.methods.svm.cascade.messages import SendSupport, SendViolators, TrainingRows
from dsml_flower.methods.svm.dsvm.site import fit
from dsml_flower.models.predictors import checked_machine
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.trainers.row_keys import found_among

_TOLERANCE = 2e-3  # twice the solver's: a row that is this near the margin would not move it
_ONE_CLASS_ROWS = 20
_DECISIONS_PER_BLOCK = 2_000_000


@handles(SendSupport)
def send_support(request: SendSupport, rows: Rows) -> TrainingRows:
    support = fit(request.settings, rows)[1]
    if not len(support):  # one class has no support vectors, and the pool must still hear of it
        support = np.unique(np.linspace(0, len(rows.y) - 1, _ONE_CLASS_ROWS).astype(np.int64))
    return _chosen(rows, support)


@handles(SendViolators)
def send_violators(request: SendViolators, rows: Rows) -> TrainingRows:
    machine = checked_machine(request.arrays, rows.schema)
    first, second = (machine.classes[side] for side in np.triu_indices(len(machine.classes), 1))
    unsent = np.setdiff1d(np.arange(len(rows.y)), request.already_sent)
    violating = np.zeros(len(rows.y), bool)
    for block in np.array_split(unsent, len(unsent) * len(first) // _DECISIONS_PER_BLOCK + 1):
        signs = (rows.y[block, None] == first).astype(np.int8) - (rows.y[block, None] == second)
        violating[block] = ((signs != 0) & (signs * machine.decision(rows.X[block]) < 1 - _TOLERANCE)).any(axis=1)
    return _chosen(rows, np.flatnonzero(violating))


def _chosen(rows: Rows, positions: np.ndarray) -> TrainingRows:
    """With their copies, which are disclosed too. Sent in a later trip, those would be counted twice."""
    positions = np.flatnonzero(found_among(rows.X, rows.X[positions]))
    return TrainingRows(
        vectors=rows.X[positions], labels=rows.y[positions], weights=rows.weights[positions], positions=positions
    )
