"""How often the 95% intervals of a private regression cover the truth, and how wide they are beside the exact ones.

Each study is rehearsed in memory, with the sites' own clipping and as much noise as they would add. The exact interval
is the sandwich of maximum likelihood on the same rows. A term without an interval counts under "none", and is no miss.
"""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import dsml_flower.methods.regression.private.site  # noqa: F401  It registers the handlers.
from dsml_flower.families import family_named
from dsml_flower.families.scores import score_of
from dsml_flower.methods.regression.private.server import private_estimates
from dsml_flower.site.private.rehearsed import RehearsedSites
from dsml_flower.study.keywords import study_with
from dsml_flower.tables.private.reading import read_privately
from dsml_flower.tables.private.schema import public_schema

FAMILIES = ("binomial", "gaussian", "poisson")
TERMS = ("(intercept)", "age", "marker", "sex=M", "stage=II", "stage=III")
SLOPES = np.array([0.03, 0.25, 0.4, 0.3, 0.6])
AT_THE_MEANS = {"binomial": -1.0, "gaussian": 10.0, "poisson": -0.5}  # the linear predictor
MEANS = np.array([60, 5, 0.5, 0.3, 0.2])
Z_95 = 1.959964
NEWTON_STEPS = 25

Errors = Callable[[np.random.Generator, np.ndarray], np.ndarray]  # of a measurement, given the predictors


class Case(NamedTuple):
    families: tuple[str, ...] = FAMILIES
    shift: float = 0.0  # of the linear predictor
    strength: float = 1.0  # of the slopes
    stages: tuple[float, float, float] = (0.5, 0.3, 0.2)
    correlation: float = 0.3  # of age and the marker
    skewed_marker: bool = False
    errors: Errors = lambda rng, X: rng.normal(size=len(X))
    overdispersion: float = 0.0  # the variance of a count's gamma frailty
    looseness: float = 1.0  # of the bounds
    rows_of_a_patient: int = 1


def lognormal_errors(rng: np.random.Generator, X: np.ndarray) -> np.ndarray:
    return (rng.lognormal(size=len(X)) - np.exp(0.5)) / 2


def unequal_errors(rng: np.random.Generator, X: np.ndarray) -> np.ndarray:
    """As of costs: skewed, and far more spread at stage III."""
    return (rng.exponential(size=len(X)) - 1) * (0.6 + 1.4 * X[:, -1])


def mostly_zero_errors(rng: np.random.Generator, X: np.ndarray) -> np.ndarray:
    return 8 * ((rng.random(len(X)) < 0.03) * rng.exponential(size=len(X)) - 0.03) + 0.2 * rng.normal(size=len(X))


CASES = {
    "plain": Case(),
    "skewed-errors": Case(("gaussian",), errors=lognormal_errors),
    "unequal-errors": Case(("gaussian",), errors=unequal_errors),
    "outliers": Case(("gaussian",), errors=mostly_zero_errors),
    "overdispersed": Case(("poisson",), overdispersion=1.5),
    "large-counts": Case(("poisson",), shift=3.0, overdispersion=0.3),
    "rare-events": Case(("binomial", "poisson"), shift=-2.7),
    "strong-effects": Case(strength=3.0),
    "skewed-predictor": Case(skewed_marker=True),
    "rare-level": Case(stages=(0.6, 0.38, 0.02)),
    "empty-level": Case(stages=(0.6, 0.4, 0.0)),
    "rare-reference": Case(stages=(0.02, 0.58, 0.4)),
    "correlated": Case(correlation=0.97),
    "loose-bounds": Case(looseness=10.0),
    "tight-bounds": Case(looseness=0.3),
    "several-rows": Case(rows_of_a_patient=3),
}


def bounds_of(case: Case, family: str) -> dict[str, tuple[float, float]]:
    """Tight bounds cut the predictors. Any that cut the outcome would change what is estimated."""
    wide = case.looseness
    wider = max(wide, 1)
    bounds = {"age": (60 - 50 * wide, 60 + 50 * wide), "marker": (max(5 - 5 * wide, 0), 5 + 15 * wide)}
    if family == "gaussian":
        bounds["y"] = (-10 * wider, 100 * wider)
    if family == "poisson":
        bounds["y"] = (0, 50 * wider * np.exp(max(case.shift, 0) + 2 * (case.strength - 1)))
        bounds["years"] = (0.01, 5 * wider)
    return bounds


