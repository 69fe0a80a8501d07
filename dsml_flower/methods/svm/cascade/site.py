"""A site's half of the cascade SVM."""

import numpy as np

from dsml_flower.methods.svm.cascade.messages import SendSupport, SendViolators, TrainingRows
from dsml_flower.methods.svm.dsvm.site import fit_local_svm
from dsml_flower.methods.svm.predictors import checked_machine
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.trainers.row_keys import is_row_of

_TOLERANCE = 2e-3  # twice the solver's: a row that is this near the margin would not move it
_ONE_CLASS_ROWS = 20  # A site with a single class sends so many, evenly spaced.
_DECISIONS_PER_BLOCK = 2_000_000


@handles(SendSupport)
def send_support(request: SendSupport, rows: Rows) -> TrainingRows:
    """Fit the site's own SVM, and send its support vectors."""
    _, support = fit_local_svm(request.settings, rows)
    if not len(support):  # A single class has no support vectors, and the pool must still hear of it.
        support = np.unique(np.linspace(0, len(rows.y) - 1, _ONE_CLASS_ROWS).astype(np.int64))
    return _with_duplicates(rows, support)


@handles(SendViolators)
def send_violators(request: SendViolators, rows: Rows) -> TrainingRows:
    """Send the rows, not yet sent, that violate the pooled SVM's margin in any pair of classes."""
    machine = checked_machine(request.arrays, rows.schema)
    first, second = np.triu_indices(len(machine.classes), 1)
    positive_classes = machine.classes[first]
    negative_classes = machine.classes[second]
    unsent = np.setdiff1d(np.arange(len(rows.y)), request.already_sent)
    n_blocks = len(unsent) * len(first) // _DECISIONS_PER_BLOCK + 1
    is_violator = np.zeros(len(rows.y), bool)
    for block in np.array_split(unsent, n_blocks):
        labels = rows.y[block, None]
        # A row's sign is 0 in a pair that its class is not in.
        signs = (labels == positive_classes).astype(np.int8) - (labels == negative_classes)
        margins = signs * machine.decision(rows.X[block])
        is_violator[block] = ((signs != 0) & (margins < 1 - _TOLERANCE)).any(axis=1)
    return _with_duplicates(rows, np.flatnonzero(is_violator))


def _with_duplicates(rows: Rows, positions: np.ndarray) -> TrainingRows:
    """Return these rows and their duplicates, which they disclose too. Sent later, those would count twice."""
    positions = np.flatnonzero(is_row_of(rows.X, rows.X[positions]))
    return TrainingRows(
        vectors=rows.X[positions], labels=rows.y[positions], weights=rows.weights[positions], positions=positions
    )
