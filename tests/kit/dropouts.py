"""A made-up trial with repeated visits, in which each patient's number of visits is given."""

import numpy as np
import pandas as pd


def trial(visits, n_sites=4, seed=0):
    """Return a row for each visit. The patients are dealt to the sites in turn, and the last is `P0`."""
    random = np.random.default_rng(seed)
    n_patients = len(visits)
    patient = np.repeat(np.arange(n_patients), visits)
    week = np.concatenate([np.arange(count) for count in visits])
    treated = random.integers(0, 2, n_patients)[patient]
    age = random.normal(60, 10, n_patients).round()[patient]
    effects = random.normal(0, 1, n_patients)[patient] + random.normal(0, 0.5, n_sites)[patient % n_sites]
    trend = (0.3 + random.normal(0, 0.2, n_patients)[patient]) * week
    return pd.DataFrame(
        {
            "centre": [f"c{number % n_sites:02}" for number in patient],
            "patient_id": [f"P{n_patients - 1 - number}" for number in patient],
            "week": week,
            "arm": np.where(treated, "drug", "control"),
            "age": age,
            "y": (0.5 * treated + 0.02 * age + trend + effects + random.normal(size=len(patient))).round(4),
        }
    )
