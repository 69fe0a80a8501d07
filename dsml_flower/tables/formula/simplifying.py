"""A simpler design, which has none of some lines: a level counts as another, and a number or a term is left out.

A `Line` is a group of rows that a model's sums can single out, such as a level's. It is thin if it has too few
patients. `sizes` says how large each line is, and `whole` is the design before it was simplified.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.design import Design
from dsml_flower.tables.feature import OTHER_LEVEL, Feature
from dsml_flower.tables.formula.grouping_terms import RandomTerm
from dsml_flower.tables.formula.lines import Line, lines_of_feature
from dsml_flower.tables.formula.structure import Factor, Term, name_of


def merged(feature: Feature, thin: Collection[Line], sizes: Mapping[Line, float]) -> Feature | None:
    """Return the category without its `thin` lines, or None if that leaves nothing to tell apart.

    Their rows count as the largest level that remains; or as `(other)`, where a value can go there.
    """
    kept = [line for line in lines_of_feature(feature, exact=False) if line not in thin]
    levels = [line for line in kept if line.kind == "level"]
    if not levels or len(kept) < 2:
        return None
    return replace(
        feature,
        levels=tuple(line.value or "" for line in levels),
        other_level=any(line.kind == "other" for line in kept),
        missing_level=any(line.kind == "gaps" for line in kept),
        stand_in=max(levels, key=lambda line: sizes.get(line, 0)).value,
    )


def simplified(design: Design, whole: Design, thin: Collection[Line], sizes: Mapping[Line, float]) -> Design:
    """Return a fold's `design` without the `thin` lines of the `whole` one. It may have no term left."""

    features, left_out = _simplified_features(design, whole, thin, sizes)
    thin_terms = [set(term) for term in whole.model_terms if Line("term", name_of(term)) in thin]
    terms: list[Term] = []
    intercept = design.intercept
    for term in design.model_terms:
        is_left_out = any(factor.feature in left_out for factor in term)
        if not is_left_out and not any(thin_term <= set(term) for thin_term in thin_terms):
            terms.append(term)
        elif not is_left_out and len(term) == 1:
            terms.append((Factor(term[0].feature),))  # a straight line in the place of a spline
        elif all(design.feature(factor.feature).levels is not None for factor in term):
            intercept = True  # The lost term's one-hot columns added up to a constant.
    if tuple(terms) == design.model_terms:
        return replace(design, features=tuple(features))
    random = _without_slopes(design.random, left_out)
    terms = list(dict.fromkeys(terms))
    return replace(design, features=tuple(features), terms=tuple(terms), intercept=intercept, random=random)


def _without_slopes(random: tuple[RandomTerm, ...], left_out: Collection[str]) -> tuple[RandomTerm, ...]:
    """Return the random terms without the slopes of these features, and without any term that has no effect left."""
    terms = [replace(term, slopes=tuple(name for name in term.slopes if name not in left_out)) for term in random]
    return tuple(term for term in terms if term.has_intercept or term.slopes)


def _simplified_features(
    design: Design, whole: Design, thin: Collection[Line], sizes: Mapping[Line, float]
) -> tuple[list[Feature], set[str]]:
    """Return the features with their thin levels merged, and the names of those that no term may use."""
    thin_columns = {line.name for line in thin if line.kind != "term"}
    features = []
    left_out = set()
    for feature in design.features:
        if feature.name not in thin_columns:
            features.append(feature)
            continue
        simpler = None if feature.levels is None else merged(whole.feature(feature.name), thin, sizes)
        features.append(simpler or feature)
        if simpler is None:
            left_out.add(feature.name)
    return features, left_out


def differences(whole: Design, simpler: Design) -> list[str]:
    """Return a clause for each thing that a simplified design does otherwise than the whole one."""
    clauses = []
    for feature in simpler.predictors:
        lost = [slot for slot in whole.feature(feature.name).slots if slot not in feature.slots]
        if lost and feature.stand_in is not None:
            taken_as = [feature.stand_in]
            if feature.other_level:
                taken_as = [OTHER_LEVEL, *taken_as]
            target = " or ".join(map(quoted, taken_as))
            clauses.append(f"counted {listed(lost)} of {quoted(feature.name)} as {target}")
    lost_terms = [term for term in whole.model_terms if term not in simpler.model_terms]
    straightened = [term for term in lost_terms if len(term) == 1 and (Factor(term[0].feature),) in simpler.model_terms]
    if straightened:
        clauses.append(f"took a straight line for {listed(map(name_of, straightened))}")
    absent = [name_of(term) for term in lost_terms if term not in straightened]
    if absent:
        clauses.append(f"went without {listed(absent)}")
    return clauses
