"""The likelihood-ratio test of two models, one of which lies within the other."""

from typing import NamedTuple

import numpy as np

from dsml_flower.methods.regression.estimates import estimated
from dsml_flower.methods.regression.fitting import Solution
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed
from dsml_flower.tables.design import Design
from dsml_flower.tables.formula.parsing import Formula, name_of
from dsml_flower.tables.formula.specification import formulas_of, is_nested, is_spanned, with_terms
from dsml_flower.tables.schema import Schema


class Nested(NamedTuple):
    other: Schema  # of ⟦against⟧
    smaller: Design
    joined: Schema  # the larger model, with the smaller one's terms first, so that the rest are what is tested


def nested_models(schema: Schema) -> Nested | None:
    if (formula := formulas_of(schema).against) is None:
        return None
    other = with_terms(schema, formula)
    if is_nested(other.design, schema.design):
        smaller, larger = other.design, schema.design
    elif is_nested(schema.design, other.design):
        smaller, larger = schema.design, other.design
    else:
        ours, its = schema.design.model_terms, other.design.model_terms
        raise InputError(
            "A likelihood-ratio test needs one model's terms to lie within the other's. Only ⟦against⟧ has "
            f"{listed(name_of(term) for term in its if term not in ours) or 'an intercept'}, and only ⟦formula⟧ "
            f"{listed(name_of(term) for term in ours if term not in its) or 'an intercept'}."
        )
    terms = tuple(dict.fromkeys((*smaller.model_terms, *larger.model_terms)))
    has_constant = is_spanned((), smaller.model_terms, smaller, smaller.intercept)
    return Nested(
        other, smaller, with_terms(schema, Formula(terms, smaller.intercept if has_constant else larger.intercept))
    )


def design_effect(joined: Solution, smaller: Design) -> float:
    """By how much the likelihood ratio is inflated where the model's variance is wrong (Rao and Scott, 1984).

    It is the mean eigenvalue of the tested lines' sandwich covariance, relative to their covariance by the model.
    """
    found, shared = estimated(joined), set(smaller.model_terms)
    if smaller.intercept:
        shared.add(())
    is_tested = np.tile([line.term not in shared for line in found.lines], len(joined.terms.contrasts))
    tested = found.contrasts[is_tested & (found.errors > 0)]
    if not len(tested):
        return 1.0
    tested = tested / np.linalg.norm(tested, axis=1, keepdims=True)
    by_model, by_sandwich = (
        tested @ matrix @ tested.T for matrix in (joined.model_covariance, joined.minimum.covariance)
    )
    return float(np.trace(np.linalg.solve(by_model, by_sandwich))) / len(tested)
