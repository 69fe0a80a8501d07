"""The messages of Newton's method. Under `profiled`, each site has its own intercept, and eliminates it.

Each field of a reply declares, in `Discloses`, the kind of figure that it gives away. A "function" is a linear
predictor. A line is one estimate of the table of coefficients, such as `age` or `sex=male`.
"""

from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import FiniteFloat, NonNegativeInt, PositiveInt

from dsml_flower.methods.regression.terms import Terms, extra_count, functions_of
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import ANY, Body, Reply, Request, Sums, SumsRequest
from dsml_flower.support.errors import InputError
from dsml_flower.support.serialisation.arrays import checked
from dsml_flower.tables.feature import Positive
from dsml_flower.tables.schema import Schema

MAX_PARAMETERS = 4_000  # a Hessian of 128 MB


@dataclass(frozen=True, kw_only=True)
class LogisticSettings:
    """For a site that fits a penalised model of its own rows. C is the inverse penalty."""

    method: Literal["logistic"] = "logistic"
    C: float


@dataclass(frozen=True, kw_only=True)
class InterceptSettings:
    """For a site that fits its own intercept to a model's slopes."""

    method: Literal["intercept"] = "intercept"
    slopes: list[list[float]]


@dataclass(frozen=True, kw_only=True)
class FitSettings:
    """A regression's settings, as the solver and the sites take them."""

    C: float | None
    site_intercepts: bool
    reference: dict[str, str]
    robust: bool
    firth: bool
    rounds: int
    l1: float | None = None
    weight_unit: Positive | None = None  # the mean of sampling weights; None for frequency weights
    hidden: tuple[NonNegativeInt, ...] | None = None  # given only in the adjustment for site, as in `OfSlopes`
    conditional_up_to: NonNegativeInt = 0  # the rows up to which a site uses the conditional likelihood
    guard_few_patients: bool = False  # whether a line of few patients has at least the model's variance
    allows_for_score: bool = False  # whether the sandwich allows for the estimation of a propensity score

    @property
    def is_penalised(self) -> bool:
        return self.C is not None or self.l1 is not None or self.firth


def parameter_count(schema: Schema, profiled: bool = False) -> int:
    """Return the length of the gradient. A `profiled` model has no intercept among its parameters."""
    width = schema.design.width if profiled else schema.design.width + 1
    return functions_of(schema) * width + extra_count(schema)


def quadratic_shapes(schema: Schema, profiled: bool = False) -> dict[str, tuple[int, ...]]:
    size = parameter_count(schema, profiled)
    return {"hessian": (size, size), "moment": (size,)}


_Hessian = Annotated[np.ndarray, Discloses("hessians", "sums of products of columns (a Hessian) at a site's own fit")]
_Moment = Annotated[np.ndarray, Discloses("gradients", "sums that point to that fit, as a start for the shared one")]


class Quadratic(Sums):
    """A loss as t'Ht / 2 - moment't."""

    hessian: _Hessian
    moment: _Moment


class StartConstants(NamedTuple):
    """What `Start.constants` holds, for one site or in total."""

    total_weight: float
    saturated: float  # The log-likelihood of a perfect fit.
    intercept_gain: float  # Twice what a site's own intercept takes from the loss, in the adjustment for site.
    free_sites: float  # Those whose likelihood is not conditional.
    loss_at_zero: float  # Of least squares, in the adjustment for site.


class Start(Sums):
    """The quadratic model of a site's loss at its own fit, with some constants of its likelihood.

    It is no subclass of `Quadratic`, whose requests would then seem to disclose the constants too.
    """

    hessian: _Hessian
    moment: _Moment
    # The fields of `StartConstants`, in order.
    constants: Annotated[
        np.ndarray,
        Discloses("moments", "the sum of the weights, and of a count's log factorials"),
        Discloses("gradients", "how badly a trial model fits (its loss)"),
    ]


class Leverages(Sums):
    penalty_gradient: Annotated[np.ndarray, Discloses("gradients", "the gradient of Firth's penalty")]


class SummedDerivatives(Sums):
    loss: Annotated[np.ndarray, Discloses("gradients", "how badly a trial model fits (its loss)")]
    pearson: Annotated[np.ndarray, Discloses("gradients", "how badly a trial model fits (its loss)")]
    gradient: Annotated[np.ndarray, Discloses("gradients", "sums that show how to improve it (its gradient)")]
    hessian: Annotated[np.ndarray, Discloses("hessians", "sums of products of columns at that model (its Hessian)")]


