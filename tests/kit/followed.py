"""Cohorts with a time to an event, at three sites of unequal size, and the models whose baselines R has worked out."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from dsml_flower import simulate
from dsml_flower.strategies import Regression
from kit.policies import MASKED_ON_TOTALS

NEW_PATIENTS = pd.DataFrame({"x": [-1.0, 0.0, 1.0], "z": [0, 0, 1], "g": ["u", "v", "u"]})
DAYS = (200, 365, 777, 1000)
YEARS = (1, 2, 2.5, 4)
_YEAR = 400


def followed(n_rows=900, seed=0, effect=0.5, longest=2000, yearly=False, entry=False, competing=False, trial=False):
    random = np.random.default_rng(seed)
    site = random.choice(["a", "b", "c"], n_rows, p=[0.6, 0.3, 0.1])
    x = random.normal(size=n_rows)
    z = 1 * (site == "b") if trial else random.binomial(1, 0.4, n_rows)
    g = random.choice(["u", "v"], n_rows)
    risk = np.exp(effect * (x + z) + 0.3 * (site == "b"))
    lived = np.where(g == "u", 1000, 1500) * (random.exponential(size=n_rows) / risk) ** (1 / 1.3)
    ends = np.column_stack([random.uniform(0, longest, n_rows), lived, random.exponential(1500, n_rows)])
    if trial:
        ends[site == "b", 0] = 730
    ends = ends if competing else ends[:, :2]
    rows = pd.DataFrame({"site": site, "x": x, "z": z, "g": g, "time": ends.min(axis=1), "status": ends.argmin(axis=1)})
    rows = rows.assign(sampled=random.uniform(0.3, 3, n_rows), copies=random.integers(1, 4, n_rows))
    rows["family"] = rows["site"] + (rows.index // 6).astype(str)
    if entry:
        rows["start"] = random.uniform(0, 600, n_rows) * random.binomial(1, 0.7, n_rows)
        rows = rows[rows["start"] < rows["time"]].reset_index(drop=True)
    if yearly:
        rows["time"] = np.ceil(rows["time"] / _YEAR)
    if yearly and entry:
        rows["start"] = np.floor(rows["start"] / _YEAR)
    return rows


def fit(rows, terms="x + z", family="cox", method=None, **settings):
    rows = rows if "group" in settings else rows.drop(columns="family")
    strategy = Regression(family=family, **(method or {}))
    settings = MASKED_ON_TOTALS | settings
    return simulate(strategy, rows, site_column="site", formula=f"status ~ {terms}", time="time", **settings)


class Case(NamedTuple):
    rows: dict
    settings: dict

    @property
    def times(self):
        return YEARS if self.rows.get("yearly") else DAYS

    def fit(self, **settings):
        return fit(followed(**self.rows), **self.settings, **settings)


CASES = {
    "plain": Case({}, {}),
    "yearly": Case({"yearly": True, "effect": 1.2}, {}),
    "entry": Case({"entry": True, "n_rows": 1500}, {"entry": "start"}),
    "strata": Case({"n_rows": 1500}, {"terms": "x + z + strata(g)"}),
    "trial": Case({"trial": True}, {"weights": "sampled"}),
    "fine-gray": Case({"competing": True, "n_rows": 1500}, {"family": "fine-gray", "competing": [2]}),
    "strong": Case({"effect": 1.5, "n_rows": 1500}, {}),
    "60 events": Case({"n_rows": 170, "longest": 1100}, {}),
    "yearly entry": Case({"yearly": True, "entry": True}, {"entry": "start"}),
    "frequencies": Case({"yearly": True}, {"weights": "copies"}),
    "sampled years": Case({"yearly": True}, {"weights": "sampled"}),
    "clustered": Case({}, {"group": "family"}),
    "fine-gray years": Case({"competing": True, "yearly": True}, {"family": "fine-gray", "competing": [2]}),
}


def write_cases(folder):
    for name, case in CASES.items():
        followed(**case.rows).to_csv(f"{folder}/{name}.csv", index=False)
