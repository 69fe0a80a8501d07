"""The first trip of an imputation: which columns have missing values (*gaps*), and what must hide them."""

import math
from dataclasses import dataclass, replace

import numpy as np

from dsml_flower.disclosure.gap_groups import Groups
from dsml_flower.disclosure.hidden_gaps import ENOUGH_OBSERVED, ENOUGH_TO_HIDE_AMONG, HIDDEN_GAPS, ColumnGaps, SetAside
from dsml_flower.disclosure.policy import UNRESTRICTED, Policy
from dsml_flower.disclosure.rule import Refusal
from dsml_flower.methods.regression.imputation.gaps.messages import CountGaps, GapCounts
from dsml_flower.methods.regression.imputation.gaps.section import Lacking, MissingValuesSection
from dsml_flower.protocol.gap_cover import Cover
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed, printable, quoted
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.gaps import imputable, require_terms_defined
from dsml_flower.tables.options import ColumnOptions

_MOSTLY_MISSING = 0.5  # as a share of the patients
_NOTABLY_WIDER = 0.05  # as a share of a standard error


@dataclass(frozen=True, kw_only=True)
class Gaps:
    """What the chains must know of the missing values, and what the report says of them."""

    incomplete: list[Feature]
    largest_share: float  # of the patients whose value of one column is drawn
    level_shares: dict[str, np.ndarray]  # among the observed values of a category, or of a number that is 0 or 1
    cover: Cover
    is_protected: bool  # Some site's policy has a min-group-rows above 1.
    section: MissingValuesSection
    notes: list[Notice]
    warnings: list[Notice]


def count_gaps(sites: Federation, for_own_figures: bool = False) -> Gaps:
    """Count the gaps of the job's training rows, in one trip. Refuse a column that cannot be imputed.

    `for_own_figures` says that each site will be asked for estimates or an intercept of its own.
    """
    schema = sites.schema
    policy = sites.totals.policy if sites.totals else UNRESTRICTED
    total = sites.evidence(CountGaps())
    n_patients = round(total.patients[0])
    groups = Groups.from_array(np.rint(total.groups), schema)

    incomplete = []
    evidence = []
    is_partial = {}
    for feature, lacking, sites_with_few in zip(imputable(schema), total.lacking, total.sites_with_few, strict=True):
        if (lacking or sites_with_few) and _has_several_values(feature, sites):
            incomplete.append(feature)
            evidence.append(groups.gaps_of(feature, schema, n_patients, round(lacking)))
            is_partial[feature.name] = bool(sites_with_few)
    require_terms_defined(schema, incomplete)
    for gaps in evidence:
        _require_enough_values(gaps, sites, policy)
        if sites.delivered:  # A fold has few imputations, and its levels are nearly as large.
            _stop_for(ENOUGH_TO_HIDE_AMONG.judge(gaps, policy))

    shares = {gaps.name: HIDDEN_GAPS.set_aside(gaps, policy) for gaps in evidence}
    has_own_rules = bool(total.sites_rounding[0])
    is_protected = has_own_rules or policy.min_group_rows > 1
    if incomplete and is_protected:
        _require_own_baselines(schema.options)
    at_each_site = for_own_figures and is_protected
    cover = Cover(shares, has_own_rules or at_each_site or any(map(_share_of, shares.values())), at_each_site)
    drawn = [gaps.lacking / n_patients + _share_of(cover.columns[gaps.name]) for gaps in evidence]
    section = _section(total, evidence, is_partial, cover, policy)
    counts_rows = schema.options.has_clusters and n_patients == total.rows
    return Gaps(
        incomplete=incomplete,
        largest_share=min(max(drawn, default=0.0), 1.0),
        level_shares={name: _shares(counts) for name, counts in groups.by_class.items() if len(counts)},
        cover=cover,
        is_protected=is_protected,
        section=replace(section, counts_rows=counts_rows),
        notes=_notes(cover, has_own_rules),
        warnings=_warnings(evidence, "rows" if counts_rows else "patients"),
    )


def _has_several_values(feature: Feature, sites: Federation) -> bool:
    """Refuse a column whose observed values are all the same. A fold may lack a rare one, and just goes without it."""
    has_one_value = feature.constant if feature.levels is None else feature.width == 1
    if has_one_value and sites.delivered:
        other = "0" if feature.levels is None else "no"
        raise InputError(
            f"Column {quoted(feature.name)} has just one value, so its missing ones cannot be imputed. If an empty "
            f"cell means no, say so with ⟦recode={printable(feature.name)}:={other}⟧. Otherwise leave it out."
        )
    return not has_one_value


