"""Balanced weights, an SVM's probabilities and tuning, each against scikit-learn on the pooled rows."""

import logging
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from datasets import as_arrays, load
from output import markdown, options, publish
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, log_loss
from sklearn.svm import SVC

from dsml_flower import simulate
from dsml_flower.flower_adapters.stock_dsvm import MeasuredDSVM as DSVM
from dsml_flower.strategies import CascadeSVM, LandmarkSVM, NewtonLogistic, OneShotSGD

SKEWS = (None, 0.5, 0.1)
SEEDS = (0, 1, 2)


def adult(data_dir: Path | None) -> list[pd.DataFrame]:
    return [rows.replace("?", "unknown") for rows in load("adult", data_dir)]


def thinned(rows: pd.DataFrame, share: float = 0.03) -> pd.DataFrame:
    common = rows["label"] == rows["label"].mode()[0]
    return pd.concat([rows[common], rows[~common].sample(round(common.sum() * share / (1 - share)), random_state=0)])


def balanced(data_dir: Path | None) -> str:
    (whole, held_back), lines = adult(data_dir), []
    for name, (train, test) in {"Adult, 3%": (thinned(whole), held_back), "Shuttle": load("shuttle", data_dir)}.items():
        X, y, X_test, y_test = as_arrays(train, test)
        peers = (SVC(), SVC(class_weight="balanced"))
        plain, pooled = (100 * balanced_accuracy_score(y_test, one.fit(X, y).predict(X_test)) for one in peers)
        peer = LogisticRegression(class_weight="balanced", solver="newton-cholesky", tol=1e-12, max_iter=500).fit(X, y)
        for skew in SKEWS:
            how = {"label": "label", "sites": 4, "skew": skew, "class_weight": "balanced"}
            cells = []
            for kind in (LandmarkSVM, partial(LandmarkSVM, rounds=25), CascadeSVM):
                runs = (simulate(kind(seed=seed), train, test=test, **how) for seed in SEEDS)
                gaps = [100 * run.report["test"]["balanced_accuracy"] - pooled for run in runs]
                cells.append(f"{min(gaps):+.1f} to {max(gaps):+.1f}")
            ours = simulate(NewtonLogistic(C=1), train, **how).model.predict_proba(test)
            apart = np.abs(ours - peer.predict_proba(X_test)).max()
            lines.append([name, skew or "even", f"{plain:.1f}", f"{pooled:.1f}", *cells, f"{apart:.0e}"])
            print(lines[-1], flush=True)
    header = [
        "table",
        "skew",
        "`SVC`",
        "balanced `SVC`",
        "`landmark-svm`",
        "`--rounds 25`",
        "`cascade-svm`",
        "`newton`",
    ]
    return markdown("Balanced accuracy, and the gap to the pooled fit with balanced weights", header, lines)


def probabilities(data_dir: Path | None) -> str:
    train, test = adult(data_dir)
    X, y, X_test, y_test = as_arrays(train, test)
    peer = CalibratedClassifierCV(SVC(cache_size=1000)).fit(X, y)
    lines = [["`CalibratedClassifierCV(SVC())`", f"{log_loss(y_test, peer.predict_proba(X_test)):.4f}"]]
    for strategy in (LandmarkSVM(), CascadeSVM(), DSVM()):
        report = simulate(strategy, train, label="label", sites=4, probability=True, test=test).report
        lines.append([f"`{report['strategy']}`", f"{report['test']['log_loss']:.4f}"])
        print(lines, flush=True)
    return markdown("Log loss on Adult", ["model", "log loss"], lines)


def tuning(data_dir: Path | None) -> str:
    rows = adult(data_dir)[0][:500]
    noise = [rows.assign(label=np.random.default_rng(seed).permutation(rows["label"])) for seed in range(4)]
    kernels = {"C": [0.1, 1, 10, 100], "gamma": [0.01, 0.1, 1]}
    grids = {
        **dict.fromkeys((DSVM, CascadeSVM, LandmarkSVM), kernels),
        NewtonLogistic: {"C": np.logspace(-3, 2.5, 12)},
        OneShotSGD: {"learning_rate": [0.001, 0.003, 0.01, 0.03], "l2": [0, 0.001, 0.1]},
    }
    lines, how = [], {"label": "label", "sites": 4}
    for kind, grid in grids.items():
        tuned, *by_chance = (simulate(kind(**grid), own, cv=5, metric="auc", **how).report for own in (rows, *noise))
        alone = [
            simulate(kind(**one["settings"]), rows, **how).report["trips"] for one in tuned["tuning"]["candidates"]
        ]
        found = [one["validation"]["overall"]["auc"] for one in by_chance]
        chance = f"{np.mean(found):.2f} ({min(found):.2f} to {max(found):.2f})"
        lines.append([f"`{tuned['strategy']}`", max(alone), tuned["trips"], chance])
        print(lines[-1], tuned["seconds"], flush=True)
    header = ["strategy", "trips of the longest fit alone", "trips of the study", "AUC of 4 random outcomes"]
    return markdown("12 settings on 5 folds", header, lines)


if __name__ == "__main__":
    parts = {one.__name__: one for one in (balanced, probabilities, tuning)}
    parser = options(__doc__)
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    chosen = [arguments.only] if arguments.only else parts
    publish(arguments.out / "rare_outcome.md", [parts[name](arguments.data_dir) for name in chosen])
