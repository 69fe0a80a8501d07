"""From the agreed variables to a model's terms, and what one set of terms says of another."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import quoted
from dsml_flower.tables.design import Design
from dsml_flower.tables.formula.parsing import Factor, Formula, Formulas, Term, name_of, parse_formulas
from dsml_flower.tables.limits import MAX_ENCODED_COLUMNS
from dsml_flower.tables.names import column_key
from dsml_flower.tables.schema import Schema


def splines_of(agreed: Schema) -> list[Factor]:
    factors = [] if agreed.options.describing else agreed.options.formulas().factors()
    return [_as_agreed(one, agreed.design) for one in factors if one.df]


def formulas_of(agreed: Schema) -> Formulas:
    """The study's, with a dot standing for the agreed columns that have no other part in the model."""
    options = agreed.options
    named = options.formulas()
    if not named.has_dot:
        return named
    computed = [name for name, one in named.variables.items() if name != one.source.value]
    taken = [*options.roles().values(), options.label, options.site_column, agreed.outcome.column, *computed]
    taken_keys = {column_key(name) for name in taken if name is not None}
    others = [feature.name for feature in agreed.design.features if column_key(feature.name) not in taken_keys]
    if not others:
        raise InputError("No column is left for the dot in ⟦formula⟧. Check ⟦drop⟧.")
    in_the_files = {column_key(name): position for position, name in enumerate(agreed.design.order)}
    others.sort(key=lambda name: in_the_files.get(column_key(name), 0))
    # A subtracted column was never read, but the formula's algebra must find it there to take it out.
    return parse_formulas(options.formula, options.against, (*others, *named.subtracted))


def specified(agreed: Schema, knots: Mapping[str, tuple[float, ...]] | None = None) -> Schema:
    """`agreed` has a feature for each variable. Without `knots`, the result serves only to read a file."""
    schema = _with_model(agreed, knots)
    if agreed.options.scaling != "none":
        return schema
    means, variances = (design := replace(schema.design, scaled=False)).moments()
    variance = float(variances.mean() + means.var()) if design.width else 1.0
    return replace(schema, design=replace(design, variance=variance or 1.0))


def _with_model(agreed: Schema, knots: Mapping[str, tuple[float, ...]] | None) -> Schema:
    options, design = agreed.options, agreed.design
    roles = [*options.roles().values(), *[agreed.outcome.column] * (not options.has_classes)]
    if options.describing or not (roles or options.formula):
        return agreed
    for name in roles:
        _as_agreed(Factor(name), design)
    sources = {column_key(name): one.source for name, one in options.variables().items() if name != one.source.value}
    features = tuple(replace(one, source=sources.get(column_key(one.name))) for one in design.features)
    placed = {
        one.name: one.knots or (tuple(map(float, range(one.df + 1))) if knots is None else knots[one.name])
        for one in splines_of(agreed)
    }
    rest = [(Factor(one.name),) for one in features if column_key(one.name) not in map(column_key, roles)]
    if not (rest or options.formula):
        raise InputError("No column is left to be a predictor. Check ⟦drop⟧.")
    agreed = replace(agreed, design=replace(design, features=features, knots=placed))
    formulas = formulas_of(agreed)
    if formulas.against is not None:
        _refuse_missing_margins(with_terms(agreed, formulas.against).design, "⟦against⟧")
    schema = with_terms(agreed, formulas.model or Formula(tuple(rest), True))
    _refuse_missing_margins(schema.design, "⟦formula⟧")
    return schema


def _refuse_missing_margins(design: Design, setting: str) -> None:
    """R leaves a category's first level out of an interaction if the rest of the term is part of any earlier term.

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
    """Another model of the same rows. A Cox model's baseline hazard stands for an intercept, as in R."""
    terms = tuple(tuple(_as_agreed(factor, schema.design) for factor in term) for term in formula.terms)
    design = replace(schema.design, terms=terms, intercept=formula.intercept or not schema.family.has_intercept)
    if design.width > MAX_ENCODED_COLUMNS:
        widest = name_of(terms[design.widths.index(max(design.widths))])
        raise InputError(
            f"The terms make {design.width:,} columns, and the limit is {MAX_ENCODED_COLUMNS:,}. The widest is "
            f"{quoted(widest)}."
        )
    # Exact for main effects. A product or a spline is taken to vary as much as one of those.
    ones, width = sum(not design.numbers_in(term) for term in terms), max(design.width, 1)
    varying = sum(not any(one.constant for one in design.numbers_in(term)) for term in terms)
    variance = varying / width - (ones / width) ** 2
    return replace(schema, design=replace(design, variance=variance if variance > 1e-12 else 1.0))


def _as_agreed(factor: Factor, design: Design) -> Factor:
    try:
        feature = design.feature(factor.feature)
    except KeyError:
        raise InputError(f"No site has enough values of {quoted(factor.feature)}. Leave it out.") from None
    if factor.df and feature.levels is not None:
        raise InputError(f"The term {quoted(factor.name)} needs numbers, and {quoted(feature.name)} is a category.")
    return replace(factor, feature=feature.name)


def with_margins(term: Term, terms: Iterable[Term]) -> tuple[Term, ...]:
    """The term, after those of the model that are part of it."""
    return tuple(other for other in terms if set(other) <= set(term))


def is_spanned(term: Term, by: Sequence[Term], design: Design, intercept: bool) -> bool:
    """Whether other terms' columns add up to this one's, as a category's levels add up to a constant."""

    def covers(other: Term) -> bool:
        rest = list(other)
        for factor in term:
            if (wider := next((one for one in rest if _within(factor, one, design)), None)) is None:
                return False
            if wider.df and not factor.df:  # a spline is 0 at its first knot, so a line takes a constant too
                without_line = tuple(one for one in term if one != factor)
                if not is_spanned(without_line, by, design, intercept):
                    return False
            rest.remove(wider)
        return all(design.feature(one.feature).levels is not None for one in rest)

    return (intercept and not term) or any(map(covers, by))


def _within(factor: Factor, other: Factor, design: Design) -> bool:
    """A line is a spline, and any function of a column is one of its categories."""
    if factor.feature == other.feature:
        return not factor.df or set(design.knots[factor.name]) <= set(design.knots.get(other.name, ()))
    own, wider = design.feature(factor.feature), design.feature(other.feature)
    return wider.levels is not None and list(map(column_key, own.columns)) == list(map(column_key, wider.columns))


def is_nested(inner: Design, outer: Design) -> bool:
    terms = [*inner.model_terms, *[()] * inner.intercept]
    return all(is_spanned(term, outer.model_terms, outer, outer.intercept) for term in terms)
