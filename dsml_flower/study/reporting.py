"""Putting a study's report together."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace

import numpy as np

from dsml_flower.models.model import Model
from dsml_flower.protocol.masking import key_fingerprint
from dsml_flower.protocol.messages import kinds_sent, learnt_from
from dsml_flower.protocol.study_messages import Description
from dsml_flower.report.contents import Findings, Report
from dsml_flower.report.participation import Participant, Traffic
from dsml_flower.study.analysis import Analysis, Outcomes
from dsml_flower.study.follow_up import follow_up_of, follow_up_warnings
from dsml_flower.study.pooling import FEW_HOLDERS
from dsml_flower.study.session import Session
from dsml_flower.study.taking_part import absentees, origins_of, rows_flow_of, size_of, told_step, withheld_by_site
from dsml_flower.support.log import log_reported
from dsml_flower.support.notices import Notice, as_notices
from dsml_flower.support.text import quoted, sites_named
from dsml_flower.tables.checks.label_audit import controls_of
from dsml_flower.tables.table import Origin

_MAX_NAMED_SUMS = 12
_MAX_NAMED_AS_WITHHELD = 8
_TWO_SITES = "With two sites, masking hides nothing from either: each can work out the other's sums from a total."
_NOT_POOLED = (
    "The sites that require masking added nothing to the columns' means and scaling, since the others' were known and "
    "could have been subtracted. A mean that fills a gap is thus the other sites'. ⟦masked=True⟧ would use all sites'."
)


def build_report(analysis: Analysis, session: Session, outcomes: Outcomes, seconds: float) -> Report:
    """Return the analysis's findings, with what every study says of its rows, its sites and its masking."""
    report = _bare_report(analysis, session, outcomes, seconds)
    report.notes[:0] = [
        *session.agreements[None].notes,
        *_notes_on_rows(session),
        *analysis.notes_on_values(session, outcomes.model),
    ]
    report.warnings[:0] = outcomes.warnings
    if session.sites().schema.options.time is not None:
        _add_follow_up(report, analysis, session)
    if session.masked:
        _add_limits_of_masking(report, session)
    analysis.finish_report(report, session, outcomes)
    return report


def _bare_report(analysis: Analysis, session: Session, outcomes: Outcomes, seconds: float) -> Report:
    """Return the study's figures and the analysis's findings, before the study adds notes and warnings."""
    link = session.link
    sites = session.sites()
    traffic = defaultdict(Traffic, {name: link.traffic[node] for node, name in link.names_seen.items()})
    rows_flow = None
    if session.pool or not session.masked:
        rows_flow = rows_flow_of(session, analysis.needs().gives_estimates)
    findings = {member.name: copy.copy(getattr(outcomes.findings, member.name)) for member in fields(Findings)}
    findings["notes"] = as_notices(outcomes.findings.notes)
    findings["warnings"] = as_notices(outcomes.findings.warnings)
    return Report(
        strategy=analysis.study.strategy_name,
        label=sites.outcome.column,
        classes=list(sites.outcome.names),
        columns=sites.schema.for_prediction().design.columns,
        levels={feature.name: list(feature.levels) for feature in sites.design.features if feature.levels},
        trips=link.all_trips,
        rows_disclosed=sum(node.rows_disclosed for node in link.traffic.values()),
        bytes_sent=sum(node.bytes_sent for node in link.traffic.values()),
        sites=_participants(analysis, session, traffic),
        absent=absentees(session, traffic),
        settings=analysis.study.to_settings(),
        seconds=seconds,
        masked=session.masked,
        learnt=learnt_from(session.heard, session.masked),
        sent=kinds_sent(session.heard, session.masked),
        class_counts=_class_counts(session),
        rows_flow=rows_flow,
        complete_cases=sites.schema.options.complete_cases,
        groups=sum(member.groups or 0 for member in sites.members.values()) or None,
        validation=outcomes.validation,
        tuning=outcomes.tuning,
        **findings,
    )


def _participants(analysis: Analysis, session: Session, traffic: Mapping[str, Traffic]) -> list[Participant]:
    """Return each site's entry in the report. A masked study does not learn what a site left out."""
    sites = session.sites()
    withheld = withheld_by_site(session)
    fingerprints = {peer.name: key_fingerprint(peer.key) for peer in session.header.peers}
    has_controls = bool(analysis.study.positive) and analysis.has_an_outcome

    def left_out(origin: Origin, step: str) -> int | None:
        return None if session.masked else told_step(origin, step)

    return [
        Participant(
            name=site,
            **size_of(site, session),
            class_counts=sites.members[site].class_counts,
            unlabelled_rows=left_out(summary.origin, "unlabelled_rows"),
            unlisted_rows=left_out(summary.origin, "unlisted_rows"),
            controls=controls_of(summary, sites.schema.options) if has_controls else None,
            incomplete_rows=left_out(summary.origin, "incomplete_rows"),
            withheld=withheld[site],
            key_fingerprint=fingerprints.get(site),
            **vars(traffic[site]),
        )
        for site, summary in session.summaries.items()
    ]


