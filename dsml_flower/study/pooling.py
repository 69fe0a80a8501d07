"""Agreeing the columns in a masked study: a draft from the sites' names, and its figures from one trip of totals."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.flow_of_rows import Count
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rare_values import Support
from dsml_flower.disclosure.small_counts import is_few
from dsml_flower.methods.needs import Needs
from dsml_flower.protocol.sites import Federation, Totals
from dsml_flower.protocol.study_messages import Offer
from dsml_flower.protocol.total_messages import ColumnTotals, Compare, CountTerms, SumColumns
from dsml_flower.study.flow import gaps_in_total, left_out_in_total
from dsml_flower.study.rare_lines import Thin, judge_total, merged_for_prediction, require_declared, without_rare_levels
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import quoted
from dsml_flower.tables.agreement.columns import Agreement
from dsml_flower.tables.agreement.levels import left_out_as_empty
from dsml_flower.tables.agreement.summary import Summary
from dsml_flower.tables.design import MISSING_LEVEL, OTHER_LEVEL, ROUNDING_NOISE, Design, Feature
from dsml_flower.tables.formula.lines import Line, column_lines, lines_of_feature
from dsml_flower.tables.formula.parsing import Formula
from dsml_flower.tables.formula.specification import formulas_of, with_terms
from dsml_flower.tables.formula.support import term_lines
from dsml_flower.tables.names import column_key
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Origin
from dsml_flower.tables.typing.measurements import refuse_doubtful_label

FEW_HOLDERS = 3


class Pool(NamedTuple):
    agreements: dict[int | None, Agreement]  # by fold
    totals: Totals
    compare: Compare
    left_out: Origin
    gaps: Count
    class_counts: dict[str, int | None]
    few_hold: list[str]  # the lines of a total that are the sums of fewer than three sites
    thin: Thin


def pool(
    draft: Agreement,
    sites: Federation,
    offers: Mapping[str, Offer],
    summaries: Mapping[str, Summary],
    needs: Needs,
    policy: Policy,
) -> Pool:
    """`sites` has the draft's schema."""
    features, folds, within = (
        sites.design.features,
        sites.header.split.folds,
        needs.fits_site_intercepts or not sites.schema.family.has_intercept,
    )
    on_totals = {site for site, offer in offers.items() if offer.on_totals and not sites.header.own_rules}
    wary = [site for site, offer in offers.items() if site not in on_totals and offer.least > 1]
    least, whole = policy.min_group_rows, not wary

    def steady(site: str) -> set[str]:
        names = (
            sites.design.order if summaries[site].origin.positional else [one.name for one in summaries[site].columns]
        )
        return {column_key(name) for at, name in enumerate(names) if at in offers[site].in_every_part}

    enough = set().union(*(steady(site) for site, offer in offers.items() if offer.least >= least))
    # A site that went into the moments of all rows and not into the folds' would stand out by difference.
    safe = ({column_key(one.name) for one in features} if least == 1 else enough).intersection(*map(steady, wary))
    by_fold = tuple(column_key(feature.name) in safe for feature in features)
    total = sites.evidence(
        SumColumns(folds=len(folds), by_fold=by_fold, classes_by_fold=whole, within_sites=within, enough=least)
    )
    schema, lines = sites.schema, column_lines(sites.schema)
    behind = [dict(zip(lines, of_job, strict=True)) for of_job in total.behind]
    require_declared(schema, behind[0], policy)
    censuses = [sites.header.census] if sites.header.census else [offer.census for offer in offers.values()]
    held_back = np.sum([census.rows for census in censuses if census], axis=0).tolist()
    rows = [sites.rows, *(sites.rows - held_back[fold] for fold in folds)]
    designs = [_design(schema, total, at, behind[at], rows[at], whole, policy) for at in range(len(rows))]
    final = {feature.name: feature for feature in designs[0].features}
    varying = {name for name, feature in final.items() if feature.levels is None and not feature.constant}
    thin, notes = Thin(sizes=Counter(behind[0])), _notes_on_empty_levels(schema, behind[0], designs[0])
    if least > 1 and _sums_by_column(needs):
        _require_plain_classes(schema, total.class_rows[0], summaries)
        support = _support(schema, total, varying, within, whole)
        rare = merged_for_prediction(support, policy)
        if rare:
            designs = [without_rare_levels(design, designs[0], rare, thin.sizes) for design in designs]
            notes = []  # or they would tell a level that nobody has from a rare one
        support = support.only(lambda line: line not in rare)
        judge_total(support, policy, sites, total.class_rows[0])
        thin.add_total(support, sites.header.split, policy)
    if whole and not schema.options.columns:
        _require_classes(schema, total.class_rows[0])
        schema, total = _without_empty_classes(schema, total)
    agreements = {
        fold: replace(
            draft, schema=replace(schema, design=design), warnings=_still_true(draft, total), notes=draft.notes + notes
        )
        for fold, design in zip((None, *folds), designs, strict=True)
    }
    numeric = zip((one for one in features if one.levels is None), total.moments[0], strict=True)
    moments = [[n, s / n, (q - s * s / n) / n] for feature, (n, s, q, _) in numeric if feature.name in final]
    counts = total.class_rows[0].astype(int).tolist()
    return Pool(
        agreements,
        Totals(
            dict(zip(agreements, total.class_rows, strict=True)),
            policy,
            max(one.sites_needed for one in offers.values()),
        ),
        Compare(
            moments=np.array(moments, float).reshape(-1, 3),
            class_rows=total.class_rows[0],
            condition=total.condition.astype(float),
        ),
        left_out_in_total(total, offers, sites.schema.options, policy),
        gaps_in_total(sites.rows - total.present[0], offers),
        dict(
            zip(
                schema.outcome.names,
                counts if sum(counts) == sites.rows or whole else [None] * len(counts),
                strict=True,
            )
        ),
        _held_by_few(lines, total, set() if within else varying, policy),
        thin,
    )


