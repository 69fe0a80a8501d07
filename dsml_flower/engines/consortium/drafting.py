"""Choosing a study's sites, and drafting the proposal that their operators are asked to approve.

A *presence* is what a site says of itself every few seconds: its tables, its limits and its decisions.
The *register* is the coordinator's folder, and a proposal's *fellows* are the study's sites.
"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime

from dsml_flower.engines.consortium.protocol import Presence
from dsml_flower.engines.consortium.register import Invited, Register
from dsml_flower.engines.consortium.tickets import Ticket
from dsml_flower.methods.regression.random_effects.census import FEWEST_GROUPS
from dsml_flower.protocol.messages import Fellow, Proposal
from dsml_flower.site.approvals.reply_names import name_of
from dsml_flower.site.site_file import DEFAULT_TABLE
from dsml_flower.study.analysis import Analysis
from dsml_flower.study.settings import FIT
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.notices import Notice
from dsml_flower.support.text import counted, listed, nearest, quoted, sites_named

# These settings are no concern of the sites, so a proposal leaves them out.
_COORDINATOR_SETTINGS = (
    "out",
    "consortium",
    "wait",
    "timeout",
    "strict",
    "jobs",
    "min_sites",
    "expected_sites",
    "model",
    "columns",
)


class Drafter:
    """Works out a study's sites and proposal from the register, which may change while the study waits."""

    def __init__(self, analysis: Analysis, register: Register, ticket: Ticket) -> None:
        """The `ticket` gives the study's purpose, and who asks for it."""
        self.analysis = analysis
        self.study = analysis.study
        self.register = register
        self.ticket = ticket
        self.absent: dict[str, str] = {}  # The sites that the caller has given up, each with the cause.
        self.notes: list[Notice] = []  # Why each other site of the consortium was not asked.

    def for_analysis(self, analysis: Analysis) -> "Drafter":
        """Return a drafter of another analysis, which has given up the same sites."""
        drafter = Drafter(analysis, self.register, self.ticket)
        drafter.absent = dict(self.absent)
        return drafter

    def sites(self) -> tuple[list[str], dict[str, Presence]]:
        """Return the names of the study's sites, and the latest presence of each that has called."""
        members = self.register.members()
        invited = {name: invitation for name, invitation in self.register.invited().items() if name not in members}
        presences = {name: seen.presence for name, seen in self.register.seen_of(members).items()}
        known = sorted([*members, *invited])
        expected = self.study.expected()
        if isinstance(expected, tuple):  # It holds the sites' names. Otherwise it is their number, or None.
            for name in expected:
                if name not in known:
                    raise InputError(f"The consortium has no site {quoted(name)}.{nearest(name, known)}")
            names = sorted(expected)
            self.notes = []
        else:
            names = self._eligible_sites(known, invited, presences)
            if expected not in (None, len(names)):
                raise InputError(f"The study would have {sites_named(names)}. Name its sites in ⟦expected_sites⟧.")
        if (self.study.min_sites or 0) > len(names):
            raise InputError(f"⟦min_sites⟧ is {self.study.min_sites}, but the study has {counted(len(names), 'site')}.")
        names = [name for name in names if name not in self.absent]
        return names, {name: presences[name] for name in names if name in presences}

    def _eligible_sites(
        self, known: list[str], invited: Mapping[str, Invited], presences: Mapping[str, Presence]
    ) -> list[str]:
        """Return the sites to ask when the study names none, and note why each other one is left out."""
        table = self._table(presences)
        now = datetime.now(UTC)
        left_out = {}
        for name, invitation in invited.items():
            if invitation.expires < now:
                left_out[name] = "its invitation expired unused"
        for name, presence in presences.items():
            if table not in presence.tables:
                left_out[name] = f"it has no table {quoted(table)}"
        self.notes = [
            Notice.about([name], f"Site {quoted(name)} was not asked: {cause}.")
            for name, cause in sorted(left_out.items())
        ]
        names = [name for name in known if name not in left_out]
        if not names:
            problem = f"No site has the table {quoted(table)}" if presences else "The consortium has no site yet"
            raise InputError(f"{problem}. See: dsml-flower consortium status {self.register.folder}")
        return names

    def _table(self, presences: Mapping[str, Presence]) -> str:
        """Return the name of the study's table: the one that it names, the only one, or the default."""
        tables = sorted({table for presence in presences.values() for table in presence.tables})
        if self.study.table is None and len(tables) > 1 and DEFAULT_TABLE not in tables:
            raise InputError(f"The sites have the tables {listed(tables)}. Choose one with ⟦table⟧.")
        return self.study.table or (tables[0] if len(tables) == 1 else DEFAULT_TABLE)

    def proposal(self, names: list[str], presences: Mapping[str, Presence]) -> Proposal:
        """Return what the operators of these sites are asked to approve."""
        study = self.study
        table = self._table(presences)
        members = self.register.members()
        self._require_feasible(names, presences, table)
        masked = study.masked or any(presence.min_sites_in_total > 1 for presence in presences.values())
        if study.epsilon is not None:
            masked = len(names) > 1
        replies = tuple(map(name_of, self.analysis.replies(masked)))
        settings = replace(study.without(*_COORDINATOR_SETTINGS), masked=masked, table=table).to_settings()
        settings |= self.analysis.stated_settings()
        return Proposal(
            purpose=self.ticket.purpose,
            asker=self.ticket.asker,
            table=table,
            fellows=tuple(Fellow(name, members[name].fingerprint) for name in names),
            masked=masked,
            replies=replies,
            settings=settings,
        )

    def _require_feasible(self, names: list[str], presences: Mapping[str, Presence], table: str) -> None:
        """Refuse what no approval could mend, before any operator is troubled."""
        without_table = [name for name in names if table not in presences[name].tables]
        if without_table:
            raise InputError(f"There is no table {quoted(table)} at {sites_named(without_table)}. Check ⟦table⟧.")
        need_more_sites = [name for name in names if presences[name].min_sites_in_total > len(names)]
        if need_more_sites:
            n_needed = presences[need_more_sites[0]].min_sites_in_total
            raise RunError(
                f"The policy of {sites_named(need_more_sites)} (min-sites-in-total) lets a sum leave only masked among "
                f"{n_needed} sites, and the study has {len(names)}. Add sites, or ask the operators."
            )
        self._require_enough_sites(len(names))
        refuse_rows = [name for name in names if not presences[name].allow_rows]
        needs = self.analysis.needs()
        if not needs.replies:
            raise InputError(
                f"{self.study.strategy_name} does not say which replies it asks for, so no site could approve it. "
                "List them in its needs()."
            )
        if "rows" in needs.kinds and refuse_rows:
            raise RunError(
                f"{self.study.strategy_name} sends training rows, which the policy of {sites_named(refuse_rows)} "
                "refuses (allow-rows = false). Use ⟦strategy=auto⟧, ⟦strategy=newton⟧, or ⟦row_free=True⟧ "
                "with dsvm or ensemble-svm."
            )
        self.study.check_recode_sites([*names, *self.absent])

    def _require_enough_sites(self, n_sites: int) -> None:
        if self.study.masked and n_sites < 2:
            raise InputError("⟦masked=True⟧ needs two sites or more. Add sites, or go without it.")
        if self.study.cv == "sites" and n_sites < 2:
            raise InputError("⟦cv=sites⟧ needs two sites or more. Use ⟦cv=5⟧.")
        has_random_sites = self.study.analysis == FIT and self.study.column_options().formulas().has_random_sites
        if has_random_sites and n_sites < FEWEST_GROUPS:
            raise InputError(
                f"A random effect of the site needs at least {FEWEST_GROUPS} sites, and the study has {n_sites}. Use "
                "⟦site_intercepts=True⟧."
            )
