"""The made-up tables and the studies that the benchmarks time. It also runs against the first release.

    python simulations/studies.py NAME [DATA]

runs one of `STUDIES` after a warm-up, and prints its seconds and bytes as JSON.
"""

import json
import logging
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from datasets import load

from dsml_flower import simulate
from dsml_flower.strategies import DSVM, LandmarkSVM, NewtonLogistic


def cohort(rows: int, numbers: int, factors: int = 0, family: str = "binomial") -> pd.DataFrame:
    """Correlated numbers, and factors of 12 levels. The outcome is `label`, and for Cox it has a `time`."""
    random = np.random.default_rng(0)
    X = random.standard_normal((numbers, rows))
    X += 0.5 * random.standard_normal(rows)
    risk = random.normal(0, numbers**-0.5, numbers) @ X
    table = pd.DataFrame(X.T, copy=False).add_prefix("x")
    for at in range(factors):
        codes = random.choice(12, rows, p=np.arange(4, 16) / 114)
        table[f"f{at}"] = pd.Categorical.from_codes(codes, list("abcdefghijkl"))
        risk += random.normal(0, 0.3, 12)[codes]
    if family == "cox":
        lived, followed = random.exponential(1_000 * np.exp(-risk)), random.uniform(1, 2_000, rows)
        return table.assign(time=np.ceil(np.minimum(lived, followed)), label=1 * (lived <= followed))
    counts = random.poisson(np.exp(risk / 2)) if family == "poisson" else 1 * (risk + random.logistic(size=rows) > 0)
    return table.assign(label=counts)


def in_sites(table: pd.DataFrame, count: int = 4) -> list[pd.DataFrame]:
    return [table.iloc[at * len(table) // count : (at + 1) * len(table) // count] for at in range(count)]


def enlarged(name: str, rows: int, data_dir: Path | None, noise: float = 0.02) -> pd.DataFrame:
    """A public table, filled up with slightly moved copies of its rows."""
    table, random = pd.concat(load(name, data_dir), ignore_index=True), np.random.default_rng(0)
    more = table.sample(max(rows - len(table), 0), replace=True, random_state=0)
    numbers = more.columns.drop("label")
    more[numbers] = more[numbers] + random.normal(0, noise, (len(more), len(numbers)))
    return pd.concat([table, more], ignore_index=True)[:rows]


STUDIES: dict[str, Callable[[Path | None], tuple[Any, pd.DataFrame, dict[str, Any]]]] = {
    "mfeat": lambda data: (NewtonLogistic(C=10), load("mfeat", data)[0], {"sites": 4, "jobs": 1}),
    "pendigits": lambda data: (LandmarkSVM(C=10), load("pendigits", data)[0], {"sites": 4, "jobs": 1}),
    "many-sites": lambda data: (DSVM(C=10), enlarged("sdss", 175_000, data), {"sites": 256}),
}

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    strategy, table, settings = STUDIES[sys.argv[1]](Path(sys.argv[2]) if sys.argv[2:] else None)
    simulate(strategy, table.iloc[:600, [0, 1, 2, -1]], label="label", sites=2)  # which loads the compiled code
    began, used = time.perf_counter(), time.process_time()
    run = simulate(strategy, table, label="label", **settings)
    times = {"clock": time.perf_counter() - began, "cpu": time.process_time() - used}
    print(json.dumps(times | {"bytes": run.report["bytes_sent"], "trips": run.report["trips"]}))
