"""What a family of regression says about itself."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple

from dsml_flower.families.links import IdentityLink, Link, LogLink

if TYPE_CHECKING:
    import numpy as np

    from dsml_flower.families.likelihoods.base import Likelihood, SiteRows
    from dsml_flower.families.likelihoods.matrix import Derivatives
    from dsml_flower.families.likelihoods.row_losses import RowLoss

OutcomeKind = Literal["classes", "survival", "measurement", "count"]


class OutcomeBound(NamedTuple):
    """Values that an outcome cannot have."""

    what: str  # It completes "the column holds ...".
    is_broken: Callable[[np.ndarray], np.ndarray]


class FitTotals(NamedTuple):
    """The totals over all sites at the fitted coefficients."""

    loss: float  # Half the deviance, of the outcome as it was fitted.
    pearson: float  # Pearson's chi-squared.
    saturated: float  # The total of `Likelihood.saturated`.
    n_rows: float  # Counting each row by its frequency weight.
    n_parameters: int
    outcome_scale: float  # What the outcome was divided by for the fit.

    @property
    def residual_df(self) -> float:
        return self.n_rows - self.n_parameters


class Family:
    """A kind of regression: its outcome, likelihood, standard errors, measures, export and words.

    The defaults describe a generalised linear model of a measurement. Such a family needs a `name`, a `link`,
    `row_derivatives` and `variance`. Any other overrides `likelihood` in place of the last two.
    """

    name: str

    # The outcome. Its kind says how the label is read, and what the disclosure rules count.
    outcome_kind: OutcomeKind = "measurement"
    outcome_role = "the outcome"  # As a message about `outcome_bounds` calls it.
    outcome_bounds: tuple[OutcomeBound, ...] = ()
    takes_exposure = False  # Its logarithm is an offset, so the link must be the logarithm.
    keeps_competing_at_risk = False  # Otherwise a competing event censors its row, and the hazards are cause-specific.
    is_ordered = False  # Its classes have an order, and share one linear function.
    suits_classifiers = False  # Whether any classifier, such as an SVM, may be fitted in its place.

    # The fit.
    link: Link = IdentityLink()
    has_intercept = True  # Without one, each site has a baseline that the likelihood does not see.
    has_baseline_hazard = False  # It is estimated on a grid of times, and the sites can share one.
    is_least_squares = False  # The loss is then quadratic, and the outcome is standardised for the fit.
    takes_firth = False  # Its likelihood then has `skews`.
    takes_random_effects = False  # Unless it is least squares, it then has `row_loss`.
    small_sites_inflate = False  # Whether an intercept for each of many small sites inflates the estimates.

    # The parameters beside the coefficients, of which `n_extra` gives the number. None of them is below 0.
    extra_at_fresh_start = 0.0  # Where one starts if the sites' own fits point to 0 or below.
    has_theta = False  # Its likelihood then has `observed_hessian` and `deviance`.

    # The standard errors.
    estimates_dispersion = False  # The dispersion then multiplies the covariance, and tests use Student's t.
    fixed_dispersion: float | None = None  # What report.json gives, where none is measured.
    robust_by_default = False
    robust_note = "The standard errors are robust (sandwich)."
    corrects_clustered_errors = True  # By Liang and Zeger's factor for few clusters.

    # Validation. evaluation/errors.py computes the measures of an outcome without classes.
    measures: tuple[str, ...] = ("rmse", "mae", "r_squared", "mean_error", "calibration_slope")
    metrics: tuple[str, ...] = ("rmse", "mae")  # What can choose a setting. Without classes, the first is the default.

    # Export. The link says how it is written in ONNX.
    sklearn_regressor: str | None = None  # The class of `sklearn.linear_model` that predicts alike, if any does.

    # Words.
    modelled = "mean"  # What the linear predictor stands for, as in "baseline odds".
    ratio_name: str | None = None  # What exp(coefficient) is called. None shows the coefficients as differences.
    fitted_by = "maximum likelihood"
    likelihood_name = "Log-likelihood"
    methods_sentences: tuple[str, ...] = ()  # For the methods paragraph, after the outcome has been described.

    @property
    def short_name(self) -> str:
        """The word before "regression" or "model"."""
        return self.name

    def model_name(self, n_classes: int) -> str:
        return f"{self.short_name} regression"

    @property
    def predicts_classes(self) -> bool:
        return self.outcome_kind == "classes"

    @property
    def compares_classes(self) -> bool:
        """Whether each class has a function of its own, which sets it against a reference class."""
        return self.predicts_classes and not self.is_ordered

    @property
    def needs_time(self) -> bool:
        return self.outcome_kind == "survival"

    @property
    def outcome_is_number(self) -> bool:
        """Otherwise the label holds classes, or says whether a time ended in the event."""
        return self.outcome_kind in ("measurement", "count")

    @property
    def has_ratios(self) -> bool:
        return self.ratio_name is not None

    @property
    def gives_log_likelihood(self) -> bool:
        """Whether `log_likelihood` is whole. Otherwise it lacks a constant, and serves only to compare two models."""
        return self._overrides("saturated") or self._overrides("log_likelihood")

    def n_functions(self, n_classes: int) -> int:
        """Return how many linear functions are fitted."""
        return 1

    def n_extra(self, n_classes: int) -> int:
        """Return how many parameters are fitted beside those of one function. See `LikelihoodWithExtra`."""
        return 0

    def steer(self, derivatives: Derivatives, place: int, extra: float, usual_curvature: float) -> None:
        """Change the total's derivatives in place, if Newton's step would be unsound in one extra parameter."""

    def theta(self, extra: float, standard_error: float, outcome_mean: float) -> tuple[float, float] | None:
        """Return theta and its standard error from the extra parameter's, or None if theta is infinite."""
        raise NotImplementedError

    def mean_terms(self, linear_predictor: np.ndarray, extra: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the mean, or each class's probability, shaped (outputs, rows), in a family with extra parameters.

        Its derivatives follow: that in the linear predictor, and those in `extra`, shaped (outputs, rows, extra).
        """
        raise NotImplementedError

    def likelihood(self, rows: SiteRows) -> Likelihood:
        """Return the likelihood of one site's rows."""
        from dsml_flower.families.likelihoods.glm import GlmLikelihood

        return GlmLikelihood(rows.X, rows.y, rows.weights, 1, self, rows.log_exposure())

    def row_loss(self) -> RowLoss:
        """Return what a mixed model integrates over its random effects."""
        raise NotImplementedError

    def has_conditional_likelihood(self, n_classes: int) -> bool:
        """Return whether a small site can condition its intercept out, by `Likelihood.conditional`."""
        return False

    def row_derivatives(self, y: np.ndarray, linear_predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return half of each row's deviance, and its first and second derivatives in the linear predictor."""
        raise NotImplementedError

    def variance(self, mean: np.ndarray) -> np.ndarray:
        """Return the outcome's variance at each mean, for a dispersion of 1."""
        raise NotImplementedError

    def saturated(self, y: np.ndarray) -> np.ndarray:
        """Return each row's log-likelihood under a perfect fit. Without it, no log-likelihood or AIC is reported."""
        return 0.0 * y

    def row_deviances(self, y: np.ndarray, linear_predictor: np.ndarray) -> np.ndarray:
        """Return each row's deviance, for the measure `mean_deviance`."""
        return 2 * self.row_derivatives(y, linear_predictor)[0]

    def loss_at_zero(self, total_weight: float, n_functions: int) -> float:
        """Return the loss where all coefficients are 0, or infinity if that takes the rows to know."""
        return math.inf

    def deviance(self, fit: FitTotals) -> float:
        return 2 * fit.loss

    def log_likelihood(self, fit: FitTotals) -> float:
        """A family that estimates its dispersion must override this, since its likelihood depends on that."""
        return fit.saturated - fit.loss

    def dispersion(self, fit: FitTotals) -> float | None:
        """Return Pearson's estimate of the dispersion, in the outcome's own unit."""
        if not self.outcome_is_number or fit.residual_df <= 0:
            return None
        return fit.pearson / fit.residual_df

    def dispersion_warnings(self, dispersion: float, deviance: float, residual_df: float) -> list[str]:
        """Return what the dispersion says against the model's own standard errors."""
        return []

    def too_few_rows_for_robust_errors(self) -> str:
        """Return what follows when a family that is `robust_by_default` has to give the model's standard errors."""
        return "They are too small if the outcome varies more than the model assumes."

    def predictions(self, linear_predictor: np.ndarray, exposure: np.ndarray | None) -> dict[str, np.ndarray]:
        """Return the columns that `predict` writes for an outcome without classes. The first is `prediction`."""
        mean = self.link.inverse(linear_predictor)
        if exposure is None:
            return {"prediction": mean}
        return {"prediction": mean * exposure, "rate": mean}

    def require_complete(self) -> None:
        """Refuse a family that would fail in the middle of a study, or give wrong tests in silence."""
        title = type(self).__name__
        if not getattr(self, "name", None):
            raise TypeError(f"{title} needs a name.")
        if not self._overrides("likelihood") and not self._overrides("row_derivatives", "variance"):
            raise TypeError(f"{title} must define row_derivatives and variance, or else likelihood.")
        if self.estimates_dispersion and not self._overrides("log_likelihood"):
            raise TypeError(f"{title} estimates its dispersion, so it must define log_likelihood.")
        if self.takes_exposure and not isinstance(self.link, LogLink):
            raise TypeError(f"{title} takes an exposure, so its link must be LogLink().")
        if not set(self.metrics) <= set(self.measures):
            raise TypeError(f"The metrics of {title} must be among its measures.")

    def _overrides(self, *methods: str) -> bool:
        return all(getattr(type(self), method) is not getattr(Family, method) for method in methods)
