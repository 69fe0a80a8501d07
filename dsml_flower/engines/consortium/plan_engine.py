"""`plan` at a consortium's sites: one request, a first look at every analysis, one turn, and shared trips.

That is one *round*, and usually the only one. An analysis that the sites refuse as *near* an earlier study, since their
patients differ by only a few, needs each operator's own yes. It is put off to a later round, and holds no other up.
"""

import secrets
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from dsml_flower.analyses.fit.defaults import replacement_for
from dsml_flower.analyses.plan.engine import Ending, Finished
from dsml_flower.analyses.plan.entries import Entry, Plan
from dsml_flower.analyses.plan.problems import bystanders, problems_by_analysis
from dsml_flower.engines.consortium.approved_run import RefusedAsNear, run_approved
from dsml_flower.engines.consortium.first_look import Fault, Look, faults_in_names, stop
from dsml_flower.engines.consortium.known_columns import KnownColumns
from dsml_flower.engines.consortium.line import Line
from dsml_flower.engines.consortium.open_requests import OpenRequests
from dsml_flower.engines.consortium.petition import Draft, Item, Petition
from dsml_flower.engines.consortium.plan_items import as_proposed, item_of, lacks_its_model
from dsml_flower.engines.consortium.plan_line import PlanLine
from dsml_flower.engines.consortium.proposing import Proposer
from dsml_flower.engines.consortium.register import Register
from dsml_flower.engines.consortium.study import ready_register, stated_purpose
from dsml_flower.engines.consortium.tickets import Place, Ticket, place_in
from dsml_flower.engines.grid.internals import task_identity
from dsml_flower.engines.grid.side_by_side import Share, run_side_by_side
from dsml_flower.protocol.study_messages import MAX_ANALYSES
from dsml_flower.site.approvals.store import WAITING, account
from dsml_flower.study.analysis import Analysis
from dsml_flower.study.course import as_one_error
from dsml_flower.study.results import Results
from dsml_flower.support import cores
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.log import log_reported
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import listed

# An approval holds for one purpose, so this must not change with the plan's title or its analyses.
_USUAL_PURPOSE = "The analyses of a paper"


class ConsortiumEngine:
    def __init__(self, plan: Plan) -> None:
        self._place = plan.place
        self._register = Register(Path(plan.place.consortium or ""))
        self._known_columns = KnownColumns(self._register)
        purpose = stated_purpose(plan.place) or _USUAL_PURPOSE
        self._ticket = Ticket(run=str(secrets.randbits(63)), purpose=purpose, asker=account())

    def check(self, entries: Sequence[Entry]) -> dict[str, str]:
        """Hold each analysis to all that the sites have said unasked: who they are, their tables, and two rules."""
        if len(entries) > MAX_ANALYSES:
            raise InputError(f"A consortium's sites take a plan of at most {MAX_ANALYSES} analyses.")
        unfinished = [entry.name for entry in entries]
        problems = {}
        for entry in entries:
            try:
                draft = _draft_of(item_of(entry, unfinished, self._register, self._ticket)._replace(heading=""))
                if draft is not None:
                    self._known_columns.require(draft.header)
            except (InputError, RunError) as problem:
                problems[entry.name] = problem.text
        return problems

    def what_is_unchecked(self, entries: Sequence[Entry]) -> list[str]:
        if not entries:
            return []
        notes = ["Only the sites can tell whether their columns and their rules allow it."]
        unseen = self._known_columns.never_seen([entry.analysis().study.column_options() for entry in entries])
        if unseen:
            notes.append(f"No earlier study here has read {listed(unseen, len(unseen))}. Check the spelling.")
        return notes

    def data_digest(self) -> str:
        return ""  # A site tells nothing of its data before it has approved.

    def run(self, entries: Sequence[Entry], finished: Finished) -> int:
        """Raise if the plan is not approved, or if the first look finds a fault. Nothing has then run."""
        register = ready_register(self._place)
        with (
            task_identity(),
            place_in(register.folder, self._ticket) as place,
            closing(Line(register, int(self._ticket.run), self._place.wait)) as line,
            cores.using(self._place.jobs or cores.available_cores()),
        ):
            return _Rounds(entries, finished, line, place, self._place.out or "").run()


