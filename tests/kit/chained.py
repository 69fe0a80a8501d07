"""Made-up cohorts whose values are missing at random, by outcome and covariates, at sites of unequal size.

Run as a script, it writes them to a folder for tests/methods/regression/imputation/chains_answers.R.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

SITE_SHARES = np.array([2, 3, 4, 5, 6, 8, 10, 12]) / 50


def _chance(log_odds, random):
    return random.random(len(log_odds)) < 1 / (1 + np.exp(-log_odds))


def cohort(seed, n_rows=1200, shares=SITE_SHARES):
    """Return complete rows. The sites differ in `sbp` and `smoker`."""
    random = np.random.default_rng(seed)
    site = np.sort(random.choice(len(shares), n_rows, p=shares))
    age = random.normal(size=n_rows)
    sbp = 0.5 * age + random.normal(0, 0.4, len(shares))[site] + random.normal(size=n_rows)
    log_crp = 0.4 * sbp + random.normal(0, 0.6, n_rows)
    smoker = _chance(-0.5 + 0.6 * sbp + random.normal(0, 0.5, len(shares))[site], random)
    stage = np.digitize(0.5 * age + random.normal(size=n_rows), [-0.4, 0.7])
    risk = 0.4 * age + 0.5 * sbp + 0.4 * log_crp + 0.5 * smoker + 0.25 * stage
    time = random.exponential(np.exp(-risk))
    censoring = random.uniform(0.1, 2, n_rows)
    columns = {
        "site": np.char.add("s", site.astype(str)),
        "age": 60 + 10 * age,
        "sbp": 130 + 15 * sbp,
        "crp": 4 * np.exp(log_crp),
        "smoker": smoker.astype(float),
        "stage": np.array(["I", "II", "III"], object)[stage],
        "died": _chance(risk - 1, random).astype(int),
        "score": risk + random.normal(size=n_rows),
        "falls": random.poisson(censoring * np.exp(risk / 2)),
        "years": censoring,
        "time": np.minimum(time, censoring) + 0.001,
        "event": (time < censoring).astype(int),
    }
    return pd.DataFrame(columns).round(4)


def visits(seed, n_patients=300, n_visits=4):
    """Return complete rows, several for each patient. `bmi` is the patient's, and `sbp` the visit's."""
    random = np.random.default_rng(seed)
    patient = np.repeat(np.arange(n_patients), n_visits)
    age, bmi, usual_sbp, frailty = random.normal(size=(4, n_patients))[:, patient]
    sbp = 0.3 * bmi + usual_sbp + random.normal(0, 0.6, len(patient))
    columns = {
        "site": np.array(["a", "b", "b", "c", "c", "c"])[patient % 6],
        "patient": patient,
        "age": 60 + 10 * age,
        "bmi": 27 + 4 * bmi,
        "sbp": 130 + 15 * sbp,
        "score": 0.3 * age + 0.4 * bmi + 0.5 * sbp + frailty + random.normal(0, 0.7, len(patient)),
    }
    return pd.DataFrame(columns).round(4)


def with_gaps(table, columns, outcome, seed=0, log_odds=-1.3):
    """Return the table with gaps, which are likelier with a high outcome, and most of all in the old who have one."""
    random = np.random.default_rng([seed, 1])
    high = np.where(table[outcome] > table[outcome].mean(), 1, -1)
    table = table.copy()
    for column in columns:
        table.loc[_chance(log_odds + high * (0.5 + 0.08 * (table["age"].to_numpy() - 60)), random), column] = np.nan
    return table


def lacking(table, column, site="s5"):
    return table.assign(**{column: table[column].mask(table["site"] == site)})


def _visits_with_gaps():
    table = with_gaps(visits(5), ["sbp"], "score")
    first_age = table["age"] > 60
    return table.assign(bmi=table["bmi"].mask(table["patient"] % np.where(first_age, 3, 7) == 0))


# Each is its rows, and its study's settings.
CASES = {
    "every kind of column": (
        lambda: with_gaps(cohort(1), ["sbp", "crp", "smoker", "stage"], "died"),
        {"formula": "died ~ age + sbp + log(crp) + smoker + stage"},
    ),
    "a site lacks a measurement": (
        lambda: lacking(with_gaps(cohort(2), ["sbp", "crp"], "score"), "sbp"),
        {"formula": "score ~ age + sbp + log(crp)", "family": "gaussian"},
    ),
    "a site lacks two classes": (
        lambda: lacking(with_gaps(cohort(3), ["smoker"], "died"), "smoker"),
        {"formula": "died ~ age + sbp + smoker"},
    ),
    "visits": (_visits_with_gaps, {"formula": "score ~ age + bmi + sbp + (1 | patient)", "family": "gaussian"}),
}

if __name__ == "__main__":
    for name, (rows, _) in CASES.items():
        rows().to_csv(Path(sys.argv[1], f"{name}.csv"), index=False)
