"""A regression under ⟦impute⟧: the chains, and then a model of each imputation, all in shared trips."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from dsml_flower.methods.advice import times_fitted
from dsml_flower.methods.regression.copies import Copy
from dsml_flower.methods.regression.imputation.chains.server import run_chains
from dsml_flower.methods.regression.imputation.pooling.section import PoolingSection
from dsml_flower.protocol.sites import Federation
from dsml_flower.report.contents import Findings
from dsml_flower.support.errors import RunError

_IMPUTATIONS_IN_A_FOLD = 5  # Its model is only scored, and mean coefficients need far fewer than their errors do.
_IMPUTATIONS_IN_A_REHEARSAL = 2
_FITS_IN_A_CHAIN = 4  # A sweep costs about as much as one of a fit's trips.


class Copies(NamedTuple):
    fitted: list[Copy]
    findings: Findings  # on how they were made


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


def fit_copies(
    sites: Federation, fit_copy: Callable[[Federation], Copy], is_rehearsal: bool, own_figures: bool
) -> Copies:
    """Fit the model to each imputation, or without ⟦impute⟧ to the rows as they are.

    `own_figures` says that each site is asked for estimates or an intercept of its own.
    """
    if sites.schema.options.impute is None:
        return Copies([fit_copy(sites)], Findings())
    count = _IMPUTATIONS_IN_A_REHEARSAL if is_rehearsal else n_imputations(sites, sites.delivered)
    chains = run_chains(sites, count, quick=is_rehearsal, own_figures=own_figures)

    def fit_imputation(index: int, job: Federation) -> Copy:
        try:
            return fit_copy(chains.completed(job, index))
        except RunError as error:
            if type(error) is not RunError:  # A subclass is a site's failure or refusal, and not this imputation's.
                raise
            raise RunError(f"In imputation {index + 1} of {count}: {error.text}") from None

    if chains.imputations:
        fitted = sites.together([(sites.schema, partial(fit_imputation, index)) for index in range(count)])
    else:  # Nothing is missing, so all copies are the same.
        fitted = [fit_copy(sites)] * count
    pooling = PoolingSection(count, n_imputations(sites, is_final_fit=False))
    findings = Findings(sections=[*chains.sections, pooling], notes=list(chains.notes), warnings=list(chains.warnings))
    return Copies(fitted, findings)
