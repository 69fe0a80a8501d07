"""The first step of a study: who takes part, and whether their sums are masked.

In a masked study each site makes an *offer*: its key, and the terms on which it will mask. A site's rules on small
numbers are either *for the total*, which the coordinator then judges, or its *own rules*, which it applies to its part
before sending it. With rules for the total it tells only its rough size. That needs enough other sites to hide among,
or else the header tells all sites to use their own rules.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from dsml_flower.disclosure.policy import UNRESTRICTED, Policy
from dsml_flower.disclosure.strictest import strictest
from dsml_flower.methods.needs import Needs
from dsml_flower.protocol import wire
from dsml_flower.protocol.messages import Header
from dsml_flower.protocol.roster import SitesFailed, unusable
from dsml_flower.protocol.shared_trips import Trip
from dsml_flower.protocol.study_messages import Description, Introduction, Offer
from dsml_flower.study.idle_sites import is_idle, no_site_has_rows, require_same_condition
from dsml_flower.study.link import Link
from dsml_flower.study.replies import opening
from dsml_flower.study.unmatched import seldom_matched_warnings, with_unmatched_everywhere
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import sites_named
from dsml_flower.tables.agreement.summary import Summary
from dsml_flower.tables.options import ColumnOptions


@dataclass(kw_only=True)
class Participants:
    """The sites that answered the first trip. The active ones have usable rows, and the idle ones have none."""

    introductions: dict[str, Introduction]  # of all sites
    active: dict[str, Introduction]
    idle: dict[str, Summary]
    summaries: dict[str, Summary]  # of the active sites
    warnings: list[Notice]
    # The rest is for a masked study.
    offers: dict[str, Offer] = field(default_factory=dict)  # of all sites
    policy: Policy = UNRESTRICTED  # for the totals. A site whose rules are for its own rows has applied them

    @property
    def masked(self) -> bool:
        return is_masked(self.introductions)

    @property
    def undescribed(self) -> list[str]:
        """The active sites that gave only names, and no counts or moments."""
        return [site for site, reply in self.active.items() if not isinstance(reply, Description)]

    @property
    def sites_needed(self) -> int:
        """The fewest sites among which every policy lets a sum hide."""
        return max(offer.sites_needed for offer in self.offers.values())

    @property
    def can_pool_columns(self) -> bool:
        """Whether the columns can be agreed from masked totals.

        A site that has sent its sums in the clear can be subtracted, so it does not help to hide the others.
        """
        return self.masked and len(self.undescribed) >= self.sites_needed

    @property
    def hide_each_other(self) -> bool:
        """Whether enough sites add parts to a total that the coordinator can neither know nor guess."""
        return sum(adds_all_its_rows(self.offers[site]) for site in self.undescribed) >= self.sites_needed

    def tells_roughly(self, site: str) -> bool:
        """Return whether the site has told only its rough size, since its rules are for the total."""
        offer = self.active[site].offer
        return offer is not None and offer.census is None

    def rows_without(self, site: str, fold: int | None) -> int:
        """Return a site's rows without those of the fold. Of one that tells roughly, it is its rough size in all."""
        reply = self.active[site]
        if fold is None:
            return reply.summary.rows
        if isinstance(reply, Description):
            return reply.folds[fold].rows
        if reply.offer is not None and reply.offer.census is not None:
            return reply.summary.rows - reply.offer.census.rows[fold]
        return reply.summary.rows

    def rows_in_part(self, site: str, part: int) -> int:
        """Return a site's rows in one part, or 0 if it has told only its rough size."""
        return self.rows_without(site, None) - self.rows_without(site, part)


def is_masked(introductions: Mapping[str, Introduction]) -> bool:
    """Return whether the study is masked, which it is if that was asked for or any site requires it."""
    return not all(isinstance(reply, Description) for reply in introductions.values())


