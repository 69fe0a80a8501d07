"""`simulate`, `describe`, `evaluate` and `run_study`: one study, from Python."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from dsml_flower.analyses.describe.analysis import Describing
from dsml_flower.analyses.describe.results import Characteristics
from dsml_flower.analyses.fit.analysis import Fitting
from dsml_flower.analyses.fit.defaults import run_as_the_label_suits
from dsml_flower.analyses.fit.private import private_form_of, with_a_family
from dsml_flower.analyses.fit.run import Run
from dsml_flower.analyses.validate.analysis import Evaluating
from dsml_flower.analyses.validate.results import Evaluated
from dsml_flower.analyses.validate.settings import evaluation_settings
from dsml_flower.api.arguments import is_strategy_object, strategy_and_data
from dsml_flower.disclosure.policy import Policy
from dsml_flower.engines.grid.route import DIRECT, Route
from dsml_flower.engines.grid.running import run_on_grid
from dsml_flower.flower_adapters.in_a_study import as_method, innermost, route_of, with_result
from dsml_flower.models.model import Model, load_model
from dsml_flower.study.analysis import Analysis
from dsml_flower.study.keywords import require_among, study_of, study_with
from dsml_flower.study.results import Results
from dsml_flower.study.settings import DESCRIBE, EVALUATE, Study, settings_of_models
from dsml_flower.study.study_file import with_paths_from
from dsml_flower.support.errors import InputError
from dsml_flower.support.log import flower_lines
from dsml_flower.support.text import nearest

if TYPE_CHECKING:
    from flwr.serverapp import Grid

# The groups of study.toml's settings that may be given as keywords.
_GROUPS_ON_A_GRID = ("columns", "prediction", "validation", "sites")
_GROUPS_IN_A_SIMULATION = ("columns", "format", "prediction", "validation", "simulation", "sites", "description")

_Runner = Callable[[Fitting, Route], Results]


def run_study(grid: "Grid", strategy: Any = None, *, label: str | None = None, **settings: Any) -> Run:
    """In a ServerApp whose clients have our handlers: agree the columns, run `strategy`, and deliver the model.

    `strategy` is as for `simulate`. `settings` are the keys of a study.toml that concern columns (`drop`, `positive`,
    ...), validation (`holdout`, `cv`) and waiting (`expected_sites`, `min_sites`, `wait`, `timeout`). `label` is not
    needed for `(X, y)`.
    """
    if isinstance(grid, str) or is_strategy_object(grid):
        raise InputError("run_study takes the ServerApp's grid first, and then the strategy.")

    def run(fitting: Fitting, route: Route) -> Results:
        return run_on_grid(route.wrap(grid), fitting)

    return _fit(strategy, {"label": label, **settings}, _GROUPS_ON_A_GRID, run)


def simulate(
    *arguments: Any,
    strategy: Any = None,
    data: Any = None,
    label: str | None = None,
    verbose: bool = False,
    **settings: Any,
) -> Run:
    """Run a study on this machine, through real Flower messages: `simulate(strategy, data)`, or `simulate(data)`.

    strategy: a name, such as "newton", or an object of `dsml_flower.strategies`. By default, it is the one that
        `dsml-flower fit` would choose.
    data: each site's rows by its name, as a file's path, a data frame or `(X, y)`; or a list of these; or one of
        them, with `sites=` or `site_column=` to split it.
    settings: the keys of a study.toml. An object holds its own, such as `C`. `test` may also be a table, and `policy`
        a `Policy`. Without a policy, simulated sites allow everything.
    verbose: show Flower's log lines.
    """
    strategy, data = strategy_and_data("simulate", arguments, strategy, data)

    def run(fitting: Fitting, route: Route) -> Results:
        is_validated = settings.get("cv") is not None or settings.get("holdout") is not None
        if settings.get("test") is not None and not is_validated:
            # A list of settings has brought cross-validation with it, only for want of any other validation.
            fitting = replace(fitting, study=replace(fitting.study.without("cv"), has_test_table=True))
        return _simulate(fitting, data, settings, verbose, route)

    return _fit(strategy, without_objects({**settings, "label": label}), _GROUPS_IN_A_SIMULATION, run)


def describe(data: Any, /, *, by: str | None = None, verbose: bool = False, **settings: Any) -> Characteristics:
    """Make Table 1 of the sites' rows, overall and `by` a column. With `time` and `label`, also survival curves.

    `data` and `settings` are as for `simulate`. A `formula` chooses the columns.
    """
    for name in settings_of_models():
        if name in settings:
            raise InputError(f"describe fits no model, so it does not take {name}.")
    require_among(settings, _GROUPS_IN_A_SIMULATION)
    study = study_with(without_objects(settings) | {"by": by, "strategy": DESCRIBE})
    return cast(Characteristics, _simulate(Describing.of(study), data, settings, verbose))


def evaluate(model: Model | str | PathLike[str], data: Any, /, *, verbose: bool = False, **settings: Any) -> Evaluated:
    """Score a model, or the one saved at a path, at each site and overall.

    `data` and `settings` are as for `simulate`. The rows are read as the model's own were, unless a setting differs.
    """
    from dsml_flower.engines.local.local_sites import named_sources, with_names

    allowed = evaluation_settings()
    for name in sorted(settings):
        if name not in allowed:
            raise InputError(f"evaluate does not take {name}.{nearest(name, allowed)}")
    path = None
    if isinstance(model, str | PathLike):
        path = fspath(model)
        model = load_model(path)
    if not isinstance(model, Model):
        raise InputError(f"evaluate takes a model, such as run.model, or its path; not {type(model).__name__}.")
    sources = {site: with_names(source, model) for site, source in named_sources(data).items()}
    study = study_with(without_objects(settings) | {"model": path, "strategy": EVALUATE})
    return cast(Evaluated, _simulate(Evaluating.of_model(study, model), sources, settings, verbose))


def _fit(strategy: Any, keywords: dict[str, Any], groups: tuple[str, ...], run: _Runner) -> Run:
    """Fit with a strategy's object, or as the command does with its name or none. `groups` has the allowed settings."""
    if isinstance(strategy, list | tuple):
        raise InputError("A study has one strategy. To try several, use compare.")
    if strategy is None or isinstance(strategy, str):
        require_among(keywords, (*groups, "method"))
        study = study_with(keywords | {"strategy": strategy})
        return run_as_the_label_suits(study, partial(_fit_by_name, run))
    if keywords.get("epsilon") is not None:
        strategy = private_form_of(strategy)
    study = study_of(innermost(strategy), keywords, groups)
    if study.epsilon is not None:
        study = with_a_family(study)
    return run_as_the_label_suits(study, partial(_fit_with_object, strategy, run))


def _fit_by_name(run: _Runner, study: Study) -> Run:
    fitting = Fitting.of(study)
    for name, reason in study.ignored_by(study.strategy_name).items():
        raise InputError(f"⟦{name}⟧ would have no effect: {reason}")
    return with_result(cast(Run, run(fitting, DIRECT)), fitting.method)


def _fit_with_object(strategy: Any, run: _Runner, study: Study) -> Run:
    method = innermost(strategy)
    method.require_suited(study.column_options())  # The label may have given the study another family.
    fitting = Fitting(study, as_method(strategy))
    return with_result(cast(Run, run(fitting, route_of(strategy))), strategy)


def without_objects(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keywords that a study.toml could hold: not a test table or a policy that is given as an object."""
    if not isinstance(keywords.get("policy"), Policy | str | PathLike | None):
        raise InputError("policy takes a dsml_flower.clients.Policy, or the path of a site.toml.")
    objects = [name for name in ("test", "policy") if not isinstance(keywords.get(name), str | PathLike)]
    return {name: value for name, value in keywords.items() if name not in objects}


def _simulate(
    analysis: Analysis,
    data: Any,
    keywords: Mapping[str, Any],
    verbose: bool,
    route: Route = DIRECT,
) -> Results:
    """Run an analysis on this machine, with a study that records where its files and its policy came from."""
    from dsml_flower.engines.local.local_sites import POLICY_FROM_PYTHON, named_sources  # A ServerApp needs no pandas.
    from dsml_flower.engines.local.simulate import simulate_analysis

    sources = named_sources(data)
    if all(isinstance(source, str | PathLike) for source in sources.values()):
        analysis = analysis.having(files=tuple(f"{name}={fspath(source)}" for name, source in sources.items()))
    analysis = analysis.with_study(with_paths_from(analysis.study, Path()))
    policy = keywords.get("policy")
    if isinstance(policy, Policy):  # So that the saved study.toml cannot be repeated without a policy.
        analysis = analysis.having(policy=POLICY_FROM_PYTHON)
    else:
        policy = None
    with flower_lines(logging.INFO if verbose else logging.WARNING):
        return simulate_analysis(analysis, sources, keywords.get("test"), policy, route)
