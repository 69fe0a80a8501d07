"""Time the trainers against their peers and the machine's limits, and print the tables of docs/benchmarks.md.

    python simulations/benchmark.py --data-dir DATA
    python simulations/benchmark.py --only sgd limits

Times are medians of CPU time on one core, after a warm-up. scikit-learn-intelex joins in if it is installed.
The part `gpu` runs only when named.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from datasets import as_arrays, load
from numba import njit
from sklearn.datasets import load_digits, make_classification
from sklearn.linear_model import SGDClassifier
from sklearn.svm import SVC

from dsml_flower.support.cores import single_threaded_blas, using
from dsml_flower.trainers import OvoSVM, SGDLogistic, strips
from dsml_flower.trainers.devices import require_device
from dsml_flower.trainers.kernel import Kernel
from dsml_flower.trainers.points import aligned_zeros
from dsml_flower.trainers.products import kernel_matrix, kernel_product

Row = Sequence[str]

RATIOS = ("work", "peer", "ratio", "ours", "peer's", "accuracy: ours, peer's", "agreement")
PUBLIC_TABLES: dict[str, tuple[int | None, float]] = {  # Training rows, and C.
    "SDSS": (30_000, 10),
    "Adult": (None, 1),
    "Pendigits": (None, 10),
    "Letter": (None, 10),
    "Mfeat": (None, 10),
}
RUNS, MIN_SECONDS, MAX_SECONDS = 5, 0.25, 4.0
FIRST_RUN = """
import numpy as np
from dsml_flower.trainers import kernel, ovo, products, sgd
X = np.random.default_rng(0).normal(size=(2500, 2))
for outputs in (1, 3):
    sgd.run_sgd(X, X[:, 0] > 0, np.zeros((outputs, 3)), learning_rate=0.1, epochs=1, seed=0)
for name in kernel.KERNEL_NAMES:
    for tol in (1e-2, 1e-8):
        ovo.fit_pairwise(X, X[:, 0] > 0, kernel.Kernel(name, 0.1), C=1, tol=tol).predict(X)
