"""A cohort with a time to an event, late entry and a competing event, at sites of unequal size."""

import numpy as np
import pandas as pd

SIZES = {"a": 900, "b": 500, "c": 300, "d": 200, "e": 150, "f": 8, "g": 3, "h": 9}


def followed_patients(seed=0, sizes=None):
    """`status` is 1 for the event and 2 for the competing one. `died` takes the latter for censoring."""
    random = np.random.default_rng(seed)
    sites = np.repeat(list(sizes or SIZES), list((sizes or SIZES).values()))
    n_rows = len(sites)
    age = random.normal(60, 10, n_rows).round(2)
    frailty = random.normal(0, 0.25, 26)[np.unique(sites, return_inverse=True)[1]]
    event = 1500 * random.weibull(1.2, n_rows) * np.exp(-(0.06 * (age - 60) + frailty) / 1.2)
    ends = np.column_stack([random.uniform(200, 2500, n_rows), event, random.exponential(4000, n_rows)])
    status = ends.argmin(axis=1)
    columns = {"site": sites, "age": age, "sex": random.choice(["f", "m"], n_rows), "days": np.ceil(ends.min(axis=1))}
    columns |= {"status": status, "died": (status == 1).astype(int)}
    columns["entry"] = np.where(random.random(n_rows) < 0.3, 0, random.integers(0, 900, n_rows))
    return pd.DataFrame(columns)
