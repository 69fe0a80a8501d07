"""Time whole federated jobs against their peers, by the wall clock. Run it with nothing else running.

    pip install glum lifelines
    python simulations/whole_jobs.py --data-dir DATA --earlier CHECKOUT

Each time is the median of --repeats runs after a warm-up. A peer runs once if it takes over 30 s,
and the first release if it takes over 60 s.
The part `gpu` runs only when named.
"""

import argparse
import json
import logging
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from benchmark import FIRST_RUN
from datasets import load
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from studies import cohort, in_sites
from threadpoolctl import threadpool_limits

from dsml_flower import simulate
from dsml_flower.strategies import DSVM, LandmarkSVM, OneShotSGD, Regression, vote
from dsml_flower.support.cores import available_cores
from dsml_flower.trainers import SGDLogistic

Row = tuple[str, str, float, float, str]  # work, peer, our seconds, the peer's, how their results compare
SLOW_SECONDS = 30
TEST_ROWS = 4_999


def race(ours: Callable[[], Any], peer: Callable[[], Any], repeats: int) -> tuple[float, float, Any, Any]:
    """The two take turns, so that a slow spell of the machine falls on both."""
    ours()
    seconds: list[list[float]] = [[], []]
    results = [None, None]
    for _ in range(repeats):
        for at, work in enumerate((ours, peer)):
            if max(seconds[at], default=0) < SLOW_SECONDS:
                began = time.perf_counter()
                results[at] = work()
                seconds[at].append(time.perf_counter() - began)
    return statistics.median(seconds[0]), statistics.median(seconds[1]), results[0], results[1]


