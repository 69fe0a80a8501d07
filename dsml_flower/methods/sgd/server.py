"""Parallel SGD with one average (Zinkevich, Weimer, Smola and Li, 2010)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dsml_flower.methods import advice
from dsml_flower.methods.base import Fit, StandardMethod
from dsml_flower.methods.checks import require_choice, require_count, require_number
from dsml_flower.methods.needs import Needs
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
from dsml_flower.methods.sgd.settings import OneShotSettings
from dsml_flower.models.linear import Logistic
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.errors import InputError
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import sites_named
from dsml_flower.tables.formula.support import compound_terms

WHEN_REPEATED = "one-shot SGD is FedAvg: each round starts from the last average."
_COST_OF_A_COLUMN = 15  # in a matrix product's multiply-adds: each update waits for the one before
_OVERHEAD_OF_AN_UPDATE = 20  # in columns


@dataclass(kw_only=True, eq=False)
class OneShotSGD(OneShotSettings, StandardMethod):
    """One common start, SGD at each site, one average.

    learning_rate, epochs, l2: as in `SGDLogistic`. Stock clients train in their own way.
    weighted: weight each site by its rows. False gives the plain mean.
    merge: "average", or "curvature", where the server minimises the sum of the sites' quadratic models.
    rounds: repeat from the average so many times. Above 1 that is FedAvg.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number(self, "learning_rate")
        require_number(self, "l2", may_be_zero=True)
        require_count(self, "epochs")
        require_count(self, "rounds")
        require_choice(self, "merge", ("average", "curvature"))
        if self.merge == "curvature" and not self.weighted:
            raise InputError("⟦merge=curvature⟧ weighs each site by its curvature. Leave out ⟦weighted=False⟧.")

    def train(self, sites: Federation) -> Fit:
        by_rows = self.weighted and self.merge == "average"
        # 1. All sites start from one point.
        coef = np.zeros((sites.outcome.n_linear_predictors, sites.design.width + 1))
        for server_round in range(1, self.rounds + 1):
            # 2. Each runs SGD on its own rows.
            total = sites.total(self.request(sites, coef, server_round), by_rows)
            # 3. The results are averaged.
            coef = self.merged(sites, total)
        return Fit(Logistic(coef), notes=list(self._notes_on_averaging(sites)))

    def _notes_on_averaging(self, sites: Federation) -> list[Notice]:
        notes = []
        if self.rounds > 1 and self.merge == "average":
            notes.append(Notice.general(f"With {self.rounds} rounds, {WHEN_REPEATED}"))
        if not self.weighted:
            included = _sites_in_a_plain_mean(sites)
            left_out = [site for site in sites.names if site not in included]
            if left_out:
                notes.append(
                    Notice.about(
                        left_out, f"The plain mean is without {sites_named(left_out)}, of a few patients or none."
                    )
                )
        return notes

    def request(self, sites: Federation, coef: np.ndarray, server_round: int) -> SGDRequest:
        """Return the request that has each site run SGD from `coef`."""
        settings = self.own_model()
        if self.merge == "curvature":
            require_narrow(sites.schema)
            return RunSGDWithCurvature(coef=coef, settings=settings, round=server_round)
        if self.weighted and sites.schema.options.weights:
            return RunWeightedSGD(coef=coef, settings=settings, round=server_round)
        return RunSGD(coef=coef, settings=settings, round=server_round)

    def merged(self, sites: Federation, total: Any) -> np.ndarray:
        """Return the coefficients that the total of the sites' replies gives."""
        if isinstance(total, WeightedCoefficients):
            return total.coef / total.mean_weight
        if self.merge == "curvature":
            return self._minimise_quadratic(sites, total)
        if self.weighted:  # Each site's coefficients were multiplied by its rows before they were added.
            return total.coef / total.rows
        return total.coef / len(_sites_in_a_plain_mean(sites))

    def _minimise_quadratic(self, sites: Federation, total: Quadratic) -> np.ndarray:
        """Return the coefficients that minimise the sum of the sites' quadratic models, plus the penalty."""
        # One-hot columns leave flat directions, so scikit-learn's default penalty is the least that is used.
        strength = max(1.0, self.l2 * sites.rows)
        strengths = np.append(np.full(sites.design.width, strength), 0)  # The intercept is not penalised.
        hessian = Penalty(sites.outcome.count, strengths).add_to(total.hessian.copy())
        coef = np.linalg.solve(hessian, total.moment)
        return for_every_class(coef.reshape(-1, sites.design.width + 1))

    def needs(self) -> Needs:
        reply = Coefficients if self.merge == "average" else Quadratic
        return Needs(replies=(reply,), takes_weights=True)

    def own_model(self) -> SGDSettings:
        """Return the settings with which a site runs SGD."""
        return SGDSettings(
            learning_rate=float(self.learning_rate), epochs=int(self.epochs), l2=float(self.l2), seed=int(self.seed)
        )

    def notes_under_own_rules(self, sites: Federation) -> list[Notice]:
        """Say how a site's training changes where the disclosure rules judge its own rows, and not a total."""
        if self.merge != "average":
            return []
        note = "Under its own rules, a site trains as if any value that few of its patients have were its commonest"
        if compound_terms(sites.design):
            note += ", and without the rows in any cell of an interaction or stretch of a spline that has few"
        return [Notice.general(f"{note} (min-group-rows).")]

    def advice(self, sites: Federation) -> list[Notice]:
        """Warn before the fit if it will take long, or if the sites differ too much for an average."""
        updates = (
            float(sites.rows)
            * self.epochs
            * self.rounds
            * sites.outcome.n_linear_predictors
            * advice.times_fitted(sites)
        )
        work = updates * _COST_OF_A_COLUMN * (sites.design.width + _OVERHEAD_OF_AN_UPDATE)
        warnings = advice.long_job(work, "Lower ⟦epochs⟧.")
        if self.merge == "curvature" or not advice.mixes_differ(sites):
            return warnings
        return [
            *warnings,
            Notice.general(
                "The sites' class mixes differ widely, and an average of their models will do badly. Use "
                "⟦strategy=newton⟧ for the pooled fit, or ⟦merge=curvature⟧ to keep to one training trip."
            ),
        ]


def _sites_in_a_plain_mean(sites: Federation) -> list[str]:
    """Return the sites that count. One of a few patients sends zeros, since it must look like one of none."""
    names = [site for site, member in sites.members.items() if not member.is_small]
    if not names:
        raise InputError("Each site has only a few patients, so none can give a model. Leave out ⟦weighted=False⟧.")
    return names
