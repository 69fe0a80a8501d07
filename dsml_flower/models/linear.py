"""The linear predictors: of a measurement, a log rate, a log hazard or log odds."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from dsml_flower.families.base import OutcomeKind
from dsml_flower.models.baseline_hazard import BaselineHazard
from dsml_flower.models.export.forms import OnnxForm, SklearnForm
from dsml_flower.models.predictors import Predictor, register_predictor
from dsml_flower.models.probabilities import class_probabilities
from dsml_flower.models.shares import Shares, linear_shares
from dsml_flower.support.errors import InputError
from dsml_flower.support.serialisation.arrays import Arrays, checked
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.design import Design
from dsml_flower.tables.formula.strata import count_strata
from dsml_flower.tables.schema import Schema

if TYPE_CHECKING:
    from dsml_flower.models.export.onnx_graph import Value


@register_predictor
@dataclass(frozen=True, eq=False)
class Linear(Predictor):
    """The linear function of a measurement, a log rate or a log hazard."""

    kind = "linear"
    outcomes: ClassVar[tuple[OutcomeKind, ...]] = ("measurement", "count", "survival")
    is_regression = True

    coef: np.ndarray  # (functions, width + 1), with the intercept last.
    site_intercepts: Arrays = field(default_factory=dict)
    guessed: tuple[str, ...] = ()  # The sites whose intercept was not estimable.
    withheld: tuple[str, ...] = ()  # The sites that kept their intercept. Each has a new site's in its place.
    hazard: BaselineHazard | None = field(default=None, kw_only=True)

    @property
    def slopes(self) -> np.ndarray:
        return self.coef[:, :-1]

    @property
    def intercepts(self) -> np.ndarray:
        return self.coef[:, -1]

    @property
    def shared_parameters(self) -> np.ndarray:
        """All that a site needs to fit its own intercept."""
        return self.slopes

    def own_fit(self) -> tuple[str, dict[str, Any]]:
        """Return the trainer with which a site that is `withheld` makes its own model, and that trainer's settings."""
        return "intercept", {"slopes": self.shared_parameters.tolist()}

    def arrays(self) -> Arrays:
        arrays = {"coef": self.coef}
        if self.hazard is not None:
            arrays |= self.hazard.arrays()
        if self.guessed:
            arrays["guessed"] = np.array(self.guessed)
        if self.site_intercepts:
            if self.withheld:
                arrays["withheld"] = np.array(self.withheld)
            arrays["sites"] = np.array(list(self.site_intercepts))
            arrays["site_intercepts"] = np.array(list(self.site_intercepts.values()))
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays, schema: Schema) -> Self:
        linear = cls.of_functions(arrays, schema.outcome.n_linear_predictors, schema.design.width)
        if schema.outcome.kind != "survival":
            return linear
        return replace(linear, hazard=BaselineHazard.among(arrays, count_strata(schema)))

    @classmethod
    def of_functions(cls, arrays: Arrays, n_functions: int, width: int) -> Self:
        coef = checked(arrays, "coef", (n_functions, width + 1))
        guessed = _site_names(arrays, "guessed")
        if "sites" not in arrays:
            return cls(coef, guessed=guessed)
        sites = _site_names(arrays, "sites")
        intercepts = checked(arrays, "site_intercepts", (len(sites), len(coef)))
        return cls(coef, dict(zip(sites, intercepts, strict=True)), guessed, _site_names(arrays, "withheld"))

    def decision(self, X: np.ndarray) -> np.ndarray:
        values = X @ self.slopes.T + self.intercepts
        return values[:, 0] if len(self.coef) == 1 else values

    def column_shares(self, design: Design, X: np.ndarray) -> Shares | None:
        return linear_shares(design, X, self.slopes, self.intercepts)

    def as_linear(self) -> "Linear":
        if len(self.coef) == 1:
            return self
        # Only the differences between classes count, and scikit-learn's coefficients sum to zero.
        return Linear(self.coef - self.coef.mean(axis=0))

    def unscaled(self, design: Design) -> Self:
        """Return the same function, of columns that `design` has not centred and scaled."""
        centres, scales = design.scalings()
        slopes = self.slopes / scales
        shift = slopes @ centres
        site_intercepts = {site: intercept - shift for site, intercept in self.site_intercepts.items()}
        return replace(self, coef=np.column_stack([slopes, self.intercepts - shift]), site_intercepts=site_intercepts)

    @property
    def baseline_sites(self) -> list[str]:
        return list(self.site_intercepts)

    @property
    def guessed_site(self) -> str | None:
        return self.guessed[0] if self.guessed and not self.site_intercepts else None

    @property
    def withholding_site(self) -> str | None:
        return self.withheld[0] if self.withheld and not self.site_intercepts else None

    def at_site(self, site: str | None) -> Self:
        if site is None or not self.site_intercepts:
            return self
        if site not in self.site_intercepts:
            raise InputError(
                f"The model has no baseline for site {quoted(site)}, only for {listed(self.site_intercepts)}."
            )
        return replace(
            self,
            coef=np.column_stack([self.slopes, self.site_intercepts[site]]),
            site_intercepts={},
            guessed=(site,) if site in self.guessed else (),
            withheld=(site,) if site in self.withheld else (),
        )

    def onnx_form(self, X: "Value") -> OnnxForm:
        return OnnxForm(X @ self.slopes.T + self.intercepts)

    def sklearn_form(self) -> SklearnForm | None:
        return SklearnForm([], self.slopes.copy(), self.intercepts.copy())


def _site_names(arrays: Arrays, name: str) -> tuple[str, ...]:
    """Return the sites that an optional array lists."""
    if name not in arrays:
        return ()
    return tuple(checked(arrays, name, (None,), "U").tolist())


@register_predictor
@dataclass(frozen=True, eq=False)
class Logistic(Linear):
    """Linear functions that are log odds: one for two classes, and otherwise one for each class."""

    kind = "logistic"
    outcomes = ("classes",)

    @property
    def gives_probabilities(self) -> bool:
        return True

    def scores(self, X: np.ndarray) -> np.ndarray:
        return class_probabilities(self.decision(X))
