"""The gate's use of a site's memory: no figure leaves before the sets of rows behind it are judged and remembered."""

import hashlib
from typing import TYPE_CHECKING

from dsml_flower.disclosure.checksums import checksums_needed
from dsml_flower.disclosure.cohort_sets import Detail, two_valued_in
from dsml_flower.disclosure.cohorts import NO_NEAR_STUDIES, EarlierStudy
from dsml_flower.federation.census_messages import CensusRequest
from dsml_flower.federation.cohort_messages import Recollection, Remember
from dsml_flower.federation.declarations import kinds_of
from dsml_flower.federation.messages import Request
from dsml_flower.site import workspace
from dsml_flower.site.hearing import Hearing, digest_of_study, id_of_study, record_of
from dsml_flower.site.memory import Ledger, Memory

if TYPE_CHECKING:
    from dsml_flower.site.site import Rows

# What of a study has been judged and remembered.
ROWS = "rows"  # all its rows, the held-back parts, and how its columns are read
GROUPS = "groups"  # the classes of its outcome, or the groups of a description
TERMS = "terms"  # the levels and cells of a model
OWN_SIZE = "own size"  # the site may tell its own number of rows
OWN_FIGURES = "own figures"  # and figures of its own beside the total


def memory_of(rows: "Rows") -> Memory | None:
    """A site without its output folder is only being tried out, as by `check`, and must leave no trace."""
    memory = rows.site.memory
    if memory is None or rows.table.identities is None:
        return None
    return memory if rows.site.out is not None else Memory(memory.folder, read_only=True)


def require_remembered(request: Request, rows: "Rows") -> None:
    """Whatever has not been judged on the total is judged now, by the site's own rows."""
    memory = memory_of(rows)
    stages = _stages_needed(request, rows)
    if memory is None or not stages:
        return

    def judge_and_remember() -> None:
        with memory.opened(writing=True) as ledger:
            record = record_of(rows, ledger)
            if record is not None and stages[-1] in record.judged:
                return
            hearing = _hearing(rows, ledger, stages[-1])
            verdict = hearing.on_own_rows()
            NO_NEAR_STUDIES.require_unless_accepted(verdict.nearness, rows.site.policy, rows.accepted_near)
            hearing.remember([*stages, OWN_SIZE, OWN_FIGURES], verdict)

    workspace.remember(rows.run, rows.site.name, _key(rows, stages[-1]), judge_and_remember)


def _stages_needed(request: Request, rows: "Rows") -> list[str]:
    if rows.header.schema is None:
        tells_only_names = rows.site.policy.on_totals
        return [] if tells_only_names else [ROWS]
    if rows.on_totals and isinstance(request, CensusRequest | Remember):
        return []
    return [ROWS, GROUPS, TERMS] if "hessians" in kinds_of(request.answer) else [ROWS, GROUPS]


def _hearing(rows: "Rows", ledger: Ledger, stage: str) -> Hearing:
    detail = None
    if stage != ROWS:
        two_valued = two_valued_in(rows.table, rows.schema)
        detail = Detail(by_term=stage == TERMS, unadjusted=rows.header.unadjusted, two_valued=two_valued)
    return Hearing(rows, ledger, detail, checksums_needed(rows.site.policy.min_group_rows))


def _key(rows: "Rows", stage: str) -> tuple[object, ...]:
    return "remembered", stage, id_of_study(rows), digest_of_study(rows), rows.site.policy.min_group_rows


def may_tell_own_size(rows: "Rows") -> bool:
    """Not if it would be a few patients from a sum or difference of the sizes that the site has told before."""
    return _may_give(rows, OWN_SIZE)


def may_give_own_figures(rows: "Rows") -> bool:
    """The same for estimates or measures of this site alone, in a study that was judged on the total."""
    return _may_give(rows, OWN_FIGURES)


def _may_give(rows: "Rows", stage: str) -> bool:
    memory = memory_of(rows)
    if memory is None:
        return True

    def judge_and_remember() -> bool:
        with memory.opened(writing=True) as ledger:
            record = record_of(rows, ledger)
            if record is not None and stage in record.judged:
                return True
            if record is None or stage == OWN_SIZE:  # a study that may yet be refused leaves no trace
                checksums = checksums_needed(rows.site.policy.min_group_rows)
                return (
                    not Hearing(rows, ledger, None, checksums, first_set_only=True)
                    .on_figures_of_its_own(1)
                    .nearness.studies
                )
            hearing = _hearing(rows, ledger, TERMS if TERMS in record.judged else GROUPS)
            verdict = hearing.on_figures_of_its_own()
            if verdict.nearness.studies:
                return False
            hearing.remember([stage], verdict)
            return True

    return workspace.remember(rows.run, rows.site.name, _key(rows, stage), judge_and_remember)


def near_studies_here(rows: "Rows") -> list[EarlierStudy]:
    """For a request: those that a proposed study is a few patients from, at this site. Nothing is remembered."""
    memory = memory_of(rows)
    if memory is None or not memory.path.exists():
        return []
    with Memory(memory.folder, read_only=True).opened() as ledger:
        return sorted(_hearing(rows, ledger, ROWS).on_own_rows().nearness.studies)


def recollection(rows: "Rows") -> Recollection | None:
    memory = memory_of(rows)
    if memory is None:
        return None
    if memory.read_only or not rows.site.policy.on_totals:
        return Recollection()
    with memory.opened() as ledger:
        return recollection_in(ledger, id_of_study(rows))


def recollection_in(ledger: Ledger, study: str) -> Recollection:
    """Of the studies before this one."""
    sets: dict[str, tuple[int, ...]] = {}
    for record in ledger.sets():
        if record.standing_in_total and record.study != study:
            sets[record.study] = (*sets.get(record.study, ()), record.place)
    state = hashlib.sha256(repr((ledger.salt("state"), sets)).encode()).hexdigest()[:32]
    return Recollection(sets=sets, state=state)
