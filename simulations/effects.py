"""The bias of standardised risks and rates, and how often their 95% intervals hold the truth.

    python simulations/effects.py --repeats 400

Each repeat makes up new rows at three sites. The truth is the mean over a million patients of the model that made
them. Two standard errors of a coverage near 95% are 2.2 points with 400 repeats.
"""

import argparse
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from output import markdown, positive
from scipy.special import expit

from dsml_flower import simulate
from dsml_flower.strategies import Regression

ROWS = 600
POPULATION = 1_000_000
WARD_ROWS = 10
TIME = 1.0
Random = np.random.Generator


class Scenario(NamedTuple):
    mean: Callable[[np.ndarray], np.ndarray]  # of the linear predictor
    observe: Callable[[Random, pd.DataFrame], pd.DataFrame]
    study: dict[str, Any]
    site_spread: float = 0.0  # The sites' linear predictors are minus this, 0 and this.
    ward_sd: float = 0.0


def patients(random: Random, n_rows: int, scenario: Scenario) -> pd.DataFrame:
    """Sicker patients are treated more often, and gain more by it."""
    ward = np.arange(n_rows) // WARD_ROWS
    rows = pd.DataFrame({"ward": ward, "site": ward % 3, "x": random.normal(size=n_rows)})
    surroundings = scenario.site_spread * (rows.site - 1)
    rows["treated"] = 1 * (random.random(n_rows) < expit(0.5 * rows.x + surroundings))
    rows["if_0"] = -0.5 + rows.x + surroundings + scenario.ward_sd * random.normal(size=ward.max() + 1)[ward]
    rows["if_1"] = rows.if_0 - 0.6 - 0.6 * rows.x
    rows["mean"] = scenario.mean(np.where(rows.treated, rows.if_1, rows.if_0))
    return rows


def classes(random: Random, rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(y=1 * (random.random(len(rows)) < rows["mean"]))


def cases_and_some_controls(random: Random, rows: pd.DataFrame) -> pd.DataFrame:
    rows = classes(random, rows)
    chance = np.where(rows.y == 1, 1, 0.4)
    return rows.assign(weight=1 / chance)[random.random(len(rows)) < chance]


def overdispersed_counts(random: Random, rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(y=random.poisson(rows["mean"] * random.gamma(3, 1 / 3, len(rows))))


def risk_by_the_time(log_hazard: np.ndarray) -> np.ndarray:
    return -np.expm1(-TIME * np.exp(log_hazard))


def censored_times(random: Random, rows: pd.DataFrame) -> pd.DataFrame:
    lived = random.exponential(np.exp(-np.where(rows.treated, rows.if_1, rows.if_0)))
    followed = random.uniform(0, 3 * TIME, len(rows))
    return rows.assign(y=1 * (lived < followed), years=np.minimum(lived, followed))


LOGISTIC = {"family": "binomial"}
COX = {"family": "cox", "time": "years", "times": [TIME]}
SCENARIOS = {
    "logistic": Scenario(expit, classes, LOGISTIC),
    "logistic, with 40% of the controls weighted": Scenario(
        expit, cases_and_some_controls, LOGISTIC | {"weights": "weight"}
    ),
    "logistic, with unlike sites and their intercepts": Scenario(
        expit, classes, LOGISTIC | {"site_intercepts": True}, site_spread=0.7
    ),
    "logistic, with a random intercept for 60 wards": Scenario(
        expit, classes, LOGISTIC | {"formula": "y ~ treated * x + (1 | ward)"}, ward_sd=1.0
    ),
    "Poisson, of overdispersed counts": Scenario(np.exp, overdispersed_counts, {"family": "poisson"}),
    "Cox, with unlike sites": Scenario(risk_by_the_time, censored_times, COX, site_spread=0.7),
}


def truth(scenario: Scenario) -> np.ndarray:
    """In the order of the report: the two means, their difference and their ratio."""
    rows = patients(np.random.default_rng(0), POPULATION, scenario)
    untreated, treated = (scenario.mean(rows[column].to_numpy()).mean() for column in ("if_0", "if_1"))
    return np.array([untreated, treated, treated - untreated, treated / untreated])


def effects(scenario: Scenario, seed: int) -> list[list[float]]:
    random = np.random.default_rng(seed)
    rows = scenario.observe(random, patients(random, ROWS, scenario))
    study = {"formula": "y ~ treated * x"} | scenario.study
    method = Regression(site_intercepts=study.pop("site_intercepts", False))
    run = simulate(method, rows, site_column="site", effect="treated", **study)
    return [[effect[key] for key in ("estimate", "ci_low", "ci_high")] for effect in run.report["effects"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=positive, default=400)
    parser.add_argument("--only", default="", help="the scenarios whose names hold this text")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    rows = []
    for name, scenario in SCENARIOS.items():
        if options.only not in name:
            continue
        estimates, low, high = np.array([effects(scenario, seed) for seed in range(options.repeats)]).T
        true = truth(scenario)[:, None]
        coverage = np.mean((low <= true) & (true <= high), axis=1)
        bias = np.mean(estimates - true, axis=1)
        rows.append([name, *(f"{value:+.3f}" for value in bias[:2]), *(f"{share:.1%}" for share in coverage)])
    header = ["model", "bias, untreated", "bias, treated", "coverage, untreated", "treated", "difference", "ratio"]
    print(markdown(f"{options.repeats:,} repeats", header, rows))


if __name__ == "__main__":
    main()
