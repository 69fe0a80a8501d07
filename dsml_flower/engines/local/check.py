"""What `check` finds: how each file is read, where the files disagree, and what a site's policy would allow.

A *rehearsal* runs a study through the sites' gates to see what they allow, and sends nothing.
The *agreement* is what comes of merging the sites' summaries of their columns, as a study's first trip does.
The *owner* is the one person who holds all the tables, and so may be shown their cells.
"""

import os
from dataclasses import replace
from pathlib import Path

from dsml_flower.analyses.catalogue import analysis_of
from dsml_flower.analyses.fit.defaults import replacement_for
from dsml_flower.disclosure.cohorts import NearEarlierStudy
from dsml_flower.disclosure.file_faults import FAULTS_OF_THE_FILE
from dsml_flower.disclosure.patients import PATIENT_IS_KNOWN, Repeats
from dsml_flower.disclosure.policy import Policy
from dsml_flower.engines.local import check_private
from dsml_flower.engines.local.check_budget import note_budgets
from dsml_flower.engines.local.check_findings import CheckFindings, describe_file
from dsml_flower.engines.local.check_sources import Source, sources_of
from dsml_flower.engines.local.local_sites import (
    TEST,
    class_totals,
    place_of,
    simulated_sites,
    split_sites,
)
from dsml_flower.engines.local.owner_warnings import owner_warnings
from dsml_flower.engines.local.permissions import Rehearsal
from dsml_flower.engines.local.simulate import policy_of
from dsml_flower.protocol.masking import SiteKey, key_fingerprint
from dsml_flower.protocol.messages import kinds_sent, learnt_from
from dsml_flower.report import follow_up_words
from dsml_flower.site import keys
from dsml_flower.site.cohorts.memory import Memory
from dsml_flower.site.site import Site
from dsml_flower.site.site_file import heading_of, site_from
from dsml_flower.study.follow_up import follow_up_in
from dsml_flower.study.setting_list import names_in
from dsml_flower.study.settings import DESCRIBE, Study
from dsml_flower.support.errors import InputError
from dsml_flower.support.notices import MATCHED_NO_CELL, TOO_FEW_CLASSES, Notice, for_owner
from dsml_flower.support.setting_names import settings_marked_in
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.agreement.columns import agree
from dsml_flower.tables.agreement.result import Agreement
from dsml_flower.tables.agreement.summary import summarise
from dsml_flower.tables.checks.findings import FOR_THE_OPERATOR, site_warnings
from dsml_flower.tables.formula.specification import specified
from dsml_flower.tables.lacking import with_made_up_columns
from dsml_flower.tables.names import column_key
from dsml_flower.tables.reading import inspect_table
from dsml_flower.tables.rows.chosen_rows import ForASite
from dsml_flower.tables.table import Table
from dsml_flower.tables.typing.measurements import LabelInDoubt, refuse_doubtful_label


class _OtherStudySuits(Exception):
    """A file's label was refused, and `fit` would run this study in its place."""

    def __init__(self, study: Study, notice: Notice) -> None:
        super().__init__(notice)
        self.study = study
        self.notice = notice


def check_files(
    study: Study, *, with_study: bool, each_strategy: bool = True, scratch: Memory | None = None
) -> CheckFindings:
    """Read the study's files, set them against each other, and rehearse under any policy.

    `with_study` says that the user has asked about this very study. If not, a refusal of the default strategy is no
    problem: the list of strategies shows it. `scratch` is a copy of one site's memory, to which the study is added.
    """
    if study.epsilon is not None:  # Its family decides how the label is read.
        return _Check(analysis_of(study).study, True, False, scratch).run()
    try:
        return _Check(study, with_study, each_strategy, scratch).run()
    except _OtherStudySuits as replacement:
        findings = check_files(replacement.study, with_study=with_study, each_strategy=each_strategy, scratch=scratch)
        findings.notes.insert(0, replacement.notice)
        return findings


