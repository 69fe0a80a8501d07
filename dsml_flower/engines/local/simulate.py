"""A whole study on one machine."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any, cast

from dsml_flower.analyses.describe.server import Describer
from dsml_flower.analyses.validate.evaluating import Evaluator, for_model
from dsml_flower.analyses.validate.external_validation import is_a_site, matched_in_test, measured_on, read_test_rows
from dsml_flower.disclosure.flow_of_rows import NO_SMALL_STEPS
from dsml_flower.disclosure.policy import UNRESTRICTED, Policy
from dsml_flower.engines.local.embedded import embedded
from dsml_flower.engines.local.local_cohort import require_cohort
from dsml_flower.engines.local.local_sites import (
    POLICY_FROM_PYTHON,
    TEST,
    agreement_of,
    named_sources,
    read_sites,
    simulated_sites,
    split_sites,
    with_names,
)
from dsml_flower.engines.local.owner_warnings import owner_warnings
from dsml_flower.evaluation.measures import guessing_warnings
from dsml_flower.flower_adapters.strategy import innermost
from dsml_flower.methods.base import Method
from dsml_flower.models.model import Model, load_model
from dsml_flower.site.site_file import read_policy
from dsml_flower.study.course import results_on_grid
from dsml_flower.study.defaults import run_with_the_default_strategy
from dsml_flower.study.flow import with_steps_of
from dsml_flower.study.follow_up import repeats_an_identifier
from dsml_flower.study.reporting import event_of, is_weighted, left_out_notes
from dsml_flower.study.run import Characteristics, Evaluated, Results, Run
from dsml_flower.study.settings import EVALUATION_SETTINGS, Study, names_in, study_of
from dsml_flower.study.study_file import with_paths_from
from dsml_flower.support import cores
from dsml_flower.support.errors import InputError
from dsml_flower.support.files import require_writable
from dsml_flower.support.log import flower_lines, log, log_reported
from dsml_flower.support.text import counted, listed, nearest
from dsml_flower.tables.formula.specification import specified
from dsml_flower.tables.table import Table
from dsml_flower.trainers.devices import require_device


def simulate(
    strategy: Any, data: Any = None, /, *, label: str | None = None, verbose: bool = False, **settings: Any
) -> Run:
    """Run a study on this machine, through real Flower messages.

    strategy: one of `dsml_flower.strategies`. `simulate(data, ...)` fits the model that `dsml-flower fit` would choose.
    data: each site's rows by its name, as a file's path, a data frame or `(X, y)`; or a list of these; or one of
        them, with `sites=` or `site_column=` to split it.
    settings: the keys of a study.toml, other than the strategy's own. `test` may also be a table, and `policy` a
        `Policy`. Without a policy, simulated sites allow everything.
    verbose: show Flower's log lines.
    """
    if data is None:
        if strategy is None or isinstance(strategy, Method | type) or hasattr(strategy, "configure_train"):
            raise InputError("simulate needs the sites' data, after the strategy or in its place.")
        strategy, data = None, strategy

    def run(chosen: Any, keywords: dict[str, Any]) -> Run:
        return cast(Run, _from_python(chosen, data, keywords, verbose))

    settings["label"] = label
    return run_with_the_default_strategy(settings, run) if strategy is None else run(strategy, settings)


def describe(data: Any, /, *, by: str | None = None, verbose: bool = False, **settings: Any) -> Characteristics:
    """Make Table 1 of the sites' rows, overall and `by` a column. With `time` and `label`, also survival curves.

    `data` and `settings` are as for `simulate`. A `formula` chooses the columns.
    """
    for name in {"family", "exposure", "against", "cv", "holdout", "test", "engine", *names_in("prediction")} & set(
        settings
    ):
        raise InputError(f"describe fits no model, so it does not take {name}.")
    return cast(Characteristics, _from_python(Describer(), data, {"by": by, **settings}, verbose))


def evaluate(model: Model | str | PathLike[str], data: Any, /, *, verbose: bool = False, **settings: Any) -> Evaluated:
    """Score a model, or the one saved at a path, at each site and overall.

    `data` and `settings` are as for `simulate`. The rows are read as the model's own were, unless a setting differs.
    """
    for name in sorted(set(settings) - set(EVALUATION_SETTINGS)):
        raise InputError(f"evaluate does not take {name}.{nearest(name, EVALUATION_SETTINGS)}")
    path = fspath(model) if isinstance(model, str | PathLike) else None
    if not isinstance(loaded := model if path is None else load_model(path), Model):
        raise InputError(f"evaluate takes a model, such as run.model, or its path; not {type(model).__name__}.")
    sources = {site: with_names(source, loaded) for site, source in named_sources(data).items()}
    return cast(Evaluated, _from_python(Evaluator(model=loaded), sources, settings | {"model": path}, verbose))


def _from_python(strategy: Any, data: Any, settings: dict[str, Any], verbose: bool) -> Results:
    test, policy = settings.get("test"), settings.get("policy")
    if not isinstance(policy, Policy | str | PathLike | None):
        raise InputError("policy takes a dsml_flower.clients.Policy, or the path of a site.toml.")
    settings |= {name: None for name in ("test", "policy") if not isinstance(settings.get(name), str | PathLike)}
    groups: tuple[str, ...] = ("columns", "format", "prediction", "validation", "simulation", "sites", "description")
    groups += ("evaluation",) if isinstance(strategy, Evaluator) else ()
    study, sources = study_of(innermost(strategy), settings, groups), named_sources(data)
    if isinstance(strategy, Evaluator):
        study = for_model(study, strategy.model)
    if test is not None and not ({"cv", "holdout"} & {name for name, one in settings.items() if one is not None}):
        study = study.without("cv")  # which tuning takes only for want of any other validation
    if study.describing:
        study = study.resolved(strategy := study.make_strategy())
    if all(isinstance(source, str | PathLike) for source in sources.values()):
        study = replace(study, files=tuple(f"{name}={fspath(source)}" for name, source in sources.items()))
    study = with_paths_from(study, Path())
    if isinstance(policy, Policy):  # so that the saved study.toml cannot be repeated without a policy
        study = replace(study, policy=POLICY_FROM_PYTHON)
    with flower_lines(logging.INFO if verbose else logging.WARNING):
        return simulate_study(study, strategy, sources, test, policy if isinstance(policy, Policy) else None)


def policy_of(study: Study) -> Policy:
    return read_policy(Path(study.policy)) if study.policy else UNRESTRICTED


def simulate_study(
    study: Study, strategy: Any, sources: Mapping[str, Any], test: Any = None, policy: Policy | None = None
) -> Results:
    require_device(study.device)
    if study.audit:
        require_writable(Path(study.audit))
    policy = policy or policy_of(study)
    test = study.test if test is None else test
    log.info("Reading %s", counted(len(sources), "table"))
    whole = read_sites(sources, study, policy, as_sites=True)
    tables = split_sites(whole, study, with_emptied=True)
    _check_sites(study, tables)
    require_cohort(study, whole, tables, policy)
    study.check_recode_sites([*whole, *tables, TEST])
    doubts, trained_on = owner_warnings(whole, tables, study.column_options()), is_a_site(test, sources)
    training = {} if trained_on else whole  # the headline then calls it training accuracy
    # A fault in the test file should show before the training.
    has_rows = any(table.rows for table in tables.values())
    if (
        has_rows
        and (test is not None or (study.strict and not study.evaluating))
        and (agreement := agreement_of(tables, study)).schema
    ):
        in_test: Collection[str] = ()
        if test is not None:
            rows = read_test_rows(test, specified(agreement.schema), study, list(tables), training, sources)
            tables, in_test = matched_in_test(tables, rows), rows.warnings.values()
        warnings = [*doubts.before(agreement_of(tables, study).warnings), *in_test] if study.strict else []
        study.refuse_if_strict(doubts.for_owner(warnings))
    study.refuse_if_strict(doubts.for_owner(doubts.beyond_sites))
    jobs = study.jobs or cores.available_cores()
    with cores.using(jobs, study.device), cores.single_threaded_blas(), doubts.logged_in_full():
        for warning in doubts.beyond_sites:
            log_reported(warning)
        if study.engine == "ray":
            from dsml_flower.engines.local.ray_engine import run_on_ray

            run: Results = run_on_ray(strategy, study, tables, policy)
        else:
            with embedded(simulated_sites(tables, policy, study.audit), bool(getattr(strategy, "secagg", None))) as (
                grid,
                names,
            ):
                run = results_on_grid(grid, strategy, study, names)
        report = run._contents
        report.warnings = doubts.before(report.warnings)
        run._in_full.update(doubts.in_full)
        findings = [finding for table in whole.values() for finding in table.findings]  # a split loses them
        if report.follow_up is not None and repeats_an_identifier(findings):
            report.follow_up = report.follow_up._replace(patients=None)
        options = study.column_options()
        origins = {name: NO_SMALL_STEPS.withheld(table.origin, options, policy) for name, table in whole.items()}
        if study.sites is not None:
            report.notes[:0] = left_out_notes(origins, "Table")
        if report.rows_flow and (study.sites is not None or (tables is not whole and policy is UNRESTRICTED)):
            report.rows_flow = with_steps_of(list(origins.values()), report.rows_flow)  # of rows that went to no site
        if test is not None and isinstance(run, Run):
            log.info("Scoring the test rows")
            schema = run.model._schema
            rows = read_test_rows(test, schema, study, [site.name for site in report.sites], training, sources)
            report.test = measured_on(run.model, rows.held, event_of(report, report.classes))
            report.trained_on_test = trained_on
            report.notes += rows.notes
            run._in_full.update(rows.warnings)
            for warning in [*rows.warnings, *guessing_warnings(report.test, "the test file", is_weighted(run.model))]:
                report.warnings.append(warning)
                log_reported(run._in_full.get(warning, warning))
    return run


def _check_sites(study: Study, tables: Mapping[str, Table]) -> None:
    expected = study.expected()
    if isinstance(expected, tuple) and (strangers := [site for site in tables if site not in expected]):
        raise InputError(f"The study expects the sites {listed(expected)}, not {listed(strangers)}. Use NAME=FILE.")
    if study.min_sites is not None and study.min_sites > len(tables):
        raise InputError(f"⟦min_sites⟧ is {study.min_sites}, but the study has {counted(len(tables), 'site')}.")
