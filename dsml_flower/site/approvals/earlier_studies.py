"""The earlier studies that a request comes near, as this site knows them. Nothing of this leaves the site."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from dsml_flower.disclosure.cohorts import EarlierStudy
from dsml_flower.site.approvals.scope import Scope
from dsml_flower.site.approvals.study_folder import folder_of, has_ended, scope_of_run
from dsml_flower.site.cohorts.memory import Memory, StudyRecord
from dsml_flower.tables.patients.settings import Identities


@dataclass(frozen=True, kw_only=True)
class NearStudy:
    """An earlier study, beside the one that is asked for."""

    study: EarlierStudy
    columns: tuple[str, ...]  # the keys of those that it read
    folder: str | None
    scope: Scope | None  # of the approval that it ran under
    # Of this site's rows, by the study that is asked for. Both are None if the table cannot be read for that.
    rows_added: int | None = None
    rows_left_out: int | None = None

    @property
    def rows_apart(self) -> int:
        return (self.rows_added or 0) + (self.rows_left_out or 0)


def cohorts_of(out: Path, runs: Collection[str]) -> list[str]:
    return [record.study.id for record in _records(out, runs)]


def near_studies(out: Path, runs: Collection[str], identities: Identities | None) -> list[NearStudy]:
    """Return the studies of these runs, with the nearest of those whose rows differ here first.

    `identities` are of the rows that the new study asks for.
    """
    studies = []
    for record in _records(out, runs):
        run = int(record.study.run)
        folder = folder_of(out, run)
        held = None if identities is None else Memory(out, read_only=True).holds(record.study.id, identities)
        studies.append(
            NearStudy(
                study=record.study,
                columns=record.columns,
                folder=None if folder is None else folder.name,
                scope=scope_of_run(out, run),
                rows_added=None if held is None else int((~held.rows).sum()),
                rows_left_out=None if held is None else held.size - int(held.rows.sum()),
            )
        )
    return sorted(studies, key=lambda near: (near.rows_apart == 0, near.rows_apart, near.study))


def _records(out: Path, runs: Collection[str]) -> list[StudyRecord]:
    """Return the records of these runs.

    As in the analyst's refusal, a study without a result gives way to one of the same rows that has a result.
    """
    if not runs:
        return []
    with Memory(out, read_only=True).opened() as ledger:
        records = sorted(ledger.studies().values(), key=lambda record: record.study)

    def has_result(record: StudyRecord) -> bool:
        folder = folder_of(out, int(record.study.run))
        return folder is not None and has_ended(folder)

    named: dict[str, StudyRecord] = {}
    for record in records:
        if record.study.run not in runs:
            continue
        if record.total_cohort and not has_result(record):
            same_rows = (other for other in records if other.total_cohort == record.total_cohort)
            record = next(filter(has_result, same_rows), record)
        named[record.study.id] = record
    return list(named.values())