def _held_by_few(lines: list[Line], total: ColumnTotals, varying: set[str], policy: Policy) -> list[str]:
    """A rare level is in no figure, and to name it here would tell that somebody has it."""
    is_rare = is_few(total.varying[0], policy.min_group_rows)
    names = []
    for line, holders, rare in zip(lines, total.holders, is_rare, strict=True):
        if not rare and (holders or line.name in varying) and holders < FEW_HOLDERS:
            slot = {"other": OTHER_LEVEL, "gaps": MISSING_LEVEL}.get(line.kind, line.value)
            names.append(line.name if slot is None else f"{line.name}={slot}")
    return names


def _support(draft: Schema, total: ColumnTotals, varying: set[str], within: bool, whole: bool) -> Support:
    """Without the numbers that are the same everywhere, whose lines are the intercept's."""
    lines, patients = column_lines(draft), total.varying
    if not within:  # a number that no site's rows differ in may yet mark one site's few patients
        patients = np.where(patients == 0, total.sparse_sites > 0, patients)
    support = Support(draft, lines, patients, is_total=True, within_sites=within)
    if not whole:  # a site that applies its own rules has left its few out of the counts
        support = support.only(lambda line: line.kind != "class" or patients[0, lines.index(line)] > 0)
    return support.only(lambda line: line.kind != "number" or line.name in varying)


def _require_plain_classes(schema: Schema, class_rows: np.ndarray, summaries: Mapping[str, Summary]) -> None:
    """The tail of a count that is taken for classes is rare, and the fault then lies in the family."""
    if schema.outcome.kind == "classes":
        rows_by_class = dict(zip(schema.outcome.names, class_rows.tolist(), strict=True))
        has_unnamed = any(summary.unnamed_labels for summary in summaries.values())
        refuse_doubtful_label(schema.outcome.column, rows_by_class, schema.options, has_unnamed)


def _require_classes(schema: Schema, class_rows: np.ndarray) -> None:
    column = quoted(schema.outcome.column)
    if schema.outcome.kind == "survival" and not class_rows[1]:
        raise InputError(f"Column {column} has no event at any site. Check ⟦positive⟧.")
    if schema.outcome.kind == "classes" and np.count_nonzero(class_rows) < 2:
        raise InputError(f"Column {column} has fewer than two classes over all sites. Check ⟦label⟧ and ⟦positive⟧.")


def _without_empty_classes(schema: Schema, total: ColumnTotals) -> tuple[Schema, ColumnTotals]:
    """The study may have declared some that no row has."""
    outcome, held = schema.outcome, total.class_rows[0] > 0
    if outcome.kind != "classes" or held.all():
        return schema, total
    outcome = replace(outcome, names=tuple(compress(outcome.names, held)))
    return replace(schema, outcome=outcome), replace(total, class_rows=total.class_rows[:, held])


