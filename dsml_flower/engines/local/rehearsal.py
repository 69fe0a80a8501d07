"""Whether the rules allow a study, found by running it through the real gate. Nothing is logged, kept or sent."""

import secrets
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np

from dsml_flower.analyses.catalogue import analysis_of
from dsml_flower.analyses.validate.analysis import ModelNotSent
from dsml_flower.disclosure.added_rules import RefusalOfOwnRows
from dsml_flower.disclosure.cohorts import NearEarlierStudy
from dsml_flower.disclosure.rule import Refusal
from dsml_flower.engines.grid.running import run_on_grid
from dsml_flower.engines.local.embedded import embedded
from dsml_flower.methods.needs import Needs
from dsml_flower.protocol.messages import Request
from dsml_flower.site.cohorts.memory import Memory
from dsml_flower.site.site import Loaded, Reading, Site
from dsml_flower.site.witness import Witness
from dsml_flower.study.replies import opening
from dsml_flower.study.settings import Study
from dsml_flower.support import cores
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.log import silenced

# The rules on a study's later replies bind only where a site has few patients. With this many, a rehearsal stops early.
MANY_PATIENTS = 5_000
Answer = Literal["yes", "no", "depends"]


@dataclass(frozen=True)
class Verdict:
    answer: Answer  # "depends" is on what the other sites hold
    refusal: Refusal | None = None  # if a rule stops the study
    why: str = ""  # the error with which it would end
    withheld: tuple[str, ...] = ()  # by the sites, as they describe their columns

    @property
    def rule(self) -> str | None:
        return None if self.refusal is None else self.refusal.rule


class _RulesHaveSpoken(RunError):
    """All that remains of the study is arithmetic."""


class _Watch(Witness):
    def __init__(self, needs: Needs, to_the_end: bool, is_large: bool) -> None:
        self.needs, self.to_the_end, self.is_large = needs, to_the_end, is_large
        self.errors: dict[str, Exception] = {}  # by site
        self.answered_types: dict[str, set[str]] = {}  # by site
        self.withheld: list[str] = []
        self.stopped = False
        self._methods_types: set[str] = set()  # of the requests that the method itself has made

    def admitted(self, site: str, request: Request) -> None:
        if self.to_the_end:
            return
        answered = self.answered_types.get(site, set())
        if self.needs.is_slow and answered & self._methods_types:
            raise _RulesHaveSpoken  # an SVM's later trips are costly, and meet no new rule
        if any(issubclass(reply, request.answer) for reply in self.needs.replies):
            self._methods_types.add(request.wire_name)
            # A site's own SVM of many rows can take hours. Once rows are allowed, no rule is left in any case.
            is_costly = request.asks_for_rows or (self.is_large and issubclass(request.answer, self.needs.slow_replies))
            if is_costly or request.wire_name in answered:
                raise _RulesHaveSpoken

    def answered(self, site: str, types: Sequence[str], withheld: Sequence[str]) -> None:
        self.answered_types.setdefault(site, set()).update(types)
        self.withheld += withheld

    def failed(self, site: str, error: Exception) -> None:
        if isinstance(error, _RulesHaveSpoken):
            self.stopped = True
        else:
            self.errors[site] = error


def verdict_of_all(study: Study, sites: Sequence[Site], patients: Sequence[int], *, quickly: bool = False) -> Verdict:
    """With every site at hand. `patients` are each site's."""
    watch, failure = _rehearse(study, [replace(site, out=None) for site in sites], patients, quickly)
    if any(isinstance(error, NearEarlierStudy) for error in watch.errors.values()):
        # A memory that is only read judges by the site's own rows. The total may hide what those do not.
        with TemporaryDirectory() as scratch:
            copies = [_with_copied_memory(site, Path(scratch, str(number))) for number, site in enumerate(sites)]
            watch, failure = _rehearse(study, copies, patients, quickly)
    withheld = tuple(dict.fromkeys(watch.withheld))
    if failure is None:
        return Verdict("yes", withheld=withheld)
    return Verdict("no", _refusal_among([*watch.errors.values(), failure]), failure.text, withheld)


def _with_copied_memory(site: Site, folder: Path) -> Site:
    if site.memory is None:
        return replace(site, out=None)
    folder.mkdir()
    copy = Memory(folder)
    if site.memory.path.exists():
        with replace(site.memory, read_only=True).opened():  # no study can write to it meanwhile
            shutil.copy(site.memory.path, copy.path)
    return replace(site, out=folder, memory=copy)


def verdict_of_one(study: Study, site: Site, patients: int, *, quickly: bool = False) -> Verdict:
    """Among stand-ins for the other sites, which give it no cover."""
    site = replace(site, out=None, policy=replace(site.policy, mask_with=()))
    gives_own_results = opening(analysis_of(study).needs(), study.masked).results_wanted
    is_empty = site.policy.on_totals and not gives_own_results
    stand_ins = [_stand_in(site, number, is_empty) for number in range(1, max(site.policy.min_sites_in_total, 2))]
    watch, failure = _rehearse(study, [site, *stand_ins], [patients], quickly)
    withheld = tuple(dict.fromkeys(watch.withheld))
    if failure is None:
        return Verdict("yes", withheld=withheld)

    error = watch.errors.get(site.name)
    if error is None:  # the coordinator stopped at what all sites hold together
        return Verdict("depends", _refusal_among([failure]), failure.text, withheld)
    # In the first trip, a site has heard nothing of the others.
    is_about_a_total = isinstance(error, Refusal) and not isinstance(error, RefusalOfOwnRows)
    judged_a_total = site.policy.on_totals and is_about_a_total and site.name in watch.answered_types
    why = error.text if isinstance(error, InputError | RunError) else failure.text
    return Verdict("depends" if judged_a_total else "no", _refusal_among([error]), why, withheld)


def _stand_in(site: Site, number: int, is_empty: bool) -> Site:
    """An empty one makes each total the site's own part. Where the site is judged by its own rows, a twin will do."""
    name = f"(another site {number})"

    def load(reading: Reading) -> Loaded:
        table = site.load(reading).table
        return Loaded(table.take(np.empty(0, int)) if is_empty else table, name)

    return Site(name=name, load=load, policy=site.policy)


def _rehearse(
    study: Study, sites: Sequence[Site], patients: Sequence[int], quickly: bool
) -> tuple[_Watch, InputError | RunError | None]:
    """Return what was seen, and the error with which the study would end."""
    analysis = analysis_of(study.without("strict", "min_sites", "expected_sites", "timeout"))
    is_large = sum(patients) >= MANY_PATIENTS
    to_the_end = not (is_large or quickly) if analysis.needs().is_slow else min(patients) < MANY_PATIENTS
    if not to_the_end:
        analysis = analysis.for_a_quick_rehearsal()
    watch = _Watch(analysis.needs(), to_the_end, is_large)
    watched = [
        replace(site, secret=site.secret or secrets.token_bytes(32), simulated=True, witness=watch) for site in sites
    ]
    try:
        with (
            suppress(ModelNotSent),
            silenced(),
            cores.using(study.jobs or cores.available_cores()),
            cores.single_threaded_blas(),
            embedded(watched) as (grid, names),
        ):
            run_on_grid(grid, analysis, names)
    except (InputError, RunError) as failure:
        if watch.errors or not watch.stopped:
            return watch, failure
    return watch, None


def _refusal_among(errors: Sequence[BaseException | None]) -> Refusal | None:
    """The coordinator may have worded a refusal anew, as when it names the fold."""
    for error in errors:
        while error is not None:
            if isinstance(error, Refusal):
                return error
            error = error.__cause__ or error.__context__
    return None
