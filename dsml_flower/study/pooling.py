"""Agreeing the columns in a masked study: a draft from the sites' names, and its figures from one trip of totals."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.flow_of_rows import Count
from dsml_flower.disclosure.policy import Policy
from dsml_flower.federation.declarations import kinds_of
from dsml_flower.federation.sites import Federation, Totals
from dsml_flower.federation.study_messages import Offer
from dsml_flower.federation.total_messages import (
    ColumnTotals,
    Compare,
    CountTerms,
    SumColumns,
)
from dsml_flower.methods.base import Method
from dsml_flower.study.flow import gaps_in_total, left_out_in_total
from dsml_flower.tables.agreement import Agreement
from dsml_flower.tables.design import ROUNDING_NOISE, Design, Feature
from dsml_flower.tables.formula import Formula, name_of
from dsml_flower.tables.names import column_key
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.specification import formulas_of, with_terms
from dsml_flower.tables.summary import Summary
from dsml_flower.tables.support import compound_terms, parts_of
from dsml_flower.tables.table import Origin
from dsml_flower.wording.errors import InputError, RunError
from dsml_flower.wording.text import listed, quoted

FEW_HOLDERS = 3


class Pool(NamedTuple):
    agreements: dict[int | None, Agreement]  # by fold
    totals: Totals
    compare: Compare
    left_out: Origin
    gaps: Count
    class_counts: dict[str, int | None]
    few_hold: list[str]  # the lines of a total that are the sums of fewer than three sites


def pool(
    draft: Agreement,
    sites: Federation,
    offers: Mapping[str, Offer],
    summaries: Mapping[str, Summary],
    method: Method,
    policy: Policy,
) -> Pool:
    """`sites` has the draft's schema."""
    features, folds, within = (
        sites.design.features,
        sites.header.split.folds,
        bool(getattr(method, "site_intercepts", False)) or sites.outcome.kind == "survival",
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
    total = sites.total(SumColumns(folds=len(folds), by_fold=by_fold, classes_by_fold=whole, within_sites=within))
    censuses = [sites.header.census] if sites.header.census else [offer.census for offer in offers.values()]
    held_back = np.sum([census.rows for census in censuses if census], axis=0).tolist()
    rows = [sites.rows, *(sites.rows - held_back[fold] for fold in folds)]
    agreements = {}
    for at, fold in enumerate((None, *folds)):
        design = _design(sites.design, total, at, rows[at], whole)
        agreements[fold] = replace(
            draft, schema=replace(sites.schema, design=design), warnings=_still_true(draft, total)
        )
    fits = whole and not sites.schema.options.columns
    if fits and sites.outcome.kind == "survival" and not total.class_rows[0, 1]:
        raise InputError(f"Column {quoted(sites.outcome.column)} has no event at any site. Check ⟦positive⟧.")
    if fits and sites.outcome.kind == "classes" and np.count_nonzero(total.class_rows[0]) < 2:
        raise InputError(
            f"Column {quoted(sites.outcome.column)} has fewer than two classes over all sites. Check ⟦label⟧ and "
            f"⟦positive⟧."
        )
    final = {feature.name: feature for feature in agreements[None].settled().design.features}
    names, varies = _lines(sites.schema, final)
    varies = [one and not within for one in varies]
    if least > 1 and _sums_by_column(method):
        few = (total.varying > 0) & (total.varying < least)
        # A number that no site's rows differ in may mark one site's few values.
        few[0] |= np.array(varies) & (total.varying[0] == 0) & (total.holders[1] > 0)
        if sites.outcome.kind == "survival":  # a censored time is in no sum by itself
            few[:, -2] = False
        _require_enough(few, names, least)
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
                sites.outcome.names, counts if sum(counts) == sites.rows or whole else [None] * len(counts), strict=True
            )
        ),
        [
            name
            for name, held, moves in zip(names, total.holders[0], varies, strict=True)
            if (held or moves) and held < FEW_HOLDERS
        ],
    )


def _design(draft: Design, total: ColumnTotals, job: int, rows: int, whole: bool) -> Design:
    """As `agree` makes it from the sites' summaries."""
    behind, moments = total.behind[job], iter(total.moments.swapaxes(0, 1))
    features, at = [], 0
    for feature, present in zip(draft.features, total.present[job], strict=True):
        held, at = behind[at : at + feature.width] > 0, at + feature.width
        if feature.levels is not None:
            levels = tuple(level for level, kept in zip(feature.levels, held, strict=False) if kept)
            other = feature.other_level and bool(held[len(feature.levels)] or not whole)
            features += [replace(feature, levels=levels, other_level=other, missing_level=bool(present < rows))] * bool(
                levels
            )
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


def _lines(draft: Schema, final: Mapping[str, Feature]) -> tuple[list[str], list[bool]]:
    """The name of each column of the draft's matrix and of each class, and whether it is a number that varies."""
    names, varies = [], []
    for one in draft.design.features:
        names += [f"{one.name}={slot}" for slot in one.slots] or [one.name]
        varies += [one.levels is None and one.name in final and not final[one.name].constant] * one.width
    return names + [f"{draft.outcome.column}={name}" for name in draft.outcome.names], varies + [
        False
    ] * draft.outcome.count


def _sums_by_column(method: Method) -> bool:
    return not method.replies() or bool({"gradients", "hessians"} & set(kinds_of(*method.replies())))


def count_terms(sites: Federation, method: Method) -> list[str]:
    """The same for interactions and splines, in one more trip. Return those with a part that few sites hold."""
    both = formulas_of(sites.schema).terms()
    schema = with_terms(sites.schema, Formula(tuple(dict.fromkeys(both)), True))
    names = [name_of(term) for term in compound_terms(schema.design) for _ in range(parts_of(schema.design, term))]
    if not (names and sites.totals and _sums_by_column(method)):
        return []
    total = sites.under(schema).total(CountTerms(folds=len(sites.header.split.folds)))
    _require_enough((total.behind > 0) & (total.behind < sites.totals.least), names, sites.totals.least)
    return list(dict.fromkeys(name for name, held in zip(names, total.holders, strict=True) if 0 < held < FEW_HOLDERS))


def _require_enough(few: np.ndarray, names: list[str], least: int) -> None:
    for found, where, remedy in (
        (few[0], "", ""),
        (few.any(axis=0), " in a held-back part, which the difference of two folds lays bare", "use fewer folds, "),
    ):
        if found.any():
            raise RunError(
                f"Over all sites, fewer than {least} rows (min-group-rows) stand behind "
                f"{listed(dict.fromkeys(np.array(names)[found].tolist()))}{where}, and a gradient or a Hessian would "
                "reveal them. "
                f"None "
                f"was asked for. You can {remedy}merge a rare level with another (⟦recode=COL:OLD=NEW⟧), leave the "
                "column or the term out (⟦drop⟧, ⟦formula⟧), or use ⟦complete_cases=True⟧ if the few are gaps."
            )
