"""The diagnostics of several imputations' scores as one. Each imputation has its own score and its own weights."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dsml_flower.methods.regression.imputation.pooling.rules import pool_estimates
from dsml_flower.methods.regression.propensity.contents import Balance, Comparison, Diagnostics, Group
from dsml_flower.methods.regression.propensity.weighed import Weighed
from dsml_flower.methods.regression.report.contents import Coefficient


def averaged(copies: Sequence[Weighed]) -> Weighed:
    """Return the first copy with the mean of all copies' diagnostics, and the score's coefficients by Rubin's rules."""
    if len(copies) == 1:
        return copies[0]
    each = [copy.diagnostics for copy in copies]
    diagnostics = Diagnostics(
        coefficients=_pooled_coefficients([found.coefficients for found in each]),
        groups=[_mean_group(groups) for groups in zip(*(found.groups for found in each), strict=True)],
        overlap=each[0].overlap,  # A mean of rounded counts could be a small one.
        balance=[_mean_balance(lines) for lines in zip(*(found.balance for found in each), strict=True)],
        beyond_overlap=float(np.mean([found.beyond_overlap for found in each])),
        differs_by_site=2 * sum(found.differs_by_site for found in each) >= len(each),
    )
    return replace(copies[0], diagnostics=diagnostics, imputations=len(copies))


def _mean_group(groups: Sequence[Group]) -> Group:
    patients, effective_patients = np.mean([group[1:] for group in groups], axis=0)
    return Group(groups[0].level, round(patients), float(effective_patients))


def _mean_balance(lines: Sequence[Balance]) -> Balance:
    before = _mean_comparison([line.before for line in lines])
    return lines[0]._replace(before=before, after=_mean_comparison([line.after for line in lines]))


def _mean_comparison(comparisons: Sequence[Comparison | None]) -> Comparison | None:
    """What is withheld in any imputation is withheld."""
    if None in comparisons:
        return None
    control, treated, difference = np.mean(np.array(comparisons, float), axis=0).tolist()
    return Comparison(control, treated, None if math.isnan(difference) else difference)


def _pooled_coefficients(tables: Sequence[list[Coefficient]]) -> list[Coefficient]:
    """Pool each line. One that some imputation could not estimate has no figures."""
    from dsml_flower.methods.regression.inference import figures  # SciPy is slow to import.

    by_name = [{line.term: line for line in table} for table in tables]
    pooled_lines = []
    for first in tables[0]:
        lines = [table[first.term] for table in by_name if first.term in table]
        estimates = [line.estimate for line in lines if line.estimate is not None]
        errors = [line.std_error for line in lines if line.std_error is not None]
        if len(errors) < len(tables):
            pooled_lines.append(Coefficient(first.term, first.outcome, first.reference))
            continue
        pooled = pool_estimates(estimates, errors, complete_df=math.inf)
        of_line = figures(pooled.estimate, pooled.std_error, has_ratios=True, df=pooled.df)
        pooled_lines.append(Coefficient(first.term, first.outcome, first.reference, *of_line))
    return pooled_lines
