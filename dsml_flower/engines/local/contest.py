"""Training and scoring a comparison's entrants, on one split into embedded sites.

An *entrant* is a strategy, which is federated, or a baseline, such as pooled training or a site alone. *Embedded* sites
are threads of this process. A *departure* is a way in which a policy made a strategy's folds unlike the baselines'.
"""

import copy
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib import import_module
from typing import NamedTuple

import numpy as np

from dsml_flower.analyses.compare.baselines import Baseline, BaselineFit, TablesAtHand, costs_of_pooling
from dsml_flower.analyses.compare.boosting import boost
from dsml_flower.analyses.compare.choices import Choices
from dsml_flower.analyses.compare.entrants import Entrant, Lineup
from dsml_flower.analyses.compare.results import Departures, commonest, mean_costs
from dsml_flower.analyses.compare.scoring import ScoredRows
from dsml_flower.analyses.fit.choosing import Chooser, Trial, with_joins_undone_on_failure
from dsml_flower.analyses.validate.external_validation import SiteTable
from dsml_flower.disclosure.policy import UNRESTRICTED, Policy
from dsml_flower.engines.grid.running import StudyLink
from dsml_flower.engines.local.embedded import embedded
from dsml_flower.engines.local.local_sites import simulated_sites
from dsml_flower.methods.base import Candidate
from dsml_flower.models.model import Model
from dsml_flower.protocol.messages import Header
from dsml_flower.report.comparison import Contender, Costs, Failed
from dsml_flower.study.course import as_one_error
from dsml_flower.study.jobs import ALL_ROWS, FitJob, Held
from dsml_flower.study.replies import opening
from dsml_flower.study.session import Session
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.log import log
from dsml_flower.support.text import quoted
from dsml_flower.tables.rows.splitting import Split
from dsml_flower.tables.table import Table

_WARM_UP_SITES = 2
_WARM_UP_ROWS = 60  # At each site.


class _TimedFit(NamedTuple):
    model: Model
    candidate: Candidate
    costs: Costs