products.kernel_matrix(kernel.Kernel("rbf", 0.1), X, X[:9])
"""


def medians(*works: Callable[[], Any], clock: Callable[[], float] = time.process_time) -> list[float]:
    """The works take turns, so that a busy spell slows them all. Quick ones run more often, and slow ones less."""
    times: list[list[float]] = [[] for _ in works]

    def is_due(seconds: list[float]) -> bool:
        return sum(seconds) < (MAX_SECONDS if len(seconds) < RUNS else MIN_SECONDS)

    while due := [(work, seconds) for work, seconds in zip(works, times, strict=True) if is_due(seconds)]:
        for work, seconds in due:
            start = clock()
            work()
            seconds.append(clock() - start)
    return [statistics.median(seconds) for seconds in times]


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def compare(models: dict[str, Any], arrays: Sequence[np.ndarray], fit: str, predict: str | None) -> Iterator[Row]:
    """Rows for the first model against each of the others."""
    X, y, test_X, test_y = arrays
    every, predicted = max(1, len(X) // 300), {}
    for model in models.values():
        model.fit(X[::every], y[::every]).predict(X[::every])

    def run_predict(name: str) -> None:
        predicted[name] = models[name].predict(test_X)

    fit_times = medians(*(partial(model.fit, X, y) for model in models.values()))
    predict_times = medians(*(partial(run_predict, name) for name in models))
    ours, *peers = models
    for work, (our_time, *times) in zip(filter(None, (fit, predict)), (fit_times, predict_times), strict=False):
        for peer, seconds in zip(peers, times, strict=True):
            accuracy = ", ".join(f"{np.mean(predicted[name] == test_y):.2%}" for name in (ours, peer))
            timing = f"**{seconds / our_time:.1f}x**", duration(our_time), duration(seconds)
            yield work, peer, *timing, accuracy, f"{np.mean(predicted[ours] == predicted[peer]):.2%}"


def split(table: Sequence[np.ndarray], rows: int) -> list[np.ndarray]:
    X, y = table
    train, test = np.split(np.random.default_rng(0).permutation(len(X)), [rows])
    return [X[train], y[train], X[test], y[test]]


class PythonLoop:
    """Per-row SGD in plain NumPy, as the parallel SGD post runs it."""

    def __init__(self, rate: float, epochs: int) -> None:
        self.rate, self.epochs = rate, epochs

    def fit(self, X: np.ndarray, y: np.ndarray) -> "PythonLoop":
        X, rate, generator = np.insert(X, 0, 1, axis=1), self.rate, np.random.default_rng(0)
        theta = np.zeros(X.shape[1])
        for _ in range(self.epochs):
            for row in generator.permutation(len(X)):
                theta = theta + rate * (y[row] - 1 / (1 + math.e ** np.dot(X[row], -theta))) * X[row]
        self.theta = theta
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return X @ self.theta[1:] + self.theta[0] > 0


def sgd_rows(_: Path | None) -> Iterator[Row]:
    rate = 0.001
    for rows, features, epochs in ((1_000_000, 100, 3), (1_000, 20, 1_000)):
        table = make_classification(rows + min(rows // 2, 50_000), features, shuffle=False, random_state=0)
        peer = SGDClassifier("log_loss", penalty=None, learning_rate="constant", tol=None, random_state=0)
        models: dict[str, Any] = {"ours": SGDLogistic(learning_rate=rate, epochs=epochs)}
        models["SGDClassifier"] = peer.set_params(eta0=rate, max_iter=epochs)
        if rows <= 1_000:
            models["Python loop"] = PythonLoop(rate, epochs)
        yield from compare(models, split(table, rows), f"SGD, {rows:,} x {features}, {epochs:,} passes", None)


def svm_models(**options: Any) -> dict[str, Any]:
    models = {"ours": OvoSVM(**options), "SVC": SVC(**options)}
    try:
        from sklearnex.svm import SVC as IntelSVC
    except ImportError:
        return models
    return models | {"intelex": IntelSVC(n_jobs=1, **options)}


def svm_rows(data_dir: Path | None) -> Iterator[Row]:
    for name, (rows, C) in PUBLIC_TABLES.items():
        train, test = load(name.lower(), data_dir)
        arrays = as_arrays(train.iloc[:rows], test)
        fit = f"SVM fit, {name} {len(arrays[0]):,} x {arrays[0].shape[1]}, C={C}"
        models = {peer: model for peer, model in svm_models(C=C).items() if peer != "intelex" or len(train) > 30_000}
        yield from compare(models, arrays, fit, f"SVM predict, {name} {len(test):,} rows")


def other_rows(_: Path | None) -> Iterator[Row]:
    make = partial(make_classification, random_state=0)
    tables = {
        "wide": split(make(4000, 500, n_informative=50), 3000),
        "noisy": split(make(7000, 20, n_informative=8, flip_y=0.3), 4000),
        "digits": split(load_digits(return_X_y=True), 1200),
    }
    cases = [("wide", "rbf", 1), ("wide", "rbf", 100), ("noisy", "rbf", 1), ("noisy", "rbf", 100), ("noisy", "poly", 1)]
    for name, kernel, C in [*cases, ("noisy", "linear", 1), ("digits", "linear", 100), ("digits", "rbf", 1)]:
        models, (rows, features) = svm_models(kernel=kernel, C=C), tables[name][0].shape
        case = f"{name} {rows:,} x {features}, {kernel}, C={C}"
        ratios = [row[2].strip("*") for row in compare(models, tables[name], case, case)]
        ours, theirs = (models[model].predict(tables[name][2]) for model in ("ours", "SVC"))
        half = len(ratios) // 2
        yield case, ", ".join(ratios[:half]), ", ".join(ratios[half:]), f"{np.mean(ours == theirs):.2%}"


@njit
def exp_loop(values: np.ndarray, out: np.ndarray, passes: int) -> None:
    for _ in range(passes):
        for start in range(0, len(values), strips.WIDTH):
            strips.store(out, start, strips.exp2(strips.load(values, start)))


@njit
def multiply_add_loop(values: np.ndarray, passes: int) -> None:
    """Four independent chains that never leave the registers."""
    load, width = strips.load_part, strips.WIDTH
    a, b, c, d = load(values, 0), load(values, width), load(values, 2 * width), load(values, 3 * width)
    factor = load(values, 4 * width)
    for _ in range(passes):
        a, b, c, d = a * factor + factor, b * factor + factor, c * factor + factor, d * factor + factor
    strips.store(values, 0, a + b + c + d)


def limit_rows(_: Path | None) -> Iterator[Row]:
    """Each limit is timed in turn with the work that it bounds."""
    generator = np.random.default_rng(0)
    X = generator.random((1_000_000, 100))
    descend = partial(SGDLogistic(epochs=3).fit, X, X[:, 0] > 0.5)
    descend()
    ours, stream = (X.nbytes / 1e9 / seconds for seconds in medians(descend, lambda: X @ X[0]))
    limit = f"{stream:.1f} GB/s, read in order"
    yield "SGD, 1,000,000 x 100", f"{3 * ours:.1f} GB/s, shuffled", limit, f"{3 * ours / stream:.0%}"

    passes = 50_000
    values, out = aligned_zeros((2, 2048), np.float32)
    for features in (5, 20, 100, 500):
        Z = generator.normal(size=(5000, features))
        product = partial(kernel_product, Kernel("rbf", 1 / features), Z, Z, np.ones((len(Z), 1)))
        works = product, partial(multiply_add_loop, values, 100 * passes), partial(exp_loop, values, out, passes)
        for work in works:
            work()
        counts = len(Z) ** 2, 100 * passes * strips.PART_BYTES, len(values) * passes
        ours, multiply, exp = (count / 1e9 / seconds for count, seconds in zip(counts, medians(*works), strict=True))
        best = 1 / ((features + 2) / multiply + 1 / exp)
        limit = f"{best:.2f} G/s, from {multiply:.0f} G multiply-adds/s and {exp:.1f} G exp/s"
        yield f"RBF product, {features} columns", f"{ours:.2f} G values/s", limit, f"{ours / best:.0%}"


def start_up_rows(_: Path | None) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as cache:
        for run in ("first, compiling every loop", "later, from the cache"):
            start, environment = (
                sum(os.times()[2:4]),
                os.environ | {"NUMBA_CACHE_DIR": cache},
            )  # The children's CPU time.
            subprocess.run([sys.executable, "-c", FIRST_RUN], env=environment, cwd=cache, check=True)
            yield run, duration(sum(os.times()[2:4]) - start)


def gpu_rows(_: Path | None) -> Iterator[Row]:
    require_device("cuda")
    generator, results = np.random.default_rng(0), {}

    def run(device: str, work: Callable[[], np.ndarray]) -> None:
        with using(device=device):
            results[device] = work()

    for rows, vectors, features, outputs in [
        (1_000, 500, 16, 45),
        (100_000, 30_000, 5, 3),
        (50_000, 10_000, 100, 1),
        (20_000, 10_000, 500, 45),
        (100_000, 1_000, 20, 0),
    ]:
        X, Z = generator.normal(size=(rows, features)), generator.normal(size=(vectors, features))
        kernel = Kernel("rbf", 1 / features)
        work = partial(kernel_matrix, kernel, X, Z)
        if outputs:
            work = partial(kernel_product, kernel, X, Z, generator.normal(size=(vectors, outputs)))
        works = [partial(run, device, work) for device in ("cpu", "cuda")]
        for warm_up in works:
            warm_up()
        cpu, cuda = medians(*works, clock=time.perf_counter)
        case = f"{f'product, {outputs} outputs' if outputs else 'matrix'}: {rows:,} x {vectors:,} x {features}"
        difference = np.abs(results["cpu"] - results["cuda"]).max()
        yield case, duration(cpu), duration(cuda), f"{cpu / cuda:.1f}x", f"{difference:.0e}"


PARTS: dict[str, tuple[Row, Callable[[Path | None], Iterator[Row]]]] = {
    "sgd": (RATIOS, sgd_rows),
    "svm": (RATIOS, svm_rows),
    "other": (("table", "fit: SVC, intelex", "predict: SVC, intelex", "agreement with SVC"), other_rows),
    "limits": (("work", "measured", "limit", "share"), limit_rows),
    "start-up": (("run", "CPU time of the whole process"), start_up_rows),
    "gpu": (("work: rows x vectors x columns", "one core", "GPU", "ratio", "largest difference"), gpu_rows),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path, help="folder of public tables (default: download them)")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=[part for part in PARTS if part != "gpu"])
    options = parser.parse_args()
    shown = None
    with single_threaded_blas():
        for part in options.only:
            header, rows = PARTS[part]
            if header != shown:
                print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
                shown = header
            for row in rows(options.data_dir):
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
