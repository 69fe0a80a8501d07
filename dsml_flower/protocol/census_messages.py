"""The census: the trip in which sites with rules for the total first learn how many patients they are among.

A site has *rules for the total* if its policy lets the rules on small numbers be judged on a masked total over all
sites, and not on its own rows.
"""

from typing import Annotated, NamedTuple

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Sums, SumsRequest, Total
from dsml_flower.tables.schema import Schema


class CensusRequest(SumsRequest[Total]):
    """A request that travels in the census. A site answers it before it knows that the total has enough patients."""

    doing = "counting the patients"
    counts_sites = True


class OwnSize(NamedTuple):
    """What a site tells of itself once the census has shown that to be safe."""

    rows: NonNegativeInt  # that are analysed
    groups: NonNegativeInt | None  # under --group


class Headcount(Sums, name="census.Headcount"):
    """A site's rows and patients in each part of the split, to be added under masks."""

    part_rows: Annotated[np.ndarray, Discloses("counts", "the rows and patients, in all and by fold")]
    part_patients: Annotated[np.ndarray, Discloses("counts", "the rows and patients, in all and by fold")]
    groups: Annotated[np.ndarray, Discloses("counts", "the rows and patients, in all and by fold")]
    objecting_sites: Annotated[
        np.ndarray, Discloses("counts", "how many sites will not tell their own number of rows", of_sites=True)
    ]


class CountPatients(CensusRequest[Headcount], name="census.CountPatients"):
    """Asks for the counts from which the census is made."""

    parts: PositiveInt  # of the split
    states: dict[str, str]  # by site, a digest of its memory of earlier studies, which has a say in whether it objects

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"part_rows": (self.parts,), "part_patients": (self.parts,), "groups": (1,), "objecting_sites": (1,)}
