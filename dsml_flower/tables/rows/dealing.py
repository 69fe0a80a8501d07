"""Dealing one file's rows to rehearsed sites so that a patient's site does not depend on who else is in the study."""

import numpy as np

from dsml_flower.tables.patients.cell_hashes import combined
from dsml_flower.tables.patients.settings import Identities


def owners_by_identity(
    identities: Identities, together: np.ndarray | None, sites: int, skew: float | None, seed: int, strata: np.ndarray
) -> np.ndarray:
    """Each row's site. Rows that have one number in `together` follow that with the least identity."""
    salt = np.random.default_rng(seed).integers(2**64, dtype=np.uint64, size=1)
    lots = combined(identities.patients, salt) / 2.0**64
    if skew is None:
        owners = np.searchsorted(np.arange(1, sites) / sites, lots)
    else:
        owners = np.empty(len(lots), int)
        for stratum in np.unique(strata):
            shares = np.random.default_rng([seed, stratum]).dirichlet(np.full(sites, skew))
            owners[strata == stratum] = np.searchsorted(np.cumsum(shares)[:-1], lots[strata == stratum])
    if together is None:
        return owners
    by_identity = np.argsort(identities.patients, kind="stable")
    _, first = np.unique(together[by_identity], return_index=True)
    return owners[by_identity[first]][np.unique(together, return_inverse=True)[1]]
