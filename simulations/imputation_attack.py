"""How well the totals of an imputation give the outcome of the one patient who lacks a value.

    python simulations/imputation_attack.py

The coordinator follows the protocol, and keeps each final fit's exact X'X. In the incomplete column's line, they
differ by multiples of the rows whose value is drawn. It takes the direction in which they differ most, after allowing
for the columns' covariance, and reads an outcome from that. A figure is the share of the outcome's variance that this
explains over many studies: 1 is exact, and 0 is guessing. A better attack may do better.
"""

import argparse
import logging
from unittest.mock import patch

import numpy as np
import pandas as pd
from output import markdown, positive

from dsml_flower import simulate
from dsml_flower.clients import Policy
from dsml_flower.protocol.imputation import Imputation
from dsml_flower.site import imputing
from dsml_flower.site.site import Rows
from dsml_flower.strategies import Regression
from dsml_flower.tables.table import Table

N_PATIENTS = 300
N_COLUMNS = 6
POLICIES = {"no policy": None, "the kit's policy": Policy(min_sites_in_total=3)}


def cohort(seed: int) -> pd.DataFrame:
    """Return a table whose first patient alone lacks x0."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(random.normal(size=(N_PATIENTS, N_COLUMNS))).add_prefix("x")
    table["y"] = 0.3 * table.sum(axis=1) + random.normal(size=N_PATIENTS)
    table.loc[0, "x0"] = np.nan
    return table


def products_seen(table: pd.DataFrame, policy: Policy | None, imputations: int) -> np.ndarray:
    """Run the study, and return each imputation's total of x0 times the intercept, the other columns and y."""
    parts = {}
    completed = imputing.completed

    def recording(rows: Rows, imputation: Imputation) -> Table:
        filled = completed(rows, imputation)
        x0, *others = (filled.columns[name].values for name in table.columns)
        parts[imputation.chain, rows.site.name] = np.array([np.ones(filled.n_rows), *others]) @ x0
        return filled

    with patch.object(imputing, "completed", recording):
        simulate(Regression(), table, formula="y ~ .", family="gaussian", impute=imputations, sites=3, policy=policy)
    totals = np.zeros((imputations, len(table.columns)))
    for (chain, _), part in parts.items():
        totals[chain] += part
    return totals


def guess_of_outcome(table: pd.DataFrame, totals: np.ndarray) -> float:
    """Return the outcome in the direction in which the incomplete column's line varies most."""
    others = np.column_stack([np.ones(len(table)), table.drop(columns="x0")])
    root = np.linalg.cholesky(others.T @ others)  # The coordinator has these products too.
    whitened = np.linalg.solve(root, (totals - totals.mean(axis=0)).T)
    direction = root @ np.linalg.svd(whitened, full_matrices=False)[0][:, 0]
    return float(direction[-1] / direction[0])


def share_explained(policy: Policy | None, imputations: int, n_studies: int) -> float:
    """Return the squared correlation of ranks, since a guess that divides by nearly 0 is wild."""
    pairs = []
    for seed in range(n_studies):
        table = cohort(seed)
        pairs.append((table.loc[0, "y"], guess_of_outcome(table, products_seen(table, policy, imputations))))
    return float(pd.DataFrame(pairs).rank().corr().iloc[0, 1] ** 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--studies", type=positive, default=30)
    parser.add_argument("--imputations", type=positive, default=20)
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    rows = [
        [name, f"{share_explained(policy, given.imputations, given.studies):.2f}"] for name, policy in POLICIES.items()
    ]
    print(markdown("The outcome of the one patient with a gap", ["sites under", "variance explained"], rows))


if __name__ == "__main__":
    main()
