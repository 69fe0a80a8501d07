"""What left the sites, and the remarks on a study, for the terminal and the page."""

from collections.abc import Iterable

from dsml_flower.report import privacy
from dsml_flower.report.blocks import Remark
from dsml_flower.report.comparison import Comparison, Failed
from dsml_flower.report.contents import Report
from dsml_flower.report.formats import Grid, joined, size
from dsml_flower.report.participation import Holding, Learnt, Traffic
from dsml_flower.support.setting_names import spelled
from dsml_flower.support.text import counted, quoted

NOT_ANONYMITY = "Sending no rows is not anonymity: sums and means can still reveal facts about a person."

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
_MAX_NOTES = 6  # in a summary that is not verbose
_MAX_NAMED_AS_WITHHELD = 4


def disclosure(report: Report) -> str:
    """Return one line on what left the sites."""
    if report.privacy is not None:
        return f"{privacy.guarantee(report.privacy)} {privacy.assumption(report.privacy)}"
    if report.rows_disclosed:
        rows = counted(report.rows_disclosed, "training row")
        if "rows" not in report.sent.in_the_clear:
            return f"{rows} could be read in what the sites sent, as when a site's sum is of one patient."
        sentence = f"{rows} left the sites, as support vectors; the model holds such rows too."
        if report.row_free_setting:
            sentence += f" {report.row_free_setting} would send none."
        return spelled(sentence)
    kinds = _in_words(report.sent.in_the_clear)
    if report.sent.masked:
        kinds.append("masked sums")
    return f"No row left any site, only {joined(kinds)}. That is not anonymity."


def _in_words(kinds: Iterable[str]) -> list[str]:
    """Return the plain names of these kinds of disclosure, each once, in the order of `_KINDS_IN_WORDS`."""
    sent = set(kinds)
    return list(dict.fromkeys(name for kind, name in _KINDS_IN_WORDS.items() if kind in sent))


def learnt(facts: Learnt, whose: str = "each site") -> list[str]:
    """Return a sentence on what the coordinator learnt as totals, and one on what it learnt about a site."""
    return [
        f"Learnt only as a total over these sites: {'; '.join(facts.only_as_totals) or 'nothing'}.",
        f"Learnt about {whose} alone: {'; '.join(facts.about_each_site) or 'nothing'}.",
    ]


def class_mix(report: Report) -> list[Holding]:
    """Return each site's rows by class. A masked study knows only their total."""
    if report.masked:
        return [Holding(name="all sites", rows=report.rows, class_counts=report.class_counts)]
    return list(report.sites)


def traffic(report: Report) -> Grid:
    """Return the table of what each site sent and received."""
    rows = {}
    for site in report.sites:
        rows[site.name] = _traffic_cells("withheld" if site.rows is None else f"{site.rows:,}", site)
    participants = set(rows)
    for absentee in report.absent:
        if absentee.name not in participants:
            rows[f"{absentee.name} (absent)"] = _traffic_cells("0" if absentee.rows == 0 else "", absentee)
    header = ["site", "rows", "bytes sent", "received", "rows disclosed"]
    grid = Grid(header, [[name, *cells] for name, cells in rows.items()])
    if report.privacy is None:
        return grid
    return grid.with_columns([column for column, name in enumerate(header) if name != "rows"])


def _traffic_cells(rows_held: str, site: Traffic) -> list[str]:
    return [rows_held, size(site.bytes_sent), size(site.bytes_received), f"{site.rows_disclosed:,}"]


def remarks(report: Report | Comparison, verbose: bool = True) -> list[Remark]:
    """Return each warning, each site or method that dropped out, and the notes: all of them only if `verbose`."""
    notes = [note.text for note in report.notes] if verbose else _pressing_notes(report)
    all_remarks = [Remark("Warning", warning.text) for warning in report.warnings]
    all_remarks += _dropouts(report)
    all_remarks += [Remark("Note", text) for text in notes]
    return list(dict.fromkeys(Remark(kind, spelled(text)) for kind, text in all_remarks))


def _dropouts(report: Report | Comparison) -> list[Remark]:
    """Return a remark on each site that a study lost, or on each method that failed in a comparison."""
    if isinstance(report, Report):
        lost_sites = [site for site in report.absent if not site.had_no_rows]
        return [Remark("Absent", f"site {quoted(site.name)}: {site.cause}") for site in lost_sites]
    results = [result for split in report.splits for result in split.results]
    return [Remark("Failed", f"{result.name}: {result.failure}") for result in results if isinstance(result, Failed)]


def _pressing_notes(report: Report | Comparison) -> list[str]:
    """Return the notes for a summary that is not verbose."""
    notes = [note.text for note in report.notes if not note.is_routine]
    if isinstance(report, Comparison):  # It may have no page to hold the rest.
        return notes
    if len(notes) > _MAX_NOTES + 1:  # The line that says so would take the room of a single further note.
        notes[_MAX_NOTES:] = [f"report.html has {len(notes) - _MAX_NOTES} more notes."]
    return notes + _notes_on_withholding(report)


def _notes_on_withholding(report: Report) -> list[str]:
    """Return one note on all that the sites' policies withheld, if they withheld anything."""
    sites = [site for site in report.sites if site.withheld]
    if not sites:
        return []
    withheld = list(dict.fromkeys(item for site in sites for item in site.withheld))
    items = ", ".join(withheld[:_MAX_NAMED_AS_WITHHELD])
    if len(withheld) > _MAX_NAMED_AS_WITHHELD:
        items += f" and {len(withheld) - _MAX_NAMED_AS_WITHHELD} more"
    if len(sites) == 1:
        return [f"Site {quoted(sites[0].name)}: its policy withheld {items} (too few rows)."]
    return [f"The policies of {len(sites)} sites withheld {items} (too few rows)."]
