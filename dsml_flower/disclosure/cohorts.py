"""No study may, with earlier ones, single out a few patients by difference.

`cohort_sets.py` says which sets of rows a study has, and `differences.py` compares them with those that the site
remembers. `readings.py` compares the values that it sums. `stopped_studies.py` says what stays of a study that was
stopped.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from dsml_flower.disclosure.cohort_sets import LARGE_SITES, SLOPES
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Limit, Refusal
from dsml_flower.wording.text import listed, quoted

_MOST_NAMED = 4
_MOST_CHARACTERS = 200


@dataclass(frozen=True, kw_only=True, order=True)
class EarlierStudy:
    time: str  # in UTC
    id: str  # all its sites share it, and report.json has it as `cohort_id`
    run: str
    about: str  # its purpose, or the settings that tell it from others

    def in_words(self) -> str:
        return f"{quoted(self.about, _MOST_CHARACTERS)} of {self.time[:10]} (cohort {self.id})"


class Nearness(NamedTuple):
    """The earlier studies that a study is near, and in what."""

    studies: frozenset[EarlierStudy] = frozenset()
    in_rows: bool = False
    terms: frozenset[str] = frozenset()  # whose levels or classes are near
    columns: frozenset[str] = frozenset()  # whose values are near
    stopped: frozenset[EarlierStudy] = frozenset()  # those of the studies that gave no result
    in_rehearsal: bool = False

    def joined(self, other: "Nearness") -> "Nearness":
        return Nearness(
            self.studies | other.studies,
            self.in_rows or other.in_rows,
            self.terms | other.terms,
            self.columns | other.columns,
        )


class NearEarlierStudy(Refusal):
    """Only an operator's own yes to this very study lifts it."""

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
        named = [study.in_words() for study in sorted(evidence.studies)]
        if len(named) > _MOST_NAMED:
            named[_MOST_NAMED:] = ["others"]
        earlier = f"the earlier {'study' if len(named) == 1 else 'studies'} {' and '.join(named)}"
        why = f"together with {earlier}, it would single out fewer patients than that. {_way_out(evidence)}"
        if evidence.in_rehearsal:
            why += " In a rehearsal, a new ⟦audit⟧ folder starts afresh."
        return NearEarlierStudy(policy.stated(self.setting), why, evidence.studies)

    def require_unless_accepted(self, evidence: Nearness, policy: Policy, accepted_runs: Collection[str]) -> None:
        """`accepted_runs` are the earlier studies that the operator was shown when they said yes to this one."""
        if not all(study.run in accepted_runs for study in evidence.studies):
            self.require(evidence, policy)


def _way_out(nearness: Nearness) -> str:
    if nearness.in_rows and nearness.stopped:
        cohort = max(nearness.stopped).id
        return (
            f"Cohort {cohort} gave no result, but the totals of its columns had been sent. Take exactly its rows with "
            f"⟦cohort={cohort}⟧, or choose rows that differ by more patients (⟦where⟧)."
        )
    if nearness.in_rows:
        return (
            "Take exactly an earlier result's rows with ⟦cohort=DIR⟧, or choose rows that differ by more patients "
            "(⟦where⟧). If a few missing values make the difference, ⟦complete_cases=False⟧ keeps their rows."
        )
    if LARGE_SITES in nearness.terms:
        return (
            "The measures would be without a tiny site's patients, who were in that study. Validate within the study "
            "that fits the model (⟦cv⟧), or score it on other patients."
        )
    if nearness.terms:
        return (
            f"The groups of {listed(sorted(nearness.terms))} are nearly those of before. Leave that out, group the "
            "patients as before, or let the groups differ by more patients. If rows were dropped for missing values, "
            "⟦complete_cases=False⟧ keeps them."
        )
    if SLOPES in nearness.columns:
        return (
            "A pooled linear model and one with an intercept for each site would together show the means of a tiny "
            "site. Keep to the earlier study's choice of ⟦site_intercepts⟧."
        )
    return (
        f"It sums the values of {listed(sorted(nearness.columns))} as before, but for a few. Read them as before "
        "(⟦recode⟧, ⟦missing⟧), or leave that out. If rows were dropped for a few gaps in other columns, "
        "⟦complete_cases=False⟧ keeps them."
    )


NO_NEAR_STUDIES = NoNearStudies()
