"""A plan's trips over the consortium's line: the messages of all its runs, in one parcel for each site."""

from flwr.app import Message

from dsml_flower.engines.consortium.line import Line
from dsml_flower.engines.consortium.relay import Parcel, RelayGrid
from dsml_flower.engines.consortium.shared_parcels import sharing
from dsml_flower.engines.grid.side_by_side import Errand


class PlanLine:
    """Carries the *errands* of a plan's analyses, which are the messages that each would have sent alone."""

    def __init__(self, line: Line) -> None:
        self._line = line
        self._carry_together = sharing(line.carry, line.run)
        self._gone: dict[str, str] = {}  # the cause, by site
        self.trips = 0

    def grid_of(self, sites: list[str], run: int) -> RelayGrid:
        return RelayGrid(sites, run, self._carry)

    def deliver(self, errands: list[Errand]) -> list[list[Message]]:
        """Make one trip, and return each errand's replies. Their grids must come from `grid_of`."""
        grids = [errand.grid for errand in errands if isinstance(errand.grid, RelayGrid)]
        parcels = [grid.parcels_of(errand.messages) for grid, errand in zip(grids, errands, strict=True)]
        timeout = sum(errand.timeout or 0 for errand in errands)  # A site answers them one after another.
        outcomes = self._carry([parcel for own in parcels for parcel in own], timeout or None)
        return [
            grid.replies_to(errand.messages, own, outcomes)
            for grid, errand, own in zip(grids, errands, parcels, strict=True)
        ]

    def _carry(self, parcels: list[Parcel], timeout: float | None) -> dict[str, bytes | str]:
        """A site that has been given up is not waited for again by each analysis, unless it has come back."""
        self.trips += 1
        self._gone = {site: cause for site, cause in self._gone.items() if not self._line.register.is_online(site)}
        outcomes = self._carry_together([parcel for parcel in parcels if parcel.site not in self._gone], timeout)
        for parcel in parcels:
            outcome = outcomes.get(parcel.id, self._gone.get(parcel.site))
            if isinstance(outcome, str):
                outcomes[parcel.id] = outcome
                self._gone[parcel.site] = outcome
        return outcomes
