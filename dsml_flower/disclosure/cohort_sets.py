"""The sets of rows of which a study gives sums, and the columns that it sums.

A result shows means of all its rows, of the groups of a description, and of the levels of a model that is adjusted
for nothing else. Those sets, and the held-back parts, are compared with all earlier ones.

Of an adjusted model's levels it shows no mean. But the estimates and covariance of a linear or Poisson model give the
sums of each level, so those levels are compared with all earlier sets for a single patient. To ask for more patients
would refuse about one ordinary study in five, for some level with a few missing values. Other models' levels, and an
outcome's classes, are compared only with other groups of the same rows.

The scoring of a model may leave the smallest sites out of its total, so the rows of the other sites are a set too.

A *division* is one way to put the rows into sets, such as by the levels of a term. Two studies are *near* if sums and
differences of their sets leave a few patients. A gap is a missing value.
"""

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.checksums import WEIGHT_BITS
from dsml_flower.disclosure.policy import Policy
from dsml_flower.tables.feature import MISSING_LEVEL, Feature
from dsml_flower.tables.formula.specification import formulas_of
from dsml_flower.tables.limits import MAX_ENCODED_COLUMNS
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.outcome import N_STATUSES, events_in
from dsml_flower.tables.rows.splitting import Split
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Column, Table

SLOPES = "the patients behind a linear model's slopes"  # they are compared as a column's values are
LARGE_SITES = "the sites that are large enough to be scored"
# A model's results move with these, so they are compared whichever column they come from, as trimmed weights are.
PARTS = {part: f"the model's {part}" for part in ("outcome", "time", "entry", "exposure", "weights")}


@dataclass(frozen=True)
class Detail:
    """How finely a study divides its rows."""

    by_term: bool = False  # it asks for sums of products of columns, which hold the sums of each level
    unadjusted: bool = False  # it also fits each term by itself
    scores_sites: bool = False  # it gives a model's measures at each site, and their total
    within_few_sites: bool = False  # each site has an intercept, and they are too few for a tiny one to hide among
    two_valued: dict[str, float] = field(default_factory=dict)  # by two-valued numeric column, its greater value


class Division(NamedTuple):
    """A division of the rows into `size` sets. All rows, and the held-back parts, are divisions without a name."""

    name: str
    size: int
    shows_sums: bool = True  # the result gives each set's sums away. If not, it is compared only within the same rows
    features: tuple[Feature, ...] = ()  # the variables whose levels are crossed to make the sets
    is_adjusted: bool = False  # its sums follow from the result, which shows no mean of it


class Role(NamedTuple):
    """What a set is to its study."""

    term: str = ""  # that it is a level of. All rows and the held-back parts have none
    level: str = ""
    is_gap: bool = False  # it is the level of those without a value
    is_adjusted: bool = False
    imputes_gaps: bool = False  # the term has a number, whose gaps are in no set but in every sum


def roles_in(division: Division, is_model: bool) -> list[Role]:
    """Return the role of each set of a division."""
    imputes_gaps = is_model and any(feature.levels is None for feature in division.features)
    role = Role(division.name, is_adjusted=division.is_adjusted, imputes_gaps=imputes_gaps)
    if is_model or not division.features:
        return [role] * division.size
    (feature,) = division.features
    levels = ["0", "1"] if feature.levels is None else feature.slots
    return [role._replace(level=level, is_gap=level == MISSING_LEVEL) for level in levels]


def divisions_of(schema: Schema | None, split: Split, detail: Detail) -> list[Division]:
    """Return a study's divisions. All rows come first. Before the columns are agreed, only the parts follow."""
    divisions = [Division("", 1)]
    if split.folds:
        divisions.append(Division("", split.part_count))
    if schema is None:
        return divisions
    if schema.outcome.count:
        n_classes = N_STATUSES if schema.options.competing else schema.outcome.count
        divisions.append(Division(schema.outcome.column, n_classes, shows_sums=False))
    divisions += _divisions_by_term(schema, detail)
    if detail.scores_sites:
        divisions.append(Division(LARGE_SITES, 1))
    return divisions


