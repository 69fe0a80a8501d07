"""The sites of one study, from their first replies to the agreed columns, and the jobs that then run on them.

An *agreement* is the result of merging the sites' accounts of their columns, and there is one for each fit. A line of
the model, such as a level, is *thin* if a held-back part has too few patients behind it. Folds are then *joined*, two
into one. A masked study's *turns* are the sites that ⟦cv=sites⟧ may leave out.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from dsml_flower.disclosure.rough_summary import NO_FEW_GAPS
from dsml_flower.disclosure.sizes import Census
from dsml_flower.methods.needs import Needs
from dsml_flower.protocol.messages import Header, Reply
from dsml_flower.protocol.shared_trips import Exchange, run_together
from dsml_flower.protocol.sites import Federation
from dsml_flower.protocol.study_messages import Introduction
from dsml_flower.study.agreeing import ColumnAgreement
from dsml_flower.study.folds import find_thin_lines, settle_folds
from dsml_flower.study.jobs import ALL_ROWS, FitJob, Held, Job, SharedJob, SitesJob, in_fold
from dsml_flower.study.knots import knots_of
from dsml_flower.study.link import Link
from dsml_flower.study.participants import enrol
from dsml_flower.study.pooling import count_terms
from dsml_flower.study.preparation import FOR_A_FIT, Preparation
from dsml_flower.study.rare_lines import Thin, notes_on_folds, notes_on_merging, simplifications
from dsml_flower.study.score_requests import Models
from dsml_flower.study.state import HeldKey, StudyState, held_of
from dsml_flower.study.turns import sites_in_turn
from dsml_flower.study.weights import scaling_needs_weights, with_weighted_moments
from dsml_flower.support.notices import Notice
from dsml_flower.tables.formula.specification import specified, splines_of
from dsml_flower.tables.observed import scaled_by_observed_values, with_filling_noted, with_gaps_noted
from dsml_flower.tables.rows.splitting import Folds
from dsml_flower.tables.schema import Schema


class Session:
    """The sites that answered the first trip, made ready for an analysis's jobs.

    A study that `chooses` settings from held-back scores has folds within its folds.
    """

    def __init__(
        self,
        link: Link,
        header: Header,
        first: Mapping[str, Introduction],
        needs: Needs,
        chooses: bool = False,
        preparation: Preparation = FOR_A_FIT,
    ) -> None:
        self._needs = needs
        self._chooses = chooses
        self._thin = Thin()
        self._as_specified: dict[HeldKey, Schema] = {}  # before any fold's model is simplified
        self._leverage_is_judged = False

        # 1. Find who takes part.
        introductions = {site: first[site] for site in link.roster.nodes}
        participants, header = enrol(link, header, introductions, needs)
        heard: dict[type[Reply], None] = dict.fromkeys(type(reply) for reply in introductions.values())
        self._state = StudyState(link, header, participants, heard)
        # 2. Agree the columns, after a census if the rules are for the total.
        ColumnAgreement(self._state, needs, preparation, chooses).run()
        if preparation.builds_terms:
            # 3. Give the model its terms, and 4. settle the folds.
            self._build_terms(preparation)
            self._settle_folds(preparation)

        self.link = link
        self.heard = heard
        self.masked = participants.masked
        self.policy = participants.policy
        self.active = participants.active
        self.idle = participants.idle
        self.summaries = participants.summaries
        self.warnings = participants.warnings
        self.agreements = self._state.agreements
        self.counted = self._state.counted
        self.pool = self._state.pool
        self.turns = self._state.turns

    def _build_terms(self, preparation: Preparation) -> None:
        """Give each agreement's columns the formula's terms, with their scaling and their knots."""
        state = self._state
        if state.leverage is not None:
            state.leverage.note_scaling(state.agreements[None].settled())
        if preparation.fits_a_model and scaling_needs_weights(self._needs, self.header.options):
            schemas = self.run([SitesJob(with_weighted_moments, held_of(key)) for key in state.agreements])
            for agreement, schema in zip(state.agreements.values(), schemas, strict=True):
                agreement.schema = schema
        for agreement in state.agreements.values():
            agreement.schema = scaled_by_observed_values(agreement.settled(), agreement.observed)
        sites = self.sites()
        knots = knots_of(sites, splines_of(sites.schema))  # They are those of all rows, and use no outcome.
        for key, agreement in state.agreements.items():
            schema = in_fold(key, partial(specified, agreement.settled(), knots))
            state.schemas[key] = with_filling_noted(schema, agreement) if preparation.fits_a_model else schema
        if preparation.fits_a_model:  # A fold's gaps, beside those of all rows, could tell of a few held-back patients.
            min_gaps = NO_FEW_GAPS.rows_to_note(state.participants.policy, self._censuses())
            state.schemas[None] = with_gaps_noted(
                state.schemas[None], state.agreements[None].observed, sites.rows, min_gaps
            )

        if preparation.fits_a_model and state.pool is not None and self.header.options.formula:
            counting = partial(count_terms, needs=self._needs, pool=state.pool)
            if state.leverage is None:
                counting(self.sites())
            else:
                state.leverage.beside_the_terms(self.sites(), counting)

    def _censuses(self) -> list[Census]:
        """Return the rows and patients of a masked study: of all sites together, or else of each."""
        if self.header.census is not None:
            return [self.header.census]
        return [offer.census for offer in self._state.participants.offers.values() if offer.census is not None]

    def _settle_folds(self, preparation: Preparation) -> None:
        """Join the folds that would hold back too few patients, and find the sites that may be left out in turn."""
        state = self._state
        if preparation.fits_a_model:
            self._thin = find_thin_lines(state, self._needs)
            if not state.schemas[None].exact:
                state.agreements[None].notes.extend(notes_on_merging(state.schemas[None]))
        self._as_specified = dict(state.schemas)
        settle_folds(state, self._as_specified, self._thin, self._thin.best_joins(self.sites(), self._chooses))

        if state.participants.masked and self.header.split.by_site:
            agreed = state.agreements[None].settled()
            state.turns = sites_in_turn(self.sites(), agreed, self._needs, self._chooses, state.participants.policy)
            for site in state.turns:  # A total of the columns without it would tell its own, for no gain.
                state.agreements[site] = state.agreements[None]
                state.schemas[site] = state.schemas[None]

    @property
    def header(self) -> Header:
        return self._state.header

    @property
    def folds(self) -> Folds:
        """The parts of each fold. A job names a fold by its first part."""
        return self.header.split.joined(self.header.joins)

    def undo_joins(self) -> None:
        """Go back to the folds that the study asked for."""
        settle_folds(self._state, self._as_specified, self._thin, joins=0)
        self._leverage_is_judged = False

    @property
    def validates_a_simpler_model(self) -> bool:
        """Whether the folds' fits go without a line that the reported model has."""
        is_simpler = bool(simplifications(self._as_specified[None], self._thin, self.header.joins))
        return is_simpler and not self.header.split.by_site

    def notes_on_folds(self) -> list[Notice]:
        return notes_on_folds(self._as_specified[None], self._thin, self.header.split, self.header.joins, self._chooses)

    def where_rows_are(self, models: Models, sites: Sequence[str]) -> Models | dict[str, Models]:
        """Return the models for those of the sites that have rows to score. Under masks, the others add zeros."""
        if self.masked:
            return models
        rows_in_part = self._state.participants.rows_in_part
        scorers = [site for site in sites if any(part is None or rows_in_part(site, part) for _, part in models)]
        return dict.fromkeys(scorers, models)

    def tells_roughly(self, site: str) -> bool:
        """Return whether the site has told only its rough size."""
        return self._state.participants.tells_roughly(site)

    def sites(self, held: Held = ALL_ROWS) -> Federation:
        """Return the sites with the rows that are not `held` back."""
        return self._state.sites(held)

    def run(self, jobs: Sequence[Job], all_classes: bool = False) -> list[Any]:
        """Run the jobs in shared trips, and return their results. `all_classes` is as in `StudyState.sites`.

        The sites' judgement of their patients' leverage goes ahead of the first fit, in the same trip.
        """

        def run_job(job: Job, exchange: Exchange) -> Any:
            sites = self._state.sites(job.held, exchange, all_classes)
            return in_fold(job.held.schema_key, partial(job.run, sites))

        leverage = self._state.leverage
        ahead: list[Job] = []
        trains = any(isinstance(job, FitJob | SharedJob) for job in jobs)
        if leverage is not None and not self._leverage_is_judged and trains:
            ahead.append(SitesJob(leverage.verdict))
            self._leverage_is_judged = True
        results = run_together([partial(run_job, job) for job in (*ahead, *jobs)], self._state.link.exchange)
        return results[len(ahead) :]
