"""The coordinator's part in the rules on a score and its weights, where those are for the total.

A site with rules of its own applies them at its gate. Each verdict goes ahead of the sums that it guards, in the same
trip: a site that objects makes those unreadable.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from dsml_flower.disclosure.hat_matrix import root_of
from dsml_flower.disclosure.leverage import (
    LOW_LEVERAGE,
    NO_DOMINANT_VALUE,
    Carried,
    as_published,
    judged_columns,
    possible_causes,
)
from dsml_flower.disclosure.policy import UNRESTRICTED, Policy
from dsml_flower.disclosure.propensity_weights import (
    ENOUGH_AT_EACH_SCORE,
    ENOUGH_OUTCOMES_IN_GROUPS,
    NO_OUTLYING_WEIGHT,
    WAYS_OUT,
)
from dsml_flower.disclosure.rare_values import NO_RARE_VALUES, Support
from dsml_flower.disclosure.rule import Refusal
from dsml_flower.methods.regression.propensity.messages import (
    CountGroups,
    CountScoreLines,
    JudgeWeights,
    kinds_of_outcome,
)
from dsml_flower.protocol.leverage_messages import JudgeColumns, JudgeTerms, SumProducts
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.errors import RunError
from dsml_flower.tables.formula.lines import column_lines
from dsml_flower.tables.formula.specification import formulas_of, with_terms
from dsml_flower.tables.formula.structure import Formula
from dsml_flower.tables.formula.support import term_lines
from dsml_flower.tables.schema import Schema

Job = tuple[Schema, Callable[[Federation], Any]]
_ALL_ROWS = ((),)  # the one fit, which holds no part back
_OF_THE_SCORE = "That is in the score of ⟦propensity⟧."
_OF_THE_WEIGHTED = f"That is under the weights of ⟦propensity⟧. {WAYS_OUT}"


def _policy_of(sites: Federation) -> Policy:
    return UNRESTRICTED if sites.totals is None else sites.totals.policy


@contextmanager
def _on_the_total(remark: str = "") -> Iterator[None]:
    """Turn a rule's refusal into the error that stops the study."""
    try:
        yield
    except Refusal as refusal:
        raise RunError(f"The sites' policy refuses this ({refusal.rule}): {refusal.why} {remark}".strip()) from None


def verdicts_on_the_score(sites: Federation, within_sites: bool) -> list[Job]:
    """Judge the score's rare values, and return the verdicts to go ahead of its fit. It takes up to two trips."""
    policy = _policy_of(sites)
    if not NO_RARE_VALUES.is_enough(1, policy):
        _require_no_rare_values(sites, within_sites)
    if not LOW_LEVERAGE.applies(policy):
        return []
    return [(sites.schema, _judge_columns), *_verdicts_on_terms(sites, within_sites, _OF_THE_SCORE)]


def verdicts_on_the_weights(sites: Federation, weighted: Schema, products: np.ndarray, within_sites: bool) -> list[Job]:
    """Return the verdicts to go ahead of the first weighted sums. A model's takes a trip, for its X'WX.

    `sites` are under the score's schema, and `products` is the total of `ScoreSpread.weight_products`.
    """
    if not LOW_LEVERAGE.applies(_policy_of(sites)):
        return []
    on_weights = sites.schema, partial(_judge_weights, products=products)
    if not weighted.options.has_terms:
        return [on_weights]
    # Dropping columns never raises a leverage, so one model with the terms of both formulas stands for either.
    terms = tuple(dict.fromkeys(formulas_of(weighted).terms()))
    model = as_published(with_terms(weighted, Formula(terms, intercept=True)))
    of_the_model = partial(_verdicts_on_terms, within_sites=within_sites, remark=_OF_THE_WEIGHTED)
    return sites.together([on_weights, (model, of_the_model)])[1]


def judged_group_sizes(sites: Federation, study: Schema) -> np.ndarray:
    """Return the patients of each treatment group, in one trip. Stop if one has too few with some outcome."""
    policy = _policy_of(sites)
    total = sites.evidence(CountGroups(n_kinds=kinds_of_outcome(study), enough=policy.min_group_rows))
    with _on_the_total():
        ENOUGH_OUTCOMES_IN_GROUPS.require(np.rint(total.outcomes), policy)
        ENOUGH_AT_EACH_SCORE.require(np.rint(total.cells), policy)
    patients = np.rint(total.patients)
    if not patients.all():
        raise RunError("One of the two groups of ⟦propensity⟧ has no patient. Check ⟦where⟧ and ⟦levels⟧.")
    return patients


def _require_no_rare_values(sites: Federation, within_sites: bool) -> None:
    policy = _policy_of(sites)
    schema = sites.schema
    behind = sites.evidence(CountScoreLines(enough=policy.min_group_rows, within_sites=within_sites)).behind
    lines = [*column_lines(schema), *term_lines(schema.design)]
    support = Support(schema, lines, np.rint(behind), is_total=True, within_sites=within_sites)
    with _on_the_total(_OF_THE_SCORE):
        NO_RARE_VALUES.require(support, policy)


def _verdicts_on_terms(sites: Federation, within_sites: bool, remark: str) -> list[Job]:
    """Total the model's X'WX, and return the job in which the sites judge their patients against it."""
    assert sites.totals is not None
    if not sites.totals.allows_hessian(sites.design.width):  # The gate refuses the fit itself.
        return []
    products = sites.total(SumProducts(fits=_ALL_ROWS, within_sites=within_sites)).products
    request = JudgeTerms(fits=_ALL_ROWS, within_sites=within_sites, roots=np.array([root_of(products[0])]))
    return [(sites.schema, partial(_judge_terms, request=request, remark=remark))]


def _judge_terms(sites: Federation, request: JudgeTerms, remark: str) -> None:
    objections = zip(possible_causes(sites.schema), sites.total(request).sites[0], strict=False)
    names = [name for name, n_sites in objections if n_sites]
    with _on_the_total(remark):
        LOW_LEVERAGE.require(Carried(names), _policy_of(sites))


def _judge_columns(sites: Federation) -> None:
    features = judged_columns(sites.schema)
    if not features:
        return
    objections = zip(features, sites.total(JudgeColumns()).sites, strict=True)
    names = [feature.name for feature, n_sites in objections if n_sites]
    with _on_the_total(_OF_THE_SCORE):
        NO_DOMINANT_VALUE.require(Carried(names), _policy_of(sites))


def _judge_weights(sites: Federation, products: np.ndarray) -> None:
    objections = sites.total(JudgeWeights(weight_products=products)).sites
    with _on_the_total():
        NO_OUTLYING_WEIGHT.require(bool(objections.any()), _policy_of(sites))
