"""A result goes without the figures of a group that is an earlier study's but for one patient.

An adjusted logistic, ordinal or survival model is not refused for such a level, since its estimates are no sums of it.
But its counts by level are, and rounding hides a patient only four times in five. Likewise, two baseline hazards differ
in one step if their strata, or their patients with an event, are the same but for one.

A group is known by its checksums (`checksums.py`), so this can be judged on the total over the sites.
"""

from collections.abc import Sequence

import numpy as np

from dsml_flower.disclosure.checksums import checksums_needed, few_apart
from dsml_flower.disclosure.rule import Rule

Checksums = tuple[int, ...]

_MIN_PATIENTS = 2  # As for the levels of a linear model.
_LENGTH = checksums_needed(_MIN_PATIENTS)
_MAX_PAIRED = 48  # earlier groups, since the pairs grow with their square


class NotOneApart(Rule):
    setting = "min-group-rows"
    promise = (
        "A model gives no events, risks or baseline hazard of a group that is an earlier study's but for one patient."
    )

    def known_by(self, checksums: np.ndarray) -> Checksums:
        """Return as many of a group's checksums as tell one patient from several."""
        return tuple(checksums[:_LENGTH].tolist())

    def withholds(self, groups: Sequence[Checksums], shown: Sequence[Checksums]) -> bool:
        """Return whether some group is one patient from a `shown` one, or from the sum or difference of two.

        A group that was shown itself tells nothing new. The latest of `shown` come last.
        """
        new = set(groups).difference(shown)
        if not (new and shown):
            return False
        singly = np.array(shown)
        latest = singly[-_MAX_PAIRED:]
        first, second = latest[np.array(np.triu_indices(len(latest), k=1))]
        others = np.vstack([singly, first + second, first - second, second - first])
        return any(few_apart(np.array(group), others, _MIN_PATIENTS) for group in new)


NOT_ONE_APART = NotOneApart()
