"""What `check` finds: how each file is read, where the files disagree, and what a site's policy would allow."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dsml_flower.analyses.catalogue import analysis_of
from dsml_flower.analyses.fit.defaults import replacement_for
from dsml_flower.disclosure.cohorts import NearEarlierStudy
from dsml_flower.disclosure.file_faults import FAULTS_OF_THE_FILE
from dsml_flower.disclosure.patients import PATIENT_IS_KNOWN, Repeats
from dsml_flower.disclosure.policy import Policy
from dsml_flower.engines.local.local_sites import (
    TEST,
    class_totals,
    options_for_reading,
    place_of,
    rehearsed_patients,
    simulated_sites,
    split_sites,
)
from dsml_flower.engines.local.owner_warnings import owner_warnings
from dsml_flower.engines.local.permissions import Rehearsal
from dsml_flower.engines.local.simulate import policy_of
from dsml_flower.protocol.masking import SiteKey, key_fingerprint
from dsml_flower.protocol.messages import kinds_sent, learnt_from
from dsml_flower.report import follow_up_words
from dsml_flower.site import keys
from dsml_flower.site.site import Site
from dsml_flower.site.site_file import heading_of, read_site_file, site_from
from dsml_flower.study.follow_up import follow_up_in
from dsml_flower.study.setting_list import names_in
from dsml_flower.study.settings import Study
from dsml_flower.study.study_file import named_file
from dsml_flower.support.errors import InputError
from dsml_flower.support.files import require_writable
from dsml_flower.support.setting_names import spelled
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.agreement.columns import agree
from dsml_flower.tables.agreement.summary import ColumnSummary, Summary, summarise
from dsml_flower.tables.checks.findings import FOR_THE_OPERATOR, site_warnings
from dsml_flower.tables.formula.specification import specified
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions, FileFormat, Guard
from dsml_flower.tables.patients.settings import PatientSettings
from dsml_flower.tables.reading import inspect_table
from dsml_flower.tables.rows.chosen_rows import ForASite
from dsml_flower.tables.table import Table
from dsml_flower.tables.typing.measurements import LabelInDoubt, refuse_doubtful_label
from dsml_flower.trainers.devices import require_device


@dataclass(frozen=True)
class _Source:
    name: str
    path: Path
    options: ColumnOptions
    file_format: FileFormat
    policy: Policy | None = None
    guard: Guard | None = None
    out: Path | None = None
    site_file: Path | None = None
    patients: PatientSettings | None = None


def inspect(study: Study, *, with_study: bool, each_strategy: bool = True) -> dict[str, Any]:
    """Without a study, a refusal of the default strategy is no problem: the list of strategies shows it."""
    found: dict[str, Any] = {"files": [], "problems": [], "notes": [], "warnings": []}
    tables: dict[str, Table] = {}
    troubled: set[str] = set()  # columns that could not be typed, so that they are not reported twice
    for source in (sources := _sources(study, found["problems"])):
        place = place_of(source.name, source.path)
        try:
            table, problems = inspect_table(
                source.path,
                replace(source.options, site=source.name),
                source.file_format,
                labelled=bool(study.label),
                guard=source.guard,
                patient_settings=source.patients,
                for_a_site=_reading_at_a_site(source, study),
            )
        except InputError as problem:
            if replacement := replacement_for(study, problem):  # as `fit` does
                other, notice = replacement
                found = inspect(other, with_study=with_study, each_strategy=each_strategy)
                found["notes"].insert(0, notice)
                return found
            found["problems"].append(problem.at(place).text)
            continue
        found["problems"] += [problem.at(place).text for problem in problems]
        own = {name for name in table.columns if any(quoted(name) in problem.public for problem in problems)}
        tables[source.name], troubled = table, troubled | set(map(column_key, own))
        summary = summarise(table, source.options)
        found["files"].append(_described(source, table, summary, own))
        if not problems and (follow_up := follow_up_in(table, source.options)) is not None:
            found["notes"].append(f"Site {quoted(source.name)}: {follow_up_words.summary(follow_up)}")
        if source.policy is not None:
            found["files"][-1]["masking"] = _masking(source.policy, source.out or Path())
            unknown_patient = PATIENT_IS_KNOWN.judge(Repeats.of(table, for_owner=True), source.policy)
            if unknown_patient is not None:  # the gate's own refusal does not name the column
                found["warnings"].append(f"{place} will answer nothing: {unknown_patient.why}")
                found["answers_nothing"] = True
                found["files"][-1]["may_name_the_patient"] = table.repeating_identifier
    given = tables
    is_whole = bool(study.label or study.describing) and not found["problems"]
    if len(tables) == 1 and is_whole:
        tables = split_sites(tables, study, with_emptied=bool(study.policy or sources[0].policy))
    # One operator's file is not the whole study: other sites may hold the class, column or value that it lacks.
    partial = len(study.files) == 1 and study.site_column is None and study.sites is None
    deployed = any(source.guard for source in sources) or (with_study and partial)
    if not (deployed or found["problems"]):
        study.check_recode_sites([*given, *tables, TEST])
    with_rows = {site: table for site, table in tables.items() if table.rows}
    if with_rows:
        _compare(
            given, tables if len(with_rows) == len(tables) else with_rows, troubled, study, found, partial, deployed
        )
    policies = [source.policy for source in sources if source.policy is not None]
    if study.policy:
        policies.append(policy_of(study))
    if policies and is_whole and not found["problems"]:
        sites = _sites(sources, tables, study, is_split=tables is not given)
        rehearsal = Rehearsal(sites, tables, others_are_absent=partial)
        _apply_the_rules(rehearsal, study, found, with_study, each_strategy)
    elif policies and not (study.label or study.describing):
        found["notes"].append("With a ⟦label⟧ or a ⟦formula⟧, this also says what the policy allows.")
    if (with_study or study.masked) and found["files"]:
        masked = study.masked or any(policy.min_sites_in_total > 1 for policy in policies)
        replies = analysis_of(study).replies(masked)
        found["learnt"] = learnt_from(replies, masked)
        found["kinds"] = kinds_sent(replies, masked)
    formats = [f"⟦{name}" for name in names_in("format")]
    if any(source.guard for source in sources) and any(one in " ".join(found["problems"]) for one in formats):
        heading = heading_of(study.table)
        found["notes"].append(
            f'In a site.toml, a setting such as ⟦encoding=E⟧ is a key under {heading}: encoding = "E".'
        )
    return found


def _reading_at_a_site(source: _Source, study: Study) -> ForASite | None:
    """Without a study or a policy, the file's owner is told of every fault at once."""
    if not (study.label or study.describing) or not (source.policy or study.policy):
        return None
    return FAULTS_OF_THE_FILE.reading(source.policy or policy_of(study))


