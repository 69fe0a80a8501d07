"""Every strategy against pooled training, as the classes are shared out ever more unevenly over four sites.

    python simulations/skew.py --data-dir DATA --out results
    python simulations/skew.py --data-dir DATA --tables pendigits --skews 0.1 --seeds 1

Each finished run is kept in OUT/skew.json, so an interrupted job goes on from there. Delete it to measure afresh.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from datasets import FILES, as_arrays, load
from output import markdown, new_figure, options, positive, publish, save_figure, timed
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from dsml_flower import simulate
from dsml_flower.flower_adapters.stock_dsvm import MeasuredDSVM as DSVM
from dsml_flower.strategies import CascadeSVM, EnsembleSVM, LandmarkSVM, NewtonLogistic, OneShotSGD
from dsml_flower.support.cores import single_threaded_blas
from dsml_flower.support.files import write_atomically

SITES, C = 4, 10
PEERS: dict[str, Callable[[], Any]] = {
    "pooled SVC": partial(SVC, C=C),
    "pooled logistic": partial(LogisticRegression, C=C, max_iter=5_000),
}
SVMS: dict[str, Callable[[], Any]] = {
    "landmark-svm": partial(LandmarkSVM, C=C),
    "cascade-svm": partial(CascadeSVM, C=C),
    "dsvm": partial(DSVM, C=C),
    "dsvm --row-free": partial(DSVM, C=C, row_free=True),
    "ensemble-svm": partial(EnsembleSVM, C=C),
}
LOGISTIC: dict[str, Callable[[], Any]] = {
    "newton": partial(NewtonLogistic, C=C),
    "one-shot-sgd --merge curvature": partial(OneShotSGD, merge="curvature"),
    "one-shot-sgd": OneShotSGD,
}
STRATEGIES = SVMS | LOGISTIC
FAMILIES = {"pooled SVC": SVMS, "pooled logistic": LOGISTIC}
EVEN = "even"


def pooled(peer: str, train: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    X, y, X_test, y_test = as_arrays(train, test)
    with single_threaded_blas():
        model, seconds = timed(PEERS[peer]().fit, X, y)
    return {"accuracy": 100 * model.score(X_test, y_test), "seconds": seconds}


def federated(strategy: str, train: pd.DataFrame, test: pd.DataFrame, skew: str, seed: int) -> dict[str, float]:
    began, alpha = time.process_time(), None if skew == EVEN else float(skew)
    run = simulate(STRATEGIES[strategy](), train, label="label", sites=SITES, skew=alpha, seed=seed, jobs=1)
    return {
        "seconds": time.process_time() - began,
        "accuracy": 100 * float(np.mean(run.model.predict(test) == test["label"].to_numpy())),
        "trips": run.report["trips"],
        "disclosed": 100 * run.report["rows_disclosed"] / len(train),
    }


def measure(given: Any, path: Path) -> pd.DataFrame:
    """The means over the seeds, by table, method and split."""
    kept, rows = json.loads(path.read_text()) if path.exists() else {}, []
    for table in given.tables:
        frames = load(table, given.data_dir)
        jobs = {(peer, "pooled", 0): partial(pooled, peer, *frames) for peer in PEERS} | {
            (strategy, skew, seed): partial(federated, strategy, *frames, skew, seed)
            for strategy in given.strategies
            for skew in splits(given)
            for seed in range(given.seeds)
        }
        for (method, skew, seed), job in jobs.items():
            if (key := f"{table}, {method}, {skew}, seed {seed}") not in kept:
                kept[key] = job()
                write_atomically({path: json.dumps(kept, indent=1).encode()})
                print(f"{key}: {kept[key]['accuracy']:.2f}", file=sys.stderr)
            rows.append({"table": table, "method": method, "split": skew, **kept[key]})
    return pd.DataFrame(rows).groupby(["table", "method", "split"]).mean()


def splits(given: Any) -> list[str]:
    return [EVEN, *(f"{alpha:g}" for alpha in sorted(set(given.skews), reverse=True))]


def tables(means: pd.DataFrame, given: Any) -> Iterator[str]:
    ends = [EVEN, splits(given)[-1]]
    methods = [
        name for peer, family in FAMILIES.items() for name in (peer, *family) if name in (*PEERS, *given.strategies)
    ]
    for column, title, digits in (
        ("accuracy", "Test accuracy (%)", 2),
        ("trips", "Trips in all", 0),
        ("disclosed", "Training rows disclosed (%)", 0),
        ("seconds", "CPU seconds of the whole job, on one thread", 1),
    ):
        rows = []
        for method in methods:
            cells = [
                [means.loc[(table, method, split), column] for split in (["pooled"] if method in PEERS else ends)]
                for table in given.tables
            ]
            if not np.isnan(cells).any():
                rows.append([method, *(" / ".join(f"{value:.{digits}f}" for value in cell) for cell in cells)])
        yield markdown(f"{title}: even / Dirichlet {ends[1]}", ["method", *given.tables], rows)


def draw(figure: Any, means: pd.DataFrame, given: Any) -> None:
    grid = figure.subplots(len(FAMILIES), len(given.tables), squeeze=False, sharex=True)
    for row, (peer, family) in zip(grid, FAMILIES.items(), strict=True):
        for axes, table in zip(row, given.tables, strict=True):
            for name, marker in zip(family, "os^vD", strict=False):
                if name in given.strategies:
                    accuracies = [means.loc[(table, name, split), "accuracy"] for split in splits(given)]
                    axes.plot(splits(given), accuracies, marker=marker, fillstyle="none", label=name)
            axes.axhline(means.loc[(table, peer, "pooled"), "accuracy"], color="black", linestyle=":", label=peer)
            axes.set_title(table)
        row[0].set_ylabel("test accuracy (%)")
        row[-1].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    figure.supxlabel("Dirichlet concentration: lower is more skewed", fontsize="medium")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = options(__doc__)
    parser.add_argument("--tables", nargs="+", choices=FILES, default=["pendigits", "letter", "sdss", "mfeat"])
    parser.add_argument("--strategies", nargs="+", choices=STRATEGIES, default=list(STRATEGIES), metavar="NAME")
    parser.add_argument("--skews", nargs="+", type=float, default=[1, 0.1], metavar="ALPHA")
    parser.add_argument("--seeds", type=positive, default=3)
    given = parser.parse_args(arguments)
    figure = new_figure(3 + 2.2 * len(given.tables), 5.5)
    means = measure(given, given.out / "skew.json")
    publish(given.out / "skew.md", tables(means, given))
    draw(figure, means, given)
    save_figure(figure, given.out / "skew.svg")


if __name__ == "__main__":
    main()
