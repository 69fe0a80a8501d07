"""The course of a study, the same on every engine."""

import copy
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from dsml_flower.analyses.describe.server import Describer
from dsml_flower.analyses.validate.evaluating import Evaluator
from dsml_flower.engines.grid.first_trip import gather
from dsml_flower.engines.grid.link import Link
from dsml_flower.engines.grid.nodes import wait_for_nodes
from dsml_flower.flower_adapters.strategy import innermost, masked
from dsml_flower.methods.advice import class_rows
from dsml_flower.methods.svm.dsvm.server import DSVM
from dsml_flower.models.model import Model
from dsml_flower.protocol.messages import QUERY, Header, Proposal
from dsml_flower.protocol.roster import Roster, SitesFailed
from dsml_flower.protocol.shared_trips import Trip
from dsml_flower.protocol.sites import Federation
from dsml_flower.protocol.stop_messages import Stop, StopAtMeasurement
from dsml_flower.protocol.study_messages import Deliver, Tried
from dsml_flower.protocol.wire import encode_requests
from dsml_flower.report.contents import Findings, Validation
from dsml_flower.study.choosing import choose
from dsml_flower.study.cohorts import new_cohort_id
from dsml_flower.study.defaults import run_with_the_default_strategy
from dsml_flower.study.earlier_result import chooses_a_subgroup, require_same_rows, require_same_sites
from dsml_flower.study.idle_sites import warnings_of
from dsml_flower.study.jobs import CompareJob, Fitted, Job, SitesJob
from dsml_flower.study.replies import opening, tries_the_model
from dsml_flower.study.reporting import Outcomes, build_report, event_of
from dsml_flower.study.run import Characteristics, Evaluated, Results, Run
from dsml_flower.study.scoring import Scorer
from dsml_flower.study.session import Session, is_masked
from dsml_flower.study.settings import Study, study_of
from dsml_flower.study.turns import notes_on
from dsml_flower.support.errors import InputError, LabelIsMeasurement, RunError
from dsml_flower.support.log import log_reported
from dsml_flower.tables.typing.measurements import refuse_doubtful_label

if TYPE_CHECKING:
    from flwr.serverapp import Grid


_CLOSING_SECONDS = 30
_NOT_BOTH = (
    "Flower's privacy wrappers and SecAgg+ work on each site's own reply, so they cannot run with ⟦masked=True⟧. Use "
    "one or the other."
)
_NO_SECOND_TOTAL = (
    "\nA masked study cannot go on without a site that has taken part, whatever ⟦min_sites⟧ says: the difference "
    "of two "
    "totals would be that site's own sum."
)


def run_study(grid: "Grid", strategy: Any = None, *, label: str | None = None, **settings: Any) -> Run:
    """In a ServerApp whose clients have our handlers: agree the columns, run `strategy`, and deliver the model.

    `settings` are the keys of a study.toml that concern columns (`drop`, `positive`, ...), validation (`holdout`,
    `cv`) and waiting (`expected_sites`, `min_sites`, `wait`, `timeout`). `label` is not needed for `(X, y)`.
    Without a strategy, the model is the one that `dsml-flower fit` would choose.
    """
    if strategy is None:
        return run_with_the_default_strategy(
            {"label": label, **settings}, lambda chosen, keywords: run_study(grid, chosen, **keywords)
        )
    return run_on_grid(
        grid,
        strategy,
        study_of(innermost(strategy), {"label": label, **settings}, ("columns", "prediction", "validation", "sites")),
    )


def run_on_grid(
    grid: "Grid", strategy: Any, study: Study, names: dict[int, str] | None = None, proposal: Proposal | None = None
) -> Run:
    return cast(Run, results_on_grid(grid, strategy, study, names, proposal))


