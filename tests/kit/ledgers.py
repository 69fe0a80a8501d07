"""A real site's folder, and private studies that spend its budget as the gate would, with made-up replies."""

import secrets
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dsml_flower.disclosure.privacy.accounting import rho_for
from dsml_flower.protocol.messages import Header, Proposal
from dsml_flower.protocol.offers import RosterLine, choose_nonces
from dsml_flower.site import audit
from dsml_flower.site.ledger.account import Terms, account_of
from dsml_flower.site.ledger.statement import statement_of
from dsml_flower.site.site import Call
from dsml_flower.site.site_file import read_site_file, site_from
from dsml_flower.tables.options import ColumnOptions

DELTA = 1e-6
SENT = {"outcome": "sent", "shapes": {}, "bytes": 0, "rows_disclosed": 0, "digest": ""}


def write_site(folder: Path, policy: str = "", tables: dict[str, str] | None = None) -> Path:
    """Write a site.toml, and any of its tables' files that is not there. The site has its folder's name."""
    folder.mkdir(exist_ok=True)
    text = f'format-version = 1\nname = "{folder.name}"\nout = "."\n'
    for name, file in ({"data": "data.csv"} if tables is None else tables).items():
        text += f'[tables.{name}]\nfile = "{file}"\n'
        if not (folder / file).exists():
            (folder / file).write_text("age,label\n50,1\n")
    (folder / "site.toml").write_text(f"{text}[policy]\n{policy}\n")
    return folder


def spending(folder: Path, table: str = "data") -> dict:
    budget = statement_of(read_site_file(folder / "site.toml")).as_dict()
    assert budget["fault"] is None, budget["fault"]
    return next(spent for spent in budget["tables"] if spent["table"] == table)


class Run(NamedTuple):
    """One run of a study, once it has been opened."""

    number: int
    terms: Terms
    table: str | None
    roster: tuple[RosterLine, ...] = ()
    is_repeat: bool = False

    def account(self, folder: Path):
        header = Header(options=ColumnOptions(), proposal=Proposal(purpose="a trial", table=self.table))
        return account_of(Call(site_from(folder / "site.toml", in_consortium=False), self.number, header))

    def ask(self, folder: Path, step: int = 0, share: float = 0.25, size: int = 4) -> list[int]:
        """Return a site's reply, once that is logged."""

        def compute():
            return {"sums": np.random.default_rng().integers(1 << 62, size=size)}

        drawn = self.account(folder).draw(self.terms, self.roster, f"step {step}", share * self.terms.rho, compute)
        audit.append(folder, folder.name, self.number, ["noisy"], SENT | {"study": "a trial"} | drawn.audit_facts)
        return drawn.arrays["sums"].tolist()


def opened(folders: list[Path], settings: str = "first", epsilon: float = 1.0, table: str | None = None) -> Run:
    run = Run(secrets.randbits(62), Terms(settings, rho_for(epsilon, DELTA), epsilon, DELTA), table)
    accounts = {folder.name: run.account(folder) for folder in folders}
    keys = {name: account.key.public for name, account in accounts.items()}
    choice = choose_nonces(keys, {name: account.offer(run.terms) for name, account in accounts.items()})
    roster = tuple(RosterLine(name, keys[name], choice.nonces[name]) for name in keys)
    return run._replace(roster=roster, is_repeat=choice.is_repeat)


def spend(folder: Path, settings: str = "first", epsilon: float = 1.0, table: str | None = None) -> list[int]:
    """Run a study of one reply at one site."""
    return opened([folder], settings, epsilon, table).ask(folder)
