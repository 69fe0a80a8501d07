"""A site's part in comparing a study with earlier ones over all the sites.

A study's *sets* are the groups of rows whose sums it shows: all its rows, its held-back parts, and its classes and
levels. It is *near* earlier studies if sums and differences of its sets and theirs leave only a few patients. That
follows from their *overlaps*, the rows that each two sets share, and from *checksums* that count the patients in a
difference. Both add up over sites.

So each site sends its part of them under masks (`count_overlaps`), is sent the totals, and judges those for itself
(`remember`). If no one site remembers all the earlier studies, the totals that each kept of them are *gathered* in the
same way. A study is *unsettled* while it is not known whether its result was read.
"""

from collections.abc import Collection

import numpy as np

from dsml_flower.disclosure.checksums import PRIME
from dsml_flower.disclosure.cohorts import Nearness
from dsml_flower.disclosure.differences import Sets
from dsml_flower.protocol.cohort_messages import CountOverlaps, OverlapPlan, Overlaps, Remember, Remembered
from dsml_flower.site.cohorts.guard import GROUPS, OWN_SIZE, ROWS, TERMS, memory_of, require_state_in
from dsml_flower.site.cohorts.hearing import Figures, Hearing, Verdict
from dsml_flower.site.cohorts.memory import Ledger, Memory
from dsml_flower.site.cohorts.remembering import remember_by_total
from dsml_flower.site.cohorts.study_ids import record_of
from dsml_flower.site.handlers import handles
from dsml_flower.site.site import Rows
from dsml_flower.support.errors import RunError
from dsml_flower.support.serialisation.arrays import checked


@handles(CountOverlaps)
def count_overlaps(request: CountOverlaps, rows: Rows) -> Overlaps:
    """Return the site's part of the overlaps and checksums. A site without a memory adds zeros."""
    plan = request.plan
    memory = _memory_in_the_total(plan, rows)
    shapes = plan.shapes(rows.schema)
    overlaps = np.zeros(shapes["overlaps"], np.int64)
    checksums = np.zeros(shapes["checksums"], np.int64)
    gathered = np.zeros(shapes["gathered"], np.int64)
    held_back = np.zeros(shapes["sites_holding_back"], np.int64)
    if memory is not None:
        with memory.opened() as ledger:
            hearing = _hearing(plan, rows, ledger)
            overlaps = np.hstack([_overlaps_with_earlier(hearing, plan), hearing.site_figures.within])
            checksums = np.vstack([hearing.site_figures.checksums, hearing.site_figures.reading_checksums])
            _fill_in_totals(gathered, hearing, plan)
            # A study that got no further than its columns here has had no sum from this site for its result.
            for place, study in enumerate(plan.unsettled):
                held_back[place] = study in hearing.studies and hearing.studies[study].progress == "columns"
    return Overlaps(
        rows=rows.table.n_rows, overlaps=overlaps, checksums=checksums, gathered=gathered, sites_holding_back=held_back
    )


def _fill_in_totals(gathered: np.ndarray, hearing: Hearing, plan: OverlapPlan) -> None:
    """Copy into `gathered` the totals that the site was sent in earlier studies. They are nothing of its own.

    `gathered` has a line for each gathered set: its overlaps with them all, and then its checksums. A set's *number* is
    its position in this site's memory.
    """
    lines = {earlier: line for line, earlier in enumerate(plan.gathered_sets)}
    known = {number: record for number, record in enumerate(hearing.earlier_sets) if record.standing_in_total}
    line_by_number = {number: lines[record.key] for number, record in known.items() if record.key in lines}
    in_order = np.array(list(line_by_number.values()), np.int64)
    gathered[np.ix_(in_order, in_order)] = hearing.ledger.overlaps(list(line_by_number), in_total=True, room=0)
    for number, line in line_by_number.items():
        checksums = known[number].checksums_in_total[: plan.checksums]
        gathered[line, plan.gathered : plan.gathered + len(checksums)] = checksums


def _overlaps_with_earlier(hearing: Hearing, plan: OverlapPlan) -> np.ndarray:
    """Return the overlaps of the study's sets with the plan's earlier sets, a column for each of those.

    The column is zero if the site took no part in that study.
    """
    # A set's `members` is the digest of its rows. One that is not among the memory's own sets is counted from its bits.
    overlaps_by_members = {
        record.members: hearing.site_figures.across[:, number] for number, record in enumerate(hearing.earlier_sets)
    }
    overlaps = np.zeros((len(hearing.sets.bits), len(plan.earlier_sets)), np.int64)
    for column, (study, place) in enumerate(plan.earlier_sets):
        members = hearing.studies[study].members.get(place) if study in hearing.studies else None
        if members in overlaps_by_members:
            overlaps[:, column] = overlaps_by_members[members]
        elif members is not None:
            overlaps[:, [column]] = hearing.sets.overlaps_with([hearing.ledger.members(members)])
    return overlaps


