"""Filling in a masked study's draft of the columns from one trip of totals, and judging those totals.

The *draft* is the schema as agreed from names alone, with every level that any site named and no scaling. In the
totals, job 0 is the fit to all rows, and the folds' fits follow it.

A *line* is one thing that a model sums over, such as a level or a class. It is *rare* if some patients but fewer than
min_cell stand behind it, and *thin* if that is so in a held-back part. Its *holders* are the sites that have any.
"""

from collections import Counter
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.flow_of_rows import Count
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rare_values import NO_RARE_VALUES, Support
from dsml_flower.disclosure.sizes import Sizes
from dsml_flower.disclosure.small_counts import is_few
from dsml_flower.disclosure.strictest import strictest
from dsml_flower.methods.needs import Needs
from dsml_flower.protocol.sites import Federation, Totals
from dsml_flower.protocol.total_messages import ColumnTotals, Compare, CountTerms, SumColumns
from dsml_flower.study.flow import gaps_in_total, left_out_in_total
from dsml_flower.study.participants import Participants
from dsml_flower.study.pooled_columns import FULL_FIT, PooledColumns
from dsml_flower.study.preparation import Preparation
from dsml_flower.study.rare_lines import Thin, judge_total, merged_for_prediction, require_declared, without_rare_levels
from dsml_flower.study.spared_columns import SparedColumns
from dsml_flower.support.errors import InputError
from dsml_flower.support.notices import UNCOUNTED_CLASS, Notice
from dsml_flower.support.text import quoted
from dsml_flower.tables.agreement.levels import left_out_as_empty
from dsml_flower.tables.agreement.result import Agreement
from dsml_flower.tables.design import Design
from dsml_flower.tables.feature import MISSING_LEVEL, OTHER_LEVEL, Feature
from dsml_flower.tables.formula.lines import Line, column_lines
from dsml_flower.tables.formula.specification import formulas_of, with_terms
from dsml_flower.tables.formula.structure import Formula
from dsml_flower.tables.formula.support import term_lines
from dsml_flower.tables.names import column_key
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Origin
from dsml_flower.tables.typing.measurements import refuse_doubtful_label

FEW_HOLDERS = 3  # A total of fewer sites' sums does not hide them, since each of two can subtract its own.


class Pool(NamedTuple):
    """What a masked study learns from the totals of its columns."""

    agreements: dict[int | None, Agreement]  # by fold
    totals: Totals
    compare: Compare  # the request by which each site compares itself with the total
    left_out: Origin  # the rows that all sites together left out, by reason
    gaps: Count  # the missing values
    class_counts: dict[str, int | None]
    held_by_few_sites: list[str]  # the lines of a total that are the sums of fewer than three sites
    thin: Thin


def pool_columns(
    sites: Federation, draft: Agreement, participants: Participants, needs: Needs, preparation: Preparation
) -> Pool:
    """Total the columns, judge the totals, and return each fold's agreement. `sites` has the draft's schema."""
    return _Pooling(sites, participants, needs, preparation).fill_in(draft)


