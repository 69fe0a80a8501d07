"""Hospitals whose tables have missing values."""

import numpy as np
import pandas as pd
from scipy.special import expit


def hospital(n_rows, seed, with_gaps=True):
    """A fifth of the patients lack `bmi`, and a seventh `stage`. `weight` helps to impute `bmi`."""
    random = np.random.default_rng(seed)
    age = random.normal(60, 10, n_rows).round(1)
    bmi = random.lognormal(3.25, 0.15, n_rows).round(1)
    smoker = random.integers(0, 2, n_rows)
    table = pd.DataFrame(
        {
            "age": age,
            "bmi": bmi,
            "weight": (2.9 * bmi + random.normal(0, 6, n_rows)).round(1),
            "smoker": smoker.astype(float),
            "stage": random.choice(["I", "II", "III"], n_rows),
            "days": random.integers(10, 900, n_rows),
            "sbp": (100 + 0.3 * age + 0.5 * bmi + random.normal(0, 10, n_rows)).round(2),
            "died": (random.random(n_rows) < expit((age - 60) / 15 + (bmi - 26) / 8 + smoker - 0.8)).astype(int),
        }
    )
    if with_gaps:
        table.loc[random.random(n_rows) < 1 / 5, "bmi"] = np.nan
        table.loc[random.random(n_rows) < 1 / 7, "stage"] = np.nan
    return table


def hospitals(sizes=(160, 100, 60), with_gaps=True):
    return {
        name: hospital(n_rows, seed, with_gaps) for seed, (name, n_rows) in enumerate(zip("abcde", sizes, strict=False))
    }
