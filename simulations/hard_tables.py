"""The made-up tables on which `landmark-svm` falls furthest short of pooled `SVC`, at 4 sites with C = 10."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from output import markdown
from sklearn.datasets import make_classification, make_friedman1, make_gaussian_quantiles, make_hastie_10_2
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from dsml_flower import simulate
from dsml_flower.strategies import LandmarkSVM

TEST_ROWS, SEEDS = 5_000, range(3)


def ordered(rows: int, random_state: int) -> tuple[np.ndarray, np.ndarray]:
    X, score = make_friedman1(rows, 5, noise=0.1, random_state=random_state)
    return X, np.digitize(score, np.quantile(score, np.arange(1, 24) / 24))


wide = partial(make_classification, n_features=100, n_informative=15)
TABLES: dict[str, tuple[int, Callable[..., Any], float | str]] = {  # training rows, their maker, and gamma
    "100 noisy columns, 3 classes": (3_000, partial(wide, n_classes=3), "scale"),
    "100 noisy columns, 8 classes": (3_000, partial(wide, n_classes=8), "scale"),
    "3 nested spheres": (
        2_000,
        lambda rows, **seed: make_gaussian_quantiles(n_samples=rows, n_features=10, **seed),
        "scale",
    ),
    "2 nested spheres": (2_000, make_hastie_10_2, "scale"),
    "24 ordered classes": (4_000, ordered, "scale"),
    "five times the default gamma": (600, partial(make_classification, n_informative=8), 0.25),
}

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    lines = []
    for name, (rows, make, gamma) in TABLES.items():
        gaps = []
        for seed in SEEDS:
            X, y = make(rows + TEST_ROWS, random_state=seed)
            train, y = X[:rows], y.astype(int)
            pooled = (
                make_pipeline(StandardScaler(), SVC(C=10, gamma=gamma)).fit(train, y[:rows]).score(X[rows:], y[rows:])
            )
            runs = [
                simulate(LandmarkSVM(C=10, gamma=gamma), (train, y[:rows]), sites=4, skew=skew) for skew in (None, 0.1)
            ]
            gaps.append([100 * (np.mean(run.model.predict(X[rows:]) == y[rows:]) - pooled) for run in runs])
        lines.append([name, f"{rows:,}", *(f"{gap:+.1f}" for gap in np.mean(gaps, axis=0))])
    print(markdown("Points of accuracy against pooled SVC", ["table", "rows", "even", "Dirichlet 0.1"], lines))
