"""Whether the rules allow a study, found by running it through the real gate. Nothing is logged, kept or sent.

A policy `on_totals` applies its rules on small numbers to the masked total, and any other to the site's own rows.
A site's *memory* is its record of the patients of earlier studies.
A study is *near* an earlier one if their patients differ by so few that subtracting the results could reveal those.
"""

import secrets
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np

from dsml_flower.analyses.catalogue import analysis_of
from dsml_flower.analyses.validate.analysis import ModelNotSent
from dsml_flower.disclosure.added_rules import RefusalOfOwnRows
from dsml_flower.disclosure.cohorts import NearEarlierStudy
from dsml_flower.disclosure.policy import UNRESTRICTED
from dsml_flower.disclosure.rule import Refusal
from dsml_flower.engines.grid.running import run_on_grid
from dsml_flower.engines.local.embedded import embedded
from dsml_flower.methods.needs import Needs
from dsml_flower.methods.regression.mixed.descent import NotIdentified
from dsml_flower.methods.regression.random_effects.census import FEWEST_GROUPS
from dsml_flower.protocol.messages import Request
from dsml_flower.protocol.study_messages import Describe
from dsml_flower.site.cohorts.memory import Memory
from dsml_flower.site.site import Loaded, Reading, Site
from dsml_flower.site.witness import Witness
from dsml_flower.study.cohorts import Company
from dsml_flower.study.replies import opening
from dsml_flower.study.settings import Study
from dsml_flower.support import cores
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.log import silenced
from dsml_flower.tables.lacking import with_made_up_columns

# The rules on a study's later replies bind only where a site has few patients. With this many, a rehearsal stops early.
MANY_PATIENTS = 5_000
Answer = Literal["yes", "no", "depends"]


@dataclass(frozen=True)
class Verdict:
    """Whether the rules allow a study."""

    answer: Answer  # "depends" means that it depends on what the other sites hold.
    refusal: Refusal | None = None  # It is set if a rule stops the study.
    why: str = ""  # The error with which the study would end.
    withheld: tuple[str, ...] = ()  # What the sites would keep back as they describe their columns.

    @property
    def rule(self) -> str | None:
        return None if self.refusal is None else self.refusal.rule


class _RulesHaveSpoken(RunError):
    """All that remains of the study is arithmetic."""


class _Watch(Witness):
    """Sees what each site's gate does and, unless it runs `to_the_end`, stops the study once no rule is left."""

    def __init__(self, needs: Needs, to_the_end: bool, is_large: bool) -> None:
        self.needs = needs
        self.to_the_end = to_the_end
        self.is_large = is_large
        self.errors: dict[str, Exception] = {}  # By site.
        self.answered_types: dict[str, set[str]] = {}  # The names of the requests that each site has answered.
        self.withheld: list[str] = []
        self.stopped = False
        self._training_types: set[str] = set()  # The names of the requests that the method itself has made.

    def admitted(self, site: str, request: Request) -> None:
        """Stop before a site does work that can meet no new rule."""
        if isinstance(request, Describe):  # The study may be beginning again, without what was refused.
            self.errors.pop(site, None)
            self.answered_types.pop(site, None)
        if self.to_the_end:
            return
        answered = self.answered_types.get(site, set())
        if self.needs.is_slow and answered & self._training_types:
            raise _RulesHaveSpoken  # An SVM's later trips are costly, and meet no new rule.
        is_for_training = any(issubclass(reply, request.answer) for reply in self.needs.replies)
        if not is_for_training:
            return
        self._training_types.add(request.wire_name)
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
    """Rehearse a study with every site at hand. `patients` has the number of each site's patients."""
    watch, failure = _rehearse(study, [replace(site, out=None) for site in sites], patients, quickly)
    if any(isinstance(error, NearEarlierStudy) for error in watch.errors.values()):
        # A memory that is only read judges by the site's own rows. The total may hide what those do not.
        with TemporaryDirectory() as scratch:
            with_copies = [_with_copied_memory(site, Path(scratch, str(number))) for number, site in enumerate(sites)]
            watch, failure = _rehearse(study, with_copies, patients, quickly)
    withheld = tuple(dict.fromkeys(watch.withheld))
    if failure is None:
        return Verdict("yes", withheld=withheld)
    return Verdict("no", _refusal_among([*watch.errors.values(), failure]), failure.text, withheld)


def _with_copied_memory(site: Site, folder: Path) -> Site:
    """Return the site with a copy of its memory in `folder`, to which a rehearsal may write."""
    if site.memory is None:
        return replace(site, out=None)
    folder.mkdir()
    return replace(site, out=folder, memory=copy_memory(site.memory, folder))


