"""`site`, the operator's commands."""

import json
import re
import shlex
import threading
from contextvars import copy_context
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dsml_flower.cli import flags
from dsml_flower.cli.consortium import folder_argument, json_option, require_flower, say
from dsml_flower.study.setting_list import names_in
from dsml_flower.study.settings import Study
from dsml_flower.support.errors import InputError
from dsml_flower.support.text import counted, quoted

if TYPE_CHECKING:
    from dsml_flower.engines.local.check_findings import CheckFindings
    from dsml_flower.site.approvals.approval import Approval
    from dsml_flower.site.approvals.store import Approvals

_COLUMN_SETTINGS = ("drop", "missing", "recode")  # A site.toml has these for each table, beside the file's format.
_reason_option = click.option("--reason", default="", metavar="TEXT", help="The coordinator is told it.")


@click.group()
def site() -> None:
    """Take part in a consortium: join, serve, and say yes or no to each request.

    \b
    dsml-flower site join leeds.invite my-site --data export.csv
    dsml-flower site serve my-site
    dsml-flower site approve my-site ID
    """
    require_flower()


@site.command(cls=flags.GroupedCommand)
@click.argument("invite", type=click.Path(path_type=Path))
@folder_argument
@click.option("--data", multiple=True, metavar="[TABLE=]FILE", help="The site's table. Repeat it for several.")
@click.option("--patient", metavar="COL", help="The column that names the patient, or false if none does.")
@flags.study_flags({*names_in("format"), *_COLUMN_SETTINGS})
def join(invite: Path, folder: Path, data: tuple[str, ...], patient: str | None, **given: Any) -> None:
    """Make the site's keys and site.toml, and test its file and the connection. Nothing of the file is sent.

    With a new invitation, a folder that has joined gets new keys.
    """
    from dsml_flower.engines.consortium import certificates, joining
    from dsml_flower.report.terminal import remark, show

    invitation = joining.read_invitation(invite)
    tables = _tables(data, Study(**flags.given(given)))
    if patient is not None:
        if (folder / "site.toml").exists():
            raise InputError(f"{folder} has a site.toml already. Write patient there, beside the table's file.")
        for settings in tables.values():
            settings["patient"] = False if patient == "false" else patient
    for name, findings in joining.prepare(invitation, folder, tables).items():
        (file,) = findings.files
        size = f"{counted(file.rows, 'row')}, {counted(len(file.columns), 'column')}"
        say(f"Table {quoted(name)}: {size} in {file.path} ({file.form})")
        show(remark("Warning", warning) for warning in _warnings(findings, name, folder))
    fingerprint = joining.join(invitation, folder)
    say(
        f"Joined {quoted(invitation.consortium)} at {invitation.address} as {quoted(invitation.site)}.",
        f"The consortium's fingerprint is {certificates.fingerprint_of(invitation.authority)}.",
        f"This site's fingerprint is {fingerprint}. Give it to the coordinator and the other sites by another channel.",
        f"Next: dsml-flower site serve {shlex.quote(str(folder))}",
    )


def _warnings(findings: "CheckFindings", table: str, folder: Path) -> list[str]:
    """Return the problems and warnings of `check`, reworded for an operator who has no study."""
    from dsml_flower.site.site_file import heading_of

    column = findings.files[0].may_name_the_patient
    warnings = [notice.text for notice in [*findings.problems, *findings.warnings] if column not in notice.columns]
    if column is not None:  # This one warning stands for all that were about that column.
        warnings.append(
            f"Column {quoted(column)} seems to name patients who have several rows, and the site answers no study "
            f"until that is settled. If it does, write patient = {json.dumps(column, ensure_ascii=False)} under "
            f"{heading_of(table)} in {folder / 'site.toml'}, which is what --patient does at a first join. If no "
            "column names the patient, write patient = false."
        )
    return [_with_a_studys_settings_marked(warning) for warning in warnings]


def _with_a_studys_settings_marked(warning: str) -> str:
    """Say whose the settings are that `site join` lacks: "use ⟦drop=a⟧ ⟦drop=b⟧" becomes "use a study's ⟦drop=a⟧ ...".

    ⟦name⟧ marks a setting in a message, to be spelled as a flag when it is shown.
    """
    flags_of_join = "|".join([*names_in("format"), *_COLUMN_SETTINGS])
    not_after_another_setting = "(?<!⟧ )"
    not_a_flag_of_join = f"(?!({flags_of_join})[=⟧])"
    return re.sub(f"{not_after_another_setting}⟦{not_a_flag_of_join}", "a study's ⟦", warning)