def _sources(study: Study, problems: list[str]) -> list[_Source]:
    sources: dict[str, _Source] = {}
    for name, path in map(named_file, study.files):
        patients = replace(rehearsed_patients(study, policy_of(study), name), read_only=True)
        source = _Source(name, path, options_for_reading(study), study.file_format(name), patients=patients)
        if path.suffix == ".toml":
            try:
                site = read_site_file(path)
                data = site.table_named(study.table)
                source = _Source(
                    name=site.name,
                    path=Path(data.file),
                    options=data.options_for(options_for_reading(study)),
                    file_format=data.file_format(),
                    policy=site.policy,
                    guard=Guard(data.named_columns(), dropped=data.drop),
                    out=Path(site.out),
                    site_file=path,
                    patients=site.patient_settings(study.table, read_only=True),
                )
                if isinstance(expected := study.expected(), tuple) and site.name not in expected:
                    problems.append(f"{path}: the study expects {listed(expected, 30)}, not {quoted(site.name)}.")
                require_writable(Path(site.out))
                require_device(site.device)
            except InputError as problem:
                problems.append(str(problem))
                if source.policy is None:
                    continue
        if sources.setdefault(source.name, source) is not source:
            problems.append(f"Two sites have the name {quoted(source.name)}. Give each its own, as in NAME=FILE.")
    if all(source.policy is None for source in sources.values()):
        study.check_format_sites([*sources, TEST])
    return list(sources.values())


