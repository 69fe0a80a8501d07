"""The census: the trip in which sites with rules for the total first learn how many patients they are among."""

from typing import Annotated

import numpy as np
from pydantic import PositiveInt

from dsml_flower.federation.declarations import Discloses
from dsml_flower.federation.messages import Sums, SumsRequest, Total
from dsml_flower.tables.schema import Schema


class CensusRequest(SumsRequest[Total]):
    """It travels in the census, so a site answers it before it knows that the total has enough patients."""

    doing = "counting the patients"


class Headcount(Sums, name="census.Headcount"):
    part_rows: Annotated[np.ndarray, Discloses("counts", "the rows and patients, in all and by fold")]
    part_patients: Annotated[np.ndarray, Discloses("counts", "the rows and patients, in all and by fold")]


class CountPatients(CensusRequest[Headcount], name="census.CountPatients"):
    parts: PositiveInt  # of the split

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return {"part_rows": (self.parts,), "part_patients": (self.parts,)}
