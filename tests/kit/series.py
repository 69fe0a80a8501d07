"""A clinic with one patient who stands out, and studies of it at sites that remember them."""

import numpy as np
import pandas as pd
import pytest

from dsml_flower import describe, simulate
from dsml_flower.strategies import Regression
from dsml_flower.support.errors import RunError
from kit.policies import ON_TOTALS

NEAR = "it would single out fewer patients"
OLDEST = 7  # the row of the one patient aged 97, who alone has HIV and no treatment


def clinic(rows=360, seed=0):
    random = np.random.default_rng(seed)
    hiv = (random.random(rows) < 0.3).astype(int)
    frame = pd.DataFrame(
        {
            "site": np.resize(["a", "b", "c"], rows),
            "age": random.uniform(30, 85, rows).round(2),
            "cd4": random.normal(600, 120, rows).round(1),
            "bmi": random.normal(27, 4, rows).round(1),
            "sex": random.choice(["f", "m"], rows),
            "ward": random.choice(["east", "north", "west"], rows),
            "hiv": hiv,
            "art": hiv,
            "died": (random.random(rows) < 0.35).astype(int),
        }
    )
    frame.loc[OLDEST, ["age", "hiv", "art"]] = 97, 1, 0
    return frame


class Series:
    """Studies whose sites keep their memories in one folder."""

    def __init__(self, folder, policy=ON_TOTALS, frame=None):
        self.folder, self.policy, self.frame = folder, policy, clinic() if frame is None else frame

    def _shared(self, policy):
        return {"site_column": "site", "audit": self.folder, "policy": policy or self.policy}

    def describe(self, frame=None, policy=None, formula="~ cd4", **settings):
        frame = self.frame if frame is None else frame
        return describe(frame, formula=formula, **self._shared(policy), **settings)

    def fit(self, formula, method=None, family="gaussian", **settings):
        method = method or Regression()
        return simulate(method, self.frame, formula=formula, family=family, **self._shared(None), **settings)


def refusal(study, *arguments, **settings):
    with pytest.raises(RunError, match=NEAR) as caught:
        study(*arguments, **settings)
    return str(caught.value)
