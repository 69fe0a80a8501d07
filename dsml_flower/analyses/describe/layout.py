"""The lines and the groups of Table 1, as both the sites and the server work them out from the schema."""

from collections.abc import Mapping

import numpy as np

from dsml_flower.disclosure.covering import Ranges
from dsml_flower.disclosure.curve_steps import Stated
from dsml_flower.disclosure.table_cells import Lines
from dsml_flower.tables.design import MISSING_LEVEL, OTHER_LEVEL, Feature
from dsml_flower.tables.names import column_key
from dsml_flower.tables.outcome import EVENT, NO_STATUS, status_of
from dsml_flower.tables.schema import Schema


def is_indicator(feature: Feature, schema: Schema) -> bool:
    """Whether it is a number that is 0 or 1, so that its ones are counted. `numeric` keeps it a measurement."""
    options = schema.options
    if options.lists("numeric", feature.name) or column_key(feature.name) == column_key(options.time or ""):
        return False
    return feature.levels is None and feature.codes == (0, 1)


def lines_of(feature: Feature, schema: Schema) -> list[str]:
    """What a row can have in this column. The last line is a gap."""
    if is_indicator(feature, schema):
        return ["0", "1", MISSING_LEVEL]
    if feature.levels is None:
        return ["present", MISSING_LEVEL]
    if feature.other_level:
        return [*feature.levels, OTHER_LEVEL, MISSING_LEVEL]
    return [*feature.levels, MISSING_LEVEL]


def levels_for_rules(feature: Feature, schema: Schema) -> Lines:
    return Lines(lines_of(feature, schema), bool(schema.options.levels_of(feature.name)))


def groups_for_rules(schema: Schema) -> Lines:
    if schema.options.by is None:
        return Lines([])
    return levels_for_rules(schema.design.feature(schema.options.by), schema)


def groups_of(schema: Schema) -> list[str]:
    if schema.options.by is None:
        return []
    return lines_of(schema.design.feature(schema.options.by), schema)


def described(schema: Schema) -> list[Feature]:
    by = schema.options.by and schema.design.feature(schema.options.by)
    return [feature for feature in schema.design.features if feature is not by]


def numbers_of(schema: Schema) -> list[Feature]:
    return [feature for feature in described(schema) if feature.levels is None and not is_indicator(feature, schema)]


def summed(schema: Schema) -> list[Feature]:
    """All columns, since a level's count and a group's size are sums too.

    They are in the files' order, in which a derived one tends to be last.
    """
    places = {column_key(name): place for place, name in enumerate(schema.design.order)}
    return sorted(schema.design.features, key=lambda feature: places.get(column_key(feature.name), 0))


def have_means(schema: Schema) -> np.ndarray:
    """For each of `summed`."""
    numbers = set(numbers_of(schema))
    return np.array([feature in numbers for feature in summed(schema)], bool)


def stated_follow_up(schema: Schema, sizes: Ranges, tables: Mapping[Feature, Ranges]) -> Stated:
    """For each group and for all rows, what the table says of those with a time and a status, and of the events."""
    options = schema.options
    status = schema.design.feature(options.label or "")
    statuses = _table_of(status, sizes, tables)
    times = _table_of(schema.design.feature(options.time or ""), sizes, tables)

    rows = Ranges(
        sizes.low - np.maximum(statuses.high[-1], times.high[-1]),
        sizes.high - np.maximum(statuses.low[-1], times.low[-1]),
        sizes.hidden | statuses.hidden[-1] | times.hidden[-1],
    )
    lines = lines_of(status, schema)[:-1]
    sure = [at for at, line in enumerate(lines) if line != OTHER_LEVEL and status_of(line, options) == EVENT]
    possible = sure + [at for at, line in enumerate(lines) if line == OTHER_LEVEL]
    low, high = statuses.low[sure].sum(axis=0), statuses.high[possible].sum(axis=0)
    return Stated(rows, Ranges(low, high, statuses.hidden[possible].any(axis=0) | (low < high)))


def states_follow_up_of_all(schema: Schema, sizes: Ranges, tables: Mapping[Feature, Ranges]) -> bool:
    """Whether `stated_follow_up` is exact for all rows together. The table does not say whose times are missing."""
    options = schema.options
    status = schema.design.feature(options.label or "")
    statuses = _table_of(status, sizes, tables)
    times = _table_of(schema.design.feature(options.time or ""), sizes, tables)
    lines = lines_of(status, schema)[:-1]
    unclear = [at for at, line in enumerate(lines) if line == OTHER_LEVEL or status_of(line, options) == NO_STATUS]
    if times.high[-1, -1] > 0 or statuses.high[unclear, -1].any():
        return False
    return not any(counts.hidden[-1] for counts in stated_follow_up(schema, sizes, tables))


def _table_of(feature: Feature, sizes: Ranges, tables: Mapping[Feature, Ranges]) -> Ranges:
    """The column of `by` has no table of its own. Each of its lines is one whole group."""
    if feature in tables:
        return tables[feature]
    return Ranges(*(np.column_stack([np.diag(part[:-1]), part[:-1]]) for part in sizes))