def results_on_grid(
    grid: "Grid", strategy: Any, study: Study, names: dict[int, str] | None = None, proposal: Proposal | None = None
) -> Results:
    """Of any kind of study. `names` are the nodes, where an engine knows them and there is nothing to wait for."""
    began, expected = time.monotonic(), study.expected()
    if innermost(strategy).seed != study.seed:  # the saved study.toml has one seed
        strategy = copy.deepcopy(strategy)
        innermost(strategy).seed = study.seed
    ours, route, folds = innermost(strategy), masked(strategy, grid), study.split().folds or study.cv
    protected = strategy is not ours or route is not grid
    if study.masked and protected:
        raise InputError(_NOT_BOTH)
    if folds and protected:
        raise InputError(
            "Validation sends each site's scores as they are, so it cannot run under a privacy wrapper or SecAgg+. "
            "Leave out holdout, cv, probability, and any list of settings or threshold that is to be found."
        )
    if protected and (study.weights or study.class_weight):
        raise InputError("⟦weights⟧ and ⟦class_weight⟧ need sums that a privacy wrapper or SecAgg+ would not protect.")
    if strategy is not ours:  # a list of one is that value
        vars(ours).update(vars(next(iter(ours._candidates().values()))))
    roster = Roster(dict(names or wait_for_nodes(grid, expected, study.wait, study.min_sites)), study.min_sites)
    link = Link(route, roster, study.timeout or None)
    header = first_header(study, proposal or Proposal(purpose=study.purpose or "", table=study.table))
    header = replace(header, cohort_id=new_cohort_id(), unadjusted=bool(getattr(ours, "unadjusted", False)))
    with as_one_error(), _closed_on_failure(link, header) if proposal else nullcontext():
        # 1. The sites describe their tables.
        request = opening(ours, study.masked)
        first = gather(link, request, header, len(names) if names else expected, study.wait, began)
        # A simulation has checked them, and without a list of names any name may be an absent site's.
        if names is None and (isinstance(expected, tuple) or study.min_sites is None):
            study.check_recode_sites(expected if isinstance(expected, tuple) else first)
        if protected and is_masked(first):
            raise InputError(f"A site requires masked totals. {_NOT_BOTH}")
        while True:
            try:
                # 2. They agree the columns, and 3. the jobs are run.
                require_same_sites(study, [site for site in first if site not in roster.absent])
                session = Session(link, header, first, ours, study.chooses)
                require_same_rows(study, session.sites().rows, is_subgroup=chooses_a_subgroup(study))
                found, fitted = _run_jobs(session, strategy, study)
                break
            except SitesFailed as failure:
                if is_masked(first):
                    raise (InputError if failure.bad_input else RunError)(
                        failure.text + _NO_SECOND_TOTAL * bool(study.min_sites)
                    ) from None
                roster.lose(failure)  # and start afresh, so that no sum mixes different sets of sites
        # 4. Every site gets the model.
        tried = tries_the_model(ours, study, session.masked) and not protected
        only_class = _deliver(link, session.sites(), fitted.model, tried) if fitted else None
    report = build_report(study, session, found, only_class, time.monotonic() - began)
    if any(introduction.memory for introduction in session.first.values()):
        report.cohort_id = header.cohort_id
    if fitted:
        return Run(report, fitted.model, fitted.result)
    return Evaluated(report) if study.evaluating else Characteristics(report)


def first_header(study: Study, proposal: Proposal) -> Header:
    return Header(options=study.column_options(), split=study.split(), proposal=proposal)