class DerivativesWithTheta(Sums):
    """The `hessian` gives Newton's step, and the `information` the standard errors.

    It is no subclass of `SummedDerivatives`, whose requests would then seem to disclose the information too.
    """

    loss: Annotated[np.ndarray, Discloses("gradients", "how badly a trial model fits (its loss)")]
    pearson: Annotated[np.ndarray, Discloses("gradients", "how badly a trial model fits (its loss)")]
    gradient: Annotated[np.ndarray, Discloses("gradients", "sums that show how to improve it (its gradient)")]
    hessian: Annotated[np.ndarray, Discloses("hessians", "sums of products of columns at that model (its Hessian)")]
    information: Annotated[np.ndarray, Discloses("hessians", "the Hessian that the model expects")]
    deviance: Annotated[np.ndarray, Discloses("gradients", "how badly a trial model fits (its loss)")]


class SummedGradient(Sums):
    loss: Annotated[np.ndarray, Discloses("gradients", "how badly a trial model fits (its loss)")]
    gradient: Annotated[np.ndarray, Discloses("gradients", "sums that show how to improve it (its gradient)")]


class ScoreProducts(Sums):
    score_products: Annotated[
        np.ndarray,
        Discloses("hessians", "for robust errors, the summed outer products of each patient's gradient"),
    ]
    concentration: Annotated[np.ndarray, Discloses("gradients", "for robust errors, how many patients a line rests on")]


class WeightKind(Sums):
    total: Annotated[np.ndarray, Discloses("moments", "the sum of the weights")]  # in units of the column's agreed mean
    fractional: Annotated[np.ndarray, Discloses("moments", "how many sites have weights that are not whole numbers")]


class ExamineWeights(SumsRequest[WeightKind], name="newton.ExamineWeights"):
    doing = "telling sampling weights from frequencies"

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"total": (1,), "fractional": (1,)}


class Weighted(Body):
    """Sampling weights are divided by `weight_unit`, their mean over all sites. Frequency weights have none."""

    weight_unit: Positive | None = None


class ColumnMoments(Sums):
    weight: Annotated[np.ndarray, Discloses("moments", "the sum of the weights")]
    sums: Annotated[np.ndarray, Discloses("moments", "each term's sum and sum of squares")]
    squares: Annotated[np.ndarray, Discloses("moments", "each term's sum and sum of squares")]


class SumColumns(Weighted, SumsRequest[ColumnMoments], name="newton.SumColumns"):
    doing = "standardising the terms, for the lasso"

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"weight": (1,), "sums": (schema.design.width,), "squares": (schema.design.width,)}


class OfSlopes(Weighted):
    """Under `profiled`, a site puts its best intercept beside a `coef` that has none, and takes one that has as it is.

    `hidden` is given in the fit that adjusts a pooled one for site. Those columns are left out of the sums, and a site
    whose rows all have one outcome adds nothing.

    A site of two classes and at most `conditional_up_to` rows gives the likelihood of `Likelihood.conditional`.
    """

    profiled: bool
    hidden: tuple[NonNegativeInt, ...] | None = None
    conditional_up_to: NonNegativeInt = 0


class WithinSiteCounts(Sums):
    """The counts by which the rules for the total judge an adjustment for site.

    They are asked for before every such adjustment, so they also declare what the adjustment itself gives away.
    """

    columns: Annotated[np.ndarray, Discloses("counts", "the rows in which a column differs within a site")]
    outcomes: Annotated[np.ndarray, Discloses("counts", "the rows in which a column differs within a site")]
    sites: Annotated[  # those that would add to the sums, and those that are too small to hide in them
        np.ndarray,
        Discloses("counts", "how many sites can be adjusted for", of_sites=True),
        Discloses("moments", "how the sites' means differ, from which each one's follow if the sites are few"),
    ]


class CountWithinSites(SumsRequest[WithinSiteCounts], name="newton.CountWithinSites"):
    doing = "counting the rows that differ within a site"
    counts_sites = True

    enough: PositiveInt  # a site counts no further

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"columns": (schema.design.width,), "outcomes": (max(schema.outcome.count, 1),), "sites": (2,)}


class FitLocally(OfSlopes, SumsRequest[Start], name="newton.FitLocally"):
    doing = "fitting a start at each site"

    settings: LogisticSettings

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return quadratic_shapes(schema, self.profiled) | {"constants": (5,)}


class Differentiate(OfSlopes, SumsRequest[SummedDerivatives], name="newton.Differentiate"):
    doing = "summing gradients and Hessians"

    coef: np.ndarray  # (functions, width), then any extra parameters, and the intercept unless it is profiled

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        size = parameter_count(schema, self.profiled)
        return {"loss": (1,), "pearson": (1,), "gradient": (size,), "hessian": (size, size)}


