"""Made-up cohorts with gaps, for the models that take more than one linear predictor or one fit.

From tests/, `python -m kit.chained_models FOLDER` writes them for methods/regression/imputation/models_answers.R.
"""

import sys
from pathlib import Path

import numpy as np

from kit.chained import cohort, with_gaps

FOUR_SITES = np.array([0.1, 0.2, 0.3, 0.4])


def _competing_risks():
    table = cohort(11, 800, FOUR_SITES)
    random = np.random.default_rng(11)
    other_time = random.exponential(2 * np.exp(0.3 * (table["sbp"] - 130) / 15)).round(4) + 0.001
    status = np.where(other_time < table["time"], 2, table["event"])
    table = table.assign(time=np.minimum(table["time"], other_time), status=status, event=1 * (status == 1))
    return with_gaps(table, ["sbp", "smoker"], "event")


def _three_classes():
    table = cohort(12, 800, FOUR_SITES)
    table["grade"] = np.array(["a", "b", "c"])[np.digitize(table["score"], [-0.3, 1.2])]
    return with_gaps(table, ["sbp", "smoker"], "score")


def _sites_with_own_risks():
    table = cohort(13)
    random = np.random.default_rng(13)
    site_effects = random.normal(0, 0.8, 8)[table["site"].str[1:].astype(int)]
    table["died"] = 1 * (table["score"] + site_effects + random.normal(size=len(table)) > 1)
    return with_gaps(table, ["sbp", "smoker"], "died")


# Each is its rows, and its study's settings.
CASES = {
    "fine-gray": (
        _competing_risks,
        {"formula": "status ~ age + sbp + smoker", "family": "fine-gray", "time": "time", "competing": ["2"]},
    ),
    "three classes": (_three_classes, {"formula": "grade ~ age + sbp + smoker"}),
    "logistic mixed": (_sites_with_own_risks, {"formula": "died ~ age + sbp + smoker + (1 | site)"}),
    "propensity": (
        lambda: with_gaps(cohort(14, 800, FOUR_SITES), ["sbp", "crp"], "died"),
        {"formula": "died ~ smoker", "propensity": "smoker ~ age + sbp + log(crp)"},
    ),
}

if __name__ == "__main__":
    for name, (rows, _) in CASES.items():
        rows().to_csv(Path(sys.argv[1], f"{name}.csv"), index=False)
