"""A simulated study as a scikit-learn classifier."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils import Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from dsml_flower.api.studies import simulate
from dsml_flower.families import DEFAULT_FOR_CLASSES
from dsml_flower.flower_adapters.in_a_study import innermost
from dsml_flower.flower_adapters.stock_dsvm import DSVM, MeasuredDSVM
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import InputError
from dsml_flower.support.log import log
from dsml_flower.tables.checks.findings import file_warnings
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.read.pairs import MISALIGNED, misaligned
from dsml_flower.tables.reading import read_table
from dsml_flower.tables.table import Column

_LABEL = "(label)"  # so that no column of X is taken for it


def _class_names(classes: np.ndarray) -> tuple[str, ...]:
    return tuple(map(str, classes.tolist()))


class FederatedClassifier(ClassifierMixin, BaseEstimator):
    """Fits by running `strategy` over sites made from the rows. A search can vary its settings, as `strategy__C`.

    strategy: by default, `LandmarkSVM()`.
    sites: into how many even parts `fit` deals the rows when it is not told each row's site.
    After `fit`, `run_` is the run, with its report.
    """

    def __init__(self, strategy: Any = None, *, sites: int = 4) -> None:
        self.strategy = strategy
        self.sites = sites

    def fit(self, X: Any, y: Any, sites: ArrayLike | int | None = None) -> Self:
        """`sites` names each row's site, or is a number of even parts."""
        if misaligned(X, y):  # scikit-learn goes by position
            warnings.warn(f"The rows were matched by position, but {MISALIGNED}", stacklevel=2)
        X, y = self._table(X, reset=True), column_or_1d(y, warn=True)
        check_classification_targets(y)
        self.classes_, indices = np.unique(y, return_inverse=True)
        # A frame's numeric columns are features by the caller's choice, whatever their names.
        numeric = tuple(map(str, X.select_dtypes("number").columns)) if hasattr(X, "select_dtypes") else ()
        table = read_table((X, indices), ColumnOptions(label=_LABEL, numeric=numeric, family=DEFAULT_FOR_CLASSES))
        table = replace(
            table,
            labels=Column(indices, _class_names(self.classes_)),
            origin=replace(table.origin, text_labels=self.classes_.dtype.kind in "OU"),
        )
        strategy, owners = clone(self._strategy, safe=False), np.asarray(self.sites if sites is None else sites)
        if type(strategy) is DSVM:  # scikit-learn's searches expect a poor setting to give a poor model, not an error
            strategy = MeasuredDSVM(**strategy.get_params())
        # A class is whatever y says.
        settings: dict[str, Any] = {"label": _LABEL, "distinct_levels": [_LABEL], "categorical": [_LABEL]}
        if not owners.ndim:
            if owners.dtype.kind not in "iu":
                raise InputError(f"sites must be a number of sites or each row's site, not {owners.item()!r}.")
            self.run_ = simulate(strategy, table, sites=int(owners), **settings)
        elif owners.shape != y.shape:
            raise InputError(
                f"sites must name a site for each of the {len(y):,} rows, but has the shape {owners.shape}."
            )
        elif pd.isna(owners).any():
            raise InputError("Some rows have no site. Give them one, or leave them out.")
        else:
            parts = {site: table.take(np.flatnonzero(owners == site)) for site in dict.fromkeys(owners.tolist())}
            for warning in file_warnings(table.findings):  # of the whole table, so no part has them
                log.warning("%s", warning)
            self.run_ = simulate(strategy, parts, **settings)
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.classes_[self._places[self.run_.model._apply("predict", self._table(X), None)]]

    def decision_function(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        decisions = self.run_.model.decision_function(self._table(X))
        if len(self.classes_) == 2:
            return -decisions if self._places[0] else decisions
        return decisions[:, np.argsort(self._places)]

    def _has_probabilities(self) -> bool:
        method = innermost(self._strategy)
        return method.needs().gives_probabilities or bool(method.settings_for_the_study().get("probability"))

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.run_.model.predict_proba(self._table(X))[:, np.argsort(self._places)]

    @property
    def _strategy(self) -> Any:
        return Study().make_method() if self.strategy is None else self.strategy

    @property
    def _places(self) -> np.ndarray:
        """Where each of the model's classes is in `classes_`. A study sorts `x2` before `x10`, and NumPy does not."""
        names = _class_names(self.classes_)
        return np.array([names.index(name) for name in self.run_.model._schema.outcome.names])

    def _table(self, X: Any, reset: bool = False) -> Any:
        X = X.toarray() if sparse.issparse(X) else X
        if hasattr(X, "columns"):  # text columns and missing values are the study's business
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags
