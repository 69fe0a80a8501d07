"""How much wider the intervals are for the observed cells that a policy sets aside, to hide sparse gaps.

    python simulations/imputation_policy_cost.py [--studies 10] [--imputations 20]

Each made-up study is a logistic regression at four sites. A tenth of the patients lack a measurement, and 2% a column
of 0 and 1. Every standard error is set against that of the same study without a policy.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit

from dsml_flower import RunError, simulate
from dsml_flower.clients import Policy
from dsml_flower.strategies import Regression

SITE_SHARES = (0.2, 0.2, 0.3, 0.3)
SIZES = (200, 1000)
TERMS = ("age", "sbp", "smoker")
ON_TOTALS = {"policy": Policy(min_sites_in_total=3), "masked": True}
# Each is the method's settings, and the study's.
CASES = {
    "rules for the total": ({}, ON_TOTALS),
    "with --by-site": ({"by_site": True}, ON_TOTALS),
    "with --site-intercepts": ({"site_intercepts": True}, ON_TOTALS),
    "each site's own rules": ({}, {"policy": Policy()}),
}


def made_up_rows(n_rows: int, seed: int) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    age = random.normal(size=n_rows)
    sbp = 0.5 * age + random.normal(size=n_rows)
    smoker = random.random(n_rows) < 0.4
    columns = {
        "site": random.choice(list("abcd"), n_rows, p=SITE_SHARES),
        "age": age,
        "sbp": np.where(random.random(n_rows) < 0.1, np.nan, sbp),
        "smoker": np.where(random.random(n_rows) < 0.02, np.nan, smoker),
        "died": 1 * (random.random(n_rows) < expit(0.4 * age + 0.5 * sbp + 0.5 * smoker - 0.3)),
    }
    return pd.DataFrame(columns)


def slopes(rows: pd.DataFrame, imputations: int, of_method: dict, of_study: dict) -> pd.DataFrame:
    formula = f"died ~ {' + '.join(TERMS)}"
    run = simulate(Regression(**of_method), rows, site_column="site", formula=formula, impute=imputations, **of_study)
    return pd.DataFrame(run.report["coefficients"]).set_index("term").loc[list(TERMS), ["estimate", "std_error"]]


def costs(rows: pd.DataFrame, imputations: int) -> list[dict]:
    """Return each case's change of each standard error, and its largest move of an estimate in standard errors."""
    plain = {own: slopes(rows, imputations, {"site_intercepts": own}, {}) for own in (False, True)}
    records = []
    for name, (of_method, of_study) in CASES.items():
        without = plain["site_intercepts" in of_method]
        try:
            under = slopes(rows, imputations, of_method, of_study)
        except RunError:  # A small site's own rules refuse a rare value.
            records.append({"patients": len(rows), "case": name, "% refused": 100})
            continue
        wider = 100 * (under["std_error"] / without["std_error"] - 1)
        moved = ((under["estimate"] - without["estimate"]) / without["std_error"]).abs().max()
        figures = {**wider.add_suffix(", % wider"), "moved": moved, "% refused": 0}
        records.append({"patients": len(rows), "case": name, **figures})
    return records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--studies", type=int, default=10, help="of each size")
    parser.add_argument("--imputations", type=int, default=20)
    arguments = parser.parse_args()
    records = []
    for n_rows in SIZES:
        for seed in range(arguments.studies):
            records += costs(made_up_rows(n_rows, seed), arguments.imputations)
    print(pd.DataFrame(records).groupby(["patients", "case"], sort=False).mean().round(2).to_string())


if __name__ == "__main__":
    main()
