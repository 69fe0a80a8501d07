"""What the audit of a file found, and the warnings that say so. Only a column's name and the kind leave a site.

In a message, `⟦name⟧` or `⟦name=value⟧` is a setting, which is later spelled as a flag, a key or a keyword.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from dsml_flower.support.notices import Notice
from dsml_flower.support.text import printable, quoted, sites_named

MAX_VALUES_SHOWN = 6

Kind = Literal[
    "code", "zero", "wild", "totals", "lists", "thousands", "zeros", "patient", "visits", "copied", "idle", "gaps",
    "unmatched", "blank", "unit", "far", "other codes", "clipped", "instant", "episodes",
]  # fmt: skip

_DECLARE = "If it means missing, use {missing}; if it is real, {real}."
# For each kind, what is said of the column, and then the remedy.
_WORDS: dict[Kind, tuple[str, str]] = {
    "code": ("holds what looks like a code for a missing value", _DECLARE),
    "zero": ("holds zeros far below its other values", _DECLARE),
    "wild": ("holds a wild value, far from all the others", f"Correct it, or use ⟦recode⟧. {_DECLARE}"),
    "totals": ("has a row that looks like the total or the mean of the others", "If so, remove that row."),
    "lists": (
        "was read with a decimal comma, but may hold lists of answers",
        "If it does, use ⟦categorical={column}⟧; if not, ⟦decimal=comma⟧.",
    ),
    "thousands": (
        "was read with a thousands mark, only because one other column has the other mark as its decimal one",
        "Settle it with ⟦decimal=point⟧ or ⟦decimal=comma⟧.",
    ),
    "zeros": (
        "has codes that differ only in trailing zeros, and they were taken as one",
        "Use ⟦distinct_levels={column}⟧ if they differ in meaning, or ⟦merge_levels={column}⟧ if not.",
    ),
    "patient": (
        "looks like an identifier that repeats",
        "If a patient has several rows, use ⟦group={column}⟧ or the random term (1 | {column}), or scores and "
        "p-values will be too good. If it is no identifier, say so with ⟦numeric⟧ or ⟦categorical⟧.",
    ),
    "visits": (
        "names patients who have several rows",
        "The policy counts each patient once, but without ⟦group={column}⟧ or the random term (1 | {column}), "
        "intervals and p-values will be too good.",
    ),
    "episodes": (
        "starts rows where others end, so patients have several episodes",
        "Name the patient's column with ⟦group⟧, to count them and to validate. Where a patient can have several "
        "events, the p-values are too good without it.",
    ),
    "instant": (
        "equals the time in some rows, which are never at risk and so count in no model or curve",
        "To keep an event on the day of entry, add half a day to its time.",
    ),
    "copied": ("holds many of its rows exactly twice", "If they were pasted or joined twice, remove the copies."),
    "idle": ("has a setting of the site's own that matched no cell", "Correct it in site.toml."),
    "unmatched": (
        "is a new export in which most patients of the last one cannot be found",
        "A study that differs from an earlier one by a few of them would not be noticed. If they are the same "
        'patients, export the same identifiers as before; for the future, name a lasting one with patient = "COL" in '
        "site.toml.",
    ),
    "gaps": (
        "is missing so often that most rows were left out as incomplete",
        "In a fit, impute it with ⟦impute=20⟧ or leave it out (⟦drop={column}⟧, ⟦formula⟧).",
    ),
    # Against the rows that a model was trained on.
    "blank": ("is wholly missing", "No prediction rests on it."),
    "unit": ("is unlike the training data", "Is the unit different, or does a code stand for missing (⟦missing⟧)?"),
    "far": ("holds a value far outside the training data", "Correct it, or if it means missing, use {missing}."),
    "clipped": (
        "lies outside the model's bounds",
        "Is the unit different, or does a code stand for missing (⟦missing⟧)?",
    ),
    "other codes": ("is coded unlike the training data", "If the codes mean the same, use ⟦recode⟧."),
}
_SITES_IN_FULL = 3
REPEATS: tuple[Kind, ...] = ("patient", "visits", "episodes")  # the rows may not be so many patients
FOR_THE_OPERATOR: tuple[Kind, ...] = ("idle", "unmatched")  # no study is told of these


@dataclass(frozen=True)
class Finding:
    """One doubt about a file's values."""

    column: str  # empty if it is about whole rows, or about a column whose name stays at the site
    kind: Kind
    cells: str = ""  # which values, and where; for the file's owner only
    values: tuple[str, ...] = ()  # likewise

    def public(self) -> "Finding":
        """Return the finding without its cells and values, as it may leave the site."""
        return Finding(self.column, self.kind)


def leaving(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Return what a site sends of its findings."""
    return tuple(dict.fromkeys(finding.public() for finding in findings if finding.kind not in FOR_THE_OPERATOR))


def site_warnings(by_site: Mapping[str, Iterable[Finding]]) -> list[Notice]:
    """Return one warning for each column and kind, however many sites have it."""
    alike: dict[Finding, dict[str, Finding]] = {}
    for site, findings in by_site.items():
        for finding in findings:
            alike.setdefault(finding.public(), {})[site] = finding
    return [_notice(list(findings_by_site.values()), list(findings_by_site)) for findings_by_site in alike.values()]


def file_notices(findings: Iterable[Finding]) -> list[Notice]:
    """Return a report's warning for each finding in a file that is no site's."""
    return [_notice([finding], []) for finding in findings]


def file_warnings(findings: Iterable[Finding]) -> list[str]:
    """Return a sentence for each finding, with its cells. They are for the file's owner alone."""
    return [_warning([finding], []) for finding in findings]


def _notice(findings: list[Finding], sites: list[str]) -> Notice:
    """Return the warning for findings of one column and kind. Only the owner's wording has their cells."""
    public = findings[0].public()
    columns = (public.column,) if public.column else ()
    text = _warning([public], sites)
    return Notice.about(sites, text, code=public.kind, columns=columns, owner_text=_warning(findings, sites))


def _subject(column: str, kind: Kind) -> str:
    """Return the words that open a warning."""
    if column:
        return f"Column {quoted(column)}"
    return "A dropped column" if kind in REPEATS else "The table"


def _settings_for(setting: str, column: str, values: list[str]) -> str:
    """Return the setting once for each value, as in `⟦missing=age=999⟧`, or once with a placeholder."""
    shown = values[:MAX_VALUES_SHOWN] or ["VALUE"]
    return " ".join(f"⟦{setting}={printable(column)}={value}⟧" for value in shown)


def _warning(findings: list[Finding], sites: list[str]) -> str:
    """Return the warning for findings of one column and kind. `sites` is empty for a lone file."""
    column = findings[0].column
    kind = findings[0].kind
    what, remedy = _WORDS[kind]
    cells = [finding.cells for finding in findings if finding.cells][:_SITES_IN_FULL]
    if len(sites) > 1:
        cells = [f"at {quoted(site)}, {place}" for site, place in zip(sites, cells, strict=False)]
    values = list(dict.fromkeys(value for finding in findings for value in finding.values))
    remedy = remedy.format(
        column=printable(column or "COL"),
        missing=_settings_for("missing", column, values),
        real=_settings_for("not_missing", column, values),
    )
    where = f" at {sites_named(sites)}" if sites else ""
    statement = f"{_subject(column, kind)}{where} {what}"
    if cells:
        return f"{statement}: {'; '.join(cells)}. {remedy}"
    if sites:
        return f"{statement}. {remedy} The file's owner sees more with dsml-flower check."
    return f"{statement}. {remedy}"
