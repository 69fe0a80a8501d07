"""Which sites a masked study may leave out in turn.

The total over all sites, less the total without one, is that site's own sum. So a site is left out only if its own rows
meet every rule. The total less all those sites' sums is the sum of the rest, which must then meet them too.

The *rest* are the sites that are never left out, and a site's *turn* is the fit without it.
"""

from collections.abc import Sequence

from dsml_flower.disclosure.fellows import ENOUGH_SITES, NO_SITE_BY_DIFFERENCE
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rare_values import Support
from dsml_flower.disclosure.sizes import Census
from dsml_flower.methods.needs import Needs
from dsml_flower.protocol.roster import SitesFailed
from dsml_flower.protocol.sites import Federation
from dsml_flower.protocol.turn_messages import CountTheRest, OfferTurn
from dsml_flower.study.leverage import LeverageCheck
from dsml_flower.support.errors import RunError
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import sites_named
from dsml_flower.tables.formula.lines import column_lines
from dsml_flower.tables.formula.support import term_lines
from dsml_flower.tables.schema import Schema


def sites_in_turn(
    sites: Federation, agreed: Schema, needs: Needs, chooses: bool, policy: Policy
) -> dict[str, tuple[int, ...]]:
    """Return the sites that may be left out, each with its rows in every part of the split.

    `agreed` is the schema before it has the model's terms. The smallest sites give up their turns and join the
    rest, until the rest meet the rules together.
    """
    has_hessians = "hessians" in needs.kinds
    offers = sites.ask(OfferTurn(has_hessians=has_hessians))
    turns = {site: offer.rows for site, offer in offers.items() if offer.rows is not None}
    if len(turns) == len(sites.names):
        return turns
    smallest_first = sorted(turns, key=lambda site: sum(turns[site]))
    if turns and not ENOUGH_SITES.allows(len(sites.names) - len(turns), policy):
        del turns[smallest_first.pop(0)]  # Otherwise even the counts of the rest would be one or two sites' own.
    while turns:
        rest = sites.without(list(turns))
        leverage = LeverageCheck(needs, sites.header.split, chooses, policy)
        if _has_enough_patients(rest, has_hessians, policy) and _has_low_leverage(rest, agreed, leverage):
            break
        del turns[smallest_first.pop(0)]
    if not turns:
        raise NO_SITE_BY_DIFFERENCE.no_site_can_be_left_out(policy)
    return turns


def _has_enough_patients(rest: Federation, has_hessians: bool, policy: Policy) -> bool:
    """Return whether the sites that stay have enough patients together, in all and behind each line."""
    split = rest.header.split
    total = rest.evidence(CountTheRest(parts=split.part_count, folds=len(split.folds)))
    census = Census(tuple(map(int, total.part_rows)), tuple(map(int, total.part_patients)))
    support = Support(rest.schema, [*column_lines(rest.schema), *term_lines(rest.design)], total.behind)
    n_at_tiny_sites = int(total.at_tiny_sites[0])
    return NO_SITE_BY_DIFFERENCE.hides_the_rest(census.sizes(split), support, n_at_tiny_sites, has_hessians, policy)


def _has_low_leverage(rest: Federation, agreed: Schema, leverage: LeverageCheck) -> bool:
    """Return whether no patient stands out among the sites that stay."""
    leverage.census_job(rest.under(agreed))
    leverage.note_scaling(agreed)
    leverage.settle(rest, {})
    try:
        leverage.verdict(rest)
    except SitesFailed:
        raise
    except RunError:
        return False
    return True


def notes_on_turns(turns: Sequence[str], all_sites: Sequence[str]) -> list[Notice]:
    """Return the report's note on which sites were left out in turn, and what that tells of them."""
    staying = [site for site in all_sites if site not in turns]
    if not staying:
        return [
            Notice.general(
                "Every site was left out in turn, so the masked totals give each one's own sums by difference."
            )
        ]
    return [
        Notice.about(
            [*turns, *staying],
            f"Left out in turn: {sites_named(turns)}, whose own sums the masked totals give by difference. The rows of "
            f"{sites_named(staying)} were always trained on and never scored: their sums must stay hidden among each "
            "other.",
        )
    ]
