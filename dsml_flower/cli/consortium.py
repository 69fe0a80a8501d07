"""`consortium`, the coordinator's commands."""

import json
from pathlib import Path

import click

from dsml_flower.support.text import printable, sites_named

folder_argument = click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def say(*lines: str) -> None:
    click.echo("\n".join(map(printable, lines)))


def require_flower() -> None:
    from dsml_flower.engines.consortium import protocol

    protocol.require_flower()


@click.group()
def consortium() -> None:
    """Coordinate a consortium: invite sites, serve them, and see how they stand.

    \b
    dsml-flower consortium init heart --address link.example.org:8443
    dsml-flower consortium invite heart leeds bern oslo --out invitations
    dsml-flower consortium serve heart
    dsml-flower fit --consortium heart --label disease --strategy newton --purpose "Risk factors" --out results
    """
    require_flower()


@consortium.command()
@folder_argument
@click.option("--address", required=True, metavar="HOST:PORT", help="This machine, as the sites will call it.")
@click.option("--name", metavar="TEXT", help="What the sites see the consortium called (default: the folder's name).")
@click.option("--listen", metavar="HOST:PORT", help="Where to listen, if a router passes the address on to another.")
def init(folder: Path, address: str, name: str | None, listen: str | None) -> None:
    """Make the consortium's folder, with its keys and certificates."""
    from dsml_flower.engines.consortium import certificates
    from dsml_flower.engines.consortium.register import Register

    Register.create(folder, address, name, listen)
    say(
        f"Made {folder}. Its fingerprint is {certificates.fingerprint_of(certificates.public_authority(folder))}.",
        f"Next: dsml-flower consortium invite {folder} NAME... --out FOLDER",
    )


@consortium.command()
@folder_argument
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="FOLDER", help="For the invitations.")
@click.option("--days", type=click.FloatRange(0, 365), default=7, metavar="N", help="How long they last (7).")
def invite(folder: Path, names: tuple[str, ...], out: Path, days: float) -> None:
    """Write NAME.invite for each site. It admits one key, and is a secret until then."""
    from dsml_flower.engines.consortium.register import Register

    register = Register(folder)
    paths = register.invite(list(names), out, days)
    say(
        f"Wrote {', '.join(map(str, paths))}.",
        f"Send each to its operator privately. Whoever uses one first, within {days:g} days, gets that name.",
        *(
            f"'{name}' has joined already. Its key works until this invitation is used, or the site is removed."
            for name in names
            if register.member(name)
        ),
    )


@consortium.command()
@folder_argument
def serve(folder: Path) -> None:
    """Hold the sites' port, so that they can join and stay connected between studies."""
    from dsml_flower.cli.journal import journal
    from dsml_flower.engines.consortium import hosting
    from dsml_flower.engines.consortium.register import Register

    with journal():
        hosting.serve(Register(folder))


@consortium.command()
@folder_argument
@json_option
def status(folder: Path, as_json: bool) -> None:
    """Show each site, its approvals, the open requests, and the studies that are waiting or running."""
    from dsml_flower.engines.consortium.register import Register
    from dsml_flower.engines.consortium.status import consortium_status, consortium_summary
    from dsml_flower.report.terminal import show

    state = consortium_status(Register(folder))
    if as_json:
        click.echo(json.dumps(state, indent=1, default=str))
    else:
        show(consortium_summary(state))


@consortium.command()
@folder_argument
@click.argument("name")
def remove(folder: Path, name: str) -> None:
    """Withdraw a site's key or invitation, at once."""
    from dsml_flower.engines.consortium.register import Register

    Register(folder).remove(name)
    say(f"Removed '{name}'. The approvals that named its key are void. A new invitation would let it join again.")


@consortium.command()
@folder_argument
@click.argument("id")
def withdraw(folder: Path, id: str) -> None:
    """Take a request back, at every site. The approvals that it was given end too."""
    from dsml_flower.engines.consortium.open_requests import OpenRequests
    from dsml_flower.engines.consortium.register import Register

    requests = OpenRequests(Register(folder))
    requests.withdraw(id)
    say(f"Request {id} is withdrawn.")
    unaware = requests.wait_until_void(id)
    if unaware:
        say(f"At {sites_named(unaware)} it becomes void at the next connection.")


@consortium.command()
@folder_argument
def renew(folder: Path) -> None:
    """Renew the coordinator's certificate. Nothing need be restarted, and the sites need nothing new."""
    from dsml_flower.engines.consortium import certificates, protocol
    from dsml_flower.engines.consortium.register import Register

    certificates.issue(folder, protocol.host_and_port(Register(folder).settings.address)[0])
    say(f"The new certificate ends on {certificates.end_of(folder):%Y-%m-%d}.", *certificates.warnings(folder))
