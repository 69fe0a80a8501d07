"""A site's half of DSVM and the ensemble."""

from collections.abc import Iterable
from weakref import WeakValueDictionary

import numpy as np

from dsml_flower.methods.svm.dsvm.messages import Accuracies, FitSVM, LocalSVM, ScoreSVMs, SVMOverMeans, SVMSettings
from dsml_flower.models.predictors import Pairwise, checked_machine
from dsml_flower.site.handlers import handles, trains_alone
from dsml_flower.site.site import Rows
from dsml_flower.support.errors import RunError
from dsml_flower.support.serialisation.arrays import digest_of, unstack
from dsml_flower.trainers.pairwise import PairwiseMachine
from dsml_flower.trainers.panel import Panel

_MOST_MEANS = 1_000
_MANY_MODELS = 16
_panels: WeakValueDictionary[object, Panel] = WeakValueDictionary()  # while a site's workspace holds them


def fit(settings: SVMSettings, rows: Rows) -> tuple[PairwiseMachine, np.ndarray]:
    """The site's own SVM, and its support rows."""
    from dsml_flower.trainers.ovo import fit_with_support

    X, y = rows.X, rows.y
    try:
        return fit_with_support(X, y, settings.kernel_for(rows.design), C=settings.C, weights=rows.weights)
    except ValueError as error:  # the solver's messages speak of settings only
        raise RunError(f"its SVM cannot be fitted. {error}") from None


@trains_alone(SVMSettings)
def fit_alone(settings: SVMSettings, rows: Rows) -> Pairwise:
    return Pairwise(fit(settings, rows)[0], rows.outcome.count)


@handles(FitSVM)
def fit_svm(request: FitSVM, rows: Rows) -> LocalSVM:
    machine, _ = fit(request.settings, rows)
    if not request.row_free or not len(machine.vectors):
        return request.answer(arrays=machine.to_arrays())
    from dsml_flower.methods.svm.dsvm.row_free import refit_over_means
    from dsml_flower.site.cluster_means import cluster_means_of

    clusters = cluster_means_of(rows, _MOST_MEANS)
    machine = refit_over_means(machine, rows.X, rows.y, clusters.means)
    return SVMOverMeans(arrays=machine.to_arrays(), counts=tuple(clusters.counts.tolist()))


@handles(ScoreSVMs)
def score_svms(request: ScoreSVMs, rows: Rows) -> Accuracies:
    def panel_of(chosen: Iterable[int]) -> Panel:
        models = unstack(request.arrays)
        return Panel([checked_machine(models[at], rows.schema) for at in chosen])

    if len(request.chosen) < _MANY_MODELS:
        return Accuracies(accuracies=panel_of(request.chosen).accuracies(rows.X, rows.y, rows.weights))
    # Simulated sites share one process and get the same models, so they check and join them once.
    key = digest_of(request.arrays), rows.design.width, rows.outcome.count
    panel = _panels.get(key) or _panels.setdefault(key, panel_of(range(len(request.arrays["shapes/kernel"]))))
    accuracies = rows.remember(key, lambda: panel).accuracies(rows.X, rows.y, rows.weights)
    return Accuracies(accuracies=accuracies[list(request.chosen)])
