"""What the sites' operators are asked to approve in one request: a study, or all the analyses of a plan.

A *presence* is what a site says of itself every few seconds: its tables, its limits and its decisions.
A study is *near* an earlier one if their patients differ by so few that subtracting the results could reveal those.
Its *nearness* is the text with which the sites refused it for that reason, or empty.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from dsml_flower.engines.consortium.drafting import Drafter
from dsml_flower.engines.consortium.open_requests import OpenRequests
from dsml_flower.engines.consortium.protocol import Presence
from dsml_flower.protocol.messages import Header, Proposal
from dsml_flower.protocol.study_messages import Propose, Proposed
from dsml_flower.study.course import first_header
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.tables.options import ColumnOptions


class Item(NamedTuple):
    """One study of a petition. Only an analysis of a plan has more than its drafter."""

    drafter: Drafter
    name: str = ""
    heading: str = ""  # by which an error names it
    model_of: str | None = None  # the plan's fit whose model it scores


@dataclass(frozen=True)
class Draft:
    """An item as its sites are asked for it."""

    item: Item
    header: Header  # of its first trip
    nearness: str

    @property
    def sites(self) -> list[str]:
        return [fellow.name for fellow in self.header.proposal.fellows]


class Petition:
    """Drafts its items from the register, which may change while they wait."""

    def __init__(self, items: Sequence[Item], plan: str = "") -> None:
        """`plan` is the folder of a plan's results."""
        self.items = items
        self.plan = plan
        self.wait = items[0].drafter.study.wait
        self._requests = OpenRequests(items[0].drafter.register)
        self._sites: dict[str, list[str]] = {}  # by the item's name

    def sites(self) -> tuple[list[str], dict[str, Presence]]:
        """Return the names of the sites of any item, and the latest presence of each that has called."""
        presences: dict[str, Presence] = {}
        for item in self.items:
            with _naming(item):
                self._sites[item.name], of_its_sites = item.drafter.sites()
            presences |= of_its_sites
        return sorted({site for sites in self._sites.values() for site in sites}), presences

    def drafts(self, presences: Mapping[str, Presence]) -> list[Draft]:
        """Return the items as they are to be proposed to `sites`, which must all be among the `presences`."""
        drafts = []
        for item in self.items:
            sites = self._sites[item.name]
            with _naming(item):
                proposal = item.drafter.proposal(sites, {site: presences[site] for site in sites})
            header = first_header(item.drafter.study, proposal)
            drafts.append(Draft(item, header, self._requests.nearness_of(header)))
        return drafts

    def can_do_without(self, lost: Collection[str]) -> bool:
        """Return whether ⟦min_sites⟧ lets every item go on without these sites."""
        for item in self.items:
            sites = self._sites[item.name]
            if len(set(sites).difference(lost)) < (item.drafter.study.min_sites or len(sites)):
                return False
        return True

    def go_on_without(self, causes: Mapping[str, str]) -> None:
        for item in self.items:
            item.drafter.absent |= {site: cause for site, cause in causes.items() if site in self._sites[item.name]}


def nearness_of(drafts: Sequence[Draft]) -> str:
    """Return the refusals of those that are near, each opened by its analysis."""
    return "\n".join(_about(draft.item, draft.nearness) for draft in drafts if draft.nearness)


def proposing(drafts: Sequence[Draft], site: str, id: str, replaces: tuple[str, ...] = ()) -> tuple[Propose, Header]:
    """Return the message that asks a site for approval. It has only those of a plan's analyses that the site is in."""
    first = drafts[0]
    if not first.item.name:
        return Propose(id=id, near=bool(first.nearness)), first.header
    analyses = tuple(
        Proposed(name=draft.item.name, header=draft.header, near=bool(draft.nearness), model_of=draft.item.model_of)
        for draft in drafts
        if site in draft.sites
    )
    of_the_plan = Proposal(purpose=first.header.proposal.purpose, asker=first.header.proposal.asker)
    return Propose(id=id, analyses=analyses, replaces=replaces), Header(options=ColumnOptions(), proposal=of_the_plan)


def _about(item: Item, text: str) -> str:
    return f"{item.heading}: {text}" if item.heading else text


@contextmanager
def _naming(item: Item) -> Iterator[None]:
    """Open any error with the analysis that it is about."""
    try:
        yield
    except (InputError, RunError) as error:
        if not item.heading:
            raise
        kind = InputError if isinstance(error, InputError) else RunError
        raise kind(_about(item, error.text)) from None
