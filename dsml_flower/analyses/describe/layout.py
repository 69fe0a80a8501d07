"""The lines and the groups of Table 1, as both the sites and the coordinator work them out from the schema.

A *group* is a value of the column ⟦by⟧, and so a column of the printed table. A *gap* is a missing value. Each column
of the data has a *line* for each level, and a last one for its gaps. Its counts are an array of lines by groups, whose
last place is all rows. They are `Ranges`, whose two ends are equal unless a rule hides the count.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.covering import Ranges
from dsml_flower.disclosure.curve_steps import Stated
from dsml_flower.disclosure.table_cells import Lines
from dsml_flower.tables.feature import MISSING_LEVEL, OTHER_LEVEL, Feature
from dsml_flower.tables.names import column_key
from dsml_flower.tables.outcome import COMPETING, EVENT, NO_STATUS, status_of
from dsml_flower.tables.schema import Schema

GAP = -1  # The index of a column's last line, which is the rows without a value.
LEVELS = slice(None, GAP)  # All its other lines.
OVERALL = -1  # The index, after the groups, of all rows together.


def _time_columns(schema: Schema) -> list[str]:
    return [name for name in (schema.options.time, schema.options.entry) if name is not None]


def _is_weights(feature: Feature, schema: Schema) -> bool:
    return schema.options.weights is not None and column_key(feature.name) == column_key(schema.options.weights)


def is_indicator(feature: Feature, schema: Schema) -> bool:
    """Return whether a column is a number that is 0 or 1, whose ones are counted, and is not declared `numeric`."""
    options = schema.options
    is_a_time = column_key(feature.name) in map(column_key, _time_columns(schema))
    if options.lists("numeric", feature.name) or is_a_time or _is_weights(feature, schema):
        return False
    return feature.levels is None and feature.codes == (0, 1)


def lines_of(feature: Feature, schema: Schema) -> list[str]:
    """Return the names of what a row can have in this column. The last line is a gap."""
    if is_indicator(feature, schema):
        return ["0", "1", MISSING_LEVEL]
    if feature.levels is None:
        return ["present", MISSING_LEVEL]
    if feature.other_level:
        return [*feature.levels, OTHER_LEVEL, MISSING_LEVEL]
    return [*feature.levels, MISSING_LEVEL]


def levels_for_rules(feature: Feature, schema: Schema) -> Lines:
    """Return a column's lines in the form that the disclosure rules take."""
    return Lines(lines_of(feature, schema), bool(schema.options.levels_of(feature.name)))


def groups_for_rules(schema: Schema) -> Lines:
    """Return the groups in the form that the disclosure rules take."""
    if schema.options.by is None:
        return Lines([])
    return levels_for_rules(schema.design.feature(schema.options.by), schema)


def groups_of(schema: Schema) -> list[str]:
    """Return the names of the groups, which are the lines of the column `by`."""
    if schema.options.by is None:
        return []
    return lines_of(schema.design.feature(schema.options.by), schema)


def described(schema: Schema) -> list[Feature]:
    """Return the columns that are counted: all but `by`, and those that only serve a computation."""
    options = schema.options
    score = options.formulas().score
    computed = (
        [] if score is None else [name for name, variable in score.variables.items() if name != variable.source.value]
    )
    others = {column_key(name) for name in (options.by, *options.auxiliary, *computed) if name}
    return [feature for feature in schema.design.features if column_key(feature.name) not in others]


def is_printed(feature: Feature, schema: Schema) -> bool:
    """Return whether a described column has lines in the table.

    The weights have none, and nor do a score's columns if a formula names more than the treatment. The rules still see
    them, since the weights' sums and the score's balance are shown.
    """
    options = schema.options
    formulas = options.formulas()
    if _is_weights(feature, schema):
        return False
    if formulas.score is None or not options.is_only_for_the_score(feature.name):
        return True
    named = {column_key(factor.feature) for term in formulas.terms() for factor in term}
    return named <= {column_key(formulas.score.treatment)}


def numbers_of(schema: Schema) -> list[Feature]:
    """Return the columns that are described by a mean and quartiles."""
    return [feature for feature in described(schema) if feature.levels is None and not is_indicator(feature, schema)]


