"""The post's experiment: serial SGD against the average of four sites' SGD. It makes its own rows.

python simulations/post.py --out results
"""

import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from output import markdown, new_figure, options, positive, publish, save_figure, timed
from sklearn.datasets import make_classification
from sklearn.metrics import roc_auc_score, roc_curve
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dsml_flower import simulate
from dsml_flower.strategies import OneShotSGD
from dsml_flower.support.cores import available_cores
from dsml_flower.trainers import SGDLogistic

ROWS, TRAINING_ROWS, SITES = 1_500, 1_000, 4
SETTINGS: dict[str, Any] = {"learning_rate": 0.001, "epochs": 1_000}
POST_SECONDS = {"serial": 8.19, "parallel": 2.25}


class Trial(NamedTuple):
    truth: np.ndarray
    serial: np.ndarray
    parallel: np.ndarray


def parts_of(X: np.ndarray, y: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    return [(X[rows], y[rows]) for rows in np.array_split(np.arange(TRAINING_ROWS), SITES)]


def trial(seed: int) -> Trial:
    """Both models' probabilities for the 500 test rows."""
    X, y = make_classification(ROWS, random_state=seed)
    serial = make_pipeline(StandardScaler(), SGDLogistic(**SETTINGS, random_state=seed))
    serial.fit(X[:TRAINING_ROWS], y[:TRAINING_ROWS])
    parallel = simulate(OneShotSGD(**SETTINGS, weighted=False, seed=seed), parts_of(X, y)).model
    return Trial(y[TRAINING_ROWS:], *(model.predict_proba(X[TRAINING_ROWS:])[:, 1] for model in (serial, parallel)))


def timings() -> list[tuple[str, str, object]]:
    X, y = make_classification(ROWS, random_state=0)
    parts = parts_of(X, y)

    def fit(part: tuple[np.ndarray, np.ndarray]) -> SGDLogistic:
        return SGDLogistic(**SETTINGS).fit(*part)

    def in_threads() -> None:
        with ThreadPoolExecutor(SITES) as pool:
            list(pool.map(fit, parts))

    def clock(work: Callable[[], object]) -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    def median(measure: Callable[[], float]) -> str:
        return f"{statistics.median(measure() for _ in range(5)):.4f}"

    whole, strategy = (X[:TRAINING_ROWS], y[:TRAINING_ROWS]), OneShotSGD(**SETTINGS, weighted=False)
    return [
        ("serial (CPU time)", median(lambda: timed(fit, whole)[1]), POST_SECONDS["serial"]),
        (
            "the slowest of four parts (CPU time)",
            median(lambda: max(timed(fit, part)[1] for part in parts)),
            POST_SECONDS["parallel"],
        ),
        (f"four parts in threads, on {available_cores()} cores", median(lambda: clock(in_threads)), ""),
        ("the whole study, through Flower", median(lambda: clock(lambda: simulate(strategy, parts))), ""),
    ]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = options(__doc__)
    parser.add_argument("--seeds", type=positive, default=10)
    given, figure = parser.parse_args(arguments), new_figure(4.5, 4)
    trials = [trial(seed) for seed in range(given.seeds)]
    aucs = np.array([[roc_auc_score(one.truth, scores) for scores in one[1:]] for one in trials])
    rows = [[name, *(f"{auc:.4f}" for auc in pair)] for name, pair in [*enumerate(aucs), ("mean", aucs.mean(axis=0))]]
    publish(
        given.out / "post.md",
        [
            markdown("AUC on the test rows", ["seed", "serial", "parallel"], rows),
            markdown("Seconds", ["work", "here", "in the post"], timings()),
        ],
    )
    axes = figure.subplots()
    for name, style, scores, auc in zip(Trial._fields[1:], ("-", "--"), trials[0][1:], aucs[0], strict=True):
        axes.plot(*roc_curve(trials[0].truth, scores)[:2], style, label=f"{name}, AUC {auc:.3f}")
    axes.set(xlabel="false positive rate", ylabel="true positive rate", title="Serial and 4-way parallel SGD, seed 0")
    axes.legend(loc="lower right")
    save_figure(figure, given.out / "post-roc.svg")


if __name__ == "__main__":
    main()
