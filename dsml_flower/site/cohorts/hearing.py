"""One study set against a site's memory: by the total over the sites, or by the site's own rows."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime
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
from dsml_flower.site.cohorts.study_sets import StudySets, measure_sets, overlaps_with_memory
from dsml_flower.support.errors import RunError
from dsml_flower.tables.names import column_key

if TYPE_CHECKING:
    from dsml_flower.site.site import Rows

_CHECKSUMS_OF_A_COHORT = 3  # enough to know it again, and every policy has so many


class Figures(NamedTuple):
    """Of a study's sets, at one site or over all."""

    across: np.ndarray  # their overlaps with each set of the memory
    within: np.ndarray  # and with each other
    checksums: np.ndarray
    reading_checksums: np.ndarray


class Verdict(NamedTuple):
    nearness: Nearness = Nearness()
    standings: Sequence[tuple[int, Standing]] = ()  # by place, of the sets that are worth remembering
    readings: Sequence[Reading] = ()  # likewise


def digest_of_study(rows: "Rows") -> str:
    header = rows.header
    about = repr((rows.run, header.options, header.split, header.proposal.table, rows.fingerprint))
    return hashlib.sha256(about.encode(errors="backslashreplace")).hexdigest()[:32]


def id_of_study(rows: "Rows") -> str:
    return rows.header.cohort_id or digest_of_study(rows)


def record_of(rows: "Rows", ledger: Ledger) -> StudyRecord | None:
    record = ledger.study(id_of_study(rows))
    if record is not None and record.digest != digest_of_study(rows):
        raise RunError("it remembers another study under this one's ID. Run the study again.")
    return record


