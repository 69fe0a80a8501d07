"""What a site does in any study: answer the proposal, describe the table, keep the results.

A *gap* is a missing value. A site's *offer* is its key and its terms for a masked study. A model is *tried* on a site's
training rows when there is no validation, to see whether it gives everyone the same class.
"""

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dsml_flower.disclosure.budget import NOISE_REQUIRED
from dsml_flower.disclosure.file_faults import FAULTS_OF_THE_FILE
from dsml_flower.disclosure.flow_of_rows import NO_SMALL_STEPS
from dsml_flower.disclosure.rough_summary import NO_FEW_GAPS
from dsml_flower.disclosure.sizes import Census
from dsml_flower.disclosure.small_counts import NO_SMALL_COUNTS
from dsml_flower.disclosure.strictest import limits_of
from dsml_flower.disclosure.summaries import withheld_summary
from dsml_flower.models.predictors import Predictor, predictor_from
from dsml_flower.models.storage import to_model_file
from dsml_flower.protocol.stop_messages import Stop, StopAtMeasurement
from dsml_flower.protocol.study_messages import (
    Close,
    Closed,
    Deliver,
    Delivered,
    Describe,
    Description,
    Introduction,
    Offer,
    Propose,
    Standing,
    Tried,
)
from dsml_flower.report.json_view import as_json
from dsml_flower.site.answers.line_counts import has_thin_parts, numbers_filled_in_every_part, with_moments_of_all_rows
from dsml_flower.site.answers.own_intercept import at_own_site
from dsml_flower.site.approvals.approval import Approval
from dsml_flower.site.approvals.plans import standing_of_plan
from dsml_flower.site.approvals.store import Approvals
from dsml_flower.site.approvals.study_folder import MODEL, add_own_results, folder_of
from dsml_flower.site.cohorts.guard import recollection
from dsml_flower.site.handlers import handles
from dsml_flower.site.keys import key_of, roster_line
from dsml_flower.site.site import Call, Rows
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.files import write_atomically
from dsml_flower.support.log import site_log
from dsml_flower.tables.agreement.patient_summary import in_patients
from dsml_flower.tables.agreement.summary import Summary, names_only, summarise
from dsml_flower.tables.checks.findings import file_warnings
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table

_TRIED_ROWS = 1_000  # over all classes
_MIN_TRIED_ROWS_OF_A_CLASS = 20


@handles(Describe)
def describe(request: Describe, rows: Rows) -> Introduction:
    """Describe the site's table: in a masked study by its names, and otherwise by its summaries too."""
    site = rows.site
    if not site.simulated:  # A simulation tells its user directly.
        for warning in file_warnings(rows.table.findings):
            site_log.warning("%s", warning)
    summary = _summary_of(rows.table, rows)
    masked = request.masked or site.policy.min_sites_in_total > 1
    # Another site may require masking, and this one should then not have to be asked again.
    offer = _offer(rows) if masked or (site.out is not None and not site.simulated) else None
    thin = has_thin_parts(rows)
    if masked:
        return Introduction(
            summary=_for_masked_study(summary, rows),
            fingerprint=rows.fingerprint,
            offer=offer,
            memory=recollection(rows),
            has_thin_parts=thin,
        )
    folds = [_summary_of_fold(fold, rows) for fold in rows.header.split.folds]
    return Description(
        summary=summary,
        folds=with_moments_of_all_rows(folds, summary, rows),
        fingerprint=rows.fingerprint,
        offer=offer,
        memory=recollection(rows),
        has_thin_parts=thin,
    )


def _for_masked_study(summary: Summary, rows: Rows) -> Summary:
    """Return the summary without its figures and its rare levels."""
    options = rows.header.options
    policy = rows.site.policy
    patients = in_patients(summary, rows.table, options)
    withheld = withheld_summary(summary, policy.min_group_rows, patients=patients)
    names = names_only(withheld, policy.on_totals)
    if rows.tells_roughly:
        return NO_FEW_GAPS.for_the_total(names, rows.table, options, policy)
    return names


def _summary_of_fold(fold: int, rows: Rows) -> Summary:
    """Summarise the rows that a fold trains on, without their groups and codes."""
    summary = _summary_of(rows.table.take(np.flatnonzero(rows.parts != fold)), rows)
    columns = tuple(replace(column, codes=None) for column in summary.columns)
    return replace(summary, groups=None, columns=columns)


def _summary_of(table: Table, rows: Rows) -> Summary:
    """Summarise a table, without small counts of gaps, of faults or of rows that were left out."""
    options = rows.header.options
    policy = rows.site.policy
    summary = NO_FEW_GAPS.for_own_rules(summarise(table, options), table, options, policy)
    origin = FAULTS_OF_THE_FILE.with_few_matches_as_none(summary.origin)
    return replace(summary, origin=NO_SMALL_STEPS.withheld(origin, options, policy))


