"""Placing the knots of a formula's splines at quantiles of all sites' values."""

from collections.abc import Mapping, Sequence

import numpy as np

from dsml_flower.protocol.quantile_messages import Series
from dsml_flower.protocol.sites import Federation
from dsml_flower.study.quantiles import MIN_MARGIN, Histogram, Quantiles, Query, bin_counts, quantiles
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import quoted
from dsml_flower.tables.formula.splines import Tie, knot_quantiles, quantiles_counting_once
from dsml_flower.tables.formula.structure import Factor

_MAX_TIED_VALUES = 30  # The search for different knots gives up after so many.


def knots_of(sites: Federation, splines: Sequence[Factor]) -> Mapping[str, tuple[float, ...]]:
    """Return knots at quantiles over all sites, for each spline whose formula gives none."""
    splines = [spline for spline in splines if not spline.knots]
    queries = []
    for spline in splines:
        feature = sites.design.feature(spline.feature)
        queries.append(Query(Series(feature.name), feature.mean, feature.scale, knot_quantiles(spline.df).tolist()))
    min_cell = sites.totals.min_cell if sites.totals else 1
    margin = max(MIN_MARGIN, min_cell)  # No knot comes from a value of lower rank than this, from either end.
    knots = {}
    for spline, query, answer in zip(splines, queries, quantiles(sites, queries, margin), strict=True):
        knots[spline.name] = _distinct_knots(sites, spline, query, answer, margin)
    return knots


def _distinct_knots(
    sites: Federation, spline: Factor, query: Query, answer: Quantiles | None, margin: int
) -> tuple[float, ...]:
    """Return knots that all differ.

    A value on which two knots fall is counted as one row, and the quantiles are taken again until they differ. If most
    patients smoke 0 a day, the first two knots both fall on 0. With the zeros counted once, the knots spread over the
    smokers' values.
    """
    ties: dict[float, Tie] = {}
    while answer is not None and len(ties) <= _MAX_TIED_VALUES:
        knots = np.round(answer.values, answer.decimals)
        if np.all(np.diff(knots) > 0):
            return tuple(knots.tolist())

        tied_values = sorted(set(knots[1:][np.diff(knots) <= 0].tolist()))
        half_step = 0.5 / 10.0**answer.decimals
        around = [Histogram(query.series, np.array([value - half_step, value + half_step])) for value in tied_values]
        counts = bin_counts(sites, around)
        # A tie is known by its rank, since a further search may give its value to other decimals.
        new_ties = {}
        for n_below, n_equal, _ in counts:
            if n_equal > 1 and n_below not in ties:
                new_ties[n_below] = Tie(n_below, n_equal)
        ties |= new_ties

        shares = quantiles_counting_once(ties.values(), counts[0].sum(), spline.df)
        if not new_ties or shares is None:
            break
        answer = quantiles(sites, [query._replace(shares=shares.tolist())], margin)[0]
    raise InputError(
        f"The term {quoted(spline.name)} needs {spline.df + 1} different knots, and {quoted(spline.feature)} has too "
        "few different values, or too few rows that differ. Use it without a spline."
    )
