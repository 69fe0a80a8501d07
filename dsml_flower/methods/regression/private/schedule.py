"""How the budget that the histograms leave is dealt to the Newton steps. The parts were chosen on made-up tables."""

from typing import NamedTuple

import numpy as np

from dsml_flower.families.scores import score_of
from dsml_flower.protocol.private_sites import PrivateSites

Shares = dict[str, float]  # of the study's rho, by field of `Scores`

_APPROACH = (
    {"gradient": 15, "hessian": 20, "sizes": 5},
    {"gradient": 15, "hessian": 20, "sizes": 5},
    {"gradient": 15, "hessian": 20, "sizes": 5},
    {"gradient": 20, "hessian": 20, "sizes": 45},
)
_SETTLING = (
    {"gradient": 100, "hessian": 30, "beyond": 35},
    {"gradient": 260, "hessian": 35},
    {"gradient": 320, "hessian": 40, "products": 35, "excess": 10},
)
_OF_RESIDUALS = ("sizes", "beyond")  # An outcome of two classes needs neither.
_MOST_EMPHASIS = 5.0


class Schedule(NamedTuple):
    approach: list[Shares]
    settling: list[Shares]

    def settling_share(self, field: str) -> float:
        return sum(shares[field] for shares in self.settling)


def schedule_for(sites: PrivateSites, hessian_emphasis: float = 1.0) -> Schedule:
    """Return each step's shares. A small or wide study needs an emphasis, or its Hessian would be all noise."""
    unneeded = _OF_RESIDUALS if score_of(sites.schema.family).reach_is_certain else ()
    steps = [{name: float(parts[name]) for name in parts if name not in unneeded} for parts in (*_APPROACH, *_SETTLING)]
    if hessian_emphasis > _MOST_EMPHASIS:  # The first steps' Hessians would tell next to nothing.
        for parts in steps[: len(_APPROACH)]:
            parts["hessian"] /= hessian_emphasis
    for parts in steps[len(_APPROACH) :]:
        parts["hessian"] *= float(np.clip(hessian_emphasis, 1, _MOST_EMPHASIS))
    unit = (1 - sites.share_spent) / sum(sum(parts.values()) for parts in steps)
    shares = [{name: unit * part for name, part in parts.items()} for parts in steps]
    return Schedule(shares[: len(_APPROACH)], shares[len(_APPROACH) :])
