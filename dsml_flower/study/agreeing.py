"""Agreeing the columns, for all rows and for each fold.

The names, kinds and levels always come from the sites' summaries, through `agree`. In the clear, the summaries have the
counts and moments too. In a masked study they lack them, so `agree` gives a draft, which totals then fill in.

An *agreement* holds the resulting schema, with any problems, warnings and notes. The *pool* is all that the totals of
the columns have told.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from dsml_flower.disclosure.leverage import LOW_LEVERAGE
from dsml_flower.methods.needs import Needs
from dsml_flower.protocol.cohort_messages import Remember
from dsml_flower.protocol.study_messages import Description
from dsml_flower.study.census import require_some_names, sites_to_count, take_census, with_a_row
from dsml_flower.study.cohorts import with_remembering
from dsml_flower.study.jobs import in_fold
from dsml_flower.study.leverage import LeverageCheck
from dsml_flower.study.participants import Participants, adds_all_its_rows
from dsml_flower.study.pooling import pool_columns
from dsml_flower.study.preparation import Preparation
from dsml_flower.study.state import HeldKey, StudyState
from dsml_flower.support.errors import InputError
from dsml_flower.tables.agreement.columns import agree
from dsml_flower.tables.agreement.lacking_columns import AT_NO_SITE
from dsml_flower.tables.agreement.result import Agreement
from dsml_flower.tables.agreement.summary import Summary, names_only
from dsml_flower.tables.schema import Schema


class ColumnAgreement:
    """Fills in a state's `agreements` and, in a masked study, its census and its `pool`."""

    def __init__(self, state: StudyState, needs: Needs, preparation: Preparation, chooses: bool) -> None:
        self._state = state
        self._participants = state.participants
        self._needs = needs
        self._preparation = preparation
        self._chooses = chooses

    def run(self) -> None:
        if self._participants.can_pool_columns:
            self._from_totals()
        else:
            self._from_summaries()

    def _agree(self, summaries: Mapping[str, Summary], to_be_counted: bool = False) -> Agreement:
        """Merge the summaries. `to_be_counted` says that totals will later count every row."""
        return agree(
            summaries,
            self._state.header.options,
            self._preparation.known_outcome,
            exact=self._needs.gives_estimates,
            to_be_counted=to_be_counted,
        )

    def _from_summaries(self) -> None:
        """Agree without a trip. A masked study does so too if too few sites would hide in its totals."""
        participants = self._participants
        split = self._state.header.split
        for fold in (None, *split.folds):
            self._settle(fold, {site: _summary_without(participants, site, fold) for site in participants.active})
        if not split.by_site:
            return
        if len(participants.active) < 2:
            raise InputError("⟦cv=sites⟧ needs two sites or more. Use ⟦cv=5⟧.")
        if participants.masked:
            return
        for left_out in participants.active:
            others = {site: summary for site, summary in participants.summaries.items() if site != left_out}
            self._settle(left_out, others)

    def _settle(self, key: HeldKey, summaries: Mapping[str, Summary]) -> None:
        """Agree the columns of one fit, and raise if they have a problem."""
        self._state.agreements[key] = self._agree(summaries)
        in_fold(key, self._state.agreements[key].settled)

    def _from_totals(self) -> None:
        """Make a draft from the names, take the census if the rules are for the total, and total the columns."""
        state = self._state
        participants = self._participants
        policy = participants.policy
        offers = [participants.offers[site] for site in participants.active]
        counts_every_row = policy.on_totals and all(adds_all_its_rows(offer) for offer in offers)

        participants.summaries = {site: names_only(summary) for site, summary in participants.summaries.items()}
        draft = self._draft(counts_every_row)
        state.agreements[None] = draft
        overlaps = self._take_census() if policy.on_totals else None

        pooling = partial(
            pool_columns, draft=draft, participants=participants, needs=self._needs, preparation=self._preparation
        )
        if state.leverage is not None:
            pooling = partial(state.leverage.beside_the_columns, job=pooling)
        state.pool = with_remembering(overlaps, state.sites(), pooling)

        # The sites that may are asked for their exact sizes. But where whole sites are scored, those that give figures
        # tell their rows with them, and no other may.
        scores_whole_sites = self._preparation.scores_whole_sites or state.header.split.by_site
        if state.counted is not None and not scores_whole_sites:
            to_count = sites_to_count(state.counted, state.sites(), policy)
            state.pool = state.pool._replace(compare=replace(state.pool.compare, to_count=to_count))
        state.agreements.update(state.pool.agreements.items())
        if counts_every_row:  # What a site did not name is in the totals, and no report may say which site has a few.
            participants.summaries = {
                site: replace(summary, withheld=()) for site, summary in participants.summaries.items()
            }

    def _draft(self, to_be_counted: bool) -> Agreement:
        """Return the agreement on the names alone, with every level that any site named."""
        summaries = self._participants.summaries
        draft = self._agree({site: with_a_row(summary) for site, summary in summaries.items()}, to_be_counted)
        unknown_columns = [problem for problem in draft.problems if problem.code == AT_NO_SITE]
        if unknown_columns:  # They leave no row complete, so any other problem may only follow from them.
            draft.problems = unknown_columns
        elif draft.schema is None:
            require_some_names(summaries, self._participants.policy)
        draft.schema = _with_levels_for_gaps(draft.settled())
        return draft

    def _take_census(self) -> Remember | None:
        """Count the patients. Return the request that takes their overlaps with earlier studies back to the sites."""
        state = self._state
        policy = self._participants.policy
        if LOW_LEVERAGE.applies(policy) and self._preparation.fits_a_model:
            state.leverage = LeverageCheck(self._needs, state.header.split, self._chooses, policy)
        state.counted, overlaps = take_census(
            state.sites(), self._participants.active, self._needs, policy, state.leverage, self._preparation
        )
        state.header = replace(state.header, census=state.counted.census)
        return overlaps


def _with_levels_for_gaps(schema: Schema) -> Schema:
    """Give every category a level for missing values, since names do not tell which have any."""
    if schema.options.impute is not None:  # Its gaps take the other levels.
        return schema
    features = tuple(replace(feature, missing_level=feature.levels is not None) for feature in schema.design.features)
    return replace(schema, design=replace(schema.design, features=features))


def _summary_without(participants: Participants, site: str, fold: int | None) -> Summary:
    """Return a site's summary without the fold's rows.

    A site that gave only names, among others that gave their figures, adds none to the scaling.
    """
    reply = participants.active[site]
    if isinstance(reply, Description):
        return participants.summaries[site] if fold is None else reply.folds[fold]
    n_rows = participants.rows_without(site, fold)
    columns = []
    for column in reply.summary.columns:
        n_gaps = reply.summary.rows - column.present
        columns.append(replace(column, mean=None, present=max(n_rows - n_gaps, 0)))
    return replace(participants.summaries[site], rows=n_rows, columns=tuple(columns))
