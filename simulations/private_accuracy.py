"""What differential privacy costs in accuracy: `additive` and `newton` on Adult at four sites, beside the exact fits.

    python simulations/private_accuracy.py --data-dir DIR
    python simulations/private_accuracy.py --epsilons 1 --runs 3 --strategies additive

Each run is a whole masked study with OpenDP's noise, which takes no seed, so the figures vary a little. The model is
fitted to the 32,561 training rows and scored on the 16,281 test rows. The bounds are round numbers, and the levels are
those of the table's codebook. `?` is a level for `newton`, which would otherwise leave out its rows, and so for both.
"""

import argparse
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import datasets
import numpy as np
import pandas as pd
from output import markdown, options, positive, publish
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from dsml_flower import simulate

N_SITES = 4
MIN_RISK = 1e-12  # It keeps the log odds finite.
UNKNOWN = "Unknown"
BOUNDS = {
    "age": (15, 100),
    "fnlwgt": (0, 1_500_000),
    "education_num": (1, 16),
    "capital_gain": (0, 100_000),
    "capital_loss": (0, 5_000),
    "hours_per_week": (0, 100),
}
CODEBOOK = {
    "workclass": "Private Self-emp-not-inc Self-emp-inc Federal-gov Local-gov State-gov Without-pay Never-worked "
    f"{UNKNOWN}",
    "education": "Bachelors Some-college 11th HS-grad Prof-school Assoc-acdm Assoc-voc 9th 7th-8th 12th Masters "
    "1st-4th 10th Doctorate 5th-6th Preschool",
    "marital_status": "Married-civ-spouse Divorced Never-married Separated Widowed Married-spouse-absent "
    "Married-AF-spouse",
    "occupation": "Tech-support Craft-repair Other-service Sales Exec-managerial Prof-specialty Handlers-cleaners "
    "Machine-op-inspct Adm-clerical Farming-fishing Transport-moving Priv-house-serv Protective-serv Armed-Forces "
    f"{UNKNOWN}",
    "relationship": "Wife Own-child Husband Not-in-family Other-relative Unmarried",
    "race": "White Asian-Pac-Islander Amer-Indian-Eskimo Other Black",
    "sex": "Female Male",
    "native_country": "United-States Cambodia England Puerto-Rico Canada Germany Outlying-US(Guam-USVI-etc) India "
    "Japan Greece South China Cuba Iran Honduras Philippines Italy Poland Jamaica Vietnam Mexico Portugal Ireland "
    "France Dominican-Republic Laos Ecuador Taiwan Haiti Columbia Hungary Guatemala Nicaragua Scotland Thailand "
    f"Yugoslavia El-Salvador Trinadad&Tobago Peru Hong Holand-Netherlands {UNKNOWN}",
    "label": "<=50K >50K",
}
LEVELS = {column: levels.split() for column, levels in CODEBOOK.items()}
EXACT = {"additive": {"exact": {}, "exact, without pairs": {"pairs": 0}}, "newton": {"exact": {}}}
HEADER = ("strategy", "epsilon", "runs", "mean AUC", "lowest", "highest", "log loss", "calibration slope", "trips")


def measures_of(strategy: str, training: pd.DataFrame, test: pd.DataFrame, **settings: Any) -> dict[str, float]:
    """Run one study, and score its model on the test rows."""
    run = simulate(strategy, training, label="label", sites=N_SITES, masked=True, **settings)
    risks = run.model.predict_proba(test.drop(columns="label"))[:, 1].clip(MIN_RISK, 1 - MIN_RISK)
    y = test["label"] == run.model.classes[1]
    calibration = LogisticRegression(C=np.inf).fit(logit(risks)[:, None], y)
    return {
        "auc": roc_auc_score(y, risks),
        "log loss": log_loss(y, risks),
        "slope": calibration.coef_.item(),
        "trips": run.report["trips"],
    }


def line_of(strategy: str, epsilon: str, runs: list[dict[str, float]]) -> list[str]:
    measures = pd.DataFrame(runs)
    means = measures.mean()
    figures = [means["auc"], measures["auc"].min(), measures["auc"].max(), means["log loss"]]
    line = [f"`{strategy}`", epsilon, str(len(runs)), *(f"{figure:.4f}" for figure in figures)]
    line += [f"{means['slope']:.2f}", f"{means['trips']:.0f}"]
    print(" ".join(line), file=sys.stderr)
    return line


def parser_of_options() -> argparse.ArgumentParser:
    parser = options(__doc__)
    parser.add_argument("--runs", type=positive, default=10, help="at each epsilon (default: 10)")
    parser.add_argument("--epsilons", type=float, nargs="+", default=[0.5, 1.0, 2.0])
    parser.add_argument("--strategies", nargs="+", choices=list(EXACT), default=list(EXACT))
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    given = parser_of_options().parse_args(arguments)
    training, test = (rows.replace("?", UNKNOWN) for rows in datasets.load("adult", given.data_dir))
    warnings.simplefilter("ignore")

    lines = []
    for strategy in given.strategies:
        for epsilon in given.epsilons:
            private = {"epsilon": epsilon, "bounds": BOUNDS, "levels": LEVELS}
            runs = [measures_of(strategy, training, test, **private) for _ in range(given.runs)]
            lines.append(line_of(strategy, f"{epsilon:g}", runs))
        for name, settings in EXACT[strategy].items():
            lines.append(line_of(strategy, name, [measures_of(strategy, training, test, **settings)]))
    title = f"Adult at {N_SITES} sites, with a delta of 1e-6: the test rows"
    publish(given.out / "private_accuracy.md", [markdown(title, HEADER, lines)])


if __name__ == "__main__":
    main()
