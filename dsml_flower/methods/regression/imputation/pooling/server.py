"""A regression under ⟦impute⟧: the chains, and then a model of each imputation, all in shared trips."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from dsml_flower.methods.advice import times_fitted
from dsml_flower.methods.regression.copies import Copy
from dsml_flower.methods.regression.imputation.chains.server import Chains, run_chains
from dsml_flower.protocol.sites import Federation
from dsml_flower.report.contents import Findings
from dsml_flower.support.errors import RunError

_IMPUTATIONS_IN_A_FOLD = 5  # Its model is only scored, and mean coefficients need far fewer than their errors do.
_IMPUTATIONS_IN_A_REHEARSAL = 2
_FITS_IN_A_CHAIN = 4  # A sweep costs about as much as one of a fit's trips.


class Copies(NamedTuple):
    fitted: list[Copy]
    findings: Findings  # on how they were made
    level_shares: dict[str, np.ndarray]  # among each category's observed values, if the copies are imputations


def n_imputations(sites: Federation, is_final_fit: bool) -> int:
    """Return how many copies of the rows one fit has."""
    count = sites.schema.options.impute or 1
    return count if is_final_fit else min(count, _IMPUTATIONS_IN_A_FOLD)


def imputed_work(sites: Federation, of_one_fit: float, n_fits: int) -> float:
    """Return the multiply-adds of a study that would take `n_fits` without imputations, those of folds among them."""
    n_folds = times_fitted(sites) - 1
    of_final_fit = n_imputations(sites, is_final_fit=True) * (n_fits - n_folds + _FITS_IN_A_CHAIN)
    of_folds = n_imputations(sites, is_final_fit=False) * n_folds * (1 + _FITS_IN_A_CHAIN)
    return (of_final_fit + of_folds) * of_one_fit


class Imputer(NamedTuple):
    """How a fit comes by its imputations."""

    is_rehearsal: bool = False  # It then runs few and short chains.
    chains: Chains | None = None  # They were run already, for all candidates that are fitted to these rows.

    def chains_of(self, sites: Federation, own_figures: bool) -> Chains:
        """`own_figures` says that each site is asked for estimates or an intercept of its own."""
        if self.chains is not None:
            return self.chains
        count = _IMPUTATIONS_IN_A_REHEARSAL if self.is_rehearsal else n_imputations(sites, sites.delivered)
        return run_chains(sites, count, quick=self.is_rehearsal, own_figures=own_figures)


def fit_copies(
    sites: Federation, fit_copy: Callable[[Federation], Copy], impute: Callable[[Federation], Chains]
) -> Copies:
    """Fit the model to each imputation, or to the rows as they are if nothing is imputed."""
    if sites.schema.options.impute is None:
        return Copies([fit_copy(sites)], Findings(), {})
    chains = impute(sites)
    count = len(chains.imputations)
    findings = Findings(sections=list(chains.sections), notes=list(chains.notes), warnings=list(chains.warnings))
    if not chains.imputations:
        return Copies([fit_copy(sites)], findings, chains.level_shares)

    def fit_imputation(index: int, job: Federation) -> Copy:
        try:
            return fit_copy(chains.completed(job, index))
        except RunError as error:
            if type(error) is not RunError:  # A subclass is a site's failure or refusal, and not this imputation's.
                raise
            raise RunError(f"In imputation {index + 1} of {count}: {error.text}") from None

    fitted = sites.together([(sites.schema, partial(fit_imputation, index)) for index in range(count)])
    return Copies(fitted, findings, chains.level_shares)
