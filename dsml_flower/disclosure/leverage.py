"""No patient nearly alone decides a figure of a model. `hat_matrix.py` has the arithmetic.

A patient's leverage is the weight of their own outcome in their own fitted value. Near 1, the table of estimates gives
that outcome, whatever made it so: a rare combination, knots, arithmetic, a recode, a weight or an exposure.

A patient *carries* a term if their leverage is above max-leverage because of it. A `root` is a matrix R with RR' =
(X'WX)⁻¹, from which any row's leverage follows.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure import hat_matrix
from dsml_flower.disclosure.hat_matrix import ModelRows, Patient
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Limit, Refusal
from dsml_flower.support.text import listed
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.formula.structure import name_of
from dsml_flower.tables.names import column_key
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Column, Table
from dsml_flower.tables.typing.recodes import parse_recodes

_MAX_EXAMINED = 20  # patients, for the names of the terms
_ORDINARY_LEVERAGE = 0.25  # that of one among four patients with the same predictors
_HEAVY = 10  # times the usual weight
_SAMPLE_ROWS = 2_000  # from which a column's rough size is taken


class Carried(NamedTuple):
    """The terms or columns that one patient carries."""

    names: Sequence[str]
    in_fold: bool = False  # only once some rows are held back


class LowLeverage(Limit[Carried]):
    setting = "max-leverage"
    promise = "No estimate of a model is nearly one patient's own outcome."

    def applies(self, policy: Policy) -> bool:
        return policy.max_leverage < 1

    def judge(self, evidence: Carried, policy: Policy) -> Refusal | None:
        if not evidence.names:
            return None
        when = " once a fold is held back" if evidence.in_fold else ""
        without_folds = " It may also do to hold no rows back." if evidence.in_fold else ""
        return self.refusal(
            policy,
            f"one patient would nearly alone decide what the model makes of {listed(evidence.names)}{when}, and the "
            "result would show that patient's outcome. Leave such a term, weight or exposure out (⟦formula⟧, ⟦drop⟧), "
            "or make it simpler: fewer knots, the logarithm of a skewed column, or a rare value merged with another "
            f"(⟦recode=COL:OLD=NEW⟧).{without_folds}",
        )

    def in_own_rows(self, rows: ModelRows, schema: Schema, policy: Policy) -> list[str]:
        """Return the terms that a patient would carry if the site's rows were the only ones.

        Among more rows, no patient's leverage is higher.
        """
        if not self.applies(policy) or hat_matrix.is_plainly_below(rows, policy.max_leverage):
            return []
        return self.in_total(rows, schema, hat_matrix.root_of(rows.products()), policy)

    def in_total(self, rows: ModelRows, schema: Schema, root: np.ndarray, policy: Policy) -> list[str]:
        """Return the terms that this site's patients carry, where `root` is `root_of` all sites' products."""
        if not self.applies(policy):
            return []
        patients = islice(hat_matrix.patients_above(rows, root, policy.max_leverage), _MAX_EXAMINED)
        causes = {name for patient in patients for name in _causes(patient, rows, schema, root, policy)}
        return [name for name in possible_causes(schema) if name in causes]


class NoDominantValue(Limit[Carried]):
    """The limit on leverage for each column alone, in every method: a model file holds each one's mean and scale.

    An outcome is judged too, since its sum and its sum of squares are in a regression's table.
    """

    setting = "max-leverage"
    promise = "No column's mean and spread are nearly all one patient's."

    def judge(self, evidence: Carried, policy: Policy) -> Refusal | None:
        if not evidence.names:
            return None
        return self.refusal(
            policy,
            f"one patient makes nearly all the variation of {listed(evidence.names)}, and the result would show that "
            "patient's value. If it is a code for a missing value, declare it (⟦missing⟧). Otherwise leave the column "
            "out (⟦formula⟧, ⟦drop⟧), take its logarithm if it is skewed, or do without the arithmetic or the "
            "⟦recode⟧ that sets one value so far from the rest.",
        )

    def in_total(self, table: Table, schema: Schema, rows_in_all: int, policy: Policy) -> list[str]:
        """Return the columns that a patient of this site dominates. The schema's moments are of `rows_in_all` rows."""
        if not LOW_LEVERAGE.applies(policy) or not table.n_rows:
            return []
        n_rows = max(rows_in_all, table.n_rows)
        patients = table.patient_numbers
        max_rows_of_a_patient = 1 if patients is None else int(np.bincount(patients).max())
        dominated = []
        for feature, column in schema.design.paired_with(table, judged_columns(schema)):
            if column.levels is not None:
                continue  # The column is empty at this site.
            max_z_score = np.abs(np.subtract(column.ends, feature.mean)).max() / feature.scale
            if feature.name == _feature_name(schema, schema.options.weights):
                # A weight is judged by its share of all the weights, and not by its spread.
                shares = column.values / max(n_rows * feature.mean, column.values.sum())
            elif max_rows_of_a_patient * (1 + max_z_score**2) / n_rows > policy.max_leverage:
                # These are the leverages in a regression on this column alone.
                squares = np.nan_to_num((column.values - feature.mean) / feature.scale) ** 2
                shares = 1 / n_rows + squares / max(n_rows, squares.sum())
            else:
                continue  # Even the furthest value cannot reach the limit.
            if _largest_share(shares, table) > policy.max_leverage:
                dominated.append(feature.name)
        return dominated

    def in_own_outcome(self, table: Table, schema: Schema, policy: Policy) -> bool:
        """Whether one patient makes nearly all of this site's variation in the outcome."""
        if schema.outcome.kind not in ("measurement", "count") or not LOW_LEVERAGE.applies(policy):
            return False
        outcome = schema.encode_outcome(table)
        squares = np.square(outcome - outcome.mean())
        if not squares.any():
            return False
        return _largest_share(1 / table.n_rows + squares / squares.sum(), table) > policy.max_leverage

    def in_computed_outcome(self, rows: ModelRows, table: Table, schema: Schema, policy: Policy) -> bool:
        """Return whether arithmetic makes one patient all of the outcome's sum over a level.

        In `I(cd4 * hiv) ~ art`, the outcome is 0 without HIV. If one patient on ART has HIV, that level's sum is their
        cd4. This shows as a high leverage once each row is weighted by its outcome's distance from the median.

        No total can be taken of that, so a site judges it on its own rows. There a patient may stand out merely because
        the site has few with the same predictors, which is for `LowLeverage` to judge. So only a patient whose
        unweighted leverage is ordinary counts here.
        """
        outcome = schema.encode_outcome(table)
        distances = np.abs(outcome - np.median(outcome))
        if not distances.any():
            return False
        weighted = replace(rows, weights=rows.weights * distances / distances.mean())
        if hat_matrix.is_plainly_below(weighted, policy.max_leverage):
            return False
        root = hat_matrix.root_of(rows.products())
        patients = hat_matrix.patients_above(weighted, hat_matrix.root_of(weighted.products()), policy.max_leverage)
        return any(hat_matrix.leverage_of(rows, root, patient.rows) <= _ORDINARY_LEVERAGE for patient in patients)


