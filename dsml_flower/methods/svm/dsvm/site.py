"""A site's half of DSVM and the ensemble.

A row-free SVM is rewritten over cluster means, so that it holds no training row. A `Panel` joins several SVMs, so that
one kernel product scores them all.
"""

from collections.abc import Iterable
from weakref import WeakValueDictionary

import numpy as np

from dsml_flower.methods.svm.dsvm.messages import Accuracies, FitSVM, LocalSVM, ScoreSVMs, SVMOverMeans
from dsml_flower.methods.svm.messages import SVMSettings
from dsml_flower.methods.svm.predictors import Pairwise, checked_machine
from dsml_flower.site.handlers import handles, trains_alone
from dsml_flower.site.site import Rows
from dsml_flower.support.errors import RunError
from dsml_flower.support.serialisation.arrays import digest_of, unstack
from dsml_flower.trainers.pairwise import PairwiseMachine
from dsml_flower.trainers.panel import Panel

_MAX_MEANS = 1_000
_MANY_MODELS = 16  # From so many, a site scores all the request's models, with a panel that sites can share.
_panels: WeakValueDictionary[object, Panel] = WeakValueDictionary()  # while a site's workspace holds them


def fit_local_svm(settings: SVMSettings, rows: Rows) -> tuple[PairwiseMachine, np.ndarray]:
    """Return the site's own SVM, and the indices of its support rows."""
    from dsml_flower.trainers.ovo import fit_with_support

    X = rows.X  # The rows are encoded here, so that a fault in them is not taken for the solver's.
    y = rows.y
    try:
        return fit_with_support(X, y, settings.kernel_for(rows.design), C=settings.C, weights=rows.weights)
    except ValueError as error:  # the solver's messages speak of settings only
        raise RunError(f"its SVM cannot be fitted. {error}") from None


@trains_alone(SVMSettings)
def fit_alone(settings: SVMSettings, rows: Rows) -> Pairwise:
    machine, _ = fit_local_svm(settings, rows)
    return Pairwise(machine, rows.outcome.count)


@handles(FitSVM)
def fit_svm(request: FitSVM, rows: Rows) -> LocalSVM:
    """Send the site's own SVM, rewritten over cluster means if the request is row-free."""
    machine, _ = fit_local_svm(request.settings, rows)
    if not request.row_free or not len(machine.vectors):
        return request.answer(arrays=machine.to_arrays())
    from dsml_flower.methods.svm.dsvm.row_free import refit_over_means
    from dsml_flower.site.cluster_means import cluster_means_of

    clusters = cluster_means_of(rows, _MAX_MEANS)
    machine = refit_over_means(machine, rows.X, rows.y, clusters.means)
    return SVMOverMeans(arrays=machine.to_arrays(), counts=tuple(clusters.counts.tolist()))


@handles(ScoreSVMs)
def score_svms(request: ScoreSVMs, rows: Rows) -> Accuracies:
    """Send the accuracy of each chosen model on the site's rows."""
    if len(request.chosen) < _MANY_MODELS:
        panel = _panel_of(request, request.chosen, rows)
        return Accuracies(accuracies=panel.accuracies(rows.X, rows.y, rows.weights))
    accuracies = _shared_panel(request, rows).accuracies(rows.X, rows.y, rows.weights)
    return Accuracies(accuracies=accuracies[list(request.chosen)])


def _panel_of(request: ScoreSVMs, model_indices: Iterable[int], rows: Rows) -> Panel:
    models = unstack(request.arrays)
    return Panel([checked_machine(models[index], rows.schema) for index in model_indices])


def _shared_panel(request: ScoreSVMs, rows: Rows) -> Panel:
    """Return a panel of all the models. Simulated sites share one process, so they check and join them once."""
    key = (digest_of(request.arrays), rows.design.width, rows.outcome.count)
    panel = _panels.get(key)
    if panel is None:
        n_models = len(request.arrays["shapes/kernel"])  # The stack records the shape of each model's arrays.
        panel = _panels.setdefault(key, _panel_of(request, range(n_models), rows))
    return rows.remember(key, lambda: panel)  # This reference keeps it in `_panels`.