class Hearing:
    def __init__(
        self,
        rows: "Rows",
        ledger: Ledger,
        detail: Detail | None,
        checksums: int,
        *,
        first_set_only: bool = False,
        held_back: Collection[str] | None = None,
    ) -> None:
        """Without `detail` the columns are not agreed yet, and the sets are all rows and the held-back parts.

        With `held_back`, the unsettled studies are settled. It names those for whose result some site sent no sum.
        """
        self.rows, self.ledger, self.id = rows, ledger, id_of_study(rows)
        self.studies, self.earlier = ledger.studies(), ledger.sets()
        self.record = record_of(rows, ledger)
        self._settled: list[str] = []
        self._lapsed: list[int] = []
        if held_back is not None:
            self._settle(held_back)
        self.columns = tuple(sorted({column_key(name) for name in rows.table.columns_read()}))

        def measure() -> tuple[StudySets, Figures]:
            schema = None if detail is None else rows.schema
            options, policy = rows.header.options, rows.site.policy
            sets = measure_sets(rows, options, schema, detail or Detail(), ledger, checksums, policy)
            within = sets.overlaps_with(sets.bits)
            across = overlaps_with_memory(sets, within, ledger)
            return sets, Figures(across, within, sets.checksums, sets.reading_checksums)

        self._state = ledger.salt("state"), ledger.batches(), len(self.earlier)  # rows and sets are only ever added
        remember = partial(workspace.remember, rows.run, rows.site.name)
        of_any_detail = ("sets", digest_of_study(rows), self._state)
        if first_set_only:
            self.sets, self.own = remember(of_any_detail, measure)
        else:
            measured = remember((of_any_detail, repr((detail, detail and rows.schema)), checksums), measure)
            self.sets, self.own = measured
            remember(of_any_detail, lambda: measured)

    def _settle(self, held_back: Collection[str]) -> None:
        """It is written down only if this study is remembered."""
        for study, record in self.studies.items():
            if record.progress not in UNSETTLED or study == self.id:
                continue
            record = replace(record, progress=settled(record.progress, study in held_back))
            if record.progress == "stopped" and not record.sent_products:
                record = _without_groups(record)
                self._let_groups_lapse(record)
            self.studies[study] = record
            self._settled.append(study)

    def _let_groups_lapse(self, stopped: StudyRecord) -> None:
        for number, earlier in enumerate(self.earlier):
            if earlier.study == stopped.study.id and earlier.place >= stopped.sets_of_rows:
                self.earlier[number] = replace(earlier, standing_at_site=None, standing_in_total=None)
                self._lapsed.append(number)

    def require_not_near(self, nearness: Nearness) -> None:
        site, header = self.rows.site, self.rows.header
        named = frozenset(map(self._with_a_result, nearness.studies))
        stopped = frozenset(study for study in named if self.studies[study.id].progress == "stopped")
        asked = Asked(
            has_cohort=header.options.cohort is not None,
            drops_gaps=header.options.complete_cases,
            unadjusted=header.unadjusted,
            in_rehearsal=site.simulated and not site.settings,
        )
        nearness = nearness._replace(named=named, stopped=stopped, asked=asked)
        NO_NEAR_STUDIES.require_unless_accepted(nearness, site.policy, self.rows.accepted_near)

    def _with_a_result(self, study: EarlierStudy) -> EarlierStudy:
        """For a study that was stopped, any one of the same rows that was not, since that one has a folder."""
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
        """Every site of the earlier studies comes to the same verdict, so none is pointed at."""
        numbers = [number for number, earlier in enumerate(self.earlier) if earlier.standing_in_total]
        return self._with_readings(self._compare(total, numbers, in_total=True), total, in_total=True)

    def on_own_rows(self) -> Verdict:
        """Against all that it remembers, since the other sites' parts of an earlier total may be told too."""
        numbers = [number for number, earlier in enumerate(self.earlier) if not earlier.has_lapsed]
        verdict = self._compare(self.own, numbers, in_total=False)
        return self._with_readings(verdict, self.own, in_total=False)

    def beside_studies_without_totals(self) -> Nearness:
        """No total is known of a study that was judged site by site, so the site's own rows must stand in for it."""
        without_totals = {record.study for record in self.studies.values() if not record.total_cohort}
        if not without_totals:
            return Nearness()
        nearness = self.on_own_rows().nearness
        return nearness if nearness.studies & without_totals else Nearness()

    def on_own_size(self) -> Verdict:
        """The census asks it, and it is asked again when the study is remembered."""
        key = ("own size", digest_of_study(self.rows), self._state, self.rows.site.policy.min_group_rows)
        return workspace.remember(self.rows.run, self.rows.site.name, key, partial(self.on_figures_of_its_own, 1))

    def on_figures_of_its_own(self, count: int | None = None) -> Verdict:
        """For the first `count` sets, against those of which the site has given figures outside any total."""
        numbers = [number for number, earlier in enumerate(self.earlier) if earlier.standing_at_site]
        first = slice(count)
        own = self.own._replace(
            across=self.own.across[first], within=self.own.within[first, first], checksums=self.own.checksums[first]
        )
        return self._compare(own, numbers, in_total=False)

    def _compare(self, figures: Figures, numbers: Sequence[int], in_total: bool) -> Verdict:
        earlier = [self.earlier[number] for number in numbers]
        checksums = [record.checksums_in_total if in_total else record.checksums_at_site for record in earlier]
        standings = [self._standing_of(record, in_total) for record in earlier]
        if self._has_nothing_new(figures, set(zip(checksums, standings, strict=True))):
            return Verdict()  # the usual case, for which the earlier sets' overlaps need not be read
        first_new = len(numbers)
        overlaps = self.ledger.overlaps(numbers, in_total, room=len(figures.within))
        overlaps[first_new:, :first_new] = figures.across[:, list(numbers)]
        overlaps[:first_new, first_new:] = overlaps[first_new:, :first_new].T
        overlaps[first_new:, first_new:] = figures.within
        return self.verdict_on(Sets(overlaps, [*map(np.array, checksums), *figures.checksums]), earlier, in_total)

    def _has_nothing_new(self, figures: Figures, earlier: Collection[tuple[tuple[int, ...], Standing]]) -> bool:
        """Whether the study's sets can be made of earlier ones that passed as strict a test as theirs would be."""
        checksums = [tuple(line) for line in figures.checksums.tolist()]
        was_safe = np.array([(of_set, "safe") in earlier for of_set in checksums])
        was_adjusted = np.array([(of_set, "adjusted") in earlier for of_set in checksums])
        unadjusted = [place for place in range(len(checksums)) if not self.sets.roles[place].is_adjusted]
        among_unadjusted = figures.within[np.ix_(unadjusted, unadjusted)]
        if made_of(among_unadjusted, np.flatnonzero(was_safe[unadjusted]).tolist()) is None:
            return False
        return made_of(figures.within, np.flatnonzero(was_safe | was_adjusted).tolist()) is not None

    def verdict_on(self, sets: Sets, earlier: Sequence[SetRecord | None], in_total: bool) -> Verdict:
        """The `earlier` sets come first. The site has no record of one whose study it took no part in."""
        first_new = len(earlier)
        roles = dict(zip(range(first_new, len(sets.overlaps)), self.sets.roles, strict=False))
        comparison = compare_with_adjusted(
            sets._replace(roles=roles),
            standings=[self._standing_of(record, in_total) for record in earlier],
            min_patients=self.rows.site.policy.min_group_rows,
            study=_kind_of(self.rows.header),
        )
        nearness = Nearness()
        for new, places in comparison.near.items():
            # The study's own sets are among the earlier ones if it was heard before its columns were agreed.
            records = filter(None, (earlier[place] for place in places))
            studies = frozenset(self.studies[record.study].study for record in records if record.study != self.id)
            term = roles[new].term
            if studies:
                nearness = nearness.joined(Nearness(studies, in_rows=not term, terms=frozenset(filter(None, [term]))))
            else:
                comparison.standings[new] = "inner"
        return Verdict(nearness, [(new - first_new, standing) for new, standing in comparison.standings.items()])

    def _standing_of(self, record: SetRecord | None, in_total: bool) -> Standing:
        """An operator's yes to a near study holds for its rows again, in the columns that it read."""
        if record is None:
            return "inner"
        standing = record.standing_in_total if in_total else record.standing_at_site
        if standing == "near" and set(self.columns) <= set(self.studies[record.study].columns):
            return "safe"
        return standing or "inner"

    def _with_readings(self, verdict: Verdict, figures: Figures, in_total: bool) -> Verdict:
        total_cohort = _total_cohort(figures)
        codings = self._codings()
        earlier = list[tuple[EarlierStudy, Reading]]()
        of_stopped_studies = set[int]()
        for record in self.studies.values():
            same_rows = record.total_cohort == total_cohort if in_total else record.cohort == self.sets.cohort
            remembered = record.readings_in_total if in_total else record.readings_at_site
            compared = [reading for reading in remembered if same_rows or not reading.is_group]
            if record.progress == "stopped":
                recoded = recoded_columns(record.codings, codings) if same_rows else set()
                unread = recoded | set(map(column_key, PARTS.values()))  # no result has moved with those
                compared = [reading for reading in compared if reading.is_group or reading.name not in unread]
                of_stopped_studies.update(range(len(earlier), len(earlier) + len(compared)))
            earlier += [(record.study, reading) for reading in compared]
        readings = [
            reading._replace(name=column_key(reading.name), checksums=tuple(checksums))
            for reading, checksums in zip(self.sets.readings, figures.reading_checksums.tolist(), strict=True)
        ]
        min_patients = self.rows.site.policy.min_group_rows
        comparison = compare_readings(readings, [reading for _, reading in earlier], min_patients, of_stopped_studies)
        nearness = verdict.nearness
        for place, near in comparison.near.items():
            studies = frozenset(earlier[line][0] for line in near if earlier[line][0].id != self.id)
            name, is_group = self.sets.readings[place].name, self.sets.readings[place].is_group
            if studies and is_group:
                nearness = nearness.joined(Nearness(studies, terms=frozenset([name])))
            elif studies:
                nearness = nearness.joined(Nearness(studies, columns=frozenset([name])))
        return Verdict(nearness, verdict.standings, [readings[place] for place in comparison.new])

    def _codings(self) -> dict[str, Coding]:
        columns = [reading.name for reading in self.sets.readings if not reading.is_group]
        return codings_of(columns, self.rows.header.options)

    def remember(
        self,
        stages: Sequence[str],
        at_site: Verdict,
        in_total: Verdict | None = None,
        total: Figures | None = None,
        keep_every_set: bool = False,
    ) -> None:
        for study in self._settled:
            self.ledger.keep_study(self.studies[study])
        for number in self._lapsed:
            self.ledger.keep_set(number, self.earlier[number])
        self.ledger.add_rows(self.sets.new_rows)
        standings_at_site, standings_in_total = dict(at_site.standings), dict(in_total.standings if in_total else ())
        places = sorted({*standings_at_site, *standings_in_total})
        for count, place in enumerate(places):
            new_set = SetRecord(
                study=self.id,
                place=place,
                members=self.ledger.add_members(self.sets.bits[place]),
                standing_at_site=standings_at_site.get(place),
                standing_in_total=standings_in_total.get(place),
                checksums_at_site=tuple(self.own.checksums[place].tolist()),
                checksums_in_total=() if total is None else tuple(total.checksums[place].tolist()),
            )
            own_line = _line_of(self.own, place, places[: count + 1])
            total_line = np.empty(0) if total is None else _line_of(total, place, places[: count + 1])
            self.ledger.add_set(len(self.earlier) + count, new_set, own_line, total_line)
        record = self.record or self._new_record()
        if total is not None and in_total is not None:
            asked_about = range(len(self.sets.bits)) if keep_every_set else sorted(standings_in_total)
            record = replace(
                record,
                total_cohort=_total_cohort(total),
                members={place: self.ledger.add_members(self.sets.bits[place]) for place in asked_about},
                readings_in_total=tuple(in_total.readings),
            )
            if in_total.standings or in_total.readings:  # otherwise it has nothing that could lapse
                sets_of_rows = sum(not role.term for role in self.sets.roles)
                record = replace(record, progress="columns", sets_of_rows=sets_of_rows, codings=self._codings())
            at_site = self._with_readings(Verdict(), self.own, in_total=False)  # for a later study without totals
        readings = (*record.readings_at_site, *at_site.readings)
        self.ledger.keep_study(replace(record, judged=(*record.judged, *stages), readings_at_site=readings))

    def _new_record(self) -> StudyRecord:
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        return StudyRecord(
            study=EarlierStudy(time=time, id=self.id, run=str(self.rows.run), about=_about(self.rows.header)),
            digest=digest_of_study(self.rows),
            columns=self.columns,
            cohort=self.ledger.add_members(self.sets.bits[0]),
            members={},
        )


def _without_groups(record: StudyRecord) -> StudyRecord:
    return replace(
        record,
        readings_at_site=tuple(reading for reading in record.readings_at_site if not reading.is_by_group),
        readings_in_total=tuple(reading for reading in record.readings_in_total if not reading.is_by_group),
    )


def _line_of(figures: Figures, place: int, new_places: list[int]) -> np.ndarray:
    return np.concatenate([figures.across[place], figures.within[place, new_places]])


def _total_cohort(total: Figures) -> tuple[int, ...]:
    return tuple(total.checksums[0, :_CHECKSUMS_OF_A_COHORT].tolist())


def _kind_of(header: Header) -> StudyKind:
    if header.options.describing:
        return "description"
    return "scoring" if header.options.columns else "model"


def _about(header: Header) -> str:
    """Enough for its analyst to know it."""
    options = header.options
    if options.describing:
        words = ["a description", options.by and f"by {options.by}"]
    elif options.columns:
        words = ["the scoring of a model"]
    else:
        words = [options.formula or f"a model of {options.label or 'the label'}"]
    words.append(options.where and f"where {options.where}")
    about, purpose = " ".join(filter(None, words)), header.proposal.purpose
    return f"{about}; purpose: {purpose}" if purpose else about
