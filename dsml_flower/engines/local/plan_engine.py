"""A plan on one machine, each analysis as its own command would run it."""

import hashlib
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dsml_flower.analyses.catalogue import analysis_of
from dsml_flower.analyses.fit.defaults import replacement_for, run_as_the_label_suits
from dsml_flower.analyses.plan.engine import Finished
from dsml_flower.analyses.plan.entries import Entry
from dsml_flower.analyses.plan.problems import with_cohorts_named
from dsml_flower.disclosure.policy import UNRESTRICTED
from dsml_flower.engines.grid.route import Route
from dsml_flower.engines.grid.side_by_side import Share, run_side_by_side
from dsml_flower.engines.local.local_sites import named_sources, simulated_sites
from dsml_flower.engines.local.rehearsal import failure_at
from dsml_flower.engines.local.simulate import policy_of, simulate_analysis, tables_for
from dsml_flower.site.cohorts import memory
from dsml_flower.study.analysis import Analysis
from dsml_flower.study.cohorts import Company, new_cohort_id
from dsml_flower.study.results import Results
from dsml_flower.study.settings import Study
from dsml_flower.study.study_file import named_file
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.files import digest_of, require_writable
from dsml_flower.support.log import log, silenced
from dsml_flower.tables.patients import key_columns
from dsml_flower.tables.table import Table


class LocalEngine:
    def __init__(self, place: Study) -> None:
        if not place.files:
            raise InputError("Give one FILE for each site, or ⟦consortium⟧.")
        self._place = place
        self._sources = named_sources(list(place.files))
        self._policy = policy_of(place)
        # What the check has seen, against which the printed names are held.
        self.levels: dict[str, list[str]] = {}  # by column
        self.sites: list[str] = []

    def data_digest(self) -> str:
        """Return a digest of the sites' names and files, and of their policy."""
        paths = dict(map(named_file, self._place.files))
        try:
            digests = sorted((site, digest_of(path)) for site, path in paths.items())
        except OSError as error:
            raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
        policy = digest_of(self._place.policy) if self._place.policy else ""
        return hashlib.sha256(repr((digests, policy)).encode(errors="backslashreplace")).hexdigest()

    def check(self, entries: Sequence[Entry]) -> dict[str, str]:
        """Rehearse each analysis through the sites' gates, on a copy of their memories.

        Under a policy the sites have memories even without ⟦audit⟧, as real ones would, so that two analyses that are
        near each other are found.
        """
        if self._place.audit:
            require_writable(Path(self._place.audit))
        problems = {}
        by_cohort_id = {new_cohort_id(): entry for entry in entries}
        with TemporaryDirectory() as scratch:
            self._copy_memories(Path(scratch))
            for cohort_id, entry in by_cohort_id.items():
                log.info("Checking %s", entry.name)
                try:
                    with silenced():
                        self._rehearse_as_the_label_suits(entry.analysis(), scratch, Company(cohort_id, (), entry.name))
                except (InputError, RunError) as error:
                    problems[entry.name] = error.text
        return with_cohorts_named(problems, by_cohort_id)

    def what_is_unchecked(self, entries: Sequence[Entry]) -> list[str]:
        return []

    def _copy_memories(self, scratch: Path) -> None:
        if not self._place.audit:
            return
        audit = Path(self._place.audit)
        for path in audit.glob(key_columns.FILE_NAME):
            shutil.copy(path, scratch)
        for path in audit.glob(f"*/{memory.FILE_NAME}"):
            folder = scratch / path.parent.name
            folder.mkdir()
            with memory.Memory(path.parent, read_only=True).opened():  # No study can write to it meanwhile.
                shutil.copy(path, folder)

    def _rehearse_as_the_label_suits(self, analysis: Analysis, scratch: str, company: Company) -> None:
        try:
            self._rehearse(analysis, scratch, company)
        except InputError as refusal:
            replacement = replacement_for(analysis.study, refusal)
            if replacement is None:
                raise
            self._rehearse(analysis_of(replacement[0]), scratch, company)

    def _rehearse(self, analysis: Analysis, scratch: str, company: Company) -> None:
        audit = None if self._policy is UNRESTRICTED else scratch
        analysis = analysis.having(audit=audit)
        tables = tables_for(analysis, self._sources, self._policy)
        self._note_levels(tables)
        sites = simulated_sites(tables, self._policy, audit)
        patients = [tables[site.name].patients() for site in sites]
        failure = failure_at(analysis.study, sites, patients, company)
        if failure is not None:
            raise failure

    def _note_levels(self, tables: Mapping[str, Table]) -> None:
        self.sites = list(dict.fromkeys([*self.sites, *tables]))
        for table in tables.values():
            columns: dict[str, Any] = dict(table.columns)
            if table.labels is not None:
                columns[table.origin.label] = table.labels
            for name, column in columns.items():
                self.levels[name] = list(dict.fromkeys([*self.levels.get(name, ()), *(column.levels or ())]))

    def run(self, entries: Sequence[Entry], finished: Finished) -> int:
        remembered = bool(self._place.audit) and memory.memory_in(Path(), self._policy) is not None
        return run_side_by_side(entries, self._run_one, finished, remembered=remembered)

    def _run_one(self, entry: Entry, analysis: Analysis, share: Share) -> Results:
        def run(study: Study) -> Results:
            suited = analysis if study is entry.study else replace(analysis_of(study), company=analysis.company)
            return simulate_analysis(suited, self._sources, policy=self._policy, route=Route(wrap=share))

        return run_as_the_label_suits(entry.study, run)
