"""The masked count of the sites at which a column has missing values (*gaps*), without a word of where or how many.

It is asked under ⟦cohort⟧, which must keep all the rows of an earlier study, of sites whose rules judge the total.
"""

from typing import Annotated

import numpy as np

from dsml_flower.protocol.census_messages import CensusRequest
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Sums
from dsml_flower.tables.schema import Schema


class SitesWithGaps(Sums, name="gaps.SitesWithGaps"):
    """For each column, 1 if the site has a gap in it within the cohort."""

    sites: Annotated[
        np.ndarray, Discloses("counts", "how many sites lack a value of each column within a cohort", of_sites=True)
    ]


class FindGaps(CensusRequest[SitesWithGaps], name="gaps.FindGaps"):
    """Asks which of these columns have gaps within the cohort."""

    columns: tuple[str, ...]

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"sites": (len(self.columns),)}