class _Pooling:
    """The totals of the columns, which it asks for as it is made, and what follows from them."""

    def __init__(self, sites: Federation, participants: Participants, needs: Needs, preparation: Preparation) -> None:
        self.sites = sites
        self.schema = sites.schema
        self.needs = needs
        self.preparation = preparation
        self.policy = participants.policy
        self.summaries = participants.summaries
        self.offers = {site: participants.offers[site] for site in participants.active}
        self.within_sites = needs.fits_site_intercepts or self.schema.is_stratified_by_site
        # These sites apply their rules to their own part, and so leave their small counts out of the totals.
        self.suppressing_sites = [
            site
            for site, offer in self.offers.items()
            if offer.min_cell > 1 and (sites.header.own_rules or not offer.on_totals)
        ]
        self.counts_every_row = not self.suppressing_sites

        request = SumColumns(
            folds=len(sites.header.split.folds),
            by_fold=self._may_be_summed_by_fold(),
            classes_by_fold=self.counts_every_row,
            within_sites=self.within_sites,
            enough=self.policy.min_group_rows,
        )
        self.total: ColumnTotals = sites.evidence(request)
        self.lines = column_lines(self.schema)
        self.patients_by_job = [dict(zip(self.lines, counts, strict=True)) for counts in self.total.behind]
        self.columns = PooledColumns(
            schema=self.schema,
            total=self.total,
            patients_by_job=self.patients_by_job,
            policy=self.policy,
            counts_every_row=self.counts_every_row,
            keeps_declared_levels=preparation.keeps_declared_levels,
        )

    def _may_be_summed_by_fold(self) -> tuple[bool, ...]:
        """Return, for each column, whether its moments may be totalled for each fold.

        The moments of all rows less a fold's are those of the held-back part, so enough patients must have a value
        there. One site that has enough in every part makes sure of it.
        """
        min_cell = self.policy.min_group_rows
        keys = [column_key(feature.name) for feature in self.sites.design.features]
        safe_keys = set(keys) if min_cell == 1 else set()
        for site, offer in self.offers.items():
            if offer.min_cell >= min_cell:
                safe_keys |= self._filled_in_every_part(site)
        # A site that went into the moments of all rows and not into the folds' would stand out by difference.
        for site in self.suppressing_sites:
            safe_keys &= self._filled_in_every_part(site)
        return tuple(key in safe_keys for key in keys)

    def _filled_in_every_part(self, site: str) -> set[str]:
        """Return the keys of the columns that enough of the site's patients have in each held-back part."""
        summary = self.summaries[site]
        names = self.sites.design.order if summary.origin.positional else [column.name for column in summary.columns]
        return {column_key(name) for index, name in enumerate(names) if index in self.offers[site].in_every_part}

    def fill_in(self, draft: Agreement) -> Pool:
        """Return the agreements that the totals give. Stop the study if the policy refuses the totals."""
        patients = self.patients_by_job[FULL_FIT]
        if not self.preparation.is_for_a_saved_model:  # A saved model says for itself what it has never seen.
            require_declared(self.schema, patients, self.policy)
        designs = [self.columns.design(job, n_rows) for job, n_rows in enumerate(self._rows_by_job())]
        features = designs[FULL_FIT].features  # Merging levels changes none of their numbers.
        varying = {feature.name for feature in features if feature.levels is None and not feature.constant}
        varying |= self._constants_of_a_few(features)
        spared = self._spared_columns(designs[FULL_FIT], varying)
        designs = [spared.without(design) for design in designs]
        features = designs[FULL_FIT].features
        varying &= {feature.name for feature in features}
        thin = Thin(sizes=Counter(patients))
        notes = self._notes_on_empty_levels(designs[FULL_FIT])

        if self.policy.min_group_rows > 1 and _sums_by_column(self.needs):
            rare = self._judge_lines(varying, thin)
            if rare:
                designs = [without_rare_levels(design, designs[FULL_FIT], rare, thin.sizes) for design in designs]
                notes = []  # They would tell a level that nobody has from a rare one.

        schema, class_rows = self._with_counted_classes()
        agreements = {}
        for job, (fold, design) in enumerate(zip((None, *self.sites.header.split.folds), designs, strict=True)):
            agreements[fold] = replace(
                draft,
                schema=replace(schema, design=design),
                warnings=_warnings_that_remain(draft, class_rows[FULL_FIT], self.total.rows),
                notes=draft.notes + notes + spared.notes(),
                observed=self._shares_observed(job),
            )
        sites_needed = max(offer.sites_needed for offer in self.offers.values())
        return Pool(
            agreements=agreements,
            totals=Totals(
                dict(zip(agreements, class_rows, strict=True)),
                self.policy,
                sites_needed,
                judged_on=self._sizes_and_limits(),
            ),
            compare=self._request_to_compare(features, class_rows[FULL_FIT]),
            left_out=left_out_in_total(self.total, self.offers, self.schema.options, self.policy),
            gaps=gaps_in_total(self.sites.rows - self.total.present[FULL_FIT], self.offers),
            class_counts=self._class_counts(schema, class_rows[FULL_FIT]),
            held_by_few_sites=self._held_by_few(set() if self.within_sites else varying),
            thin=thin,
        )

    def _constants_of_a_few(self, features: tuple[Feature, ...]) -> set[str]:
        """Name the constants that only a few patients may have. The model file would hold their value as the mean."""
        # Where most rows have the value, it is the gaps that are few, and those show nothing.
        sparse = {
            feature.name
            for feature in features
            if feature.constant and 2 * self.columns.moments(feature, FULL_FIT).n_values < self.sites.rows
        }
        if not sparse:
            return set()
        return {line.name for line in NO_RARE_VALUES.rare(self._support(sparse), self.policy)} & sparse

    def _spared_columns(self, design: Design, varying: set[str]) -> SparedColumns:
        spared = SparedColumns()
        if self.needs.fits_cells and self.policy.on_totals and not self.schema.options.formula:
            spared.find_rare(self._support(varying), design, self.sites, self.policy)
            spared.find_dominated(design, self.sites, self.policy)
        return spared

    def _shares_observed(self, job: int) -> dict[str, float]:
        """Return, by column, the share of a job's rows that have a value."""
        shares = self.total.present[job] / max(self._rows_by_job()[job], 1)
        return {feature.name: float(share) for feature, share in zip(self.schema.design.features, shares, strict=True)}

    def _sizes_and_limits(self) -> tuple[tuple[Sizes, Policy], ...]:
        """Return each site's limits, with its own sizes or, if it tells none, those of the total."""
        header = self.sites.header
        censuses = [(offer.census or header.census, offer.limits) for offer in self.offers.values()]
        return tuple((census.sizes(header.split), strictest([limits])) for census, limits in censuses if census)

    def _rows_by_job(self) -> list[int]:
        """Return the number of training rows of each job: all rows, and then all but each held-back part."""
        header = self.sites.header
        censuses = [header.census] if header.census else [offer.census for offer in self.offers.values()]
        rows_by_part = np.sum([census.rows for census in censuses if census], axis=0).tolist()
        return [self.sites.rows, *(self.sites.rows - rows_by_part[fold] for fold in header.split.folds)]

    def _notes_on_empty_levels(self, design: Design) -> list[Notice]:
        """Return a note for each column in which a declared level was dropped, since no patient has it."""
        options = self.schema.options
        if self.preparation.keeps_declared_levels or self.preparation.is_for_a_saved_model:
            return []
        empty_levels: dict[str, list[str]] = {}
        for line, n_patients in self.patients_by_job[FULL_FIT].items():
            if line.value is not None and not n_patients and line.value in options.levels_of(line.name):
                empty_levels.setdefault(line.name, []).append(line.value)
        with_other = {feature.name for feature in design.features if feature.other_level}
        return [left_out_as_empty(name, levels) for name, levels in empty_levels.items() if name not in with_other]

    def _judge_lines(self, varying: set[str], thin: Thin) -> set[Line]:
        """Apply the rule on rare values. Return the levels that are to be merged, and note the `thin` lines."""
        self._require_plain_classes()
        support = self._support(varying)
        rare = merged_for_prediction(support, self.policy)
        support = support.only(lambda line: line not in rare)
        judge_total(support, self.policy, self.sites, self.total.class_rows[FULL_FIT])
        thin.add_total(support, self.sites.header.split, self.policy)
        return rare

    def _require_plain_classes(self) -> None:
        """Refuse a count that is taken for classes. Its tail is rare, but the fault then lies in the family."""
        outcome = self.schema.outcome
        if outcome.kind == "classes":
            rows_by_class = dict(zip(outcome.names, self.total.class_rows[FULL_FIT].tolist(), strict=True))
            has_unnamed = any(summary.unnamed_labels for summary in self.summaries.values())
            refuse_doubtful_label(outcome.column, rows_by_class, self.schema.options, has_unnamed)

    def _support(self, varying: set[str]) -> Support:
        """Return the patients behind each line. A number that is not `varying` is left out: it is the intercept."""
        patients = self.total.varying  # by job and line: the rows in which the column differs within a site
        if not self.within_sites:  # A number that no site's rows differ in may yet mark one site's few patients.
            patients = np.where(patients == 0, self.total.sparse_sites > 0, patients)
        support = Support(self.schema, self.lines, patients, is_total=True, within_sites=self.within_sites)
        if not self.counts_every_row:  # A class may seem empty because a site has left its few out of the counts.
            support = support.only(lambda line: line.kind != "class" or patients[FULL_FIT, self.lines.index(line)] > 0)
        return support.only(lambda line: line.kind != "number" or line.name in varying)

    def _with_counted_classes(self) -> tuple[Schema, np.ndarray]:
        """Return the schema, and each job's rows by class, without any declared class that no row has."""
        schema = self.schema
        class_rows = self.total.class_rows
        if not self.counts_every_row or self.preparation.is_for_a_saved_model:
            return schema, class_rows
        _require_classes(schema, class_rows[FULL_FIT])
        has_rows = class_rows[FULL_FIT] > 0
        if schema.outcome.kind != "classes" or has_rows.all():
            return schema, class_rows
        outcome = replace(schema.outcome, names=tuple(compress(schema.outcome.names, has_rows)))
        return replace(schema, outcome=outcome), class_rows[:, has_rows]

    def _class_counts(self, schema: Schema, class_rows: np.ndarray) -> dict[str, int | None]:
        """Return the rows of each class for the report, or None for each if some were left out of the counts."""
        counts = class_rows.astype(int).tolist()
        if self.counts_every_row or sum(counts) == self.sites.rows:
            return dict(zip(schema.outcome.names, counts, strict=True))
        return dict.fromkeys(schema.outcome.names)

    def _request_to_compare(self, features: tuple[Feature, ...], class_rows: np.ndarray) -> Compare:
        """Return the request that gives each site the pooled moments and class counts, to compare its own with."""
        numbers = [self.columns.moments(feature, FULL_FIT) for feature in features if feature.levels is None]
        return Compare(
            value_counts=np.array([moments.n_values for moments in numbers], float),
            means=np.array([moments.mean for moments in numbers], float),
            variances=np.array([moments.squares_about_mean / moments.n_values for moments in numbers], float),
            class_rows=class_rows,
            condition_sites=self.total.condition_sites.astype(float),
            condition_means=self.total.condition_means.astype(float),
            condition_mean_squares=self.total.condition_mean_squares.astype(float),
        )

    def _held_by_few(self, varying: set[str]) -> list[str]:
        """Name the lines that few sites hold. A rare one is in no figure, and to name it would tell that it occurs."""
        rare_flags = is_few(self.total.varying[FULL_FIT], self.policy.min_group_rows)
        names = []
        for line, n_holders, is_rare in zip(self.lines, self.total.holders, rare_flags, strict=True):
            is_in_the_sums = n_holders > 0 or line.name in varying
            if is_in_the_sums and n_holders < FEW_HOLDERS and not is_rare:
                level = {"other": OTHER_LEVEL, "gaps": MISSING_LEVEL}.get(line.kind, line.value)
                names.append(line.name if level is None else f"{line.name}={level}")
        return names


