"""A baseline hazard for a Cox model that is no regression. Each site takes its log hazard ratios from the predictor.

The grid of times, the sums and the rules on them are those of a regression, in `baseline.py`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dsml_flower.methods.base import Fit
from dsml_flower.methods.needs import Replies
from dsml_flower.methods.regression.hazards.baseline import EstimateBaseline, estimate_baseline
from dsml_flower.methods.regression.hazards.risk_sets import LogRisks
from dsml_flower.methods.regression.hazards.timeline import find_timeline, needs_timeline
from dsml_flower.methods.regression.messages import ExamineWeights, WeightKind
from dsml_flower.protocol.sites import Federation
from dsml_flower.tables.options import ColumnOptions

_STEP = EstimateBaseline()


def replies_for_a_baseline(options: ColumnOptions) -> Replies:
    """Return the replies that `with_baseline_hazard` may ask for."""
    if not _STEP.applies(options) or options.has_cause_specific_hazards:
        return ()
    return _STEP.replies(options) + (() if options.weights is None else (WeightKind,))


def require_suited_times(options: ColumnOptions) -> None:
    """Refuse ⟦times⟧ for a model that can give no risks."""
    if _STEP.applies(options):
        _STEP.require_suited(options)


def with_baseline_hazard(sites: Federation, train: Callable[[Federation], Fit]) -> Fit:
    """Return the fit of `train`. That of a survival model gets a baseline, in its predictor's field `hazard`.

    The grid of times is found in the trips of the training. Up to two more follow.
    """
    schema = sites.schema
    if not needs_timeline(schema, sites.delivered) or schema.options.has_cause_specific_hazards:
        return train(sites)
    fit, timeline, weight_unit = sites.together([(schema, train), (schema, find_timeline), (schema, _weight_unit)])
    predictor: Any = fit.predictor
    hazard, findings = estimate_baseline(sites, timeline, LogRisks.of(predictor), weight_unit)
    return replace(
        fit,
        predictor=replace(predictor, hazard=hazard),
        sections=[*fit.sections, *findings.sections],
        notes=[*fit.notes, *findings.notes],
        warnings=[*fit.warnings, *findings.warnings],
    )


def _weight_unit(sites: Federation) -> float | None:
    """Return the mean of sampling weights, or None if the weights are frequencies or there are none."""
    column = sites.schema.options.weights
    if column is None:
        return None
    kind = sites.total(ExamineWeights())
    if not kind.fractional[0]:
        return None
    return float(kind.total[0]) * sites.design.feature(column).mean / kind.rows