def _class_counts(session: Session) -> dict[str, int | None]:
    """Return the rows of each class over all sites. A count that any site withheld is None."""
    if session.pool:
        return session.pool.class_counts
    sites = session.sites()
    counts_by_site = [list(member.class_counts.values()) for member in sites.members.values()]
    totals = [None if None in counts else sum(counts) for counts in zip(*counts_by_site, strict=True)]
    return dict(zip(sites.outcome.names, totals, strict=True))


def _notes_on_rows(session: Session) -> list[Notice]:
    """Return the notes on what each site left out and withheld.

    A summary has one line on all rows that were left out and one on all that was withheld, so these are routine,
    unless there is only one on left-out rows.
    """
    notes = left_out_notes({site: summary.origin for site, summary in session.summaries.items()})
    if len(notes) > 1:
        notes = [replace(note, is_routine=True) for note in notes]
    for site, withheld in withheld_by_site(session).items():
        if withheld:
            items = ", ".join(withheld[:_MAX_NAMED_AS_WITHHELD])
            notes.append(
                Notice.about(
                    [site], f"Site {quoted(site)}: its policy withheld {items} (too few rows).", is_routine=True
                )
            )
    return notes


def left_out_notes(origins: Mapping[str, Origin], kind: str = "Site") -> list[Notice]:
    """Return a note for each reason for which a table left out rows. `kind` is what the note calls the table."""
    return [
        Notice.about([name], f"{kind} {quoted(name)}: {note}")
        for name, origin in origins.items()
        for note in origin.left_out()
    ]


def _add_follow_up(report: Report, analysis: Analysis, session: Session) -> None:
    """Add what a survival study took for the event, its counts, and any warnings on them."""
    options = session.sites().schema.options
    report.follow_up = follow_up_of(report, options, session.summaries, analysis.followed(report, session))
    n_unlisted = sum(origin.unlisted_rows for origin in origins_of(session))
    warn(report, analysis.warnings_on_censoring(report.follow_up))
    warn(report, follow_up_warnings(report.follow_up, options, session.summaries, n_unlisted))


def _add_limits_of_masking(report: Report, session: Session) -> None:
    """Say what the masking did not hide. A sum's *holders* are the sites that add anything but 0 to it."""
    n_masking_sites = len(session.header.peers)
    # Of two sites, every sum has few holders, and one warning below says so.
    exposed_sums = _sums_of_few_holders(session)[:_MAX_NAMED_SUMS] if n_masking_sites > 2 else []
    for section in report.sections:
        report.learnt.about_each_site.extend(section.learnt_despite_masking(report))
    report.learnt.about_each_site.extend(f"the sums behind {name}, of its few holders" for name in exposed_sums)

    lacks_sites = bool(report.validation and report.validation.left_out)
    if session.pool and not lacks_sites:
        report.notes += [
            Notice.general(f"All sites together {note}", is_routine=True) for note in session.pool.left_out.left_out()
        ]
    unmasked_sites = [site for site, introduction in session.active.items() if isinstance(introduction, Description)]
    if unmasked_sites:
        report.notes.append(
            Notice.about(
                unmasked_sites,
                f"The study was masked because a site requires it, after {sites_named(unmasked_sites)} had sent means "
                "and counts in the clear. ⟦masked=True⟧ would mask those too.",
            )
        )
    if exposed_sums:
        report.notes.append(
            Notice.general(
                f"Fewer than 3 sites add anything to the sums for {', '.join(exposed_sums)}, so those totals are of "
                "one or two sites alone."
            )
        )
    if n_masking_sites == 2:
        warn(report, [Notice.general(_TWO_SITES)])
    if session.pool is None:
        warn(report, [Notice.general(_NOT_POOLED)])


def _sums_of_few_holders(session: Session) -> list[str]:
    """Return the columns, levels and held-back parts to whose totals only one or two sites add anything.

    A site that has told only its rough size is taken to have rows in every part, unless it is small.
    """
    split = session.header.split
    holders_by_part = np.zeros(split.part_count, int)
    for introduction in session.active.values():
        census = introduction.offer.census if introduction.offer else None
        holders_by_part += np.array(census.rows if census else introduction.summary.rows) > 0
    parts = [f"held-back part {fold + 1}" for fold in split.folds if holders_by_part[fold] < FEW_HOLDERS]
    columns = session.pool.held_by_few_sites if session.pool else ()
    return [*map(quoted, columns), *parts]


def warn(report: Report, warnings: Iterable[Notice]) -> None:
    """Log these warnings, and add them to the report."""
    for warning in warnings:
        log_reported(warning)
        report.warnings.append(warning)


def is_weighted(model: Model | None) -> bool:
    """Return whether class weights or a threshold lean the model's predictions away from the likeliest class."""
    if model is None:
        return False
    return bool(model._schema.options.class_weight) or getattr(model._predictor, "threshold", None) is not None


def event_of(findings: Findings, classes: Sequence[str]) -> int:
    """Return the index of the class that the odds are of. Of two, it is the second unless that is the reference."""
    return 0 if len(classes) == 2 and findings.reference_class == classes[1] else 1
