"""The gate's use of a site's memory: no figure leaves before the sets of rows behind it are judged and remembered.

The *memory* is the site's lasting record of earlier studies, and a *ledger* is that record while it is open. A study's
*sets* are the groups of rows whose sums it shows: all its rows, its held-back parts, and its classes and levels. It is
*near* earlier studies if sums and differences of its sets and theirs leave only a few patients. A *hearing* is the test
of that, and its *verdict* names those studies.

A study is judged in *stages*, as its requests come to need finer sets. A site has *rules for the total* (`on_totals`)
if its policy lets the rules on small numbers be judged on a masked total over all sites. Otherwise it has *own rules*,
which judge its own rows.
"""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from dsml_flower.disclosure.checksums import checksums_needed
from dsml_flower.disclosure.cohort_sets import Detail, two_valued_in
from dsml_flower.disclosure.cohorts import EarlierStudy
from dsml_flower.disclosure.hidden_gaps import HIDDEN_GAPS
from dsml_flower.disclosure.stopped_studies import UNSETTLED
from dsml_flower.protocol.census_messages import CensusRequest
from dsml_flower.protocol.cohort_messages import Recollection, Remember
from dsml_flower.protocol.declarations import kinds_of
from dsml_flower.protocol.messages import Request
from dsml_flower.site import workspace
from dsml_flower.site.cohorts.hearing import Hearing
from dsml_flower.site.cohorts.memory import Ledger, Memory, Shown
from dsml_flower.site.cohorts.remembering import remember_by_own_rows
from dsml_flower.site.cohorts.study_ids import digest_of_study, id_of_study, record_of
from dsml_flower.support.errors import RunError

if TYPE_CHECKING:
    from dsml_flower.site.site import Rows

# What of a study has been judged and remembered.
ROWS = "rows"  # all its rows, the held-back parts, and how its columns are read
GROUPS = "groups"  # the classes of its outcome, or the groups of a description
TERMS = "terms"  # the levels and cells of a model
OWN_SIZE = "own size"  # the site may tell its own number of rows
OWN_FIGURES = "own figures"  # and figures of its own beside the total
NO_OWN_FIGURES = "no own figures"  # it may not, whatever it remembers later


def memory_of(rows: "Rows") -> Memory | None:
    """Return the site's memory, if it keeps one for this table.

    A site without its output folder is only being tried out, as by `check`, so its memory is read-only.
    """
    memory = rows.site.memory
    if memory is None or rows.table.identities is None:
        return None
    return memory if rows.site.out is not None else Memory(memory.folder, read_only=True)


def require_remembered(request: Request, rows: "Rows") -> None:
    """Judge by the site's own rows whatever the request needs that is not judged yet, and remember it."""
    _require_judged(_stages_needed(request, rows), rows)


def remember_rows(rows: "Rows") -> None:
    """Judge and remember just the study's rows, for a rehearsal that stopped before it came to them."""
    _require_judged([ROWS], rows)


def _require_judged(stages: list[str], rows: "Rows") -> None:
    memory = memory_of(rows)
    if memory is None or not stages:
        return

    def judge_and_remember() -> None:
        with memory.opened(writing=True) as ledger:
            record = record_of(rows, ledger)
            if record is not None and stages[-1] in record.judged:
                return
            hearing = _hearing(rows, ledger, stages[-1], held_back=())
            verdict = hearing.on_own_rows()
            hearing.require_not_near(verdict.nearness)
            remember_by_own_rows(hearing, [*stages, OWN_SIZE, OWN_FIGURES], verdict)

    workspace.remember(rows.run, rows.site.name, _workspace_key(rows, stages[-1]), judge_and_remember)


def _stages_needed(request: Request, rows: "Rows") -> list[str]:
    """Return what of the study must be judged before this request is answered, from coarse to fine."""
    if rows.header.schema is None:
        tells_only_names = rows.site.policy.on_totals
        return [] if tells_only_names else [ROWS]
    if rows.on_totals and isinstance(request, CensusRequest | Remember):  # By these it is judged on the total.
        return []
    # A Hessian holds the sums of each level and cell.
    return [ROWS, GROUPS, TERMS] if "hessians" in kinds_of(request.answer) else [ROWS, GROUPS]


def _hearing(rows: "Rows", ledger: Ledger, stage: str, held_back: Collection[str] | None = None) -> Hearing:
    """Return a hearing of the study's sets, in as much detail as this stage needs.

    With `held_back`, even if empty, the hearing also decides whether unfinished earlier studies were stopped.
    """
    rows = rows.without_weighting or rows  # The sets are the study's, and not those of its propensity score.
    detail = None
    if stage != ROWS:
        two_valued = two_valued_in(rows.table, rows.schema)
        detail = Detail(by_term=stage == TERMS, unadjusted=rows.header.unadjusted, two_valued=two_valued)
    return Hearing(rows, ledger, detail, checksums_needed(rows.site.policy.min_group_rows), held_back=held_back)


def _workspace_key(rows: "Rows", stage: str) -> tuple[object, ...]:
    """Return the key under which the run caches that this stage is judged, to spare later trips the memory."""
    return "remembered", stage, id_of_study(rows), digest_of_study(rows), rows.site.policy.min_group_rows


def may_tell_own_size(rows: "Rows") -> bool:
    """Whether the site may tell its number of rows.

    It may not, if that is a few patients from a sum or difference of the sizes that it has told before.
    """
    memory = memory_of(rows)
    if memory is None:
        return True
    with memory.opened() as ledger:
        record = record_of(rows, ledger)
        if record is not None:
            return OWN_SIZE in record.judged
        # A study that may yet be refused leaves no trace.
        hearing = Hearing(rows, ledger, None, checksums_needed(rows.site.policy.min_group_rows), first_set_only=True)
        return not hearing.on_own_size().nearness.studies


