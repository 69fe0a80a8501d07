"""A whole study on one machine.

The *owner* is the one person who holds all the tables, and so may be shown their cells.
`given` has the tables as they were read, and `tables` has the sites'. They differ if one file was split into sites.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from dsml_flower.analyses.fit.run import Run
from dsml_flower.analyses.validate.external_validation import measured_on
from dsml_flower.disclosure.flow_of_rows import NO_SMALL_STEPS
from dsml_flower.disclosure.policy import UNRESTRICTED, Policy
from dsml_flower.engines.grid.route import DIRECT, Route
from dsml_flower.engines.grid.running import run_on_grid
from dsml_flower.engines.local.embedded import embedded
from dsml_flower.engines.local.external_table import ExternalRows, is_a_site, matched_in_test, read_test_rows
from dsml_flower.engines.local.local_cohort import require_cohort
from dsml_flower.engines.local.local_sites import TEST, agreement_of, read_sites, simulated_sites, split_sites
from dsml_flower.engines.local.owner_warnings import OwnerWarnings, owner_warnings
from dsml_flower.engines.local.private_tables import private_tables, schema_of, warn_of_doubts
from dsml_flower.evaluation.measures import guessing_warnings
from dsml_flower.report.contents import Report
from dsml_flower.site.site_file import read_policy
from dsml_flower.study.analysis import Analysis
from dsml_flower.study.calibrating import calibrate_on_tables
from dsml_flower.study.flow import with_steps_of
from dsml_flower.study.follow_up import repeats_an_identifier
from dsml_flower.study.reporting import event_of, is_weighted, left_out_notes, warn
from dsml_flower.study.results import Results
from dsml_flower.study.settings import Study
from dsml_flower.support import cores
from dsml_flower.support.errors import InputError
from dsml_flower.support.files import require_writable
from dsml_flower.support.log import log, log_reported, silenced
from dsml_flower.support.notices import Notice, for_owner
from dsml_flower.support.text import counted, listed
from dsml_flower.tables.filling import BY_THE_DESIGN, Filling
from dsml_flower.tables.formula.specification import specified
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table
from dsml_flower.trainers.devices import require_device

_TEST_FILE_IS_NOT_COVERED = "The test file was scored exactly. The guarantee does not cover the patients in it."
_BUDGET_IS_NOT_KEPT = (
    "The policy has max-epsilon, but without ⟦audit⟧ a simulation keeps no ledger. This study is judged as if it were "
    "the first, and what it spends is forgotten."
)


@dataclass(frozen=True)
class _TestFile:
    """The table on which the owner scores the delivered model."""

    source: Any
    study: Study
    site_sources: Mapping[str, Any]
    site_tables: Mapping[str, Table]

    @property
    def was_trained_on(self) -> bool:
        return is_a_site(self.source, self.site_sources)

    def read(self, schema: Schema, sites: list[str], filling: Filling = BY_THE_DESIGN) -> ExternalRows:
        # A site's own file needs no warning of shared rows: the headline calls its score training accuracy.
        training = {} if self.was_trained_on else self.site_tables
        return read_test_rows(self.source, schema, self.study, sites, training, self.site_sources, filling)


def policy_of(study: Study) -> Policy:
    return read_policy(Path(study.policy)) if study.policy else UNRESTRICTED


def simulate_analysis(
    analysis: Analysis,
    sources: Mapping[str, Any],
    test: Any = None,
    policy: Policy | None = None,
    route: Route = DIRECT,
) -> Results:
    """Read the sites' tables and run the analysis. A `test` or `policy` takes the place of the study's file."""
    study = analysis.study
    if study.audit:
        require_writable(Path(study.audit))
    policy = policy or policy_of(study)
    if test is None:
        test = study.test

    if study.epsilon is not None:
        return _simulate_privately(analysis, sources, test, policy, route)
    given, tables, doubts, test_file = _read(analysis, sources, test, policy)

    jobs = study.jobs or cores.available_cores()
    with cores.using(jobs, study.device), cores.single_threaded_blas(), doubts.logged_in_full():
        for warning in doubts.beyond_sites:
            log_reported(warning)
        results = _run_on_the_engine(analysis, tables, policy, route)
        results._contents.warnings = doubts.before(results._contents.warnings)
        _add_what_no_site_saw(results._contents, study, policy, given, tables)
        if test_file is not None and isinstance(results, Run):
            _add_test_scores(results, test_file)
    return results


def _simulate_privately(
    analysis: Analysis, sources: Mapping[str, Any], test: Any, policy: Policy, route: Route
) -> Results:
    """Run a private study. Though all rows are at hand, its results get nothing from them but through the sites."""
    study = analysis.study
    require_device(study.device)
    if test is not None and is_a_site(test, sources):
        raise InputError("The ⟦test⟧ file is scored exactly, so with ⟦epsilon⟧ it cannot be a site's own.")
    log.info("Reading %s", counted(len(sources), "table"))
    with silenced():  # The reader's doubts quote cells and count them.
        given = read_sites(sources, study, policy)
    tables = private_tables(given, study, policy)
    warn_of_doubts(given)
    if policy.has_budget and not study.audit:
        log.warning(_BUDGET_IS_NOT_KEPT)
    _require_expected_sites(study, tables)
    study.check_recode_sites([*sources, *tables, TEST])
    test_file = None
    if test is not None:
        test_file = _TestFile(test, study.without("epsilon", "delta", "bounds"), site_sources={}, site_tables={})
        test_file.read(schema_of(tables, study), list(tables))  # A fault in it must not cost any budget.

    with cores.using(study.jobs or cores.available_cores(), study.device), cores.single_threaded_blas():
        results = _run_on_the_engine(analysis, tables, policy, route)
        if test_file is not None and isinstance(results, Run):
            _add_test_scores(results, test_file)
            results._contents.notes.append(Notice.general(_TEST_FILE_IS_NOT_COVERED))
    return results


def tables_for(analysis: Analysis, sources: Mapping[str, Any], policy: Policy) -> dict[str, Table]:
    """Return the sites' tables, after every check that a study makes before its first trip."""
    return _read(analysis, sources, analysis.study.test, policy).tables


