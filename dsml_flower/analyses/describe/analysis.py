"""The study that describes the patients."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from dsml_flower.analyses.describe.curves.messages import Episodes, LogRankSums, MeetingCounts, TimeCounts
from dsml_flower.analyses.describe.messages import CellCounts, Inputs, Moments, Outliers, PartlyMeasured
from dsml_flower.analyses.describe.private.messages import NoisyBins, NoisyCounts, NoisyMoments
from dsml_flower.analyses.describe.report.section import TableOne
from dsml_flower.analyses.describe.results import Characteristics
from dsml_flower.analyses.describe.table_one import describe
from dsml_flower.analyses.describe.weighted.messages import OF_THE_CURVES, OF_THE_TABLE
from dsml_flower.analyses.describe.weighted.propensity import (
    describe_under_a_score,
    replies_for_a_score,
    with_defaults_of_a_score,
)
from dsml_flower.methods.needs import Needs
from dsml_flower.protocol.messages import Reply
from dsml_flower.protocol.opening_messages import Opening
from dsml_flower.protocol.private_sites import PrivateSites
from dsml_flower.protocol.quantile_messages import Bins
from dsml_flower.report.contents import Report
from dsml_flower.report.participation import FollowUp
from dsml_flower.study.analysis import Analysis, Outcomes, Warnings, jobs_for_the_first_trip
from dsml_flower.study.follow_up import Followed
from dsml_flower.study.jobs import SitesJob
from dsml_flower.study.preparation import FOR_A_DESCRIPTION, Preparation
from dsml_flower.study.private.allowed import require_private_form
from dsml_flower.study.private.opening import require_stated_columns
from dsml_flower.study.replies import replies_for_agreeing
from dsml_flower.study.session import Session
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import InputError
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import quoted
from dsml_flower.tables.formula.parsing import parse_formulas
from dsml_flower.tables.names import column_key


@dataclass(frozen=True, eq=False)
class Describing(Analysis):
    """Makes Table 1 and, with a time, survival curves."""

    times: list[float]  # Where the curves are given. Without any, round times are chosen.
    is_quick: bool = False  # It is a rehearsal, whose imputations need not converge.

    has_an_outcome = False

    @classmethod
    def of(cls, study: Study) -> Self:
        """Check the settings of a description, and return it without those that only a method reads."""
        if study.epsilon is not None:
            require_private_form(study.without(*study.method_settings))
            require_stated_columns(study.column_options())
        times = study.times_as_numbers()
        _check_weights(study)
        if study.impute is not None and study.propensity is None:
            raise InputError(
                "Table 1 shows the observed values and counts the missing ones, so a description takes ⟦impute⟧ only "
                "with ⟦propensity⟧, whose score needs them all."
            )
        if study.propensity is not None:
            study = with_defaults_of_a_score(study)
        if study.time is not None and study.label is None:
            raise InputError("⟦time⟧ needs ⟦label⟧, the column that says whether the event happened.")
        if times and study.time is None:
            raise InputError("⟦times⟧ are those of the survival curves, which need ⟦time⟧.")
        return cls(study.without(*study.method_settings), times)

    def for_a_quick_rehearsal(self) -> Self:
        return self if self.study.impute is None else replace(self.having(impute=2), is_quick=True)

    def needs(self) -> Needs:
        if self.study.epsilon is not None:
            return Needs(replies=(NoisyCounts, NoisyBins, NoisyMoments))
        replies: list[type[Reply]] = [Bins, CellCounts, Moments, Outliers, Inputs, PartlyMeasured, TimeCounts]
        if self.study.time is not None:
            replies += [Episodes, MeetingCounts, LogRankSums]
        if self.study.weights is not None or self.study.propensity is not None:
            replies += OF_THE_TABLE
            replies += OF_THE_CURVES if self.study.time is not None else ()
        if self.study.propensity is not None:
            replies += replies_for_a_score(self.study)
        return Needs(replies=tuple(dict.fromkeys(replies)))

    def replies(self, masked: bool) -> list[type[Reply]]:
        if self.study.epsilon is not None:
            return [Opening, *self.needs().replies]
        return [*replies_for_agreeing(self.study, masked), *self.needs().replies]

    def preparation(self) -> Preparation:
        return FOR_A_DESCRIPTION

    def usual_purpose(self) -> str:
        return "A description of the patients"

    def run(self, session: Session, warnings: Warnings) -> Outcomes:
        describing = SitesJob(partial(describe, times=self.times))
        if self.study.propensity is not None:
            describing = SitesJob(partial(describe_under_a_score, times=self.times, is_quick=self.is_quick))
        *_, findings = session.run([*jobs_for_the_first_trip(session, warnings), describing])
        return Outcomes(findings, warnings.notices)

    def run_privately(self, sites: PrivateSites) -> Outcomes:
        from dsml_flower.analyses.describe.private.describing import describe_privately  # SciPy is slow to import.

        return Outcomes(describe_privately(sites), [])

    def followed(self, report: Report, session: Session) -> Followed:
        """Return the counts of the curves, which lack any row without a time or a status."""
        table_one = report.section(TableOne)
        assert table_one is not None
        return Followed(table_one.overall_count("followed"), table_one.overall_count("events"))

    def warnings_on_censoring(self, follow_up: FollowUp) -> list[Notice]:
        if not follow_up.may_censor_other_events:
            return []
        return [
            Notice.general(
                f"If a value of {quoted(follow_up.status)} that counts as censored is another event, such as death, "
                "then one minus the survival overstates the risk. List it in ⟦competing⟧ for the cumulative "
                "incidence, or in ⟦positive⟧ for the time to whichever event comes first."
            )
        ]

    def results(self, report: Report, outcomes: Outcomes) -> Characteristics:
        return Characteristics(report)


def _check_weights(study: Study) -> None:
    """Refuse a column of weights that has another part in the description, since it gets no line of its own."""
    if study.weights is None:
        return
    for setting in ("by", "label", "time", "entry"):
        if column_key(getattr(study, setting) or "") == column_key(study.weights):
            raise InputError(f"{quoted(study.weights)} cannot be both the ⟦weights⟧ and the ⟦{setting}⟧.")
    if column_key(study.weights) in map(
        column_key, parse_formulas(study.formula, site_column=study.site_column).columns()
    ):
        raise InputError(
            f"{quoted(study.weights)} is the ⟦weights⟧, so it cannot be described. Take it out of ⟦formula⟧."
        )