def _divisions_by_term(schema: Schema, detail: Detail) -> list[Division]:
    """Return a division for each term that has a category or a two-valued number: the cells of those variables."""
    dividing = {
        column_key(feature.name): feature
        for feature in schema.design.features
        if feature.levels is not None or feature.name in detail.two_valued
    }
    terms = _terms_of(schema, detail)
    variables = {key for term in terms for key in term}
    # A saturated model has a term that crosses all its variables, so it fits each cell's own mean.
    is_saturated = variables <= set(dividing) and any(set(term) == variables for term in terms)
    # A hazard ratio is no mean of its level.
    estimates_are_means = schema.options.describing or schema.outcome.kind != "survival"
    shows_means = (is_saturated or detail.unadjusted) and estimates_are_means
    shows_sums = shows_means or schema.outcome.kind in ("measurement", "count")

    crossings = [tuple(dividing[key] for key in term if key in dividing) for term in terms]
    divisions = []
    for features in dict.fromkeys(crossings):
        size = math.prod(2 if feature.levels is None else feature.width for feature in features)
        if features and size <= MAX_ENCODED_COLUMNS:  # A model with more is refused.
            name = ":".join(feature.name for feature in features)
            divisions.append(Division(name, size, shows_sums, features, is_adjusted=not shows_means))

    score = schema.options.formulas().score
    treatment = None if score is None else dividing.get(column_key(score.treatment))
    if treatment is not None and (detail.by_term or schema.options.describing):
        # The table of balance shows means of each treatment group, whatever the model is adjusted for.
        divisions = [division for division in divisions if division.features != (treatment,)]
        size = 2 if treatment.levels is None else treatment.width
        divisions.insert(0, Division(treatment.name, size, True, (treatment,)))
    return divisions


def _terms_of(schema: Schema, detail: Detail) -> list[list[str]]:
    """Return each term as the keys of its variables. The column of `by` is a description's one term."""
    options = schema.options
    if options.describing:
        return [[column_key(options.by)]] if options.by else []
    if not detail.by_term:
        return []
    if options.formula:
        formulas = formulas_of(schema)
        strata = [[column_key(name)] for name in formulas.strata]
        return [[column_key(factor.feature) for factor in term] for term in formulas.terms()] + strata
    others = {column_key(name) for name in (schema.outcome.column, *options.roles().values())}
    keys = [column_key(feature.name) for feature in schema.design.features]
    return [[key] for key in keys if key not in others]


def sets_in(
    table: Table, parts: np.ndarray, schema: Schema | None, split: Split, detail: Detail, policy: Policy
) -> Iterator[tuple[Division, np.ndarray]]:
    """Yield each division, with the number of each row's set in it, or -1 for a row that is in none."""
    whole, *others = divisions_of(schema, split, detail)
    yield whole, np.zeros(table.n_rows, np.int64)
    for division in others:
        if schema is None or not division.name:
            yield division, parts
        elif division.name == LARGE_SITES:
            is_large = table.patients() >= max(policy.min_rows, policy.min_group_rows)
            yield division, np.full(table.n_rows, 0 if is_large else -1)
        elif not division.features and schema.options.competing:
            yield division, events_in(table.label_column(), schema.options)
        elif not division.features:
            yield division, schema.encode_outcome(table)
        else:
            yield division, _cells_of(table, schema, division.features, detail.two_valued)


def _cells_of(
    table: Table, schema: Schema, features: tuple[Feature, ...], two_valued: Mapping[str, float]
) -> np.ndarray:
    """Return each row's cell in the crossing of these features, or -1 if it lacks a value."""
    cells = np.zeros(table.n_rows, np.int64)
    known = np.ones(table.n_rows, bool)
    for feature, column in schema.design.paired_with(table, features):
        values = schema.design.cells_of(feature, column)
        if feature.levels is None:
            cells = 2 * cells + (values == two_valued[feature.name])
            known &= ~np.isnan(values)
        else:
            cells = feature.width * cells + values
            known &= values >= 0
    return np.where(known, cells, -1)


