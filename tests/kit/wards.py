"""Made-up rows in wards and patients, at sites of very unequal size, with an outcome of each family."""

from functools import cache

import numpy as np
import pandas as pd

from dsml_flower import simulate
from dsml_flower.strategies import Regression

SIZES = (310, 45, 120, 24, 75, 180, 36, 60)
OUTCOMES = {"sbp": "gaussian", "level": "gaussian", "died": "binomial", "relapse": "binomial", "falls": "poisson"}
_METHOD = ("reference", "unadjusted", "by_site", "rounds")


@cache
def _rows(sizes, seed):
    random = np.random.default_rng(seed)
    n_rows = sum(sizes)
    site = np.repeat(np.arange(len(sizes)), sizes)
    place = np.concatenate([np.arange(size) for size in sizes])
    last_ward = np.maximum(np.array(sizes) // 12 - 1, 0)[site]  # It takes the rest, so that no ward is tiny.
    ward = pd.factorize(site * n_rows + np.minimum(place // 12, last_ward))[0]
    visits = np.repeat(np.arange(n_rows), random.integers(2, 6, n_rows))
    person = pd.factorize(site * n_rows + visits[place])[0]

    def effects(groups, sd):
        return random.normal(0, sd, groups.max() + 1)[groups]

    year = random.uniform(1990, 2020, n_rows).round(1)  # far from 0, beside its spread
    dose = random.normal(0.002, 0.0005, n_rows).round(6)  # in tiny units
    trt = random.integers(0, 2, n_rows)
    arm = random.choice(["A", "B", "C"], n_rows)
    fixed = (year - 2005) / 25 + 500 * (dose - 0.002) - 0.4 * trt + 0.3 * (arm == "B")
    risk = fixed + effects(site, 1.2) + effects(ward, 0.5) + effects(site, 0.5) * trt
    risk += (
        effects(site, 0.04) * (year - 2005) + effects(ward, 700) * (dose - 0.002) + effects(site, 0.5) * (arm == "C")
    )
    years = random.uniform(0.5, 3, n_rows).round(2)
    noise = random.normal(0, 1, n_rows)
    return pd.DataFrame(
        {
            "site": [f"s{number}" for number in site],
            "ward": [f"w{number}" for number in ward],
            "person": [f"p{number}" for number in person],
            "year": year,
            "dose": dose,
            "trt": trt,
            "arm": arm,
            "beds": random.permutation(np.linspace(200, 800, len(sizes))).round()[site],
            "years": years,
            "copies": random.integers(1, 4, n_rows),
            "sbp": (130 + 12 * risk + random.normal(0, 10, n_rows)).round(2),
            "died": 1 * (risk + random.logistic(size=n_rows) > 0.5),
            "falls": random.poisson(years * np.exp(risk / 2)),
            "relapse": 1 * (fixed + effects(person, 4) + random.logistic(size=n_rows) > 0),
            # The sites differ less in this than chance would have them, so its variance is estimated as 0.
            "level": (fixed + noise - pd.Series(noise).groupby(site).transform("mean")).round(4),
        }
    )


def wards(sizes=SIZES, seed=0):
    return _rows(sizes, seed).copy()


def fit_mixed(frame, formula, **settings):
    """Fit a formula whose outcome says what its family is."""
    family = OUTCOMES[formula.split()[0]]
    strategy = Regression(family=family, **{name: settings.pop(name) for name in _METHOD if name in settings})
    if family == "poisson":
        settings["exposure"] = "years"
    unused = [name for name in ("ward", "person") if name not in formula + settings.get("against", "")]
    return simulate(strategy, frame.drop(columns=unused), site_column="site", formula=formula, **settings)