def _described(source: _Source, table: Table, summary: Summary, troubled: set[str]) -> dict[str, Any]:
    def about(column: ColumnSummary) -> dict[str, Any]:
        spread = (column.squares / max(column.present - 1, 1)) ** 0.5
        figures = {"missing": summary.rows - column.present, "mean": column.mean, "spread": spread}
        kind = "refused" if column.name in troubled else column.kind
        return {"name": column.name, "kind": kind, "levels": list(column.levels or ()), **figures}

    origin = summary.origin
    return {
        "name": source.name,
        "path": str(source.path),
        "form": origin.form,
        "rows": summary.rows,
        "left_out": list(map(spelled, origin.left_out())),
        "label": origin.label,
        "classes": summary.labels if summary.outcomes is None else summary.outcomes,
        "groups": None if table.patient_numbers is None else table.patients(),
        "patients": table.patients(),
        "identities": table.identities,
        "unmatched": any(finding.kind == "unmatched" for finding in table.findings),
        "columns": [about(column) for column in summary.columns],
    }


def _compare(
    given: dict[str, Table],
    tables: dict[str, Table],
    troubled: set[str],
    study: Study,
    found: dict[str, Any],
    partial: bool,
    deployed: bool,
) -> None:
    options, summaries = study.column_options(), {}
    for site, table in tables.items():
        columns = {name: column for name, column in table.columns.items() if column_key(name) not in troubled}
        summaries[site] = summarise(replace(table, columns=columns), options)
    agreement = agree(summaries, options)
    found["notes"] += agreement.notes
    doubts = owner_warnings(given, tables, options)
    elsewhere = agreement.unmatched if deployed and partial else []
    found["notes"] += [f"At this site, {told}" for told in elsewhere]
    warnings = [told for told in doubts.before(agreement.warnings) if told not in elsewhere]
    found["warnings"] += [*doubts.for_owner(warnings), *agreement.advice]
    found["warnings"] += site_warnings(
        {site: [f for f in table.findings if f.kind in FOR_THE_OPERATOR] for site, table in given.items()}
    )
    for problem in agreement.problems:
        if partial and problem in agreement.too_few_classes:
            found["notes"].append(f"If this were the only site: {problem}")
        elif any(summary.columns for summary in summaries.values()):
            found["problems"].append(problem)
    if agreement.schema and study.label and not study.as_repeated_classes():
        try:
            refuse_doubtful_label(agreement.schema.outcome.column, class_totals(agreement), options)
        except LabelInDoubt as doubt:
            if partial:
                found["notes"].append(f"If this were the only site: {doubt.text}")
            else:
                found["problems"].append(doubt.text)
    if agreement.schema and not troubled:
        try:
            specified(agreement.schema)
        except InputError as problem:
            found["problems"].append(problem.text)
    if not study.label and not study.describing:
        found["notes"].append("No ⟦label⟧ was given, so the classes were not checked.")


def _masking(policy: Policy, out: Path) -> str:
    sentences = []
    if policy.min_sites_in_total > 1:
        sentences.append(f"Sums leave only masked among {policy.min_sites_in_total} sites or more.")
    if policy.on_totals:
        sentences.append("The rules on small numbers are for their total.")
    if secret := _secret_in(out):
        sentences.append(f"The fingerprint of its key is {key_fingerprint(SiteKey(secret).public)}.")
    return " ".join(sentences)


def _secret_in(out: Path) -> bytes | None:
    """A key that was made here could belong to the wrong account."""
    return keys.secret_in(out) if os.access(out / keys.FILE_NAME, os.R_OK) else None


def _sites(sources: list[_Source], tables: dict[str, Table], study: Study, is_split: bool) -> list[Site]:
    """As `fit` would simulate them. One that has a site.toml is the site that would serve, with the table as read."""
    if is_split:
        return simulated_sites(tables, sources[0].policy or policy_of(study), study.audit)
    by_name = {site.name: site for site in simulated_sites(tables, policy_of(study), study.audit)}
    for source in sources:
        if source.site_file is not None:
            real = site_from(source.site_file, in_consortium=False)
            secret = _secret_in(source.out or Path())
            by_name[source.name] = replace(real, load=by_name[source.name].load, secret=secret)
    return list(by_name.values())


def _apply_the_rules(
    rehearsal: Rehearsal, study: Study, found: dict[str, Any], with_study: bool, each_strategy: bool
) -> None:
    if with_study:
        found["verdict"] = verdict = rehearsal.verdict(study)
        if verdict.answer == "no":
            found["problems"].append(verdict.why)
        found["near"] = rehearsal.runs_near(study, verdict)
        if isinstance(verdict.refusal, NearEarlierStudy):
            found["verdict_if_accepted"] = rehearsal.without_memories().verdict(study)
    if each_strategy:
        found["strategies"] = rehearsal.verdicts_by_strategy(study)
