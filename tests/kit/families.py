"""Rows with an overdispersed count and an ordinal outcome, at unequal sites. tests/families/r_answers/ has R's fits."""

import numpy as np
import pandas as pd

GRADES = ["none", "mild", "moderate", "severe", "fatal"]
SIZES = {"bern": 420, "leeds": 150, "oslo": 61, "pisa": 9}


def clinic(seed=0):
    random = np.random.default_rng(seed)
    site = np.repeat(list(SIZES), list(SIZES.values()))
    n_rows = len(site)
    age = random.normal(60, 10, n_rows).round()
    sex = random.choice(["F", "M"], n_rows)
    arm = random.choice(["A", "B", "C"], n_rows)
    years = random.uniform(0.5, 4, n_rows).round(2)
    risk = (age - 60) / 20 + 0.4 * (sex == "M") - 0.6 * (arm == "B") + 0.7 * (site == "leeds")
    score = np.digitize(risk + random.logistic(size=n_rows), [-1.2, -0.2, 0.8, 2.2])
    score[(site == "oslo") & (score == 2)] = 1  # Oslo lacks a middle class, and Pisa all but one.
    score[site == "pisa"] = 3
    columns = {"site": site, "age": age, "sex": sex, "arm": arm, "years": years, "score": score}
    return pd.DataFrame(columns).assign(
        grade=np.array(GRADES)[score],
        visits=random.poisson(years * np.exp(risk) * random.gamma(1.5, 1 / 1.5, n_rows)),
        cells=random.poisson(20_000 * np.exp(risk) * random.gamma(8, 1 / 8, n_rows)),
        doses=random.binomial(12, 0.3 * np.exp(risk / 4)),  # It varies less than Poisson's counts.
        copies=random.integers(1, 4, n_rows),
        weight=random.uniform(0.5, 2, n_rows).round(3),
        ward=np.char.add(site, (np.arange(n_rows) // 3).astype(str)),
    )
