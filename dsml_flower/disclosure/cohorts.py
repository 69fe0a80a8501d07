"""No study may, with earlier ones, single out a few patients by difference.

`cohort_sets.py` says which sets of rows a study has, and `differences.py` compares them with those that the site
remembers. `readings.py` compares the values that it sums. `stopped_studies.py` says what stays of a study that was
stopped.

A study that would is *near* those earlier ones. This file holds that verdict and words the refusal. In a message,
`⟦name⟧` marks a setting.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from dsml_flower.disclosure.cohort_sets import LARGE_SITES, PARTS, SLOPES
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Limit, Refusal
from dsml_flower.support.text import listed, quoted

_MAX_NAMED = 4  # earlier studies in one refusal
_MAX_CHARACTERS = 200  # of each one's description
_WAYS_OUT_OF_A_PLAN = (
    "leave it out of the plan",
    "if neither has run yet, leave those few out of the whole plan (list the columns that have few gaps in ⟦required⟧, "
    "at its top)",
    "give both the same rows from the start (⟦where⟧ only at the top, and ⟦impute⟧ in all or in none)",
)
_FOR_A_NEW_COLUMN = "if an edit has brought in a column with a few gaps, impute them in that model (⟦impute=20⟧)"


@dataclass(frozen=True, kw_only=True, order=True)
class EarlierStudy:
    time: str  # in UTC
    id: str  # all its sites share it, and report.json has it as `cohort_id`
    run: str
    about: str  # its purpose, or the settings that tell it from others

    def in_words(self) -> str:
        return f"{quoted(self.about, _MAX_CHARACTERS)} of {self.time[:10]} (cohort {self.id})"


class Asked(NamedTuple):
    """The settings of a study that bear on the advice it is given."""

    has_cohort: bool = False
    drops_gaps: bool = True
    unadjusted: bool = False
    in_plan: bool = False
    in_rehearsal: bool = False  # it is a simulation under a policy, with the sites' memories in an audit folder


class Nearness(NamedTuple):
    """The earlier studies that a study is near, and in what."""

    studies: frozenset[EarlierStudy] = frozenset()
    in_rows: bool = False  # the study's rows themselves are near
    terms: frozenset[str] = frozenset()  # whose levels or classes are near
    columns: frozenset[str] = frozenset()  # whose values are near
    # The rest is only for the words of the refusal.
    named: frozenset[EarlierStudy] = frozenset()  # `studies`, but a stopped one yields to a result of the same rows
    stopped: frozenset[EarlierStudy] = frozenset()  # those of the named ones that gave no result
    asked: Asked = Asked()

    def joined(self, other: "Nearness") -> "Nearness":
        """Return the union of two findings, without the fields that only word the refusal."""
        return Nearness(
            self.studies | other.studies,
            self.in_rows or other.in_rows,
            self.terms | other.terms,
            self.columns | other.columns,
        )


class NearEarlierStudy(Refusal):
    """The refusal of a study that is near earlier ones. Only an operator's own yes to this very study lifts it."""

    def __init__(self, rule: str, why: str, studies: Iterable[EarlierStudy]) -> None:
        super().__init__(rule, why)
        self.studies = tuple(sorted(studies))
        self.earlier = tuple(dict.fromkeys(study.run for study in self.studies))


