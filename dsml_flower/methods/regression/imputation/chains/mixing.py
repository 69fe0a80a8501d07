"""How many sweeps the chains need, and whether they have mixed. A *trace* has a row for each chain."""

import math

import numpy as np

from dsml_flower.tables.chained.layout import Layout

MIN_SWEEPS = 20
MAX_SWEEPS = 50  # With the trips of the rest of a study, that is under 80.
_MIN_SWEEPS_WITH_CLUSTERS = 40  # A cluster's effect and the slopes of its constant columns settle slowly.
_START_LEFT = 0.001
_MAX_PACE = 0.5  # Some coefficient may well lack half as much information again as its column does.
_SWEEPS_ROUNDED_TO = 5

_SUSPECT_R_HAT = 1.1
_STUCK_R_HAT = 2.0
_DRIFT_LEVEL = 0.001


def sweeps_needed(layout: Layout, missing_share: float, draw: np.ndarray) -> int:
    """Return the sweeps after which next to nothing is left of the starting values, judging by one chain's draw.

    Each sweep forgets about the observed share of them, and less if the other columns nearly determine a measurement,
    since two such gaps in one row hold each other in place.
    """
    pace = _MAX_PACE
    if len(layout.equations) > 1:
        pace = min(pace, *(parameters.residual_sd**2 for parameters in layout.parameters_in(draw)))
    forgotten = max(pace * (1 - missing_share), 1 / MAX_SWEEPS)
    needed = _SWEEPS_ROUNDED_TO * math.ceil(math.log(_START_LEFT) / math.log1p(-forgotten) / _SWEEPS_ROUNDED_TO)
    fewest = _MIN_SWEEPS_WITH_CLUSTERS if layout.plan.has_clusters else MIN_SWEEPS
    return min(max(needed, fewest), MAX_SWEEPS)


def r_hat(trace: np.ndarray) -> float | None:
    """Return Gelman and Rubin's potential scale reduction over the later half, or None if that has no variance."""
    later = trace[:, trace.shape[1] // 2 :]
    n_sweeps = later.shape[1]
    if n_sweeps < 2 or not np.ptp(later, axis=1).any():
        return None
    within = later.var(axis=1, ddof=1).mean()
    between = later.mean(axis=1).var(ddof=1)
    return math.sqrt((n_sweeps - 1) / n_sweeps + between / within)


def has_mixed(trace: np.ndarray) -> bool:
    """Return False if the chains stay far apart, or if they are still moving together in their later half.

    Each chain gives one imputation, so a modest R-hat alone is no fault: it tells only that sweeps are correlated.
    """
    from scipy.special import stdtr

    reduction = r_hat(trace)
    if reduction is None:
        return True
    if reduction > _STUCK_R_HAT:
        return False
    n_chains, n_sweeps = trace.shape
    third, fourth = np.array_split(trace[:, n_sweeps // 2 :], 2, axis=1)
    drifts = fourth.mean(axis=1) - third.mean(axis=1)
    if not np.ptp(drifts):
        return True
    t = abs(drifts.mean()) / drifts.std(ddof=1) * math.sqrt(n_chains)
    is_real = 2 * stdtr(n_chains - 1, -t) < _DRIFT_LEVEL
    matters = abs(drifts.mean()) > (_SUSPECT_R_HAT**2 - 1) * fourth.std()
    return not (is_real and matters)