@dataclass(frozen=True, kw_only=True)
class Contest:
    """All entrants on one split into sites."""

    study: Study  # Its `metric` is the one that ranks the methods.
    choices: Choices
    tables: Mapping[str, Table]
    test: list[SiteTable]  # Empty if held-back rows are scored.
    policy: Policy  # It binds the strategies, and not the baselines.
    departures: Departures  # The contest adds to them.

    def run(self, fedavg: type[Baseline], rows_by_class: Mapping[str, int]) -> list[Contender | Failed]:
        _require_rows(self.tables, self.study.split())
        study = self.study.without("recode", "site_column")  # The tables have been recoded and split.
        lineup = Lineup(study, self.choices, _at_hand(self.tables, UNRESTRICTED))
        return [self._judge(entrant) for entrant in lineup.entrants(fedavg, rows_by_class)]

    def _judge(self, entrant: Entrant) -> Contender | Failed:
        """Return an entrant's scores over all folds' held-back rows, and the costs of one fit."""
        log.info("Comparing: %s", entrant.name)
        if entrant.is_federated:
            self._warm_up(entrant)
        split = entrant.study.split()
        at_hand = _at_hand(self.tables, self.policy if entrant.is_federated else UNRESTRICTED)
        try:
            with _agreed_sites(entrant, at_hand, split) as (session, link):
                if entrant.is_boosting:
                    return self._judge_boosting(entrant, session, at_hand)
                fits = _choose_and_fit(entrant, session, link)
                self._note_departures(entrant, session)
                scores = self._scored_rows(session, at_hand).of_models([fit.model for fit in fits])
        except (InputError, RunError) as error:
            return Failed(entrant.name, entrant.kind, error.text, isinstance(error, InputError))
        settings = commonest([entrant.reported_settings(fit.candidate, self.choices) for fit in fits])
        return Contender(entrant.name, entrant.kind, [scores], mean_costs([fit.costs for fit in fits]), settings)

    def _judge_boosting(self, entrant: Entrant, session: Session, at_hand: TablesAtHand) -> Contender:
        import_module("sklearn.ensemble")  # Loading it is no part of a fit's time.
        models = []
        costs = []
        for held in _held_for_each_scored_part(session):
            rows_of_sites = list(at_hand.rows(session.sites(held)).values())
            began = time.monotonic()
            models.append(boost(rows_of_sites, entrant.study.seed))
            n_rows = sum(len(rows.y) for rows in rows_of_sites)
            costs.append(costs_of_pooling(n_rows)._replace(seconds=time.monotonic() - began))
        scores = self._scored_rows(session, at_hand).of_boosting(models)
        return Contender(entrant.name, entrant.kind, [scores], mean_costs(costs), {})

    def _warm_up(self, entrant: Entrant) -> None:
        """Train on a few rows, so that loading or compiling code is not in the time of whichever method comes first."""
        samples = {}
        for site, table in list(self.tables.items())[:_WARM_UP_SITES]:
            samples[site] = table.take(np.arange(0, table.n_rows, table.n_rows // _WARM_UP_ROWS + 1))
        method = copy.deepcopy(entrant.method.candidates()[0].method).for_a_quick_rehearsal()
        # A method may fail in any way on so few rows. A real fault will show again in the fit that counts.
        with suppress(Exception), _agreed_sites(entrant, _at_hand(samples, self.policy), Split()) as (session, _):
            session.run([FitJob(method)])

    def _note_departures(self, entrant: Entrant, session: Session) -> None:
        """Record whether the rule on rare values joined the entrant's folds, or gave them a simpler model."""
        split = session.header.split
        if session.header.joins and not split.inner:
            self.departures.joined.add(entrant.name)
        if session.validates_a_simpler_model and split.validated:
            self.departures.simpler.add(entrant.name)

    def _scored_rows(self, session: Session, at_hand: TablesAtHand) -> ScoredRows:
        sites = session.sites()
        rows_by_site = at_hand.rows(sites)
        largest_first = [rows_by_site[site.name] for site in at_hand.sites]
        return ScoredRows(sites.schema, largest_first, list(session.header.split.validated), self.test)


def _require_rows(tables: Mapping[str, Table], split: Split) -> None:
    """Refuse a split in which a fold holds back no row at all, or all rows of a site."""
    for fold in split.folds:
        largest_share = max(np.mean(split.parts(table) == fold) for table in tables.values())
        if largest_share in (0, 1):
            smallest = min(tables, key=lambda site: tables[site].n_rows)
            raise InputError(
                f"Site {quoted(smallest)} has too few rows for this split. Use fewer folds or another share."
            )


def _at_hand(tables: Mapping[str, Table], policy: Policy) -> TablesAtHand:
    """Return sites whose policy binds each fit, and not the scoring."""
    return TablesAtHand([replace(site, lends_held_back=True) for site in simulated_sites(tables, policy)], tables)


@contextmanager
def _agreed_sites(entrant: Entrant, at_hand: TablesAtHand, split: Split) -> Iterator[tuple[Session, StudyLink]]:
    """Start embedded sites, and have them agree the columns for the entrant's method."""
    study = entrant.study
    needs = entrant.method.needs()
    header = Header(options=study.column_options(), split=split)
    with embedded(at_hand.sites) as (grid, names), as_one_error():
        link = StudyLink(grid, study.without("min_sites", "timeout"), names)
        introductions = link.introduce(opening(needs, bool(study.masked) and entrant.is_federated), header)
        yield Session(link, header, introductions, needs, study.chooses and bool(split.folds)), link


def _choose_and_fit(entrant: Entrant, session: Session, link: StudyLink) -> list[_TimedFit]:
    """Choose each fold's settings as `fit` does, and then fit the folds one at a time, so that each is timed."""
    # Besides training, a single fit would agree the columns once, and deliver its model in one further trip.
    n_trips, n_bytes, _ = link.totals()
    bytes_for_one_agreement = n_bytes * (1 / len(session.agreements))  # The first trip described every fold.
    overhead = np.array([n_trips + 1, bytes_for_one_agreement, 0])  # Trips, bytes and disclosed rows.

    def choose() -> tuple[Chooser, dict[Held, int]]:
        chooser = entrant.make_chooser(session, entrant.method, entrant.study)
        return chooser, chooser.best_candidates()

    chooser, best = with_joins_undone_on_failure(session, choose)
    fits = []
    for held in _held_for_each_scored_part(session):
        candidate = chooser.candidates[best[held]]
        job = chooser.fit_job(copy.deepcopy(candidate.method), held)  # A method may keep state while it trains.
        traffic_before = link.totals()
        began = time.monotonic()
        (fitted,) = session.run([job])
        seconds = time.monotonic() - began
        if isinstance(fitted.fit, BaselineFit):
            costs = fitted.fit.costs._replace(seconds=seconds)
        else:
            costs = Costs._make([*(link.totals() - traffic_before + overhead), seconds])
        model = chooser.with_probabilities(Trial(best[held], held), fitted.model)
        fits.append(_TimedFit(model, candidate, costs))
    return fits


def _held_for_each_scored_part(session: Session) -> list[Held]:
    """Return what each scored part's model is trained without. For a test file there is one model, of all rows."""
    scored_parts = session.header.split.validated
    if not scored_parts:
        return [ALL_ROWS]
    held_by_part = {part: Held(fold[:1]) for fold in session.folds for part in fold}
    return [held_by_part[part] for part in scored_parts]
