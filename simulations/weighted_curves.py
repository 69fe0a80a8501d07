"""How often a weighted curve's 95% interval covers the true survival, and how often the weighted log-rank test rejects.

The treatment does nothing, and is given more often to patients at high risk, so the unweighted curves differ.
"""

import argparse
from typing import Any

import numpy as np
import pandas as pd
from output import markdown, positive

from dsml_flower import describe
from dsml_flower.clients import Policy

N_ROWS = 1000
TIME = 400
MEAN_LIFE = 900
SCORE = "treated ~ x + z"
CASES: dict[str, dict[str, Any]] = {
    "unweighted": {},
    "true weights": {"weights": "weight"},
    "true weights, late entry": {"weights": "weight", "entry": "joined"},
    "true weights, under the kit's policy": {"weights": "weight", "policy": Policy(min_sites_in_total=3)},
    "estimated score": {"propensity": SCORE},
    "estimated score, x imputed 5 times": {"propensity": SCORE, "impute": 5},
}


def hazards(x: np.ndarray, z: np.ndarray) -> np.ndarray:
    return np.exp(0.6 * x + 0.4 * z) / MEAN_LIFE


def true_survival() -> float:
    x, z = np.random.default_rng(0).normal(size=(2, 2_000_000))
    return float(np.exp(-TIME * hazards(x, z)).mean())


def made_up_rows(seed: int, settings: dict[str, Any]) -> pd.DataFrame:
    random = np.random.default_rng([seed, 1])
    x, z = random.normal(size=(2, N_ROWS))
    chance = 1 / (1 + np.exp(0.3 - 0.7 * x - 0.4 * z))
    treated = random.random(N_ROWS) < chance
    lived = random.exponential(1 / hazards(x, z))
    joined = random.uniform(-300, 300, N_ROWS).clip(min=0) if "entry" in settings else np.zeros(N_ROWS)
    followed = joined + random.uniform(200, 2000, N_ROWS)
    rows = pd.DataFrame({"site": random.choice(list("abc"), N_ROWS, p=[0.6, 0.3, 0.1]), "x": x, "z": z})
    rows = rows.assign(treated=1 * treated, weight=np.where(treated, 1 / chance, 1 / (1 - chance)), joined=joined)
    rows = rows.assign(days=np.minimum(lived, followed), died=1 * (lived <= followed))
    if "impute" in settings:
        rows.loc[random.random(N_ROWS) < 0.15 + 0.25 * rows.died, "x"] = np.nan
    return rows[lived > joined]


def figures_of(seed: int, settings: dict[str, Any], truth: float) -> tuple[float, bool, bool]:
    """Return the error of the treated patients' survival, whether its interval covers, and whether the test rejects."""
    curves = {"formula": "died ~ treated", "time": "days", "by": "treated", "times": [TIME]}
    report = describe(made_up_rows(seed, settings), site_column="site", **curves, **settings).report
    curve = report["survival"][1]
    return (
        curve["survival"][-1] - truth,
        curve["low"][-1] < truth < curve["high"][-1],
        report["log_rank"]["p_value"] < 0.05,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=positive, default=300)
    parser.add_argument("--case", choices=list(CASES), action="append", help="by default, all")
    arguments = parser.parse_args()
    truth = true_survival()
    lines = []
    for name in arguments.case or CASES:
        studies = [figures_of(seed, CASES[name], truth) for seed in range(arguments.studies)]
        bias, covered, rejected = np.mean(studies, axis=0)
        lines.append([name, f"{100 * bias:+.1f}", f"{covered:.1%}", f"{rejected:.1%}"])
    header = ["case", "bias, in points", "interval covers", "test rejects"]
    print(markdown(f"{arguments.studies} studies of {N_ROWS:,} patients", header, lines))


if __name__ == "__main__":
    main()
