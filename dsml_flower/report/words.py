"""Figures and sentences that the terminal and the page share."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

from rich.cells import cell_len

from dsml_flower.report import flow_words, follow_up_words
from dsml_flower.report.contents import (
    Comparison,
    Failed,
    Holding,
    Learnt,
    Report,
    Routine,
    Traffic,
)
from dsml_flower.support.setting_names import spelled
from dsml_flower.support.text import counted, quoted

UNDEFINED = "undefined"
NOT_ANONYMITY = "Sending no rows is not anonymity: sums and means can still reveal facts about a person."

_MEASURE_NAMES = {
    "auc": "AUC",
    "brier": "Brier score",
    "observed_over_expected": "observed / expected",
    "rmse": "RMSE",
    "mae": "MAE",
    "r_squared": "R squared",
}
_KINDS_IN_WORDS = {  # of disclosure
    "names": "column and level names",
    "counts": "counts",
    "moments": "sums",
    "gradients": "sums",
    "hessians": "sums",
    "means": "cluster means",
    "results": "sites' own results",
    "rows": "sites' own results",  # a reply that may hold rows and held none, such as a linear model
}
_MOST_NOTES = 6  # in a summary that is not verbose
SHARES = (  # these are shown in percent
    *("accuracy", "balanced_accuracy", "sensitivity", "specificity"),
    *("positive_predictive_value", "negative_predictive_value"),
)


class Grid(NamedTuple):
    """A table of finished text. The first column names the row."""

    header: list[str]
    rows: list[list[str]]

    @property
    def width(self) -> int:
        """In a terminal, with two spaces between columns."""
        columns = zip(self.header, *self.rows, strict=True)
        return sum(max(map(cell_len, column)) + 2 for column in columns) - 2

    def with_columns(self, columns: Sequence[int]) -> "Grid":
        return Grid([self.header[at] for at in columns], [[row[at] for at in columns] for row in self.rows])


def percent(value: float | None, digits: int = 1) -> str:
    return UNDEFINED if value is None else f"{100 * value:.{digits}f}%"


def fixed(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:.3f}"


def significant(value: float | None) -> str:
    return "too large" if value is None else f"{value:#.4g}".rstrip(".")


def p_value(value: float | None) -> str:
    if value is None:
        return ""
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def size(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} GB"


def flow(report: Report) -> list[str]:
    """Which rows were analysed and, in a survival study, how many of them had which event."""
    if report.follow_up is None:
        return flow_words.summary(report)
    return [*flow_words.summary(report), follow_up_words.summary(report.follow_up)]


def figure(measure: str, value: float | None) -> str:
    if value is None or measure in SHARES:
        return percent(value)
    if measure in ("rmse", "mae", "mean_error", "mean_deviance"):  # in the outcome's unit
        return significant(value)
    if measure in ("observed_over_expected", "calibration_slope"):
        return f"{value:.2f}"
    return f"{value:.4f}" if measure in ("brier", "net_benefit") else fixed(value)


def unbroken_parts(name: str) -> list[str]:
    """A long name may go on in a new line after any of these."""
    return re.split(r"(?<=[ =:_])", name)


def joined(parts: Sequence[str]) -> str:
    """As in `a, b and c`."""
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def measure_name(measure: str) -> str:
    return _MEASURE_NAMES.get(measure, measure.replace("_", " "))


def disclosure(report: Report) -> str:
    """One line on what left the sites."""
    if report.rows_disclosed:
        remedy = "⟦strategy=landmark-svm⟧" if report.strategy == "cascade-svm" else "⟦row_free=True⟧"
        return spelled(
            f"{counted(report.rows_disclosed, 'training row')} left the sites, as support vectors; the model holds "
            f"such rows too. {remedy} would send none."
        )
    kinds = _in_words(report.sent.in_the_clear)
    if report.sent.masked:
        kinds.append("masked sums")
    return f"No row left any site, only {joined(kinds)}. That is not anonymity."


def _in_words(kinds: Iterable[str]) -> list[str]:
    sent = set(kinds)
    return list(dict.fromkeys(name for kind, name in _KINDS_IN_WORDS.items() if kind in sent))


def learnt(found: Learnt, whose: str = "each site") -> list[str]:
    lists = {"only as a total over these sites": found.only_as_totals, f"about {whose} alone": found.about_each_site}
    return [f"Learnt {how}: {'; '.join(items) or 'nothing'}." for how, items in lists.items()]


def class_mix(report: Report) -> list[Holding]:
    return (
        [Holding(name="all sites", rows=report.rows, class_counts=report.class_counts)]
        if report.masked
        else [*report.sites]
    )


def traffic(report: Report) -> Grid:
    rows = {
        site.name: ("withheld" if site.rows is None else f"{site.rows:,}", cast(Traffic, site)) for site in report.sites
    }
    rows |= {
        f"{site.name} (absent)": ("0" if site.rows == 0 else "", site)
        for site in report.absent
        if site.name not in rows
    }
    return Grid(
        ["site", "rows", "bytes sent", "received", "rows disclosed"],
        [
            [name, held, size(one.bytes_sent), size(one.bytes_received), f"{one.rows_disclosed:,}"]
            for name, (held, one) in rows.items()
        ],
    )


def settings_of(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name.replace('_', '-')} {setting(value)}" for name, value in settings.items())


def setting(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def vote_baselines(report: Report) -> list[float | None]:
    """The accuracy of always guessing each site's commonest class."""
    counts: list[Any] = [list(site.class_counts.values()) for site in report.sites]
    return [None if None in own else max(own) / sum(own) for own in counts]


def remarks(report: Report | Comparison, verbose: bool = True) -> list[tuple[str, str]]:
    """Each warning, each site or method that dropped out, and the notes: all of them only if `verbose`."""
    if isinstance(report, Report):
        mishaps = [
            ("Absent", f"site {quoted(site.name)}: {site.cause}") for site in report.absent if not site.had_no_rows
        ]
    else:
        failed = (one for split in report.splits for one in split.results if isinstance(one, Failed))
        mishaps = list(dict.fromkeys(("Failed", f"{one.name}: {one.failure}") for one in failed))
    notes = report.notes if verbose else _pressing_notes(report)
    told = [*(("Warning", text) for text in report.warnings), *mishaps, *(("Note", text) for text in notes)]
    return list(dict.fromkeys((kind, spelled(text)) for kind, text in told))


def _pressing_notes(report: Report | Comparison) -> list[str]:
    notes = [note for note in report.notes if not isinstance(note, Routine)]
    if isinstance(report, Comparison):  # it may have no page
        return notes
    if len(notes) > _MOST_NOTES + 1:
        notes[_MOST_NOTES:] = [f"report.html has {len(notes) - _MOST_NOTES} more notes."]
    if withholding := [site for site in report.sites if site.withheld]:
        withheld = list(dict.fromkeys(what for site in withholding for what in site.withheld))
        more = f" and {len(withheld) - 4} more" if len(withheld) > 4 else ""
        what = f"{', '.join(withheld[:4])}{more} (too few rows)"
        if len(withholding) == 1:
            notes.append(f"Site {quoted(withholding[0].name)}: its policy withheld {what}.")
        else:
            notes.append(f"The policies of {len(withholding)} sites withheld {what}.")
    return notes
