"""One baseline hazard for a model in which each site has its own.

Breslow's estimate from all sites' rows takes no account of the sites. Where they differ, the patients who are left at
risk are not those whom it would leave, and its mean risk can be off by several points. So it is bent, at a few *knots*,
until its mean risk is that under the sites' own baselines. It takes one trip.
"""

import numpy as np

from dsml_flower.disclosure.event_steps import ENOUGH_EVENTS
from dsml_flower.methods.regression.hazards.messages import TRIAL_FACTORS, SumSurvivors
from dsml_flower.methods.regression.hazards.risk_sets import RiskSets
from dsml_flower.protocol.sites import Federation

_N_KNOTS = 8
_TOLERATED = 0.005  # So much of a difference in risk is left, since the sites' own baselines are the noisier ones.
_LEAST_SLOPE = 0.1  # Of the bent cumulative hazard in the pooled one. Every step has events, and so keeps some hazard.
_LEAST_SHARE = 1e-9


def calibrated_hazards(sites: Federation, risk_sets: RiskSets) -> np.ndarray:
    """Return each step's hazard."""
    timeline = risk_sets.timeline
    hazards = risk_sets.hazards
    by_stratum = timeline.steps.by_stratum()
    knots = np.zeros((_N_KNOTS, len(timeline.horizons)), int)
    cumulative = np.zeros(knots.shape)
    for stratum, place, _ in by_stratum:
        n_earlier = _steps_before_knots(timeline.n_events[place])
        knots[:, stratum] = place.start + n_earlier
        cumulative[:, stratum] = np.append(0, np.cumsum(hazards[place]))[n_earlier]
    request = SumSurvivors(
        coef=risk_sets.coef,
        arrays=risk_sets.arrays,
        weight_unit=risk_sets.weight_unit,
        hazards=ENOUGH_EVENTS.as_stored(hazards, timeline.min_cell),
        knots=knots,
        cumulative=cumulative,
        **timeline.request_fields(),
    )
    sums = sites.total(request)
    for stratum, place, _ in by_stratum:
        pooled, firsts = np.unique(cumulative[:, stratum], return_index=True)
        firsts, pooled = firsts[pooled > 0], pooled[pooled > 0]
        if len(pooled):
            weight = sums.weights[stratum]
            wanted = _solved(pooled, sums.pooled[:, firsts, stratum] / weight, sums.own[firsts, stratum] / weight)
            hazards[place] = _bent(hazards[place], pooled, wanted)
    return hazards


def _steps_before_knots(n_events: np.ndarray) -> np.ndarray:
    """Return knots that part the events about evenly. None is at the last step's end, where few may be at risk."""
    so_far = np.cumsum(n_events)
    wanted = so_far[-1] * np.arange(1, _N_KNOTS + 1) / _N_KNOTS
    return np.minimum(np.searchsorted(so_far, wanted) + 1, len(n_events) - 1)


def _solved(pooled: np.ndarray, by_trial: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Return the cumulative hazards whose mean survival is `own`, given that at multiples of the pooled ones."""
    as_it_is = by_trial[TRIAL_FACTORS.index(1)]
    target = np.clip(as_it_is, own - _TOLERATED, own + _TOLERATED)
    # On these scales the mean survival is nearly a line.
    log_hazards = np.log(np.outer(TRIAL_FACTORS, pooled)).ravel()
    order = np.argsort(log_hazards)
    return np.exp(np.interp(_log_log(target), _log_log(by_trial.ravel()[order]), log_hazards[order]))


def _log_log(survival: np.ndarray) -> np.ndarray:
    return np.log(-np.log(np.clip(survival, _LEAST_SHARE, 1 - _LEAST_SHARE)))


def _bent(hazards: np.ndarray, pooled: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Scale the hazards from one knot to the next so that they add up as wanted. After the last, its ratio holds."""
    slopes = np.maximum(np.diff(wanted, prepend=0) / np.diff(pooled, prepend=0), _LEAST_SLOPE)
    middles = np.cumsum(hazards) - hazards / 2
    return hazards * np.append(slopes, wanted[-1] / pooled[-1])[np.searchsorted(pooled, middles)]
