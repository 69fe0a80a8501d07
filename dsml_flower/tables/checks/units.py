"""Noticing a site that probably measures a column in another unit.

A spread is a standard deviation. The limits are empirical.
"""

from typing import Any, NamedTuple

import numpy as np

from dsml_flower.support.notices import Notice
from dsml_flower.support.text import printable, quoted, sites_named
from dsml_flower.tables.agreement.summary import ColumnSummary

_SURELY_APART = 6  # standard deviations between two means
_DURATION_FACTOR = 5  # somewhat less than the seven days of a week
_SPREAD_SLACK = 0.8  # A spread need grow by only this share of the factor by which the mean has grown.
_WIDENED_VARIANCE = 4  # The rest are widened if their squared coefficient of variation is this many times a site's.
FEWEST_VALUES = 5  # that show a site's unit
FEWEST_DURATIONS = 20  # that tell weeks from days, although times of follow-up vary so widely


class _Evidence(NamedTuple):
    """A distance between two means, and the change of scale that together with it suggests two units."""

    distance: float  # in the larger of the two spreads
    factor: float


# The closer the means, the larger the change of scale must be.
_EVIDENCE = (_Evidence(distance=3, factor=1.5), _Evidence(distance=2.3, factor=1.9))
# Skewed columns, as most laboratory values are, lie within a spread or two of zero in any unit.
_EVIDENCE_IF_SKEWED = (_Evidence(distance=1, factor=8), _Evidence(distance=0.5, factor=30))


class Moments(NamedTuple):
    weight: float  # the rows or the sites behind them
    mean: float
    variance: float

    @classmethod
    def of_sums(cls, count: Any, total: Any, squares: Any) -> "Moments":
        mean = total / count
        return cls(float(count), float(mean), max(float(squares / count - mean**2), 0.0))


class UnitDifference(NamedTuple):
    words: str  # They follow the name of a column.
    sites: list[str]  # Those that the words name.


def unit_warnings(name: str, by_site: dict[str, ColumnSummary], is_duration: bool) -> list[Notice]:
    """Warn if some site's mean and spread of a column suggest another unit."""
    measured = {
        site: (column.mean, (column.squares / column.present) ** 0.5)
        for site, column in by_site.items()
        if column.mean is not None and column.present >= FEWEST_VALUES
    }
    ample = {site: figures for site, figures in measured.items() if by_site[site].present >= FEWEST_DURATIONS}
    difference = unit_difference(measured)
    if difference is None and is_duration:
        difference = unit_difference(ample, is_duration=True)
    if difference is None:
        return []
    question = "Is the unit different, or does a code stand for missing (⟦missing⟧)?"
    return [Notice.about(difference.sites, f"Column {quoted(name)} {difference.words}. {question}")]


def unit_difference(by_site: dict[str, tuple[float, float]], is_duration: bool = False) -> UnitDifference | None:
    """Say which sites are far from the typical one, from each site's mean and spread; or return None."""
    if len(by_site) < 2:
        return None
    sites = list(by_site)
    means, spreads = np.array(list(by_site.values())).T
    typical = np.argsort(means, kind="stable")[len(sites) // 2]
    odd = [
        index for index in range(len(sites)) if apart(means[[index, typical]], spreads[[index, typical]], is_duration)
    ]
    if not odd:
        return None
    odd_sites = [sites[index] for index in odd]
    words = (
        f"averages {means[odd[0]]:.4g} at {sites_named(odd_sites)} but {means[typical]:.4g} "
        f"at site {quoted(sites[typical])}"
    )
    return UnitDifference(words, [*odd_sites, sites[typical]])


def advice_on_units(column: str) -> str:
    return (
        "If the unit differs, export the column in one unit. If a code stands for missing, use ⟦missing⟧. If the "
        f"patients really differ so, say so with ⟦distinct_levels={printable(column)}⟧."
    )


def apart_from_the_rest(site: Moments, whole: Moments, is_duration: bool = False) -> bool:
    """Return whether one site's moments suggest another unit than the rest's. `whole` includes that site."""
    # The moments of the rest follow from taking the site out of the pooled mean and sum of squares.
    other_weight = whole.weight - site.weight
    shift = site.mean - whole.mean
    other_mean = whole.mean - shift * site.weight / other_weight
    other_squares = whole.weight * whole.variance - site.weight * (
        site.variance + shift**2 * whole.weight / other_weight
    )
    other_variance = max(other_squares, 0) / other_weight
    # Another site's unit widens the rest, where a unit of its own leaves the relative spread as it is.
    rest_is_widened = other_variance * site.mean**2 > _WIDENED_VARIANCE * site.variance * other_mean**2
    if rest_is_widened and other_variance > shift**2:
        return False
    return apart(np.array([site.mean, other_mean]), np.sqrt([site.variance, other_variance]), is_duration)


def apart(means: np.ndarray, spreads: np.ndarray, is_duration: bool = False) -> bool:
    """Return whether two means and their spreads suggest two units.

    A change of unit moves the mean and the spread together; different patients seldom do."""
    if not spreads.max():
        return False
    small, large = np.argsort(np.abs(means))
    distance = abs(means[0] - means[1]) / spreads.max()

    def is_scaled_up(factor: float) -> bool:
        mean_has_grown = abs(means[large]) > factor * abs(means[small])
        return bool(mean_has_grown and spreads[large] > _SPREAD_SLACK * factor * spreads[small])

    def is_met(evidence: _Evidence) -> bool:
        return bool(distance > evidence.distance and is_scaled_up(evidence.factor))

    if distance > _SURELY_APART or any(map(is_met, _EVIDENCE)):
        return True
    if is_duration and is_scaled_up(_DURATION_FACTOR):
        return True
    return bool(spreads.min() > 0 and any(map(is_met, _EVIDENCE_IF_SKEWED)))