LOW_LEVERAGE = LowLeverage()
NO_DOMINANT_VALUE = NoDominantValue()


def judged_columns(schema: Schema) -> list[Feature]:
    """Return the numbers that one patient could dominate.

    A time of exit or entry is not among them unless it is a predictor: it counts by rank, and no model keeps its mean.
    """
    times = [_feature_name(schema, name) for name in (schema.options.time, schema.options.entry)]
    numbers = [feature for feature in schema.design.features if feature.levels is None and not feature.constant]
    return [feature for feature in numbers if feature.name not in times or feature in schema.design.predictors]


def possible_causes(schema: Schema) -> list[str]:
    """Return the names that a refusal can give: the model's terms, and then its weight and exposure."""
    return [*map(name_of, schema.design.model_terms), *_multipliers(schema)]


def row_weights(table: Table, schema: Schema) -> np.ndarray:
    """Return each row's weight times its exposure, both in units of their usual size."""
    weights = schema.contributing(table).astype(float)  # 0 for a row that adds to no sum
    for name in _multipliers(schema):
        feature = schema.design.feature(name)
        weights *= table.column(name).values / math.hypot(feature.mean, feature.scale)  # its root mean square
    return weights


def as_published(schema: Schema) -> Schema:
    """Return the model in which leverage is judged: this one, with scaled columns and an intercept.

    Every model's sums come with those of a column of ones. So even a model without an intercept reveals as much as one
    that has it, and must be judged as that one.
    """
    return replace(schema, design=replace(schema.design, scaled=True, intercept=True))