def _notes_on_empty_levels(draft: Schema, behind: Mapping[Line, float], design: Design) -> list[str]:
    if draft.options.describing or draft.options.columns:
        return []
    empty: dict[str, list[str]] = {}
    for line, patients in behind.items():
        if line.value is not None and not patients and line.value in draft.options.levels_of(line.name):
            empty.setdefault(line.name, []).append(line.value)
    has_other = {feature.name for feature in design.features if feature.other_level}
    return [left_out_as_empty(column, levels) for column, levels in empty.items() if column not in has_other]


def _category(draft: Schema, feature: Feature, behind: Mapping[Line, float], whole: bool, policy: Policy) -> Feature:
    """With the levels that some patient has."""
    lines = [line for line in lines_of_feature(feature, draft.exact) if line.kind != "gaps"]
    patients = np.array([behind[line] for line in lines])
    has_unnamed = feature.other_level and bool(patients[-1] or not whole)
    if draft.options.describing and draft.options.levels_of(feature.name):
        # Which rows a table has must not tell whether a rare value is among those that were declared.
        has_rare = bool(is_few(patients, policy.min_group_rows).any())
        return replace(feature, other_level=feature.other_level and (has_unnamed or has_rare))
    keeps_all = not whole and bool(draft.options.levels_of(feature.name))
    levels = [level for level, count in zip(feature.levels or (), patients, strict=False) if count or keeps_all]
    return replace(feature, levels=tuple(levels), other_level=has_unnamed)


def _design(
    schema: Schema, total: ColumnTotals, job: int, behind: Mapping[Line, float], rows: int, whole: bool, policy: Policy
) -> Design:
    """As `agree` makes it from the sites' summaries."""
    draft, moments = schema.design, iter(total.moments.swapaxes(0, 1))
    features = []
    for feature, present in zip(draft.features, total.present[job], strict=True):
        if feature.levels is not None:
            category = _category(schema, feature, behind, whole, policy)
            if category.levels:
                features.append(replace(category, missing_level=bool(present < rows)))
            continue
        own = next(moments)
        # A fold takes the scaling of all rows where too few values would have stood behind the difference.
        count, summed, squares, within = own[job] if own[job][0] else own[0]
        if count:
            mean, spread = float(summed / count), (squares - summed**2 / count) / (rows if own[job][0] else total.rows)
            constant = not within and spread <= (ROUNDING_NOISE / 2 * mean) ** 2
            features.append(
                replace(feature, mean=mean, scale=1.0 if constant else math.sqrt(spread), constant=constant)
            )
    if not features:
        raise InputError("No column has values that the sites can use. Check ⟦missing⟧ and ⟦drop⟧.")
    width, categories = sum(one.width for one in features), sum(one.levels is not None for one in features)
    variance = sum(not one.constant for one in features) / width - (categories / width) ** 2
    return replace(draft, features=tuple(features), variance=variance if variance > 1e-12 else 1.0)


def _still_true(draft: Agreement, total: ColumnTotals) -> list[str]:
    """A class that is too rare for any site to name is in doubt only until it has been counted."""
    counted = total.class_rows[0].all() and total.class_rows[0].sum() == total.rows
    return [warning for warning in draft.warnings if not (counted and warning in draft.uncounted)]


def _sums_by_column(needs: Needs) -> bool:
    return not needs.replies or bool({"gradients", "hessians"} & needs.kinds)


def count_terms(sites: Federation, needs: Needs, pool: Pool) -> None:
    """The same for interactions and splines, in one more trip. What it finds is added to the `pool`."""
    both = formulas_of(sites.schema).terms()
    schema = with_terms(sites.schema, Formula(tuple(dict.fromkeys(both)), True))
    lines, policy = term_lines(schema.design), pool.totals.policy
    if not (lines and _sums_by_column(needs)):
        return
    total = sites.under(schema).evidence(CountTerms(folds=len(sites.header.split.folds), enough=policy.min_group_rows))
    support = Support(schema, lines, total.behind, is_total=True)
    judge_total(support, policy, sites, pool.totals.class_rows[None])
    pool.thin.add_total(support, sites.header.split, policy)
    pool.few_hold.extend(line.name for line in support.where((total.holders > 0) & (total.holders < FEW_HOLDERS)))
