"""Putting a study's report together."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.flow_of_rows import Count
from dsml_flower.evaluation.measures import RARE, guessing_warnings
from dsml_flower.families import family_named
from dsml_flower.methods.sgd.messages import Coefficients, WeightedCoefficients
from dsml_flower.models.applying import baselines_of
from dsml_flower.models.model import Model
from dsml_flower.protocol.masking import key_fingerprint
from dsml_flower.protocol.messages import kinds_sent, learnt_from
from dsml_flower.protocol.study_messages import Description, Introduction
from dsml_flower.report import ratios, words
from dsml_flower.report.contents import (
    Estimates,
    Findings,
    Participant,
    Report,
    Routine,
    Traffic,
    Tuning,
    Validation,
)
from dsml_flower.report.regression_words import is_adjusted_for_site
from dsml_flower.study.follow_up import follow_up_of, follow_up_warnings
from dsml_flower.study.pooling import FEW_HOLDERS
from dsml_flower.study.scored_rows import keep_to_the_scored_rows
from dsml_flower.study.session import Session
from dsml_flower.study.settings import Study
from dsml_flower.study.taking_part import (
    absentees,
    gaps_of,
    origins_of,
    rows_flow_of,
    size_of,
    told_step,
    withheld_by_site,
)
from dsml_flower.support.log import log_reported
from dsml_flower.support.text import counted, printable, quoted, sites_named
from dsml_flower.tables.agreement.summary import Summary
from dsml_flower.tables.checks.label_audit import controls_of
from dsml_flower.tables.design import Design
from dsml_flower.tables.formula.support import compound_terms
from dsml_flower.tables.table import Origin

_TWO_SITES = "With two sites, masking hides nothing from either: each can work out the other's sums from a total."


_NOT_POOLED = (
    "The sites that require masking added nothing to the columns' means and scaling, since the others' were known and "
    "could have been subtracted. Any missing number took the other sites' mean. ⟦masked=True⟧ would use all sites'."
)


class Outcomes(NamedTuple):
    """Of a study's jobs."""

    findings: Findings
    warnings: list[str]
    validation: Validation | None = None
    tuning: Tuning | None = None
    model: Model | None = None
    event: int = 1  # of two classes
    only_class: int | None = None  # what the model gives to every row, if it does


def build_report(study: Study, session: Session, outcomes: Outcomes, seconds: float) -> Report:
    link, sites, summaries = session.link, session.sites(), session.summaries
    masked, peers = session.masked, {peer.name: key_fingerprint(peer.key) for peer in session.header.peers}
    counts = [list(member.class_counts.values()) for member in sites.members.values()]
    totals = [None if None in own else sum(own) for own in zip(*counts, strict=True)]
    traffic = defaultdict(Traffic, {name: link.traffic[node] for node, name in link.names_seen.items()})
    origins, withheld = origins_of(session), withheld_by_site(session)
    report = Report(
        strategy=study.strategy_name,
        label=sites.outcome.column,
        classes=list(sites.outcome.names),
        columns=sites.schema.for_prediction().design.columns,
        trips=link.all_trips,
        rows_disclosed=sum(one.rows_disclosed for one in link.traffic.values()),
        bytes_sent=sum(one.bytes_sent for one in link.traffic.values()),
        sites=[
            Participant(
                name=site,
                **size_of(site, session),
                class_counts=sites.members[site].class_counts,
                unlabelled_rows=None if masked else told_step(one.origin, "unlabelled_rows"),
                unlisted_rows=None if masked else told_step(one.origin, "unlisted_rows"),
                controls=controls_of(one, sites.schema.options) if study.positive and not study.describing else None,
                incomplete_rows=None if masked else told_step(one.origin, "incomplete_rows"),
                withheld=withheld[site],
                key_fingerprint=peers.get(site),
                **vars(traffic[site]),
            )
            for site, one in summaries.items()
        ],
        absent=absentees(session, traffic),
        settings=study.to_settings(),
        seconds=seconds,
        masked=masked,
        learnt=learnt_from(session.heard, masked),
        sent=kinds_sent(session.heard, masked),
        class_counts=session.pool.class_counts if session.pool else dict(zip(sites.outcome.names, totals, strict=True)),
        rows_flow=rows_flow_of(session, origins, outcomes.findings.estimates is not None)
        if session.pool or not masked
        else None,
        groups=sum(member.groups or 0 for member in sites.members.values()) or None,
        validation=outcomes.validation,
        tuning=outcomes.tuning,
        **{part.name: copy.copy(getattr(outcomes.findings, part.name)) for part in fields(Findings)},
    )
    if report.estimates and family_named(report.estimates.family).has_ratios:
        report.estimates = _with_units(report.estimates, sites.schema.design)
    report.notes[:0] = [
        *session.agreements[None].notes,
        *_row_notes(study, summaries, withheld, gaps_of(session), sites.design),
        *_notes_on_common_values(session),
    ]
    report.warnings[:0] = outcomes.warnings
    report.follow_up = follow_up_of(report, sites.schema.options, summaries, sites.totals.least if sites.totals else 1)
    if report.follow_up is not None:
        unlisted_rows = sum(origin.unlisted_rows for origin in origins)
        warn(report, follow_up_warnings(report.follow_up, sites.schema.options, summaries, unlisted_rows))
    if masked:
        few = _few_holders(session) if len(peers) > 2 else []
        if report.estimates and is_adjusted_for_site(report, report.estimates):
            report.learnt.about_each_site.append("its means, if the sites are few, from the adjustment for site")
        report.learnt.about_each_site.extend(f"the sums behind {name}, of its few holders" for name in few[:12])
        report.notes += _masking_notes(session, few, bool(report.validation and report.validation.left_out))
        warn(report, [_TWO_SITES] * (len(peers) == 2) + [_NOT_POOLED] * (session.pool is None))
    if outcomes.model is not None:
        _on_prediction(report, study, outcomes.model, outcomes.event)
    if validation := report.validation:
        worse = any(one.verdict and one.verdict.words == "worse" for one in validation.sites)
        takes_intercepts = not (
            report.settings.get("firth") or masked
        )  # a site that is too small to stand alone would refuse one
        if worse and takes_intercepts and report.settings.get("site-intercepts") is False:
            report.notes.append("A site with its own mix of classes often does better with ⟦site_intercepts=True⟧.")
        where = "these rows" if study.evaluating else "the held-back rows"
        warn(report, guessing_warnings(validation.scores, where, is_weighted(outcomes.model)))
    if report.validation and session.counted is not None and (study.evaluating or session.turns):
        keep_to_the_scored_rows(report, report.validation, study.evaluating)
    if outcomes.only_class is not None:
        _on_one_class(report, outcomes.model, report.classes[outcomes.only_class])
    return report


