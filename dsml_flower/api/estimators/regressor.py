"""A simulated study as a scikit-learn regressor."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array

from dsml_flower.api.estimators.base import FederatedEstimator
from dsml_flower.api.estimators.private import Range, StatedBounds, StatedLevels, require_epsilon_for
from dsml_flower.api.estimators.rows import LABEL, table_of
from dsml_flower.families import DEFAULT_FOR_MEASUREMENTS, family_named, family_names, settings_of_families
from dsml_flower.methods.base import Method
from dsml_flower.models.applying import amounts
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import InputError


class FederatedRegressor(RegressorMixin, FederatedEstimator):
    """Fits a measurement or a count by running `strategy` over sites made from the rows.

    strategy, sites, random_state: as for `FederatedClassifier`.
    family: gaussian, poisson or negative-binomial. By default it is the strategy's, or else gaussian.
    exposure: the column of a data frame X that each count is over. It is no feature, and `predict` gives counts.
    epsilon, delta, bounds, levels: as for `FederatedClassifier`. With `epsilon`, y is clipped to `y_bounds`.
    After `fit`, `run_` is the run, with its report and its warnings.
    """

    def __init__(
        self,
        strategy: Any = None,
        *,
        family: str | None = None,
        exposure: str | None = None,
        sites: int = 4,
        random_state: Any = None,
        epsilon: float | None = None,
        delta: float | None = None,
        bounds: StatedBounds = None,
        levels: StatedLevels = None,
        y_bounds: Range | None = None,
    ) -> None:
        self.strategy = strategy
        self.family = family
        self.exposure = exposure
        self.sites = sites
        self.random_state = random_state
        self.epsilon = epsilon
        self.delta = delta
        self.bounds = bounds
        self.levels = levels
        self.y_bounds = y_bounds

    def fit(self, X: Any, y: Any, sites: ArrayLike | int | None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Run the study. `sites` names each row's site, or is a number of even parts."""
        X, y = self._training_rows(X, y)
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        self._check_settings()
        settings: dict[str, Any] = {"family": self._family, "exposure": self.exposure}
        if self.epsilon is not None:
            if self.y_bounds is None:
                raise InputError("With epsilon, the range of y cannot be taken from y. State it: y_bounds=(low, high).")
            settings |= {"strategy": self._strategy(), "bounds": {LABEL: self.y_bounds}}
            self.run_ = self._run_privately(X, y, sites, sample_weight, settings)
            return self
        require_epsilon_for(delta=self.delta, bounds=self.bounds, levels=self.levels, y_bounds=self.y_bounds)
        table = table_of(X, y, self._family, self.exposure)
        self.run_ = self._run(self._strategy(), table, sites, sample_weight, settings)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._applied(X, lambda rows: amounts(self._model._schema, rows)["prediction"])

    @property
    def _family(self) -> str:
        held = self.strategy.settings_for_the_study() if isinstance(self.strategy, Method) else {}
        return self.family or held.get("family") or DEFAULT_FOR_MEASUREMENTS

    def _strategy(self) -> Any:
        """Return the given strategy, or else the command's for a measurement, if that fits the family."""
        if self.strategy is not None:
            return self.strategy
        usual = Study().as_measurement()
        assert usual is not None
        return usual.strategy_name if usual.make_method().needs().suits(family_named(self._family)) else None

    def _check_settings(self) -> None:
        if not family_named(self._family).outcome_is_number:
            suitable = settings_of_families(lambda family: family.outcome_is_number)
            raise InputError(
                f"FederatedRegressor takes {' or '.join(suitable)}. For classes use FederatedClassifier, and for a "
                "time to an event use simulate."
            )
        if self.exposure is not None and self.exposure not in list(getattr(self, "feature_names_in_", ())):
            raise InputError("exposure takes the name of a column of X, which must be a data frame that has it.")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if self._family in family_names():
            tags.target_tags.positive_only = family_named(self._family).outcome_kind == "count"
        return tags
