"""What a regression reports. A figure of None could not be estimated."""

from typing import Literal, NamedTuple

from dsml_flower.methods.regression.levels.contents import CountsByLevel
from dsml_flower.report.two_stage import TwoStage


class Figures(NamedTuple):
    """The figures of one coefficient in one fit.

    The interval is that of the ratio of odds, rates or hazards. For a measurement it is that of the estimate.
    """

    estimate: float | None = None
    std_error: float | None = None
    ratio: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    p_value: float | None = None


class Coefficient(NamedTuple):
    """A line of the table of estimates."""

    term: str
    outcome: str | None  # the class
    reference: str | None
    estimate: float | None = None  # from here, as in `Figures`
    std_error: float | None = None
    ratio: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    p_value: float | None = None
    unadjusted: Figures | None = None
    within_sites: Figures | None = None  # adjusted for site as well
    differs_within_sites: bool = False  # by enough to change a conclusion
    units: int = 1  # The terminal and the page give the ratio for so many units of the column.
    withheld: bool = False  # It is a site's intercept, which that site's policy withholds.
    # These three are given only under ⟦impute⟧.
    fmi: float | None = None  # the fraction of missing information
    df: float | None = None  # Barnard and Rubin's
    monte_carlo_error: float | None = None  # of the estimate

    @property
    def figures(self) -> Figures:
        return Figures(self.estimate, self.std_error, self.ratio, self.ci_low, self.ci_high, self.p_value)


class Covariance(NamedTuple):
    terms: list[str]
    matrix: list[list[float | None]]


class WaldTest(NamedTuple):
    """The test that all coefficients of a term are 0."""

    term: str
    statistic: float | None
    df: int
    p_value: float | None


class LikelihoodRatio(NamedTuple):
    """The test of the model against another, nested one. Over imputations it is Wald's, and may not be estimable."""

    against: str
    statistic: float | None
    df: int
    p_value: float | None
    log_likelihood: float | None  # of that other model
    aic: float | None


class Curve(NamedTuple):
    """A spline's part of the linear function, less that at `reference`, with its 95% band."""

    term: str
    column: str
    outcome: str | None
    knots: list[float]
    reference: float
    values: list[float]
    estimates: list[float]
    low: list[float]
    high: list[float]


class SiteCoefficient(NamedTuple):
    """A coefficient as one site estimates it alone."""

    site: str
    term: str
    outcome: str | None
    withheld: bool
    figures: Figures


class Heterogeneity(NamedTuple):
    """How far the sites' own estimates of a coefficient differ."""

    term: str
    outcome: str | None
    sites: int
    two_stage: TwoStage
    q: float | None = None
    p_value: float | None = None
    i_squared: float | None = None  # These two are from Q, as DerSimonian and Laird's. `two_stage` has those by REML.
    tau_squared: float | None = None

    def shared_with(self, site: str) -> "Heterogeneity":
        two_stage = self.two_stage.shared_with(site)
        if self.sites > 2:
            return self._replace(two_stage=two_stage)
        # Between two sites, Q would give the other's estimate away.
        return Heterogeneity(self.term, self.outcome, self.sites, two_stage)


class Estimates(NamedTuple):
    """All that is inferred from a fitted regression."""

    coefficients: list[Coefficient]
    reference_class: str | None
    collinear: list[str]
    not_estimable: list[str]
    family: str
    errors: Literal["model", "robust", "clustered"]
    log_likelihood: float | None  # None if the family does not supply it.
    deviance: float | None  # None, like the log-likelihood and the AIC, if the fit is pooled over imputations
    aic: float | None
    parameters: int
    dispersion: float | None
    covariance: Covariance | None
    wald_tests: list[WaldTest]
    splines: list[Curve]
    level_counts: CountsByLevel | None = None
    likelihood_ratio: LikelihoodRatio | None = None
    by_site: list[SiteCoefficient] | None = None
    heterogeneity: list[Heterogeneity] | None = None
    intervals: Literal["wald", "profile", "none"] = "wald"  # The lasso has none.
    sampling_weights: bool = False  # or else any weights are frequencies
    conditional_sites: int = 0  # the sites with a conditional likelihood, in the model or its adjustment for site
    imputations: int = 0  # over which all figures are pooled