class NoNearStudies(Limit[Nearness]):
    setting = "min-group-rows"
    promise = "No sum or difference of studies singles out fewer patients than this, unless the operator allows it."

    def judge(self, evidence: Nearness, policy: Policy) -> Refusal | None:
        if not evidence.studies:
            return None
        named = [study.in_words() for study in sorted(evidence.named or evidence.studies)]
        if len(named) > _MAX_NAMED:
            named[_MAX_NAMED:] = ["others"]
        earlier = f"the earlier {'study' if len(named) == 1 else 'studies'} {' and '.join(named)}"
        why = f"together with {earlier}, it would single out fewer patients than that. {_way_out(evidence)}"
        if evidence.asked.in_rehearsal and evidence.asked.in_plan:
            why += " If that study is of an earlier rehearsal, a new ⟦audit⟧ folder starts afresh."
        elif evidence.asked.in_rehearsal:
            why += (
                " In a rehearsal, a new ⟦audit⟧ folder starts afresh: fit the fullest model first, and give it to the "
                "other studies as their ⟦cohort⟧."
            )
        return NearEarlierStudy(policy.stated(self.setting), why, evidence.studies)

    def require_unless_accepted(self, evidence: Nearness, policy: Policy, accepted_runs: Collection[str]) -> None:
        """Refuse, unless the operator was shown all these earlier runs when they said yes to this study."""
        if not all(study.run in accepted_runs for study in evidence.studies):
            self.require(evidence, policy)


def _way_out(nearness: Nearness) -> str:
    """Return what the study is near in, and how to go on. It advises no setting that the study has already."""
    asked = nearness.asked
    keep_gaps = ["keep the rows with gaps (⟦impute=20⟧, ⟦complete_cases=False⟧)"] if asked.drops_gaps else []
    take_cohort = [] if asked.has_cohort else ["take exactly an earlier result's rows (⟦cohort=DIR⟧)"]
    if nearness.in_rows and asked.in_plan:
        return _advice("Its patients differ from theirs by only a few.", [*_WAYS_OUT_OF_A_PLAN, _FOR_A_NEW_COLUMN])
    if nearness.in_rows:
        cause = "Its patients differ from theirs by only a few."
        if nearness.stopped and not asked.has_cohort:
            cohort = max(nearness.stopped).id
            cause += f" Cohort {cohort} gave no result, but the totals of its columns had been sent."
            take_cohort = [f"take exactly that one's rows (⟦cohort={cohort}⟧)"]
        return _advice(cause, [*take_cohort, *keep_gaps, "choose rows that differ by more patients (⟦where⟧)"])
    if LARGE_SITES in nearness.terms:
        return _advice(
            "The measures would be without a tiny site's patients, who were in that study.",
            ["validate within the study that fits the model (⟦cv⟧)", "score it on other patients"],
        )
    if nearness.terms:
        crude = ["go without ⟦unadjusted⟧"] if asked.unadjusted else []
        cause = f"One group of {listed(sorted(nearness.terms))} has the same patients as before, but for a few."
        if asked.in_plan:
            return _advice(cause, [*crude, *_WAYS_OUT_OF_A_PLAN])
        return _advice(
            cause,
            [
                *take_cohort,
                *keep_gaps,
                *crude,
                "choose rows so that each group differs by none or by more (⟦where⟧)",
                "do without that column",
            ],
        )
    if SLOPES in nearness.columns:
        return _advice(
            "A pooled linear model and one with an intercept for each site would show the means of a tiny site.",
            ["keep to the earlier study's choice of ⟦site_intercepts⟧"],
        )
    parts = nearness.columns.intersection(PARTS.values())
    columns = nearness.columns - parts
    named = listed(sorted(columns)) if columns else " and ".join(sorted(parts))
    cause = f"It has the same values of {named} as before, in all or in a group, but for a few."
    if asked.in_plan:
        cause += " Those few may have a gap in another column, for which only one of the analyses leaves them out."
        return _advice(cause, [*_WAYS_OUT_OF_A_PLAN, "move a ⟦recode⟧ or ⟦missing⟧ of its own to the top"])
    return _advice(
        cause, ["read them as before (⟦recode⟧, ⟦missing⟧)", *take_cohort, *keep_gaps, "do without that column"]
    )


def _advice(cause: str, ways: list[str]) -> str:
    """Return the cause, followed by the ways to go on as one sentence."""
    if len(ways) == 1:
        return f"{cause} To go on, {ways[0]}."
    return f"{cause} What may help: {'; '.join(ways[:-1])}; or {ways[-1]}."


NO_NEAR_STUDIES = NoNearStudies()
