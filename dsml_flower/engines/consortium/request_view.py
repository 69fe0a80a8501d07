"""A request as its site's operator sees it, with what a rehearsal on the site's own table finds.

A *request* asks the operator to approve a study, and its *scope* is what that would allow. Its *fellows* are the sites.
A *rehearsal* runs the study through the site's gate without sending anything.
A study is *near* an earlier one if their patients differ by so few that subtracting the results could reveal those.
"""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from dsml_flower.engines.consortium.assessing import assess, earlier_studies_in
from dsml_flower.engines.consortium.plan_view import assessed_plan_entry, plan_entry
from dsml_flower.engines.consortium.request_cost import cost_of
from dsml_flower.engines.consortium.site_loop import SETTINGS
from dsml_flower.report.formats import Grid
from dsml_flower.report.terminal import line, table
from dsml_flower.site.approvals.approval import Approval
from dsml_flower.site.approvals.request_details import in_full
from dsml_flower.site.approvals.request_words import in_brief, title_of, what_to_note
from dsml_flower.site.approvals.store import Approvals
from dsml_flower.support.text import printable, quoted

_WIDTH = 100
_TITLE_WIDTH = 20
_PURPOSE_WIDTH = 24  # These two are for the list of requests.
_STUDY_WIDTH = 42


def entry_of(request: Approval, approvals: Approvals, known: Sequence[Approval]) -> dict[str, Any]:
    """Return a request's entry in `site status`. `known` holds all the site's requests."""
    entry = {
        "id": request.id,
        "state": approvals.state_of(request),
        "purpose": request.scope.purpose,
        "asked_by": request.proposal.asker,
        "table": request.scope.table,
        "columns": list(request.scope.columns),
        "sites": [fellow._asdict() for fellow in request.scope.fellows],
        **request.learnt._asdict(),
        "last_day": request.last_day,
        "once": request.once,
        "near": request.is_near,
        "history": [event._asdict() for event in request.history],
    }
    if request.analyses:
        return entry | plan_entry(request, known)
    return entry | {"in_words": in_full(request, known)}


def assessed_entry_of(
    request: Approval, approvals: Approvals, known: Sequence[Approval], folder: Path
) -> dict[str, Any]:
    """Return a request's entry with what a rehearsal finds. This reads the site's table, and may quote cells."""
    site_file = folder / SETTINGS
    out = approvals.folder.parent
    if request.analyses:
        assessed = assessed_plan_entry(request, known, site_file, out)
    else:
        assessed = _assessed_study_entry(request, known, site_file, out)
    assessed["in_brief"] = cost_of(request, site_file) | assessed["in_brief"]
    return entry_of(request, approvals, known) | assessed


def _assessed_study_entry(request: Approval, known: Sequence[Approval], site_file: Path, out: Path) -> dict[str, Any]:
    assessment = assess(request, site_file, out)
    return {
        "patients": assessment.patients,
        "earlier_studies": earlier_studies_in(assessment.near),
        "can_serve": not assessment.problems,
        "depends_on_other_sites": assessment.doubt or None,
        "problems": list(assessment.problems),
        "warnings": list(assessment.warnings),
        "in_brief": in_brief(request, assessment, known),
        "study": title_of(request),
        "to_note": what_to_note(request, assessment),
    }


def request_list(entries: Sequence[dict[str, Any]], folder: str) -> Iterator[RenderableType]:
    """Yield a table with a line for each request, for when several are waiting."""
    rows = []
    for entry in entries:
        purpose = _cut(printable(entry["purpose"]), _PURPOSE_WIDTH)
        rows.append([entry["id"], entry["to_note"], purpose, _cut(entry["study"], _STUDY_WIDTH)])
    yield line(f"\n{len(entries)} requests are waiting for approval", "bold")
    yield table_of_text(["request", "take note", "purpose", "study"], rows)
    yield line(f"Read each before you answer it: dsml-flower site status {folder} ID")


def table_of_text(header: list[str], rows: list[list[str]]) -> RenderableType:
    """Return a table in which every column is aligned to the left."""
    return table(Grid(header, rows), range(len(header)))


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def request_summary(entry: dict[str, Any], folder: str, verbose: bool = False) -> Iterator[RenderableType]:
    """Yield one request in words and, if it is waiting, the commands that answer it."""
    is_waiting = entry["state"] == "pending"
    last_event = entry["history"][-1]
    state = f"was {last_event['decision']} by {quoted(last_event['by'])} on {last_event['time'][:10]}"
    yield line(f"\nRequest {entry['id']} {'is waiting for approval' if is_waiting else state}", "bold")
    for title, text in entry.get("in_brief", {}).items():
        yield line(_beside(title, text))
    if verbose:
        yield from _details(entry)
    if not is_waiting:
        return
    commands = {
        "To say yes": f"approve {folder} {entry['id']}",
        "To say no": f"reject {folder} {entry['id']} --reason TEXT",
    }
    if not verbose:
        commands["For the details"] = f"status {folder} {entry['id']} --verbose"
    for title, command in commands.items():
        yield line(f"  {title}:".ljust(_TITLE_WIDTH) + f"dsml-flower site {command}")


def _beside(title: str, text: str) -> str:
    """Wrap `text` beside its title. Every further line is indented, so an asker's words cannot pass for a title."""
    lines = []
    for paragraph in text.split("\n"):
        indent = "  " if paragraph.startswith("- ") else ""  # of the further lines of an item in a list
        lines += textwrap.wrap(paragraph, _WIDTH - _TITLE_WIDTH, break_on_hyphens=False, subsequent_indent=indent)
    return f"  {title}:".ljust(_TITLE_WIDTH) + ("\n" + " " * _TITLE_WIDTH).join(lines)


def _where_to_find(earlier: dict[str, Any]) -> str:
    place = f"run {earlier['run']}" if earlier["folder"] is None else f"studies/{earlier['folder']}"
    return f"cohort {earlier['cohort']} ({place})"


def _details(entry: dict[str, Any]) -> Iterator[RenderableType]:
    """Yield what --verbose adds to a request's summary."""
    details = dict(entry["in_words"])
    earlier = entry.get("earlier_studies")
    if earlier:
        details["Comes near"] = "\n".join(map(_where_to_find, earlier))
    if "can_serve" in entry:
        doubt = entry["depends_on_other_sites"]
        if not entry["can_serve"]:
            answer = "NO"
        elif doubt:
            answer = f"that depends on the other sites\n{doubt}"
        else:
            answer = "yes"
        details["This site can serve it"] = "\n".join([answer, *entry["problems"], *entry["warnings"]])
        yield line("  In full", "bold")
    for title, text in details.items():
        yield line(f"  {title}: " + "\n    ".join(text.split("\n")))
