"""A private study on one table in memory, for tuning, simulations and `check`."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from dsml_flower.disclosure.privacy.contributions import UNITS
from dsml_flower.protocol.noisy_messages import NOT_SENT, NoisyRequest, sensitivities
from dsml_flower.protocol.private_sites import PrivateSites
from dsml_flower.site.private.handlers import clipped_totals
from dsml_flower.site.private.rows import PrivateRows
from dsml_flower.support.serialisation.arrays import Arrays
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table


class RehearsedSites(PrivateSites):
    """Gives totals as `n_sites` that held the table between them would: the same clipping, and as much noise.

    It protects nobody. Its noise is NumPy's, which is fast and can be seeded, so no result of it may be released.
    """

    def __init__(
        self,
        table: Table,
        schema: Schema,
        epsilon: float,
        delta: float,
        n_sites: int,
        rng: np.random.Generator | None = None,
    ) -> None:
        super().__init__(schema, epsilon, delta, n_sites)
        self._rng = rng or np.random.default_rng()
        self._kept: dict[Hashable, Any] = {}
        self._rows = PrivateRows(table, schema, self._keep)

    def _keep(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        if key not in self._kept:
            self._kept[key] = compute()
        return self._kept[key]

    def _noisy_units(self, requests: Sequence[NoisyRequest[Any]]) -> list[Arrays]:
        return [self._answer(request) for request in requests]

    def _answer(self, request: NoisyRequest[Any]) -> Arrays:
        noisy = {name: np.zeros(NOT_SENT) for name in sensitivities(request.answer)}
        for name, units in clipped_totals(request, self._rows).items():
            noise_sd = UNITS * self.noise_sd(request.shares[name])
            noisy[name] = units + self._rng.normal(0, noise_sd, units.shape)
        return noisy
