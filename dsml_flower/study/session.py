"""The sites of one study, from their first replies to the agreed columns, and the jobs that then run on them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

from dsml_flower.disclosure.leverage import LOW_LEVERAGE
from dsml_flower.disclosure.policy import UNRESTRICTED
from dsml_flower.disclosure.strictest import strictest
from dsml_flower.methods.advice import class_rows
from dsml_flower.methods.needs import Needs
from dsml_flower.protocol import wire
from dsml_flower.protocol.cohort_messages import Remember
from dsml_flower.protocol.messages import Header, Reply, kinds_needed
from dsml_flower.protocol.roster import SitesFailed, unusable
from dsml_flower.protocol.shared_trips import Exchange, Trip, run_together
from dsml_flower.protocol.sites import Federation, Member
from dsml_flower.protocol.study_messages import Description, Introduction, Offer
from dsml_flower.protocol.total_messages import SumWeights
from dsml_flower.study.census import (
    Counted,
    count_patients,
    require_enough_patients,
    require_some_names,
    shared_out,
    sites_to_count,
    with_a_row,
)
from dsml_flower.study.cohorts import count_overlaps, plan_overlaps, states_of_memories, with_remembering
from dsml_flower.study.earlier_result import columns_with_gaps, require_no_gaps
from dsml_flower.study.idle_sites import is_idle, no_site_has_rows, require_same_condition
from dsml_flower.study.jobs import ALL_ROWS, FitJob, Held, Job, SitesJob, in_fold
from dsml_flower.study.leverage import LeverageCheck
from dsml_flower.study.link import Link
from dsml_flower.study.pooling import Pool, count_terms, pool
from dsml_flower.study.quantiles import knots_of
from dsml_flower.study.rare_lines import (
    Thin,
    ask_for_thin_lines,
    for_validation,
    notes_on_folds,
    notes_on_merging,
    simplifications,
)
from dsml_flower.study.replies import opening
from dsml_flower.study.turns import sites_in_turn
from dsml_flower.study.unmatched import seldom_matched_warnings, with_unmatched_everywhere
from dsml_flower.study.weights import PARTLY_COUNTED, balanced, scaling_needs_weights, with_weighted_moments
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.text import sites_named
from dsml_flower.tables.agreement.columns import Agreement, agree
from dsml_flower.tables.agreement.summary import Summary, names_only
from dsml_flower.tables.formula.specification import specified, splines_of
from dsml_flower.tables.outcome import Outcome
from dsml_flower.tables.rows.splitting import Folds
from dsml_flower.tables.schema import Schema


class Session:
    """The sites that answered the first trip, and the columns that they agree on for each fold.

    It is masked if that was asked for or any site requires it, and agreeing from totals then takes a trip.
    """

    def __init__(
        self,
        link: Link,
        header: Header,
        first: Mapping[str, Introduction],
        needs: Needs,
        chooses: bool = False,
        known_outcome: Outcome | None = None,
    ) -> None:
        self.link, self.header, self.pool = link, header, cast(Pool | None, None)
        self.heard: dict[type[Reply], None] = dict.fromkeys(type(first[site]) for site in link.roster.nodes)
        self.counted: Counted | None = None  # by the census
        self._take_note_of({site: first[site] for site in link.roster.nodes})
        self.agreements: dict[int | str | None, Agreement] = {}  # by the part or the site that is held back
        self._schemas: dict[int | str | None, Schema] = {}  # with the model's terms
        self.policy = UNRESTRICTED  # for the totals. A site whose rules are for its own rows has applied them
        self._chooses = chooses  # settings from held-back scores, so that its folds have folds
        self._leverage: LeverageCheck | None = None
        self._leverage_is_judged = False
        self._thin = Thin()
        self._known = known_outcome
        self._exact = needs.gives_estimates
        self.turns: dict[str, tuple[int, ...]] = {}  # the sites that masked totals leave out, with their rows by part
        self._agree(needs)
        if self._known is not None:
            return
        if self._leverage is not None:
            self._leverage.note_scaling(self.agreements[None].settled())
        if scaling_needs_weights(needs, header.options):
            held = [
                Held(site=key) if isinstance(key, str) else Held(() if key is None else (key,))
                for key in self.agreements
            ]
            for one, schema in zip(held, self.run([SitesJob(with_weighted_moments, one) for one in held]), strict=True):
                self.agreements[one.agreed].schema = schema
        knots = knots_of(sites := self.sites(), splines_of(sites.schema))
        for fold, agreement in self.agreements.items():  # the knots are those of all rows, and use no outcome
            self._schemas[fold] = in_fold(fold, partial(specified, agreement.settled(), knots))
        if self.pool and header.options.formula and not header.options.describing:
            counting = partial(count_terms, needs=needs, pool=self.pool)
            if self._leverage is None:
                counting(self.sites())
            else:
                self._leverage.beside_the_terms(self.sites(), counting)
        if not header.options.describing:
            self._find_thin_lines(needs)
        self._as_specified = dict(self._schemas)
        self._settle_folds(self._thin.best_joins(self.sites(), chooses))
        if self.masked and header.split.by_site:
            self.turns = sites_in_turn(self.sites(), self.agreements[None].settled(), needs, chooses, self.policy)
            for site in self.turns:  # a total of the columns without it would tell its own for no gain
                self.agreements[site], self._schemas[site] = self.agreements[None], self._schemas[None]

    def _take_note_of(self, replies: dict[str, Introduction]) -> None:
        self.replies = replies
        self.idle = {site: reply.summary for site, reply in replies.items() if is_idle(reply)}
        self.first = {site: reply for site, reply in replies.items() if site not in self.idle}
        told = {site: reply.summary for site, reply in replies.items()}
        self.summaries = {site: with_unmatched_everywhere(told[site], told, self.header.options) for site in self.first}
        self.warnings = seldom_matched_warnings(told, self.header.options)
        if any(summary.rows == 0 for summary in told.values()):
            require_same_condition(told, self.header.options)
        if not self.first:
            raise no_site_has_rows(self.idle)

    def _find_thin_lines(self, needs: Needs) -> None:
        """Whatever too few patients stand behind in a held-back part."""
        if self.pool:
            self._thin = self.pool.thin
        guarded = [
            site
            for site, reply in self.first.items()
            if reply.has_thin_parts and not (self.policy.on_totals and reply.offer and reply.offer.on_totals)
        ]
        if guarded and "hessians" in kinds_needed(needs.replies):
            ask_for_thin_lines(self.sites(), guarded, self._thin)
        if not self._schemas[None].exact:
            self.agreements[None].notes.extend(notes_on_merging(self._schemas[None]))

    def _settle_folds(self, joins: int) -> None:
        """Give each fold its model, which goes without the lines that are still thin after so many joins."""
        if self._leverage is not None and joins != self.header.joins:
            self._leverage.take_folds(joins)
        self.header = replace(self.header, joins=joins)
        self._schemas, whole = dict(self._as_specified), self._as_specified[None]
        for fold, *joined_to_it in self.folds:
            # The columns were agreed part by part, so a fold of several parts has the scaling of all rows.
            schema = whole if joined_to_it else self._schemas[fold]
            self._schemas[fold] = in_fold(fold, partial(for_validation, schema, whole, self._thin, joins))
            for part in joined_to_it:
                del self._schemas[part]
        if self.pool and self._leverage is not None:
            self._leverage.settle(self.sites(), {fold[0]: self._schemas[fold[0]] for fold in self.folds})
            self._leverage_is_judged = False
            self.pool.totals.leverage = self._leverage.doubts
        if self.header.options.class_weight:
            self._balance()

    def undo_joins(self) -> None:
        self._settle_folds(0)

    @property
    def folds(self) -> Folds:
        """A job names a fold by its first part."""
        return self.header.split.joined(self.header.joins)

    @property
    def validates_a_simpler_model(self) -> bool:
        is_simpler = bool(simplifications(self._as_specified[None], self._thin, self.header.joins))
        return is_simpler and not self.header.split.by_site

    def notes_on_folds(self) -> list[str]:
        return notes_on_folds(self._as_specified[None], self._thin, self.header.split, self.header.joins, self._chooses)

    def _balance(self) -> None:
        """A fold whose counts are not all known takes those of all rows, whose mix of classes it has."""

        def told(held: Held) -> dict[str, float]:
            return dict(zip((sites := self.sites(held)).outcome.names, class_rows(sites).tolist(), strict=True))

        whole, copies = told(Held()), None
        self.warnings += [PARTLY_COUNTED] * (sum(whole.values()) < self.sites().rows)
        if self.header.options.weights:
            total, copies = self.sites().total_and_own(SumWeights())
            whole = dict(zip(whole, total.copies.tolist(), strict=True))
        for key, schema in self._schemas.items():
            if isinstance(key, str):
                own = (
                    told(Held(site=key))
                    if copies is None
                    else dict(zip(whole, total.copies - copies[key].copies, strict=True))
                )
            else:
                own = told(held := Held(() if key is None else (key,)))
                own = own if copies is None and sum(own.values()) == self.sites(held).rows else whole
            self._schemas[key] = in_fold(key, partial(balanced, schema, own))

    def _agree(self, needs: Needs) -> None:
        first, header = self.first, self.header
        described = {site: reply for site, reply in first.items() if isinstance(reply, Description)}
        self.masked = is_masked(self.replies)
        if self.masked:
            offers = _offers(self.replies)
            needed = max(offer.sites_needed for offer in offers.values())
            # A part that the coordinator knows or can guess hides nobody's.
            pooled = len(first) - len(described) >= needed
            hiding = sum(offers[site].on_totals or offers[site].least == 1 for site in first if site not in described)
            if hiding < needed and not header.own_rules and any(offer.census is None for offer in offers.values()):
                self._ask_under_own_rules([site for site, offer in offers.items() if offer.census is None], needs)
                self._agree(needs)
                return
            self.header = replace(
                header, peers=tuple(one.peer for one in offers.values()), own_rules=header.own_rules or hiding < needed
            )
            if not self.header.own_rules:
                self.policy = strictest(offer.limits for offer in offers.values() if offer.on_totals)
            if pooled:
                self._pool({site: offers[site] for site in first}, needs)
                return
        for fold in (None, *header.split.folds):
            summaries = {site: self._summary(site, fold) for site in first}
            self.agreements[fold] = agree(summaries, header.options, self._known, exact=self._exact)
            in_fold(fold, self.agreements[fold].settled)
        if header.split.by_site and len(first) < 2:
            raise InputError("⟦cv=sites⟧ needs two sites or more. Use ⟦cv=5⟧.")
        for site in first if header.split.by_site and not self.masked else ():
            others = {name: summary for name, summary in self.summaries.items() if name != site}
            self.agreements[site] = agree(others, header.options, exact=self._exact)
            in_fold(site, self.agreements[site].settled)

    def _ask_under_own_rules(self, sites: list[str], needs: Needs) -> None:
        """No total will hide these sites, so each is to judge its own rows, and then tell their number."""
        self.header = replace(self.header, own_rules=True)
        request = opening(needs, masked=True)
        contents = wire.encode_requests(dict.fromkeys(sites, (request, self.header)))
        replies = dict(self.replies)
        for site, content in self.link.exchange(Trip(contents, request.message_type, request.doing)).items():
            try:
                replies[site] = wire.decode(Introduction, content)
            except ValueError as error:
                raise SitesFailed({site: unusable(error)}) from None
        self._take_note_of(replies)

    def _pool(self, offers: Mapping[str, Offer], needs: Needs) -> None:
        self.summaries = {site: names_only(summary) for site, summary in self.summaries.items()}
        for_the_draft = {site: with_a_row(summary) for site, summary in self.summaries.items()}
        counts_all = self.policy.on_totals and all(offer.on_totals or offer.least == 1 for offer in offers.values())
        draft = agree(for_the_draft, self.header.options, self._known, exact=self._exact, to_be_counted=counts_all)
        self.agreements[None] = draft
        if draft.schema is None:
            require_some_names(self.summaries, self.policy)
        schema = draft.settled()
        features = tuple(replace(one, missing_level=one.levels is not None) for one in schema.design.features)
        draft.schema = replace(schema, design=replace(schema.design, features=features))
        overlaps = self._take_census(needs) if self.policy.on_totals else None
        pooling = partial(pool, draft, offers=offers, summaries=self.summaries, needs=needs, policy=self.policy)
        if self._leverage is not None:
            pooling = partial(self._leverage.beside_the_columns, job=pooling)
        self.pool = with_remembering(overlaps, self.sites(), pooling)
        # Where whole sites are scored, those that give figures tell their rows with them, and no other may.
        if self.counted is not None and self._known is None and not self.header.split.by_site:
            to_count = sites_to_count(self.counted, self.sites(), self.policy)
            self.pool = self.pool._replace(compare=replace(self.pool.compare, to_count=to_count))
        self.agreements.update(self.pool.agreements.items())
        if counts_all:  # what a site did not name is in the totals, and a report must not say which site has a few
            self.summaries = {site: replace(summary, withheld=()) for site, summary in self.summaries.items()}

    def _take_census(self, needs: Needs) -> Remember | None:
        """One trip under the draft schema, for all that must be judged before a value is asked for."""
        sites = self.sites()
        jobs: dict[str, Callable[[Federation], Any]] = {  # each asks one `CensusRequest`
            "overlaps": partial(count_overlaps, plan_overlaps(self.first, sites, needs, self.policy), self.first),
            # After those, so that a site places its rows in its memory only once.
            "patients": partial(count_patients, states=states_of_memories(self.first)),
        }
        if LOW_LEVERAGE.applies(self.policy) and self._known is None and not self.header.options.describing:
            self._leverage = LeverageCheck(needs, self.header.split, self._chooses, self.policy)
            jobs["leverage"] = self._leverage.census_job
        if self.header.options.cohort is not None:
            jobs["gaps"] = columns_with_gaps
        found = dict(zip(jobs, sites.together([(sites.schema, job) for job in jobs.values()]), strict=True))
        self.counted = counted = found["patients"]
        require_enough_patients(counted.census, sites, self.policy)
        require_no_gaps(found.get("gaps", []), self.header.options, self.policy)
        self.header = replace(self.header, census=counted.census)
        return found["overlaps"]

    def _summary(self, site: str, fold: int | None) -> Summary:
        """A site that gave only names, among others that gave their figures, adds none to the scaling."""
        if isinstance(one := self.first[site], Description):
            return self.summaries[site] if fold is None else one.folds[fold]
        columns = tuple(replace(column, mean=None) for column in one.summary.columns)
        gaps = {column.name: one.summary.rows - column.present for column in columns}
        rows = self.rows(site, fold)
        return replace(
            self.summaries[site],
            rows=rows,
            columns=tuple(replace(c, present=max(rows - gaps[c.name], 0)) for c in columns),
        )

    def rows(self, site: str, fold: int | None) -> int:
        """Without those of the fold. Of a site with rules for the total, only their rough number in all is known."""
        reply = self.first[site]
        if fold is not None and isinstance(reply, Description):
            return reply.folds[fold].rows
        if fold is not None and reply.offer is not None and reply.offer.census is not None:
            return reply.summary.rows - reply.offer.census.rows[fold]
        return reply.summary.rows

    def tells_roughly(self, site: str) -> bool:
        offer = self.first[site].offer
        return offer is not None and offer.census is None

    def _sizes(self, held_back: Sequence[int]) -> tuple[dict[str, int], Mapping[str, int | None]]:
        """Each site's rows without those parts, and its groups in all rows."""
        rows = {}
        for site in self.first:
            in_all = self.rows(site, None)
            rows[site] = in_all - sum(in_all - self.rows(site, part) for part in held_back)
        groups = {site: summary.groups for site, summary in self.summaries.items()}
        if self.counted is None:
            return rows, groups
        rough = {site: rows.pop(site) for site in self.first if self.tells_roughly(site)}
        for site, parts in self.turns.items():
            rows[site] = sum(count for part, count in enumerate(parts) if part not in held_back)
        unknown = {site: about for site, about in rough.items() if site not in rows}
        rows = shared_out(self.counted.census.sizes(self.header.split, held_back).rows, rows, unknown)
        if self.header.options.group is None:
            return rows, groups
        exact_groups = {site: count for site, count in groups.items() if count is not None}
        return rows, shared_out(self.counted.groups, exact_groups, rough)

    def sites(self, held: Held = ALL_ROWS, exchange: Exchange | None = None, all_classes: bool = False) -> Federation:
        """With `all_classes`, the outcome is that of all rows, so that any two folds' margins are of the same pairs."""
        agreement, (fold, also, *_) = self.agreements[held.agreed], (*held.parts, None, None)
        header = replace(self.header, fold=fold, also=also)
        rows, groups = self._sizes(header.parts_held_back())
        nodes = self.link.roster.nodes
        members = {
            site: Member(
                rows=rows[site],
                fingerprint=one.fingerprint,
                class_counts=agreement.class_counts[site],
                groups=None if held.parts else groups[site],
                is_small=one.summary.rows == 0,
                node=nodes.get(site, 0),
            )
            for site, one in self.first.items()
            if site != held.site or self.masked
        }
        schema = self._schemas.get(held.agreed) or agreement.settled()
        if all_classes and schema.outcome.names != (whole := self._schemas[None].outcome).names:
            schema = replace(schema, outcome=whole)
        totals = self.pool and self.pool.totals
        header = replace(header, schema=schema, rows_in_all=sum(member.rows for member in members.values()))
        idle = {site: self.replies[site].fingerprint for site in self.idle}
        sites = Federation(exchange or self.link.exchange, header, members, self.heard, totals, held == ALL_ROWS, idle)
        return sites.without([held.site]) if held.site and self.masked else sites

    def run(self, jobs: Sequence[Job], all_classes: bool = False) -> list[Any]:
        def one(job: Job, exchange: Exchange) -> Any:
            return in_fold(job.held.agreed, partial(job.run, self.sites(job.held, exchange, all_classes)))

        ahead: list[Job] = []
        if self._leverage is not None and not self._leverage_is_judged and any(isinstance(job, FitJob) for job in jobs):
            ahead, self._leverage_is_judged = [SitesJob(self._leverage.verdict)], True
        return run_together([partial(one, job) for job in (*ahead, *jobs)], self.link.exchange)[len(ahead) :]


def is_masked(first: Mapping[str, Introduction]) -> bool:
    return not all(isinstance(one, Description) for one in first.values())


def _offers(first: Mapping[str, Introduction]) -> dict[str, Offer]:
    if keyless := [site for site, one in first.items() if one.offer is None or one.offer.peer.name != site]:
        raise RunError(
            f"The study must be masked, and {sites_named(keyless)} gave no key. A site keeps one in its output "
            f"folder: give add_handlers out=."
        )
    offers = {site: one.offer for site, one in first.items() if one.offer}
    taking_part = sum(not offer.peer.stands_aside for offer in offers.values())
    if wanting := [site for site, offer in offers.items() if offer.sites_needed > taking_part]:
        needed = max(offer.sites_needed for offer in offers.values())
        usable = " with usable rows" if taking_part < len(offers) else ""
        raise RunError(
            f"The policy of {sites_named(wanting)} (min-sites-in-total) lets a sum leave only masked among {needed} "
            f"sites, and the study has {taking_part}{usable}. Add sites, or ask the operators."
        )
    if len(offers) < 2:
        raise InputError(
            "⟦masked=True⟧ needs two sites or more: the total of one site is its own sum. Add sites, or go without it."
        )
    return offers