def _run_jobs(session: Session, strategy: Any, study: Study) -> tuple[Outcomes, Fitted | None]:
    """The model and each fold's are fitted together, and the folds' are scored."""
    ours, agreed, warnings = (
        next(iter(innermost(strategy)._candidates().values())),
        session.agreements[None],
        list[str](),
    )

    def tell(found: Iterable[str]) -> None:
        for warning in (one for one in found if one not in warnings):
            log_reported(warning)
            warnings.append(warning)

    def heed(about_the_data: list[str]) -> None:
        study.refuse_if_strict(about_the_data)
        tell(about_the_data)

    if isinstance(ours, Evaluator):
        heed(
            [
                *ours.relevant(agreed),
                *ours.departures(agreed.settled().design, {} if session.masked else session.summaries),
            ]
        )
    else:
        _require_plain_classes(session)
        heed(agreed.warnings)
    tell(warnings_of(session.idle))
    tell([*agreed.advice, *session.warnings, *ours.advice(session.sites()), *ours.unused_settings()])
    comparing: list[Job] = [CompareJob(session.pool.compare, heed)] if session.pool else []
    if isinstance(ours, Describer):
        return Outcomes(session.run([*comparing, SitesJob(ours.describe)])[-1], warnings), None
    if isinstance(ours, Evaluator):
        findings, event = Findings(notes=list(ours.notes(list(session.first)))), ours.event(study.event)
        job = SitesJob(
            lambda sites: _validation(
                sites, [(ours.model_for(sites), None)], study.validation_method(), None, event, findings.notes
            )
        )
        return Outcomes(findings, warnings, session.run([*comparing, job])[-1], model=ours.model, event=event), None

    fitted, in_folds, method, tuning = choose(session, strategy, study, comparing)
    fitted.findings.notes += session.notes_on_folds()
    if isinstance(method, DSVM):
        method.judge(fitted.findings)
    tell(ours.advice(session.sites()) if comparing else [])  # only now is it known whether the class mixes differ
    event = event_of(fitted.findings, session.sites().outcome.names)
    found = Outcomes(fitted.findings, warnings, tuning=tuning, model=fitted.model, event=event)
    if not in_folds:
        return found, fitted
    if session.turns:
        found.findings.notes += notes_on(list(session.turns), list(session.first))
    by_site = {held.site: [(model, None)] for held, model in in_folds.items() if held.site}
    parts_of = {fold[:1]: fold for fold in session.folds}
    models = by_site or [(model, part) for held, model in in_folds.items() for part in parts_of[held.parts]]
    how = study.validation_method(session.header.joins)
    if session.validates_a_simpler_model:
        how += ", and of a simpler model than the reported one"
    # A site's own model has no threshold, so at another than the usual one the two cannot be compared.
    own = None if by_site or study.threshold is not None or not study.predicts_classes else method.own_model()
    return found._replace(
        validation=_validation(session.sites(), models, how, own, event, found.findings.notes)
    ), fitted


def _require_plain_classes(session: Session) -> None:
    sites = session.sites()
    if sites.outcome.kind == "classes":
        rows_by_class = dict(zip(sites.outcome.names, class_rows(sites).tolist(), strict=True))
        withheld = any(summary.unnamed_labels for summary in session.summaries.values())
        refuse_doubtful_label(sites.outcome.column, rows_by_class, sites.schema.options, withheld)


def _validation(sites: Federation, models: Any, how: str, own: Any, event: int, notes: list[str]) -> Validation:
    scorer = Scorer(sites, models, reported=True)
    found = scorer.validation(how, own, event)
    notes += scorer.notes
    return found


@contextmanager
def as_one_error() -> Iterator[None]:
    try:
        yield
    except SitesFailed as failure:
        raise (InputError if failure.bad_input else RunError)(failure.text) from None


@contextmanager
def _closed_on_failure(link: Link, header: Header) -> Iterator[None]:
    """A stock site keeps its table on disk, and has no process that would notice the end of the run.

    Any site's audit log could otherwise not tell a study that was stopped from one that was killed.
    """
    try:
        yield
    except (InputError, RunError) as failure:
        lost = getattr(failure, "causes", None) or getattr(failure.__context__, "causes", {})
        online = set(link.grid.get_node_ids()) & set(link.roster.names)
        if heard := [site for node, site in link.names_seen.items() if node in online and site not in lost]:
            link.timeout = _CLOSING_SECONDS
            stop = StopAtMeasurement() if isinstance(failure, LabelIsMeasurement) else Stop()
            with suppress(InputError, RunError):
                link.send(Trip(encode_requests(dict.fromkeys(heard, (stop, header))), QUERY, stop.doing))
        raise


def _deliver(link: Link, sites: Federation, model: Model, tried: bool) -> int | None:
    """The one class that the model gives to all sites' rows, if it was `tried` on them and there is such a class.

    A site that is lost now has already done its part, so the model stands.
    """
    request = Deliver(arrays=model._predictor.to_arrays(), tried=tried)
    try:
        classes = {
            reply.only_class
            for reply in sites.ask(dict.fromkeys([*sites.names, *sites.idle], request)).values()
            if isinstance(reply, Tried) and not reply.abstains
        }
        return classes.pop() if len(classes) == 1 else None
    except SitesFailed as failure:
        causes = {site: f"it took part, but did not get the model: {cause}" for site, cause in failure.causes.items()}
        link.roster.lose(SitesFailed(causes))
        return None