def _tables(data: tuple[str, ...], study: Study) -> dict[str, dict[str, Any]]:
    """Return the settings that site.toml is to have for each table of --data."""
    from dsml_flower.engines.consortium.protocol import require_name
    from dsml_flower.site.site_file import DEFAULT_TABLE
    from dsml_flower.study.study_file import named_file

    tables: dict[str, dict[str, Any]] = {}
    for entry in data:
        name, path = named_file(entry)
        is_named = entry.startswith(f"{name}=") and str(path) != entry
        if not is_named:
            name = DEFAULT_TABLE
        require_name(name, "table")
        if name in tables:
            raise InputError(f"Two tables have the name {quoted(name)}. Give each its own, as in --data TABLE=FILE.")
        settings = vars(study.file_format(name)) | {key: list(getattr(study, key)) for key in _COLUMN_SETTINGS}
        given = {key.replace("_", "-"): value for key, value in settings.items() if value}
        tables[name] = {"file": str(path.absolute())} | given
    study.check_format_sites(list(tables))
    return tables


@site.command()
@folder_argument
def serve(folder: Path) -> None:
    """Connect to the coordinator, print each request, and answer the approved studies. It opens no port."""
    from dsml_flower.cli.journal import journal
    from dsml_flower.engines.consortium.site_loop import SiteLoop
    from dsml_flower.support.log import site_log

    showing = threading.Lock()
    context = copy_context()

    def show_in_turn(request: "Approval") -> None:
        with showing:
            try:
                _show(folder, request)
            except (InputError, OSError) as error:
                site_log.error("Request %s cannot be shown: %s", request.id, error)

    def announce(request: "Approval") -> None:
        """Show a request from another thread, since the site must keep in touch while that is rehearsed."""
        threading.Thread(target=context.copy().run, args=(show_in_turn, request), daemon=True).start()

    with journal():
        SiteLoop(folder, announce).serve()


@site.command()
@folder_argument
@click.argument("id", required=False)
@json_option
@click.option("--verbose", is_flag=True, help="Show each request and approval in full, with the sites' keys.")
def status(folder: Path, id: str | None, as_json: bool, verbose: bool) -> None:
    """Show the request that is waiting, or list them if several are, or else those that were answered.

    With an ID, show that request.
    """
    from dsml_flower.engines.consortium.request_view import request_summary
    from dsml_flower.engines.consortium.status import of_site, request_status, site_summary
    from dsml_flower.report.terminal import show

    state = of_site(folder) if id is None else request_status(folder, id)
    if as_json:
        click.echo(json.dumps(state, indent=1, default=str))
    elif id is None:
        show(site_summary(state, _typed(folder), verbose))
    else:
        show(request_summary(state, _typed(folder), verbose))


@site.command()
@folder_argument
@click.argument("id")
@click.option("--once", is_flag=True, help="For one run of this very study, and not for its scope.")
@click.option("--until", type=click.DateTime(["%Y-%m-%d"]), metavar="YYYY-MM-DD", help="The last day (in 180 days).")
def approve(folder: Path, id: str, once: bool, until: datetime | None) -> None:
    """Say yes to a request."""
    _show(folder, _approvals(folder).approve(id, once, None if until is None else until.date()))


@site.command()
@folder_argument
@click.argument("id")
@_reason_option
def reject(folder: Path, id: str, reason: str) -> None:
    """Say no to a request."""
    _approvals(folder).reject(id, reason)
    say(f"Request {id} is rejected.")


@site.command()
@folder_argument
@click.argument("id")
@_reason_option
def revoke(folder: Path, id: str, reason: str) -> None:
    """Withdraw an approval. A study that is running under it gets no further answer."""
    approvals = _approvals(folder)
    approvals.revoke(id, reason)
    revoked = approvals.named(id)
    lines = [f"Approval {id} is revoked."]
    for approval in approvals.all():
        is_in_force = approvals.state_of(approval) == "approved" and not approval.automatic
        if is_in_force and approval.covers(revoked):
            lines.append(f"Approval {approval.id} still covers that study.")
    say(*lines)


def _approvals(folder: Path) -> "Approvals":
    from dsml_flower.engines.consortium.connection import Membership
    from dsml_flower.engines.consortium.site_loop import settings_of
    from dsml_flower.site.approvals.store import Approvals

    settings = settings_of(folder, Membership.read(folder))
    return Approvals(Path(settings.out), settings.auto_approve)


def _show(folder: Path, request: "Approval") -> None:
    from dsml_flower.engines.consortium.request_view import assessed_entry_of, request_summary
    from dsml_flower.report.terminal import show

    approvals = _approvals(folder)
    show(request_summary(assessed_entry_of(request, approvals, approvals.all(), folder), _typed(folder)))


def _typed(folder: Path) -> str:
    """Return the folder as it must be typed in a shell."""
    return shlex.quote(str(folder))
