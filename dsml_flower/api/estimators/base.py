"""What the classifier and the regressor share: checking X, and running the study."""

import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, assert_all_finite, check_random_state
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from dsml_flower.analyses.fit.run import Run
from dsml_flower.api.estimators import private, rows
from dsml_flower.api.studies import simulate
from dsml_flower.models.applying import Prepared, prepare
from dsml_flower.models.model import Model
from dsml_flower.report.convergence import Convergence
from dsml_flower.support.cores import single_threaded_blas
from dsml_flower.support.errors import InputError
from dsml_flower.support.log import silenced
from dsml_flower.support.notices import as_notices
from dsml_flower.tables.checks.findings import file_warnings
from dsml_flower.tables.file_format import FileFormat
from dsml_flower.tables.read.pairs import MISALIGNED, misaligned
from dsml_flower.tables.table import Table

_MAX_SEED = 2**31 - 1


class FederatedEstimator(BaseEstimator):
    """Fits by running a strategy over sites that are made from the rows."""

    strategy: Any
    sites: int
    random_state: Any
    epsilon: float | None
    delta: float | None
    bounds: private.StatedBounds
    levels: private.StatedLevels
    run_: Run

    @property
    def _model(self) -> Model:
        check_is_fitted(self, "run_")
        return self.run_.model

    def _applied(self, X: Any, answer: Callable[[Prepared], np.ndarray]) -> np.ndarray:
        """Return the model's answer for these rows. Unlike `run_.model`, it makes no remark on odd ones."""
        model = self._model
        prepared = prepare(model._schema, model._predictor, self._validated(X), FileFormat(), site=None)
        with single_threaded_blas():
            return answer(prepared)

    def _validated(self, X: Any, reset: bool = False) -> Any:
        """Return X as a dense array or a frame. Check its columns against the fit's, or with `reset` record them."""
        X = X.toarray() if sparse.issparse(X) else X
        if hasattr(X, "columns"):  # Text columns and missing values are the study's business.
            return validate_data(self, X, reset=reset, skip_check_array=True)
        min_rows = 2 if reset else 1
        return validate_data(self, X, reset=reset, dtype=None, ensure_all_finite=False, ensure_min_samples=min_rows)

    def _training_rows(self, X: Any, y: Any) -> tuple[Any, np.ndarray]:
        """Check X and y, and record the columns."""
        if hasattr(self, "run_"):  # A fit that fails must not leave an earlier model beside the new columns.
            del self.run_
        if misaligned(X, y):  # scikit-learn goes by position.
            warnings.warn(f"The rows were matched by position, but {MISALIGNED}", stacklevel=3)
        X = self._validated(X, reset=True)
        y = column_or_1d(y, warn=True)
        assert_all_finite(y, input_name="y")
        check_consistent_length(X, y)
        return X, y

    def _run(
        self,
        strategy: Any,
        table: Table,
        sites: ArrayLike | int | None,
        sample_weight: ArrayLike | None,
        settings: dict[str, Any],
    ) -> Run:
        """Run the study in silence. Its warnings are in its report, and only a fit that has not settled raises one."""
        site_of_row = rows.checked_sites(self.sites if sites is None else sites, table.n_rows)
        weights = rows.checked_weights(sample_weight, table.n_rows)
        settings = settings | {"label": rows.LABEL, "complete_cases": False}
        if weights is not None:
            table = rows.with_weights(table, weights)
            settings["weights"] = rows.WEIGHT
        if self.random_state is not None:
            settings["seed"] = self._seed()

        strategy = clone(strategy, safe=False)
        with silenced():
            if isinstance(site_of_row, int):
                run = simulate(strategy=strategy, data=table, sites=site_of_row, **settings)
            else:
                of_kept_rows = site_of_row if weights is None else site_of_row[weights > 0]
                run = simulate(strategy=strategy, data=rows.split_by_site(table, of_kept_rows), **settings)
                run._contents.warnings[:0] = as_notices(file_warnings(table.findings))  # No part of the table has them.

        convergence = run._contents.section(Convergence)
        if convergence is not None and not convergence.settled:
            text = f"{run._contents.strategy} stopped before it settled. print(estimator.run_) says more."
            warnings.warn(text, ConvergenceWarning, stacklevel=3)
        return run

    def _run_privately(
        self,
        X: Any,
        y: np.ndarray,
        sites: ArrayLike | int | None,
        sample_weight: ArrayLike | None,
        settings: dict[str, Any],
    ) -> Run:
        """Run a study with `epsilon`. The `settings` have the strategy, and the label's bounds or levels."""
        if sample_weight is not None:
            raise InputError("epsilon cannot be combined with sample_weight: it has no private form.")
        frame = private.frame_of(X, y)
        settings = settings | {"label": rows.LABEL, "epsilon": self.epsilon, "delta": self.delta}
        settings["bounds"] = private.bounds_by_column(self.bounds, self.levels, frame) | settings.get("bounds", {})
        settings["levels"] = dict(self.levels or {}) | settings.get("levels", {})
        settings["strategy"] = clone(settings["strategy"], safe=False)
        if self.random_state is not None:
            settings["seed"] = self._seed()

        site_of_row = rows.checked_sites(self.sites if sites is None else sites, len(frame))
        with silenced():
            if isinstance(site_of_row, int):
                return simulate(data=frame, sites=site_of_row, **settings)
            by_site = {site: frame[site_of_row == site] for site in dict.fromkeys(site_of_row.tolist())}
            return simulate(data=by_site, **settings)

    def _seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(_MAX_SEED))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "run_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.input_tags.string = True
        return tags