def made_up(case: Case, family: str, n_patients: int, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the table and its design. A patient's rows share their predictors, and half of them their outcome too."""
    first, second = rng.normal(size=(2, n_patients))
    second = case.correlation * first + np.sqrt(1 - case.correlation**2) * second
    bounds = bounds_of(case, family)
    age = np.clip(60 + 12 * first, *bounds["age"])
    marker = np.clip(4 + 0.6 * np.exp(second) if case.skewed_marker else 5 + second, *bounds["marker"])
    sex = rng.integers(0, 2, n_patients)
    stage = rng.choice(3, n_patients, p=case.stages)
    patient = np.repeat(np.arange(n_patients), rng.integers(1, case.rows_of_a_patient + 1, n_patients))
    X = np.column_stack([np.ones(n_patients), age, marker, sex, stage == 1, stage == 2])[patient]

    years = rng.uniform(0.2, 3, n_patients)[patient]
    y = outcomes(case, family, X, years, rng)
    y = np.where(patient % 2, y, y[np.searchsorted(patient, patient)])
    columns = {"y": y, "age": X[:, 1], "marker": X[:, 2], "years": years, "patient": patient}
    columns["sex"] = np.array(["F", "M"])[sex[patient]]
    columns["stage"] = np.array(["I", "II", "III"])[stage[patient]]
    return pd.DataFrame(columns), X


def truth_of(case: Case, family: str) -> np.ndarray:
    slopes = case.strength * SLOPES
    return np.append(AT_THE_MEANS[family] + case.shift - slopes @ MEANS, slopes)


def outcomes(case: Case, family: str, X: np.ndarray, years: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    linear_predictor = X @ truth_of(case, family)
    if family == "binomial":
        return (rng.random(len(X)) < expit(linear_predictor)).astype(int)
    if family == "gaussian":
        return linear_predictor + case.errors(rng, X)
    frailty = rng.gamma(1 / case.overdispersion, case.overdispersion, len(X)) if case.overdispersion else 1
    return rng.poisson(years * frailty * np.exp(linear_predictor))


def settings_of(case: Case, family: str, epsilon: float) -> dict[str, Any]:
    levels = {"sex": ["F", "M"], "stage": ["I", "II", "III"]}
    settings = {"formula": "y ~ age + marker + sex + stage", "family": family, "epsilon": epsilon}
    if family == "binomial":
        levels["y"] = ["0", "1"]
    if family == "poisson":
        settings["exposure"] = "years"
    if case.rows_of_a_patient > 1:
        settings["group"] = "patient"
    return settings | {"levels": levels, "bounds": bounds_of(case, family)}


def exact_errors(rows: pd.DataFrame, X: np.ndarray, family: str, start: np.ndarray) -> np.ndarray:
    """Return the sandwich standard errors of maximum likelihood, clustered by patient."""
    score = score_of(family_named(family))
    offset = np.log(rows["years"].to_numpy()) if family == "poisson" else 0
    coef = start.copy()
    for _ in range(NEWTON_STEPS):
        means = score.mean(X @ coef + offset)
        bread = np.linalg.pinv(X.T * score.variance(means) @ X)
        scores = X * (rows["y"].to_numpy() - means)[:, None]
        step = bread @ scores.sum(axis=0)
        coef += step
        if np.abs(step).max() < 1e-4:
            break
    by_patient = np.add.reduceat(scores, np.flatnonzero(np.diff(rows["patient"], prepend=-1)))
    return np.sqrt(np.sum((by_patient @ bread) ** 2, axis=0))


def one_study(case: Case, family: str, arguments: argparse.Namespace, rng: np.random.Generator) -> np.ndarray:
    """Return each term's error, its standard error and its exact standard error."""
    rows, X = made_up(case, family, arguments.rows, rng)
    options = study_with(settings_of(case, family, arguments.epsilon)).column_options()
    schema = public_schema(options, list(rows))
    sites = RehearsedSites(read_privately(rows, options), schema, options.epsilon, options.delta, arguments.sites, rng)
    lines = private_estimates(sites).coefficients
    estimates, errors = np.array([(line.estimate, line.std_error) for line in lines], float).T
    truth = truth_of(case, family)
    return np.array([estimates - truth, errors, exact_errors(rows, X, family, truth)])


def summary(studies: np.ndarray) -> pd.DataFrame:
    """Return, by term, the coverage, the bias in standard errors, and the median width over the exact one."""
    misses, errors, exact = (pd.DataFrame(part, columns=TERMS) for part in studies.transpose(1, 0, 2))
    return pd.DataFrame(
        {
            "covers %": 100 - 100 * (misses.abs() > Z_95 * errors).mean(),
            "none %": 100 * errors.isna().mean(),
            "bias / SE": (misses / errors).mean(),
            "width / exact": (errors / exact.where(exact > 1e-9)).median(),
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=500)
    parser.add_argument("--rows", type=int, default=5000, help="the patients of a study")
    parser.add_argument("--epsilon", type=float, default=1.0)
    parser.add_argument("--sites", type=int, default=4)
    parser.add_argument("--cases", nargs="+", choices=[*CASES, "all"], default=["plain"])
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    for name in CASES if "all" in arguments.cases else arguments.cases:
        for family in CASES[name].families:
            studies = np.array([one_study(CASES[name], family, arguments, rng) for _ in range(arguments.studies)])
            print(f"\n{name}, {family}\n{summary(studies).T.round(2).to_string()}", flush=True)


if __name__ == "__main__":
    main()
