"""A whole `additive` study against pooled LightGBM with its defaults, in CPU seconds on one core.

    python simulations/additive_speed.py

It needs `lightgbm`. The table has 30 columns, with curves, steps, interactions, categories and gaps. Both start from
the same data frame. Our seconds hold all four sites' work and the coordinator's: typing and auditing the columns,
masking, the kit's policy, and the report. The two take turns, and each figure is the least of its repeats. A small
study comes first, so that no figure holds an import or the compiling of a loop.
"""

import argparse
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from output import markdown, positive
from sklearn.metrics import roc_auc_score

from dsml_flower import simulate
from dsml_flower.strategies import Additive

POLICY = Path(__file__).parents[1] / "clients" / "site.toml"
SITE_SHARES = {"a": 0.4, "b": 0.3, "c": 0.2, "d": 0.1}
N_MEASUREMENTS = 24
TEST_ROWS = 100_000
WARM_UP_ROWS = 200_000  # The largest site then has enough for the compiled loops.


def made_up(n_rows: int, seed: int) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    x = random.normal(size=(N_MEASUREMENTS, n_rows))
    age = random.integers(18, 95, n_rows)
    visits = random.poisson(2, n_rows)
    dose = np.where(random.random(n_rows) < 0.8, 0, random.lognormal(3, 0.7, n_rows))
    smoker = random.integers(0, 2, n_rows)
    ward = random.integers(0, 12, n_rows)
    stage = random.integers(0, 4, n_rows)

    curves = np.sin(2 * x[0]) + 0.4 * x[1] ** 2 - 0.6 * np.abs(x[2]) + 0.8 * (x[3] > 0.7) + ((age - 50) / 40) ** 2
    lines = 0.15 * x[4:14].sum(axis=0) + 0.1 * visits + 0.15 * np.log1p(dose) + 0.4 * np.cos(ward) + 0.2 * stage
    interactions = 0.5 * x[4] * x[5] + 0.6 * smoker * x[6] + 0.8 * (x[7] > 0) * (x[8] > 0) + 0.3 * (stage - 1.5) * x[9]
    died = curves + lines + interactions + random.logistic(size=n_rows) > 2.5

    table = pd.DataFrame({f"x{number}": values.round(3) for number, values in enumerate(x)})
    table["x10"] = table["x10"].mask(random.random(n_rows) < 0.1)
    return table.assign(
        age=age,
        visits=visits,
        dose=dose.round(1),
        smoker=smoker,
        ward=pd.Categorical.from_codes(ward, [f"ward {letter}" for letter in "ABCDEFGHIJKL"]),
        stage=pd.Categorical.from_codes(stage, ["I", "II", "III", "IV"]),
        died=died.astype(int),
    )


def dealt(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    ends = np.rint(np.cumsum([0, *SITE_SHARES.values()]) * len(table)).astype(int)
    return {name: table.iloc[start:end] for name, start, end in zip(SITE_SHARES, ends, ends[1:], strict=False)}


def ours(sites: dict[str, pd.DataFrame]) -> Any:
    return simulate(Additive(), sites, label="died", masked=True, policy=POLICY, jobs=1)


def theirs(table: pd.DataFrame) -> Any:
    from lightgbm import LGBMClassifier

    return LGBMClassifier(n_jobs=1, verbose=-1).fit(table.drop(columns="died"), table["died"])


def timed(work: Callable[[Any], Any], rows: Any) -> tuple[Any, float]:
    began = time.process_time()
    return work(rows), time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=positive, default=1_000_000)
    parser.add_argument("--repeats", type=positive, default=3)
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    table = made_up(given.rows, seed=0)
    sites = dealt(table)
    ours(dealt(table.iloc[:WARM_UP_ROWS]))
    theirs(table.iloc[:1000])

    our_seconds = their_seconds = np.inf
    for _ in range(given.repeats):
        run, seconds = timed(ours, sites)
        our_seconds = min(our_seconds, seconds)
        boosted, seconds = timed(theirs, table)
        their_seconds = min(their_seconds, seconds)

    test = made_up(TEST_ROWS, seed=1)
    died = test.pop("died")
    our_auc, their_auc = (roc_auc_score(died, model.predict_proba(test)[:, 1]) for model in (run.model, boosted))
    lines = [
        [
            "`additive`, masked, at four sites",
            run.report["trips"],
            f"{our_seconds:.2f}",
            f"{their_seconds / our_seconds:.2f}",
            f"{our_auc:.4f}",
        ],
        ["pooled LightGBM", "", f"{their_seconds:.2f}", "1.00", f"{their_auc:.4f}"],
    ]
    print(markdown(f"{given.rows:,} rows of 30 columns", ["fit", "trips", "seconds", "times as fast", "AUC"], lines))


if __name__ == "__main__":
    main()