class DifferentiateWithTheta(OfSlopes, SumsRequest[DerivativesWithTheta], name="newton.DifferentiateWithTheta"):
    doing = Differentiate.doing

    coef: np.ndarray

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        shapes = Differentiate(coef=self.coef, profiled=self.profiled).shapes(schema)
        return shapes | {"information": shapes["hessian"], "deviance": (1,)}


class SumGradients(OfSlopes, SumsRequest[SummedGradient], name="newton.SumGradients"):
    doing = "summing gradients"

    coef: np.ndarray

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"loss": (1,), "gradient": (parameter_count(schema, self.profiled),)}


class SumLeverages(Weighted, SumsRequest[Leverages], name="newton.SumLeverages"):
    doing = "summing the leverages, for Firth's penalty"

    coef: np.ndarray
    root: np.ndarray  # of the inverse of the information over all sites

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"penalty_gradient": (self.coef.size,)}


class SumPatients(OfSlopes, SumsRequest[ScoreProducts], name="newton.SumPatients"):
    doing = "summing over patients, for the robust errors"

    coef: np.ndarray
    # For each line of the table, how a row's score moves its estimate, in the model's standard errors.
    directions: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        size = parameter_count(schema, self.profiled)
        return {"score_products": (size, size), "concentration": (2, len(self.directions))}


class InterceptTerms(Reply, name="newton.InterceptTerms"):
    withheld: Annotated[bool, Discloses("names", "whether its own intercept is withheld")]


class AskAboutIntercept(Request[InterceptTerms], name="newton.AskAboutIntercept"):
    message_type = ANY


class InterceptSums(Sums):
    sums: Annotated[np.ndarray, Discloses("gradients", "sums that give one intercept for all sites")]


class SumForIntercept(Weighted, SumsRequest[InterceptSums], name="newton.SumForIntercept"):
    doing = "fitting an intercept for all sites"

    coef: np.ndarray

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"sums": (2, functions_of(schema))}


class SiteIntercept(Reply, name="newton.SiteIntercept"):
    may_be_withheld = True

    intercepts: Annotated[np.ndarray, Discloses("results", "the site's own intercept")]  # of every class
    variances: Annotated[tuple[FiniteFloat | None, ...], Discloses("results", "its standard error")]
    lacking: Annotated[tuple[NonNegativeInt, ...], Discloses("results", "the classes of which it has no row")]


class FitIntercept(Weighted, Request[SiteIntercept], name="newton.FitIntercept"):
    """The site works out the errors itself: they rest on its own line of the Hessian."""

    doing = "fitting each site's intercept"

    coef: np.ndarray
    contrasts: np.ndarray  # a row for each intercept of the table, over the classes but the first
    centre: np.ndarray  # the table's intercept is the fitted one less centre @ slopes
    covariance: np.ndarray  # of `coef`, by the model
    unbounded: np.ndarray  # the directions of `coef` that separation leaves without an estimate
    clustered: np.ndarray  # the sandwich covariance of `coef`, or empty if the errors are the model's
    correction: float  # the sandwich's factor for small samples

    def check(self, reply: SiteIntercept, schema: Schema) -> None:
        checked(vars(reply), "intercepts", (functions_of(schema) + 1,))
        schema.outcome.require_known(np.array(reply.lacking, int))
        if len(reply.variances) != len(self.contrasts):
            raise ValueError("it does not give each intercept's variance")


class SiteEstimates(Reply, name="newton.SiteEstimates"):
    """For each line of the table but the intercept. A site that is too small for them sends none."""

    may_be_withheld = True

    estimates: Annotated[tuple[FiniteFloat | None, ...], Discloses("results", "the site's own estimates")]
    errors: Annotated[tuple[Positive | None, ...], Discloses("results", "their standard errors")]
    df: Annotated[Positive | None, Discloses("results", "their standard errors")]


class FitAlone(Request[SiteEstimates], name="newton.FitAlone"):
    doing = "fitting each site's own model"

    settings: FitSettings
    clustered: bool

    def check(self, reply: SiteEstimates, schema: Schema) -> None:
        lines = [line for line in Terms(schema, True, self.settings.reference).lines if line.term]
        is_complete_or_empty = len(reply.estimates) in (0, len(lines) * functions_of(schema))
        if not is_complete_or_empty or len(reply.errors) != len(reply.estimates):
            raise ValueError("it does not give each term's estimate")


def require_narrow(schema: Schema) -> None:
    """Refuse a model that has too many parameters for its Hessian to be sent."""
    size = parameter_count(schema)
    if size > MAX_PARAMETERS:
        raise InputError(
            f"The columns and classes make {size:,} parameters, and the limit for a Hessian is {MAX_PARAMETERS:,}. "
            "Use ⟦drop⟧, or plain one-shot-sgd or landmark-svm."
        )
