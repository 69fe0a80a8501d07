"""What `check` finds: how each file is read, where the files disagree, and what a site's policy would allow."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from dsml_flower.disclosure.consent import ALLOWED_COLUMNS, NO_WHOLE_ROWS, RowsInReply
from dsml_flower.disclosure.fellows import NO_SITE_BY_DIFFERENCE
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.rare_values import NO_RARE_VALUES, RareValues, columns_with_rare_values
from dsml_flower.disclosure.rule import Refusal
from dsml_flower.disclosure.sizes import ENOUGH_PATIENTS, NARROW_HESSIAN, Hessian, Sizes
from dsml_flower.disclosure.summaries import withheld_summary
from dsml_flower.federation.masking import SiteKey, key_fingerprint
from dsml_flower.federation.messages import kinds_needed, learnt_from
from dsml_flower.methods.catalogue import STRATEGIES, variants
from dsml_flower.report import follow_up_words
from dsml_flower.simulation.local_sites import TEST, class_totals, options_for_reading, place_of, split_sites
from dsml_flower.simulation.owner_warnings import owner_warnings
from dsml_flower.site import keys
from dsml_flower.site.site_file import read_site_file
from dsml_flower.study.defaults import replacement_for
from dsml_flower.study.follow_up import follow_up_in
from dsml_flower.study.jobs import replies_of
from dsml_flower.study.settings import Study, names_in
from dsml_flower.study.study_file import named_file
from dsml_flower.system.files import require_writable
from dsml_flower.tables.agreement import agree
from dsml_flower.tables.findings import site_warnings
from dsml_flower.tables.measurements import LabelInDoubt, refuse_doubtful_label
from dsml_flower.tables.names import column_key
from dsml_flower.tables.options import ColumnOptions, FileFormat, Guard
from dsml_flower.tables.reading import inspect_table
from dsml_flower.tables.specification import specified
from dsml_flower.tables.splitting import Split
from dsml_flower.tables.summary import ColumnSummary, Summary, names_only, summarise
from dsml_flower.tables.table import Table
from dsml_flower.trainers.devices import require_device
from dsml_flower.wording.errors import InputError
from dsml_flower.wording.settings import spelled
from dsml_flower.wording.text import listed, quoted

_THIS_STUDY = "this study"


@dataclass(frozen=True)
class _Source:
    name: str
    path: Path
    options: ColumnOptions
    file_format: FileFormat
    policy: Policy | None = None
    guard: Guard | None = None
    out: Path | None = None


def inspect(study: Study, *, with_study: bool) -> dict[str, Any]:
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
            )
        except InputError as problem:
            if replacement := replacement_for(study, problem):  # as `fit` does
                other, notice = replacement
                found = inspect(other, with_study=with_study)
                found["notes"].insert(0, notice)
                return found
            found["problems"].append(problem.at(place).text)
            continue
        found["problems"] += [problem.at(place).text for problem in problems]
        own = {name for name in table.columns if any(quoted(name) in problem.public for problem in problems)}
        tables[source.name], troubled = table, troubled | set(map(column_key, own))
        summary = summarise(table, source.options)
        found["files"].append(_described(source, summary, own))
        if not problems and (follow_up := follow_up_in(table, source.options)) is not None:
            found["notes"].append(f"Site {quoted(source.name)}: {follow_up_words.summary(follow_up)}")
        if source.policy is not None:
            permissions = _permissions(source.policy, table, summary, study, with_study)
            found["files"][-1] |= permissions | {"masking": _masking(source.policy, source.out or Path())}
            if refusal := dict(permissions["allows"]).get(_THIS_STUDY):
                found["problems"].append(f"{place}: {refusal[1]}")
    given = tables
    if study.site_column is not None and len(tables) == 1 and study.label and not found["problems"]:
        tables = split_sites(tables, study)
    # One operator's file is not the whole study: other sites may hold the class, column or value that it lacks.
    partial = len(study.files) == 1 and study.site_column is None and study.sites is None
    deployed = any(source.guard for source in sources) or (with_study and partial)
    if not (deployed or found["problems"]):
        study.check_recode_sites([*given, *tables, TEST])
    if tables:
        _compare(given, tables, troubled, study, found, partial, deployed)
    if (with_study or study.masked) and found["files"]:
        masked = study.masked or any(one.policy and one.policy.min_sites_in_total > 1 for one in sources)
        replies = replies_of(study.make_strategy(), study, masked)
        found["learnt"] = learnt_from(replies, masked)
    formats = [f"⟦{name}" for name in names_in("format")]
    if any(source.guard for source in sources) and any(one in " ".join(found["problems"]) for one in formats):
        found["notes"].append('In a site.toml, a setting such as ⟦encoding=E⟧ is a key under [data]: encoding = "E".')
    return found


def _sources(study: Study, problems: list[str]) -> list[_Source]:
    sources: dict[str, _Source] = {}
    for name, path in map(named_file, study.files):
        source = _Source(name, path, options_for_reading(study), study.file_format(name))
        if path.suffix == ".toml":
            try:
                site = read_site_file(path)
                data = site.table_named(study.table)
                options, guard = data.options_for(study.column_options()), Guard(data.named_columns())
                source = _Source(
                    site.name, Path(data.file), options, data.file_format(), site.policy, guard, Path(site.out)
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


def _described(source: _Source, summary: Summary, troubled: set[str]) -> dict[str, Any]:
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
        "groups": summary.groups,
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
        {site: [f for f in table.findings if f.kind == "idle"] for site, table in given.items()}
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
    told = [f"Sums leave only masked among {policy.min_sites_in_total} sites or more."] * (
        policy.min_sites_in_total > 1
    )
    told += ["The rules on small numbers are for their total, which a rehearsal with fit checks."] * policy.on_totals
    if os.access(out / keys.FILE_NAME, os.R_OK):  # made here, it could belong to the wrong account
        told.append(f"The fingerprint of its key is {key_fingerprint(SiteKey(keys.secret_in(out)).public)}.")
    return " ".join(told)


def _permissions(policy: Policy, table: Table, summary: Summary, study: Study, with_study: bool) -> dict[str, Any]:
    """By the checks that the gate makes. The Hessian's width is this site's own, and other sites' classes add to it."""
    classes = len(summary.labels if summary.outcomes is None else summary.outcomes)
    width = sum(len(c.levels) + (c.present < table.rows) if c.levels else c.kind == "number" for c in summary.columns)
    split = study.split() if study.label else Split()
    sizes, parts = Sizes.of(table, split), split.parts(table)
    training = [table, *(table.take(np.flatnonzero(parts != fold)) for fold in split.folds if sizes.held_back)]
    telling = list(
        dict.fromkeys(name for one in training for name in columns_with_rare_values(one, policy.min_group_rows))
    )

    def refusal(one: Study) -> tuple[str, str] | None:
        kinds = kinds_needed(one.make_strategy().replies())
        try:
            ALLOWED_COLUMNS.require(table.columns_read()[: None if study.label or table.origin.read else -1], policy)
            NO_SITE_BY_DIFFERENCE.require(one.split(), policy)
            if not policy.on_totals or {"results", "rows"} & set(kinds):
                ENOUGH_PATIENTS.require(sizes, policy)
            NO_WHOLE_ROWS.require(RowsInReply(declared="rows" in kinds), policy)
            if "hessians" in kinds and not policy.on_totals:
                NARROW_HESSIAN.require(Hessian(max(classes - 1, 1) * (width + 1), sizes), policy)
                NO_RARE_VALUES.require(RareValues(telling, table.groups is not None), policy)
        except Refusal as refused:
            return refused.rule, str(refused)
        return None

    told = withheld_summary(summary, policy.min_group_rows)
    studies = {title: Study(strategy=name, **own) for name in STRATEGIES for title, own in variants(name)}
    allows = [(title, refusal(one)) for title, one in (({_THIS_STUDY: study} if with_study else {}) | studies).items()]
    return {
        "allows": allows,
        "telling": [] if policy.on_totals else telling,
        "withheld": list((names_only(told, True) if policy.on_totals else told).withheld),
    }
