"""Judging whether a study is a few patients from those that a site remembers.

A study's *sets* are the groups of rows whose sums it shows: all its rows, its held-back parts, and its classes and
levels. It is *near* earlier studies if sums and differences of its sets and theirs leave only a few patients. If one
study had 200 patients and the next has 199 of them, the difference of their sums is one patient's values.

It is judged by the total over the sites, or by the site's own rows. Nothing is written here: `remembering.py` does
that.

- A set of this study is known by its *place* among the study's sets, and a set of the memory by its *number*.
- The *overlap* of two sets is the rows that they share. *Checksums* count the patients in a difference of sets.
- A *reading* is a column's values, or the members of one group. A recode can change one for a few patients though the
  rows stay the same.
- A set's *standing* is how it was judged: "safe"; "inner", if near only its own study's sets; "near", if an operator
  let it pass; or "adjusted", if it passed the laxer test for a level of an adjusted model.
- A study is *unsettled* until the next one shows whether it was *answered* or *stopped* before any result. The groups
  of a stopped one *lapse*, and no longer count, if no sum over them was sent.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dsml_flower.disclosure.cohort_sets import PARTS, Detail
from dsml_flower.disclosure.cohorts import NO_NEAR_STUDIES, Asked, EarlierStudy, Nearness
from dsml_flower.disclosure.differences import Sets, Standing, StudyKind, compare_with_adjusted
from dsml_flower.disclosure.readings import Reading, compare_readings
from dsml_flower.disclosure.spans import made_of
from dsml_flower.disclosure.stopped_studies import UNSETTLED, Coding, codings_of, recoded_columns, settled
from dsml_flower.protocol.messages import Header
from dsml_flower.site import workspace
from dsml_flower.site.cohorts.memory import Ledger, SetRecord, StudyRecord
from dsml_flower.site.cohorts.study_ids import digest_of_study, id_of_study, record_of
from dsml_flower.site.cohorts.study_sets import StudySets, measure_sets, overlaps_with_memory
from dsml_flower.tables.names import column_key

if TYPE_CHECKING:
    from dsml_flower.site.site import Rows

_CHECKSUMS_OF_A_COHORT = 3  # enough to know it again, and every policy has so many


class Figures(NamedTuple):
    """What is counted of a study's sets, at one site or over all. Each array has a row for each set or reading."""

    across: np.ndarray  # their overlaps with each set of the memory
    within: np.ndarray  # their overlaps with each other
    checksums: np.ndarray
    reading_checksums: np.ndarray

    def cohort_checksums(self) -> tuple[int, ...]:
        """Return the checksums by which the set of all the study's rows is known again."""
        return tuple(self.checksums[0, :_CHECKSUMS_OF_A_COHORT].tolist())


class Verdict(NamedTuple):
    """Which earlier studies this one is near, and what of it is new and so worth remembering."""

    nearness: Nearness = Nearness()
    standings: Mapping[int, Standing] = {}  # of the new sets, by place
    readings: Sequence[Reading] = ()  # the new ones


class _EarlierReading(NamedTuple):
    study: EarlierStudy
    reading: Reading
    was_stopped: bool


