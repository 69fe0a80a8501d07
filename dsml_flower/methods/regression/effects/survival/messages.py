"""The sums behind a survival model's standardised risks. Its outputs are the times."""

from typing import Annotated

import numpy as np
from pydantic import NonNegativeFloat

from dsml_flower.methods.regression.effects.column import effect_feature, levels_to_set
from dsml_flower.methods.regression.effects.messages import StandardisedSums, shapes_of_sums
from dsml_flower.methods.regression.hazards.messages import UnderHazards, UnderOwnHazards
from dsml_flower.methods.regression.messages import Weighted
from dsml_flower.protocol.declarations import Discloses
from dsml_flower.protocol.messages import Sums, SumsRequest
from dsml_flower.tables.schema import Schema


class StandardisedAtSites(StandardisedSums):
    borrowing: Annotated[  # For each time.
        np.ndarray, Discloses("counts", "how many sites' follow-up falls far short of each time", of_sites=True)
    ]


class StandardisingAtSites(UnderOwnHazards):
    """Each patient's risk is under their own site's baseline hazard."""

    step_of_times: np.ndarray  # (times, strata), among the steps of all strata
    share_of_times: np.ndarray  # of that step, which has passed
    most_borrowed: NonNegativeFloat  # expected events
    sandwich: bool


class StandardiseAtSites(
    StandardisingAtSites, SumsRequest[StandardisedAtSites], name="effect_risks.StandardiseAtSites"
):
    doing = "standardising over the patients"

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        n_times = len(self.step_of_times)
        return shapes_of_sums(schema, n_times, schema.design.width) | {"borrowing": (n_times,)}


class HazardSlopes(Sums):
    # (times, levels, strata): how each level's total risk moves with each stratum's cumulative baseline hazard.
    slopes: Annotated[np.ndarray, Discloses("moments", "the sums that give their standard errors")]


class SumHazardSlopes(Weighted, SumsRequest[HazardSlopes], name="effect_risks.SumHazardSlopes"):
    doing = "standardising over the patients"

    coef: np.ndarray  # with the intercept to which the baseline belongs
    cumulative: np.ndarray  # (strata, times)

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        n_strata, n_times = self.cumulative.shape
        return {"slopes": (n_times, len(levels_to_set(effect_feature(schema))), n_strata)}


class StandardisingRisks(UnderHazards):
    """Under a shared baseline. The waves are the smooth ones of `means`, and then one for each time.

    A time's wave is what an event adds to the cumulative baseline hazard by then. The gradients of the reply hold that
    baseline fixed.
    """

    cumulative: np.ndarray  # (strata, times)
    slopes: np.ndarray  # the total of `HazardSlopes`
    waves_at_events: np.ndarray  # as in `SumResiduals`
    means: np.ndarray
    sandwich: bool


class StandardiseRisks(StandardisingRisks, SumsRequest[StandardisedSums], name="effect_risks.StandardiseRisks"):
    doing = "standardising over the patients"

    def shapes(self, schema: Schema) -> dict[str, tuple[int, ...]]:
        return shapes_of_sums(schema, self.cumulative.shape[1], schema.design.width)
