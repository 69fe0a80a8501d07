"""The flat model that a private fit starts from, and the sizes that go with it. All come from the noisy counts."""

from typing import NamedTuple

import numpy as np

from dsml_flower.methods.additive.private.cells import Census, Column
from dsml_flower.methods.additive.private.residuals import MAX_CURVATURE_OF_CLASSES, residuals_of
from dsml_flower.protocol.private_sites import PrivateSites

_FIRST_RADIUS = 1.3  # standard deviations of the outcome
_SD_OVER_HALF_WIDTH = 0.25  # if the counts are all in one cell, so that only the bounds give a scale
_DISPERSION_OF_CLASSES = 1.4  # It is between 1 and 2, by how near the risks are to even.
_CURVATURE_OVER_MEAN = 3.0  # of a count
_UNCLIPPED = 0.8  # about this share of the residuals


class Start(NamedTuple):
    unit: float  # of the scores, in which the priors and the intercepts below are stated
    intercepts: np.ndarray
    curvature: np.ndarray  # of the average patient, by function
    max_curvature: float
    radius: float
    dispersion: float  # The variance of a sum of residuals, over its curvature.
    lowest: float = -np.inf  # that the mean score can be, as is the next
    highest: float = np.inf


def start_of(sites: PrivateSites, census: Census) -> Start:
    if sites.schema.family.predicts_classes:
        return _of_classes(sites, census)
    bounds = sites.bounds[sites.schema.outcome.column]
    outcome, *exposure = census.outcome
    values, shares = _distribution(outcome)
    if sites.schema.family.is_least_squares:
        mean = shares @ values
        sd = float(np.sqrt(shares @ np.square(values - mean)) or _SD_OVER_HALF_WIDTH * bounds.half_width)
        curvature = np.array([_UNCLIPPED])
        return Start(
            sd, np.array([mean / sd]), curvature, 1.0, _FIRST_RADIUS * sd, 1.0, bounds.low / sd, bounds.high / sd
        )

    counts = np.ceil(values)  # A cell holds its upper edge, and not its lower one.
    mean = max(shares @ counts, min(census.noise_sd / census.n_patients / 4, bounds.high / 2))
    # One cell shows no spread, and its centre may be far off. A wide radius lets the steps get away from it.
    variance = shares @ np.square(counts - mean) if len(counts) > 1 else mean**2
    sd = np.sqrt(max(variance, mean))
    weight = 1 / np.sqrt(1 + mean)
    log_exposure = sum(np.log(np.dot(*_distribution(column))) for column in exposure)
    return Start(
        unit=1.0,
        intercepts=np.array([np.log(mean) - log_exposure]),
        curvature=np.array([_UNCLIPPED * weight * mean]),
        max_curvature=_CURVATURE_OVER_MEAN * weight * mean,
        radius=max(_FIRST_RADIUS * weight * sd, 1.0),
        dispersion=weight * sd**2 / mean,
    )


def _of_classes(sites: PrivateSites, census: Census) -> Start:
    logs = np.log(census.classes)
    intercepts = logs[1:] - logs[0] if len(logs) == 2 else logs - logs.mean()
    curvature = residuals_of(sites.schema.family, np.zeros(1), intercepts[None], 1.0).curvatures[0]
    return Start(1.0, intercepts, curvature, MAX_CURVATURE_OF_CLASSES, 1.0, _DISPERSION_OF_CLASSES)


def _distribution(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """Return a number's typical values and their shares of the patients."""
    n_values = column.cuts.n_value_cells
    patients = column.patients[:n_values]
    return column.centres[:n_values], patients / patients.sum()
