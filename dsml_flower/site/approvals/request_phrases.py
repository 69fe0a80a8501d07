"""Phrases for the parts of a request, which its summary and its details share."""

from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import Any

from dsml_flower.protocol.declarations import declarations
from dsml_flower.site.approvals.approval import Approval
from dsml_flower.site.approvals.reply_names import replies_named
from dsml_flower.site.approvals.scope import EACH_SITE_IN_TURN
from dsml_flower.site.approvals.store import DAYS
from dsml_flower.support.errors import RunError
from dsml_flower.support.text import printable, quoted, quoted_phrase
from dsml_flower.tables.class_weights import BALANCED
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.rows.earlier_rows import describe_cohort

OWN_RESULT_WORDS = {
    "SiteEstimates": "its OWN ESTIMATES of the model",
    "SiteIntercept": "its own baseline in the model",
    "SiteEffects": "its OWN EFFECTS in the mixed model",
    "OwnRisks": "its patients' observed and predicted risk by some times",
    "OwnFigures": "how well the model predicts its patients",
    "LocalSVM": "a model of its patients alone",
    "Accuracies": "how well the other sites' models predict its patients",
    **dict.fromkeys((EACH_SITE_IN_TURN, "Turn"), "its OWN SUMS, if its rows meet every rule by themselves"),
}
_SETTINGS = {
    "where": "only rows where {}",
    "required": "only rows with a value of {}",
    "group": "rows grouped by {}",
    "weights": "rows weighted by {}",
    "propensity": "rows weighted by the propensity score {}, with each treatment group's means",
    "estimand": "weights for the estimand {}",
    "time": "follow-up time from {}",
    "entry": "entry time from {}",
    "competing": "{} as competing events",
    "exposure": "exposure from {}",
    "missing": "{} read as missing",
    "not_missing": "{} not read as missing",
    "recode": "values recoded as {}",
    "levels": "the categories {}",
    "merge_levels": "spellings merged in {}",
    "distinct_levels": "spellings kept apart in {}",
    "complete_cases": "only rows with no missing value",
    "impute": "missing values imputed {} times at this site, from models of all sites (no imputed value leaves)",
    "auxiliary": "{} used to impute",
    "epsilon": "noise for epsilon {}",
    "delta": "delta {}",
    "bounds": "values clipped to {}",
    "class_weight": "rare outcomes weighted up",
}
AFTER_A_NEAR_STUDY = (
    "Once it has run, other studies of these same patients, on these columns or fewer, need only an ordinary yes, "
    "which may be a past or automatic one."
)
OUTCOME_SETTINGS = ("label", "positive", "negative", "describing")


def own_results_in_words(request: Approval) -> list[str]:
    words = (OWN_RESULT_WORDS.get(name) or _declared_result(name) for name in request.scope.own_results)
    return list(dict.fromkeys(words))


def _declared_result(name: str) -> str:
    """Return words for the site's own results in a type of reply that another package adds.

    They come from the `Discloses("results", ...)` on the reply's fields, in the copy of that package that is installed
    at this site, so the coordinator cannot choose them.
    """
    try:
        (reply,) = replies_named([name])
    except RunError:  # The package has been removed since the request came.
        return f"results of its own ({printable(name)})"
    disclosures = [disclosure for declared in declarations(reply).values() for disclosure in declared]
    results = dict.fromkeys(disclosure.what for disclosure in disclosures if disclosure.kind == "results")
    return printable(" and ".join(results))


def fixed_method_settings(request: Approval) -> dict[str, Any]:
    """Return the settings of an added method that an approval fixes.

    `scope.rows`, which is a name in stored approvals, holds every fixed setting and not only those that choose rows.
    Those that are not fields of `ColumnOptions` are the method's.
    """
    column_settings = {member.name for member in fields(ColumnOptions)}
    return {name: value for name, value in request.scope.rows.items() if name not in column_settings}


def outcome_in_words(settings: dict[str, Any]) -> str:
    outcome = quoted(str(settings["label"])) if "label" in settings else "none"
    if "positive" not in settings:
        return outcome
    controls = quoted_in_full(settings["negative"]) if "negative" in settings else "the rest"
    return f"{outcome} ({quoted_in_full(settings['positive'])} against {controls})"


def settings_in_words(settings: dict[str, Any]) -> Iterator[str]:
    for name, value in settings.items():
        if name == "cohort":
            yield describe_cohort(value)
        elif name == "class_weight" and value != BALANCED:
            yield f"the outcomes weighted as {quoted_in_full(as_texts(value))}"
        elif name not in OUTCOME_SETTINGS:
            values = quoted_in_full(as_texts(value))
            if name in ("impute", "epsilon", "delta"):
                values = str(value)
            yield _SETTINGS[name].format(values) if name in _SETTINGS else f"{quoted(name)} set to {values}"


def as_texts(value: Any) -> list[str]:
    return [str(item) for item in value] if isinstance(value, list) else [str(value)]


def ever_approved(request: Approval, others: Sequence[Approval]) -> list[Approval]:
    """Return the studies of the other requests that were ever approved."""
    return [
        study
        for other in others
        if other.id != request.id and any(event.decision == "approved" for event in other.history)
        for study in other.studies()
    ]


def until_when(request: Approval) -> str:
    return f"until {request.last_day}" if request.last_day else f"for {DAYS} days"


def what_a_yes_covers(request: Approval) -> str:
    """Say which studies a yes would cover, and for how long."""
    until = until_when(request)
    if request.once:
        return f"One run of this very study, {until}"
    if request.is_private and not request.automatic:
        return f"One run of this very study, and repeats from its stored replies, which cost nothing, {until}"
    if request.is_near or request.name or request.is_private:
        return f"This study, {until}"
    what = "table" if "describing" in request.scope.rows else "model"
    covered = f"Any {what} with this purpose, outcome, rows and sites, on these columns or fewer"
    fixed = fixed_method_settings(request)
    if fixed:
        covered += f", only with {' and '.join(settings_in_words(fixed))}"
    return f"{covered}, {until}"


def quoted_in_full(names: Sequence[str]) -> str:
    """Quote and join names, cutting none short."""
    return ", ".join(quoted_phrase(name, len(name)) for name in names)
