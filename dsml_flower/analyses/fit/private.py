"""Fitting a model under ⟦epsilon⟧: which model that means, and its training."""

from typing import Any

from dsml_flower.analyses.fit.choosing import adjust, require_suited_threshold
from dsml_flower.families import DEFAULT_FOR_MEASUREMENTS
from dsml_flower.methods import catalogue
from dsml_flower.methods.base import Method
from dsml_flower.protocol.private_sites import PrivateSites
from dsml_flower.study.analysis import Outcomes
from dsml_flower.study.jobs import as_fitted
from dsml_flower.study.reporting import event_of
from dsml_flower.study.settings import Study
from dsml_flower.tables.names import column_key
from dsml_flower.tables.outcome import Outcome
from dsml_flower.tables.private.settings import bounds_by_key


def with_private_defaults(study: Study) -> Study:
    """Return the study with its strategy and its family settled. No site can say what its label looks like."""
    return with_a_family(study.having(strategy=_strategy_of(study)))


def with_a_family(study: Study) -> Study:
    """Return the study, as a gaussian one if it names no family and its label has bounds."""
    has_bounds = column_key(study.label or "") in bounds_by_key(study.bounds)
    if study.family is not None or not has_bounds or study.positive:
        return study
    return study.having(family=DEFAULT_FOR_MEASUREMENTS)


def _strategy_of(study: Study) -> str:
    """`auto` chooses on held-back rows, which a private study cannot score, so it stands for its usual choice."""
    if study.strategy == catalogue.DEFAULT:
        return catalogue.ADDITIVE
    if study.strategy is not None:
        return study.strategy
    is_a_regression = study.strategy_name == catalogue.DEFAULT_FOR_FORMULAS
    return catalogue.DEFAULT_FOR_FORMULAS if is_a_regression else catalogue.ADDITIVE


def private_form_of(strategy: Any) -> Any:
    """Return a strategy's object as it is, or the additive model with the same settings in the place of `Auto`."""
    if catalogue.entry_named(catalogue.DEFAULT).is_for(type(strategy)):
        return catalogue.entry_named(catalogue.ADDITIVE).method_class()(**strategy.get_params())
    return strategy


def fit_privately(study: Study, method: Method, sites: PrivateSites) -> Outcomes:
    """Train the model, and give it any threshold."""
    threshold = _threshold_of(study, method, sites.schema.outcome)
    method = method.with_seed(study.seed)
    model, fit = as_fitted(method.train_privately(sites), sites.schema, f"{method.strategy_name()}.train_privately")
    event = event_of(fit, sites.schema.outcome.names)
    return Outcomes(findings=fit, warnings=[], model=adjust(model, None, threshold), event=event)


def _threshold_of(study: Study, method: Method, outcome: Outcome) -> float | None:
    """Return the study's threshold, or refuse it before anything is spent."""
    if study.threshold is None:
        return None
    threshold = float(study.threshold)
    require_suited_threshold(threshold, outcome, method, study.has_own_probabilities)
    return threshold
