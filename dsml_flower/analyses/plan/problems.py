"""Saying what is wrong with a plan: each problem once, after the analysis that is at fault."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from dsml_flower.analyses.plan.engine import Engine
from dsml_flower.analyses.plan.entries import Entry, Plan
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import counted, quoted
from dsml_flower.tables.names import column_key


def problems_found_by(engine: Engine, entries: Sequence[Entry]) -> list[str]:
    """Check the analyses. One's faulty column stops all through the cohort, so the others are checked without it."""
    problems = engine.check(entries)
    faulty_columns = bystanders(entries, problems)
    if faulty_columns:
        problems = {name: text for name, text in problems.items() if name not in faulty_columns}
        again = [entry for entry in entries if entry.name in faulty_columns]
        problems |= engine.check([_not_requiring(faulty_columns.values(), entry) for entry in again])
    return problems_by_analysis(entries, problems)


def bystanders(entries: Sequence[Entry], problems: Mapping[str, str]) -> dict[str, str]:
    """Return the analyses that are stopped only by a column that another has brought into the cohort, each with it."""
    at_fault = set()
    of_the_cohort = {}
    for entry in entries:
        column = _first_column_named(entry, problems.get(entry.name, ""))
        if column_key(column) in _own_columns(entry):
            at_fault.add(column)
        else:
            of_the_cohort[entry.name] = column
    return {name: column for name, column in of_the_cohort.items() if column in at_fault}


def _own_columns(entry: Entry) -> set[str]:
    """Return the keys of the columns that it names for itself, and not for the cohort's sake."""
    options = replace(entry.study, required=(), may_lack=()).column_options()
    return {column_key(name) for name in (options.label, *(name for _, name in options.used_columns())) if name}


def _first_column_named(entry: Entry, problem: str) -> str:
    """Return the cohort's column that a problem is about, or nothing. Later ones may be only suggestions."""
    named = [name for name in entry.study.required if quoted(name) in problem]
    return min(named, key=lambda name: problem.index(quoted(name)), default="")


def _not_requiring(columns: Collection[str], entry: Entry) -> Entry:
    required = tuple(name for name in entry.study.required if name not in columns)
    may_lack = tuple(name for name in entry.study.may_lack if name in required)
    return replace(entry, study=replace(entry.study, required=required, may_lack=may_lack))


def problems_by_analysis(entries: Sequence[Entry], problems: Mapping[str, str]) -> list[str]:
    """Return each problem once, after the analyses that have it. `problems` is by their names."""
    headings: dict[str, list[str]] = {}
    for entry in entries:
        if entry.name in problems:
            headings.setdefault(problems[entry.name], []).append(entry.heading)
    return [f"{', '.join(names)}: {problem}".replace("\n", "\n  ") for problem, names in headings.items()]


def with_cohorts_named(problems: Mapping[str, str], by_cohort_id: Mapping[str, Entry]) -> dict[str, str]:
    """Say which analyses the refusals speak of. A site knows an earlier study only by its cohort's ID."""
    named = dict(problems)
    for name, problem in problems.items():
        for cohort_id, entry in by_cohort_id.items():
            if cohort_id in problem:
                named[name] += f"\nCohort {cohort_id} is this plan's {entry.heading}."
    return named


def refusal_of(plan: Plan, problems: Sequence[str]) -> InputError:
    opening = f"{plan.path} has {counted(len(problems), 'problem')}, so no site was asked."
    return InputError("\n".join([opening, *problems]))