def _draft_of(item: Item) -> Draft | None:
    """Return the item as it would be proposed now, or None while one of its sites has never called."""
    petition = Petition([item])
    sites, presences = petition.sites()
    return petition.drafts(presences)[0] if all(site in presences for site in sites) else None


class _Rounds:
    """Takes a plan's analyses from their request to their end."""

    def __init__(self, entries: Sequence[Entry], finished: Finished, line: Line, place: Place, out: str) -> None:
        """`out` is the plan's folder, by which the requests for its earlier edits are known."""
        self._out = out
        self._as_given = {entry.name: entry for entry in entries}
        self._unfinished = dict(self._as_given)  # An entry here may have been replaced, to suit its label.
        self._finished = finished
        self._line = line
        self._shared = PlanLine(line)
        self._place = place
        self._drafts: dict[str, Draft] = {}  # of the present round
        self._sound: set[str] = set()  # those that have passed a first look
        self._looks: dict[str, Look] = {}  # of those that are still to go on in the same run
        self._replaced: dict[str, Notice] = {}  # the warning on each entry that was
        self._put_off: set[str] = set()  # in the present round
        self._refusals: set[tuple[str, str]] = set()  # each name and text for which an analysis has been put off

    def run(self) -> int:
        """Return the number of trips."""
        while self._unfinished:
            entries = self._next_entries()
            try:
                self._get_approval(entries)
                is_as_approved = self._take_first_look()
            except (InputError, RunError) as failure:
                if len(self._unfinished) == len(self._as_given):
                    raise
                for entry in entries:
                    self._finish(entry.name, failure)
                continue
            if is_as_approved:
                self._place.wait_for_turn(sorted({site for draft in self._drafts.values() for site in draft.sites}))
                self._put_off = set()
                run_side_by_side(entries, self._run_one, self._attend, remembered=True, deliver=self._shared.deliver)
                self._stop(list(self._looks), {})  # These are the evaluations whose fits gave no model.
        return self._shared.trips

    def _item_of(self, entry: Entry) -> Item:
        return item_of(entry, self._unfinished, self._line.register, self._place.ticket)

    def _next_entries(self) -> list[Entry]:
        """Return the analyses of the next round. Those that are known to be near come last, with their evaluations."""
        later = set()
        for name, entry in self._unfinished.items():
            draft = _draft_of(self._item_of(entry))
            if (draft and draft.nearness) or (entry.model_of and entry.model_of.name in later):
                later.add(name)
        entries = list(self._unfinished.values())
        return [entry for entry in entries if entry.name not in later] or entries

    def _get_approval(self, entries: Sequence[Entry]) -> None:
        petition = Petition([self._item_of(entry) for entry in entries], plan=self._out)
        try:
            with as_one_error():
                drafts = Proposer(petition, self._line, self._place).approved()
        finally:
            self._line.forget()
        self._drafts = {draft.item.name: draft for draft in drafts}

    def _take_first_look(self) -> bool:
        """Raise if any analysis has a fault. Return False if one was replaced, so that it must be proposed anew."""
        looks = []
        for name, draft in self._drafts.items():
            if name not in self._sound and self._can_be_looked_at(draft):
                self._looks[name] = Look(draft, secrets.randbits(63))
                looks.append(self._looks[name])
        faults = faults_in_names(looks, self._shared) if looks else {}
        self._sound |= {look.draft.item.name for look in looks}.difference(faults)
        replaced = [name for name, fault in faults.items() if self._replace(name, fault)]
        lasting = {name: fault for name, fault in faults.items() if name not in replaced}
        self._stop(list(self._looks) if lasting else replaced, faults)
        if lasting:
            raise self._as_one_error(lasting)
        return not replaced

    def _stop(self, names: Sequence[str], faults: Mapping[str, Fault]) -> None:
        """End the runs in which these analyses had their first look."""
        stop([self._looks.pop(name) for name in names], faults, self._shared)

    def _can_be_looked_at(self, draft: Draft) -> bool:
        """Only a model says which columns it needs of another table, unless a formula does."""
        entry = self._unfinished[draft.item.name]
        if entry.model_of is None or draft.item.drafter.study.columns:
            return True
        fit = entry.model_of.study
        return (entry.study.table, entry.study.expected_sites) == (fit.table, fit.expected_sites)

    def _replace(self, name: str, fault: Fault) -> bool:
        """Put a gaussian model in the place of a fit whose label is a measurement. Return whether that was done."""
        entry = self._unfinished[name]
        if entry.model_of is not None:
            fit = self._unfinished.get(entry.model_of.name, entry.model_of)
            self._unfinished[name] = replace(entry, model_of=fit)
            return fit != entry.model_of
        replacement = replacement_for(entry.study, fault) if isinstance(fault, InputError) else None
        if replacement is None:
            return False
        study, self._replaced[name] = replacement
        log_reported(self._replaced[name].opened_by(f"{entry.heading}: "))
        self._unfinished[name] = replace(entry, study=study)
        return True

    def _as_one_error(self, faults: dict[str, Fault]) -> Fault:
        entries = list(self._unfinished.values())
        problems = {name: fault.text for name, fault in faults.items()}
        for name in bystanders(entries, problems):
            del problems[name]
        lines = problems_by_analysis(entries, problems)
        lines.append("The sites have told only names and sizes for these analyses, and none has been run.")
        kind = InputError if any(isinstance(fault, InputError) for fault in faults.values()) else RunError
        return kind("\n".join(lines))

    def _run_one(self, entry: Entry, analysis: Analysis, share: Share) -> Results:
        draft = self._drafts[entry.name]
        analysis = as_proposed(entry, analysis)
        if lacks_its_model(draft.item):
            draft = self._with_its_model(draft, analysis)
        look = self._looks.pop(entry.name, None)
        relay = self._shared.grid_of(draft.sites, secrets.randbits(63) if look is None else look.run)
        try:
            return run_approved(analysis, draft, relay, share(relay))
        except RefusedAsNear as refusal:
            OpenRequests(self._line.register).note_nearness(draft.header, refusal.text)
            raise

    def _with_its_model(self, draft: Draft, analysis: Analysis) -> Draft:
        """Return an evaluation's draft anew, now that it can name its model by a digest."""
        drafted = _draft_of(draft.item._replace(drafter=draft.item.drafter.for_analysis(analysis), heading=""))
        if drafted is None:
            raise RunError("The consortium's sites have changed since the plan was approved. Run it again.")
        return drafted

    def _attend(self, entry: Entry, ending: Ending) -> None:
        """Hand over an analysis that has ended, unless the operators are to be asked about it."""
        needs_its_fit = entry.model_of is not None and entry.model_of.name in self._put_off
        if needs_its_fit or self._is_for_the_operators(entry, ending):
            self._put_off.add(entry.name)
        else:
            self._finish(entry.name, ending)

    def _is_for_the_operators(self, entry: Entry, ending: Ending) -> bool:
        """Return whether a new request could lift a refusal. It cannot if they have said yes to just that."""
        if not isinstance(ending, RunError) or (entry.name, ending.text) in self._refusals:
            return False
        self._refusals.add((entry.name, ending.text))
        # A model may read cells in a way that its fit's settings did not foretell, as by a file's value labels.
        is_unforeseen = entry.model_of is not None and WAITING in ending.text
        return isinstance(ending, RefusedAsNear) or is_unforeseen

    def _finish(self, name: str, ending: Ending) -> None:
        if isinstance(ending, Results) and name in self._replaced:
            ending._contents.warnings.insert(0, self._replaced[name])
        del self._unfinished[name]
        self._finished(self._as_given[name], ending)
