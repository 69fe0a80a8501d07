"""The likelihood-ratio test of two models, one of which lies within the other."""

from typing import NamedTuple

import numpy as np

from dsml_flower.methods.regression.estimates import estimated
from dsml_flower.methods.regression.solution import Solution
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed
from dsml_flower.tables.design import Design
from dsml_flower.tables.formula.specification import formulas_of, is_nested, is_spanned, with_own_terms
from dsml_flower.tables.formula.structure import Formula, name_of
from dsml_flower.tables.schema import Schema


class Nested(NamedTuple):
    """The models of one test. ⟦against⟧ is the setting whose formula the study's model is tested against."""

    other: Schema  # of ⟦against⟧
    smaller: Design
    joined: Schema  # the larger model, with the smaller one's terms first, so that the rest are what is tested


def nested_models(schema: Schema) -> Nested | None:
    """Return the models of the study's ⟦against⟧, or None if it has none."""
    formula = formulas_of(schema).against
    if formula is None:
        return None
    other = with_own_terms(schema, formula)
    smaller, larger = _smaller_and_larger(schema.design, other.design)
    terms = tuple(dict.fromkeys((*smaller.model_terms, *larger.model_terms)))
    smaller_has_constant = is_spanned((), smaller.model_terms, smaller, smaller.intercept)
    # The joined model codes its constant as the smaller one does, if that has one: an intercept, or all of a
    # category's levels.
    intercept = smaller.intercept if smaller_has_constant else larger.intercept
    return Nested(other, smaller, with_own_terms(schema, Formula(terms, intercept, larger.random)))


def _smaller_and_larger(model: Design, against: Design) -> tuple[Design, Design]:
    if is_nested(against, model):
        return against, model
    if is_nested(model, against):
        return model, against
    raise InputError(
        "A likelihood-ratio test needs one model's terms to lie within the other's. Only ⟦against⟧ has "
        f"{_only_in(against, model)}, and only ⟦formula⟧ {_only_in(model, against)}."
    )


def _only_in(design: Design, other: Design) -> str:
    names = [name_of(term) for term in design.model_terms if term not in other.model_terms]
    names += [str(term) for term in design.random if term not in other.random]
    return listed(names) or "an intercept"


def is_tested(joined: Solution, smaller: Design) -> np.ndarray:
    """Flag the estimates that only the larger model has."""
    shared = set(smaller.model_terms)
    if smaller.intercept:
        shared.add(())  # The empty term is the intercept.
    flags = np.array([line.term not in shared for line in joined.fitted_lines()[0]], bool)
    return np.tile(flags, len(joined.terms.contrasts))


def design_effect(joined: Solution, smaller: Design) -> float:
    """Return how much the likelihood ratio is inflated where the model's variance is wrong (Rao and Scott, 1984).

    It is the mean eigenvalue of the tested lines' sandwich covariance, relative to their covariance by the model.
    """
    estimates = estimated(joined)
    tested = estimates.contrasts[is_tested(joined, smaller) & (estimates.errors > 0)]
    if not len(tested):
        return 1.0
    tested = tested / np.linalg.norm(tested, axis=1, keepdims=True)
    by_model = tested @ joined.model_covariance @ tested.T
    by_sandwich = tested @ joined.minimum.covariance @ tested.T
    return float(np.trace(np.linalg.solve(by_model, by_sandwich))) / len(tested)
