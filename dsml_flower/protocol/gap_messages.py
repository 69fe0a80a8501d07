"""Under ⟦cohort⟧ and rules for the total: which columns have gaps, without a word of where or how many."""

from typing import Annotated

import numpy as np

from dsml_flower.protocol.census_messages import CensusRequest
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Sums
from dsml_flower.tables.schema import Schema


class SitesWithGaps(Sums, name="gaps.SitesWithGaps"):
    sites: Annotated[
        np.ndarray, Discloses("counts", "how many sites lack a value of each column within a cohort", of_sites=True)
    ]


class FindGaps(CensusRequest[SitesWithGaps], name="gaps.FindGaps"):
    columns: tuple[str, ...]

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"sites": (len(self.columns),)}
