"""The part of `check` that is about the rules: this study's verdict, and each strategy's."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from dsml_flower.methods.catalogue import STRATEGIES, variants
from dsml_flower.simulation.rehearsal import Verdict, verdict_of_all, verdict_of_one
from dsml_flower.site.site import Site
from dsml_flower.study.settings import Study, names_in
from dsml_flower.wording.errors import InputError


@dataclass(frozen=True)
class Rehearsal:
    sites: Sequence[Site]
    patients: Sequence[int]  # at each site
    others_are_absent: bool  # one operator's file is not the whole study

    def verdict(self, study: Study, *, quickly: bool = False) -> Verdict:
        if self.others_are_absent:
            return verdict_of_one(study, self.sites[0], self.patients[0], quickly=quickly)
        return verdict_of_all(study, self.sites, self.patients, quickly=quickly)

    def verdicts_by_strategy(self, study: Study) -> dict[str, Verdict]:
        """For the same rows, columns and validation."""
        return {title: self.verdict(other, quickly=True) for title, other in _with_each_strategy(study)}


def _with_each_strategy(study: Study) -> Iterator[tuple[str, Study]]:
    """Those that can fit its model."""
    if study.describing or study.evaluating:
        return
    bare = study.without(*names_in("method"))
    for name in STRATEGIES:
        for title, settings in variants(name):
            with suppress(InputError):
                other = bare.having(strategy=name, **settings)
                yield title, other.resolved(other.make_strategy())
