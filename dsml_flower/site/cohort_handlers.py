"""A site's part in comparing a study with earlier ones over all the sites."""

import numpy as np

from dsml_flower.disclosure.checksums import PRIME
from dsml_flower.disclosure.cohorts import NO_NEAR_STUDIES, Nearness
from dsml_flower.disclosure.differences import Sets
from dsml_flower.federation.cohort_messages import CountOverlaps, OverlapPlan, Overlaps, Remember, Remembered
from dsml_flower.federation.stop_messages import Forget
from dsml_flower.federation.study_messages import Closed
from dsml_flower.serialisation.arrays import checked
from dsml_flower.site.cohorts import GROUPS, OWN_SIZE, ROWS, TERMS, memory_of, recollection_in
from dsml_flower.site.handlers import handles
from dsml_flower.site.hearing import Figures, Hearing, Verdict, id_of_study
from dsml_flower.site.memory import Ledger, Memory
from dsml_flower.site.site import Call, Rows
from dsml_flower.wording.errors import RunError


@handles(CountOverlaps)
def count_overlaps(request: CountOverlaps, rows: Rows) -> Overlaps:
    plan, memory = request.plan, _memory_in_the_total(request.plan, rows)
    overlaps, checksums, gathered = (np.zeros(shape, np.int64) for shape in plan.shapes(rows.schema).values())
    if memory is not None:
        with memory.opened() as ledger:
            hearing = _hearing(plan, rows, ledger)
            overlaps = np.hstack([_overlaps_with_earlier(hearing, plan), hearing.own.within])
            checksums = np.vstack([hearing.own.checksums, hearing.own.reading_checksums])
            _fill_in_totals(gathered, hearing, plan)
    return Overlaps(rows=rows.table.rows, overlaps=overlaps, checksums=checksums, gathered=gathered)


def _fill_in_totals(gathered: np.ndarray, hearing: Hearing, plan: OverlapPlan) -> None:
    """Those that the site was sent in earlier studies. They are nothing of its own."""
    lines = {earlier: line for line, earlier in enumerate(plan.gathered_sets)}
    known = {number: record for number, record in enumerate(hearing.earlier) if record.standing_in_total}
    places = {number: lines[record.key] for number, record in known.items() if record.key in lines}
    in_order = np.array(list(places.values()), np.int64)
    gathered[np.ix_(in_order, in_order)] = hearing.ledger.overlaps(list(places), in_total=True, room=0)
    for number, line in places.items():
        checksums = known[number].checksums_in_total[: plan.checksums]
        gathered[line, plan.gathered : plan.gathered + len(checksums)] = checksums


def _overlaps_with_earlier(hearing: Hearing, plan: OverlapPlan) -> np.ndarray:
    """A study in which the site took no part has none of its rows."""
    counted = {record.members: hearing.own.across[:, number] for number, record in enumerate(hearing.earlier)}
    overlaps = np.zeros((len(hearing.sets.bits), len(plan.earlier_sets)), np.int64)
    for column, (study, place) in enumerate(plan.earlier_sets):
        members = hearing.studies[study].members.get(place) if study in hearing.studies else None
        if members in counted:
            overlaps[:, column] = counted[members]
        elif members is not None:
            overlaps[:, [column]] = hearing.overlaps_with(hearing.sets, [members])
    return overlaps


@handles(Remember)
def remember(request: Remember, rows: Rows) -> Remembered:
    plan, memory = request.plan, _memory_in_the_total(request.plan, rows)
    if memory is None:
        return Remembered()
    with memory.opened(writing=True) as ledger:
        hearing = _hearing(plan, rows, ledger)
        if hearing.record is not None:  # the message has come twice
            return Remembered()
        total = _total_in(request, hearing)
        in_total = hearing.on_the_total(total)
        nearness = in_total.nearness.joined(hearing.beside_studies_without_totals())
        if plan.gathered:
            nearness = nearness.joined(_beside_gathered_sets(request, total, hearing))
        NO_NEAR_STUDIES.require_unless_accepted(nearness, rows.site.policy, rows.accepted_near)
        stages = [ROWS, GROUPS, TERMS] if plan.detail.by_term else [ROWS, GROUPS]
        own_size = hearing.on_figures_of_its_own(1)
        if own_size.nearness.studies:
            own_size = Verdict()
        else:
            stages.append(OWN_SIZE)
        hearing.remember(stages, own_size, in_total, total, keep_every_set=plan.memories_differ)
    return Remembered()


def _total_in(request: Remember, hearing: Hearing) -> Figures:
    try:
        shapes = request.plan.shapes(hearing.rows.schema)
        overlaps, checksums, _ = (checked(vars(request), name, shape, "i") for name, shape in shapes.items())
    except ValueError as error:
        raise RunError(f"it cannot read the coordinator's request: {error}.") from None
    columns = {earlier: column for column, earlier in enumerate(request.plan.earlier_sets)}
    across = np.zeros_like(hearing.own.across)
    for number, record in enumerate(hearing.earlier):
        if not record.standing_in_total:
            continue
        if record.key not in columns:
            raise RunError("the study was not compared with all the earlier ones that it remembers.")
        across[:, number] = overlaps[:, columns[record.key]]
    of_sets, of_readings = np.split(checksums % PRIME, [len(overlaps)])
    return Figures(across, overlaps[:, len(columns) :], of_sets, of_readings)


def _beside_gathered_sets(request: Remember, total: Figures, hearing: Hearing) -> Nearness:
    """A difference can take in studies at several lists of sites, with no site on them all."""
    plan = request.plan
    among, checksums = np.split(request.gathered, [plan.gathered], axis=1)
    across = request.overlaps[:, len(plan.earlier_sets) - plan.gathered : len(plan.earlier_sets)]
    overlaps = np.block([[among, across.T], [across, total.within]]).astype(float)
    known = {record.key: record for record in hearing.earlier if record.standing_in_total}
    earlier = [known.get(key) for key in plan.gathered_sets]
    return hearing.verdict_on(Sets(overlaps, [*checksums, *total.checksums]), earlier, in_total=True).nearness


@handles(Forget)
def forget(request: Forget, call: Call) -> Closed:
    """A study that was judged by the site's own rows stays, since means of those have left it."""
    memory = call.site.memory
    if memory is not None and call.site.out is not None and memory.path.exists():
        with memory.opened(writing=True) as ledger:
            record = ledger.study(call.header.cohort_id)
            if record is not None and record.total_cohort and record.study.run == str(call.run):
                ledger.forget(record.study.id)
    return Closed()


def _memory_in_the_total(plan: OverlapPlan, rows: Rows) -> Memory | None:
    return memory_of(rows) if rows.on_totals and rows.site.name in plan.states else None


def _hearing(plan: OverlapPlan, rows: Rows, ledger: Ledger) -> Hearing:
    """The plan names the state of the memory, so that the same request always has the same reply."""
    if plan.states[rows.site.name] != recollection_in(ledger, id_of_study(rows)).state or plan.split != rows.split:
        raise RunError("it answered another study meanwhile, with which this one was not compared. Run it again.")
    return Hearing(rows, ledger, plan.detail, plan.checksums)
