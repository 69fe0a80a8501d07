"""The request for the number of competing events."""

from typing import Annotated

import numpy as np

from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Sums, SumsRequest
from dsml_flower.tables.outcome import N_STATUSES
from dsml_flower.tables.schema import Schema


class CompetingCounts(Sums):
    events: Annotated[np.ndarray, Discloses("counts", "the number of competing events")]
    patients: Annotated[np.ndarray, Discloses("counts", "the patients with the event, a competing one or neither")]
    sites: Annotated[np.ndarray, Discloses("counts", "how many sites withhold these", of_sites=True)]


class CountCompeting(SumsRequest[CompetingCounts], name="newton.CountCompeting"):
    doing = "counting the competing events"

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"events": (1,), "patients": (N_STATUSES,), "sites": (1,)}
