"""A simulated study as a scikit-learn classifier."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from dsml_flower.analyses.fit.run import Run
from dsml_flower.api.estimators.base import FederatedEstimator
from dsml_flower.api.estimators.private import StatedBounds, StatedLevels, require_epsilon_for
from dsml_flower.api.estimators.rows import LABEL, table_of
from dsml_flower.families import DEFAULT_FOR_CLASSES
from dsml_flower.flower_adapters.in_a_study import innermost
from dsml_flower.flower_adapters.stock_dsvm import DSVM, MeasuredDSVM
from dsml_flower.methods.svm import dsvm
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import InputError
from dsml_flower.tables.missing_spellings import USUAL_MISSING
from dsml_flower.tables.table import Column


class FederatedClassifier(ClassifierMixin, FederatedEstimator):
    """Fits by running `strategy` over sites made from the rows. X may be a data frame with text and gaps.

    strategy: a name or an object. A search can vary an object's settings, as `strategy__C`. By default, it is that of
        `dsml-flower fit`.
    sites: into how many even parts `fit` deals the rows when it is not told each row's site.
    class_weight: "balanced", or a mapping from classes to their weights.
    random_state: seeds the dealing and the training. Without it the strategy's seed does, so a fit can be repeated.
    epsilon, delta: fit with differential privacy, whose noise no seed repeats. Nothing is then learnt from the rows
        without noise, so it needs `classes`, and the `bounds` or `levels` of each column.
    bounds: (low, high) by column, or one pair for all. An array's columns are x0, x1 and so on.
    After `fit`, `run_` is the run, with its report and its warnings.
    """

    def __init__(
        self,
        strategy: Any = None,
        *,
        sites: int = 4,
        class_weight: Mapping[Any, float] | str | None = None,
        random_state: Any = None,
        epsilon: float | None = None,
        delta: float | None = None,
        bounds: StatedBounds = None,
        levels: StatedLevels = None,
        classes: ArrayLike | None = None,
    ) -> None:
        self.strategy = strategy
        self.sites = sites
        self.class_weight = class_weight
        self.random_state = random_state
        self.epsilon = epsilon
        self.delta = delta
        self.bounds = bounds
        self.levels = levels
        self.classes = classes

    def fit(self, X: Any, y: Any, sites: ArrayLike | int | None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Run the study. `sites` names each row's site, or is a number of even parts."""
        X, y = self._training_rows(X, y)
        if self.epsilon is not None:
            self.run_ = self._fit_privately(X, y, sites, sample_weight)
            return self
        require_epsilon_for(delta=self.delta, bounds=self.bounds, levels=self.levels, classes=self.classes)
        check_classification_targets(y)
        self.classes_, class_indices = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("y holds only one class, and a classifier needs two or more.")
        table = table_of(X, class_indices, DEFAULT_FOR_CLASSES)
        origin = replace(table.origin, text_labels=self.classes_.dtype.kind in "OU")
        table = replace(table, labels=Column(class_indices, self._class_names), origin=origin)

        # Each value of y is a class: none is merged with a similar spelling, or taken for a measurement.
        settings = {"distinct_levels": [LABEL], "categorical": [LABEL], "class_weight": self._weights_by_name(y)}
        self.run_ = self._run(self._for_a_search(), table, sites, sample_weight, settings)
        return self

    def _fit_privately(
        self, X: Any, y: np.ndarray, sites: ArrayLike | int | None, sample_weight: ArrayLike | None
    ) -> Run:
        """A row whose class is not among `classes` is left out."""
        if self.classes is None:
            raise InputError("With epsilon, the classes cannot be taken from y. List them, as in classes=[0, 1].")
        self.classes_ = np.unique(self.classes)
        name_of = dict(zip(self.classes_.tolist(), self._class_names, strict=True))
        names = np.array([name_of.get(label) for label in y.tolist()], object)
        settings = {"strategy": self.strategy, "class_weight": self.class_weight}
        settings |= {"levels": {LABEL: self._class_names}, "distinct_levels": [LABEL]}
        settings["not_missing"] = [f"{LABEL}={name}" for name in self._class_names if name in USUAL_MISSING]
        return self._run_privately(X, names, sites, sample_weight, settings)

    def predict(self, X: Any) -> np.ndarray:
        predicted = self._applied(X, lambda rows: rows.predictor.predict(rows.X))
        return self.classes_[self._class_positions[predicted]]

    def decision_function(self, X: Any) -> np.ndarray:
        decisions = self._applied(X, lambda rows: rows.predictor.decision(rows.X))
        if decisions.ndim == 1:
            if len(self.classes_) == 2:  # scikit-learn's positive side is that of `classes_[1]`.
                return -decisions if self._class_positions[0] == 1 else decisions
            decisions = np.column_stack([-decisions, decisions])
        return self._for_all_classes(decisions, absent=-np.inf)

    def _has_probabilities(self) -> bool:
        if self.strategy is None or isinstance(self.strategy, str):
            method = Study(strategy=self.strategy).make_method()
        else:
            method = innermost(self.strategy)
        return method.needs().gives_probabilities or bool(method.settings_for_the_study().get("probability"))

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        if not self._model._predictor.gives_probabilities:
            raise InputError("This fit gave no probabilities, and print(estimator.run_) says why.")
        probabilities = self._applied(X, lambda rows: rows.predictor.scores(rows.X))
        return self._for_all_classes(probabilities, absent=0.0)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def _for_a_search(self) -> Any:
        """Return the strategy. scikit-learn's searches expect a poor setting to give a poor model, not an error."""
        if type(self.strategy) is DSVM:
            return MeasuredDSVM(**self.strategy.get_params())
        if isinstance(self.strategy, str) and self.strategy == dsvm.DSVM.name:
            return MeasuredDSVM()
        return self.strategy

    def _weights_by_name(self, y: np.ndarray) -> Mapping[str, float] | str | None:
        """Return the class weights as a study takes them. scikit-learn matches a mapping's keys with the classes."""
        if not isinstance(self.class_weight, Mapping):
            return self.class_weight
        weights = compute_class_weight(dict(self.class_weight), classes=self.classes_, y=y)
        return {name: weight for name, weight in zip(self._class_names, weights.tolist(), strict=True) if weight != 1}

    @property
    def _class_names(self) -> tuple[str, ...]:
        return tuple(map(str, self.classes_.tolist()))

    @property
    def _class_positions(self) -> np.ndarray:
        """The index in `classes_` of each of the model's classes. A study sorts x2 before x10, and NumPy does not."""
        names = self._class_names
        return np.array([names.index(name) for name in self._model._schema.outcome.names])

    def _for_all_classes(self, by_class: np.ndarray, absent: float) -> np.ndarray:
        """Return a column for each of `classes_`. The model lacks a class whose rows all had a weight of 0."""
        columns = np.full((len(by_class), len(self.classes_)), absent)
        columns[:, self._class_positions] = by_class
        return columns