def columns_in_file_order(schema: Schema) -> list[Feature]:
    """Return the columns among which relations are sought: all, since counts and group sizes are sums too.

    In the files' order, a derived column tends to be last.
    """
    places = {column_key(name): place for place, name in enumerate(schema.design.order)}
    by = [] if schema.options.by is None else [schema.design.feature(schema.options.by)]
    summed = {*described(schema), *by}
    features = [feature for feature in schema.design.features if feature in summed and not _is_weights(feature, schema)]
    return sorted(features, key=lambda feature: places.get(column_key(feature.name), 0))


def have_means(schema: Schema) -> np.ndarray:
    """Return whether each of `columns_in_file_order` is described by a mean."""
    numbers = set(numbers_of(schema))
    return np.array([feature in numbers for feature in columns_in_file_order(schema)], bool)


class _FollowUpTables(NamedTuple):
    """The table's counts for the column of the status, and the gaps of the time and of any entry time."""

    statuses: Ranges
    time_gaps: list[Ranges]
    status_levels: list[str]


def _follow_up_tables(schema: Schema, sizes: Ranges, tables: Mapping[Feature, Ranges]) -> _FollowUpTables:
    status = schema.design.feature(schema.options.label or "")
    times = map(schema.design.feature, _time_columns(schema))
    return _FollowUpTables(
        statuses=_table_of(status, sizes, tables),
        time_gaps=[_table_of(time, sizes, tables).at(GAP) for time in times],
        status_levels=lines_of(status, schema)[LEVELS],
    )


def stated_follow_up(schema: Schema, sizes: Ranges, tables: Mapping[Feature, Ranges]) -> Stated:
    """Return what the table says, by group, of the number of rows with a time and a status, and of their events."""
    statuses, time_gaps, status_levels = _follow_up_tables(schema, sizes, tables)
    gaps = [statuses.at(GAP), *time_gaps]
    followed = Ranges(
        sizes.low - np.max([gap.high for gap in gaps], axis=0),
        sizes.high - np.max([gap.low for gap in gaps], axis=0),
        sizes.hidden | np.any([gap.hidden for gap in gaps], axis=0),
    )
    events = _stated_status(EVENT, statuses, status_levels, schema)
    if not schema.options.competing:
        return Stated(followed, events, Ranges.exactly(np.zeros(len(sizes.low))))
    return Stated(followed, events, _stated_status(COMPETING, statuses, status_levels, schema))


def _stated_status(status: int, statuses: Ranges, levels: list[str], schema: Schema) -> Ranges:
    """Return the rows of one status. A value that is too rare to be named may be any, so it adds to the upper end."""
    sure_lines = []
    unnamed_lines = []
    for line, level in enumerate(levels):
        if level == OTHER_LEVEL:
            unnamed_lines.append(line)
        elif status_of(level, schema.options) == status:
            sure_lines.append(line)
    possible_lines = sure_lines + unnamed_lines
    low = statuses.low[sure_lines].sum(axis=0)
    high = statuses.high[possible_lines].sum(axis=0)
    return Ranges(low, high, statuses.hidden[possible_lines].any(axis=0) | (low < high))


def states_follow_up_of_all(schema: Schema, sizes: Ranges, tables: Mapping[Feature, Ranges]) -> bool:
    """Return whether `stated_follow_up` is exact for all rows. The table does not say whose times are missing."""
    statuses, time_gaps, status_levels = _follow_up_tables(schema, sizes, tables)
    unclear_lines = [
        line
        for line, level in enumerate(status_levels)
        if level == OTHER_LEVEL or status_of(level, schema.options) == NO_STATUS
    ]
    if any(gaps.high[OVERALL] > 0 for gaps in time_gaps) or statuses.high[unclear_lines, OVERALL].any():
        return False
    stated = stated_follow_up(schema, sizes, tables)
    return not (stated.rows.hidden[OVERALL] or stated.events.hidden[OVERALL])


def _table_of(feature: Feature, sizes: Ranges, tables: Mapping[Feature, Ranges]) -> Ranges:
    """Return a column's counts. `by` has no table of its own, since each of its lines is one whole group."""
    if feature in tables:
        return tables[feature]
    return Ranges(_on_the_diagonal(sizes.low), _on_the_diagonal(sizes.high), _on_the_diagonal(sizes.hidden))


def _on_the_diagonal(sizes: np.ndarray) -> np.ndarray:
    """Return the table of the groups against themselves. Sizes [3, 5, 8] give [[3, 0, 3], [0, 5, 5]]."""
    by_group = sizes[:OVERALL]
    return np.column_stack([np.diag(by_group), by_group])
