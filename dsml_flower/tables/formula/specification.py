"""From the agreed variables to a model's terms, and what one set of terms says of another.

A factor is a variable as a term uses it, and a margin of a term is that term without one of its factors.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import quoted
from dsml_flower.tables.design import Design
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.formula.grouping_terms import RandomTerm
from dsml_flower.tables.formula.parsing import parse_formulas
from dsml_flower.tables.formula.structure import Factor, Formula, Formulas, Term, name_of
from dsml_flower.tables.limits import MAX_ENCODED_COLUMNS, MAX_LEVELS
from dsml_flower.tables.names import column_key
from dsml_flower.tables.schema import Schema

_NO_VARIANCE = 1e-12  # Anything less is rounding noise.


def splines_of(agreed: Schema) -> list[Factor]:
    """Return the splines that the study's formulas ask for."""
    formulas = agreed.options.formulas()
    factors = formulas.factors() if agreed.options.has_terms else []
    if formulas.score is not None:
        factors = list(dict.fromkeys([*factors, *formulas.score.factors()]))
    return [_as_agreed(factor, agreed.design) for factor in factors if factor.df]


def formulas_of(agreed: Schema) -> Formulas:
    """Return the study's formulas, with a dot standing for the agreed columns that have no other part in the model."""
    options = agreed.options
    named = options.formulas()
    if not named.has_dot:
        return named
    computed = [name for name, variable in named.variables.items() if name != variable.source.value]
    taken = [*options.roles().values(), options.label, options.site_column, agreed.outcome.column, *computed]
    taken += [*named.strata_columns(), *options.only_for_imputation()]
    taken_keys = {column_key(name) for name in taken if name is not None}
    others = [feature.name for feature in agreed.design.features if column_key(feature.name) not in taken_keys]
    if not others:
        raise InputError("No column is left for the dot in ⟦formula⟧. Check ⟦drop⟧.")
    in_the_files = {column_key(name): position for position, name in enumerate(agreed.design.order)}
    others.sort(key=lambda name: in_the_files.get(column_key(name), 0))
    # A subtracted column was never read, but the formula's algebra must find it there to take it out.
    return parse_formulas(options.formula, options.against, (*others, *named.subtracted), options.site_column)


def specified(agreed: Schema, knots: Mapping[str, tuple[float, ...]] | None = None) -> Schema:
    """Return the schema with its model's terms, and with its numbers left unscaled if `scaling` is "none".

    Without `knots`, the result serves only to read a file.
    """
    schema = _with_model(agreed, knots)
    if agreed.options.scaling != "none":
        return schema
    design = replace(schema.design, scaled=False)
    # A kernel's gamma="scale" divides by the variance of all cells of the matrix, which is different without scaling.
    # It is the mean variance within the columns plus the variance between their means, and 1 stands in for 0.
    means, variances = design.moments()
    variance = float(variances.mean() + means.var()) if design.width else 1.0
    return replace(schema, design=replace(design, variance=variance or 1.0))


def _with_model(agreed: Schema, knots: Mapping[str, tuple[float, ...]] | None) -> Schema:
    """Return the schema with the formula's terms or, without a formula, a term for each column that has no role.

    A column has a *role* if it is the time, the exposure, the weights or a numeric outcome. It is then a feature of the
    design, but by default no predictor.
    """
    options = agreed.options
    if not options.has_terms:  # A description has no model, but its propensity score may have splines.
        of_the_score = {spline.name: _knots_of(spline, knots) for spline in splines_of(agreed)}
        return replace(agreed, design=replace(agreed.design, knots=of_the_score))
    role_columns = list(options.roles().values())
    if not options.has_classes:
        role_columns.append(agreed.outcome.column)
    if not (role_columns or options.formula or options.only_for_imputation()):
        return agreed  # Every feature is a predictor, which is a design's default.
    for name in role_columns:
        _as_agreed(Factor(name), agreed.design)  # It refuses a column that has no feature.
    features = _features_with_sources(agreed)
    knots_by_spline = {spline.name: _knots_of(spline, knots) for spline in splines_of(agreed)}
    no_terms = set(map(column_key, [*role_columns, *options.only_for_imputation()]))
    main_effects = [(Factor(feature.name),) for feature in features if column_key(feature.name) not in no_terms]
    if not (main_effects or options.formula):
        raise InputError("No column is left to be a predictor. Check ⟦drop⟧.")
    agreed = replace(agreed, design=replace(agreed.design, features=features, knots=knots_by_spline))
    return _with_checked_terms(agreed, Formula(tuple(main_effects), intercept=True))


