"""The course of a plan: check all of it, run what is not finished, and write the manuscript."""

from collections.abc import Mapping, Sequence

from dsml_flower.analyses.plan.engine import Ending, Engine
from dsml_flower.analyses.plan.entries import Entry, Plan
from dsml_flower.analyses.plan.folder import MANUSCRIPT, PlanFolder
from dsml_flower.analyses.plan.paper import Paper, Part
from dsml_flower.analyses.plan.printed_names import idle_names
from dsml_flower.analyses.plan.problems import problems_by_analysis, problems_found_by, refusal_of, with_cohorts_named
from dsml_flower.analyses.plan.results import PlanResults
from dsml_flower.report.contents import Report
from dsml_flower.study.results import Results
from dsml_flower.study.settings import EVALUATE
from dsml_flower.support.log import log
from dsml_flower.support.text import counted, listed, quoted


class PlanRun:
    """One command's work on a plan. Making it checks the plan, and writes nothing."""

    def __init__(self, plan: Plan, problems: Sequence[str], engine: Engine, afresh: bool) -> None:
        """Raise one error with the `problems` of the plan's file, and all that its folder and the engine find."""
        self._plan = plan
        self._engine = engine
        self._folder = PlanFolder(plan, engine.data_digest(), afresh) if plan.place.out else None
        self._kept = self._folder.reports_that_hold() if self._folder else {}
        self.pending = [entry for entry in plan.entries if entry.name not in self._kept]

        problems = list(problems)
        if self._folder is not None:
            problems += self._folder.problems(self.pending)
        if self.pending:
            problems += problems_found_by(engine, self.pending)
        if problems:
            raise refusal_of(plan, problems)

    def warnings_on_names(self, levels: Mapping[str, list[str]], sites: Sequence[str]) -> list[str]:
        """Return the warnings on the printed names, given what is known of the analyses that have no report."""
        return _warnings_on_names(self._plan, self._kept, levels, sites)

    def notes(self) -> list[str]:
        """Return the notes on the plan's file, and on why earlier results are not kept."""
        return [*self._plan.notes, *(self._notes_on_the_folder(self._folder) if self._folder else ())]

    def run(self) -> PlanResults:
        """Run the pending analyses, and save each as it ends. The manuscript needs them all."""
        folder = self._folder
        assert folder is not None
        results = PlanResults(
            folder=folder.path, kept=list(self._kept), _entries=self._plan.entries, _reports=dict(self._kept)
        )
        results.notes += self.notes()
        failures = {}

        def finished(entry: Entry, ending: Ending) -> None:
            if isinstance(ending, Results):
                folder.save(entry, ending)
                results._reports[entry.name] = ending._contents
            else:
                failures[entry.name] = ending.text

        with folder.locked():
            folder.adopt()
            folder.forget(self.pending)
            if self.pending:
                results.trips = self._engine.run(self.pending, finished)
            by_cohort_id = {report.cohort_id: entry for entry, report in results._finished() if report.cohort_id}
            results._problems += problems_by_analysis(self.pending, with_cohorts_named(failures, by_cohort_id))
            self._compare_rows(results)
            if not results._problems:
                results.warnings += _warnings_on_names(self._plan, results._reports, {}, ())
                self._write_the_paper(folder, results)
        return results

    def _notes_on_the_folder(self, folder: PlanFolder) -> list[str]:
        notes = []
        if folder.of_other_data():
            notes.append("The files or their policy have changed since the last run, so no earlier result is kept.")
        edited = folder.with_other_settings()
        if edited:
            notes.append(
                f"The earlier result of {listed(edited, len(edited))} is not kept, since the settings or the cohort's "
                "columns have changed."
            )
        notes += [f"{quoted(name)} must run again, since {why}." for name, why in folder.unusable.items()]
        if self._kept and self.pending and self._plan.place.consortium:
            since = min(folder.records[name].time for name in self._kept)[:10]
            notes.append(
                f"{listed(self._kept)} ran on {since}. If a site's data has changed since, run it all again: --afresh."
            )
        if folder.no_longer_planned():
            notes.append(f"The plan no longer has {listed(folder.no_longer_planned())}, whose folder was left alone.")
        return notes

    def _compare_rows(self, results: PlanResults) -> None:
        """Find analyses that should be of the same rows, and are not.

        If one is from an earlier run and read its rows just as the other did, the sites' data has changed.
        """
        first_by_choice: dict[object, tuple[Entry, Report]] = {}
        for entry, report in results._finished():
            study = entry.study
            # An evaluation may leave out a site that is too small to be scored.
            if not study.required or entry.kind == EVALUATE or _has_further_complete_cases(entry):
                continue
            first, its_report = first_by_choice.setdefault((study.where, study.required), (entry, report))
            if report.rows == its_report.rows:
                continue
            sizes = f"{first.heading} has {counted(its_report.rows, 'row')}, and {entry.heading} {report.rows:,}."
            was_rerun = (first.name in self._kept) != (entry.name in self._kept)
            if was_rerun and self._plan.place.consortium and _reading_of(first) == _reading_of(entry):
                results._problems.append(f"{sizes} The sites' data has changed. Run it all again: --afresh.")
            else:
                results.warnings.append(
                    f"{sizes} One of them leaves out further rows, or reads a column otherwise. See its flow of rows."
                )

    def _write_the_paper(self, folder: PlanFolder, results: PlanResults) -> None:
        from dsml_flower.analyses.plan.manuscript.writing import write_paper

        log.info("Writing the manuscript")
        parts = tuple(
            Part(name=entry.name, kind=entry.kind, title=entry.title, report=report)
            for entry, report in results._finished()
        )
        new_name = folder.set_an_edited_manuscript_aside()
        if new_name is not None:
            results.notes.append(f"{MANUSCRIPT} had been edited, and is kept as {quoted(new_name)}.")
        paper = Paper(title=self._plan.title, parts=parts, names=self._plan.names, warnings=tuple(results.warnings))
        results.files = write_paper(paper, folder.path)
        folder.note_the_manuscript()


def _has_further_complete_cases(entry: Entry) -> bool:
    """Return whether it leaves out rows for gaps in columns that the cohort does not require, as a subgroup may."""
    options = entry.study.column_options()
    needed = options.formulas().columns() if options.complete_cases else options.needed_for_the_score()
    return not all(options.lists("required", name) for name in needed)


def _reading_of(entry: Entry) -> list[object]:
    """Return the settings by which analyses of one cohort can yet come to other rows."""
    names = ("missing", "not_missing", "recode", "negative", "weights", "entry")
    return [getattr(entry.study, name) for name in names]


def _warnings_on_names(
    plan: Plan, reports: Mapping[str, Report], levels: Mapping[str, list[str]], sites: Sequence[str]
) -> list[str]:
    all_levels = {name: list(values) for name, values in levels.items()}
    all_sites = list(sites)
    for report in reports.values():
        for name, values in (dict.fromkeys(report.columns, ()) | report.levels).items():
            all_levels.setdefault(name, []).extend(values)
        all_sites += [site.name for site in report.sites] + [site.name for site in report.absent]
    return idle_names(plan.names, plan.entries, all_levels, all_sites)