def has_computed_outcome(schema: Schema) -> bool:
    """Return whether the outcome is a measurement made by a recode, or by arithmetic that could single out a row."""
    if schema.outcome.kind != "measurement":
        return False
    feature = schema.design.feature(schema.outcome.column)
    recoded = {column_key(recode.column) for recode in parse_recodes(schema.options.recode)}
    is_recoded = any(column_key(name) in recoded for name in feature.columns)
    return is_recoded or (feature.source is not None and not feature.source.is_mild)


class RoughSize(NamedTuple):
    """A coarse centre and spread of a numeric column, by which it can be scaled before its moments are known."""

    centre: float
    spread: float  # a power of two, or 0

    @property
    def scale(self) -> float:
        return self.spread or abs(self.centre) or 1.0


def rough_size(column: Column, patients: np.ndarray | None, policy: Policy) -> RoughSize | None:
    """Return a number's centre and spread, so coarse that they are no patient's value and no few patients move them.

    The spread is the range of the values without the few most extreme at each end, rounded up to a power of two. The
    centre is a multiple of it. The result is None for a category, or if too few patients have a value.
    """
    values = column.values
    if patients is not None:
        first_rows = np.unique(patients, return_index=True)[1]
        values = values[first_rows]
    stride = len(values) // _SAMPLE_ROWS + 1
    values = values[::stride]
    values = np.sort(values[~np.isnan(values)])
    min_cell = policy.min_group_rows
    if column.levels is not None or len(values) < 2 * min_cell:
        return None
    low = float(values[min_cell - 1])
    high = float(values[-min_cell])
    if low == high:
        return RoughSize(low, 0.0) if np.count_nonzero(values == low) >= min_cell else None
    spread = 2.0 ** math.ceil(math.log2(high - low))
    return RoughSize(spread * round((low + high) / 2 / spread), spread)


def _largest_share(shares: np.ndarray, table: Table) -> float:
    """Return the largest share of any patient, given each row's."""
    if table.patient_numbers is not None:
        shares = np.bincount(table.patient_numbers, shares)
    return float(shares.max())


def _multipliers(schema: Schema) -> list[str]:
    """Return the names of the model's weight and exposure, which multiply a row's part in the sums."""
    return [name for name in (schema.options.weights, schema.options.exposure) if name is not None]


def _feature_name(schema: Schema, column: str | None) -> str | None:
    """Return the design's spelling of a column that an option names."""
    return None if column is None else schema.design.feature(column).name


def _causes(patient: Patient, rows: ModelRows, schema: Schema, root: np.ndarray, policy: Policy) -> Iterator[str]:
    """Yield the terms without which the patient's leverage falls furthest, and the weight if that is heavy.

    If no one term is enough and no weight is to blame, yield every possible cause.
    """
    design = schema.design
    falls = {}
    start = 0
    for term, width in zip(design.model_terms, design.widths, strict=False):
        without_term = hat_matrix.leverage_without(patient, root, slice(start, start + width))
        falls[name_of(term)] = patient.leverage - without_term
        start += width
    furthest = max(falls.values(), default=0.0)
    usual_weight = np.median(rows.weights[rows.weights > 0])
    is_heavy = rows.weights[patient.rows].mean() > _HEAVY * usual_weight
    if is_heavy:
        yield from _multipliers(schema)
    if patient.leverage - furthest <= policy.max_leverage:
        yield from (name for name, fall in falls.items() if fall >= furthest / 2)
    elif not (is_heavy and _multipliers(schema)):
        yield from possible_causes(schema) or [schema.outcome.column]
