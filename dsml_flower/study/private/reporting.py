"""A private study's report. It is made of the settings and the noisy totals, and of nothing else."""

import math
from collections.abc import Iterable

from dsml_flower.protocol.masking import key_fingerprint
from dsml_flower.protocol.messages import Reply, kinds_sent, learnt_from
from dsml_flower.protocol.private_sites import ConnectedSites
from dsml_flower.report.contents import Findings, Report
from dsml_flower.report.guarantee import Guarantee
from dsml_flower.report.participation import Participant
from dsml_flower.report.privacy import WEAK_EPSILON, Privacy
from dsml_flower.study.analysis import Analysis, Outcomes
from dsml_flower.study.link import Link
from dsml_flower.study.model_notes import add_event_and_threshold
from dsml_flower.study.reporting import warn
from dsml_flower.support.errors import InputError
from dsml_flower.support.notices import Notice, as_notices

PATIENTS = "patients"  # the figure by which an analysis gives its noisy number of patients
_REPEATED = (
    "Every site had this study stored, and sent the same noisy sums again, so nothing more was spent. Another ⟦seed⟧ "
    "would make it a new study, with new noise, at its full cost."
)


def private_report(
    analysis: Analysis,
    link: Link,
    sites: ConnectedSites,
    outcomes: Outcomes,
    heard: Iterable[type[Reply]],
    is_repeat: bool,
) -> Report:
    findings = outcomes.findings
    schema = sites.schema
    privacy = Privacy(
        epsilon=sites.epsilon,
        delta=sites.delta,
        rho=sites.rho,
        n_sites=sites.n_sites,
        noisy_patients=_noisy_patients(findings, analysis),
        is_repeat=is_repeat,
    )
    report = Report(
        strategy=analysis.study.strategy_name,
        label=schema.outcome.column,
        classes=list(schema.outcome.names),
        columns=schema.for_prediction().design.columns,
        levels={feature.name: list(feature.levels) for feature in schema.design.features if feature.levels},
        trips=link.all_trips,
        rows_disclosed=0,
        bytes_sent=sum(node.bytes_sent for node in link.traffic.values()),
        sites=_participants(link, sites),
        absent=[],
        settings=analysis.study.to_settings(),
        seconds=0.0,  # The time grows with the number of rows.
        masked=sites.masked,
        learnt=learnt_from(heard, sites.masked),
        sent=kinds_sent(heard, sites.masked),
        class_counts=dict.fromkeys(schema.outcome.names),
        complete_cases=schema.options.complete_cases,
        privacy=privacy,
        sections=[*findings.sections, Guarantee()],
        figures={name: value for name, value in findings.figures.items() if name != PATIENTS},
        notes=as_notices(findings.notes),
        warnings=as_notices(findings.warnings),
        reference_class=findings.reference_class,
    )
    if outcomes.model is not None:
        add_event_and_threshold(report, outcomes.model, outcomes.event)
    if is_repeat:
        report.notes.insert(0, Notice.general(_REPEATED))
    warn(report, _warnings_on_the_guarantee(privacy))
    return report


def _noisy_patients(findings: Findings, analysis: Analysis) -> int:
    """Return the analysis's noisy number of patients. The noise can take a small one below 0."""
    patients = findings.figures.get(PATIENTS)
    if patients is None or not math.isfinite(patients):
        raise InputError(
            f"{analysis.study.strategy_name}.train_privately must give its noisy number of patients, as in "
            f'Fit(predictor, figures={{"{PATIENTS}": n}}).'
        )
    return max(round(float(patients)), 0)


def _participants(link: Link, sites: ConnectedSites) -> list[Participant]:
    nodes = link.roster.nodes
    return [
        Participant(
            name=peer.name,
            rows=None,
            class_counts=dict.fromkeys(sites.schema.outcome.names),
            unlabelled_rows=None,
            unlisted_rows=None,
            controls=None,
            groups=None,
            incomplete_rows=None,
            withheld=[],
            key_fingerprint=key_fingerprint(peer.key) if sites.masked else None,
            **vars(link.traffic[nodes[peer.name]]),
        )
        for peer in sites.header.peers
    ]


def _warnings_on_the_guarantee(privacy: Privacy) -> list[Notice]:
    warnings = []
    if privacy.epsilon > WEAK_EPSILON:
        warnings.append(
            f"An ⟦epsilon⟧ of {privacy.epsilon:g} promises a patient next to nothing. It is usually 0.1 to 3."
        )
    if privacy.delta * privacy.noisy_patients >= 1:
        warnings.append(
            f"A ⟦delta⟧ of {privacy.delta:g} is not small beside 1 in {privacy.about_patients}, so the stated "
            "guarantee would allow some patient to be exposed. Use a smaller one."
        )
    return list(map(Notice.general, warnings))
