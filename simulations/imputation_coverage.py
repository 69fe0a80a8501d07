"""How often the 95% intervals hold the truth, from complete cases and under --impute.

    python simulations/imputation_coverage.py

Each made-up study has six sites of unequal size. A measurement and a 0/1 column are missing at random, by the outcome
and by age, and the second largest site never recorded the measurement. A coverage is within 2.5 points of its true
value with 300 studies (two standard errors).
"""

import argparse
import logging

import numpy as np
import pandas as pd
from output import markdown, positive

from dsml_flower import simulate
from dsml_flower.clients import Policy
from dsml_flower.strategies import Regression

SITE_SHARES = np.array([2, 3, 4, 6, 7, 8]) / 30
LACKING_SITE = 4
TRUTH = {"age": 0.4, "marker": 0.5, "smoker": 0.5}
SETTINGS = {
    "gaussian": {"formula": "score ~ age + marker + smoker"},
    "binomial": {"formula": "died ~ age + marker + smoker"},
    "cox": {"formula": "event ~ age + marker + smoker", "time": "time"},
}


def chance(log_odds: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return log_odds + random.logistic(size=len(log_odds)) > 0


def made_up(family: str, n_rows: int, seed: int) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    site = random.choice(len(SITE_SHARES), n_rows, p=SITE_SHARES)
    age = random.normal(size=n_rows)
    marker = 0.5 * age + random.normal(0, 0.3, len(SITE_SHARES))[site] + random.normal(size=n_rows)
    smoker = chance(-0.5 + 0.6 * marker, random)
    risk = TRUTH["age"] * age + TRUTH["marker"] * marker + TRUTH["smoker"] * smoker
    score = risk + random.normal(size=n_rows)
    died = chance(risk - 0.5, random)
    time = random.exponential(np.exp(-risk))
    censoring = random.uniform(0.1, 2, n_rows)
    event = time < censoring

    is_ill = {"gaussian": score > 0, "binomial": died, "cox": event}[family]
    gap_log_odds = -1.5 + np.where(is_ill, 1, -1) * (0.3 + age)
    columns = {
        "site": np.char.add("s", site.astype(str)),
        "age": age,
        "marker": np.where(chance(gap_log_odds, random) | (site == LACKING_SITE), np.nan, marker),
        "smoker": np.where(chance(gap_log_odds, random), np.nan, smoker),
    }
    return pd.DataFrame(columns).assign(score=score, died=1 * died, event=1 * event, time=np.minimum(time, censoring))


def errors_and_hits(table: pd.DataFrame, family: str, **settings: object) -> np.ndarray:
    """Return each term's estimate less the truth, and whether its interval holds the truth."""
    run = simulate(Regression(family=family), table, site_column="site", **SETTINGS[family], **settings)
    lines = {line["term"]: line for line in run.report["coefficients"]}
    errors = [lines[term]["estimate"] - truth for term, truth in TRUTH.items()]
    shown = {term: truth if family == "gaussian" else np.exp(truth) for term, truth in TRUTH.items()}
    hits = [lines[term]["ci_low"] <= truth <= lines[term]["ci_high"] for term, truth in shown.items()]
    return np.array([errors, hits])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--studies", type=positive, default=300)
    parser.add_argument("--rows", type=positive, default=800)
    parser.add_argument("--impute", type=positive, default=10)
    parser.add_argument("--families", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--masked", action="store_true", help="impute masked, with rules for the total")
    given = parser.parse_args()
    logging.disable(logging.WARNING)  # Every study of complete cases warns of the rows that it loses.
    imputing = {"impute": given.impute}
    if given.masked:
        imputing |= {"masked": True, "policy": Policy(min_sites_in_total=3)}

    lines = []
    for family in given.families:
        results: dict[str, list[np.ndarray]] = {"complete cases": [], "imputed": []}
        for seed in range(given.studies):
            table = made_up(family, given.rows, seed)
            results["complete cases"].append(errors_and_hits(table, family))
            results["imputed"].append(errors_and_hits(table, family, seed=seed, **imputing))
        for analysis, by_study in results.items():
            biases, coverages = np.mean(by_study, axis=0)
            cells = [f"{coverage:.1%} ({bias:+.3f})" for coverage, bias in zip(coverages, biases, strict=True)]
            lines.append([family, analysis, *cells])
    title = f"Coverage (and bias) in {given.studies} studies of {given.rows:,} rows, with {given.impute} imputations"
    print(markdown(title, ["family", "analysis", *TRUTH], lines))


if __name__ == "__main__":
    main()
