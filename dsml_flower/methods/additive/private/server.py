"""A private additive model, from its first noisy count to its section of the report."""

import numpy as np

from dsml_flower.methods.additive.predictor import AdditivePredictor
from dsml_flower.methods.additive.private.cells import Census, take_census
from dsml_flower.methods.additive.private.course import Curves, fit_curves
from dsml_flower.methods.additive.report.contents import Curve
from dsml_flower.methods.additive.report.explaining import explain
from dsml_flower.methods.additive.report.section import CurvesSection
from dsml_flower.methods.base import Fit
from dsml_flower.protocol.private_sites import PrivateSites
from dsml_flower.support.errors import InputError
from dsml_flower.support.notices import Notice

_ROUNDED_TO = 10  # The counts that are shown. The last digit of a noisy one would mean nothing.
_MAX_NOISE = 0.25  # in `Curves.noise`. Beyond it, only the strongest effects can be found.


def fit_privately(sites: PrivateSites) -> Fit:
    if not sites.schema.design.predictors:
        raise InputError("An additive model needs a column beside the outcome. Check ⟦drop⟧.")
    census = take_census(sites)
    curves = fit_curves(sites, census)
    predictor = AdditivePredictor(census.grid, curves.values, curves.intercepts)
    return Fit(
        predictor,
        sections=[_section(sites, census, predictor)],
        figures={"patients": census.noisy_patients},
        warnings=_warnings(curves),
    )


def _section(sites: PrivateSites, census: Census, predictor: AdditivePredictor) -> CurvesSection:
    patients = np.concatenate([column.patients for column in census.columns])
    centres = np.concatenate([column.centres for column in census.columns])
    explanation = explain(sites.schema, predictor, patients, centres, {}, _ROUNDED_TO)
    curves = [_without_guessed_values(curve, sites) for curve in explanation.curves]
    return CurvesSection(explanation._replace(curves=curves))


def _without_guessed_values(curve: Curve, sites: PrivateSites) -> Curve:
    """Only a cell that ends at the lower bound is known to hold one value."""
    if curve.is_category:
        return curve
    low = sites.bounds[curve.column].low
    return curve._replace(cells=[cell._replace(only=low if cell.up_to == low else None) for cell in curve.cells])


def _warnings(curves: Curves) -> list[Notice | str]:
    if curves.noise <= _MAX_NOISE:
        return []
    return [
        Notice.general(
            "For so few patients and this ⟦epsilon⟧, the noise hides all but the strongest effects, so most curves are "
            "nearly flat. A flat curve does not show that its column has no effect, and the average prediction may be "
            "far off too. More patients, fewer columns or a larger epsilon would help."
        )
    ]
