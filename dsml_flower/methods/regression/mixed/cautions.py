"""When a mixed model's fit has no result, and when its approximate likelihood is not to be trusted."""

from collections.abc import Sequence

import numpy as np

from dsml_flower.methods.regression.mixed.results import RandomEffects
from dsml_flower.methods.regression.solution import Solution
from dsml_flower.support.errors import RunError
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import counted, listed, printable, quoted
from dsml_flower.tables.formula.grouping_terms import RandomTerm

_FEW_ROWS = 10  # in the mean group
# Of the log odds. If no group has both outcomes, the true SD is infinite, and the approximations stop at 16 or more.
_MAX_SD = 15.0
_MAX_SD_FOR_QUADRATURE = 7.0  # Beyond this, more nodes can change it by over 1%.


def _named(terms: Sequence[RandomTerm]) -> str:
    return listed([str(term) for term in terms])


def not_identified(terms: Sequence[RandomTerm]) -> RunError:
    return RunError(
        f"The rows cannot tell the variances of {_named(terms)} from each other, from the residual variance or from "
        "the fixed effects. That happens if a random slope varies within only one group, if one of its levels has only "
        "one outcome or shares no group with another, if each group is a whole site, or if the fixed terms already "
        "give each group a level. Use a simpler term."
    )


def unbounded_variance(terms: Sequence[RandomTerm]) -> RunError:
    return RunError(
        f"A variance of {_named(terms)} grows without bound. The outcome hardly varies within the groups, or they have "
        "too few events for so many effects. Use a simpler term, or one row for each group."
    )


def not_converged(terms: Sequence[RandomTerm], trips: int) -> RunError:
    return RunError(
        f"The mixed model did not converge in {counted(trips, 'trip')}, so there is no result. Raise ⟦rounds⟧, or use "
        f"simpler terms than {_named(terms)}."
    )


def require_bounded(terms: Sequence[RandomTerm], roots: Sequence[np.ndarray]) -> None:
    """Refuse a maximum that only the approximation has: one where the groups differ hugely at any value of a slope."""
    for term, root in zip(terms, roots, strict=True):
        by_slopes = root[1:].T @ np.linalg.lstsq(root[1:].T, root[0], rcond=None)[0]
        if term.has_intercept and np.linalg.norm(root[0] - by_slopes) > _MAX_SD:
            raise unbounded_variance([term])


def on_overdispersion(solution: Solution, random: RandomEffects) -> list[Notice]:
    """Warn where counts vary more than the family and the random effects allow. No sandwich makes up for that."""
    residual_df = max(solution.n_rows - solution.parameters, 1)
    dispersion = random.pearson / residual_df
    if not solution.terms.schema.family.dispersion_warnings(dispersion, random.deviance, residual_df):
        return []
    remedy = "Give each row an effect, by adding (1 | COL) with a column that numbers the rows, or fit"
    patients = solution.terms.schema.design.random[-1].column
    instead = "⟦site_intercepts=True⟧"
    if patients is not None:  # Only one column can have random effects.
        remedy = "Fit"
        instead = f"⟦group={printable(patients)}⟧"
    return [
        Notice.general(
            f"Even with the random effects, the counts vary {dispersion:.3g} times as much as the model allows, so "
            f"these standard errors and p-values are too small. {remedy} ⟦family=negative-binomial⟧ with {instead} "
            "in place of the random terms."
        )
    ]


def on_approximation(solution: Solution, random: RandomEffects) -> list[Notice]:
    """Warn where a group's few outcomes of two classes leave its effects far from normal."""
    finest = random.components[-1]
    rows_per_group = solution.n_rows / finest.n_groups
    if not (solution.terms.schema.family.predicts_classes and finest.covariance.any()):
        return []
    if random.approximation == "laplace" and rows_per_group < _FEW_ROWS:
        return [
            Notice.general(
                f"The groups of {quoted(finest.group)} have {rows_per_group:.1f} rows on average. With so few, "
                "Laplace's approximation can be far off: the SDs and the estimates are mostly too small, or too large "
                f"if events are rare. With (1 | {finest.group}) as its only random term, a model is fitted by "
                "quadrature, which is far more exact."
            )
        ]
    has_intercept = solution.terms.schema.design.random[-1].has_intercept
    if random.approximation == "quadrature" and has_intercept and finest.sds[0] > _MAX_SD_FOR_QUADRATURE:
        return [
            Notice.general(
                f"The outcome hardly varies within the groups of {quoted(finest.group)}. At so large an SD the "
                f"quadrature's {random.nodes} nodes are too few, so it and the estimates are rough."
            )
        ]
    return []
