"""Kaplan and Meier's curves from totals of the events and the censored times on a fine grid.

A time that is on the grid, but for rounding, counts exactly. Between two of its points, the censored count as at risk
for half the way.
"""

import math
from collections.abc import Sequence

import numpy as np

from dsml_flower.federation.sites import Federation
from dsml_flower.methods.description.messages import Series
from dsml_flower.methods.description.quantiles import bin_counts
from dsml_flower.report.contents import Survival
from dsml_flower.tables.design import ROUNDING_NOISE

_SHOWN, _FINER = 20, 20
_TIED = math.sqrt(np.finfo(float).eps)  # of the mean time, as in the survival package of R
_Z = 1.959963984540054


def default_times(mean: float, sd: float) -> np.ndarray:
    """Round times, out to where few can be left. The longest time itself is not known."""
    rough = (mean + 3 * sd) / _SHOWN or 1.0
    digits = -math.floor(math.log10(rough))
    step = max(size for size in (1, 2, 5) if size <= rough * 10.0**digits * 1.001) / 10.0**digits
    return np.round(step * np.arange(math.ceil(rough * _SHOWN / step) + 1), digits)


def curves(
    sites: Federation, groups: Sequence[tuple[str, int | None]], shown: np.ndarray, usual: np.ndarray, least: int
) -> list[Survival | None]:
    """None where a site withheld its part, or too few rows are left."""
    fine = np.round(usual[1] / _FINER * np.arange(_FINER * len(usual)), 3 - math.floor(math.log10(usual[1])))
    is_shown = np.isclose(fine[:, None], shown, rtol=2 * ROUNDING_NOISE, atol=0).any(axis=1)
    grid = np.union1d(fine[(fine < shown[-1]) & ~is_shown], shown)
    time = sites.schema.options.time or ""
    edges = _edges(grid, sites.design.feature(time).mean)
    counts, withheld = bin_counts(
        sites, [(Series(time, at, event), edges) for _, at in groups for event in (True, False)]
    )
    return [
        None if hidden.any() else _curve(name, events, censored, np.searchsorted(grid, shown), shown, least)
        for (name, _), events, censored, hidden in zip(
            groups, counts[::2], counts[1::2], withheld.reshape(-1, 2), strict=True
        )
    ]


def _edges(grid: np.ndarray, mean_time: float) -> np.ndarray:
    """Just below and just above each point, since subtraction and 32-bit storage blur a time's last digits."""
    margins = np.maximum(ROUNDING_NOISE * grid, _TIED * (mean_time or 1.0))
    gaps = np.diff(grid, prepend=-np.inf, append=np.inf)
    margins = np.minimum(margins, np.minimum(gaps[:-1], gaps[1:]) / 3)
    return np.column_stack([grid - margins, grid + margins]).ravel()


def _curve(
    name: str, events: np.ndarray, censored: np.ndarray, places: np.ndarray, times: np.ndarray, least: int
) -> Survival | None:
    """The bins are, in turn, before a point of the grid and at it."""
    at_risk = np.cumsum((events + censored)[::-1])[::-1]
    exposed = np.maximum(at_risk - censored / 2 * (np.arange(len(events)) % 2 == 0), 1e-300)
    survival = np.cumprod(1 - events / exposed)
    variance = np.cumsum(events / exposed / np.maximum(exposed - events, 1e-300))  # Greenwood's, of its logarithm
    bins, happened, left = 2 * places + 1, np.cumsum(events), np.cumsum(censored)
    kept = _spaced(happened[bins, None], happened[-1], least)
    if not (kept := [at for at in kept if at_risk[bins[at]] >= least]):
        return None
    at = bins[kept]
    # The number at risk at a time still has that time's events, so it gives the censored less those.
    counted = _spaced(np.column_stack([left[at - 1] - events[at], left[at]]), left[-1], least)
    with np.errstate(all="ignore"):  # the interval of log(-log S), which stays between 0 and 1
        power = np.nan_to_num(np.exp(_Z * np.sqrt(variance[at]) / -np.log(survival[at])), nan=1.0)
    digits = 15 if len(counted) == len(at) else 3  # all of them would give the withheld numbers away
    survivals, low, high = (np.round(survival[at] ** one, digits).tolist() for one in (1, power, 1 / power))
    risks = [int(at_risk[own]) if place in counted else None for place, own in enumerate(at)]
    so_far = happened[at].astype(int).tolist()
    is_small = any(0 < count < least for count in (happened[-1], left[-1]))
    all_events = None if is_small else int(happened[-1])
    return Survival(name, times[kept].tolist(), survivals, low, high, risks, so_far, int(at_risk[0]), all_events)


def _spaced(passed: np.ndarray, whole: float, least: int) -> list[int]:
    """The rows of cumulative counts between which, and after which, they grow by nothing or by enough to be told."""
    kept, last = [], np.zeros(passed.shape[1])
    for at, own in enumerate(passed):
        steps = np.abs(np.append(own - last, whole - own[-1]))
        if not np.any((steps > 0) & (steps < least)):
            kept.append(at)
            last = own
    return kept
