"""Table 1: the counts first, and then only those means, quartiles and curves that enough patients stand behind."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from dsml_flower.analyses.describe.counts import Counts
from dsml_flower.analyses.describe.curves.analysis import SurvivalFindings, survival_analysis
from dsml_flower.analyses.describe.measurements import Numbers
from dsml_flower.analyses.describe.report.contents import Statistic, Weighting
from dsml_flower.analyses.describe.report.section import TableOne
from dsml_flower.analyses.describe.table import statistics
from dsml_flower.analyses.describe.weighted.scale import Scale, scale_of, with_hidden_groups
from dsml_flower.analyses.describe.weighted.table import WeightedTable
from dsml_flower.protocol.sites import Federation
from dsml_flower.report.contents import Findings
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.feature import OTHER_LEVEL
from dsml_flower.tables.options import ColumnOptions


class _Table(NamedTuple):
    lines: list[Statistic]
    numbers: Numbers
    notes: list[Notice]


def describe(
    sites: Federation, times: Sequence[float], follow_up: Callable[..., SurvivalFindings] = survival_analysis
) -> Findings:
    """Count the cells, and then find the numbers' figures and any survival curves, which share their trips."""
    options = sites.schema.options
    if options.weights is None:
        counts = Counts(sites)
        scale = None
        tabulate = partial(_tabulate, counts=counts)
    else:
        counts, scale = sites.together([(sites.schema, Counts), (sites.schema, scale_of)])
        numbers = Numbers(sites, counts)  # Its rules judge the weights too, before anything is weighted.
        scale = with_hidden_groups(scale, counts, numbers)
        tabulate = partial(_tabulate_weights, counts=counts, numbers=numbers, scale=scale)
    if options.time is None:
        tabulated = tabulate(sites)
        survival = None
    else:
        follow = partial(follow_up, counts=counts, times=times, scale=scale)
        tabulated, survival = sites.together([(sites.schema, tabulate), (sites.schema, follow)])

    names = [counts.name(group) for group in counts.shown]
    weighting = None if scale is None else _weighting(options, scale, survival)
    table = TableOne(options.by, names, tabulated.lines, [], weighting=weighting)
    findings = Findings()
    if survival is not None:
        lines = [*table.table1, *survival.lines]
        table = replace(
            table, table1=lines, survival=survival.curves, drawn=survival.drawn, comparison=survival.comparison
        )
        findings.warnings.extend(survival.warnings)
        findings.notes.extend(survival.notes)
    findings.sections.append(table)
    findings.notes.extend(_notes_on_rules(counts, tabulated.numbers, table.table1))
    findings.notes.extend(tabulated.notes)
    findings.notes.extend(_notes_on_other_levels(counts, table.table1))
    findings.notes.extend(_notes_on_rows(counts))
    return findings


def _tabulate_weights(sites: Federation, counts: Counts, numbers: Numbers, scale: Scale) -> _Table:
    weighted = WeightedTable(sites, counts, numbers, scale)
    return _Table(list(weighted.statistics()), numbers, list(weighted.notes()))


def _tabulate(sites: Federation, counts: Counts) -> _Table:
    numbers = Numbers(sites, counts)
    numbers.add_quartiles()
    return _Table(list(statistics(counts, numbers)), numbers, [])


def _weighting(options: ColumnOptions, scale: Scale, survival: SurvivalFindings | None) -> Weighting:
    if options.propensity is not None:
        return Weighting("propensity", estimand=options.estimand or "ate")
    if not scale.are_frequencies:
        return Weighting("sampling", options.weights)
    counts_copies = survival is not None and survival.counts_copies
    return Weighting("frequency", options.weights, at_risk="weights" if counts_copies else "rows")


def _notes_on_rules(counts: Counts, numbers: Numbers, lines: list[Statistic]) -> Iterator[Notice]:
    """Yield a note for each way in which the disclosure rules have changed the table."""
    if any(any(line.withheld) for line in lines):
        yield Notice.general(
            "A figure is withheld if too few patients stand behind it (min-group-rows), or if it would give such "
            "a figure away. Quartiles also need 5 values."
        )
    if any(line.ranges for line in lines):
        yield Notice.general(
            "A count is given as a range where it would give a small one away. Where the missing values are few, a "
            "percentage is of the whole group."
        )
    if numbers.has_outliers:
        yield Notice.general(
            "A mean and its SD are withheld where a few patients' values dominate them (max-leverage). If such a "
            "value is a code or a slip, use ⟦missing=COL=V⟧."
        )
    if numbers.derived:
        yield Notice.general(
            f"The mean and SD of {listed([feature.name for feature in numbers.derived])} are withheld. With the "
            "columns from which they follow, they would give the values of a few patients who lack one of these "
            "(min-group-rows). So would a second table without those patients."
        )
    if numbers.has_smoothed_quartiles:
        yield Notice.general(
            "In a small group, a quartile is the mean of the values nearest to it, unless enough patients share it."
        )
    if counts.sites_have_own_rules:
        yield Notice.general(
            "Some sites hold their own counts to their policy. A figure that is small, or one patient's, at one of "
            "them is withheld for all, and since they merge neighbouring values, the quartiles, curves and "
            "numbers at risk are approximate. With min-sites-in-total = 3, the rules are for the total alone."
        )


def _notes_on_other_levels(counts: Counts, lines: list[Statistic]) -> Iterator[Notice]:
    """Yield notes that say what the line of other levels holds, in the columns that have one."""
    options = counts.schema.options
    columns = [line.column for line in lines if line.level == OTHER_LEVEL]
    shown_groups = [counts.groups[group] for group in counts.shown[1:]]
    if options.by is not None and OTHER_LEVEL in shown_groups:
        columns.append(options.by)
    columns = list(dict.fromkeys(columns))
    declared = [name for name in columns if options.levels_of(name)]
    unnamed = [name for name in columns if not options.levels_of(name)]
    if declared:
        yield Notice.general(
            f"In {listed(declared)}, {OTHER_LEVEL} is empty if ⟦levels⟧ lists every level. The line stays beside a "
            "rare level, or the table would confirm a guess at a few patients' value."
        )
    if unnamed:
        yield Notice.general(
            f"In {listed(unnamed)}, {OTHER_LEVEL} holds the levels that are too rare for any one site to name. To "
            "have them counted over all sites, list every level in ⟦levels=COL=V,V⟧."
        )


def _notes_on_rows(counts: Counts) -> Iterator[Notice]:
    """Yield notes on which rows have no column, and on how the rows are counted."""
    options = counts.schema.options
    if counts.omits_a_group:
        yield Notice.general(
            f"A group of {quoted(options.by or '')} with too few patients has no column, and another group's "
            "figures cover for it. To have those, merge the small group with another (⟦recode=COL:OLD=NEW⟧)."
        )
    of_a_weighted_fit = options.cohort and any(choice.get("weights") for choice in options.cohort.choices)
    if of_a_weighted_fit and options.weights is None:
        yield Notice.general("These are the rows of a weighted fit. The table is unweighted: each row counts once.")
    if options.entry is not None and counts.has_repeats:
        yield Notice.general(
            "In the table each row counts, so a patient with more episodes counts for more. For a table of patients, "
            "choose the first row of each with ⟦where⟧."
        )
    elif options.group is not None or counts.has_repeats:
        patient = "a patient" if options.group is None else f"a patient ({quoted(options.group)})"
        yield Notice.general(
            f"Each row counts, so {patient} with more rows counts for more. For a table of patients, choose one "
            "row of each with ⟦where⟧."
        )
