"""The kind of a description's weights, the unit in which the sites sum them, and the groups that may be weighted."""

import math
from typing import NamedTuple

import numpy as np

from dsml_flower.analyses.describe.counts import Counts
from dsml_flower.analyses.describe.layout import OVERALL
from dsml_flower.analyses.describe.measurements import Numbers
from dsml_flower.analyses.describe.weighted.messages import FindFractions, ImputedScore
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.weighted_cells import NO_DOMINATED_WEIGHTED_SUM
from dsml_flower.protocol.sites import Federation
from dsml_flower.support.errors import RunError


class Scale(NamedTuple):
    unit: float  # a power of 2 near the mean weight, by which a whole number is divided exactly
    are_frequencies: bool
    hidden_groups: tuple[int, ...] = ()  # They have no weighted figures.
    mean_over: tuple[ImputedScore, ...] = ()  # The curves have the mean weights of these imputations, if any.


def scale_of(sites: Federation) -> Scale:
    """Find, in one trip, whether a column's weights are all whole numbers. Those of a score never count as such."""
    options = sites.schema.options
    if options.propensity is not None:
        return Scale(1.0, are_frequencies=False)
    mean = sites.design.feature(options.weights or "").mean
    unit = 2.0 ** round(math.log2(mean)) if mean > 0 else 1.0
    return Scale(unit, are_frequencies=not sites.total(FindFractions()).fractional[0])


def with_hidden_groups(scale: Scale, counts: Counts, numbers: Numbers) -> Scale:
    """Hide the groups whose mean weight the rules would withhold, as any column's. Refuse if that leaves nothing."""
    weights = counts.schema.design.feature(counts.schema.options.weights or "")
    hidden = numbers.figures[weights]["mean"].hidden
    with_sizes = [group for group in counts.compared if not counts.sizes.hidden[group]]
    refusal = NO_DOMINATED_WEIGHTED_SUM.judge(hidden[[*with_sizes, OVERALL]], policy_in_force(counts))
    if refusal is not None:
        raise RunError(f"The sites' policy refuses this ({refusal.rule}): {refusal.why}")
    return scale._replace(hidden_groups=tuple(np.flatnonzero(hidden).tolist()))


def policy_in_force(counts: Counts) -> Policy:
    """Return the policy for the total. That of a site with rules of its own is not known, so the default stands in."""
    return Policy() if counts.sites_have_own_rules else counts.policy
