"""The part of `check` that is about the rules: this study's verdict, and each strategy's.

A *rehearsal* runs a study through the sites' gates to see what they allow, and sends nothing.
A site's *memory* is its record of the patients of earlier studies.
A study is *near* an earlier one if their patients differ by so few that subtracting the results could reveal those.
"""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from dsml_flower.analyses.catalogue import analysis_of
from dsml_flower.disclosure.cohorts import NearEarlierStudy
from dsml_flower.engines.local.rehearsal import Verdict, verdict_of_all, verdict_of_one
from dsml_flower.methods.catalogue import all_strategies, variants
from dsml_flower.protocol.messages import Proposal
from dsml_flower.site.cohorts.guard import near_studies_here, remember_rows
from dsml_flower.site.cohorts.memory import Memory
from dsml_flower.site.site import Rows, Site
from dsml_flower.study.course import first_header
from dsml_flower.study.setting_list import names_in
from dsml_flower.study.settings import FIT, Study
from dsml_flower.support.errors import InputError
from dsml_flower.tables.table import Table


@dataclass(frozen=True)
class Rehearsal:
    """Sites on which a study can be tried, to learn whether their rules allow it."""

    sites: Sequence[Site]
    tables: Mapping[str, Table]  # By site.
    others_are_absent: bool  # One operator's file is not the whole study.
    scratch: Path | None = None  # The folder of a copy of that one site's memory, which is to remember the study.

    def verdict(self, study: Study, *, quickly: bool = False) -> Verdict:
        patients = [self.tables[site.name].patients() for site in self.sites]
        if self.others_are_absent:
            return verdict_of_one(study, self.sites[0], patients[0], quickly=quickly, out=self.scratch)
        return verdict_of_all(study, self.sites, patients, quickly=quickly)

    def runs_near(self, study: Study, verdict: Verdict) -> tuple[str, ...]:
        """Return the earlier runs that the study is near at any site, even if another rule stopped it first."""
        if isinstance(verdict.refusal, NearEarlierStudy):
            return verdict.refusal.earlier
        if verdict.answer == "yes":
            return ()
        header = first_header(analysis_of(study).study, Proposal(table=study.table))
        run = secrets.randbits(63)
        rows_of_sites = [
            Rows(replace(site, out=self.scratch), run, header, self.tables[site.name]) for site in self.sites
        ]
        runs = tuple(earlier.run for rows in rows_of_sites for earlier in near_studies_here(rows))
        if self.scratch is not None and not runs:  # Among the real sites it may pass, and then be remembered.
            remember_rows(rows_of_sites[0])
        return runs

    def remembering_in(self, copy: Memory) -> "Rehearsal":
        """Return the one site with this copy in place of any memory that it has."""
        (site,) = self.sites
        if site.memory is None:
            return self
        return replace(self, sites=[replace(site, memory=copy)], scratch=copy.folder)

    def without_memories(self) -> "Rehearsal":
        """Return the sites as if they had served no earlier study, so that the other rules can be heard."""
        return replace(self, sites=[replace(site, memory=None) for site in self.sites])

    def verdicts_by_strategy(self, study: Study) -> dict[str, Verdict]:
        """Return each strategy's verdict, for the same rows, columns and validation."""
        return {title: self.verdict(other, quickly=True) for title, other in _with_each_strategy(study)}


def _with_each_strategy(study: Study) -> Iterator[tuple[str, Study]]:
    """Yield a title and a study for each strategy that can fit this study's model."""
    if study.analysis != FIT:
        return
    bare = study.without(*names_in("method"))
    for name in all_strategies():
        for title, settings in variants(name):
            with suppress(InputError):
                other = bare.having(strategy=name, **settings)
                yield title, other.resolved(other.make_method())
