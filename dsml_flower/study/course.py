"""The course of a study, the same for every analysis and on every engine."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace

from dsml_flower.protocol.messages import Header, Proposal, Reply
from dsml_flower.protocol.roster import SitesFailed
from dsml_flower.protocol.stop_messages import Stop, StopAtMeasurement
from dsml_flower.protocol.study_messages import Introduction
from dsml_flower.study.analysis import Analysis, Outcomes, Warnings
from dsml_flower.study.cohorts import Company, new_cohort_id
from dsml_flower.study.earlier_result import chooses_a_subgroup, require_same_rows, require_same_sites
from dsml_flower.study.idle_sites import warnings_about_idle_sites
from dsml_flower.study.link import Link
from dsml_flower.study.participants import is_masked
from dsml_flower.study.private.course import private_header, run_privately
from dsml_flower.study.replies import opening
from dsml_flower.study.reporting import build_report
from dsml_flower.study.results import Results
from dsml_flower.study.session import Session
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import InputError, LabelIsMeasurement, RunError

_NO_SECOND_TOTAL = (
    "\nA masked study cannot go on without a site that has taken part, whatever ⟦min_sites⟧ says: the difference "
    "of two totals would be that site's own sum."
)


def run_analysis(analysis: Analysis, link: Link, proposal: Proposal | None, began: float) -> Results:
    """Run a study from its first trip to its report. Only a study at real sites has a `proposal`."""
    study = analysis.study
    stated = proposal or Proposal(purpose=study.purpose or "", table=study.table)
    if study.epsilon is not None:
        header = first_header(study, stated)
        with as_one_error(), nullcontext() if proposal is None else _closed_on_failure(link, header):
            return run_privately(analysis, link, header)
    attempt = _Attempt(analysis, link, stated, analysis.company or Company(new_cohort_id(), running=()))
    closing = nullcontext() if proposal is None else _closed_on_failure(link, attempt.header)

    with as_one_error(), closing:
        # 1. The sites describe their tables, 2. they agree the columns, and 3. the analysis does its work.
        attempt, session, outcomes = _first_that_runs(attempt)
        analysis = attempt.analysis
        # 4. The sites get what they are to keep.
        outcomes = analysis.deliver(session, outcomes)

    report = build_report(analysis, session, outcomes, time.monotonic() - began)
    if any(introduction.memory for introduction in session.active.values()):
        report.cohort_id = attempt.company.cohort_id
    return analysis.results(report, outcomes)


def first_header(study: Study, proposal: Proposal) -> Header:
    """Return the header of the first trip, before any columns are agreed."""
    if study.epsilon is not None:
        return private_header(study, proposal)
    return Header(options=study.column_options(), split=study.split(), proposal=proposal)


@dataclass
class _Attempt:
    """An analysis from its first trip until it has done its work. Only `auto` may need more than one."""

    analysis: Analysis
    link: Link
    proposal: Proposal
    company: Company
    heard: dict[type[Reply], None] = field(default_factory=dict)  # The types of reply so far, in earlier attempts too.
    # How far it has come.
    has_met_the_sites: bool = False
    is_masked: bool = False
    is_in_training: bool = False

    @property
    def header(self) -> Header:
        return replace(
            first_header(self.analysis.study, self.proposal),
            cohort_id=self.company.cohort_id,
            in_plan=self.company.name,
            unadjusted=self.analysis.needs().fits_each_term_alone,
        )

    def run(self) -> tuple[Session, Outcomes]:
        """Start afresh whenever a site is lost, so that no sum mixes different sets of sites."""
        introductions = self.link.introduce(opening(self.analysis.needs(), self.analysis.study.masked), self.header)
        self.analysis.require_suited_sites(introductions)
        self.has_met_the_sites = True
        self.is_masked = is_masked(introductions)
        header = replace(self.header, beside=self.company.beside())
        while True:
            try:
                return self._agree_and_run(header, introductions)
            except SitesFailed as failure:
                if self.is_masked or (failure.is_refusal and header.split.may_be_given_up):
                    raise
                self.link.roster.lose(failure)  # This raises if too few sites remain.

    def _agree_and_run(self, header: Header, introductions: Mapping[str, Introduction]) -> tuple[Session, Outcomes]:
        """Agree the columns at the sites that are still there, collect the warnings on them, and run the analysis."""
        analysis = self.analysis
        study = analysis.study
        require_same_sites(study, [site for site in introductions if site not in self.link.roster.absent])
        session = Session(self.link, header, introductions, analysis.needs(), study.chooses, analysis.preparation())
        session.heard.update(self.heard)  # The report must name all that has left the sites.
        self.heard = session.heard
        require_same_rows(study, session.sites().rows, is_subgroup=chooses_a_subgroup(study))

        warnings = Warnings(study)
        warnings.add_about_the_data(analysis.warnings_about_the_data(session))
        warnings.add(warnings_about_idle_sites(session.idle))
        if analysis.needs().has_a_column_for_each_level:
            warnings.add(session.agreements[None].advice)
        warnings.add(session.warnings)
        self.is_in_training = True
        return session, analysis.run(session, warnings)


def _first_that_runs(attempt: _Attempt) -> tuple[_Attempt, Session, Outcomes]:
    """Run the attempt, or else the plainer analysis to which its own gives way."""
    while True:
        try:
            return attempt, *attempt.run()
        except (InputError, RunError) as error:
            has_reached_the_sites = attempt.has_met_the_sites or isinstance(error, SitesFailed)
            plainer = attempt.analysis.plainer(error, attempt.is_in_training) if has_reached_the_sites else None
            if plainer is None:
                if isinstance(error, SitesFailed) and attempt.is_masked:
                    raise _one_error(error, _NO_SECOND_TOTAL if attempt.analysis.study.min_sites else "") from None
                raise
        attempt = _Attempt(plainer, attempt.link, attempt.proposal, attempt.company.begun_again(), attempt.heard)


@contextmanager
def as_one_error() -> Iterator[None]:
    """Turn the failure of sites into one of the two errors that a caller knows."""
    try:
        yield
    except SitesFailed as failure:
        raise _one_error(failure) from None


def _one_error(failure: SitesFailed, remark: str = "") -> InputError | RunError:
    error_class = InputError if failure.bad_input else RunError
    return error_class(failure.text + remark)


@contextmanager
def _closed_on_failure(link: Link, header: Header) -> Iterator[None]:
    """Tell the sites that the study has failed.

    A plain Flower client keeps its table on disk, and has no process that would notice the end of the run. And no
    site's audit log could otherwise tell a study that was stopped from one that was killed.
    """
    try:
        yield
    except (InputError, RunError) as failure:
        lost_sites = getattr(failure, "causes", None) or getattr(failure.__context__, "causes", {})
        stop = StopAtMeasurement() if isinstance(failure, LabelIsMeasurement) else Stop()
        link.notify(stop, header, but_for=lost_sites)
        raise