class _Read(NamedTuple):
    given: dict[str, Table]
    tables: dict[str, Table]
    doubts: OwnerWarnings
    test_file: _TestFile | None


def _read(analysis: Analysis, sources: Mapping[str, Any], test: Any, policy: Policy) -> _Read:
    study = analysis.study
    require_device(study.device)
    log.info("Reading %s", counted(len(sources), "table"))
    given = read_sites(sources, study, policy, as_sites=True)
    tables = split_sites(given, study, with_emptied=True)
    _require_expected_sites(study, tables)
    require_cohort(study, given, tables, policy)
    study.check_recode_sites([*given, *tables, TEST])
    doubts = owner_warnings(given, tables, study.column_options())
    test_file = None if test is None else _TestFile(test, study, sources, given)
    tables = _checked_before_training(analysis, tables, test_file, doubts)
    study.refuse_if_strict(for_owner(doubts.beyond_sites))
    return _Read(given, tables, doubts, test_file)


def _require_expected_sites(study: Study, tables: Mapping[str, Table]) -> None:
    expected = study.expected()
    if isinstance(expected, tuple):
        strangers = [site for site in tables if site not in expected]
        if strangers:
            raise InputError(f"The study expects the sites {listed(expected)}, not {listed(strangers)}. Use NAME=FILE.")
    if study.min_sites is not None and study.min_sites > len(tables):
        raise InputError(f"⟦min_sites⟧ is {study.min_sites}, but the study has {counted(len(tables), 'site')}.")


def _checked_before_training(
    analysis: Analysis, tables: dict[str, Table], test_file: _TestFile | None, doubts: OwnerWarnings
) -> dict[str, Table]:
    """Stop now at a fault in the test file and, in a strict study, at any warning. Return the tables to train on."""
    study = analysis.study
    # An analysis that is given a model has its own idea of which warnings about the columns count.
    stops_at_warnings = study.strict and analysis.given_model is None
    has_rows = any(table.n_rows for table in tables.values())
    if not has_rows or (test_file is None and not stops_at_warnings):
        return tables
    schema = agreement_of(tables, study).schema
    if not schema:
        return tables  # The study itself will say why the sites do not agree.
    test_warnings = []
    if test_file is not None:
        test_rows = test_file.read(specified(schema), list(tables))
        tables = matched_in_test(tables, test_rows)
        test_warnings = test_rows.warnings
    if study.strict:
        warnings = [*doubts.before(agreement_of(tables, study).warnings), *test_warnings]
        study.refuse_if_strict(for_owner(warnings))
    return tables


def _run_on_the_engine(analysis: Analysis, tables: Mapping[str, Table], policy: Policy, route: Route) -> Results:
    if analysis.study.engine == "ray":
        from dsml_flower.engines.local.ray_engine import run_on_ray

        return run_on_ray(analysis, tables, policy)
    sites = simulated_sites(tables, policy, analysis.study.audit)
    with embedded(sites, route.site_mods) as (grid, names):
        return run_on_grid(route.wrap(grid), analysis, names)


def _add_what_no_site_saw(
    report: Report, study: Study, policy: Policy, given: Mapping[str, Table], tables: Mapping[str, Table]
) -> None:
    """Add what was found in a file before it was split into sites, such as the rows that went to no site."""
    findings = [finding for table in given.values() for finding in table.findings]
    if report.follow_up is not None and repeats_an_identifier(findings):
        report.follow_up = report.follow_up._replace(patients=None)
    options = study.column_options()
    origins = {name: NO_SMALL_STEPS.withheld(table.origin, options, policy) for name, table in given.items()}
    was_dealt_at_random = study.sites is not None
    if was_dealt_at_random:
        report.notes[:0] = left_out_notes(origins, "Table")
    was_split_without_policy = tables is not given and policy is UNRESTRICTED
    if report.rows_flow and (was_dealt_at_random or was_split_without_policy):
        report.rows_flow = with_steps_of(list(origins.values()), report.rows_flow)


def _add_test_scores(run: Run, test_file: _TestFile) -> None:
    """Score the delivered model on the test file, and add the scores, notes and warnings to the report."""
    log.info("Scoring the test rows")
    report = run._contents
    rows = test_file.read(
        run.model._schema, [site.name for site in report.sites], run.model._predictor.plain.gap_filling
    )
    report.test = measured_on(run.model, rows.by_site, event_of(report, report.classes))
    report.trained_on_test = test_file.was_trained_on
    report.notes += rows.notes
    times = [float(time) for time in run.model._schema.options.times]
    if times:
        calibrated = calibrate_on_tables(run.model, [table for _, table in rows.by_site], times)
        report.sections += calibrated.sections
        report.notes += calibrated.notes
    warn(report, rows.warnings)
    warn(report, guessing_warnings(report.test, "the test file", is_weighted(run.model)))
