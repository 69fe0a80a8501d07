"""The predictors of a model whose sites have random effects.

Their `coef` has every random effect at 0, and so predicts for a typical site. A site whose effects were shown has its
own intercept and slopes. Any other is `withheld`, and can predict its own effects from the variances kept here.
"""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from dsml_flower.families.base import OutcomeKind
from dsml_flower.models.linear import Linear, Logistic
from dsml_flower.models.predictors import register_predictor
from dsml_flower.support.serialisation.arrays import Arrays, checked
from dsml_flower.tables.design import Design
from dsml_flower.tables.schema import Schema

_COVARIANCES = ("site_covariance", "group_covariance")


@register_predictor
@dataclass(frozen=True, eq=False)
class MixedLinear(Linear):
    kind = "mixed-linear"
    outcomes: ClassVar[tuple[OutcomeKind, ...]] = ("measurement", "count")

    site_slopes: Arrays = field(default_factory=dict)  # of each site that has an intercept, shaped (1, width)
    covariances: tuple[np.ndarray, ...] = ()  # of the sites' effects, and of any groups' within them
    residual_sd: float | None = None
    reference: dict[str, str] = field(default_factory=dict)  # the chosen levels, which a random slope is set against

    def arrays(self) -> Arrays:
        arrays = super().arrays() | dict(zip(_COVARIANCES, self.covariances, strict=False))
        if self.site_slopes:
            arrays["site_slopes"] = np.array([self.site_slopes[site] for site in self.site_intercepts])
        if self.residual_sd is not None:
            arrays["residual_sd"] = np.array(self.residual_sd)
        if self.reference:
            arrays["reference"] = np.array(list(self.reference.items()))
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays, schema: Schema) -> Self:
        model = super().from_arrays(arrays, schema)
        if len(model.coef) != 1:
            raise ValueError("a mixed model has one linear function")
        further: dict[str, Any] = {}
        further["covariances"] = tuple(checked(arrays, name, (None, None)) for name in _COVARIANCES if name in arrays)
        if "site_slopes" in arrays:
            slopes = checked(arrays, "site_slopes", (len(model.site_intercepts), *model.slopes.shape))
            further["site_slopes"] = dict(zip(model.site_intercepts, slopes, strict=True))
        if "residual_sd" in arrays:
            further["residual_sd"] = float(checked(arrays, "residual_sd", ()))
        if "reference" in arrays:
            further["reference"] = dict(checked(arrays, "reference", (None, 2), "U").tolist())
        return replace(model, **further)

    def unscaled(self, design: Design) -> Self:
        by_site = {site: self.at_site(site).unscaled(design) for site in self.site_slopes}
        typical = super().unscaled(design)
        site_intercepts = typical.site_intercepts | {site: model.intercepts for site, model in by_site.items()}
        site_slopes = {site: model.slopes for site, model in by_site.items()}
        return replace(typical, site_intercepts=site_intercepts, site_slopes=site_slopes)

    @property
    def baseline_sites(self) -> list[str]:
        """There is nothing to choose among unless some site has shown its effects."""
        return [] if set(self.site_intercepts) <= set(self.withheld) else list(self.site_intercepts)

    def at_site(self, site: str | None) -> Self:
        if site not in self.site_intercepts and not self.baseline_sites:
            return self  # A new site is a typical one.
        model = super().at_site(site)
        if site is None or site not in self.site_slopes:
            return model
        return replace(model, coef=np.column_stack([self.site_slopes[site], model.intercepts]), site_slopes={})

    def for_delivery(self) -> Self:
        """Return the model without any site's effects. No site may see another's, and each can predict its own."""
        typical = dict.fromkeys(self.site_intercepts, self.intercepts)
        return replace(self, site_intercepts=typical, site_slopes={}, withheld=tuple(typical))

    def own_fit(self) -> tuple[str, dict[str, Any]]:
        return "random-effects", {
            "coef": self.coef[0].tolist(),
            "covariances": [matrix.tolist() for matrix in self.covariances],
            "residual_sd": self.residual_sd,
            "reference": self.reference,
        }


@register_predictor
@dataclass(frozen=True, eq=False)
class MixedLogistic(MixedLinear, Logistic):
    kind = "mixed-logistic"
    outcomes = ("classes",)
