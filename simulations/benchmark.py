"""Time the trainers against their peers on one core, and print the ratios with the accuracy beside each.

    python simulations/benchmark.py --data-dir DATA --only sgd-post svm-letter

Times are medians of CPU time, after a warm-up. scikit-learn-intelex joins in if it is installed.
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from datasets import as_arrays, load
from sklearn.datasets import make_classification
from sklearn.linear_model import SGDClassifier
from sklearn.svm import SVC

from dsml_flower.trainers import OvoSVM, SGDLogistic
from dsml_flower.trainers.cores import single_threaded_blas

SVM_TRAINING_ROWS = {"sdss": 30_000, "adult": None, "pendigits": None, "letter": None, "mfeat": None, "shuttle": None}
WARM_UP_ROWS = 300


class Timed(NamedTuple):
    seconds: float
    result: Any


class Comparison(NamedTuple):
    work: str
    peer: str
    our_seconds: float
    peer_seconds: float
    quality: str


def timed(work: Callable[[], Any], repeats: int) -> Timed:
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = work()
        seconds.append(time.process_time() - start)
    return Timed(statistics.median(seconds), result)


def timed_fit(model: Any, X: np.ndarray, y: np.ndarray, repeats: int) -> float:
    every = max(1, len(X) // WARM_UP_ROWS)
    model.fit(X[::every], y[::every]).predict(X[::every])
    return timed(partial(model.fit, X, y), repeats).seconds


def quality(ours: np.ndarray, theirs: np.ndarray, truth: np.ndarray) -> str:
    return f"{np.mean(ours == truth):8.2%} {np.mean(theirs == truth):8.2%} {np.mean(ours == theirs):9.2%}"


def python_loop(X: np.ndarray, y: np.ndarray, rate: float, epochs: int) -> np.ndarray:
    """Per-row SGD in plain NumPy, as the parallel SGD post runs it. The first column of X is all ones."""
    generator = np.random.default_rng(0)
    theta = np.zeros(X.shape[1])
    for _ in range(epochs):
        for row in generator.permutation(len(X)):
            theta = theta + rate * (y[row] - 1 / (1 + math.e ** np.dot(X[row], -theta))) * X[row]
    return theta


def compare_sgd(rows: int, features: int, epochs: int, repeats: int, *, with_loop: bool) -> Iterator[Comparison]:
    rate, work = 0.001, f"SGD {rows:,} x {features}, {epochs} passes"
    X, y = make_classification(rows + min(rows // 2, 50_000), features, shuffle=False, random_state=0)
    order = np.random.default_rng(0).permutation(len(X))
    X, y, test_X, test_y = X[order[:rows]], y[order[:rows]], X[order[rows:]], y[order[rows:]]
    ours = SGDLogistic(learning_rate=rate, epochs=epochs)
    peer = SGDClassifier(
        loss="log_loss", penalty=None, learning_rate="constant", eta0=rate, max_iter=epochs, tol=None, random_state=0
    )
    seconds, predicted = timed_fit(ours, X, y, repeats), ours.predict(test_X)
    peer_seconds = timed_fit(peer, X, y, repeats)
    yield Comparison(work, "SGDClassifier", seconds, peer_seconds, quality(predicted, peer.predict(test_X), test_y))
    if with_loop:
        loop_seconds, theta = timed(partial(python_loop, np.insert(X, 0, 1, axis=1), y, rate, epochs), repeats)
        looped = test_X @ theta[1:] + theta[0] > 0
        yield Comparison(work, "Python loop", seconds, loop_seconds, quality(predicted, looped, test_y))


def svm_peers() -> dict[str, Any]:
    try:
        from sklearnex.svm import SVC as IntelSVC
    except ImportError:
        return {"SVC": SVC}
    return {"SVC": SVC, "intelex": partial(IntelSVC, n_jobs=1)}


def compare_svm(name: str, data_dir: Path | None, C: float, repeats: int) -> Iterator[Comparison]:
    train, test = load(name, data_dir)
    X, y, test_X, test_y = as_arrays(train.iloc[: SVM_TRAINING_ROWS[name]], test)

    def measure(model: Any) -> tuple[float, Timed]:
        return timed_fit(model, X, y, repeats), timed(partial(model.predict, test_X), repeats)

    our_fit, ours = measure(OvoSVM(C=C))
    for peer, make in svm_peers().items():
        peer_fit, theirs = measure(make(C=C))
        scores = quality(ours.result, theirs.result, test_y)
        yield Comparison(f"SVM fit, {name} {len(X):,} x {X.shape[1]}", peer, our_fit, peer_fit, scores)
        yield Comparison(f"SVM predict, {name} {len(test_X):,}", peer, ours.seconds, theirs.seconds, scores)


def main() -> None:
    names = ["sgd-large", "sgd-post", *(f"svm-{table}" for table in SVM_TRAINING_ROWS)]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data-dir", type=Path, help="folder of public tables (default: download them)")
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names))
    parser.add_argument("--repeats", type=int, default=3, help="timed runs of each model (default: 3)")
    parser.add_argument("--C", type=float, default=10.0, help="every SVM's C (default: 10)")
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")

    print(f"{'work':36} {'peer':14} {'ours s':>8} {'peer s':>8} {'ratio':>7} our acc. peer acc. agreement")
    with single_threaded_blas():
        for name in options.only:
            if name == "sgd-large":
                comparisons = compare_sgd(1_000_000, 100, 3, options.repeats, with_loop=False)
            elif name == "sgd-post":
                comparisons = compare_sgd(1_000, 20, 1_000, options.repeats, with_loop=True)
            else:
                comparisons = compare_svm(name.removeprefix("svm-"), options.data_dir, options.C, options.repeats)
            for work, peer, ours, theirs, scores in comparisons:
                print(f"{work:36} {peer:14} {ours:8.3f} {theirs:8.3f} {theirs / ours:6.1f}x {scores}", flush=True)


if __name__ == "__main__":
    main()
