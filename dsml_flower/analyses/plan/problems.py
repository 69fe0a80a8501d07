"""Saying what is wrong with a plan: each problem once, after the analysis that is at fault."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from dsml_flower.analyses.plan.engine import Engine
from dsml_flower.analyses.plan.entries import Entry, Plan
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import counted, quoted
from dsml_flower.tables.names import column_key


def problems_found_by(engine: Engine, entries: Sequence[Entry]) -> list[str]:
    """Check the analyses. One's faulty column stops all through the cohort, so the others are checked without it."""
    problems = engine.check(entries)
    faulty = _faulty_columns(entries, problems)
    bystanders = [entry for entry in entries if _is_a_bystander(entry, problems, faulty)]
    if bystanders:
        problems = {name: text for name, text in problems.items() if name not in [each.name for each in bystanders]}
        problems |= engine.check([_not_requiring(faulty, entry) for entry in bystanders])
    return problems_by_analysis(entries, problems)


def _own_columns(entry: Entry) -> set[str]:
    """Return the keys of the columns that it names for itself, and not for the cohort's sake."""
    options = replace(entry.study, required=()).column_options()
    return {column_key(name) for name in (options.label or "", *(name for _, name in options.used_columns()))}


def _faulty_columns(entries: Sequence[Entry], problems: Mapping[str, str]) -> list[str]:
    """Return the cohort's columns that are named in the problem of an analysis that uses them."""
    faulty = []
    for entry in entries:
        named = [name for name in entry.study.required if quoted(name) in problems.get(entry.name, "")]
        faulty += [name for name in named if column_key(name) in _own_columns(entry)]
    return faulty


def _is_a_bystander(entry: Entry, problems: Mapping[str, str], faulty: list[str]) -> bool:
    named = [name for name in faulty if quoted(name) in problems.get(entry.name, "")]
    return bool(named) and _own_columns(entry).isdisjoint(map(column_key, named))


def _not_requiring(columns: list[str], entry: Entry) -> Entry:
    required = tuple(name for name in entry.study.required if name not in columns)
    return replace(entry, study=replace(entry.study, required=required))


def problems_by_analysis(entries: Sequence[Entry], problems: Mapping[str, str]) -> list[str]:
    """Return each problem once, after the analyses that have it. `problems` is by their names."""
    headings: dict[str, list[str]] = {}
    for entry in entries:
        if entry.name in problems:
            headings.setdefault(problems[entry.name], []).append(entry.heading)
    return [f"{', '.join(names)}: {problem}" for problem, names in headings.items()]


def refusal_of(plan: Plan, problems: Sequence[str]) -> InputError:
    opening = f"{plan.path} has {counted(len(problems), 'problem')}, so no site was asked."
    return InputError("\n".join([opening, *problems]))
