"""A cluster mean has noise, since two clusters can differ by one patient.

Each fold, and each choice of columns, clusters the rows afresh. Six times an exact mean of six, less five times that of
five of them, would be the sixth's row.
"""

import hashlib

import numpy as np

from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rule import Rule

_STANDARD_ERRORS = 0.5  # of noise. Such a difference is then further from the row than the cluster's own mean is.


class BlurredMeans(Rule):
    setting = "min-group-rows"
    promise = "The difference of two cluster means is no patient's row."

    def applies(self, policy: Policy) -> bool:
        return policy.min_group_rows > 1

    def noise(self, secret: bytes, points: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return what to add to the mean of these points. It is the same whenever the same means are asked for."""
        seed = hashlib.sha256(secret + np.sort(positions).tobytes()).digest()
        random = np.random.default_rng(int.from_bytes(seed))
        standard_errors = points.std(axis=0) / np.sqrt(len(points))
        return _STANDARD_ERRORS * standard_errors * random.standard_normal(points.shape[1])


BLURRED_MEANS = BlurredMeans()
