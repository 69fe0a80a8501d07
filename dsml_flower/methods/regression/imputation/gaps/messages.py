"""The request for the counts of missing values (*gaps*)."""

from typing import Annotated

import numpy as np

from dsml_flower.disclosure.gap_groups import count_groups
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Sums, SumsRequest
from dsml_flower.tables.gaps import imputable
from dsml_flower.tables.schema import Schema


class GapCounts(Sums):
    patients: Annotated[np.ndarray, Discloses("counts", "the patients, and those who lack any value")]
    lacking: Annotated[np.ndarray, Discloses("counts", "the patients who lack each column")]
    groups: Annotated[
        np.ndarray, Discloses("counts", "the patients at each level, and the patients and gaps in each part of a term")
    ]
    sites_with_few: Annotated[
        np.ndarray, Discloses("counts", "how many sites leave a few gaps of each column uncounted", of_sites=True)
    ]
    sites_rounding: Annotated[
        np.ndarray, Discloses("counts", "how many sites round their incomplete patients", of_sites=True)
    ]


class CountGaps(SumsRequest[GapCounts], name="incomplete.CountGaps"):
    doing = "counting the missing values"

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        by_column = (len(imputable(schema)),)
        return {
            "patients": (2,),
            "lacking": by_column,
            "groups": (count_groups(schema),),
            "sites_with_few": by_column,
            "sites_rounding": (1,),
        }


REPLIES = (GapCounts,)