def _with_checked_terms(agreed: Schema, default: Formula) -> Schema:
    """Return the schema with the terms of its formula, or else of `default`. Both formulas' margins are checked."""
    formulas = formulas_of(agreed)
    _check_slopes_and_strata(formulas, agreed.design)
    if formulas.against is not None:
        _refuse_missing_margins(with_terms(agreed, formulas.against).design, "⟦against⟧")
    schema = with_own_terms(agreed, formulas.model or default)
    _refuse_missing_margins(schema.design, "⟦formula⟧")
    return schema


def _check_slopes_and_strata(formulas: Formulas, design: Design) -> None:
    """Refuse a random slope that has no fixed one, and strata that the sites could not agree or that are too many."""
    for term in formulas.all_random():
        # A test of the mean slope leaves it out of ⟦against⟧, which keeps the random one.
        terms = formulas.model.terms if formulas.model and term in formulas.random else formulas.terms()
        fixed = {fixed_term[0].feature for fixed_term in terms if len(fixed_term) == 1}
        lacking = [slope for slope in term.slopes if slope not in fixed]
        if lacking:
            raise InputError(
                f"The term {quoted(str(term), 100)} needs {quoted(lacking[0])} as a term of ⟦formula⟧ too, or its "
                "slopes would be taken to have a mean of 0. Add that term."
            )
    n_strata = math.prod(design.feature(_as_agreed(Factor(name), design).feature).width for name in formulas.strata)
    if n_strata > MAX_LEVELS:
        raise InputError(f"The columns of strata() make {n_strata:,} strata, and the limit is {MAX_LEVELS:,}.")


def _features_with_sources(agreed: Schema) -> tuple[Feature, ...]:
    """Return the features, each computed one with the expression that makes it."""
    variables = agreed.options.variables()
    sources = {
        column_key(name): variable.source for name, variable in variables.items() if name != variable.source.value
    }
    return tuple(replace(feature, source=sources.get(column_key(feature.name))) for feature in agreed.design.features)


def _knots_of(spline: Factor, placed: Mapping[str, tuple[float, ...]] | None) -> tuple[float, ...]:
    """Return the knots that the formula gives, or else those `placed` by the data, or else stand-ins."""
    if spline.knots:
        return spline.knots
    if placed is None:
        return tuple(map(float, range(spline.df + 1)))
    return placed[spline.name]


def with_score_terms(schema: Schema, formula: Formula) -> Schema:
    """Return the schema with the terms of a propensity score, whose margins are checked."""
    schema = with_terms(schema, formula)
    _refuse_missing_margins(schema.design, "⟦propensity⟧")
    return schema


def _refuse_missing_margins(design: Design, setting: str) -> None:
    """Refuse an interaction whose meaning in R depends on the order of a category's levels.

    R leaves a category's first level out of an interaction if the rest of the term is part of any earlier term.
    In `x:z + x:arm` that forces the first arm's slope to 0. Fitting every slope would silently be another model.
    """
    for position, term in enumerate(design.model_terms):
        earlier = design.model_terms[:position]
        for factor in term:
            margin = tuple(other for other in term if other != factor)
            if not margin or design.feature(factor.feature).levels is None:
                continue
            level_left_out = any(set(margin) <= set(other) for other in earlier)
            if level_left_out and not is_spanned(margin, earlier, design, design.intercept):
                raise InputError(
                    f"In {setting}, the term {quoted(name_of(term))} needs {quoted(name_of(margin))} beside it, or "
                    f"the model would depend on which level of {quoted(factor.feature)} comes first. Add that term."
                )


