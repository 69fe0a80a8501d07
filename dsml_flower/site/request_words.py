"""A request, in words that a data protection officer can judge in a minute."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from dsml_flower.federation.declarations import Kind
from dsml_flower.site.approval import Approval
from dsml_flower.site.approvals import DAYS
from dsml_flower.site.reply_names import without_our_module
from dsml_flower.site.scope import EACH_SITE_IN_TURN
from dsml_flower.tables.earlier_rows import for_an_operator
from dsml_flower.wording.settings import flag_of
from dsml_flower.wording.text import counted, listed, printable, quoted, quoted_phrase

_KINDS: dict[Kind, str] = {
    "names": "names of columns and categories, and numbers of rows",
    "counts": "counts of rows",
    "moments": "means and variances",
    "gradients": "sums that fit a model (gradients)",
    "hessians": "sums of products of columns (Hessians)",
    "means": "means of small groups of rows",
    "results": "whether a model suits this site's rows",
    "rows": "WHOLE ROWS of the table",
}
_OWN_RESULTS = {
    "SiteEstimates": "its OWN ESTIMATES of the model",
    "SiteIntercept": "its own baseline in the model",
    "OwnFigures": "how well the model predicts its patients",
    "LocalSVM": "a model of its patients alone",
    "Accuracies": "how well the other sites' models predict its patients",
    **dict.fromkeys((EACH_SITE_IN_TURN, "Turn"), "its OWN SUMS, if its rows meet every rule by themselves"),
}
_VALIDATION = {
    "Evaluation": _OWN_RESULTS["OwnFigures"],
    "ScoreTotals": "whether the shared model beats one of its own",
    "Tried": "whether the model gives one class to nearly all its patients",
}
_REGRESSIONS = {"gaussian": "linear", "poisson": "Poisson", "cox": "Cox"}
_SETTINGS = {
    "where": "only rows where {}",
    "group": "rows grouped by {}",
    "weights": "rows weighted by {}",
    "time": "follow-up time from {}",
    "exposure": "exposure from {}",
    "missing": "{} read as missing",
    "not_missing": "{} not read as missing",
    "recode": "values recoded as {}",
    "levels": "the categories {}",
    "merge_levels": "spellings merged in {}",
    "distinct_levels": "spellings kept apart in {}",
    "complete_cases": "only rows with no missing value",
    "class_weight": "rare outcomes weighted up",
}
_MODEL = ("model", "formula", "against", "family", "by")
_OUTCOME = ("label", "positive", "negative", "describing")
_MOST_COLUMNS = 20


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """What a rehearsal on the site's own table finds. It may quote cells, and stays at the site."""

    patients: int | None = None  # None if the table could not be read for the study
    near: tuple[str, ...] = ()  # the earlier runs that it is within a few patients of, among this site's own
    unmatched: bool = False  # the patients of a new export cannot be matched to those that the site remembers
    problems: tuple[str, ...] = ()  # for which the site would refuse it, whatever the others hold
    doubt: str = ""  # why the site's own rows do not suffice, if only the total can decide
    warnings: tuple[str, ...] = ()


def in_brief(
    request: Approval, assessment: Assessment, others: Sequence[Approval], earlier: Sequence[str]
) -> dict[str, str]:
    """`others` are the site's other requests, and `earlier` the titles of the studies that this one comes near."""
    scope = request.scope
    if assessment.patients is None:
        patients = "Not known, since your table cannot be read for this study."
    else:
        patients = f"It uses {counted(assessment.patients, 'patient')} of yours."
    return {
        "Your patients": patients,
        "Earlier studies": _nearness(request, assessment, earlier),
        "Your site alone": _learnt_alone(request),
        "Reasons for a no": "\n".join(_objections(request, assessment)) or _no_objection(assessment),
        "Purpose": f"{quoted_phrase(scope.purpose, 500)}, asked by {quoted(request.proposal.asker)} on "
        f"{request.history[0].time[:10]}",
        "Study": "; ".join([_study(request), *_settings_in_words(scope.rows)]) + ".",
        "Columns": f"{listed(scope.columns, _MOST_COLUMNS) or 'none'}, of the table {quoted(scope.table or 'data')}",
        "Sites": _sites(request, others),
        "A yes covers": f"{_covered(request)}.",
    }


