"""The coordinator's part in comparing a study with earlier ones. It adds up the overlaps, and the sites judge them."""

import secrets
import string
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import numpy as np

from dsml_flower.disclosure.checksums import checksums_needed
from dsml_flower.disclosure.cohort_sets import Detail
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.within_sites import sites_to_hide_among
from dsml_flower.methods.needs import Needs
from dsml_flower.protocol.cohort_messages import CountOverlaps, OverlapPlan, Recollection, Remember
from dsml_flower.protocol.sites import Federation
from dsml_flower.protocol.study_messages import Introduction
from dsml_flower.tables.agreement.summary import ColumnSummary, Summary
from dsml_flower.tables.names import column_key
from dsml_flower.tables.schema import Schema

Value = TypeVar("Value")
_ID_LETTERS = 12
_MOST_GATHERED = 500  # sets. Their overlaps then take 4 MB from each site


def new_cohort_id() -> str:
    return "".join(secrets.choice(string.ascii_lowercase) for _ in range(_ID_LETTERS))


def _memories_in(first: Mapping[str, Introduction]) -> dict[str, Recollection]:
    return {site: reply.memory for site, reply in first.items() if reply.memory and reply.memory.state}


def states_of_memories(first: Mapping[str, Introduction]) -> dict[str, str]:
    return {site: memory.state for site, memory in _memories_in(first).items()}


def plan_overlaps(
    first: Mapping[str, Introduction], sites: Federation, needs: Needs, policy: Policy
) -> OverlapPlan | None:
    """None if too few sites keep a memory for their overlaps to hide in a total. Each then judges its own rows."""
    memories = _memories_in(first)
    if len(memories) < policy.min_sites_in_total:
        return None
    earlier: dict[str, set[int]] = {}
    for memory in memories.values():
        for study, places in memory.sets.items():
            earlier.setdefault(study, set()).update(places)
    all_sets = {study: tuple(sorted(places)) for study, places in earlier.items()}
    thresholds = {reply.offer.least for reply in first.values() if reply.offer}
    has_all = [memory.sets == all_sets for memory in memories.values()]
    are_few = len(first) < sites_to_hide_among(sites.schema.design)
    return OverlapPlan(
        earlier=all_sets,
        unsettled=tuple(sorted({study for memory in memories.values() for study in memory.unsettled})),
        states=states_of_memories(first),
        split=sites.header.split,
        detail=Detail(
            by_term="hessians" in needs.kinds,
            unadjusted=sites.header.unadjusted,
            scores_sites=bool(sites.header.options.columns),
            within_few_sites=are_few and needs.fits_site_intercepts,
            two_valued=_two_valued(sites.schema, [reply.summary for reply in first.values()]),
        ),
        checksums=checksums_needed(policy.min_group_rows),
        memories_differ=len(thresholds) > 1 or not all(has_all),
        gathered=0 if any(has_all) else min(sum(map(len, all_sets.values())), _MOST_GATHERED),
    )


def _two_valued(schema: Schema, summaries: Iterable[Summary]) -> dict[str, float]:
    """By the codes that the sites named. Either value divides the rows, so it does no harm if one is too rare.

    A site with only a few values of a column names no code, and that must not outvote the sites that do.
    """
    by_name: dict[str, list[ColumnSummary]] = {}
    for summary in summaries:
        keys = schema.design.order if summary.origin.positional else [column.name for column in summary.columns]
        for key, column in zip(keys, summary.columns, strict=False):
            by_name.setdefault(column_key(key), []).append(column)
    found = {}
    for feature in schema.design.features:
        columns = [column for column in by_name.get(column_key(feature.name), ()) if column.mean is not None]
        codes = {float(code) for column in columns for code in column.codes or ()}
        has_just_two = any(len(column.codes or ()) == 2 and not column.rare_codes for column in columns)
        is_coded = all(column.codes is not None or column.zero_or_one for column in columns)
        if feature.levels is None and (has_just_two or is_coded) and len(codes) <= 2:
            found[feature.name] = max(codes, default=1.0)
    return found


def count_overlaps(plan: OverlapPlan | None, first: Mapping[str, Introduction], sites: Federation) -> Remember | None:
    """A job of the census. It gives the request that takes the total back to the sites."""
    if plan is None:
        return None
    total = sites.evidence(CountOverlaps(plan=plan))
    return Remember(
        plan=plan,
        overlaps=total.overlaps.astype(np.int64),
        checksums=total.checksums.astype(np.int64),
        gathered=total.gathered.astype(np.int64) // _copies_gathered(plan, first),
        sites_holding_back=total.sites_holding_back.astype(np.int64),
    )


def _copies_gathered(plan: OverlapPlan, first: Mapping[str, Introduction]) -> np.ndarray:
    """Every site that knows an earlier total has added it."""
    memories = [reply.memory.sets for reply in first.values() if reply.memory]
    knows = np.array([[place in sets.get(study, ()) for study, place in plan.gathered_sets] for sets in memories], int)
    of_checksums = np.repeat(knows.sum(axis=0)[:, None], plan.checksums, axis=1)
    return np.hstack([knows.T @ knows, of_checksums]).clip(min=1)


def with_remembering(request: Remember | None, sites: Federation, job: Callable[[Federation], Value]) -> Value:
    """Run `job`, whose first message the total goes ahead of."""
    if request is None:
        return job(sites)
    return sites.together([(sites.schema, lambda own: own.ask(request)), (sites.schema, job)])[1]