def with_terms(schema: Schema, formula: Formula) -> Schema:
    """Return the schema with another formula's terms. A Cox model's baseline hazard stands for an intercept."""
    terms = tuple(tuple(_as_agreed(factor, schema.design) for factor in term) for term in formula.terms)
    design = replace(schema.design, terms=terms, intercept=formula.intercept or not schema.family.has_intercept)
    if design.width > MAX_ENCODED_COLUMNS:
        widest = name_of(terms[design.widths.index(max(design.widths))])
        raise InputError(
            f"The terms make {design.width:,} columns, and the limit is {MAX_ENCODED_COLUMNS:,}. The widest is "
            f"{quoted(widest)}."
        )
    # The variance of all cells of the matrix, for gamma="scale", is exact for main effects.
    # A product or a spline is taken to vary as much as one of those.
    n_one_hot = sum(not design.numbers_in(term) for term in terms)
    width = max(design.width, 1)
    n_varying = sum(not any(number.constant for number in design.numbers_in(term)) for term in terms)
    variance = n_varying / width - (n_one_hot / width) ** 2
    return replace(schema, design=replace(design, variance=variance if variance > _NO_VARIANCE else 1.0))


def with_own_terms(schema: Schema, formula: Formula) -> Schema:
    """Return the schema with a formula's random terms too. `with_terms` keeps those that the schema has."""
    random = tuple(_with_agreed_slopes(term, schema.design) for term in formula.random)
    return with_terms(replace(schema, design=replace(schema.design, random=random)), formula)


def random_terms_of_both(schema: Schema) -> tuple[RandomTerm, ...]:
    """Return the random terms of the study's formula and of the one that it is tested against."""
    return tuple(
        dict.fromkeys(_with_agreed_slopes(term, schema.design) for term in schema.options.formulas().all_random())
    )


def _with_agreed_slopes(term: RandomTerm, design: Design) -> RandomTerm:
    return replace(term, slopes=tuple(_as_agreed(Factor(slope), design).feature for slope in term.slopes))


def _as_agreed(factor: Factor, design: Design) -> Factor:
    """Return the factor under its feature's agreed name. Refuse one without a feature, or a spline of a category."""
    try:
        feature = design.feature(factor.feature)
    except KeyError:
        raise InputError(f"No site has enough values of {quoted(factor.feature)}. Leave it out.") from None
    if factor.df and feature.levels is not None:
        raise InputError(f"The term {quoted(factor.name)} needs numbers, and {quoted(feature.name)} is a category.")
    return replace(factor, feature=feature.name)


def with_margins(term: Term, terms: Iterable[Term]) -> tuple[Term, ...]:
    """Return those of `terms` whose factors are all in `term`, in their order.

    For `a:b:c` these are the term itself and every lower one that the model has, such as `a:b` and `a`.
    """
    return tuple(other for other in terms if set(other) <= set(term))


def is_spanned(term: Term, by: Sequence[Term], design: Design, intercept: bool) -> bool:
    """Return whether other terms' columns add up to this one's, as a category's levels add up to a constant."""
    if intercept and not term:
        return True
    return any(_covers(other, term, by, design, intercept) for other in by)


def _covers(other: Term, term: Term, by: Sequence[Term], design: Design, intercept: bool) -> bool:
    """Return whether `other` has a factor as wide as each of `term`'s, and otherwise only categories."""
    unused = list(other)
    for factor in term:
        wider = next((candidate for candidate in unused if _within(factor, candidate, design)), None)
        if wider is None:
            return False
        if wider.df and not factor.df:  # A spline is 0 at its first knot, so a line takes a constant too.
            without_line = tuple(kept for kept in term if kept != factor)
            if not is_spanned(without_line, by, design, intercept):
                return False
        unused.remove(wider)
    return all(design.feature(factor.feature).levels is not None for factor in unused)


def _within(factor: Factor, other: Factor, design: Design) -> bool:
    """Return whether `other` spans `factor`, as a spline does a line, and a column's categories any function of it."""
    if factor.feature == other.feature:
        return not factor.df or set(design.knots[factor.name]) <= set(design.knots.get(other.name, ()))
    feature = design.feature(factor.feature)
    wider = design.feature(other.feature)
    return wider.levels is not None and list(map(column_key, feature.columns)) == list(map(column_key, wider.columns))


def is_nested(inner: Design, outer: Design) -> bool:
    """Return whether the outer model can fit whatever the inner one can."""
    if not all(any(term.lies_within(other) for other in outer.random) for term in inner.random):
        return False
    terms = list(inner.model_terms)
    if inner.intercept:
        terms.append(())  # The term with no factor is the constant.
    return all(is_spanned(term, outer.model_terms, outer, outer.intercept) for term in terms)