def _require_classes(schema: Schema, class_rows: np.ndarray) -> None:
    column = quoted(schema.outcome.column)
    if schema.outcome.kind == "survival" and not class_rows[1]:
        raise InputError(f"Column {column} has no event at any site. Check ⟦positive⟧.")
    if schema.outcome.kind == "classes" and np.count_nonzero(class_rows) < 2:
        raise InputError(f"Column {column} has fewer than two classes over all sites. Check ⟦label⟧ and ⟦positive⟧.")


def _warnings_that_remain(draft: Agreement, class_rows: np.ndarray, n_rows: int) -> list[Notice]:
    """Return the draft's warnings. A class that is too rare for any site to name is in doubt only until counted."""
    if class_rows.all() and class_rows.sum() == n_rows:
        return [warning for warning in draft.warnings if warning.code != UNCOUNTED_CLASS]
    return list(draft.warnings)


def _sums_by_column(needs: Needs) -> bool:
    """Return whether the method sends a sum for each column. One that declares no reply may."""
    return not needs.replies or bool({"gradients", "hessians"} & needs.kinds)


def count_terms(sites: Federation, needs: Needs, pool: Pool) -> None:
    """Apply the rule on rare values to interactions and splines, in one more trip. Add what it finds to the `pool`."""
    terms = dict.fromkeys(formulas_of(sites.schema).terms())  # of the model, and of the one that it is tested against
    schema = with_terms(sites.schema, Formula(tuple(terms), True))
    lines = term_lines(schema.design)
    if not lines or not _sums_by_column(needs):
        return
    policy = pool.totals.policy
    total = sites.under(schema).evidence(CountTerms(folds=len(sites.header.split.folds), enough=policy.min_group_rows))
    support = Support(schema, lines, total.behind, is_total=True)
    judge_total(support, policy, sites, pool.totals.class_rows[None])
    pool.thin.add_total(support, sites.header.split, policy)
    is_held_by_few = (total.holders > 0) & (total.holders < FEW_HOLDERS)
    pool.held_by_few_sites.extend(line.name for line in support.where(is_held_by_few))
