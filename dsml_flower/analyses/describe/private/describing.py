"""Table 1 from noisy totals. A patient's m rows weigh 1/m each, so every figure is of patients."""

from collections.abc import Iterator

from dsml_flower.analyses.describe.private import lines
from dsml_flower.analyses.describe.private.categories import category_by_group
from dsml_flower.analyses.describe.private.measurements import measurement_by_group
from dsml_flower.analyses.describe.private.noisy import Noisy, has_enough_patients
from dsml_flower.analyses.describe.private.section import PrivateTableOne
from dsml_flower.analyses.describe.private.trips import Collected, collect
from dsml_flower.analyses.describe.report.contents import Statistic
from dsml_flower.protocol.private_sites import PrivateSites
from dsml_flower.report.contents import Findings
from dsml_flower.report.formats import joined
from dsml_flower.support.errors import InputError
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed, printable, quoted
from dsml_flower.tables.feature import OTHER_LEVEL, Feature
from dsml_flower.tables.names import column_key
from dsml_flower.tables.schema import Schema

THE_REST = "(other or missing)"
MAX_GROUPS = 50  # All patients' figures have the noise of every group, and a site draws it for each cell.


def describe_privately(sites: PrivateSites) -> Findings:
    schema = sites.schema
    stated = _stated_groups(schema)
    collected = collect(sites)

    shown = [*stated, THE_REST] if _has_a_rest(collected.sizes, stated) else stated
    names = ["overall", *(f"{schema.options.by}={level}" for level in shown)]
    # A rest that may be empty is left out of all patients too, to whom it would add only noise.
    everyone = list(range(max(len(shown), 1)))
    members = [everyone, *([group] for group in range(len(shown)))]
    table = list(_lines(schema, collected, members, compared=slice(1, 1 + len(stated))))
    windows = {feature.name: (totals.window.low, totals.window.high) for feature, totals in collected.numbers.items()}
    section = PrivateTableOne(schema.options.by, names, table, [], windows=windows)
    return Findings(
        sections=[section],
        figures={"patients": float(collected.sizes.of_groups(everyone).values)},
        notes=[*_notes_on_windows(collected), *_notes_on_blanks(section)],
        warnings=list(_warnings_on_levels(table)),
    )


def _stated_groups(schema: Schema) -> tuple[str, ...]:
    if schema.options.by is None:
        return ()
    levels = schema.design.feature(schema.options.by).levels or ()
    if len(levels) > MAX_GROUPS:
        raise InputError(
            f"With ⟦epsilon⟧, ⟦by⟧ can make {MAX_GROUPS} groups at most, and {quoted(schema.options.by)} has "
            f"{len(levels):,} levels. Merge some with ⟦recode=COL:OLD=NEW⟧."
        )
    return levels


def _has_a_rest(sizes: Noisy, stated: tuple[str, ...]) -> bool:
    """Return whether enough patients are in none of the stated groups to have a column."""
    return 0 < len(stated) < len(sizes.values) and has_enough_patients(sizes.values[-1], sizes.variance)


def _lines(schema: Schema, collected: Collected, members: list[list[int]], compared: slice) -> Iterator[Statistic]:
    """Yield the table's lines. Each printed column is the sum of the groups that `members` lists for it."""
    sizes = list(map(collected.sizes.of_groups, members))
    yield from lines.lines_of_sizes(sizes)
    for feature in _in_order(schema, [*collected.categories, *collected.numbers]):
        if feature in collected.numbers:
            totals = list(map(collected.numbers[feature].of_groups, members))
            yield from lines.lines_of_a_number(feature, measurement_by_group(totals, sizes), compared)
        else:
            cells = list(map(collected.categories[feature].of_groups, members))
            yield from lines.lines_of_a_category(feature, category_by_group(feature, cells, sizes), compared)


def _in_order(schema: Schema, features: list[Feature]) -> list[Feature]:
    """Return the columns in the order in which the user named them, or else in that of the files."""
    names = [*schema.options.variables(), *schema.design.order, *(feature.name for feature in features)]
    keys = list(map(column_key, names))
    return sorted(features, key=lambda feature: keys.index(column_key(feature.name)))


def _notes_on_windows(collected: Collected) -> Iterator[Notice]:
    narrowed = [
        f"{printable(feature.name)} to {totals.window.low:.6g}:{totals.window.high:.6g}"
        for feature, totals in collected.numbers.items()
        if totals.window != totals.bounds
    ]
    if narrowed:
        yield Notice.general(
            "The noisy counts showed no values near some ⟦bounds⟧. To lessen the noise, the mean and SD are of values "
            f"clipped further: {joined(narrowed)}. If a few patients lie far beyond that, the interval misses their "
            "part."
        )


def _notes_on_blanks(section: PrivateTableOne) -> Iterator[Notice]:
    figures = [line for line in section.table1 if line.statistic in ("mean", "percent")]
    swamped = [name for group, name in enumerate(section.groups) if any(line.values[group] is None for line in figures)]
    if swamped:
        yield Notice.general(
            f"In {listed(swamped)}, the number of patients with a value cannot always be told from 0. Such a mean or "
            "percentage is left out, and its interval is the whole possible range."
        )


def _warnings_on_levels(table: list[Statistic]) -> Iterator[Notice]:
    unlisted = [line.column for line in table if (line.level, line.statistic) == (OTHER_LEVEL, "count")]
    if unlisted:
        yield Notice.general(
            f"In {listed(unlisted)}, some patients have a value that ⟦levels⟧ does not list. They are counted as "
            f"{OTHER_LEVEL}. Each site can see which with dsml-flower check."
        )