def _notes_on_common_values(session: Session) -> list[str]:
    """No site tells whether the rule changed any of its rows, so this goes by the sites' policies alone."""

    def has_own_rules(reply: Introduction) -> bool:
        if reply.offer is None:
            return reply.summary.origin.fewer_than > 1
        is_for_the_total = reply.offer.on_totals and not session.header.own_rules
        return reply.offer.least > 1 and not is_for_the_total

    averages_sgd = Coefficients in session.heard or WeightedCoefficients in session.heard
    if not (averages_sgd and any(map(has_own_rules, session.first.values()))):
        return []
    note = "Under its own rules, a site trains as if any value that few of its patients have were its commonest"
    if compound_terms(session.sites().design):
        note += ", and without the rows in any cell of an interaction or stretch of a spline that has few"
    return [f"{note} (min-group-rows)."]


def _with_units(estimates: Estimates, design: Design) -> Estimates:
    """Ten units have no meaning for a level, or for a column that varies as little as one of 0 and 1."""
    large = {feature.name for feature in design.features if feature.levels is None and feature.scale >= 1}
    units: dict[str, int] = defaultdict(lambda: 1)  # the same for every class, so that their tables compare
    for term in estimates.coefficients:
        if large & {term.term, *term.term.split(":")}:
            units[term.term] = max(units[term.term], ratios.units_to_show(term.figures))
    terms = [term._replace(units=units[term.term]) for term in estimates.coefficients]
    return estimates._replace(coefficients=terms)


def _on_one_class(report: Report, model: Model | None, name: str) -> None:
    """A risk of a rare event may never reach one half, and be a sound risk all the same."""
    told = f"The model predicts {quoted(name)} for all, or nearly all, of the sites' own rows"
    counts = [count or 0 for count in report.class_counts.values()]
    is_commonest = (report.class_counts[name] or 0) >= RARE * sum(counts)
    if report.threshold is not None:
        warn(report, [f"{told}. Is the ⟦threshold⟧ as you meant it?"])
    elif report.estimates or (is_commonest and model is not None and model._predictor.gives_probabilities):
        report.notes.append(Routine(f"{told}, as the likeliest class. Judge it by its probabilities."))
    else:
        told += ", so it is no better than always guessing that class."
        warn(report, [f"{told} With ⟦cv=5⟧, the AUC tells whether its scores rank the rows."])


def warn(report: Report, warnings: Iterable[str]) -> None:
    for warning in warnings:
        log_reported(warning)
        report.warnings.append(warning)


def is_weighted(model: Model | None) -> bool:
    return model is not None and bool(
        model._schema.options.class_weight or getattr(model._predictor, "threshold", None) is not None
    )


def event_of(findings: Findings, classes: Sequence[str]) -> int:
    """Of two classes, the one that the odds are of."""
    return int(len(classes) != 2 or findings.estimates is None or findings.estimates.reference_class != classes[1])