def may_give_own_figures(rows: "Rows") -> bool:
    """Whether the site may give estimates or measures of its own, in a study that was judged on the total.

    Masked sums depend on the answer, so it is kept, and stands for the whole study.
    """
    adds_its_rows = rows.site.name not in rows.header.left_out
    imputed = rows.table.imputed_patients
    if adds_its_rows and not HIDDEN_GAPS.allows_own_figures(imputed, rows.design.width, rows.site.policy):
        return False
    memory = memory_of(rows)
    if memory is None:
        return True

    def judge_and_remember() -> bool:
        with memory.opened(writing=True) as ledger:
            record = record_of(rows, ledger)
            if record is not None and {OWN_FIGURES, NO_OWN_FIGURES}.intersection(record.judged):
                return NO_OWN_FIGURES not in record.judged
            has_terms = record is not None and TERMS in record.judged
            hearing = _hearing(rows, ledger, TERMS if has_terms else GROUPS)
            verdict = hearing.on_figures_of_its_own()
            if record is not None and verdict.nearness.studies:
                ledger.keep_study(replace(record, judged=(*record.judged, NO_OWN_FIGURES)))
            elif record is not None:
                remember_by_own_rows(hearing, [OWN_FIGURES], verdict)
            return not verdict.nearness.studies

    return workspace.remember(rows.run, rows.site.name, _workspace_key(rows, OWN_FIGURES), judge_and_remember)


def is_one_apart(column: str, rows: "Rows") -> bool:
    """Whether a level of this column is an earlier study's but for one patient, so that its events are withheld."""
    shown = _shown(rows)
    return shown is not None and column in shown.withheld_columns


def hazards_are_one_apart(rows: "Rows") -> bool:
    """Whether the model's baseline hazard, set against an earlier one, would show one patient's time."""
    shown = _shown(rows)
    return shown is not None and shown.withholds_hazards


def _shown(rows: "Rows") -> Shown | None:
    """Return the verdict on a model's groups. It may be needed before any Hessian has had them judged."""
    memory = memory_of(rows)
    if memory is None:
        return None

    def recall() -> Shown | None:
        _require_judged([ROWS, GROUPS, TERMS], rows)
        with memory.opened() as ledger:
            record = record_of(rows, ledger)
        return None if record is None else record.shown

    return workspace.remember(rows.run, rows.site.name, _workspace_key(rows, "shown"), recall)


def near_studies_here(rows: "Rows") -> list[EarlierStudy]:
    """Return the earlier studies that a proposed one is a few patients from, here. Nothing is remembered."""
    memory = memory_of(rows)
    if memory is None or not memory.path.exists():
        return []
    with Memory(memory.folder, read_only=True).opened() as ledger:
        verdict = _hearing(rows, ledger, ROWS, held_back=()).on_own_rows()
        return sorted(verdict.nearness.studies)


def _memory_for_totals(rows: "Rows") -> Memory | None:
    """Return the memory, if the site's rules are for the total and it can write to it."""
    memory = memory_of(rows)
    return memory if memory is not None and not memory.read_only and rows.site.policy.on_totals else None


def name_of_memory(rows: "Rows") -> int | None:
    """Return a number that identifies the memory, for the site's nonce.

    A memory that is started afresh during a study may answer it otherwise, and the masks must then change too.
    """
    memory = _memory_for_totals(rows)
    if memory is None:
        return None
    with memory.opened() as ledger:
        return ledger.salt("name")


def recollection(rows: "Rows") -> Recollection | None:
    """Return what the coordinator must know of the memory to plan a comparison: its sets and its state."""
    memory = _memory_for_totals(rows)
    if memory is None:
        return None if memory_of(rows) is None else Recollection()
    with memory.opened() as ledger:
        sets: dict[str, tuple[int, ...]] = {}
        for record in ledger.sets():
            if record.standing_in_total:
                sets[record.study] = (*sets.get(record.study, ()), record.place)
        # Of these studies the site cannot tell by itself whether their results were ever read.
        unsettled = tuple(study for study, record in ledger.studies().items() if record.progress in UNSETTLED)
        return Recollection(sets=sets, unsettled=unsettled, state=_state_of(ledger))


def require_state(states: Mapping[str, str], rows: "Rows") -> None:
    """Raise unless the memory is in the state that a request of the census names.

    The reply depends on the memory, and its mask on the request. One mask over two different replies would reveal their
    difference.
    """
    memory = _memory_for_totals(rows)
    if memory is not None and rows.on_totals:
        with memory.opened() as ledger:
            require_state_in(ledger, states, rows)


def require_state_in(ledger: Ledger, states: Mapping[str, str], rows: "Rows") -> None:
    """Do as `require_state` does, in a memory that is already open."""
    if states.get(rows.site.name) != _state_of(ledger):
        raise RunError("it answered another study meanwhile, with which this one was not compared. Run it again.")


def _state_of(ledger: Ledger) -> str:
    """Return a digest of the memory's state, which never comes back once it has changed.

    A study that only repeats an earlier one leaves it as it is.
    """
    studies = sorted(
        (study, record.progress)
        for study, record in ledger.studies().items()
        if record.members or record.codings or record.progress != "answered"
    )
    return hashlib.sha256(repr((ledger.salt("state"), len(ledger.sets()), studies)).encode()).hexdigest()[:32]
