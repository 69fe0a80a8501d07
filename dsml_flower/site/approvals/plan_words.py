"""A plan's request, in words that a data protection officer can judge in a minute.

What the analyses share is said once, and each then has a line or two. `assessments` are by the analysis's name.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dsml_flower.site.approvals.approval import Approval
from dsml_flower.site.approvals.request_details import in_full
from dsml_flower.site.approvals.request_phrases import (
    AFTER_A_NEAR_STUDY,
    OUTCOME_SETTINGS,
    own_results_in_words,
    quoted_in_full,
    settings_in_words,
    until_when,
)
from dsml_flower.site.approvals.request_words import (
    NOTES_BY_WEIGHT,
    Assessment,
    learnt_alone,
    nearness_in_words,
    objections,
    purpose_in_words,
    sites_in_words,
    title_of,
    what_to_note,
)
from dsml_flower.site.approvals.scope import Scope, is_set
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import counted, listed, quoted, sites_named
from dsml_flower.tables.formula.source import parse_condition
from dsml_flower.tables.names import column_key

Assessments = Mapping[str, Assessment]
_MAX_COLUMNS = 40
# An ordinary approval leaves these free. A plan's does not, so each analysis's line has them.
_FURTHER_SETTINGS = {
    "against": "tested against {}",
    "effect": "the effect of {}",
    "cv": "cross-validated (cv = {})",
    "holdout": "a share of {} held back",
}
_HOW_IT_IMPUTES = "Missing values are imputed at this site, from models of all sites. No imputed value leaves."


def plan_in_brief(plan: Approval, assessments: Assessments, others: Sequence[Approval]) -> dict[str, str]:
    """Return the summary that an operator decides on, by heading. `others` are the site's other requests."""
    analyses = plan.studies()
    shared = _shared_settings(analyses)
    tables = dict.fromkeys(analysis.scope.table or "data" for analysis in analyses)
    reasons = {analysis.name: list(objections(analysis, assessments[analysis.name])) for analysis in analyses}
    words = {
        "Your patients": _patients([assessments[analysis.name] for analysis in analyses]),
        "Earlier studies": _nearness(analyses, assessments),
        "Your site alone": _learnt_alone(analyses, assessments),
        "Reasons for a no": _by_name(reasons) or "None. On your patients, your rules allow every analysis.",
        "Purpose": purpose_in_words(plan),
        "Cohort": _sentence(list(settings_in_words(shared))) or "No setting chooses the rows of every analysis.",
        "Columns": f"{listed(columns_of(plan), _MAX_COLUMNS) or 'none'}, of the table {listed(tables)}",
        "Sites": sites_in_words(plan, others),
    }
    if any("impute" in analysis.scope.rows for analysis in analyses) and "impute" not in shared:
        words["Imputation"] = _HOW_IT_IMPUTES
    lines = [f"- {_line_of(analysis, plan, shared, assessments[analysis.name])}" for analysis in analyses]
    earlier = _approved_before(plan)
    if earlier:
        words |= {"Approved before": earlier, "New analyses": "\n".join(lines)}
    else:
        words["Analyses"] = "\n".join(lines)
    return words | {"A yes covers": _what_a_yes_covers(plan)}


def plan_in_full(plan: Approval, others: Sequence[Approval]) -> dict[str, str]:
    """Return all that a plan's request holds: what the analyses share, all that leaves, and then the rest of each."""
    by_name = {analysis.name: in_full(replace(analysis, learnt=plan.learnt), others) for analysis in plan.studies()}
    first = next(iter(by_name.values()))
    words = {title: text for title, text in first.items() if all(own.get(title) == text for own in by_name.values())}
    shared_titles = set(words)
    for name, own in by_name.items():
        rest = [f"\n{title}: {text}" for title, text in own.items() if title not in shared_titles]
        if rest:
            words[f"Analysis {quoted_in_full([name])}"] = "".join(rest[1:])  # The first only names it.
    return words


def title_of_plan(plan: Approval) -> str:
    return f"A plan: {listed(analysis.name for analysis in plan.studies())}"


