"""A fitted model, and how its parameters are laid out.

A "function" is a linear predictor, and `coef` has a row for each. A "point" is the flat vector of the parameters that
are fitted, or "free": the others are reference levels or collinear, and stay 0. A line is one estimate of the table of
coefficients, such as `age` or `sex=male`.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dsml_flower.methods.regression.mixed.results import RandomEffects
from dsml_flower.methods.regression.newton import Minimum
from dsml_flower.methods.regression.terms import Line, Terms, functions_of, outcome_scaling


class Profile(NamedTuple):
    """A line's 95% profile interval, and its likelihood-ratio test. None is a search that did not settle."""

    low: float | None
    high: float | None
    p_value: float | None


@dataclass(frozen=True)
class Solution:
    """A fitted model, in the encoded columns.

    A model has one linear predictor, or "function", for each class but the first, and otherwise just one.
    `minimum` is over the `columns` that are fitted, for each function in turn.
    """

    terms: Terms
    columns: list[int]
    gram: np.ndarray  # of all columns, by which the others were found collinear
    minimum: Minimum  # its covariance is that of the errors which were asked for
    by_model: np.ndarray  # the inverse of the Hessian
    correction: float  # of a sandwich for small samples; 0 without one
    n_rows: float  # the rows, by their frequency weights
    units: float  # those that are independent: the patients, or else `n_rows`
    parameters: int  # with the sites' intercepts, but for those that are conditioned out
    conditional_sites: int  # that gave the conditional likelihood
    log_likelihood: float
    deviance: float
    dispersion: float | None  # Pearson's, in the outcome's own unit
    last_trial: np.ndarray  # the coefficients at which the sites last gave a Hessian
    of_few_patients: tuple[str, ...] = ()  # the lines whose sandwich gave way to the model's variance
    profiles: tuple[Profile, ...] = ()  # of each fitted line, if they take the place of Wald's intervals
    random: RandomEffects | None = None  # of a mixed model

    @property
    def free(self) -> np.ndarray:
        return free_places(self.terms, self.columns)

    @property
    def coef(self) -> np.ndarray:
        return coef_from(self.terms, self.columns, self.minimum.point)

    def fitted_lines(self) -> tuple[list[Line], np.ndarray]:
        """Return the lines that were not dropped as collinear, and their contrasts among the fitted columns."""
        fitted = set(self.columns)
        lines = [line for line in self.terms.lines if line.column in fitted]
        contrasts = [line.contrast[self.columns] for line in lines]
        return lines, np.reshape(contrasts, (len(lines), len(fitted)))

    @property
    def has_sandwich(self) -> bool:
        return bool(self.correction)

    @property
    def spare_units(self) -> float:
        """The independent patients or rows beyond the number of parameters."""
        return self.units - self.parameters

    @property
    def model_covariance(self) -> np.ndarray:
        """What the covariance would be without a sandwich."""
        schema = self.terms.schema
        if not schema.family.estimates_dispersion:
            return self.by_model
        return self.by_model * (self.dispersion or 0) / outcome_scaling(schema)[1] ** 2

    @property
    def df(self) -> float | None:
        """The df of Student's t, where the standard errors rest on an estimated dispersion.

        Each line of a linear mixed model has its own, and this is the least of them.
        """
        if self.random is not None and self.random.df is not None:
            return min(map(self.random.df.of, self.fitted_lines()[1]), default=None)
        by_variance = self.terms.schema.family.estimates_dispersion and not self.has_sandwich
        return self.n_rows - self.parameters if by_variance else None

    def df_of(self, contrasts: np.ndarray) -> float | None:
        """Return the df of one contrast of the fitted parameters, or the denominator's df of several."""
        if self.random is not None and self.random.df is not None:
            return self.random.df.of(contrasts)
        return self.df

    def covariance_in_a_test(self, contrasts: np.ndarray) -> np.ndarray:
        """Return the covariance by which these contrasts of the fitted parameters are tested together."""
        used = np.flatnonzero(contrasts.any(axis=0))
        return contrasts[:, used] @ self.minimum.covariance[np.ix_(used, used)] @ contrasts[:, used].T


def free_places(terms: Terms, columns: list[int]) -> np.ndarray:
    """Return the positions of the fitted parameters in `coef.ravel()`."""
    functions = functions_of(terms.schema)
    return np.arange(functions * terms.width).reshape(functions, terms.width)[:, columns].ravel()


def coef_from(terms: Terms, columns: list[int], point: np.ndarray) -> np.ndarray:
    """Return all coefficients from the fitted parameters. The others are 0."""
    coef = np.zeros((functions_of(terms.schema), terms.width))
    coef[:, columns] = point.reshape(len(coef), len(columns))
    return coef
