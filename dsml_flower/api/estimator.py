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
from dsml_flower.tables.table import Column, Table

_LABEL = "(label)"  # No column of X can be taken for a label of this name.


def _class_names(classes: np.ndarray) -> tuple[str, ...]:
    return tuple(map(str, classes.tolist()))


def _labelled_table(X: Any, class_indices: np.ndarray, classes: np.ndarray) -> Table:
    """Return the rows as a study's table, whose classes are exactly these."""
    # A frame's numeric columns are features by the caller's choice, whatever their names.
    numeric = tuple(map(str, X.select_dtypes("number").columns)) if hasattr(X, "select_dtypes") else ()
    table = read_table((X, class_indices), ColumnOptions(label=_LABEL, numeric=numeric, family=DEFAULT_FOR_CLASSES))
    origin = replace(table.origin, text_labels=classes.dtype.kind in "OU")
    return replace(table, labels=Column(class_indices, _class_names(classes)), origin=origin)


def _split_by_site(table: Table, site_of_row: np.ndarray, n_rows: int) -> dict[Any, Table]:
    """Return each site's rows, and log the warnings about the whole table, which no part of it has."""
    if site_of_row.shape != (n_rows,):
        raise InputError(
            f"sites must name a site for each of the {n_rows:,} rows, but has the shape {site_of_row.shape}."
        )
    if pd.isna(site_of_row).any():
        raise InputError("Some rows have no site. Give them one, or leave them out.")
    for warning in file_warnings(table.findings):
        log.warning("%s", warning)
    return {site: table.take(np.flatnonzero(site_of_row == site)) for site in dict.fromkeys(site_of_row.tolist())}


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
        """Run the study. `sites` names each row's site, or is a number of even parts."""
        if misaligned(X, y):  # scikit-learn goes by position.
            warnings.warn(f"The rows were matched by position, but {MISALIGNED}", stacklevel=2)
        X = self._validated(X, reset=True)
        y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        self.classes_, class_indices = np.unique(y, return_inverse=True)
        table = _labelled_table(X, class_indices, self.classes_)

        strategy = clone(self._strategy, safe=False)
        if type(strategy) is DSVM:  # scikit-learn's searches expect a poor setting to give a poor model, not an error.
            strategy = MeasuredDSVM(**strategy.get_params())
        # Each value of y is a class: none is merged with a similar spelling, or taken for a measurement.
        settings: dict[str, Any] = {"label": _LABEL, "distinct_levels": [_LABEL], "categorical": [_LABEL]}
        sites = np.asarray(self.sites if sites is None else sites)
        if sites.ndim:
            self.run_ = simulate(strategy, _split_by_site(table, sites, n_rows=len(y)), **settings)
        elif sites.dtype.kind in "iu":
            self.run_ = simulate(strategy, table, sites=int(sites), **settings)
        else:
            raise InputError(f"sites must be a number of sites or each row's site, not {sites.item()!r}.")
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        predicted = self.run_.model._apply("predict", self._validated(X), None)
        return self.classes_[self._class_positions[predicted]]

    def decision_function(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        decisions = self.run_.model.decision_function(self._validated(X))
        if len(self.classes_) == 2:
            is_reversed = self._class_positions[0] == 1  # scikit-learn's positive side is that of `classes_[1]`.
            return -decisions if is_reversed else decisions
        return decisions[:, np.argsort(self._class_positions)]

    def _has_probabilities(self) -> bool:
        method = innermost(self._strategy)
        return method.needs().gives_probabilities or bool(method.settings_for_the_study().get("probability"))

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self.run_.model.predict_proba(self._validated(X))[:, np.argsort(self._class_positions)]

    @property
    def _strategy(self) -> Any:
        return Study().make_method() if self.strategy is None else self.strategy

    @property
    def _class_positions(self) -> np.ndarray:
        """The index in `classes_` of each of the model's classes. A study sorts x2 before x10, and NumPy does not."""
        names = _class_names(self.classes_)
        return np.array([names.index(name) for name in self.run_.model._schema.outcome.names])

    def _validated(self, X: Any, reset: bool = False) -> Any:
        """Return X as a dense array or a frame. Check its columns against the fit's, or with `reset` record them."""
        X = X.toarray() if sparse.issparse(X) else X
        if hasattr(X, "columns"):  # Text columns and missing values are the study's business.
            return validate_data(self, X, reset=reset, skip_check_array=True)
        return validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags
