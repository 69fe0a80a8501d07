"""Dealing one file's rows to rehearsed sites so that a patient's site does not depend on who else is in the study."""

import numpy as np

from dsml_flower.tables.patients.cell_hashes import combined
from dsml_flower.tables.patients.settings import Identities


def owners_by_identity(
    identities: Identities, units: np.ndarray | None, n_sites: int, skew: float | None, seed: int, strata: np.ndarray
) -> np.ndarray:
    """Return the index of each row's site, by a draw that depends only on the seed and the patient's identity.

    Rows with the same number in `units` stay together: they follow the row with the smallest identity.
    """
    salt = np.random.default_rng(seed).integers(2**64, dtype=np.uint64, size=1)
    uniform_draws = combined(identities.patients, salt) / 2.0**64
    if skew is None:
        owners = np.searchsorted(np.arange(1, n_sites) / n_sites, uniform_draws)
    else:
        owners = np.empty(len(uniform_draws), int)
        for stratum in np.unique(strata):
            shares = np.random.default_rng([seed, stratum]).dirichlet(np.full(n_sites, skew))
            in_stratum = strata == stratum
            owners[in_stratum] = np.searchsorted(np.cumsum(shares)[:-1], uniform_draws[in_stratum])
    if units is None:
        return owners
    by_identity = np.argsort(identities.patients, kind="stable")
    _, first_of_each_unit = np.unique(units[by_identity], return_index=True)
    owner_of_unit = owners[by_identity[first_of_each_unit]]
    _, unit_of_row = np.unique(units, return_inverse=True)
    return owner_of_unit[unit_of_row]