def two_valued_in(table: Table, schema: Schema) -> dict[str, float]:
    """Return the numbers that take just two values in this table, each with the greater one."""
    two_valued = {}
    for feature, column in schema.design.paired_with(table):
        if feature.levels is None and column.levels is None:
            smallest, greatest = column.ends
            if smallest < greatest and not np.any((column.values > smallest) & (column.values < greatest)):
                two_valued[feature.name] = greatest
    return two_valued


def summed_features(schema: Schema) -> list[tuple[str, Feature]]:
    """Return the features that a study sums, each under every name by which it is compared with earlier studies.

    They are the numbers, and the categories that a description counts. A model's categories are among its sets.
    """
    options = schema.options
    features = [feature for feature in schema.design.features if feature.levels is None or options.describing]
    by_source = [(source, feature) for feature in features for source in _sources_of(feature.name, options)]
    parts = {"outcome": schema.outcome.column, **options.roles()}
    if options.describing:
        parts = {part: name for part, name in parts.items() if part == "weights"}
    by_part = [
        (PARTS[part], feature)
        for part, name in parts.items()
        for feature in features
        if column_key(feature.name) == column_key(name)
    ]
    return by_source + by_part


def averaged_features(schema: Schema) -> list[tuple[str, Feature]]:
    """Return the features of which each group has a mean. That is of its rows with a value, which need not be all."""
    numbers = [feature for feature in schema.design.features if feature.levels is None]
    return [(source, feature) for feature in numbers for source in _sources_of(feature.name, schema.options)]


def averages_within(division: Division) -> bool:
    """Return whether the result shows a mean for each set of this division."""
    return bool(division.features) and division.shows_sums and not division.is_adjusted


def summed_columns(table: Table, schema: Schema | None, options: ColumnOptions) -> list[tuple[str, Column]]:
    """Return the summed columns, each under the name of every column of the file that it is made of.

    They are compared under those names because arithmetic can change just a few values.
    """
    if schema is None:
        summed = {name: column for name, column in table.columns.items() if column.levels is None or options.describing}
        return [(source, column) for name, column in summed.items() for source in _sources_of(name, options)]
    columns = {feature.name: column for feature, column in schema.design.paired_with(table)}
    return [(source, columns[feature.name]) for source, feature in summed_features(schema)]


def has_slopes(schema: Schema | None, detail: Detail) -> bool:
    """Return whether the study fits a linear model from sums of products."""
    return schema is not None and detail.by_term and schema.outcome.kind == "measurement"


def behind_slopes(table: Table, detail: Detail, policy: Policy) -> np.ndarray:
    """Return a mask of the rows that are recorded as standing behind a linear model's slopes.

    A pooled linear model less one with an intercept for each site is the scatter of the sites' means, which of a few
    sites can be solved for a tiny one's. A tiny site therefore leaves one patient out of this mask in the second model.
    The two studies then differ by a few patients, and the rule on near studies refuses whichever comes later.
    """
    if not (detail.within_few_sites and 0 < table.patients() < policy.min_group_rows):
        return np.ones(table.n_rows, bool)
    patients = np.arange(table.n_rows) if table.patient_numbers is None else table.patient_numbers
    return patients != patients[0]


def _sources_of(name: str, options: ColumnOptions) -> list[str]:
    """Return the columns of the file that a variable is computed from."""
    for known_as, variable in options.variables().items():
        if column_key(known_as) == column_key(name):
            return variable.source.columns()
    return [name]


def weights_of(column: Column, salt: int) -> np.ndarray:
    """Return a short salted hash of each value, or 0 for a gap. Only checksums of these are kept."""
    if column.levels is None:
        bits = (column.values.astype(np.float64, copy=False) + 0.0).view(np.uint64)  # adding turns -0 into 0
    else:
        digests = [hashlib.sha256(level.encode(errors="replace")).digest()[:8] for level in ("", *column.levels)]
        bits = np.frombuffer(b"".join(digests), "<u8")[column.values + 1]
    # Multiply-shift hashing keeps the top bits of the product with an odd number.
    weights = (bits * np.uint64(salt | 1) >> np.uint64(64 - WEIGHT_BITS)).astype(np.uint16)
    weights |= np.uint16(1)  # Only a gap may be 0.
    weights[column.missing()] = 0
    return weights