def adds_all_its_rows(offer: Offer) -> bool:
    """Return whether a site adds even its small counts to a total, where another would leave them out."""
    return offer.on_totals or offer.min_cell == 1


def enrol(
    link: Link, header: Header, introductions: Mapping[str, Introduction], needs: Needs
) -> tuple[Participants, Header]:
    """Return the participants, and the header with their terms of masking. This may take one more trip."""
    participants = _sort_out(dict(introductions), header.options)
    if not participants.masked:
        return participants, header

    participants.offers = _offers_of(participants.introductions)
    rough_sites = [site for site, offer in participants.offers.items() if offer.census is None]
    if rough_sites and not participants.hide_each_other and not header.own_rules:
        # No total will hide these sites, so each is to judge its own rows, and then tell their number.
        header = replace(header, own_rules=True)
        again = _introduce_again(link, header, rough_sites, needs)
        return enrol(link, header, {**introductions, **again}, needs)

    offers = participants.offers.values()
    own_rules = header.own_rules or not participants.hide_each_other
    if not own_rules:
        participants.policy = strictest(offer.limits for offer in offers if offer.on_totals)
    return participants, replace(header, peers=tuple(offer.peer for offer in offers), own_rules=own_rules)


def _sort_out(introductions: dict[str, Introduction], options: ColumnOptions) -> Participants:
    """Tell the active sites from the idle ones. Raise InputError if none is active."""
    all_summaries = {site: reply.summary for site, reply in introductions.items()}
    idle = {site: reply.summary for site, reply in introductions.items() if is_idle(reply)}
    active = {site: reply for site, reply in introductions.items() if site not in idle}
    if any(summary.rows == 0 for summary in all_summaries.values()):
        require_same_condition(all_summaries, options)
    if not active:
        raise no_site_has_rows(idle)
    return Participants(
        introductions=introductions,
        active=active,
        idle=idle,
        summaries={site: with_unmatched_everywhere(all_summaries[site], all_summaries, options) for site in active},
        warnings=seldom_matched_warnings(all_summaries, options),
    )


def _introduce_again(link: Link, header: Header, sites: list[str], needs: Needs) -> dict[str, Introduction]:
    """Repeat the first trip at these sites under the new header, and return their new replies."""
    request = opening(needs, masked=True)
    contents = wire.encode_requests(dict.fromkeys(sites, (request, header)))
    introductions = {}
    for site, content in link.exchange(Trip(contents, request.message_type, request.doing)).items():
        try:
            introductions[site] = wire.decode(Introduction, content)
        except ValueError as error:
            raise SitesFailed({site: unusable(error)}) from None
    return introductions


def _offers_of(introductions: Mapping[str, Introduction]) -> dict[str, Offer]:
    """Return each site's terms for masking. Raise if a site has no key, or there are too few to mask among."""
    offers = {site: reply.offer for site, reply in introductions.items() if reply.offer is not None}
    keyless = [site for site in introductions if site not in offers or offers[site].peer.name != site]
    if keyless:
        raise RunError(
            f"The study must be masked, and {sites_named(keyless)} gave no key. A site keeps one in its output "
            f"folder: give add_handlers out=."
        )
    n_taking_part = sum(not offer.peer.stands_aside for offer in offers.values())
    wanting_more = [site for site, offer in offers.items() if offer.sites_needed > n_taking_part]
    if wanting_more:
        n_needed = max(offer.sites_needed for offer in offers.values())
        usable = " with usable rows" if n_taking_part < len(offers) else ""
        raise RunError(
            f"The policy of {sites_named(wanting_more)} (min-sites-in-total) lets a sum leave only masked among "
            f"{n_needed} sites, and the study has {n_taking_part}{usable}. Add sites, or ask the operators."
        )
    if len(offers) < 2:
        raise InputError(
            "⟦masked=True⟧ needs two sites or more: the total of one site is its own sum. Add sites, or go without it."
        )
    return offers