class Hearing:
    """One study, measured and set against the site's memory.

    Without `detail` the columns are not agreed yet, and the sets are all the rows and the held-back parts.
    With `held_back`, the unsettled studies are settled. It has the IDs of those for whose result some site sent no sum.
    With `first_set_only`, only the set of all the rows is needed, so any earlier measurement of the study will do.
    """

    def __init__(
        self,
        rows: "Rows",
        ledger: Ledger,
        detail: Detail | None,
        n_checksums: int,
        *,
        first_set_only: bool = False,
        held_back: Collection[str] | None = None,
    ) -> None:
        self.rows = rows
        self.ledger = ledger
        self.detail = detail
        self.id = id_of_study(rows)
        self.studies = ledger.studies()
        self.earlier_sets = ledger.sets()
        self.record = record_of(rows, ledger)
        self.columns = tuple(sorted({column_key(name) for name in rows.table.columns_read()}))

        self.settled_studies: list[str] = []
        self.lapsed_sets: list[int] = []
        if held_back is not None:
            self._settle(held_back)

        # Rows and sets are only ever added, so their counts tell whether the memory has changed.
        self._memory_state = (ledger.salt("state"), ledger.batches(), len(self.earlier_sets))
        self.sets, self.site_figures = self._measure_once(detail, n_checksums, first_set_only)

    def _measure_once(self, detail: Detail | None, n_checksums: int, first_set_only: bool) -> tuple[StudySets, Figures]:
        """Return the study's sets and the site's figures of them, from the run's workspace if they are there."""
        rows = self.rows
        schema = None if detail is None else rows.schema

        def measure() -> tuple[StudySets, Figures]:
            options = rows.header.options
            sets = measure_sets(rows, options, schema, detail or Detail(), self.ledger, n_checksums, rows.site.policy)
            within = sets.overlaps_with(sets.bits)
            across = overlaps_with_memory(sets, within, self.ledger)
            return sets, Figures(across, within, sets.checksums, sets.reading_checksums)

        remember = partial(workspace.remember, rows.run, rows.site.name)
        key_for_any_detail = ("sets", digest_of_study(rows), self._memory_state)
        if first_set_only:
            return remember(key_for_any_detail, measure)
        measured = remember((key_for_any_detail, repr((detail, schema)), n_checksums), measure)
        remember(key_for_any_detail, lambda: measured)  # for a later hearing that needs only the first set
        return measured

    def _settle(self, held_back: Collection[str]) -> None:
        """Decide whether each unsettled study was answered or stopped. That is kept only if this study is."""
        for study_id, record in self.studies.items():
            if record.progress not in UNSETTLED or study_id == self.id:
                continue
            if study_id in self.rows.header.beside:
                # It is still running. This study may pass by its groups, so those must never lapse.
                record = replace(record, sent_products=True)
            else:
                record = replace(record, progress=settled(record.progress, study_id in held_back))
            if record.progress == "stopped" and not record.sent_products:
                record = _without_groups(record)
                self._let_groups_lapse(record)
            self.studies[study_id] = record
            self.settled_studies.append(study_id)

    def _let_groups_lapse(self, stopped: StudyRecord) -> None:
        """Take the standing from a stopped study's groups and levels, since no sum over them was sent."""
        for number, earlier in enumerate(self.earlier_sets):
            if earlier.study == stopped.study.id and earlier.place >= stopped.sets_of_rows:
                self.earlier_sets[number] = replace(earlier, standing_at_site=None, standing_in_total=None)
                self.lapsed_sets.append(number)

    def require_not_near(self, nearness: Nearness) -> None:
        """Refuse a study that is near earlier ones, unless the operator has accepted that."""
        site = self.rows.site
        header = self.rows.header
        named = frozenset(map(self._with_a_result, nearness.studies))
        stopped = frozenset(study for study in named if self.studies[study.id].progress == "stopped")
        asked = Asked(
            has_cohort=header.options.cohort is not None,
            drops_gaps=header.options.complete_cases,
            unadjusted=header.unadjusted,
            in_plan=bool(header.in_plan),
            in_rehearsal=site.simulated and not site.settings,
        )
        nearness = nearness._replace(named=named, stopped=stopped, asked=asked)
        NO_NEAR_STUDIES.require_unless_accepted(nearness, site.policy, self.rows.accepted_near)

    def _with_a_result(self, study: EarlierStudy) -> EarlierStudy:
        """Return the study to name in a refusal.

        For one that was stopped, it is any study of the same rows that was not, since that one has a result folder.
        """
        record = self.studies[study.id]
        if record.progress != "stopped" or not record.total_cohort:
            return study
        answered = [
            other.study
            for other in self.studies.values()
            if other.progress == "answered" and other.total_cohort == record.total_cohort
        ]
        return min(answered, default=study)

    def on_the_total(self, total: Figures) -> Verdict:
        """Judge the total. Every site of the earlier studies comes to the same verdict, so none is pointed at."""
        numbers = [number for number, earlier in enumerate(self.earlier_sets) if earlier.standing_in_total]
        verdict = self._compare(total, numbers, in_total=True)
        return self._with_readings(verdict, total, in_total=True)

    def on_own_rows(self) -> Verdict:
        """Judge the site's own rows against all that it remembers.

        That includes sets that were told only in a total, since the other sites' parts of it may be told too.
        """
        numbers = [number for number, earlier in enumerate(self.earlier_sets) if not earlier.has_lapsed]
        verdict = self._compare(self.site_figures, numbers, in_total=False)
        return self._with_readings(verdict, self.site_figures, in_total=False)

    def beside_studies_without_totals(self) -> Nearness:
        """Return the nearness to studies that were judged site by site.

        No total is known of those, so the site's own rows must stand in for it.
        """
        without_totals = {record.study for record in self.studies.values() if not record.total_cohort}
        if not without_totals:
            return Nearness()
        nearness = self.on_own_rows().nearness
        return nearness if nearness.studies & without_totals else Nearness()

    def on_own_size(self) -> Verdict:
        """Judge the site's own number of rows. The census asks this, and so does remembering, so it is kept."""
        key = ("own size", digest_of_study(self.rows), self._memory_state, self.rows.site.policy.min_group_rows)
        return workspace.remember(self.rows.run, self.rows.site.name, key, partial(self.on_figures_of_its_own, 1))

    def on_figures_of_its_own(self, n_sets: int | None = None) -> Verdict:
        """Judge the first `n_sets`, or all, against the sets of which the site has given figures outside any total."""
        numbers = [number for number, earlier in enumerate(self.earlier_sets) if earlier.standing_at_site]
        figures = self.site_figures._replace(
            across=self.site_figures.across[:n_sets],
            within=self.site_figures.within[:n_sets, :n_sets],
            checksums=self.site_figures.checksums[:n_sets],
        )
        return self._compare(figures, numbers, in_total=False)

    def on_own_readings(self) -> Verdict:
        """Judge only how the study reads its columns, by the site's own rows."""
        return self._with_readings(Verdict(), self.site_figures, in_total=False)

    def _compare(self, figures: Figures, numbers: Sequence[int], in_total: bool) -> Verdict:
        """Judge the study's sets against the memory's sets with these numbers."""
        earlier = [self.earlier_sets[number] for number in numbers]
        checksums = [record.checksums_in_total if in_total else record.checksums_at_site for record in earlier]
        standings = [self._standing_of(record, in_total) for record in earlier]
        if self._has_nothing_new(figures, set(zip(checksums, standings, strict=True))):
            return Verdict()  # This is the usual case, and the earlier sets' overlaps need not be read.
        # The matrix of overlaps has the earlier sets first, and then the study's.
        first_new = len(numbers)
        overlaps = self.ledger.overlaps(numbers, in_total, room=len(figures.within))
        overlaps[first_new:, :first_new] = figures.across[:, list(numbers)]
        overlaps[:first_new, first_new:] = overlaps[first_new:, :first_new].T
        overlaps[first_new:, first_new:] = figures.within
        sets = Sets(overlaps, [*map(np.array, checksums), *figures.checksums])
        return self.verdict_on(sets, earlier, in_total)

    def _has_nothing_new(self, figures: Figures, earlier: Collection[tuple[tuple[int, ...], Standing]]) -> bool:
        """Whether the study's sets are sums and differences of earlier ones that passed as strict a test as theirs.

        `earlier` has each earlier set's checksums, by which it is known again, and its standing. The levels of an
        adjusted model may be made of "safe" and "adjusted" sets, and all other sets of "safe" ones only.
        """
        checksums = [tuple(line) for line in figures.checksums.tolist()]
        was_safe = np.array([(set_checksums, "safe") in earlier for set_checksums in checksums])
        was_adjusted = np.array([(set_checksums, "adjusted") in earlier for set_checksums in checksums])
        unadjusted = [place for place in range(len(checksums)) if not self.sets.roles[place].is_adjusted]
        among_unadjusted = figures.within[np.ix_(unadjusted, unadjusted)]
        if made_of(among_unadjusted, np.flatnonzero(was_safe[unadjusted]).tolist()) is None:
            return False
        return made_of(figures.within, np.flatnonzero(was_safe | was_adjusted).tolist()) is not None

    def verdict_on(self, sets: Sets, earlier: Sequence[SetRecord | None], in_total: bool) -> Verdict:
        """Judge `sets`, in which the `earlier` ones come first and the study's own follow.

        An earlier set is None if the site took no part in its study.
        """
        first_new = len(earlier)
        roles = dict(zip(range(first_new, len(sets.overlaps)), self.sets.roles, strict=False))
        comparison = compare_with_adjusted(
            sets._replace(roles=roles),
            standings=[self._standing_of(record, in_total) for record in earlier],
            min_patients=self.rows.site.policy.min_group_rows,
            study=_kind_of(self.rows.header),
        )
        nearness = Nearness()
        for index, near_indices in comparison.near.items():
            studies = self._other_studies_of([earlier[near_index] for near_index in near_indices])
            term = roles[index].term
            if not studies:  # It is near only its own study's sets, which the rules on a single study judge.
                comparison.standings[index] = "inner"
            elif term:
                nearness = nearness.joined(Nearness(studies, in_rows=False, terms=frozenset([term])))
            else:
                nearness = nearness.joined(Nearness(studies, in_rows=True))
        standings = {index - first_new: standing for index, standing in comparison.standings.items()}
        return Verdict(nearness, standings)

    def _other_studies_of(self, records: Sequence[SetRecord | None]) -> frozenset[EarlierStudy]:
        """Return the studies of these sets, without this one, which is there if it was heard before it had a schema."""
        study_ids = {record.study for record in records if record is not None}
        return frozenset(self.studies[study_id].study for study_id in study_ids - {self.id})

    def _standing_of(self, record: SetRecord | None, in_total: bool) -> Standing:
        """Return an earlier set's standing, for this study.

        An operator's yes to a near study holds for its rows again, in the columns that it read.
        """
        if record is None:
            return "inner"
        standing = record.standing_in_total if in_total else record.standing_at_site
        if standing == "near" and set(self.columns) <= set(self.studies[record.study].columns):
            return "safe"
        return standing or "inner"

    def _with_readings(self, verdict: Verdict, figures: Figures, in_total: bool) -> Verdict:
        """Add to the verdict any column or grouping that an earlier study read differently for a few patients."""
        earlier = self._earlier_readings(figures, in_total)
        readings = [
            reading._replace(name=column_key(reading.name), checksums=tuple(checksums))
            for reading, checksums in zip(self.sets.readings, figures.reading_checksums.tolist(), strict=True)
        ]
        stopped_indices = {index for index, entry in enumerate(earlier) if entry.was_stopped}
        min_patients = self.rows.site.policy.min_group_rows
        comparison = compare_readings(readings, [entry.reading for entry in earlier], min_patients, stopped_indices)

        nearness = verdict.nearness
        for place, near_indices in comparison.near.items():
            studies = frozenset(earlier[index].study for index in near_indices if earlier[index].study.id != self.id)
            if not studies:
                continue
            reading = self.sets.readings[place]
            if reading.is_group:
                nearness = nearness.joined(Nearness(studies, terms=frozenset([reading.name])))
            else:
                nearness = nearness.joined(Nearness(studies, columns=frozenset([reading.name])))
        return Verdict(nearness, verdict.standings, [readings[place] for place in comparison.new])

    def _earlier_readings(self, figures: Figures, in_total: bool) -> list[_EarlierReading]:
        """Return the remembered readings to compare with. Groups are compared only among studies of the same rows."""
        total_cohort = figures.cohort_checksums()
        codings = self.codings()
        earlier = []
        for record in self.studies.values():
            if in_total:
                has_same_rows = record.total_cohort == total_cohort
                readings = record.readings_in_total
            else:
                has_same_rows = record.cohort == self.sets.cohort
                readings = record.readings_at_site
            was_stopped = record.progress == "stopped"
            skipped_columns = set()
            if was_stopped:  # It has no result that could have moved with its parts, or with a column's coding.
                skipped_columns = set(map(column_key, PARTS.values()))
                if has_same_rows:
                    skipped_columns.update(recoded_columns(record.codings, codings))
            for reading in readings:
                is_compared = has_same_rows if reading.is_group else reading.name not in skipped_columns
                if is_compared:
                    earlier.append(_EarlierReading(record.study, reading, was_stopped))
        return earlier

    def codings(self) -> dict[str, Coding]:
        """Return how the study codes each column that it sums."""
        columns = [reading.name for reading in self.sets.readings if not reading.is_group]
        return codings_of(columns, self.rows.header.options)


def _without_groups(record: StudyRecord) -> StudyRecord:
    """Return the record without the readings that are by group."""
    return replace(
        record,
        readings_at_site=tuple(reading for reading in record.readings_at_site if not reading.is_by_group),
        readings_in_total=tuple(reading for reading in record.readings_in_total if not reading.is_by_group),
    )


def _kind_of(header: Header) -> StudyKind:
    """Return the kind of the study. Only one that scores a saved model is given its `columns` in advance."""
    if header.options.describing:
        return "description"
    return "scoring" if header.options.columns else "model"