def copy_memory(memory: Memory, folder: Path) -> Memory:
    copy = Memory(folder)
    if memory.path.exists():
        with replace(memory, read_only=True).opened():  # No study can write to it meanwhile.
            shutil.copy(memory.path, copy.path)
    return copy


def verdict_of_one(
    study: Study, site: Site, patients: int, *, quickly: bool = False, out: Path | None = None
) -> Verdict:
    """Rehearse a study at one site, among stand-ins for the others, whose rows cannot help it to meet a rule.

    With a folder `out` to write to, the site adds the study to its memory, which must then be a copy.
    """
    load = partial(_with_lacking_columns_made_up, site)
    site = replace(site, out=out, load=load, policy=replace(site.policy, mask_with=()))
    gives_own_results = opening(analysis_of(study).needs(), study.masked).results_wanted
    # Only the total is judged, so stand-ins with rows would make the site seem larger than it is.
    is_empty = site.policy.on_totals and not gives_own_results
    has_random_terms = bool(study.column_options().formulas().all_random())
    n_sites = max(site.policy.min_sites_in_total, FEWEST_GROUPS if has_random_terms else 2)
    stand_ins = [_stand_in(site, number, is_empty) for number in range(1, n_sites)]
    watch, failure = _rehearse(study, [site, *stand_ins], [patients], quickly)
    withheld = tuple(dict.fromkeys(watch.withheld))
    if failure is None:
        return Verdict("yes", withheld=withheld)
    if isinstance(failure.__cause__, NotIdentified) and study.column_options().formulas().has_random_sites:
        return Verdict("yes", withheld=withheld)  # The rules have spoken, and one site cannot show how sites vary.

    error = watch.errors.get(site.name)
    if error is None:  # The coordinator stopped at what all sites hold together.
        return Verdict("depends", _refusal_among([failure]), failure.text, withheld)
    # In the first trip, a site has heard nothing of the others.
    is_about_a_total = isinstance(error, Refusal) and not isinstance(error, RefusalOfOwnRows)
    judged_a_total = site.policy.on_totals and is_about_a_total and site.name in watch.answered_types
    why = error.text if isinstance(error, InputError | RunError) else failure.text
    return Verdict("depends" if judged_a_total else "no", _refusal_among([error]), why, withheld)


def _with_lacking_columns_made_up(site: Site, reading: Reading) -> Loaded:
    """Load the site's table with values in each column that the absent sites are to impute."""
    loaded = site.load(reading)
    return loaded._replace(table=with_made_up_columns(loaded.table, reading.options))


def failure_at(
    study: Study, sites: Sequence[Site], patients: Sequence[int], company: Company
) -> InputError | RunError | None:
    """Return the error with which a study would end, at sites whose folders are scratch copies that it may write to."""
    if all(site.policy is UNRESTRICTED for site in sites):  # No later reply can break a rule, so it may stop early.
        patients = [MANY_PATIENTS]
    return _rehearse(study, sites, patients, quickly=True, company=company)[1]


def _stand_in(site: Site, number: int, is_empty: bool) -> Site:
    """Return a site that stands for another one.

    An empty one makes each total the real site's own part. Where that is judged by its own rows, a twin will do.
    """
    name = f"(another site {number})"

    def load(reading: Reading) -> Loaded:
        table = site.load(reading).table
        return Loaded(table.take(np.empty(0, int)) if is_empty else table, name)

    return Site(name=name, load=load, policy=site.policy, is_a_stand_in=True)


def _rehearse(
    study: Study, sites: Sequence[Site], patients: Sequence[int], quickly: bool, company: Company | None = None
) -> tuple[_Watch, InputError | RunError | None]:
    """Return what was seen, and the error with which the study would end.

    A small study runs to its end, since a later reply may yet break a rule. A large one stops early, and so does one
    with a slow method if the answer is wanted `quickly`.
    """
    analysis = analysis_of(study.without("strict", "min_sites", "expected_sites", "timeout"))
    is_large = sum(patients) >= MANY_PATIENTS
    if analysis.needs().is_slow:
        to_the_end = not (is_large or quickly)
    else:
        to_the_end = min(patients) < MANY_PATIENTS
    if not to_the_end or study.impute is not None:  # Further chains and sweeps only repeat the first ones' requests.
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
            run_on_grid(grid, replace(analysis, company=company), names)
    except (InputError, RunError) as failure:
        if watch.errors or not watch.stopped:
            return watch, failure
    return watch, None


def _refusal_among(errors: Sequence[BaseException | None]) -> Refusal | None:
    """Return the first refusal among the errors or their causes, since the coordinator may have reworded one."""
    for error in errors:
        while error is not None:
            if isinstance(error, Refusal):
                return error
            error = error.__cause__ or error.__context__
    return None
