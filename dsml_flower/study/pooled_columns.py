"""The means, scales and levels of a masked study's columns, from their totals.

The *draft* is the schema as agreed from names alone, with every level that any site named and no scaling. In the
totals, job 0 is the fit to all rows, and the folds' fits follow it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.small_counts import is_few
from dsml_flower.protocol.total_messages import ColumnTotals
from dsml_flower.support.errors import InputError
from dsml_flower.support.lazy import cached_property
from dsml_flower.tables.design import ROUNDING_NOISE, Design
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.formula.lines import Line, lines_of_feature
from dsml_flower.tables.schema import Schema

FULL_FIT = 0  # the job that fits all rows
_MIN_VARIANCE = 1e-12  # A design with less has none.


class Moments(NamedTuple):
    """The exact sums of a numeric column's values at all sites."""

    n_values: Fraction
    total: Fraction
    squares: Fraction
    squares_within_sites: Fraction

    @property
    def mean(self) -> Fraction:
        return self.total / self.n_values

    @property
    def squares_about_mean(self) -> Fraction:
        return self.squares - self.total**2 / self.n_values


@dataclass(kw_only=True)
class PooledColumns:
    """The totals of a draft's columns, from which each job's design follows."""

    schema: Schema  # the draft
    total: ColumnTotals
    patients_by_job: Sequence[Mapping[Line, float]]  # the patients behind each level
    policy: Policy
    counts_every_row: bool  # No site has left its small counts out, so a total of 0 means nobody.
    keeps_declared_levels: bool  # A level that ⟦levels⟧ lists stays, even if no patient has it.

    @cached_property
    def numeric_index(self) -> dict[str, int]:
        """Each numeric column's position among the numeric ones, by name."""
        numeric = [feature.name for feature in self.schema.design.features if feature.levels is None]
        return {name: index for index, name in enumerate(numeric)}

    def design(self, job: int, n_rows: int) -> Design:
        """Return a job's design, as `agree` makes it from the sites' summaries. Columns without values are dropped."""
        features = []
        for draft, n_present in zip(self.schema.design.features, self.total.present[job], strict=True):
            if draft.levels is None:
                feature = self._number(draft, job, n_rows)
            else:
                feature = self._category(draft, job, has_gaps=bool(n_present < n_rows))
            if feature is not None:
                features.append(feature)
        if not (features or self.schema.options.formulas().random):
            raise InputError("No column has values that the sites can use. Check ⟦missing⟧ and ⟦drop⟧.")
        # The variance of all cells of the matrix is what a kernel's gamma="scale" divides by.
        # In a row of the matrix, each feature that varies has a mean square of 1, and each category a sum of 1.
        width = sum(feature.width for feature in features) or 1
        mean_square = sum(not feature.constant for feature in features) / width
        mean = sum(feature.levels is not None for feature in features) / width
        variance = mean_square - mean**2
        return replace(
            self.schema.design, features=tuple(features), variance=variance if variance > _MIN_VARIANCE else 1.0
        )

    def moments(self, feature: Feature, job: int) -> Moments:
        total = self.total
        cell = job, self.numeric_index[feature.name]
        return Moments(
            total.value_counts[cell],
            total.value_sums[cell],
            total.value_squares[cell],
            total.squares_within_sites[cell],
        )

    def _number(self, feature: Feature, job: int, n_rows: int) -> Feature | None:
        """Return the feature with its mean and scale, or None if it has no value."""
        moments = self.moments(feature, job)
        if not moments.n_values:
            # The moments of all rows less a fold's are those of its held-back part. Where too few patients have a
            # value in that part, the sites send zeros for the fold, which then takes the scaling of all rows.
            moments = self.moments(feature, FULL_FIT)
            n_rows = self.total.rows
        if not moments.n_values:
            return None
        mean = float(moments.mean)
        variance = moments.squares_about_mean / n_rows
        # A column is constant if it varies within no site, and the sites' values differ only by rounding.
        is_constant = not moments.squares_within_sites and variance <= (ROUNDING_NOISE / 2 * mean) ** 2
        return replace(feature, mean=mean, scale=1.0 if is_constant else math.sqrt(variance), constant=is_constant)

    def _category(self, feature: Feature, job: int, has_gaps: bool) -> Feature | None:
        """Return the feature with the levels that it keeps, or None if it keeps none.

        A level with a count of 0 is dropped, unless ⟦levels⟧ declares it and either declared levels always stay or the
        0 may hide a few patients.
        """
        lines = [line for line in lines_of_feature(feature, self.schema.exact) if line.kind != "gaps"]
        patients = np.array([self.patients_by_job[job][line] for line in lines])
        is_declared = bool(self.schema.options.levels_of(feature.name))
        keeps_every_level = is_declared and self.keeps_declared_levels
        zero_may_hide_patients = not self.counts_every_row

        levels = feature.levels or ()
        keeps_empty_levels = keeps_every_level or (is_declared and zero_may_hide_patients)
        if not keeps_empty_levels:
            levels = tuple(level for level, n_patients in zip(levels, patients, strict=False) if n_patients)

        # The other level is for the values that no site named. If the draft has it, its line is the last.
        has_other_level = feature.other_level and bool(patients[-1] or zero_may_hide_patients)
        if feature.other_level and keeps_every_level and is_few(patients, self.policy.min_group_rows).any():
            # A table of characteristics prints a line for each level. Were this one printed only when it has patients,
            # its absence would tell that a rare value is among the declared ones.
            has_other_level = True
        if not levels:
            return None
        has_missing_level = has_gaps and self.schema.options.impute is None
        return replace(feature, levels=levels, other_level=has_other_level, missing_level=has_missing_level)
