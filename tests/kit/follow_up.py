"""A cohort with late entry, competing events and strata, and the same patients in episodes."""

import numpy as np
import pandas as pd

from dsml_flower import simulate
from dsml_flower.strategies import Regression

SIZES = {"bern": 240, "leeds": 70, "oslo": 130, "pisa": 3}
_OF_THE_METHOD = ("C", "se", "unadjusted", "by_site")


def followed(seed=0):
    """Return a row for each patient. `status` is 1 for a relapse and 2 for a death, and `event` is 1 for a relapse."""
    random = np.random.default_rng(seed)
    site = np.repeat(list(SIZES), list(SIZES.values()))
    n_rows = len(site)
    age = random.normal(60, 10, n_rows).round()
    arm = random.choice(["A", "B"], n_rows)
    stage = random.choice(["I", "II", "III"], n_rows)
    risk = (age - 60) / 25 - 0.5 * (arm == "B") + 0.5 * (stage == "III") + 0.3 * (site == "leeds")
    waits = [
        random.uniform(5, 90, n_rows),
        random.exponential(50 * np.exp(-risk)),
        random.exponential(90 * np.exp((60 - age) / 15)),
    ]
    start = random.integers(0, 12, n_rows) * (random.random(n_rows) < 0.7)
    status = np.argmin(waits, axis=0)
    stop = start + np.ceil(np.min(waits, axis=0))  # with many ties
    columns = {"site": site, "id": np.arange(n_rows), "age": age, "arm": arm, "stage": stage}
    return pd.DataFrame(columns).assign(
        start=start,
        stop=stop,
        days=stop - start,
        status=status,
        event=1 * (status == 1),
        copies=random.integers(1, 4, n_rows),
        w=random.uniform(0.3, 3, n_rows).round(3),
    )


def episodes(seed=0):
    """Return the patients of `followed`, split where they begin a treatment."""
    patients = followed(seed).assign(treated=0)
    switch = patients.start + np.random.default_rng(seed + 1).integers(1, 40, len(patients))
    switches = switch < patients.stop
    before = patients[switches].assign(stop=switch[switches], status=0, event=0)
    after = patients[switches].assign(start=switch[switches], treated=1)
    return pd.concat([patients[~switches], before, after]).sort_values(["id", "start"]).reset_index(drop=True)


def fit(frame, formula, family="cox", **settings):
    strategy = Regression(family=family, **{name: settings.pop(name) for name in _OF_THE_METHOD if name in settings})
    sites = {site: rows.drop(columns="site") for site, rows in frame.groupby("site")}
    return simulate(strategy, sites, formula=formula, **{"time": "stop", "entry": "start", **settings})
