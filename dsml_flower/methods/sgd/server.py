"""Parallel SGD with one average (Zinkevich, Weimer, Smola and Li, 2010)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dsml_flower.methods import advice
from dsml_flower.methods.base import Fit, Tunable, require_choice, require_count, require_number
from dsml_flower.methods.regression.logistic import for_every_class
from dsml_flower.methods.regression.messages import Quadratic, require_narrow
from dsml_flower.methods.regression.newton import Penalty
from dsml_flower.methods.sgd.messages import (
    Coefficients,
    RunSGD,
    RunSGDWithCurvature,
    RunWeightedSGD,
    SGDRequest,
    SGDSettings,
    WeightedCoefficients,
)
from dsml_flower.models.predictors import Logistic
from dsml_flower.protocol.messages import Reply
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import sites_named

WHEN_REPEATED = "one-shot SGD is FedAvg: each round starts from the last average."
_COST_OF_A_COLUMN = 15  # in a matrix product's multiply-adds: each update waits for the one before


@dataclass(kw_only=True, eq=False)
class OneShotSGD(Tunable):
    """One common start, SGD at each site, one average.

    learning_rate, epochs, l2: as in `SGDLogistic`. Stock clients train in their own way.
    weighted: weight each site by its rows. False gives the plain mean.
    merge: "average", or "curvature", where the server minimises the sum of the sites' quadratic models.
    rounds: repeat from the average so many times. Above 1 that is FedAvg.
    """

    learning_rate: float = 0.01
    epochs: int = 20
    l2: float = 0.0
    weighted: bool = True
    merge: str = "average"
    rounds: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number(self, "learning_rate")
        require_number(self, "l2", zero=True)
        require_count(self, "epochs")
        require_choice(self, "merge", ("average", "curvature"))
        if self.merge == "curvature" and not self.weighted:
            raise InputError("⟦merge=curvature⟧ weighs each site by its curvature. Leave out ⟦weighted=False⟧.")

    def train(self, sites: Federation) -> Fit:
        # 1. All sites start from one point.
        coef = np.zeros((sites.outcome.functions, sites.design.width + 1))
        for number in range(1, self.rounds + 1):
            # 2. Each runs SGD on its own rows, and 3. the results are averaged.
            weighted = self.weighted and self.merge == "average"
            coef = self.merged(sites, sites.total(self.request(sites, coef, number), weighted))
        repeated = self.rounds > 1 and self.merge == "average"
        notes = [f"With {self.rounds} rounds, {WHEN_REPEATED}"] if repeated else []
        left_out = [] if self.weighted else [site for site in sites.names if site not in _in_a_plain_mean(sites)]
        if left_out:
            notes.append(f"The plain mean is without {sites_named(left_out)}, of a few patients or none.")
        return Fit(Logistic(coef), notes=notes)

    def request(self, sites: Federation, coef: np.ndarray, number: int) -> SGDRequest:
        if self.merge == "average":
            kind = RunWeightedSGD if self.weighted and sites.schema.options.weights else RunSGD
            return kind(coef=coef, settings=self.own_model(), round=number)
        require_narrow(sites.schema)
        return RunSGDWithCurvature(coef=coef, settings=self.own_model(), round=number)

    def merged(self, sites: Federation, total: Any) -> np.ndarray:
        if isinstance(total, WeightedCoefficients):
            return total.coef / total.copies
        if self.merge == "average":
            return total.coef / (total.rows if self.weighted else len(_in_a_plain_mean(sites)))
        # One-hot columns leave flat directions, so scikit-learn's default penalty is the least that is used.
        strengths = np.append(np.full(sites.design.width, max(1.0, self.l2 * sites.rows)), 0)
        coef = np.linalg.solve(Penalty(sites.outcome.count, strengths).add_to(total.hessian.copy()), total.moment)
        return for_every_class(coef.reshape(-1, sites.design.width + 1))

    def replies(self) -> tuple[type[Reply], ...]:
        return (Coefficients if self.merge == "average" else Quadratic,)

    def own_model(self) -> SGDSettings:
        rate, l2 = float(self.learning_rate), float(self.l2)
        return SGDSettings(learning_rate=rate, epochs=int(self.epochs), l2=l2, seed=int(self.seed))

    def advice(self, sites: Federation) -> list[str]:
        updates = float(sites.rows) * self.epochs * self.rounds * sites.outcome.functions * advice.times_fitted(sites)
        warnings = advice.long_job(updates * _COST_OF_A_COLUMN * (sites.design.width + 20), "Lower ⟦epochs⟧.")
        if self.merge == "curvature" or not advice.mixes_differ(sites):
            return warnings
        return [
            *warnings,
            "The sites' class mixes differ widely, and an average of their models will do badly. Use "
            "⟦strategy=newton⟧ for the pooled fit, or ⟦merge=curvature⟧ to keep to one training trip.",
        ]


def _in_a_plain_mean(sites: Federation) -> list[str]:
    """A site of a few patients sends zeros for it, since it must look like a site of none."""
    names = [site for site, member in sites.members.items() if not member.is_small]
    if not names:
        raise InputError("Each site has only a few patients, so none can give a model. Leave out ⟦weighted=False⟧.")
    return names
