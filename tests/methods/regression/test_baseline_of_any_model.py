"""An additive Cox model that equals a regression has that regression's baseline hazard."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from kit.follow_ups import follow_ups
from kit.policies import MASKED_ON_TOTALS

from dsml_flower import simulate
from dsml_flower.clients import Policy
from dsml_flower.methods.additive.grid import Cuts, Grid
from dsml_flower.methods.additive.predictor import AdditivePredictor
from dsml_flower.methods.base import Fit, Method
from dsml_flower.methods.needs import Needs
from dsml_flower.methods.regression.hazards.of_any_model import replies_for_a_baseline, with_baseline_hazard
from dsml_flower.strategies import Regression

NEW = pd.DataFrame({"arm": ["A", "B", "C"]})
SLOW = pytest.mark.slow
pytestmark = pytest.mark.filterwarnings("ignore:The risks at")


@dataclass(kw_only=True)
class ByArm(Method):
    log_hazard_ratios: tuple[float, ...] = ()

    def needs(self):
        return Needs(families=("cox",), takes_weights=True, replies_by_options=replies_for_a_baseline)

    def train(self, sites):
        grid = Grid((Cuts("arm", np.empty(0), np.arange(3), gap_cell=0),))
        values = np.array(self.log_hazard_ratios)[:, None]
        return with_baseline_hazard(sites, lambda _: Fit(AdditivePredictor(grid, values - values.mean(), np.zeros(1))))


@pytest.mark.parametrize(
    "settings",
    [
        MASKED_ON_TOTALS,
        pytest.param({"policy": Policy()}, marks=SLOW),
        pytest.param({"weights": "weight", "entry": "joined"}, marks=SLOW),
        pytest.param({"weights": "copies", **MASKED_ON_TOTALS}, marks=SLOW),
    ],
)
def test_its_risks_are_the_regressions(settings):
    sites = {site: rows.drop(columns="site") for site, rows in follow_ups((400, 150, 250)).groupby("site")}
    settings = {"formula": "event ~ arm", "time": "days", "family": "cox", **settings}
    regression = simulate(Regression(), sites, **settings).model
    additive = simulate(ByArm(log_hazard_ratios=tuple(regression.decision_function(NEW))), sites, **settings).model
    np.testing.assert_allclose(
        additive.predict(NEW, times=[365, 900]), regression.predict(NEW, times=[365, 900]), atol=1e-3
    )
