"""The coordinator's part in comparing a study with earlier ones. It adds up the overlaps, and the sites judge them.

Two studies whose patients differ by only a few would give those few away by subtraction. So a site may keep a *memory*
of the *sets* of patients whose sums each earlier study showed, such as all rows, a fold or a level. An *overlap* is the
number of rows that two sets share.

If no one site remembers every earlier set, the totals of the latest are *gathered* from the sites that do know them. An
*unsettled* study may have been stopped before its result was read.
"""

import secrets
import string
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from dsml_flower.disclosure.checksums import checksums_needed
from dsml_flower.disclosure.cohort_sets import Detail
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.within_sites import sites_to_hide_among
from dsml_flower.methods.needs import Needs
from dsml_flower.protocol.cohort_messages import CountOverlaps, OverlapPlan, Recollection, Remember
from dsml_flower.protocol.sites import Federation
from dsml_flower.protocol.study_messages import Introduction
from dsml_flower.study.preparation import Preparation
from dsml_flower.tables.agreement.summary import ColumnSummary, Summary
from dsml_flower.tables.names import column_key
from dsml_flower.tables.schema import Schema

Value = TypeVar("Value")
_ID_LETTERS = 12
_MAX_GATHERED_SETS = 500  # Their overlaps then take 4 MB from each site.


class Company(NamedTuple):
    """A study's place among those that run at the same time, and that the sites' memories must allow for."""

    cohort_id: str
    running: Collection[str]  # the IDs of all that have not ended. It changes as they do
    name: str = ""  # in its plan
    on_new_id: Callable[[str], None] | None = None  # It tells whoever keeps `running`.

    def begun_again(self) -> "Company":
        """Return the study's place under a new ID, since the sites remember its first beginning as another study."""
        cohort_id = new_cohort_id()
        if self.on_new_id is not None:
            self.on_new_id(cohort_id)
        return self._replace(cohort_id=cohort_id)

    def beside(self) -> tuple[str, ...]:
        return tuple(sorted(set(self.running) - {self.cohort_id}))


def new_cohort_id() -> str:
    return "".join(secrets.choice(string.ascii_lowercase) for _ in range(_ID_LETTERS))


def _memories_in(introductions: Mapping[str, Introduction]) -> dict[str, Recollection]:
    """Return what each site that keeps a memory says of its earlier studies."""
    return {site: reply.memory for site, reply in introductions.items() if reply.memory and reply.memory.state}


def states_of_memories(introductions: Mapping[str, Introduction]) -> dict[str, str]:
    """Return each site's token for the state of its memory, which changes whenever its part of a census could."""
    return {site: memory.state for site, memory in _memories_in(introductions).items()}


def plan_overlaps(
    introductions: Mapping[str, Introduction], sites: Federation, needs: Needs, policy: Policy, preparation: Preparation
) -> OverlapPlan | None:
    """Return which sets of patients the sites are to compare with those of earlier studies.

    Return None if too few sites keep a memory for their overlaps to hide in a total. Each then judges its own rows.
    """
    memories = list(_memories_in(introductions).values())
    if len(memories) < policy.min_sites_in_total:
        return None
    earlier_sets = _all_earlier_sets(memories)
    remembers_all = [memory.sets == earlier_sets for memory in memories]
    n_to_gather = 0
    if not any(remembers_all):
        n_to_gather = min(sum(map(len, earlier_sets.values())), _MAX_GATHERED_SETS)
    min_cells = {reply.offer.min_cell for reply in introductions.values() if reply.offer}
    has_few_sites = len(introductions) < sites_to_hide_among(sites.schema.design)
    return OverlapPlan(
        earlier=earlier_sets,
        unsettled=tuple(sorted({study for memory in memories for study in memory.unsettled})),
        states=states_of_memories(introductions),
        split=sites.header.split,
        detail=Detail(
            by_term="hessians" in needs.kinds,
            unadjusted=sites.header.unadjusted,
            scores_sites=preparation.is_for_a_saved_model,
            within_few_sites=has_few_sites and needs.fits_site_intercepts,
            two_valued=_two_valued(sites.schema, [reply.summary for reply in introductions.values()]),
        ),
        checksums=checksums_needed(policy.min_group_rows),
        memories_differ=len(min_cells) > 1 or not all(remembers_all),
        gathered=n_to_gather,
    )


def _all_earlier_sets(memories: Iterable[Recollection]) -> dict[str, tuple[int, ...]]:
    """Return, by earlier study, the positions of its sets that any site remembers."""
    by_study: dict[str, set[int]] = {}
    for memory in memories:
        for study, positions in memory.sets.items():
            by_study.setdefault(study, set()).update(positions)
    return {study: tuple(sorted(positions)) for study, positions in by_study.items()}


def _two_valued(schema: Schema, summaries: Iterable[Summary]) -> dict[str, float]:
    """Return the higher value of each numeric column that has only two, going by the codes that the sites named.

    Either value divides the rows, so it does no harm if one is too rare to be named. A site with only a few values
    of a column names no code, and that must not outvote the sites that do.
    """
    by_key: dict[str, list[ColumnSummary]] = {}
    for summary in summaries:
        names = schema.design.order if summary.origin.positional else [column.name for column in summary.columns]
        for name, column in zip(names, summary.columns, strict=False):
            by_key.setdefault(column_key(name), []).append(column)
    higher_values = {}
    for feature in schema.design.features:
        columns = [column for column in by_key.get(column_key(feature.name), ()) if column.mean is not None]
        codes = {float(code) for column in columns for code in column.codes or ()}
        some_site_has_two = any(len(column.codes or ()) == 2 and not column.rare_codes for column in columns)
        every_site_has_codes = all(column.codes is not None or column.zero_or_one for column in columns)
        if feature.levels is None and (some_site_has_two or every_site_has_codes) and len(codes) <= 2:
            higher_values[feature.name] = max(codes, default=1.0)
    return higher_values


def count_overlaps(
    plan: OverlapPlan | None, introductions: Mapping[str, Introduction], sites: Federation
) -> Remember | None:
    """Total the overlaps, as a job of the census. Return the request that takes the total back to the sites."""
    if plan is None:
        return None
    total = sites.evidence(CountOverlaps(plan=plan))
    return Remember(
        plan=plan,
        overlaps=total.overlaps.astype(np.int64),
        checksums=total.checksums.astype(np.int64),
        gathered=total.gathered.astype(np.int64) // _copies_gathered(plan, introductions),
        sites_holding_back=total.sites_holding_back.astype(np.int64),
    )


def _copies_gathered(plan: OverlapPlan, introductions: Mapping[str, Introduction]) -> np.ndarray:
    """Return the number by which to divide each gathered total. Every site that knows it has added it once.

    The number is 1 for a total that no site knows.
    """
    knows_set = []
    for reply in introductions.values():
        if reply.memory:
            sets = reply.memory.sets
            knows_set.append([position in sets.get(study, ()) for study, position in plan.gathered_sets])
    knows = np.array(knows_set, int)  # (sites, sets)
    of_overlaps = knows.T @ knows  # A site knows an overlap if it knows both sets.
    of_checksums = np.repeat(knows.sum(axis=0)[:, None], plan.checksums, axis=1)
    return np.hstack([of_overlaps, of_checksums]).clip(min=1)


def with_remembering(request: Remember | None, sites: Federation, job: Callable[[Federation], Value]) -> Value:
    """Run `job`, and send the `request` ahead of its first message, in the same trip."""
    if request is None:
        return job(sites)
    _, result = sites.together([(sites.schema, lambda same_sites: same_sites.ask(request)), (sites.schema, job)])
    return result
