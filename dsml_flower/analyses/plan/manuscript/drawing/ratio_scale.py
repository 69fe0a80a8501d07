"""An axis of ratios."""

import math
from collections.abc import Sequence

from dsml_flower.report.charts import Axis

_MAX_TICKS = 7
FURTHEST_RATIO = 1000
# The ticks of an axis of ratios, from the finest to the coarsest. Those below 1 are given, to keep them round.
_RATIO_TICKS = (
    (0.9, 0.95, 1, 1.05, 1.1),
    (0.6, 0.7, 0.8, 0.9, 1, 1.1, 1.25, 1.5),
    (0.25, 0.35, 0.5, 0.7, 1, 1.4, 2, 3, 4),
    (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100),
    (0.001, 0.01, 0.1, 1, 10, 100, 1000),
)


def ratio_axis(title: str, ratios: Sequence[float]) -> Axis:
    """Return an axis on which logarithms are drawn, and whose ticks are round ratios."""
    low = min(max(min(ratios), 1 / FURTHEST_RATIO), 1)
    high = max(min(max(ratios), FURTHEST_RATIO), 1)
    if low == high:
        low, high = _RATIO_TICKS[0][0], _RATIO_TICKS[0][-1]
    for ticks in _RATIO_TICKS:
        first = max((tick for tick in ticks if tick <= low), default=None)
        last = min((tick for tick in ticks if tick >= high), default=None)
        if first is not None and last is not None:
            shown = [tick for tick in ticks if first <= tick <= last]
            if len(shown) <= _MAX_TICKS:
                break
    return Axis(title, math.log(shown[0]), math.log(shown[-1]), [(math.log(tick), f"{tick:g}") for tick in shown])
