"""A regression in which a mean or a level stood in for missing values (*gaps*).

Such a model predicts well enough. But its likelihood takes the stand-ins for observations, so its standard errors are
too small and its estimates may be biased. It therefore has no interval or test.
"""

from dsml_flower.methods.regression.report.contents import Coefficient, Estimates
from dsml_flower.methods.regression.settings import RegressionSettings
from dsml_flower.methods.regression.suitability import setting_that_needs_errors
from dsml_flower.support.errors import InputError
from dsml_flower.support.notices import Notice
from dsml_flower.tables.schema import Schema

_WAYS_OUT = "use ⟦impute=20⟧, or leave out the incomplete rows with ⟦complete_cases=True⟧"
NO_INTERVALS = Notice.general(
    f"The estimates have no intervals or p-values, since a stand-in fills any missing value. For those, {_WAYS_OUT}."
)


def require_suited_to_filled_gaps(settings: RegressionSettings, schema: Schema) -> None:
    """Refuse each setting whose result is a test, an interval or a kind of standard error."""
    if not schema.fills_gaps:
        return
    name = setting_that_needs_errors(settings, schema.options)
    if name is not None:
        raise InputError(
            f"{name} needs standard errors, and there are none where a mean or a level stands in for missing "
            f"values. To have them, {_WAYS_OUT}."
        )


def without_errors(estimates: Estimates) -> Estimates:
    """Return the estimates alone. A spline's band is as narrow as its curve, like the lasso's."""
    return estimates._replace(
        coefficients=list(map(_estimate_alone, estimates.coefficients)),
        splines=[curve._replace(low=curve.estimates, high=curve.estimates) for curve in estimates.splines],
        covariance=None,
        wald_tests=[],
        aic=None,
        intervals="none",
    )


def _estimate_alone(row: Coefficient) -> Coefficient:
    unadjusted = row.unadjusted and row.unadjusted._replace(std_error=None, ci_low=None, ci_high=None, p_value=None)
    return row._replace(
        std_error=None, ci_low=None, ci_high=None, p_value=None, unadjusted=unadjusted, within_sites=None
    )
