"""From the sites' summaries to one schema, naming every disagreement on the way.

A summary is what a site sends of its table: each column's kind, moments and levels. A site names a value by listing
it there, and its policy may withhold the rare ones. A problem stops the study, and a warning or a note does not.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from dsml_flower.families import family_named
from dsml_flower.support.errors import InputError
from dsml_flower.support.notices import MATCHED_NO_CELL, TOO_FEW_CLASSES, Notice, as_notices
from dsml_flower.support.text import nearest, printable, quoted
from dsml_flower.tables.agreement.classes import ClassMerge
from dsml_flower.tables.agreement.conditions import condition_problems
from dsml_flower.tables.agreement.features import FeatureMerge
from dsml_flower.tables.agreement.lacking_columns import check_lacking_columns
from dsml_flower.tables.agreement.levels import LevelMerge
from dsml_flower.tables.agreement.result import Agreement
from dsml_flower.tables.agreement.summary import ColumnSummary, Summary
from dsml_flower.tables.checks.codings import twin_warnings
from dsml_flower.tables.checks.findings import site_warnings
from dsml_flower.tables.checks.survival_status import status_doubts
from dsml_flower.tables.design import Design
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.limits import MAX_ENCODED_COLUMNS
from dsml_flower.tables.names import (
    column_key,
    in_natural_order,
    natural_order,
)
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.outcome import Classes, Numbers, Outcome
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.typing.recodes import parse_recodes, sites_of_setting
from dsml_flower.tables.typing.recodes_by_code import agreed_by_label

_LARGE_MATRIX = 2**27  # cells, which take a gigabyte
_MANY_COLUMNS_PER_FEATURE = 10  # on average; beyond this it is the categories that make the matrix large
_NO_VARIANCE = 1e-12  # Anything less is rounding noise.


def agree(
    summaries: Mapping[str, Summary],
    options: ColumnOptions,
    known: Outcome | None = None,
    *,
    exact: bool = False,
    to_be_counted: bool = False,
) -> Agreement:
    """Return the one schema that fits all the sites' summaries, or the problems that stand in its way.

    A saved model's outcome is `known`, and the sites that score it need not hold each of its classes.
    The schema is `exact` if the method gives estimates, as a regression does. A column of which the policies withheld
    every value is then a problem, and is not just left out.
    With `to_be_counted`, this is a draft from the values' names, whose rows are counted later in a masked total. It may
    then hold a level that no site has named.
    """
    return _Merge(in_natural_order(summaries), options, known, exact, to_be_counted).conclude()


@dataclass
class _Merge:
    """The state of one call of `agree`."""

    summaries: dict[str, Summary]
    options: ColumnOptions
    known: Outcome | None
    exact: bool
    to_be_counted: bool

    def __post_init__(self) -> None:
        self.n_rows = sum(summary.rows for summary in self.summaries.values())
        self.result = Agreement()
        self.levels = LevelMerge(self.summaries, self.options, self.result)

    def conclude(self) -> Agreement:
        """Make every comparison, in the order in which the user is told of them, and then the schema."""
        result = self.result
        order = self._name_array_columns()
        by_key = self._columns_by_key()
        self._check_named_columns(by_key)
        check_lacking_columns(by_key, self.summaries, self.options, result)
        self._check_named_values()
        self._compare_sites()
        origins = {site: summary.origin for site, summary in self.summaries.items()}
        recodes_by_label, problems = agreed_by_label(parse_recodes(self.options.recode), origins)
        result.problems += as_notices(problems)
        features = self._features(by_key)
        has_labels = any(summary.labels or summary.unnamed_labels for summary in self.summaries.values())
        if self.options.has_classes and not has_labels:
            return result  # This is `check` without a label.
        outcome = self._outcome()
        self._check_statuses()
        self._check_width(features)
        if not result.problems:
            result.schema = Schema(
                outcome=outcome,
                design=self._design(features, order),
                options=self.options,
                recodes_by_label=tuple(recodes_by_label),
                exact=self.exact,
            )
            self._advise_on_memory(result.schema.design)
        return result

    def _name_array_columns(self) -> tuple[str, ...]:
        """Return the order of columns that all named tables share, and name the columns of bare arrays by it."""
        named = [summary for summary in self.summaries.values() if not summary.origin.positional]
        orders = [tuple(column.name for column in summary.columns) for summary in named or self.summaries.values()]
        all_agree = len({tuple(map(column_key, names)) for names in orders}) == 1
        order = orders[0] if all_agree else ()
        if not named:
            return order
        for site, summary in self.summaries.items():
            if not summary.origin.positional:
                continue
            if len(summary.columns) != len(order):
                raise InputError(
                    f"Site {quoted(site)} holds an array of {len(summary.columns)} columns, which cannot be matched "
                    "with the other sites' columns by position. Give it a data frame with column names."
                )
            columns = tuple(replace(column, name=name) for column, name in zip(summary.columns, order, strict=True))
            self.summaries[site] = replace(summary, columns=columns)
        return order

    def _columns_by_key(self) -> dict[str, dict[str, ColumnSummary]]:
        """Return, for each column, the summary of each site that has it."""
        by_key: dict[str, dict[str, ColumnSummary]] = {}
        for site, summary in self.summaries.items():
            for column in summary.columns:
                by_key.setdefault(column_key(column.name), {})[site] = column
        return by_key

    def _check_named_columns(self, by_key: dict[str, dict[str, ColumnSummary]]) -> None:
        """Report the columns that a setting names and no site has."""
        for name in self.options.named_columns():
            if all(name in summary.origin.absent_columns for summary in self.summaries.values()):
                self.result.add_problem(
                    f"An option names the column {quoted(name)}, which no site has.{nearest(column_key(name), by_key)}"
                )

    def _check_named_values(self) -> None:
        """Warn of the settings whose value is in no site's cells."""
        origins = [summary.origin for summary in self.summaries.values()]
        for setting, column in self.options.valued_settings().items():
            having = [origin for origin in origins if column not in origin.absent_columns]
            if having and all(setting in origin.unmatched for origin in having):
                warning = f"{printable(setting)} matched no cell."
                if "," in setting and setting.startswith(("⟦missing", "⟦not_missing")):
                    warning += " Commas do not make a list here: give each value by itself."
                sites = sites_of_setting(setting, self.options.recode)
                self.result.warnings.append(Notice.about(sites, warning, code=MATCHED_NO_CELL, setting=setting))

    def _compare_sites(self) -> None:
        """Report the sites' own findings, sites with the same rows, and a condition that they read differently."""
        self.result.warnings += site_warnings({site: summary.findings for site, summary in self.summaries.items()})
        if not self.levels.one_file:
            self.result.warnings += twin_warnings(self.summaries)
            conditions = {site: summary.origin.condition for site, summary in self.summaries.items()}
            self.result.problems += as_notices(condition_problems(conditions, self.options))

    def _features(self, by_key: dict[str, dict[str, ColumnSummary]]) -> tuple[Feature, ...]:
        """Return a feature for each column that can be used, in the order of their names."""
        merge = FeatureMerge(self.summaries, self.options, self.levels, self.result, self.exact, self.to_be_counted)
        features = [merge.agreed(by_key[key]) for key in sorted(by_key, key=natural_order)]
        return tuple(feature for feature in features if feature is not None)

    def _outcome(self) -> Outcome:
        """Return the agreed outcome, and record each site's counts of its classes."""
        label = next(iter(self.summaries.values())).origin.label
        if self.options.has_classes:
            merge = ClassMerge(
                label,
                self.summaries,
                self.options,
                self.levels,
                self.result,
                self.known,
                self.exact,
                self.to_be_counted,
            )
            as_text = all(summary.origin.text_labels for summary in self.summaries.values())
            outcome = Classes(column=label, names=merge.agreed(), as_text=as_text)
            return replace(outcome, kind="survival") if self.options.has_status else outcome
        self.result.class_counts = {site: {} for site in self.summaries}
        if not self.options.has_outcome:
            return Numbers(kind="none", column=self.options.label or "")
        kind = family_named(self.options.family).outcome_kind
        assert kind == "measurement" or kind == "count"
        return Numbers(kind=kind, column=label)

    def _check_statuses(self) -> None:
        """Report what is doubtful about the status column of a study of survival."""
        doubts = status_doubts(self.summaries, self.options)
        self.result.problems += as_notices(doubts.problems)
        # This code lets `check` pass over a problem that a site which is not present could settle.
        for problem in doubts.none_censored:
            self.result.add_problem(problem, code=TOO_FEW_CLASSES)
        self.result.warnings += doubts.warnings

    def _check_width(self, features: tuple[Feature, ...]) -> None:
        """Report a matrix that would have too many columns, or none."""
        width = sum(feature.width for feature in features)
        if width > MAX_ENCODED_COLUMNS:
            widest = max(features, key=lambda feature: feature.width).name
            self.result.add_problem(
                f"The categories make {width:,} columns, and the limit is {MAX_ENCODED_COLUMNS:,}. "
                f"Leave out the widest, {quoted(widest)}, with ⟦drop⟧."
            )
        if not (features or self.result.problems or self.options.formulas().random):
            self.result.add_problem("No column has values that the sites can use. Check ⟦missing⟧ and ⟦drop⟧.")

    def _variance_of_all_cells(self, features: tuple[Feature, ...]) -> float:
        """Return the variance over all cells of the pooled matrix, or 1 if it has none.

        A kernel's `gamma="scale"` divides by it.
        """
        if not features:
            return 1.0
        # Over the pooled matrix, a category has a single 1 in each row, and a number has mean 0 and variance 1.
        n_cells = self.n_rows * sum(feature.width for feature in features)
        total = self.n_rows * sum(feature.levels is not None for feature in features)
        total_squares = self.n_rows * sum(not feature.constant for feature in features)
        variance = total_squares / n_cells - (total / n_cells) ** 2
        return variance if variance > _NO_VARIANCE else 1.0

    def _design(self, features: tuple[Feature, ...], order: tuple[str, ...]) -> Design:
        return Design(
            features=features,
            order=order,
            variance=self._variance_of_all_cells(features),
            distinct_levels=self.options.distinct_levels,
            merge_levels=self.options.merge_levels,
            level_codes=self.levels.level_codes,
        )

    def _advise_on_memory(self, design: Design) -> None:
        """Warn of a matrix that is large because its categories have many levels."""
        if self.n_rows * design.width > _LARGE_MATRIX and design.width > _MANY_COLUMNS_PER_FEATURE * len(
            design.features
        ):
            largest_site = max(summary.rows for summary in self.summaries.values())
            self.result.advice.append(
                Notice.general(f"This may run out of memory: {design.size_in_words(largest_site)}")
            )
