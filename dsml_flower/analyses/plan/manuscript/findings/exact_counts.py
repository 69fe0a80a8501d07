"""A model's counts by level, made exact where the plan gives them exactly elsewhere.

A policy rounds a model's counts, while a description of the same patients has exact ones. Side by side they would
contradict each other. Only figures that a report of the plan shows are taken, so the paper tells no more than they do.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from dsml_flower.analyses.describe.report.section import TableOne
from dsml_flower.analyses.plan.manuscript.conditions import criteria_of
from dsml_flower.analyses.plan.manuscript.subject import Subject
from dsml_flower.methods.regression.levels.contents import LevelCount
from dsml_flower.methods.regression.propensity.section import PropensitySection
from dsml_flower.methods.regression.report.contents import Estimates
from dsml_flower.tables.formula.expressions import Expression

# Two analyses have the same rows and levels only if these settings agree.
_OF_READING = ("table", "cohort", "recode", "missing", "not-missing", "merge-levels", "distinct-levels")
_OF_CLASSES = ("positive", "negative")
_ALL_ROWS = 0  # a description's first group


class Counts(NamedTuple):
    levels: list[LevelCount]
    with_rounded_patients: list[str]  # columns
    with_rounded_events: list[str]  # columns whose patients are exact


class _Described(NamedTuple):
    """A description, and its group that is just the model's patients."""

    table: TableOne
    group: int

    def figure(self, column: str, level: str | None, statistic: str, group: int | None) -> int | None:
        """Return a count, unless the table lacks it or withholds it."""
        for line in self.table.table1:
            if group is not None and (line.column, line.level, line.statistic) == (column, level, statistic):
                value = line.values[group]
                return None if value is None or line.withheld[group] else round(value)
        return None

    def group_of(self, column: str, level: str) -> int | None:
        """Return the group that has all the model's patients at this level, if there is one."""
        name = f"{column}={level}"
        is_a_group = self.group == _ALL_ROWS and column == self.table.by and name in self.table.groups
        return self.table.groups.index(name) if is_a_group else None

    def at_level(self, count: LevelCount, group: int | None) -> int | None:
        """Of a column of 0 and 1, a table lists only the ones."""
        listed = self.figure(count.column, count.level, "count", group)
        if listed is not None or not count.is_number or count.level != "0":
            return listed
        rows = self.figure("", None, "rows", group)
        ones = self.figure(count.column, "1", "count", group)
        missing = self.figure(count.column, None, "missing", group)
        return None if rows is None or ones is None or missing is None else rows - ones - missing

    def patients(self, count: LevelCount) -> int | None:
        own_group = self.group_of(count.column, count.level)
        return self.at_level(count, self.group) if own_group is None else self.figure("", None, "rows", own_group)

    def events(self, count: LevelCount, label: str, event_values: Sequence[str]) -> int | None:
        """The table has them if its groups are the column's, or the outcome's."""
        own_group = self.group_of(count.column, count.level)
        if own_group is None:
            parts = [self.at_level(count, self.group_of(label, value)) for value in event_values]
        else:
            parts = [self.figure(label, value, "count", own_group) for value in event_values]
        return sum(filter(None, parts)) if parts and None not in parts else None


def counts_of(subject: Subject, estimates: Estimates) -> Counts:
    """Return the model's counts. A column's patients are exact at all its levels or at none, and so are its events."""
    counts = Counts([], [], [])
    if estimates.level_counts is None:
        return counts
    if not estimates.level_counts.are_rounded:
        return counts._replace(levels=estimates.level_counts.levels)
    descriptions = list(_descriptions(subject))
    for column, grouped in groupby(estimates.level_counts.levels, lambda count: count.column):
        rounded = list(grouped)
        levels = _with_patients(subject, rounded, descriptions)
        if levels is None:
            counts.with_rounded_patients.append(column)
            counts.levels.extend(rounded)
            continue
        with_events = _with_events(subject, levels, descriptions)
        if with_events is None and any(count.events is not None or count.classes for count in levels):
            counts.with_rounded_events.append(column)
        counts.levels.extend(with_events or levels)
    return counts


def with_exact_counts(subject: Subject, estimates: Estimates) -> Estimates:
    if estimates.level_counts is None:
        return estimates
    return estimates._replace(level_counts=estimates.level_counts._replace(levels=counts_of(subject, estimates).levels))


def _with_patients(
    subject: Subject, levels: Sequence[LevelCount], descriptions: Sequence[_Described]
) -> list[LevelCount] | None:
    sources = [[described.patients(count) for count in levels] for described in descriptions]
    score = subject.report.section(PropensitySection)
    if score is not None and score.treatment.column == levels[0].column and subject.unit == "patient":
        sizes = {group.level: group.patients for group in score.groups}
        sources.append([sizes.get(count.level) for count in levels])
    exact = next((source for source in sources if None not in source), None)
    if exact is None:
        return None
    return [count._replace(patients=patients or 0) for count, patients in zip(levels, exact, strict=True)]


def _with_events(
    subject: Subject, levels: Sequence[LevelCount], descriptions: Sequence[_Described]
) -> list[LevelCount] | None:
    if not all(count.classes is None and (count.events is not None or count.withheld) for count in levels):
        return None
    for described in descriptions:
        exact = [described.events(count, subject.report.label, subject.event_values) for count in levels]
        if None not in exact:
            return [count._replace(events=events, withheld=False) for count, events in zip(levels, exact, strict=True)]
    return None


def _descriptions(model: Subject) -> Iterator[_Described]:
    """Yield each group that must hold all the model's rows, and has no more of them. So they are the very same."""
    own_criteria = set(criteria_of(model.report.settings.get("where")))
    for other in model.plan:
        table = other.report.section(TableOne)
        if table is None or table.weighting is not None or not _keeps_the_rows_of(other, model):
            continue
        if not set(criteria_of(other.report.settings.get("where"))) <= own_criteria:
            continue
        for group, name in enumerate(table.groups):
            described = _Described(table, group)
            has_them = group == _ALL_ROWS or any(_group_chosen_by(criterion) == name for criterion in own_criteria)
            if has_them and described.figure("", None, "rows", group) == model.report.rows:
                yield described


def _keeps_the_rows_of(description: Subject, model: Subject) -> bool:
    """Return whether, their conditions apart, it reads the model's rows alike and can have left none of them out."""
    own, models = description.report.settings, model.report.settings
    needed = {*own.get("required", ()), description.report.label, description.time_column}
    sites, models_sites = ({site.name for site in subject.report.sites} for subject in (description, model))
    return (
        description.unit == model.unit == "patient"
        and not own.get("complete-cases")
        and all(own.get(name) == models.get(name) for name in _OF_READING)
        and all(own.get(name) in (None, models.get(name)) for name in (*_OF_CLASSES, "entry"))
        and needed <= {*models.get("required", ()), model.report.label, model.time_column, ""}
        and models_sites <= sites
    )


def _group_chosen_by(criterion: Expression) -> str | None:
    """Return `sex=F` for `sex == 'F'`."""
    if criterion.op != "==" or [part.op for part in criterion.of] not in (["column", "text"], ["column", "number"]):
        return None
    column, level = criterion.of
    return f"{column.value}={level.value if level.op == 'text' else level}"
