"""A setting that is said to have had no effect has none."""

import numpy as np
import pandas as pd
import pytest
from kit.policies import ON_TOTALS

from dsml_flower import simulate
from dsml_flower.strategies import OneShotSGD, Regression


@pytest.mark.parametrize("strategy", [Regression(), OneShotSGD()], ids=["newton", "sgd"])
@pytest.mark.parametrize("validation", [{}, {"cv": 2}, {"cv": 5}, {"holdout": 0.3}], ids=str)
def test_probability_changes_nothing_in_a_logistic_model(strategy, validation):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"x": random.normal(size=300), "ward": np.where(np.arange(300) < 18, "burns", "east")})
    rows["y"] = random.random(300) < 1 / (1 + np.exp(-rows["x"]))
    how = {"formula": "y ~ x + ward", "sites": 3, "policy": ON_TOTALS, **validation}
    plain, asked = (simulate(strategy, rows, probability=wanted, **how) for wanted in (False, True))
    assert asked.report.get("validation") == plain.report.get("validation")
    assert np.array_equal(asked.model.predict_proba(rows), plain.model.predict_proba(rows))
    assert any("had no effect" in note for note in asked.report["notes"])
