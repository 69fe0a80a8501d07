"""The weighted descriptions of several imputations as one. What is withheld in any of them is withheld.

The table's figures are averaged. The curves are pooled by Rubin's rules on the scale of log(-log p), as Marshall and
others (2009) advise, and the tests by the rule D2. Under a policy there are only the *mean curves*, of each patient's
mean weight. Their variance then grows by the same share as that of the log-rank test.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dsml_flower.analyses.describe.counts import Counts
from dsml_flower.analyses.describe.curves.kaplan_meier import Z_95
from dsml_flower.analyses.describe.layout import GAP
from dsml_flower.analyses.describe.report.contents import Comparison, LogRank, Statistic, Survival
from dsml_flower.analyses.describe.report.section import TableOne
from dsml_flower.analyses.describe.table import count_line
from dsml_flower.methods.regression.imputation.pooling.rules import pool_estimates, pool_tests

_OF_CURVES = ("followed", "events")
_OF_ROWS = ("rows", "patients", *_OF_CURVES)  # These are counted, and no imputation changes them.
_PoolLines = Callable[[np.ndarray, np.ndarray], list[np.ndarray]]


def pooled(tables: Sequence[TableOne], observed: Counts, has_mean_curves: bool) -> TableOne:
    """Return the pooled table, whose missing values are those that were `observed`. Any mean curves are the first's."""
    first = tables[0]
    assert first.weighting is not None
    by_name = [{line[:3]: line for line in table.table1} for table in tables]
    lines = []
    for line in first.table1:
        if line.statistic == "missing":
            gaps = observed.tables[observed.schema.design.feature(line.column)].at(GAP)
            lines.append(count_line(observed, line.column, None, "missing", gaps))
        elif has_mean_curves and line.statistic in _OF_CURVES:
            lines.append(line)
        elif all(line[:3] in table for table in by_name):
            lines.append(_mean_line([table[line[:3]] for table in by_name]))
    comparisons = [table.comparison for table in tables if table.comparison is not None]
    with_curves = tables[:1] if has_mean_curves else tables
    pool_lines = partial(_pooled_lines, added_variance=_added_variance(comparisons) if has_mean_curves else None)
    return replace(
        first,
        table1=lines,
        survival=_pooled_curves([table.survival for table in with_curves], pool_lines),
        drawn=_pooled_curves([table.drawn for table in with_curves], pool_lines),
        comparison=_pooled_comparison(comparisons),
        weighting=first.weighting._replace(imputations=len(tables), has_mean_curves=has_mean_curves),
    )


def _mean_line(lines: Sequence[Statistic]) -> Statistic:
    withheld = np.any([line.withheld for line in lines], axis=0).tolist()
    if lines[0].statistic in _OF_ROWS:
        values = [None if is_withheld else value for value, is_withheld in zip(lines[0].values, withheld, strict=True)]
        return lines[0]._replace(values=values, withheld=withheld)
    means = [_mean(values) for values in zip(*(line.values for line in lines), strict=True)]
    return lines[0]._replace(values=means, withheld=withheld, smd=_mean([line.smd for line in lines]))


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if len(known) == len(values) else None


def _added_variance(comparisons: Sequence[Comparison]) -> float:
    """Return the share by which the imputations' spread adds to the log-rank test's variance, as the rule D2 has it."""
    roots = [math.sqrt(comparison.test.statistic) for comparison in comparisons if comparison.test is not None]
    return (1 + 1 / len(roots)) * float(np.var(roots, ddof=1)) if len(roots) > 1 else 0.0


def _pooled_curves(by_imputation: Sequence[list[Survival]], pool_lines: _PoolLines) -> list[Survival]:
    """Pool the curve of each group that has one in every imputation, at the times that all of them give."""
    curves = []
    for first in by_imputation[0]:
        copies = [curve for imputation in by_imputation for curve in imputation if curve.group == first.group]
        times = set.intersection(*(set(curve.times) for curve in copies))
        if len(copies) == len(by_imputation) and times:
            curves.append(_pooled_curve([_at_times(curve, times) for curve in copies], pool_lines))
    return curves


def _at_times(curve: Survival, times: set[float]) -> Survival:
    places = [place for place, time in enumerate(curve.times) if time in times]
    chosen: dict[str, Any] = {}
    for name, values in curve._asdict().items():
        if isinstance(values, list) and values:
            chosen[name] = [values[place] for place in places]
    return curve._replace(**chosen)


def _pooled_curve(copies: Sequence[Survival], pool_lines: _PoolLines) -> Survival:
    estimates = np.array([curve.survival for curve in copies])
    survival, low, high = pool_lines(estimates, np.array([curve.high for curve in copies]))
    curve = copies[0]._replace(survival=survival.tolist(), low=low.tolist(), high=high.tolist())
    if curve.incidence is None:
        return curve

    # A policy's margin for the rounding is taken off the limits, and the widest is put back.
    limits = np.array([copy.incidence_high for copy in copies])
    margins = np.array([copy.incidence_margin or [0] * len(curve.times) for copy in copies])
    margin = margins.max(axis=0)
    estimates = np.array([copy.incidence for copy in copies])
    incidence, low, high = pool_lines(estimates, limits - margins if limits.size else limits)
    if limits.size:
        low = np.maximum(low - margin, 0)
        high = np.minimum(high + margin, 1)
    return curve._replace(
        incidence=incidence.tolist(),
        incidence_low=low.tolist(),
        incidence_high=high.tolist(),
        incidence_margin=margin.tolist() if curve.incidence_margin else None,
    )


def _pooled_lines(estimates: np.ndarray, upper_limits: np.ndarray, added_variance: float | None) -> list[np.ndarray]:
    """Return the pooled probabilities and their limits, from each imputation's line of them.

    Without any `upper_limits`, the result has no limits either. A mean curve comes with its `added_variance`.
    """
    from scipy import special  # SciPy is slow to import.

    pooled_lines = np.tile(estimates.mean(axis=0), (3, 1))  # A probability of 0 or 1 has no interval.
    for time in np.flatnonzero(np.all((estimates > 0) & (estimates < 1), axis=0)):
        transformed = np.log(-np.log(estimates[:, time]))
        half_width = 0.0
        if upper_limits.size:
            limits = np.clip(upper_limits[:, time], estimates[:, time], np.nextafter(1, 0))
            errors = (transformed - np.log(-np.log(limits))) / Z_95
            if added_variance is None:
                estimate = pool_estimates(transformed.tolist(), errors.tolist(), complete_df=math.inf)
                half_width = special.stdtrit(estimate.df, 0.975) * estimate.std_error
            else:
                half_width = Z_95 * errors[0] * math.sqrt(1 + added_variance)
        pooled_lines[:, time] = np.exp(-np.exp(transformed.mean() + np.array([0, half_width, -half_width])))
    return list(pooled_lines) if upper_limits.size else [pooled_lines[0], np.empty(0), np.empty(0)]


def _pooled_comparison(comparisons: Sequence[Comparison]) -> Comparison | None:
    if not comparisons:
        return None
    first = comparisons[0]
    tests = [comparison.test for comparison in comparisons if comparison.test is not None]
    if not tests:
        return first
    if len(tests) < len(comparisons) or len({test.df for test in tests}) > 1:
        return Comparison(None, "the imputations do not all compare the same groups.")
    return first._replace(test=LogRank(*pool_tests([test.statistic for test in tests], tests[0].df)))