@handles(Remember)
def remember(request: Remember, rows: Rows) -> Remembered:
    """Judge the totals over the sites, and remember the study unless it is refused."""
    plan = request.plan
    memory = _memory_in_the_total(plan, rows)
    if memory is None:
        return Remembered()
    with memory.opened(writing=True) as ledger:
        if record_of(rows, ledger) is not None:  # the message has come twice
            return Remembered()
        _require_shapes(request, rows)
        held_back = [study for study, sites in zip(plan.unsettled, request.sites_holding_back, strict=True) if sites]
        hearing = _hearing(plan, rows, ledger, held_back)
        total = _total_in(request, hearing)
        in_total = hearing.on_the_total(total)
        nearness = in_total.nearness.joined(hearing.beside_studies_without_totals())
        if plan.gathered:
            nearness = nearness.joined(_beside_gathered_sets(request, total, hearing))
        hearing.require_not_near(nearness)
        stages = [ROWS, GROUPS, TERMS] if plan.detail.by_term else [ROWS, GROUPS]
        # The total may be safe though the site's own number of rows is near an earlier one. That is then never told.
        own_size = hearing.on_own_size()
        if own_size.nearness.studies:
            own_size = Verdict()
        else:
            stages.append(OWN_SIZE)
        remember_by_total(hearing, stages, own_size, in_total, total, keep_every_set=plan.memories_differ)
    return Remembered()


def _require_shapes(request: Remember, rows: Rows) -> None:
    """Raise unless the totals in the request are integers of the shapes that its plan gives."""
    try:
        for name, shape in request.plan.shapes(rows.schema).items():
            checked(vars(request), name, shape, "i")
    except ValueError as error:
        raise RunError(f"it cannot read the coordinator's request: {error}.") from None


def _total_in(request: Remember, hearing: Hearing) -> Figures:
    """Return the request's totals, with the earlier sets in the order of this site's memory."""
    overlaps = request.overlaps
    columns = {earlier: column for column, earlier in enumerate(request.plan.earlier_sets)}
    across = np.zeros_like(hearing.site_figures.across)
    for number, record in enumerate(hearing.earlier_sets):
        if not record.standing_in_total:
            continue
        if record.key not in columns:
            raise RunError("the study was not compared with all the earlier ones that it remembers.")
        across[:, number] = overlaps[:, columns[record.key]]
    set_checksums, reading_checksums = np.split(request.checksums % PRIME, [len(overlaps)])
    return Figures(across, overlaps[:, len(columns) :], set_checksums, reading_checksums)


def _beside_gathered_sets(request: Remember, total: Figures, hearing: Hearing) -> Nearness:
    """Return the nearness to the earlier sets that were gathered from all the sites' memories.

    A difference can take in studies at several lists of sites, with no site on them all.
    """
    plan = request.plan
    within_gathered, checksums = np.split(request.gathered, [plan.gathered], axis=1)
    across = request.overlaps[:, len(plan.earlier_sets) - plan.gathered : len(plan.earlier_sets)]
    overlaps = np.block([[within_gathered, across.T], [across, total.within]]).astype(float)
    known = {record.key: record for record in hearing.earlier_sets if record.standing_in_total}
    earlier = [known.get(key) for key in plan.gathered_sets]
    return hearing.verdict_on(Sets(overlaps, [*checksums, *total.checksums]), earlier, in_total=True).nearness


def _memory_in_the_total(plan: OverlapPlan, rows: Rows) -> Memory | None:
    """Return the site's memory, if it has one that the plan counts in the total."""
    return memory_of(rows) if rows.on_totals and rows.site.name in plan.states else None


def _hearing(plan: OverlapPlan, rows: Rows, ledger: Ledger, held_back: Collection[str] | None = None) -> Hearing:
    """Return the study measured against the memory, after checking that the plan fits both."""
    require_state_in(ledger, plan.states, rows)
    if plan.split != rows.split:
        raise RunError("it was asked to compare other held-back parts than the study's.")
    return Hearing(rows, ledger, plan.detail, plan.checksums, held_back=held_back)