def what_to_note_in_plan(plan: Approval, assessments: Assessments) -> str:
    """Return the weightiest point of any analysis, for a list of requests."""
    notes = [what_to_note(analysis, assessments[analysis.name]) for analysis in plan.studies()]
    return min(notes, key=NOTES_BY_WEIGHT.index)


def columns_of(plan: Approval) -> list[str]:
    """Return every column that some analysis reads. It is for the reader: no approval covers their union."""
    return list({column_key(name): name for analysis in plan.studies() for name in analysis.scope.columns}.values())


def _shared_settings(analyses: Sequence[Approval]) -> dict[str, Any]:
    """Return the settings that all have, with any condition that each has or narrows, and the columns all require."""
    first, *others = (analysis.scope.rows for analysis in analyses)
    shared = {name: value for name, value in first.items() if all(rows.get(name) == value for rows in others)}
    required = [name for name in first.get("required", ()) if all(name in rows.get("required", ()) for rows in others)]
    if required:
        shared["required"] = required
    conditions = [str(rows.get("where", "")) for rows in (first, *others)]
    widest = min(conditions, key=len)
    if widest and all(condition == widest or _narrowing(condition, widest) for condition in conditions):
        return {"where": widest} | shared
    return shared


def _narrowing(condition: str, wider: str) -> str | None:
    """Return what a condition adds to a wider one, if it is just the two together."""
    opening = f"({wider}) and ("
    if not (condition.startswith(opening) and condition.endswith(")")):
        return None
    added = condition[len(opening) : -1]
    try:
        parse_condition(added)  # It fails for `a) or (b`, which would add rows.
    except InputError:
        return None
    return added


def _sentence(phrases: Sequence[str]) -> str:
    text = "; ".join(phrases)
    return f"{text[0].upper()}{text[1:]}." if text else ""


def _by_name(sentences: Mapping[str, Sequence[str]]) -> str:
    """Give each sentence once, opened by the analyses of which it is true, unless that is all of several."""
    names_by_sentence: dict[str, list[str]] = {}
    for name, own in sentences.items():
        for sentence in own:
            names_by_sentence.setdefault(sentence, []).append(name)
    lines = []
    for sentence, names in names_by_sentence.items():
        is_of_all = len(names) == len(sentences) > 1
        lines.append(f"{'Each analysis' if is_of_all else listed(names, len(names))}: {sentence}")
    return "\n".join(lines)


def _patients(assessments: Sequence[Assessment]) -> str:
    counts = {assessment.patients for assessment in assessments if assessment.patients is not None}
    if not counts:
        return "Not known, since your table cannot be read for this plan."
    if len(counts) == 1:
        return f"It uses {counted(max(counts), 'patient')} of yours."
    return f"Its analyses use {min(counts):,} to {counted(max(counts), 'patient')} of yours."


def _nearness(analyses: Sequence[Approval], assessments: Assessments) -> str:
    """Say which analyses come near an earlier study, or near one before them in the plan."""
    sentences: dict[str, list[str]] = {}
    for analysis in analyses:
        assessment = assessments[analysis.name]
        sentences[analysis.name] = []
        if analysis.is_near or assessment.near or assessment.unmatched or assessment.patients is None:
            sentences[analysis.name].append(" ".join(nearness_in_words(analysis, assessment).values()))
        if assessment.near_in_plan:
            others = listed(assessment.near_in_plan)
            sentences[analysis.name].append(f"Among your patients, it is within a few of this plan's {others}.")
    return _by_name(sentences) or "Among your patients, no analysis comes near an earlier study, or near another."


