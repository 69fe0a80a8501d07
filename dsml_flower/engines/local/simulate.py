"""A whole study on one machine."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from dsml_flower.analyses.fit.run import Run
from dsml_flower.analyses.validate.external_validation import is_a_site, matched_in_test, measured_on, read_test_rows
from dsml_flower.disclosure.flow_of_rows import NO_SMALL_STEPS
from dsml_flower.disclosure.policy import UNRESTRICTED, Policy
from dsml_flower.engines.grid.running import run_on_grid
from dsml_flower.engines.local.embedded import embedded
from dsml_flower.engines.local.local_cohort import require_cohort
from dsml_flower.engines.local.local_sites import (
    TEST,
    agreement_of,
    read_sites,
    simulated_sites,
    split_sites,
)
from dsml_flower.engines.local.owner_warnings import owner_warnings
from dsml_flower.evaluation.measures import guessing_warnings
from dsml_flower.site.site_file import read_policy
from dsml_flower.study.analysis import Analysis
from dsml_flower.study.flow import with_steps_of
from dsml_flower.study.follow_up import repeats_an_identifier
from dsml_flower.study.reporting import event_of, is_weighted, left_out_notes
from dsml_flower.study.results import Results
from dsml_flower.study.settings import Study
from dsml_flower.support import cores
from dsml_flower.support.errors import InputError
from dsml_flower.support.files import require_writable
from dsml_flower.support.log import log, log_reported
from dsml_flower.support.text import counted, listed
from dsml_flower.tables.formula.specification import specified
from dsml_flower.tables.table import Table
from dsml_flower.trainers.devices import require_device


def policy_of(study: Study) -> Policy:
    return read_policy(Path(study.policy)) if study.policy else UNRESTRICTED


def simulate_analysis(
    analysis: Analysis,
    sources: Mapping[str, Any],
    test: Any = None,
    policy: Policy | None = None,
    route: Callable[[Any], Any] | None = None,
) -> Results:
    """`route` wraps the Grid, under SecAgg+."""
    study = analysis.study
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

            run: Results = run_on_ray(analysis, tables, policy)
        else:
            with embedded(simulated_sites(tables, policy, study.audit), route is not None) as (grid, names):
                run = run_on_grid(route(grid) if route else grid, analysis, names)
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