def _require_enough_values(gaps: ColumnGaps, sites: Federation, policy: Policy) -> None:
    """Refuse a column with too few values for the policy, or for a model of it."""
    if sites.schema.options.has_clusters:
        return  # A patient who lacks it in one row may have it in others.
    if policy != UNRESTRICTED:
        _stop_for(ENOUGH_OBSERVED.judge(gaps, policy))
    if gaps.patients - gaps.lacking <= gaps.width:
        raise InputError(
            f"Column {quoted(gaps.name)} has too few values to be imputed from {gaps.width} columns. Leave it out, or "
            "some others (⟦drop⟧, ⟦formula⟧, ⟦auxiliary⟧)."
        )


def _require_own_baselines(options: ColumnOptions) -> None:
    if options.baseline is not None:
        raise InputError(
            "Under the sites' policy (min-group-rows), ⟦baseline=shared⟧ cannot be combined with ⟦impute⟧: each "
            "imputation's sums by step of time would show when the patients with a missing value left. Use "
            "⟦baseline=site⟧, which also gives risks and ⟦effect⟧, or the complete cases."
        )


def _stop_for(refusal: Refusal | None) -> None:
    if refusal is not None:
        raise RunError(f"The sites' policy refuses this ({refusal.rule}): {refusal.why}") from refusal


def _share_of(shares: SetAside) -> float:
    return shares.always + shares.afresh


def _shares(counts: np.ndarray) -> np.ndarray:
    """Return each level's share. A site may have withheld its counts, so no level is taken to be empty."""
    counts = np.maximum(counts, 1)
    return counts / counts.sum()


def _section(
    total: GapCounts, evidence: list[ColumnGaps], is_partial: dict[str, bool], cover: Cover, policy: Policy
) -> MissingValuesSection:
    columns = []
    for gaps in evidence:
        count = HIDDEN_GAPS.shown(gaps.lacking, is_partial[gaps.name], policy)
        # The exact share would give back the count of gaps, or that of the smallest level.
        set_aside = round(_share_of(cover.columns[gaps.name]), 1)
        columns.append(Lacking(gaps.name, count.known, count.is_exact, set_aside))
    has_own_rules = bool(total.sites_rounding[0])
    n_incomplete = HIDDEN_GAPS.rounded(round(total.patients[1]), policy.min_group_rows)
    return MissingValuesSection(
        columns=columns,
        patients=round(total.patients[0]),
        incomplete=max([n_incomplete, *(column.patients for column in columns)]),
        is_rounded=has_own_rules or policy.min_group_rows > 1,
        hides_sparse_gaps=cover.sets_aside,
    )


def _notes(cover: Cover, has_own_rules: bool) -> list[Notice]:
    """Say that nothing is missing, or where observed values were set aside, if that may widen the intervals."""
    if not cover.columns:
        return [Notice.general("No value is missing, so nothing was imputed, and ⟦impute⟧ had no effect.")]
    if has_own_rules:
        return [
            Notice.general(
                "A site with its own rules hides its sparse gaps among observed values that it imputes too, which "
                "widens the intervals. With min-sites-in-total = 3, far fewer are needed."
            )
        ]
    if cover.at_each_site:
        return [
            Notice.general(
                "Since the sites give figures of their own, each hides its sparse gaps among observed values that it "
                "imputes too. That widens the intervals, the more so the smaller the sites are."
            )
        ]
    widened = [name for name, shares in cover.columns.items() if math.sqrt(1 + _share_of(shares)) > 1 + _NOTABLY_WIDER]
    if not widened:
        return []
    return [
        Notice.general(
            f"Few patients lack {listed(widened)}, or have one of its levels. To hide them, over a tenth of the "
            "observed values were imputed too, which widens those intervals by 5% or more."
        )
    ]


def _warnings(evidence: list[ColumnGaps], units: str) -> list[Notice]:
    names = [gaps.name for gaps in evidence if gaps.lacking > _MOSTLY_MISSING * gaps.patients]
    if not names:
        return []
    return [Notice.general(f"Most {units} lack {listed(names)}, so those estimates rest largely on the imputation.")]