def _learnt_alone(analyses: Sequence[Approval], assessments: Assessments) -> str:
    """Say once what all the analyses together tell of this site. Each one's line has its own results."""
    scopes = [analysis.scope for analysis in analyses]
    scope = replace(
        min(scopes, key=lambda scope: len(scope.fellows)),
        in_the_clear=tuple({kind for scope in scopes for kind in scope.in_the_clear}),
        masked=min((scope.masked for scope in scopes), key=len),  # It is empty if any analysis is not masked.
        own_results=tuple(dict.fromkeys(name for scope in scopes for name in scope.own_results)),
    )
    replies = tuple(dict.fromkeys(reply for analysis in analyses for reply in analysis.proposal.replies))
    together = replace(analyses[0], scope=scope, proposal=replace(analyses[0].proposal, replies=replies))
    largest = max((assessments[analysis.name] for analysis in analyses), key=lambda found: found.patients or 0)
    return learnt_alone(together, largest)


def _line_of(analysis: Approval, plan: Approval, shared: Mapping[str, Any], assessment: Assessment) -> str:
    """Say what an analysis is, and all that it does not share with the others."""
    scope = analysis.scope
    settings = analysis.proposal.settings
    phrases = [title_of(analysis)]
    if analysis.model_of is not None:
        phrases.append(f"its model is that of {quoted(analysis.model_of)}")
    if "describing" in scope.rows or "formula" not in settings:
        is_all = len(scope.columns) == len(columns_of(plan))
        phrases.append("on all these columns" if is_all else f"on {listed(scope.columns, _MAX_COLUMNS) or 'none'}")
    own = _own_settings(scope, shared)
    n_imputations = own.pop("impute", None)
    phrases += settings_in_words(own)
    if n_imputations:
        phrases.append(f"imputed {n_imputations} times")
    for name, words in _FURTHER_SETTINGS.items():
        if is_set(settings.get(name)):
            phrases.append(words.format(quoted_in_full([str(settings[name])])))
    if len({other.scope.table for other in plan.studies()}) > 1:
        phrases.append(f"in the table {quoted(scope.table or 'data')}")
    if scope.fellows != plan.scope.fellows:
        phrases.append(f"only at {sites_named(fellow.name for fellow in scope.fellows)}")
    sentences = [f"{quoted(analysis.name)}: {'; '.join(phrases)}."]
    if "where" in own and assessment.patients is not None:
        sentences.append(f"It uses {counted(assessment.patients, 'patient')} of yours.")
    if scope.own_results:
        sentences.append(f"Of your site alone: {'; '.join(own_results_in_words(analysis))}.")
    return " ".join(sentences)


def _own_settings(scope: Scope, shared: Mapping[str, Any]) -> dict[str, Any]:
    """Return an analysis's fixed settings that neither the cohort nor its title states."""
    own = {name: value for name, value in scope.rows.items() if name not in (*shared, *OUTCOME_SETTINGS)}
    if "where" in shared and scope.rows["where"] != shared["where"]:
        own["where"] = _narrowing(scope.rows["where"], shared["where"])
    if "required" in shared:
        further = [name for name in scope.rows["required"] if name not in shared["required"]]
        if further:
            own["required"] = further
        if "where" not in own:  # It requires all its columns. A subgroup may have further ones.
            own.pop("complete_cases", None)
    return own


def _approved_before(plan: Approval) -> str:
    names_by_request: dict[str, list[str]] = {}
    for analysis in plan.analyses:
        if analysis.approved_by is not None:
            names_by_request.setdefault(analysis.approved_by, []).append(analysis.name)
    return "; ".join(f"{listed(names)}, under request {id}" for id, names in names_by_request.items())


def _what_a_yes_covers(plan: Approval) -> str:
    runs = "One run of each of these analyses" if plan.once else "Each of these analyses"
    return " ".join([f"{runs} as it stands, {until_when(plan)}, and no other study.", *_left_open(plan)])


def _left_open(plan: Approval) -> Iterator[str]:
    """Yield a sentence on each thing that a yes allows, and that the request cannot show."""
    analyses = plan.studies()
    if any("required" in analysis.scope.rows for analysis in analyses):
        yield "If some are left out, the cohort need not require a value in their models' columns."
    if any(analysis.model_of is not None for analysis in analyses):
        yield (
            "Which fit a tested model comes from is the coordinator's word: your site holds it only to the outcome, "
            "formula and columns above."
        )
    if plan.is_near:
        yield AFTER_A_NEAR_STUDY
