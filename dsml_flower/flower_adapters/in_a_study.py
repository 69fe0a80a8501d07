"""From what a user calls a strategy to the method that a study trains, and from its fit to Flower's `Result`.

A study trains a `Method`. What the user gave is one of three things:

- A method, or one of our strategies as it is. The study calls its `train`.
- A subclass with its own `start` or hooks (`configure_train`, `aggregate_train`). The study calls its `start`.
- One of Flower's wrappers, which holds ours as `.strategy`. The study calls the wrapper's `start`.
"""

import copy
from dataclasses import dataclass, replace
from typing import Any, Self

from dsml_flower.analyses.fit.run import Run
from dsml_flower.engines.grid.route import DIRECT, Route
from dsml_flower.flower_adapters.strategy import FlowerStrategy, StudyGrid, refuse_wrapper, result_of, zero_start
from dsml_flower.methods.base import Fit, Method
from dsml_flower.methods.needs import Needs
from dsml_flower.methods.wrapper import Wrapper
from dsml_flower.models.predictors import predictor_from
from dsml_flower.protocol.sites import Federation
from dsml_flower.protocol.wire import from_record
from dsml_flower.support.errors import InputError, RunError

_HOOKS = ("start", "configure_train", "aggregate_train")


def innermost(strategy: Any) -> Method:
    """Return our strategy from under any of Flower's wrappers."""
    while not isinstance(strategy, Method):
        if isinstance(strategy, type):
            raise InputError(f"A study needs a strategy, not its class. Write {strategy.__name__}().")
        if not hasattr(strategy, "strategy"):
            raise InputError(
                f"A study needs a strategy's name, or an object of dsml_flower.strategies, not {strategy!r}."
            )
        strategy = strategy.strategy
    return strategy


def as_method(strategy: Any) -> Method:
    """Return the strategy itself, unless Flower's wrappers or the user's own hooks are to have a hand in training."""
    method = innermost(strategy)
    if strategy is not method:
        if not isinstance(method, FlowerStrategy):
            refuse_wrapper(method)
        return UnderFlowerWrapper(inner=method, wrapper=strategy)
    if isinstance(method, FlowerStrategy) and _has_own_hooks(method):
        return StartedByFlower(inner=method)
    return method


def _has_own_hooks(strategy: FlowerStrategy) -> bool:
    """Return whether `start` or a training hook comes from outside this package."""
    for hook in _HOOKS:
        defining_class = next(cls for cls in type(strategy).__mro__ if hook in vars(cls))
        # The function's module alone would not tell: `functools.wraps` gives an override that of the original.
        modules = (defining_class.__module__, getattr(defining_class, hook).__module__)
        if not all(module.startswith("dsml_flower.") for module in modules):
            return True
    return False


def route_of(strategy: Any) -> Route:
    """Return the way that the strategy's messages must take: through SecAgg+ if it has `secagg=`, or else direct."""
    method = innermost(strategy)
    return method.route() if isinstance(method, FlowerStrategy) else DIRECT


def with_result(run: Run, strategy: Any) -> Run:
    """Return the run with a Flower `Result`, which it lacks unless Flower's own loop has trained the model."""
    if run.result is not None:
        return run
    method = innermost(strategy)
    make_result = method.result_of if isinstance(method, FlowerStrategy) else result_of
    sites = [site.name for site in run._contents.sites]
    as_trained = run.model._predictor.plain  # A threshold or a calibration is the study's, and no part of the result.
    return replace(run, result=make_result(as_trained, run._contents, sites))


@dataclass(kw_only=True, eq=False)
class StartedByFlower(Wrapper):
    """Trains a subclass of one of our strategies through its `start`, since it has overridden that or a hook."""

    def strategy_name(self) -> str:
        return self.inner.strategy_name()

    def train(self, sites: Federation) -> Fit:
        """Return the fit of the arrays that `start` gives, which may differ from those that the method trained."""
        result = self._start(StudyGrid(sites))
        if not result.arrays:
            raise RunError(
                "Flower's wrapper dropped the round, so there is no model. Its log line above gives the reason."
            )
        predictor = predictor_from(from_record(result.arrays), sites.schema)
        fit = getattr(result, "_fit", None) or Fit(predictor)  # Flower's own loop over the hooks leaves no findings.
        return replace(fit, predictor=predictor, flower_result=result)

    def _start(self, grid: StudyGrid) -> Any:
        assert isinstance(self.inner, FlowerStrategy)
        return self.inner.start(grid)


@dataclass(kw_only=True, eq=False)
class UnderFlowerWrapper(StartedByFlower):
    """Trains one of our strategies through a wrapper of Flower's, such as one for differential privacy."""

    wrapper: Any  # It holds `inner`, and calls its hooks.

    def strategy_name(self) -> str:
        """The inner method's name would let a study.toml repeat it without the wrapper."""
        return type(self.wrapper).__name__

    def needs(self) -> Needs:
        return replace(self.inner.needs(), is_protected_by_flower=True)

    def with_seed(self, seed: int) -> Self:
        """Return it with the strategy's seed set. If that is no change, the user's own wrapper runs, and no copy."""
        return self if seed == self.inner.seed else self.having(seed=seed)

    def having(self, **settings: Any) -> Self:
        """Return a copy whose strategy has these settings. The wrapper is copied too, so that it holds that one."""
        other = copy.deepcopy(self)
        vars(other.inner).update(settings)
        return other

    def _start(self, grid: StudyGrid) -> Any:
        return self.wrapper.start(grid, zero_start(grid.sites.schema), num_rounds=getattr(self.inner, "rounds", 1))