class _Check:
    """The steps of one check, which add to `findings`."""

    def __init__(self, study: Study, with_study: bool, each_strategy: bool, scratch: Memory | None) -> None:
        self.study = study
        self.with_study = with_study
        self.each_strategy = each_strategy
        self.scratch = scratch
        self.findings = CheckFindings()
        self.sources = sources_of(study, self.findings.problems)
        self.given: dict[str, Table] = {}  # The tables that could be read, before any split.
        self.refused_columns: set[str] = set()  # The keys of those that could not be typed, so none is reported twice.
        # A fit needs a label before anything can be said of its classes or its rules. A description needs none.
        self.is_specified = bool(study.label) or study.analysis == DESCRIBE
        self.has_site_files = any(source.guard for source in self.sources)
        # One operator's file is not the whole study: other sites may hold the class, column or value that it lacks.
        self.others_are_absent = len(study.files) == 1 and study.site_column is None and study.sites is None
        if study.epsilon is not None and self.has_site_files:  # There ⟦sites⟧ is only for the forecast.
            self.others_are_absent = len(study.files) == 1
        # The files are a real site's, so a setting may name a site or a value that is not here.
        self.is_deployed = self.has_site_files or (with_study and self.others_are_absent)

    def run(self) -> CheckFindings:
        """Take the steps in the order in which their findings are shown."""
        for source in self.sources:
            self._read(source)
        is_private = self.study.epsilon is not None
        tables = self._plan_privately() if is_private else self._split()
        if tables and not (self.is_deployed or self.findings.problems):
            self.study.check_recode_sites([*self.given, *tables, TEST])
        if not is_private:
            self._compare_sites(tables)

        policies = [source.policy for source in self.sources if source.policy is not None]
        if self.study.policy:
            policies.append(policy_of(self.study))
        if policies and not self.is_specified:
            self.findings.notes.append(
                Notice.general("With a ⟦label⟧ or a ⟦formula⟧, this also says what the policy allows.")
            )
        elif policies and not self.study.files:
            self.findings.notes.append(Notice.general("With a file, this also says what the ⟦policy⟧ allows."))
        elif policies and not self.findings.problems:
            self._rehearse(tables)
        note_budgets(self.study, self.sources, tables, self.findings)
        if is_private:
            self._settle_a_private_verdict()
        self._note_what_is_learnt(policies)
        self._note_where_formats_go()
        return self.findings

    def _read(self, source: Source) -> None:
        """Read one file, and describe it or say why it cannot be read."""
        place = place_of(source.name, source.path)
        try:
            table, problems = inspect_table(
                source.path,
                replace(source.options, site=source.name),
                source.file_format,
                labelled=bool(self.study.label),
                guard=source.guard,
                patient_settings=source.patients,
                for_a_site=self._reading_at_a_site(source),
            )
        except InputError as problem:
            replacement = replacement_for(self.study, problem)
            if replacement is not None:
                raise _OtherStudySuits(*replacement) from None
            self.findings.problems.append(_as_problem(problem.at(place)))
            return
        self.given[source.name] = table
        self.findings.problems += [_as_problem(problem.at(place)) for problem in problems]
        refused = {name for problem in problems for name in problem.columns if name in table.columns}
        self.refused_columns.update(map(column_key, refused))

        file = describe_file(source.name, source.path, table, summarise(table, source.options), refused)
        self.findings.files.append(file)
        follow_up = None if problems else follow_up_in(table, source.options)
        if follow_up is not None:
            self.findings.notes.append(
                Notice.about([source.name], f"Site {quoted(source.name)}: {follow_up_words.summary(follow_up)}")
            )
        if source.policy is None:
            return
        file.masking = _words_on_masking(source.policy, source.out or Path())
        if self.study.epsilon is not None:  # No refusal of a private study depends on the rows.
            return
        unknown_patient = PATIENT_IS_KNOWN.judge(Repeats.of(table, for_owner=True), source.policy)
        if unknown_patient is not None:  # The gate's own refusal does not name the column.
            columns = (table.repeating_identifier,) if table.repeating_identifier else ()
            warning = f"{place} will answer nothing: {unknown_patient.why}"
            self.findings.warnings.append(Notice.about([source.name], warning, columns=columns))
            self.findings.answers_nothing = True
            file.may_name_the_patient = table.repeating_identifier

    def _reading_at_a_site(self, source: Source) -> ForASite | None:
        """Return how a site would hide its file's faults. Without a study or a policy, the owner is told them all."""
        if not self.is_specified or not (source.policy or self.study.policy):
            return None
        return FAULTS_OF_THE_FILE.reading(source.policy or policy_of(self.study))

    def _plan_privately(self) -> dict[str, Table]:
        """Make a private study's schema, and return the sites' tables."""
        self.findings.warnings += check_private.doubts_about(self.given)
        if self.findings.problems:
            return self.given
        try:
            tables = check_private.tables_of_sites(self.given, self.study, self.has_site_files)
            self.findings.planned = check_private.planned(self.study, tables, self.has_site_files)
        except InputError as problem:
            self.findings.problems.append(_as_problem(problem))
            return self.given
        return tables

    def _settle_a_private_verdict(self) -> None:
        """A budget refuses at the coordinator, where a rehearsal takes it for something that other sites could cure."""
        verdict = self.findings.verdict
        if verdict is not None and verdict.answer == "depends" and self.findings.problems:
            self.findings.verdict = None

    def _split(self) -> dict[str, Table]:
        """Return the sites' tables. They are `given` itself, unless one sound file is to be split."""
        if len(self.given) != 1 or not self.is_specified or self.findings.problems:
            return self.given
        has_policy = bool(self.study.policy or self.sources[0].policy)
        return split_sites(self.given, self.study, with_emptied=has_policy)

    def _compare_sites(self, tables: dict[str, Table]) -> None:
        """Agree the columns as a study's first trip would, and note each disagreement."""
        if not all(table.n_rows for table in tables.values()):
            tables = {site: table for site, table in tables.items() if table.n_rows}
        if not tables:
            return
        options = self.study.column_options()
        if self.others_are_absent:
            tables = {site: self._with_lacking_columns(site, table) for site, table in tables.items()}
        summaries = {site: summarise(self._without_refused(table), options) for site, table in tables.items()}
        agreement = agree(summaries, options)
        self.findings.notes += agreement.notes
        self._add_warnings(agreement, tables)
        has_columns = any(summary.columns for summary in summaries.values())
        for problem in agreement.problems:
            if self.others_are_absent and problem.code == TOO_FEW_CLASSES:
                self._add_problem_of_all_sites(problem)
            elif has_columns:
                self.findings.problems.append(problem)
        self._check_the_model(agreement)
        if not self.is_specified:
            self.findings.notes.append(Notice.general("No ⟦label⟧ was given, so the classes were not checked."))

    def _with_lacking_columns(self, site: str, table: Table) -> Table:
        """Note the columns that the study leaves to the absent sites, and return a table that stands for theirs."""
        options = self.study.column_options()
        lacking = [name for name in options.may_be_lacking() if table.column(name).missing().all()]
        self.findings.lacking += lacking
        if lacking:
            what = "count as missing" if options.impute is None else "are imputed if enough other sites have them"
            note = f"Site {quoted(site)} has no values of {listed(lacking)}. They {what}."
            self.findings.notes.append(Notice.about([site], note))
        return with_made_up_columns(table, options)

    def _without_refused(self, table: Table) -> Table:
        kept = {name: column for name, column in table.columns.items() if column_key(name) not in self.refused_columns}
        return replace(table, columns=kept)

    def _add_warnings(self, agreement: Agreement, tables: dict[str, Table]) -> None:
        """Add the warnings of a study, and those that only a site's operator gets."""
        doubts = owner_warnings(self.given, tables, self.study.column_options())
        for warning in for_owner(doubts.before(agreement.warnings)):
            # A setting that matches nothing here may be meant for another site, so it gets only a note.
            if warning.code == MATCHED_NO_CELL and self.is_deployed and self.others_are_absent:
                self.findings.notes.append(warning.opened_by("At this site, "))
            else:
                self.findings.warnings.append(warning)
        if agreement.advice and self._has_a_column_for_each_level():
            self.findings.warnings += agreement.advice
        for_the_operator = {}
        for site, table in self.given.items():
            for_the_operator[site] = [finding for finding in table.findings if finding.kind in FOR_THE_OPERATOR]
        self.findings.warnings += for_owner(site_warnings(for_the_operator))

    def _has_a_column_for_each_level(self) -> bool:
        return not self.with_study or analysis_of(self.study).needs().has_a_column_for_each_level

    def _add_problem_of_all_sites(self, problem: Notice) -> None:
        """Add a problem that further sites' rows could cure. It is only a note if those sites are not at hand."""
        if self.others_are_absent:
            self.findings.notes.append(problem.opened_by("If this were the only site: "))
        else:
            self.findings.problems.append(problem)

    def _check_the_model(self, agreement: Agreement) -> None:
        """Check that the label holds classes beyond doubt, and that the formula can be made of the agreed columns."""
        schema = agreement.schema
        if not schema:
            return
        if self.study.label and not self.study.as_repeated_classes():
            try:
                refuse_doubtful_label(schema.outcome.column, class_totals(agreement), self.study.column_options())
            except LabelInDoubt as doubt:
                self._add_problem_of_all_sites(_as_problem(doubt))
        if not self.refused_columns:
            try:
                specified(schema)
            except InputError as problem:
                self.findings.problems.append(_as_problem(problem))

    def _rehearse(self, tables: dict[str, Table]) -> None:
        """Find whether the rules allow this study, and which strategies they allow."""
        findings = self.findings
        rehearsal = Rehearsal(self._sites(tables), tables, others_are_absent=self.others_are_absent)
        if self.scratch is not None:
            rehearsal = rehearsal.remembering_in(self.scratch)
        if self.with_study:
            verdict = rehearsal.verdict(self.study)
            findings.verdict = verdict
            if verdict.answer == "no":
                findings.problems.append(Notice(verdict.why))
            if self.study.epsilon is None:
                findings.near = rehearsal.runs_near(self.study, verdict)
            if isinstance(verdict.refusal, NearEarlierStudy):
                findings.verdict_if_accepted = rehearsal.without_memories().verdict(self.study)
        if self.each_strategy:
            findings.strategies = rehearsal.verdicts_by_strategy(self.study)

    def _sites(self, tables: dict[str, Table]) -> list[Site]:
        """Return the sites that `fit` would simulate. For a site.toml it is the real site, with the table as read."""
        study = self.study
        if tables is not self.given:
            return simulated_sites(tables, self.sources[0].policy or policy_of(study), study.audit)
        by_name = {site.name: site for site in simulated_sites(tables, policy_of(study), study.audit)}
        for source in self.sources:
            if source.site_file is not None:
                real_site = site_from(source.site_file, in_consortium=False)
                secret = _secret_in(source.out or Path())
                by_name[source.name] = replace(real_site, load=by_name[source.name].load, secret=secret)
        return list(by_name.values())

    def _note_what_is_learnt(self, policies: list[Policy]) -> None:
        """Record what the coordinator would learn from this study's replies."""
        if not (self.with_study or self.study.masked) or not self.findings.files:
            return
        masked = self.study.masked or any(policy.min_sites_in_total > 1 for policy in policies)
        masked |= self.study.epsilon is not None  # It masks from two sites up.
        replies = analysis_of(self.study).replies(masked)
        self.findings.learnt = learnt_from(replies, masked)
        self.findings.kinds = kinds_sent(replies, masked)

    def _note_where_formats_go(self) -> None:
        """Tell an operator where to write a setting of the file's format, if a problem recommends one."""
        recommended = {name for problem in self.findings.problems for name in settings_marked_in(problem.text)}
        if self.has_site_files and recommended.intersection(names_in("format")):
            heading = heading_of(self.study.table)
            self.findings.notes.append(
                Notice.general(
                    f'In a site.toml, a setting such as ⟦encoding=E⟧ is a key under {heading}: encoding = "E".'
                )
            )


def _as_problem(error: InputError) -> Notice:
    """Return an error as a check shows it, with the cells that it quotes."""
    return error.as_notice().for_owner()


def _words_on_masking(policy: Policy, out: Path) -> str:
    sentences = []
    if policy.min_sites_in_total > 1:
        sentences.append(f"Sums leave only masked among {policy.min_sites_in_total} sites or more.")
    if policy.on_totals:
        sentences.append("The rules on small numbers are for their total.")
    secret = _secret_in(out)
    if secret:
        sentences.append(f"The fingerprint of its key is {key_fingerprint(SiteKey(secret).public)}.")
    return " ".join(sentences)


def _secret_in(out: Path) -> bytes | None:
    """Return the site's key if it has one. A key that was made here could belong to the wrong account."""
    return keys.secret_in(out) if os.access(out / keys.FILE_NAME, os.R_OK) else None
