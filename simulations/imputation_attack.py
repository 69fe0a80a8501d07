"""How well the totals of an imputation give the outcome of the one patient who lacks a value.

    python simulations/imputation_attack.py

The coordinator follows the protocol, and keeps each sweep's X'X. In the line of the incomplete column, the chains
differ by multiples of the rows whose value is drawn. It takes the direction in which they differ most, after allowing
for the columns' covariance, and reads an outcome from that. A figure is the share of the outcome's variance that this
explains over many studies: 1 is exact, and 0 is guessing. A better attack may do better.
"""

import argparse
import logging
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from output import markdown, positive

from dsml_flower import simulate
from dsml_flower.clients import Policy
from dsml_flower.methods.regression.imputation.chains.messages import SumSweep
from dsml_flower.protocol.sites import Federation
from dsml_flower.strategies import Regression
from dsml_flower.tables.chained.layout import INTERCEPT, Layout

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


def products_seen(table: pd.DataFrame, policy: Policy | None, imputations: int) -> tuple[Layout, np.ndarray]:
    """Run the study, and return the totals of X'X of every chain and sweep."""
    seen = []
    evidence = Federation.evidence

    def recording(sites: Federation, request: Any) -> Any:
        total = evidence(sites, request)
        if isinstance(request, SumSweep):
            seen.append((request.plan, total.information))
        return total

    with patch.object(Federation, "evidence", recording):
        simulate(Regression(), table, formula="y ~ .", family="gaussian", impute=imputations, sites=3, policy=policy)
    return Layout(seen[0][0]), np.concatenate([products for _, products in seen])


def guess_of_outcome(layout: Layout, products: np.ndarray) -> float:
    """Return the standardised outcome in the direction in which the incomplete column's line varies most."""
    line = layout.columns["x0"].start
    others = np.delete(np.arange(layout.width), line)
    root = np.linalg.cholesky(products[0][np.ix_(others, others)])
    lines = products[:, line, others]
    whitened = np.linalg.solve(root, (lines - lines.mean(axis=0)).T)
    direction = root @ np.linalg.svd(whitened, full_matrices=False)[0][:, 0]
    return float(direction[layout.outcome.start] / direction[INTERCEPT])


def share_explained(policy: Policy | None, imputations: int, n_studies: int) -> float:
    """Return the squared correlation of ranks, since a guess that divides by nearly 0 is wild."""
    pairs = []
    for seed in range(n_studies):
        table = cohort(seed)
        pairs.append((table.loc[0, "y"], guess_of_outcome(*products_seen(table, policy, imputations))))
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
