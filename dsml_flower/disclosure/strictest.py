"""One policy for a total over several sites: of each limit, the strictest that any of them has."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace

from dsml_flower.disclosure.policy import UNRESTRICTED, Policy

Limits = dict[str, int | float]

# A setting's name says which way is stricter.
_FLOORS = [setting.name for setting in fields(Policy) if setting.name.startswith("min_")]
_OF_THE_BUDGET = ("max_epsilon", "max_delta")  # Each site keeps its own, and no total is judged by them.
_CEILINGS = [
    setting.name for setting in fields(Policy) if setting.name.startswith("max_") and setting.name not in _OF_THE_BUDGET
]


def limits_of(policy: Policy) -> Limits:
    """Return what a site tells the coordinator of its policy. An infinite limit is left out."""
    limits: Limits = {name: int(getattr(policy, name)) for name in _FLOORS}
    for name in _CEILINGS:
        if math.isfinite(getattr(policy, name)):
            limits[name] = float(getattr(policy, name))
    return limits


def strictest(limits_by_site: Iterable[Mapping[str, int | float]]) -> Policy:
    """Return the policy with the highest of the sites' minimums and the lowest of their maximums."""
    settings = {name: getattr(UNRESTRICTED, name) for name in (*_FLOORS, *_CEILINGS)}
    for limits in limits_by_site:
        for name in limits.keys() & _FLOORS:
            settings[name] = max(settings[name], limits[name])
        for name in limits.keys() & _CEILINGS:
            settings[name] = min(settings[name], limits[name])
    return replace(UNRESTRICTED, **settings)
