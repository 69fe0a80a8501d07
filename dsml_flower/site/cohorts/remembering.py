"""Writing a study into a site's memory, once its hearing has let it go on.

The *hearing* has compared the study's *sets* (the groups of rows whose sums it shows) and its *readings* (each column's
values) with earlier ones. Its *verdict* has those that are new: each set by its *place* in the study, with a *standing*
that says how it passed. Only those are stored. `at_site` is of the site's own rows, and `in_total` of all sites'.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from dsml_flower.disclosure.cohorts import EarlierStudy
from dsml_flower.site.cohorts.hearing import Figures, Hearing, Verdict
from dsml_flower.site.cohorts.memory import SetRecord, StudyRecord
from dsml_flower.site.cohorts.shown_groups import with_shown_groups
from dsml_flower.site.cohorts.study_ids import digest_of_study, study_in_words


def remember_by_own_rows(hearing: Hearing, stages: Sequence[str], verdict: Verdict) -> None:
    """Remember a study that was judged by the site's own rows, and that these `stages` of it are judged."""
    _keep_settlements(hearing)
    _add_sets(hearing, verdict, Verdict(), None)
    record = with_shown_groups(hearing.record or _new_record(hearing), hearing, None)
    _keep_study(hearing, record, stages, verdict)


def remember_by_total(
    hearing: Hearing, stages: Sequence[str], at_site: Verdict, in_total: Verdict, total: Figures, keep_every_set: bool
) -> None:
    """Remember a study that was judged on the total over the sites. `at_site` is the verdict on the site's own size.

    With `keep_every_set`, the members of each set are kept, since a site with another memory may ask about any.
    """
    _keep_settlements(hearing)
    _add_sets(hearing, at_site, in_total, total)
    record = with_shown_groups(hearing.record or _new_record(hearing), hearing, total)
    places = range(len(hearing.sets.bits)) if keep_every_set else sorted(in_total.standings)
    record = replace(
        record,
        total_cohort=total.cohort_checksums(),
        members={place: hearing.ledger.add_members(hearing.sets.bits[place]) for place in places},
        readings_in_total=tuple(in_total.readings),
    )
    # If the study turns out to have been stopped, its new groups are forgotten. So one that has anything new starts
    # with the progress "columns": no sum for its result has been sent yet.
    if in_total.standings or in_total.readings:
        sets_of_rows = sum(not role.term for role in hearing.sets.roles)
        record = replace(record, progress="columns", sets_of_rows=sets_of_rows, codings=hearing.codings())
    # A later study without totals is compared with the site's own readings.
    _keep_study(hearing, record, stages, hearing.on_own_readings())


def _keep_settlements(hearing: Hearing) -> None:
    """Write down which unfinished earlier studies the hearing found answered or stopped, and the sets that lapsed."""
    for study_id in hearing.settled_studies:
        hearing.ledger.keep_study(hearing.studies[study_id])
    for number in hearing.lapsed_sets:
        hearing.ledger.keep_set(number, hearing.earlier_sets[number])


def _add_sets(hearing: Hearing, at_site: Verdict, in_total: Verdict, total: Figures | None) -> None:
    """Add the rows that are new to the site, and each set to which either verdict gives a standing."""
    ledger = hearing.ledger
    ledger.add_rows(hearing.sets.new_rows)
    places = sorted({*at_site.standings, *in_total.standings})
    for n_added, place in enumerate(places):
        places_so_far = places[: n_added + 1]
        total_checksums: tuple[int, ...] = ()
        total_overlaps = np.empty(0)
        if total is not None:
            total_checksums = tuple(total.checksums[place].tolist())
            total_overlaps = _overlaps_of(total, place, places_so_far)
        record = SetRecord(
            study=hearing.id,
            place=place,
            members=ledger.add_members(hearing.sets.bits[place]),
            standing_at_site=at_site.standings.get(place),
            standing_in_total=in_total.standings.get(place),
            checksums_at_site=tuple(hearing.site_figures.checksums[place].tolist()),
            checksums_in_total=total_checksums,
        )
        site_overlaps = _overlaps_of(hearing.site_figures, place, places_so_far)
        ledger.add_set(len(hearing.earlier_sets) + n_added, record, site_overlaps, total_overlaps)


def _overlaps_of(figures: Figures, place: int, new_places: list[int]) -> np.ndarray:
    """Return one set's overlaps with every earlier set, and then with these sets of its own study."""
    return np.concatenate([figures.across[place], figures.within[place, new_places]])


def _new_record(hearing: Hearing) -> StudyRecord:
    """Return the record of a study that the memory does not have yet, and store the set of all its rows."""
    rows = hearing.rows
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    return StudyRecord(
        study=EarlierStudy(time=time, id=hearing.id, run=str(rows.run), about=study_in_words(rows.header)),
        digest=digest_of_study(rows),
        columns=hearing.columns,
        cohort=hearing.ledger.add_members(hearing.sets.bits[0]),
        members={},
    )


def _keep_study(hearing: Hearing, record: StudyRecord, stages: Sequence[str], at_site: Verdict) -> None:
    """Store the record, with these stages and the verdict's new readings added to it."""
    judged = (*record.judged, *stages)
    readings = (*record.readings_at_site, *at_site.readings)
    hearing.ledger.keep_study(replace(record, judged=judged, readings_at_site=readings))
