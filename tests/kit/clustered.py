"""Visits of patients at sites, with random effects at both levels."""

import numpy as np
import pandas as pd


def clustered(sizes=(30, 45, 60, 35, 50, 40), visits=1, seed=0, site_sd=0.7, slope_sd=0.4):
    """Return one table with so many patients at each site. `y` is a measurement, `ill` a class and `falls` a count."""
    random = np.random.default_rng(seed)
    site = np.repeat(np.arange(len(sizes)), sizes)
    treated = np.concatenate([np.arange(size) % 2 for size in sizes])
    intercepts = random.normal(0, site_sd, len(sizes))[site]
    slopes = random.normal(0.5, slope_sd, len(sizes))[site]
    age = random.normal(60, 10, len(site)).round(1)
    own = random.normal(0, 0.8 if visits > 1 else 0, len(site))
    patient = np.repeat(np.arange(len(site)), visits)
    visit = np.tile(np.arange(visits), len(site))
    predictor = (intercepts + slopes * treated + 0.03 * (age - 60) + own)[patient] + 0.2 * visit - 0.3
    return pd.DataFrame(
        {
            "centre": [f"c{number:02}" for number in site[patient]],
            "patient_id": [f"P{number}" for number in patient],
            "visit": visit,
            "arm": np.where(treated[patient], "drug", "control"),
            "age": age[patient],
            "y": (20 + 3 * (predictor + random.normal(size=len(patient)))).round(3),
            "ill": (predictor + random.logistic(size=len(patient)) > 0).astype(int),
            "falls": random.poisson(np.exp(predictor / 2)),
            "dose": (3 + treated[patient] + random.uniform(0, 1, len(patient))).round(2),
        }
    )


TRIAL = clustered((40, 90, 60, 120, 50, 70, 80, 45, 100, 55), slope_sd=0.7)