def _offer(rows: Rows) -> Offer:
    """Return the site's key and terms for a masked study."""
    policy = rows.site.policy
    peer = roster_line(rows, key_of(rows))
    return Offer(
        peer=peer,
        census=None if rows.tells_roughly else Census.of(rows.table, rows.parts, rows.split),
        sites_needed=policy.min_sites_in_total,
        min_cell=policy.min_group_rows,
        limits=limits_of(policy),
        on_totals=policy.on_totals,
        in_every_part=numbers_filled_in_every_part(rows),
    )


def _only_class(predictor: Predictor, rows: Rows) -> int | None:
    """Return the class that the model gives to nearly every patient, if any, judged on some rows of each class."""
    sample_size = max(_MIN_TRIED_ROWS_OF_A_CLASS, _TRIED_ROWS // rows.outcome.count)
    samples = []
    for outcome in np.unique(rows.y):
        row_indices = rows.training_indices[rows.y == outcome]
        stride = math.ceil(len(row_indices) / sample_size)
        samples.append(row_indices[::stride])
    tried = np.concatenate(samples)
    predicted = predictor.predict(predictor.matrix_of(rows.design, rows.table.take(tried)))
    usual = int(np.bincount(predicted).argmax())
    exceptions = rows.table.patients(tried[predicted != usual])
    return usual if NO_SMALL_COUNTS.counts_as_none(exceptions, rows.site.policy.min_group_rows) else None


def _tried(predictor: Predictor, rows: Rows) -> Tried:
    """Return what the site says of trying the model. One that is too small for a result of its own abstains."""
    if not rows.has_enough_patients:
        return Tried(abstains=True)
    # A site that relies on Flower's privacy mods sends no result that those would not cover.
    if rows.outcome.kind != "classes" or rows.site.average_only:
        return Tried()
    return Tried(only_class=_only_class(predictor, rows))


@handles(Deliver)
def deliver(request: Deliver, rows: Rows) -> Delivered:
    """Store the finished model, and try it on the site's rows if asked to."""
    predictor = at_own_site(predictor_from(request.arrays, rows.schema), rows)
    reply = _tried(predictor, rows) if request.tried else Delivered()
    own_results = None
    if rows.study_folder is not None:
        own_results = {"site": rows.site.name, "rows": len(rows.y), **rows.outcome.described(rows.y)}
    keep_model(predictor, rows.schema, Call(rows.site, rows.run, rows.header), rows.study_folder, own_results)
    return reply


def keep_model(
    predictor: Predictor, schema: Schema, call: Call, folder: Path | None, own_results: dict[str, Any] | None = None
) -> None:
    """Store the model in a consortium's `folder` for the study, or else in the site's output folder, if it has one."""
    site = call.site
    if site.out is None:
        return
    # With the site's own codes, to predict as it trained.
    options = site.options_for(replace(schema.options, site=site.name), call.header.proposal.table)
    model = to_model_file(replace(schema, options=options), predictor)
    try:
        if folder is None:
            write_atomically({site.out / "models" / f"{call.run}.npz": model, site.out / MODEL: model})
            return
        if own_results is not None:
            add_own_results(folder, own_results)
        write_atomically({folder / MODEL: model})
    except InputError as error:
        raise InputError(
            "it cannot store the model. Its operator should check the output folder.", str(error)
        ) from None


@handles(Propose)
def propose(request: Propose, call: Call) -> Standing:
    """Answer with the operator's decision on a study, making a request for one if there is none."""
    if call.site.out is None or not call.site.needs_approval:
        raise RunError("it is not in a consortium, and keeps no approvals.")
    for header in [proposed.header for proposed in request.analyses] or [call.header]:
        NOISE_REQUIRED.require(header.options.epsilon is not None, call.site.policy)  # No yes could change that.
    approvals = Approvals(call.site.out, call.site.auto_approve)
    if request.near:  # Another site found the study a few patients from an earlier one, so it needs a special yes.
        approvals.note_nearness(call.header, earlier_runs=())
    if request.analyses:
        approval: Approval | None = standing_of_plan(request, call, approvals)
    else:
        approval = approvals.standing(call, ask=True, id=request.id)
    assert approval is not None and approval.latest.decision != "void"
    return Standing(state=approval.latest.decision, id=approval.id, reason=approval.latest.reason)


@handles(Close)
@handles(Stop)
@handles(StopAtMeasurement)
def close(request: Close, call: Call) -> Closed:
    """Store the study's report. Its page is drawn here, since a page from elsewhere could hold a script."""
    folder = folder_of(call.site.out, call.run) if call.site.out and call.site.needs_approval else None
    if folder is not None and request.report is not None and not (folder / "report.json").exists():
        from dsml_flower.report.page import run_page

        page = run_page(request.report, (folder / "study.toml").read_text("utf-8"))
        text = json.dumps(as_json(request.report), indent=1) + "\n"
        write_atomically({folder / "report.json": text.encode(), folder / "report.html": page.encode(errors="replace")})
    return Closed()
