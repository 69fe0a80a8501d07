"""A cohort whose treatment depends on age, sex, stage and site, with an outcome for each family."""

import numpy as np
import pandas as pd

from dsml_flower import simulate
from dsml_flower.strategies import Regression
from kit.policies import MASKED_ON_TOTALS

SCORE = "treated ~ age + sex + stage + log(crp)"
_METHOD_SETTINGS = ("unadjusted", "by_site", "site_intercepts", "firth", "l1", "se", "C", "reference")


def confounded(sizes=(130, 70, 50, 30), seed=3, by_site=0.3):
    random = np.random.default_rng(seed)
    n_rows = sum(sizes)
    site = np.repeat(np.arange(len(sizes)), sizes)
    age = random.normal(60, 10, n_rows).round(1)
    is_male = random.random(n_rows) < 0.5
    stage = random.integers(3, size=n_rows)
    crp = random.lognormal(1, 0.5, n_rows).round(2)
    severity = 0.05 * (age - 60) + 0.4 * is_male + 0.3 * (stage - 1) + 0.3 * np.log(crp) - 0.5
    treated = random.random(n_rows) < 1 / (1 + np.exp(-severity - by_site * (site % 2) + 0.3))
    risk = severity - 0.5 * treated + 0.3 * treated * is_male
    days = random.exponential(500 * np.exp(-risk))
    censored_at = random.uniform(300, 1200, n_rows)
    return pd.DataFrame(
        {
            "site": np.array(list("abcdefgh"))[site],
            "age": age,
            "sex": np.where(is_male, "m", "f"),
            "stage": np.array(["I", "II", "III"])[stage],
            "crp": crp,
            "w": random.uniform(0.5, 2, n_rows).round(2),
            "treated": treated.astype(int),
            "sbp": (130 + 10 * risk + random.normal(0, 8, n_rows)).round(1),
            "died": (random.random(n_rows) < 1 / (1 + np.exp(-risk))).astype(int),
            "falls": random.negative_binomial(2, 2 / (2 + np.exp(risk))),
            "grade": np.digitize(risk + random.logistic(size=n_rows), [-0.7, 0.7]) + 1,
            "days": np.minimum(days, censored_at).round(4),
            "event": (days < censored_at).astype(int),
        }
    )


def weighted_fit(table, formula, **settings):
    """Fit under `SCORE` and the kit's policy, unless the settings say otherwise."""
    settings = {"propensity": SCORE, "site_column": "site", **MASKED_ON_TOTALS, **settings}
    method = Regression(**{name: settings.pop(name) for name in _METHOD_SETTINGS if name in settings})
    given = {name: value for name, value in settings.items() if value is not None}
    return simulate(method, table, formula=formula, **given)


def line_of(run, term="treated"):
    return next(line for line in run.report["coefficients"] if line["term"] == term)
