"""Running a study on a Flower Grid, whichever engine made the Grid."""

import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from flwr.serverapp import Grid

from dsml_flower.engines.grid.first_trip import FirstRequest, gather
from dsml_flower.engines.grid.link import Link
from dsml_flower.engines.grid.nodes import wait_for_nodes
from dsml_flower.protocol.messages import QUERY, Header, Proposal, Request
from dsml_flower.protocol.opening_messages import Open, Opening
from dsml_flower.protocol.roster import Roster
from dsml_flower.protocol.shared_trips import Trip
from dsml_flower.protocol.study_messages import Describe, Introduction
from dsml_flower.protocol.wire import encode_requests
from dsml_flower.study.analysis import Analysis
from dsml_flower.study.course import run_analysis
from dsml_flower.study.results import Results
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import InputError, RunError

_CLOSING_SECONDS = 30  # The wait for the sites to hear that a study has stopped.


def run_on_grid(
    grid: Grid, analysis: Analysis, names: dict[int, str] | None = None, proposal: Proposal | None = None
) -> Results:
    """Run a study. `names` are the sites' by node, where the engine knows them and there is nothing to wait for."""
    link = StudyLink(grid, analysis.study, names)
    return run_analysis(analysis, link, proposal, link.began)


class StudyLink(Link):
    """A link that finds a study's sites on a Grid, and can tell them that the study has stopped."""

    def __init__(self, grid: Grid, study: Study, names: dict[int, str] | None = None) -> None:
        self.began = time.monotonic()
        self._study = study
        self._knows_the_sites = bool(names)
        self._expected = len(names) if names else study.expected()
        nodes = names or wait_for_nodes(grid, self._expected, study.wait, study.min_sites)
        super().__init__(grid, Roster(dict(nodes), study.min_sites), study.timeout or None)

    @property
    def all_trips(self) -> int:
        return self.trips + getattr(self.grid, "extra_trips", 0)  # SecAgg+ makes several trips of one.

    def introduce(self, request: Describe, header: Header) -> dict[str, Introduction]:
        return self._first_trip(request, header)

    def open_privately(self, request: Open, header: Header) -> dict[str, Opening]:
        return self._first_trip(request, header)

    def _first_trip(self, request: FirstRequest, header: Header) -> dict[str, Any]:
        """Make the first trip. Then refuse a recode for a site that the study does not have, if that can be known."""
        introductions = gather(self, request, header, self._expected, self._study.wait, self.began)
        if self._knows_the_sites:  # The engine has then checked the recodes against them.
            return introductions
        if isinstance(self._expected, tuple):
            self._study.check_recode_sites(self._expected)
        elif self._study.min_sites is None:  # Otherwise any name may be an absent site's.
            self._study.check_recode_sites(introductions)
        return introductions

    def notify(self, request: Request, header: Header, but_for: Collection[str]) -> None:
        """Tell the sites that are still online, but for those named. A failure to reach them is ignored."""
        online = set(self.grid.get_node_ids()) & set(self.roster.names)
        sites = [site for node, site in self.names_seen.items() if node in online and site not in but_for]
        if not sites:
            return
        self.timeout = _CLOSING_SECONDS
        contents = encode_requests(dict.fromkeys(sites, (request, header)))
        with suppress(InputError, RunError):
            self.send(Trip(contents, QUERY, request.doing))
