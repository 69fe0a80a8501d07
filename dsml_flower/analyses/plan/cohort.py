"""The one cohort of a plan, by which Table 1 and every model are of the same patients.

It is said by the setting `required`, so each analysis's saved study.toml repeats it alone. There are two lists of
columns. Every patient needs the *outcomes*: each model's label, times, exposure and weights. A *complete case* also has
the predictors of each model that does not impute. A description takes the first list in a plan that imputes, and
otherwise the second. Its own columns are in neither, so their gaps cost no row. With `complete_cases=False` it
takes the first list in any plan, and so shows the gaps for which the models left rows out.

A subgroup adds nothing to the lists, since it may use a column that only its own patients have.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from dsml_flower.analyses.plan.entries import Entry
from dsml_flower.study.settings import DESCRIBE, EVALUATE, Study
from dsml_flower.tables.names import column_key


class Member(NamedTuple):
    """An analysis, as far as it bears on the cohort."""

    entry: Entry
    reading: Study  # its settings, with those that its model brings
    is_a_subgroup: bool  # it has a condition or a cohort of its own


def takes_complete_cases(study: Study) -> bool:
    """Return whether a gap in one of its predictors, or of its propensity score's, leaves a row out."""
    if study.analysis == DESCRIBE:
        return bool(study.propensity or study.complete_cases) and study.impute is None
    return study.column_options().complete_cases


def hides_its_columns(member: Member) -> bool:
    """Return whether it leaves out rows by columns that only a table can name, so that no other could follow it."""
    study = member.reading
    if member.is_a_subgroup or study.analysis == DESCRIBE or study.columns or not takes_complete_cases(study):
        return False
    return study.formula is None or study.column_options().formulas().has_dot


def with_one_cohort(members: Sequence[Member], imputes: bool) -> list[Study]:
    """Return each analysis's study with the settings that hold it to the cohort. `imputes` is of the whole plan."""
    models = [member for member in members if member.entry.kind != DESCRIBE or member.reading.propensity]
    complete_models = [member for member in models if takes_complete_cases(member.reading)]
    outcomes = _of_the_cohort(models, [_outcome_columns(member.reading) for member in models])
    predictors = _of_the_cohort(complete_models, [_predictors(member.reading) for member in complete_models])
    listed_outcomes = _listed_outcomes([member.reading for member in models if not member.is_a_subgroup])

    studies = []
    for member in members:
        study = member.entry.study
        if study.cohort is not None:  # An earlier result has chosen its rows.
            studies.append(study)
            continue
        may_keep_gaps = imputes or (study.analysis == DESCRIBE and study.complete_cases is False)
        keeps_gaps = study.impute is not None or (may_keep_gaps and not takes_complete_cases(member.reading))
        required = _each_once([*study.required, *outcomes, *([] if keeps_gaps else predictors)])
        study = replace(study, required=tuple(required), where=_both(study.where, listed_outcomes))
        if imputes and not keeps_gaps and study.analysis != EVALUATE:  # A site may lack what the others impute.
            imputed = [name for name in predictors if column_key(name) not in map(column_key, outcomes)]
            study = replace(study, may_lack=tuple(_each_once([*study.may_lack, *imputed])))
        if study.analysis == DESCRIBE and study.complete_cases and complete_models:
            study = replace(study, complete_cases=None)  # It means the models' complete cases, and not its own.
        studies.append(study)
    return studies


def _of_the_cohort(members: Sequence[Member], columns: Sequence[list[str]]) -> list[str]:
    """Return the columns of all that are no subgroups or, if each is one, those that they have in common."""
    of_the_whole = [names for member, names in zip(members, columns, strict=True) if not member.is_a_subgroup]
    if of_the_whole or not members:
        return _each_once(name for names in of_the_whole for name in names)
    common = set.intersection(*(set(map(column_key, names)) for names in columns))
    return _each_once(name for name in columns[0] if column_key(name) in common)


def _outcome_columns(study: Study) -> list[str]:
    """Return the columns that no patient of the cohort may lack."""
    options = study.column_options()
    formulas = options.formulas()
    treatment = [formulas.score.treatment] if formulas.score else []
    if study.analysis == DESCRIBE:
        return treatment
    label = [study.label] if study.label else []
    return [*label, *formulas.outcome_columns(), *options.roles().values(), *formulas.strata_columns(), *treatment]


def _predictors(study: Study) -> list[str]:
    formulas = study.column_options().formulas()
    if study.analysis == DESCRIBE:
        return formulas.score.columns() if formulas.score else []
    return [*formulas.columns(), *study.columns]


def _each_once(columns: Iterable[str]) -> list[str]:
    """Return the columns in order of their names, so that the order of the analyses does not change any study."""
    by_key: dict[str, str] = {}
    for name in columns:
        by_key.setdefault(column_key(name), name)
    return [by_key[key] for key in sorted(by_key)]


def _listed_outcomes(models: Sequence[Study]) -> str | None:
    """Return a condition for the rows that are cases or controls, if every model leaves out the same others."""
    listings = {(column_key(study.label or ""), study.positive, study.negative) for study in models}
    if len(listings) != 1 or not models[0].negative:
        return None
    study = models[0]
    label = study.label or ""
    column = label if label.isidentifier() else f"`{label}`"
    return " or ".join(f"{column} == {value!r}" for value in (*study.positive, *study.negative, *study.competing))


def _both(condition: str | None, other: str | None) -> str | None:
    if condition is None or other is None:
        return condition or other
    return f"({condition}) and ({other})"