def _nearness(request: Approval, assessment: Assessment, earlier: Sequence[str]) -> str:
    studies = listed(earlier, 3) or "an earlier study"
    if request.is_near:
        return (
            f"It comes NEAR {studies}: the results together could single out a few patients, here or at another "
            "site. Every site is asked, and no earlier yes counts."
        )
    if assessment.unmatched:
        return "NOT KNOWN: the patients of your new export cannot be matched to those of earlier studies."
    if assessment.near:
        return (
            f"Among your patients, it is within a few of {studies}. You will be asked again if the other sites' "
            "patients do not hide them."
        )
    return "Not known." if assessment.patients is None else "Among your patients, it comes near none."


def _learnt_alone(request: Approval) -> str:
    scope = request.scope
    learnt = ["its size", "the names of its columns and categories"]
    if not scope.masked:
        learnt.append("its own counts, averages and sums")
    if "means" in scope.in_the_clear:
        learnt.append("averages of small groups of its patients")
    if "rows" in scope.in_the_clear:
        learnt.append("WHOLE ROWS")
    learnt += _own_results(request)
    learnt += filter(None, (_VALIDATION.get(without_our_module(name)) for name in request.proposal.replies))
    sentence = f"The coordinator learns {'; '.join(dict.fromkeys(learnt))}."
    if scope.masked:
        sentence += f" All other figures leave only as totals over {counted(len(scope.fellows), 'site')}."
    return sentence


def _own_results(request: Approval) -> list[str]:
    words = (_OWN_RESULTS.get(name, f"results of its own ({printable(name)})") for name in request.scope.own_results)
    return list(dict.fromkeys(words))


def _objections(request: Approval, assessment: Assessment) -> Iterator[str]:
    scope = request.scope
    if assessment.problems:
        more = f" (and {len(assessment.problems) - 1} more)" if len(assessment.problems) > 1 else ""
        yield f"Your site would refuse it: {_cause_in(assessment.problems[0])}{more}"
    if request.is_near:
        yield "Say yes only if the asker has shown why a study so near an earlier one is needed."
    if "rows" in scope.in_the_clear:
        yield "Whole rows of your patients leave, and the model holds them."
    if not scope.masked:
        yield "Your figures are not hidden in a total with other sites'."
    elif len(scope.fellows) == 2:
        yield "With two sites, the other can work out your figures from a total."


def _no_objection(assessment: Assessment) -> str:
    if not assessment.doubt:
        return "None. Your rules allow it."
    return (
        "None, but whether your rules allow it depends on the other sites. On your patients alone it would stop: "
        f"{_cause_in(assessment.doubt)}"
    )


def _cause_in(refusal: str) -> str:
    """Its first sentence that names a column or term, or else its first. The rest is advice to the analyst."""
    sentences = refusal.splitlines()[0].split(". ")
    cause = next((sentence for sentence in sentences[:2] if re.search(r"(^| )'", sentence)), sentences[0])
    return printable(cause.removesuffix(".")) + "."


def _study(request: Approval) -> str:
    settings = request.proposal.settings
    strategy, family = str(settings.get("strategy")), str(settings.get("family"))
    if "describing" in request.scope.rows:
        study = "A table that describes the patients"
        if "by" in settings:
            study += f", by {quoted(str(settings['by']))}"
        return study
    if strategy == "evaluate":
        study = "A test of a saved model"
    elif strategy == "newton":
        study = f"A {_REGRESSIONS.get(family, 'logistic')} regression"
    else:
        study = f"A prediction model ({quoted(strategy)})"
    study += f" of {_outcome(request.scope.rows)}"
    if "formula" in settings:
        study += f", as {_whole([str(settings['formula'])])}"
    return study


def _outcome(settings: dict[str, Any]) -> str:
    outcome = quoted(str(settings["label"])) if "label" in settings else "none"
    if "positive" not in settings:
        return outcome
    controls = _whole(settings["negative"]) if "negative" in settings else "the rest"
    return f"{outcome} ({_whole(settings['positive'])} against {controls})"


def _settings_in_words(settings: dict[str, Any]) -> Iterator[str]:
    for name, value in settings.items():
        if name == "cohort":
            yield for_an_operator(value)
        elif name not in _OUTCOME:
            values = _whole(_as_texts(value))
            yield _SETTINGS[name].format(values) if name in _SETTINGS else f"{quoted(name)} set to {values}"


