"""All that a request holds, in words, for an operator who wants the details and for the audit page."""

from collections.abc import Iterator, Sequence
from typing import Any

from dsml_flower.protocol.declarations import Kind
from dsml_flower.site.approvals.approval import Approval
from dsml_flower.site.approvals.request_phrases import (
    AFTER_A_NEAR_STUDY,
    OUTCOME_SETTINGS,
    as_texts,
    ever_approved,
    fixed_method_settings,
    outcome_in_words,
    own_results_in_words,
    quoted_in_full,
    what_a_yes_covers,
)
from dsml_flower.support.setting_names import flag_of
from dsml_flower.support.text import listed, printable, quoted, quoted_phrase
from dsml_flower.tables.rows.earlier_rows import describe_cohort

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
_MODEL = ("model", "formula", "against", "family", "baseline", "effect", "times", "by")


def in_full(request: Approval, others: Sequence[Approval] = ()) -> dict[str, str]:
    """Return all that an approval holds, by heading. `others` are the site's other requests."""
    scope = request.scope
    settings = request.proposal.settings
    of_the_method = fixed_method_settings(request)
    stated_elsewhere = (*OUTCOME_SETTINGS, "cohort", *of_the_method)
    row_flags = _as_flags({name: value for name, value in scope.rows.items() if name not in stated_elsewhere})
    rows = "all" if "describing" in scope.rows else "all that have an outcome"
    if "cohort" in scope.rows:
        rows = describe_cohort(scope.rows["cohort"])
    model_flags = [printable(flag_of(name, ",".join(as_texts(settings[name])))) for name in _MODEL if name in settings]
    model_flags += _as_flags(of_the_method)
    limits = _items(list(_limits(request)))
    words = {"Analysis of the plan": quoted_in_full([request.name])} if request.name else {}
    words |= {
        "Asked by": f"{quoted(request.proposal.asker)} at the coordinator, on {request.history[0].time[:10]}",
        "Purpose": quoted_phrase(scope.purpose, 500),
        "Table": quoted(scope.table or "data"),
        "Outcome": outcome_in_words(scope.rows),
        "Columns": quoted_in_full(scope.columns) or "none, since the table could not be read for it",
        "Rows": f"{rows}, under {' '.join(row_flags)}" if row_flags else rows,
        "Method": " ".join([quoted(str(settings.get("strategy"))), *model_flags]),
        "Sites and their keys": _items([f"{fellow.fingerprint}  {quoted(fellow.name)}" for fellow in scope.fellows]),
        "Learnt only as a total": _items(request.learnt.only_as_totals) or "nothing, since the study is NOT MASKED",
        "Learnt about this site alone": _items(request.learnt.about_each_site),
        "An approval covers": f"{what_a_yes_covers(request)}, that discloses no more than{limits}",
    }
    if "impute" in scope.rows:
        words["Missing values"] = "are imputed at this site, from models of all sites. No imputed value leaves"
    if request.is_near:
        words["It also allows"] = AFTER_A_NEAR_STUDY
    cautions = list(_other_lists_of_sites(request, others))
    if cautions:
        words["Take note"] = "\n".join(cautions[:10])
    return words


def _as_flags(settings: dict[str, Any]) -> list[str]:
    return [printable(flag_of(name, item)) for name, value in settings.items() for item in as_texts(value)]


def _items(items: Sequence[str]) -> str:
    return "".join(f"\n- {item}" for item in items)


def _limits(request: Approval) -> Iterator[str]:
    """Yield the most that a study may disclose under this approval."""
    scope = request.scope
    if request.is_private:
        yield "what is listed above, with noise on every figure"
        return
    if scope.masked:
        yield f"as totals: {'; '.join(words for kind, words in _KINDS.items() if kind in scope.masked)}"
    alone = [words for kind, words in _KINDS.items() if kind in scope.in_the_clear]
    yield f"about this site alone: {'; '.join([*alone, *own_results_in_words(request)])}"
    if scope.computed:
        yield f"in terms that it computes: {quoted_in_full(scope.computed)}"


def _other_lists_of_sites(request: Approval, others: Sequence[Approval]) -> Iterator[str]:
    """Warn of approvals for other sites. The rules protect a few patients from a difference, but not a site."""
    names = {fellow.name for fellow in request.scope.fellows}
    warned_of = set()
    for other in ever_approved(request, others):
        apart = sorted(names ^ {fellow.name for fellow in other.scope.fellows})
        if request.scope.masked and apart and other.scope.table == request.scope.table and other.id not in warned_of:
            warned_of.add(other.id)  # A plan has many studies.
            yield (
                f"Request {other.id} was approved for other sites. The difference of the two studies' totals can give "
                f"away the sums of {listed(apart)}."
            )