def sgd_rows(_: Path | None, repeats: int) -> Iterator[Row]:
    for rows, columns, epochs in ((100_000, 20, 1_000), (500_000, 100, 20)):
        X, y = make_classification(rows + 20_000, columns, random_state=0)
        X, y, test_X, test_y = X[:rows], y[:rows], X[rows:], y[rows:]
        sites = {"a": (X[: rows // 2], y[: rows // 2]), "b": (X[rows // 2 :], y[rows // 2 :])}
        settings: dict[str, Any] = {"learning_rate": 0.001, "epochs": epochs}
        ours, theirs, run, serial = race(
            partial(simulate, OneShotSGD(**settings), sites, jobs=2),
            partial(SGDLogistic(**settings).fit, X, y),
            repeats,
        )
        scores = f"accuracy {np.mean(run.model.predict(test_X) == test_y):.2%}, {serial.score(test_X, test_y):.2%}"
        yield (
            f"One-shot SGD, {rows:,} x {columns}, {epochs:,} passes, 2 cores",
            "serial `SGDLogistic`",
            ours,
            theirs,
            scores,
        )


def _fit_svc(site: tuple[np.ndarray, np.ndarray]) -> SVC:
    return SVC(C=10, gamma=1 / site[0].shape[1]).fit(*site)


def _score(task: tuple[SVC, tuple[np.ndarray, np.ndarray]]) -> float:
    return task[0].score(*task[1])


def dsvm_on_svc(frames: list[pd.DataFrame]) -> np.ndarray:
    scaler = StandardScaler().fit(pd.concat(frames).drop(columns="label"))
    sites = [(scaler.transform(frame.drop(columns="label")), frame["label"].to_numpy()) for frame in frames]
    others = ~np.eye(len(sites), dtype=bool)
    matrix = np.full(others.shape, np.nan)
    with ProcessPoolExecutor(available_cores()) as pool:
        models = list(pool.map(_fit_svc, sites))
        matrix[others] = list(pool.map(_score, [(models[i], sites[j]) for i, j in np.argwhere(others)]))
    return matrix


def dsvm_rows(data_dir: Path | None, repeats: int) -> Iterator[Row]:
    table = pd.concat(load("sdss", data_dir))
    frames = [table.iloc[at::4] for at in range(4)]
    ours, theirs, run, matrix = race(
        partial(simulate, DSVM(C=10), frames, label="label"), partial(dsvm_on_svc, frames), repeats
    )
    same = vote(matrix) == vote(run.result.accuracy_matrix)  # ours also scores a model at its own site, for a tie
    scores = f"matrices within {100 * np.nanmax(np.abs(matrix - run.result.accuracy_matrix)):.2f} points, "
    scores += "same winner" if same else "another winner"
    yield (
        f"DSVM, SDSS {len(table):,} rows, 4 sites, {available_cores()} cores",
        "`SVC` in a process pool",
        ours,
        theirs,
        scores,
    )


def landmark_rows(data_dir: Path | None, repeats: int) -> Iterator[Row]:
    table = pd.concat(load("sdss", data_dir))
    train, test = table.iloc[:-TEST_ROWS], table.iloc[-TEST_ROWS:]
    X, test_X = train.drop(columns="label"), test.drop(columns="label")
    ours, theirs, run, pooled = race(
        partial(simulate, LandmarkSVM(C=10), train, label="label", sites=4, jobs=1),
        partial(make_pipeline(StandardScaler(), SVC(C=10)).fit, X, train["label"]),
        repeats,
    )
    scores = (
        f"accuracy {np.mean(run.model.predict(test_X) == test['label']):.2%}, {pooled.score(test_X, test['label']):.2%}"
    )
    yield f"`landmark-svm`, SDSS {len(train):,} rows, 4 sites, 1 core", "pooled `SVC`", ours, theirs, scores


def demo_rows(_: Path | None, repeats: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as home:
        # Flower and Ray contact outside hosts without these.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        offline = dict.fromkeys(
            ("FLWR_TELEMETRY_ENABLED", "RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"), "0"
        )
        environment = os.environ | offline | {"HOME": home, "FLWR_DISABLE_UPDATE_CHECK": "1", "RAY_ADDRESS": "local"}

        def accuracies(*arguments: str) -> str:
            done = subprocess.run(
                [sys.executable, *arguments], env=environment, capture_output=True, text=True, check=True
            )
            return " and ".join(
                line.split()[2] for line in done.stdout.splitlines() if line.startswith("Test accuracy")
            )

        peer = str(Path(__file__).with_name("fedavg_on_ray.py"))
        ours, theirs, mine, its = race(
            partial(accuracies, "-m", "dsml_flower", "demo"), partial(accuracies, peer), repeats
        )
    yield (
        "`dsml-flower demo`, whole process",
        "`FedAvg` with scikit-learn on Ray",
        ours,
        theirs,
        f"accuracy {mine}, {its}",
    )


def regression_rows(family: str, factors: int, _: Path | None, repeats: int) -> Iterator[Row]:
    """A peer gets the pooled data frame, and does its own encoding. It gives no errors, except for Cox."""
    from glum import GeneralizedLinearRegressor

    table = cohort(300_000, 20 if factors else 100, factors, family)
    X, y, sites = table.drop(columns=["label", "time"], errors="ignore"), table["label"], in_sites(table)
    peers: dict[str, Callable[[], Any]] = {
        "`glum`": lambda: GeneralizedLinearRegressor(family=family, alpha=0, drop_first=True).fit(X, y).coef_[0],
        "`newton-cholesky`": lambda: (
            LogisticRegression(C=np.inf, solver="newton-cholesky")
            .fit(pd.get_dummies(X, drop_first=True) if factors else X, y)
            .coef_[0, 0]
        ),
    }
    settings: dict[str, Any] = {"label": "label", "family": family, "jobs": 1}
    if family == "poisson":
        del peers["`newton-cholesky`"]
    elif family == "cox":
        from lifelines import CoxPHFitter
        from statsmodels.api import PHReg

        strata, settings["time"] = np.repeat(np.arange(4), list(map(len, sites))), "time"
        peers = {
            "`lifelines`": lambda: (
                CoxPHFitter().fit(table.assign(site=strata), "time", "label", strata="site").params_.iloc[0]
            )
        }
        peers["statsmodels"] = lambda: PHReg(table["time"], X, y, strata=strata, ties="efron").fit().params[0]
    work = f"`newton`, {family}, 300,000 x {f'20 numbers and {factors} factors' if factors else 100}, 1 core"
    with threadpool_limits(1):
        for name, peer in peers.items():
            ours, theirs, run, first = race(partial(simulate, Regression(), sites, **settings), peer, repeats)
            own = next(one["estimate"] for one in run.report["coefficients"] if one["term"] == "x0")
            yield work, name, ours, theirs, f"first slope {own:.5f}, {first:.5f}"


def release_rows(name: str, work: str, earlier: Path | None, data_dir: Path | None, repeats: int) -> Iterator[Row]:
    """Each run is a process of its own, which times the study alone."""
    if earlier is None:
        return

    def measured(checkout: Path) -> dict[str, float]:
        command = [
            sys.executable,
            str(Path(__file__).with_name("studies.py")),
            name,
            *map(str, filter(None, [data_dir])),
        ]
        environment = os.environ | {"PYTHONPATH": str(checkout.absolute())}
        return json.loads(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)

    kind, runs = "clock" if name == "many-sites" else "cpu", ([], [])
    for _ in range(repeats):
        for done, checkout in zip(runs, (Path(__file__).parents[1], earlier), strict=True):
            if not done or done[0][kind] < 2 * SLOW_SECONDS:
                done.append(measured(checkout))
    ours, theirs = (statistics.median(one[kind] for one in done) for done in runs)
    sent = ", ".join(f"{done[0]['bytes'] / 1e6:,.1f} MB in {done[0]['trips']} trips" for done in runs)
    yield work, "the first release", ours, theirs, f"{sent}: {runs[1][0]['bytes'] / runs[0][0]['bytes']:.1f}x fewer"


def compiling_rows(earlier: Path | None, _: Path | None, repeats: int) -> Iterator[Row]:
    def first_run(checkout: Path) -> None:
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | {"PYTHONPATH": str(checkout.absolute()), "NUMBA_CACHE_DIR": cache}
            subprocess.run([sys.executable, "-c", FIRST_RUN], env=environment, cwd=cache, check=True)

    if earlier is not None:
        ours, theirs, *_runs = race(partial(first_run, Path(__file__).parents[1]), partial(first_run, earlier), repeats)
        yield "A first run, which compiles the trainers", "the first release", ours, theirs, ""


def gpu_rows(_: Path | None, repeats: int) -> Iterator[Row]:
    cases = [
        (DSVM(C=10), 200_000, 20, 8),
        (DSVM(C=10), 200_000, 20, 256),
        (LandmarkSVM(C=10), 100_000, 20, 4),
        (LandmarkSVM(C=10), 2_000_000, 20, 4),
        (LandmarkSVM(C=10), 500_000, 200, 4),
    ]
    for strategy, rows, columns, sites in cases:
        table = cohort(rows, columns)
        study = partial(simulate, strategy, in_sites(table, sites), label="label")
        ours, theirs, *runs = race(partial(study, device="cuda"), study, repeats)
        alike = np.mean(np.equal(*(run.model.predict(table[:5_000]) for run in runs)))
        work = f"`{runs[0].report['strategy']}`, {rows:,} x {columns}, {sites} sites, GPU"
        yield work, f"{available_cores()} cores", ours, theirs, f"{alike:.2%} alike"


def parts(earlier: Path | None) -> dict[str, Callable[[Path | None, int], Iterator[Row]]]:
    return {
        "logistic": partial(regression_rows, "binomial", 0),
        "factors": partial(regression_rows, "binomial", 8),
        "poisson": partial(regression_rows, "poisson", 0),
        "cox": partial(regression_rows, "cox", 0),
        "mfeat": partial(release_rows, "mfeat", "`newton`, Mfeat, 10 classes, 1 core", earlier),
        "pendigits": partial(release_rows, "pendigits", "`landmark-svm`, Pendigits, 1 core", earlier),
        "landmark": landmark_rows,
        "sgd": sgd_rows,
        "dsvm": dsvm_rows,
        "many-sites": partial(release_rows, "many-sites", "DSVM, 175,000 rows, 256 sites, all cores", earlier),
        "demo": demo_rows,
        "compiling": partial(compiling_rows, earlier),
        "gpu": gpu_rows,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path, help="folder of public tables (default: download them)")
    parser.add_argument("--earlier", type=Path, help="a checkout of the first release, for the rows against it")
    parser.add_argument("--only", nargs="+", choices=parts(None), default=list(parts(None))[:-1])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    print("| study | peer | ratio | ours | peer's | results: ours, peer's |\n" + "|---" * 6 + "|")
    for rows in map(parts(options.earlier).__getitem__, options.only):
        for work, peer, ours, theirs, scores in rows(options.data_dir, options.repeats):
            print(
                f"| {work} | {peer} | **{theirs / ours:.2f}x** | {ours:.3g} s | {theirs:.3g} s | {scores} |", flush=True
            )


if __name__ == "__main__":
    main()