def _as_texts(value: Any) -> list[str]:
    return [str(item) for item in value] if isinstance(value, list) else [str(value)]


def _sites(request: Approval, others: Sequence[Approval]) -> str:
    fellows = request.scope.fellows
    known = {fellow for other in _granted(request, others) for fellow in other.scope.fellows}
    names = listed((fellow.name for fellow in fellows), 10)
    return names if known.issuperset(fellows) else f"{names}. Some are new to you: check their keys in the details."


def _granted(request: Approval, others: Sequence[Approval]) -> list[Approval]:
    return [
        other
        for other in others
        if other.id != request.id and any(event.decision == "approved" for event in other.history)
    ]


def _covered(request: Approval) -> str:
    until = f"until {request.last_day}" if request.last_day else f"for {DAYS} days"
    if request.once:
        return f"One run of this very study, {until}"
    if request.is_near:
        return f"This very study and no other, {until}"
    what = "table" if "describing" in request.scope.rows else "model"
    return f"Any {what} with this purpose, outcome, rows and sites, on these columns or fewer, {until}"


def in_full(request: Approval, others: Sequence[Approval] = ()) -> dict[str, str]:
    """All that an approval holds."""
    scope, settings = request.scope, request.proposal.settings
    chosen = [
        printable(flag_of(name, item))
        for name, value in scope.rows.items()
        for item in _as_texts(value)
        if name not in (*_OUTCOME, "cohort")
    ]
    rows = "all" if "describing" in scope.rows else "all that have an outcome"
    if "cohort" in scope.rows:
        rows = for_an_operator(scope.rows["cohort"])
    model = [printable(flag_of(name, str(settings[name]))) for name in _MODEL if name in settings]
    words = {
        "Asked by": f"{quoted(request.proposal.asker)} at the coordinator, on {request.history[0].time[:10]}",
        "Purpose": quoted_phrase(scope.purpose, 500),
        "Table": quoted(scope.table or "data"),
        "Outcome": _outcome(scope.rows),
        "Columns": _whole(scope.columns) or "none, since the table could not be read for it",
        "Rows": f"{rows}, under {' '.join(chosen)}" if chosen else rows,
        "Method": " ".join([quoted(str(settings.get("strategy"))), *model]),
        "Sites and their keys": _items([f"{fellow.fingerprint}  {quoted(fellow.name)}" for fellow in scope.fellows]),
        "Learnt only as a total": _items(request.learnt.only_as_totals) or "nothing, since the study is NOT MASKED",
        "Learnt about this site alone": _items(request.learnt.about_each_site),
        "An approval covers": f"{_covered(request)}, that discloses no more than{_items(list(_limits(request)))}",
    }
    if request.is_near:
        words["Comes near"] = f"the runs {_whole(request.near)}" if request.near else "a study, as another site found"
    if cautions := list(_other_lists_of_sites(request, others)):
        words["Take note"] = "\n".join(cautions[:10])
    return words


def _items(items: Sequence[str]) -> str:
    return "".join(f"\n- {item}" for item in items)


def _whole(names: Sequence[str]) -> str:
    return ", ".join(quoted_phrase(name, len(name)) for name in names)


def _limits(request: Approval) -> Iterator[str]:
    scope = request.scope
    if scope.masked:
        yield f"as totals: {'; '.join(words for kind, words in _KINDS.items() if kind in scope.masked)}"
    alone = [words for kind, words in _KINDS.items() if kind in scope.in_the_clear]
    yield f"about this site alone: {'; '.join([*alone, *_own_results(request)])}"
    if scope.computed:
        yield f"in terms that it computes: {_whole(scope.computed)}"


def _other_lists_of_sites(request: Approval, others: Sequence[Approval]) -> Iterator[str]:
    """The rules protect a few patients from a difference, but not a whole site."""
    names = {fellow.name for fellow in request.scope.fellows}
    for other in _granted(request, others):
        apart = sorted(names ^ {fellow.name for fellow in other.scope.fellows})
        if request.scope.masked and apart and other.scope.table == request.scope.table:
            yield (
                f"Request {other.id} was approved for other sites. The difference of the two studies' totals can give "
                f"away the sums of {listed(apart)}."
            )