def _on_prediction(report: Report, study: Study, model: Model, event: int) -> None:
    predictor, scored = model._predictor, bool(report.validation or study.test)
    report.threshold = getattr(predictor, "threshold", None)
    if len(report.classes) == 2 and model._schema.outcome.kind == "classes":
        report.event = report.classes[event]
        counts = [report.class_counts[name] or 0 for name in report.classes]
        asked = study.evaluating or study.cv == "sites" or study.threshold is not None
        is_settled = study.positive or study.event or event == 0
        # A table of odds ratios has its own note on this.
        if asked and not is_settled and not report.estimates and counts[event] > 2 * counts[1 - event] > 0:
            report.notes.append(_on_commoner_event(report, study))
    natural = predictor.plain.gives_probabilities
    notes = {
        "⟦probability=True⟧ had no effect: a logistic model has probabilities already.": study.probability
        and natural
        and not study.class_weight,
        "With balanced weights, the probabilities are those of equally common classes, and too high for a rare one. "
        "⟦probability=True⟧ would recalibrate them.": natural and study.class_weight and not study.probability,
        "⟦metric⟧ had no effect: no setting has a list to choose from.": study.metric and not study.tunes,
        "The scores count each row once, whatever its ⟦weights⟧.": scored and model._schema.options.weights,
        "A site that was left out took the median of the others' baselines.": study.cv == "sites"
        and baselines_of(predictor),
    }
    report.notes += [note for note, applies in notes.items() if applies]
    if tuning := report.tuning:
        failed = [words.settings_of(one.settings) for one in tuning.candidates if one.score is None]
        warn(report, [f"No fit or no score came of {'; '.join(failed[:6])}."] * bool(failed))


def _on_commoner_event(report: Report, study: Study) -> str:
    other = report.classes[0]
    if not study.evaluating:
        remedy = f"use ⟦positive={printable(other)}⟧"
    elif report.threshold is None:
        remedy = f"use ⟦event={printable(other)}⟧"
    else:  # the threshold belongs to the model's own event
        remedy = f"fit the model again with ⟦positive={printable(other)}⟧"
    return (
        f"The event is {quoted(report.event or '')}, because it sorts last, though it is the commoner class. If "
        f"{quoted(other)} marks the cases, {remedy}."
    )


def _few_holders(session: Session) -> list[str]:
    """A site that has told only its rough size is taken to have rows in every part, unless it is small."""
    holders = np.zeros(session.header.split.part_count, int)
    for reply in session.first.values():
        census = reply.offer.census if reply.offer else None
        holders += np.array(census.rows if census else reply.summary.rows) > 0
    parts = [f"held-back part {fold + 1}" for fold in session.header.split.folds if holders[fold] < FEW_HOLDERS]
    return [*map(quoted, session.pool.few_hold if session.pool else ()), *parts]


def _masking_notes(session: Session, few: list[str], lacks_sites: bool) -> list[str]:
    left_out = session.pool.left_out.left_out() if session.pool and not lacks_sites else []
    notes: list[str] = [Routine(f"All sites together {told}") for told in left_out]
    if plain := [site for site, one in session.first.items() if isinstance(one, Description)]:
        notes.append(
            f"The study was masked because a site requires it, after {sites_named(plain)} had sent means and counts "
            "in the clear. ⟦masked=True⟧ would mask those too."
        )
    if few:
        notes.append(
            f"Fewer than 3 sites add anything to the sums for {', '.join(few[:12])}, so those totals are of one or "
            "two sites alone."
        )
    return notes


def left_out_notes(origins: Mapping[str, Origin], kind: str = "Site") -> list[str]:
    return [f"{kind} {quoted(name)}: {told}" for name, origin in origins.items() for told in origin.left_out()]


def _row_notes(
    study: Study, summaries: Mapping[str, Summary], withheld: Mapping[str, list[str]], gaps: Count, design: Design
) -> list[str]:
    # A summary has one line on all rows that were left out, and one on all that was withheld. A lone site is named.
    left_out = left_out_notes({site: summary.origin for site, summary in summaries.items()})
    notes: list[str] = left_out if len(left_out) == 1 else [Routine(note) for note in left_out]
    for site, what in withheld.items():
        if what:
            notes.append(Routine(f"Site {quoted(site)}: its policy withheld {', '.join(what[:8])} (too few rows)."))
    if study.describing:
        return notes
    mean = "the model's training mean" if study.evaluating else "the mean over all sites"
    if study.column_options().complete_cases:
        notes.append(Routine("Complete cases only: rows with a missing value were left out, and nothing was imputed."))
        return notes
    taken = f"a number takes {mean}, and a category the level '(missing)'"
    if any(feature.stand_in is not None and not feature.missing_level for feature in design.features):
        taken += " or, if few patients lack it, one of its own levels"
    if gaps.told:
        amount = (
            counted(gaps.told, "missing value") if gaps.is_exact else f"at least {counted(gaps.told, 'missing value')}"
        )
        notes.append(f"Imputed {amount}: {taken}. ⟦complete_cases=True⟧ would leave out those rows.")
    elif not gaps.is_exact:
        notes.append(Routine(f"No column lacks more than a few values. In the place of any gap, {taken}."))
    return notes
