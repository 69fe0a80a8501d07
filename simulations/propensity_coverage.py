"""How often the 95% intervals of a study under propensity weights cover the true effect.

Treatment depends on two covariates and on the site, and its effect differs between patients, so that each estimand has
its own. The true effects are those of a large cohort in which every patient has both treatments, weighted to the
estimand's patients.
"""

import argparse
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from dsml_flower import simulate
from dsml_flower.strategies import Regression

SCORE = "treated ~ x + z + site"
ESTIMANDS = ("ate", "att", "ato")
MODELS: dict[str, dict[str, Any]] = {
    "gaussian": {"formula": "change ~ treated"},
    "binomial": {"formula": "died ~ treated"},
    "cox": {"formula": "event ~ treated", "time": "days"},
}
ERRORS = {"stacked": None, "robust": "robust"}
N_FOR_THE_TRUTH = 200_000
Z_95 = 1.959964


def patients(n_rows: int, random: np.random.Generator) -> pd.DataFrame:
    site = random.choice(3, n_rows, p=[0.6, 0.3, 0.1])
    x = random.normal(size=n_rows)
    z = random.integers(0, 2, n_rows)
    score = expit(-1 + 0.6 * x + 0.5 * z + 0.4 * site)
    return pd.DataFrame({"site": np.array(list("abc"))[site], "x": x, "z": z, "score": score})


def with_outcomes(rows: pd.DataFrame, treated: np.ndarray, random: np.random.Generator) -> pd.DataFrame:
    n_rows = len(rows)
    risk = 0.7 * rows["x"] + 0.5 * rows["z"] + 0.4 * (rows["site"] == "b") - treated * (0.5 + 0.3 * rows["x"])
    days = random.exponential(500 * np.exp(-risk))
    followed = random.uniform(200, 1000, n_rows)
    return rows.assign(
        treated=treated,
        change=risk + random.normal(size=n_rows),
        died=(random.random(n_rows) < expit(risk - 0.5)).astype(int),
        days=np.minimum(days, followed),
        event=(days < followed).astype(int),
    )


def effect_in(rows: pd.DataFrame, family: str, se: str | None, **settings: Any) -> tuple[float, float]:
    """Return the treatment's coefficient and its standard error."""
    run = simulate(Regression(se=se), rows, site_column="site", family=family, **MODELS[family], **settings)
    line = next(line for line in run.report["coefficients"] if line["term"] == "treated")
    return line["estimate"], line["std_error"]


def true_effect(family: str, estimand: str) -> float:
    cohort = patients(N_FOR_THE_TRUTH, np.random.default_rng(0))
    both = pd.concat(with_outcomes(cohort, np.full(len(cohort), level), np.random.default_rng(1)) for level in (0, 1))
    tilts = {"ate": 0.5, "att": both["score"], "ato": both["score"] * (1 - both["score"])}
    return effect_in(both.assign(tilt=tilts[estimand]), family, None, weights="tilt")[0]


def one_study(n_rows: int, seed: int) -> pd.DataFrame:
    random = np.random.default_rng([2, seed])
    rows = patients(n_rows, random)
    return with_outcomes(rows, (random.random(n_rows) < rows["score"]).astype(int).to_numpy(), random)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=300)
    parser.add_argument("--rows", type=int, default=800)
    parser.add_argument("--families", nargs="+", default=list(MODELS), choices=list(MODELS))
    parser.add_argument("--estimands", nargs="+", default=ESTIMANDS, choices=ESTIMANDS)
    parser.add_argument("--errors", nargs="+", default=["stacked"], choices=list(ERRORS))
    asked = parser.parse_args()

    studies = [one_study(asked.rows, seed) for seed in range(asked.studies)]
    print(
        "| family | estimand | errors | truth | bias | SD | mean error | covered |\n|---|---|---|--:|--:|--:|--:|--:|"
    )
    for family in asked.families:
        for estimand in asked.estimands:
            truth = true_effect(family, estimand)
            for kind in asked.errors:
                fits = [effect_in(rows, family, ERRORS[kind], propensity=SCORE, estimand=estimand) for rows in studies]
                estimates, errors = np.transpose(fits)
                covered = np.mean(np.abs(estimates - truth) <= Z_95 * errors)
                figures = (truth, estimates.mean() - truth, estimates.std(ddof=1), errors.mean())
                cells = [family, estimand, kind, *(f"{figure:.3f}" for figure in figures), f"{covered:.1%}"]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
