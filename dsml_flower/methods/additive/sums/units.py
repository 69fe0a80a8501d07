"""The units in which sums by cell travel. A masked sum has a fixed number of decimals, so its size matters."""

from typing import NamedTuple

import numpy as np

from dsml_flower.tables.schema import Schema


class Units(NamedTuple):
    """Both halves derive these from the schema."""

    centre: float  # Under least squares the sites see the outcome, and the scores, less this and over `scale`.
    scale: float
    error: float  # A row's usual slope at a site, before any weight.
    weight: float  # A row's usual weight.

    @classmethod
    def of(cls, schema: Schema) -> "Units":
        weights = schema.options.weights
        weight = 1.0 if weights is None else schema.design.feature(weights).mean
        if not schema.family.outcome_is_number:
            return cls(centre=0.0, scale=1.0, error=1.0, weight=weight)
        outcome = schema.design.feature(schema.outcome.column)
        if schema.family.is_least_squares:
            return cls(centre=outcome.mean, scale=outcome.scale, error=1.0, weight=weight)
        error = max(outcome.mean, 1.0) if schema.outcome.kind == "count" else 1.0
        return cls(centre=0.0, scale=1.0, error=error, weight=weight)

    @property
    def of_sums(self) -> float:
        """The unit of a loss, a gradient and a curvature."""
        return self.error * self.weight

    def standardised(self, values: np.ndarray) -> np.ndarray:
        """Return outcomes, or intercepts, as the sites use them."""
        return (values - self.centre) / self.scale
