"""Tables 2 to 7 of the DSVM paper (Govada, Gauri and Sahay, arXiv 1512.00664). The paper's figures are in brackets.

    python simulations/paper.py --data-dir DATA --out results

The paper names neither C nor gamma. Times are CPU seconds on one core; as in the paper, the training time of DSVM and
of the ensemble is that of the slowest site.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from datasets import load
from output import markdown, options, publish, timed
from sklearn.preprocessing import StandardScaler

from dsml_flower import simulate
from dsml_flower.flower_adapters.stock_dsvm import MeasuredDSVM as DSVM
from dsml_flower.strategies import EnsembleSVM, vote
from dsml_flower.support.cores import single_threaded_blas
from dsml_flower.trainers import OvoSVM

Part = tuple[np.ndarray, np.ndarray]
METHODS = ("centralized", "ensemble", "DSVM")


class Published(NamedTuple):
    sizes: tuple[int, ...]
    test_rows: int
    training: list[tuple[float, float]]  # table 2: accuracy and seconds
    matrix: list[list[float | None]]  # tables 3 to 5
    winner: int
    testing: list[float]  # table 6
    comparison: list[tuple[float | str, ...]]  # table 7: accuracy, training and test seconds of each of METHODS


PUBLISHED = {
    "mfeat": Published(
        (500, 800, 500),
        200,
        [(100, 0.1365), (100, 0.256), (100, 0.143)],
        [[None, 96, 96.8], [98.2, None, 98], [97, 96.3, None]],
        2,
        [97.5, 98, 97],
        [(99, 0.667, 0.133), (98, 0.234, 0.204), (98, 0.234, 0.077)],
    ),
    "pendigits": Published(
        (1_800, 2_000, 1_494, 2_200),
        3_498,  # the paper says 3,478, but its sites hold exactly the training file
        [(100, 0.062), (99.53, 0.110), (100, 0.049), (100, 1.0132)],
        [[None, 99.45, 99.7, 99.3], [99.5, None, 99.6, 99.4], [99.6, 99.25, None, 99.2], [99.5, 99.35, 99.5, None]],
        1,
        [10.4, 10.37, 10.37, 10.37],
        [(10.4, 0.477, 0.19), (10.4, 0.243, 0.868), (10.4, 0.243, 0.135)],
    ),
    "sdss": Published(
        (20_000, 30_000, 50_000, 75_000),
        1_000,
        [(100, 49.996), (89.09, 115.76), (89.13, 369.93), (89.76, 1728.097)],
        [
            [None, 68.38, 68.39, 68.52],
            [37.45, None, 89.16, 89.02],
            [37.45, 89.53, None, 89.37],
            [37.47, 89.63, 89.66, None],
        ],
        4,
        [85.8, 53.3, 53.3, 87.1],
        [("crashed", "-", "-"), (89, 227.24, 5.52), (89, 227.24, 2.94)],
    ),
}
# Each run's table, and whether its columns are standardised.
RUNS = {
    "mfeat": ("mfeat", True),
    "pendigits": ("pendigits", True),
    "pendigits-unscaled": ("pendigits", False),
    "sdss": ("sdss", True),
}


@dataclass
class Measured:
    sizes: list[int]
    training: list[tuple[float, float]]
    matrix: np.ndarray
    winner: int
    testing: list[float]
    comparison: list[tuple[float, float, float]]


def divide(name: str, data_dir: Any) -> tuple[list[Part], Part]:
    """The sites and the test rows. A table smaller than the paper's keeps the sites' proportions."""
    frames, paper = load(name, data_dir), PUBLISHED[name]
    X = np.vstack([frame.drop(columns="label") for frame in frames]).astype(float)
    y = np.unique(np.concatenate([frame["label"] for frame in frames]), return_inverse=True)[1]
    training = len(y) - min(paper.test_rows, len(frames[1]))
    bounds = np.cumsum(paper.sizes) * min(training, sum(paper.sizes)) // sum(paper.sizes)
    parts = list(zip(np.split(X, bounds), np.split(y, bounds), strict=True))
    return parts[:-1], (X[training:], y[training:])


def measure(sites: list[Part], test: Part, scaled: bool, C: float) -> Measured:
    """A study always standardises, so the unscaled run uses the trainers and `vote` directly."""
    X, y = (np.concatenate(column) for column in zip(*sites, strict=True))
    prepare = StandardScaler(with_mean=scaled, with_std=scaled).fit(X).transform
    parts, X_test = [(prepare(rows), labels) for rows, labels in sites], prepare(test[0])
    settings: dict[str, Any] = {"C": C, "gamma": "auto"}
    OvoSVM(**settings).fit(*(column[:200] for column in parts[0])).predict(X_test)  # loads the compiled loops
    models, seconds = zip(*(timed(OvoSVM(**settings).fit, *part) for part in parts), strict=True)
    central, central_seconds = timed(OvoSVM(**settings).fit, prepare(X), y)
    if scaled:
        report = simulate(DSVM(**settings), sites, jobs=1).report
        matrix = np.array(report["accuracy_matrix"], float)
        winner = [site["name"] for site in report["sites"]].index(report["winner"])
        ensemble = simulate(EnsembleSVM(**settings), sites, jobs=1).model.predict(test[0])
    else:
        matrix = np.array([[model.score(*part) for part in parts] for model in models])
        np.fill_diagonal(matrix, np.nan)
        winner = vote(matrix, rows=[len(labels) for _, labels in parts])
        ballots = np.column_stack([model.predict(X_test) for model in models])
        ensemble = np.array([np.bincount(ballot).argmax() for ballot in ballots])
    *testing, central_test = (timed(model.score, X_test, test[1]) for model in (*models, central))
    return Measured(
        sizes=[len(labels) for _, labels in parts],
        training=[(100 * model.score(*part), time) for model, part, time in zip(models, parts, seconds, strict=True)],
        matrix=100 * matrix,
        winner=winner + 1,
        testing=[100 * accuracy for accuracy, _ in testing],
        comparison=[
            (100 * central_test[0], central_seconds, central_test[1]),
            (100 * float(np.mean(ensemble == test[1])), max(seconds), sum(time for _, time in testing)),
            (100 * testing[winner][0], max(seconds), testing[winner][1]),
        ],
    )


def tables(results: dict[str, Measured]) -> Iterator[str]:
    runs = [(run, ours, PUBLISHED[RUNS[run][0]]) for run, ours in results.items()]
    yield markdown(
        "Table 2: each site's own SVM",
        ["table", "site", "rows", "training accuracy", "seconds"],
        (
            [run, site + 1, f"{size:,} ({paper.sizes[site]:,})", *_beside(ours.training[site], paper.training[site])]
            for run, ours, paper in runs
            for site, size in enumerate(ours.sizes)
        ),
    )
    for run, ours, paper in runs:
        number = 3 + list(PUBLISHED).index(RUNS[run][0])
        yield markdown(
            f"Table {number}: {run}, won by site {ours.winner} ({paper.winner})",
            ["model", *(f"at site {site + 1}" for site in range(len(ours.sizes)))],
            (
                [model + 1, *("" if b is None else f"{a:.2f} ({b})" for a, b in zip(mine, theirs, strict=True))]
                for model, (mine, theirs) in enumerate(zip(ours.matrix, paper.matrix, strict=True))
            ),
        )
    yield markdown(
        "Table 6: the ensemble's members on the test rows",
        ["table", "site", "accuracy"],
        (
            [run, site + 1, *_beside([accuracy], [paper.testing[site]])]
            for run, ours, paper in runs
            for site, accuracy in enumerate(ours.testing)
        ),
    )
    yield markdown(
        "Table 7: centralized, ensemble and DSVM",
        ["table", "method", "accuracy", "training seconds", "test seconds"],
        (
            [run, method, *_beside(mine, theirs)]
            for run, ours, paper in runs
            for method, mine, theirs in zip(METHODS, ours.comparison, paper.comparison, strict=True)
        ),
    )


def _beside(ours: Sequence[float], theirs: Sequence[object]) -> list[str]:
    """An accuracy, then any times."""
    return [f"{a:.{3 if at else 2}f} ({b})" for at, (a, b) in enumerate(zip(ours, theirs, strict=True))]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = options(__doc__)
    parser.add_argument("--only", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--C", type=float, default=10.0)
    given = parser.parse_args(arguments)
    with single_threaded_blas():
        results = {run: measure(*divide(RUNS[run][0], given.data_dir), RUNS[run][1], given.C) for run in given.only}
    publish(given.out / "paper.md", tables(results))


if __name__ == "__main__":
    main()
