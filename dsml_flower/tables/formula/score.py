"""The formula of a propensity score, which shares its rows and its variables with the study's other formulas."""

from dataclasses import replace
from functools import lru_cache

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import quoted
from dsml_flower.tables.formula.parsing import parse_formulas, parse_score
from dsml_flower.tables.formula.structure import Formulas, Score
from dsml_flower.tables.names import column_key

_EXAMPLE = 'as in "treated ~ age + sex"'


@lru_cache(maxsize=32)
def formulas_with_score(formula: str | None, against: str | None, propensity: str, site_column: str | None) -> Formulas:
    """Return the study's formulas, with the score and its variables added."""
    formulas = parse_formulas(formula, against, site_column=site_column)
    parsed, has_site = parse_score(propensity, formulas, site_column)
    score = _checked(parsed, has_site)
    variables = dict(formulas.variables)
    for name, variable in score.variables.items():
        known = variables.setdefault(name, variable)
        if known.categorical and not variable.categorical and name != score.treatment:
            raise InputError(f"⟦formula⟧ makes {quoted(name)} a category. Write C({name}) in ⟦propensity⟧ too.")
    return replace(formulas, variables=variables, score=score, says_site=formulas.says_site or parsed.says_site)


def _checked(parsed: Formulas, has_site: bool) -> Score:
    """Return the score, or refuse a formula that is no logistic regression of one column on named others."""
    model = parsed.model
    assert model is not None
    if parsed.outcome is None or parsed.variables[parsed.outcome].source.op != "column":
        raise InputError(f"⟦propensity⟧ needs the treatment's column on the left of its ~, {_EXAMPLE}.")
    if parsed.has_dot:
        raise InputError(
            "⟦propensity⟧ takes no dot, which would bring in what was measured after the treatment. Name the "
            "confounders."
        )
    if model.random or model.strata or model.has_site_strata or model.matched_sets:
        raise InputError(
            "⟦propensity⟧ takes neither random terms nor strata(). To give each site its own intercept, add + site."
        )
    if not model.intercept:
        raise InputError("⟦propensity⟧ needs its intercept. Leave out the 0 or the - 1.")
    if not model.terms:
        raise InputError(f"⟦propensity⟧ names no confounder. Put them on the right of its ~, {_EXAMPLE}.")
    score = Score(parsed.outcome, model, has_site, parsed.variables)
    if column_key(score.treatment) in map(column_key, score.confounders()):
        raise InputError(f"In ⟦propensity⟧, {quoted(score.treatment)} is the treatment, so it cannot be a term too.")
    return score


def check_score(score: Score, outcome_columns: tuple[str | None, ...], dropped: tuple[str, ...]) -> None:
    """Refuse a column of the score that is dropped, or is part of the outcome."""
    columns = set(map(column_key, score.columns()))
    for name in dropped:
        if column_key(name) in columns:
            raise InputError(f"{quoted(name)} is in ⟦propensity⟧, so it cannot be in ⟦drop⟧.")
    for outcome in outcome_columns:
        if outcome is not None and column_key(outcome) in columns:
            raise InputError(
                f"{quoted(outcome)} is part of the outcome, so it cannot be in ⟦propensity⟧. A score rests on what was "
                "known before the treatment."
            )
