"""A request, in words that a data protection officer can sign."""

from collections.abc import Sequence

from dsml_flower.federation.declarations import Kind
from dsml_flower.site.approvals import DAYS, Approval
from dsml_flower.wording.settings import flag_of
from dsml_flower.wording.text import listed, printable, quoted, quoted_phrase

_KINDS: dict[Kind, str] = {
    "names": "names of columns and categories, and numbers of rows",
    "counts": "counts of rows",
    "moments": "means and variances",
    "gradients": "sums that fit a model (gradients)",
    "hessians": "sums of products of columns (Hessians)",
    "means": "means of small groups of rows",
    "results": "this site's own model, intercept, score or verdict",
    "rows": "WHOLE ROWS of the table",
}
_MODEL = ("model", "formula", "against", "family", "by")
_OUTCOME = ("label", "positive", "negative", "describing")


def described(one: Approval, others: Sequence[Approval] = ()) -> dict[str, str]:
    """`others` are the site's other requests. The words for what is learnt are the site's own, not the asker's."""
    scope, rows = one.scope, one.scope.rows
    outcome = quoted(str(rows["label"])) if "label" in rows else "none"
    outcome += f": {_whole(rows['positive'])} against " if "positive" in rows else ""
    outcome += _whole(rows["negative"]) if "negative" in rows else "the rest" * ("positive" in rows)
    chosen = [
        printable(flag_of(name, str(item)))
        for name, value in rows.items()
        for item in (value if isinstance(value, list) else [value])
        if name not in _OUTCOME
    ]
    settings = one.proposal.settings
    model = [printable(flag_of(name, str(settings[name]))) for name in _MODEL if name in settings]
    told = {
        "Asked by": f"{quoted(one.proposal.asker)} at the coordinator, on {one.history[0].time[:10]}",
        "Purpose": quoted_phrase(scope.purpose, 500),
        "Table": quoted(scope.table or "data"),
        "Outcome": outcome,
        "Columns": _whole(scope.columns) or "none, since the table could not be read for it",
        "Rows": "all"
        + " that have an outcome" * ("describing" not in rows)
        + f", under {' '.join(chosen)}" * bool(chosen),
        "Method": " ".join([quoted(str(settings.get("strategy"))), *model]),
        "Sites and their keys": "\n".join(f"{fellow.fingerprint}  {quoted(fellow.name)}" for fellow in scope.fellows),
        "Learnt only as a total": _items(one.learnt.only_as_totals) or "nothing, since the study is NOT MASKED",
        "Learnt about this site alone": _items(one.learnt.about_each_site),
        "An approval covers": _coverage(one),
    }
    return told | ({"Take note": "\n".join(cautions)} if (cautions := _cautions(one, others)) else {})


def _items(disclosures: Sequence[str]) -> str:
    return "".join(f"\n- {one}" for one in disclosures)


def _whole(names: Sequence[str]) -> str:
    return ", ".join(quoted(name, len(name)) for name in names)


def _coverage(one: Approval) -> str:
    until = f"until {one.last_day}" if one.last_day else f"for {DAYS} days"
    kinds = {"as totals": one.scope.masked, "about this site alone": one.scope.in_the_clear}
    lists = [f"{how}: {'; '.join(_KINDS[k] for k in _KINDS if k in own)}" for how, own in kinds.items() if own]
    scope = "any model with this purpose, outcome, rows and sites, on these columns or fewer"
    opening = f"{'one run of this very study' if one.once else scope}, {until}, that discloses no more than"
    return "\n- ".join([opening, *lists])


def _cautions(one: Approval, others: Sequence[Approval]) -> list[str]:
    scope, cautions = one.scope, []
    if "rows" in scope.in_the_clear:
        cautions.append("Whole rows leave, and the model holds them.")
    if scope.computed:
        cautions.append(f"It computes {_whole(scope.computed)}. Make sure that this does not pick out a few rows.")
    if scope.masked and len(scope.fellows) == 2:
        cautions.append("With two sites, the other can work out this site's sums from a total.")
    if scope.rows.get("complete_cases") and not one.once:
        cautions.append(
            "Under complete cases, two models on different columns can differ by a few rows, which their difference "
            "reveals. To rule that out, approve it once only."
        )
    granted = [
        other
        for other in others
        if other.id != one.id
        and other.scope.table == scope.table
        and any(event.decision == "approved" for event in other.history)
    ]
    names = {fellow.name for fellow in scope.fellows}
    for other in granted:
        if scope.masked and (apart := sorted(names ^ {fellow.name for fellow in other.scope.fellows})):
            cautions.append(
                f"Request {other.id} was approved for other sites. The difference of the two studies' totals can give "
                f"away the sums of {listed(apart)}."
            )
        elif other.scope.rows != scope.rows and other.scope.rows.get("label") == scope.rows.get("label"):
            cautions.append(
                f"Request {other.id} was approved for other rows. If only a few differ, the two studies reveal them."
            )
    return cautions[:10]
