"""What the coordinator has settled with the sites so far, and the `Federation` that any job gets from it.

An *agreement* is the result of merging the sites' accounts of their columns. A *rough* size is the rounded one that a
site tells when its rules are for the masked total; the census then gives the exact total over all sites.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from dsml_flower.protocol.messages import Header, Reply
from dsml_flower.protocol.shared_trips import Exchange
from dsml_flower.protocol.sites import Federation, Member
from dsml_flower.study.census import Counted, shared_out
from dsml_flower.study.jobs import ALL_ROWS, Held
from dsml_flower.study.leverage import LeverageCheck
from dsml_flower.study.link import Link
from dsml_flower.study.participants import Participants
from dsml_flower.study.pooling import Pool
from dsml_flower.tables.agreement.result import Agreement
from dsml_flower.tables.schema import Schema

HeldKey = int | str | None  # the part or the site that is held back; None is nothing


def held_of(key: HeldKey) -> Held:
    """Return what a fit holds back, from the key under which its agreement and its schema are stored."""
    if key is None:
        return ALL_ROWS
    if isinstance(key, str):
        return Held(site=key)
    return Held(parts=(key,))


@dataclass
class StudyState:
    """Each step of a `Session` fills in some of these fields."""

    link: Link
    header: Header
    participants: Participants
    heard: dict[type[Reply], None]  # the types of reply so far, in order
    agreements: dict[HeldKey, Agreement] = field(default_factory=dict)  # the columns
    schemas: dict[HeldKey, Schema] = field(default_factory=dict)  # the columns with the model's terms
    # The rest is for a masked study.
    counted: Counted | None = None  # by the census
    leverage: LeverageCheck | None = None
    pool: Pool | None = None
    turns: dict[str, tuple[int, ...]] = field(default_factory=dict)  # the sites left out in turn, with rows by part

    def sites(self, held: Held = ALL_ROWS, exchange: Exchange | None = None, all_classes: bool = False) -> Federation:
        """Return the sites with the rows that are not `held` back.

        With `all_classes`, the outcome is that of all rows, so that any two folds' margins are of the same pairs.
        """
        fold = held.parts[0] if held.parts else None
        inner_fold = held.parts[1] if len(held.parts) > 1 else None
        header = replace(self.header, fold=fold, also=inner_fold)
        members = self._members(held, header.parts_held_back())
        n_rows = sum(member.n_rows for member in members.values())
        sites = Federation(
            exchange or self.link.exchange,
            replace(header, schema=self._schema(held, all_classes), rows_in_all=n_rows),
            members,
            self.heard,
            totals=None if self.pool is None else self.pool.totals,
            delivered=held == ALL_ROWS,
            idle={site: self.participants.introductions[site].fingerprint for site in self.participants.idle},
            whole_schema=self._schema(ALL_ROWS, all_classes),
        )
        if held.site and self.participants.masked:
            return sites.without([held.site])
        return sites

    def _schema(self, held: Held, all_classes: bool) -> Schema:
        """Return the fit's schema or, until the model has its terms, that of the agreed columns."""
        schema = self.schemas.get(held.schema_key) or self.agreements[held.schema_key].settled()
        if all_classes and schema.outcome.names != self.schemas[None].outcome.names:
            return replace(schema, outcome=self.schemas[None].outcome)
        return schema

    def _members(self, held: Held, held_parts: Sequence[int]) -> dict[str, Member]:
        """Return the job's sites. A site that a masked study leaves out stays among them, so the masks cancel."""
        nodes = self.link.roster.nodes  # It is sorted afresh at each use.
        class_counts = self.agreements[held.schema_key].class_counts
        rows = self._training_rows(held_parts)
        patients = self._patients_by_site()
        members = {}
        for site, reply in self.participants.active.items():
            if site == held.site and not self.participants.masked:
                continue
            members[site] = Member(
                n_rows=rows[site],
                fingerprint=reply.fingerprint,
                class_counts=class_counts[site],
                groups=None if held.parts else patients[site],
                is_small=reply.summary.rows == 0,
                node=nodes.get(site, 0),
            )
        return members

    def _training_rows(self, held_parts: Sequence[int]) -> dict[str, int]:
        """Return each site's number of rows outside the held-back parts.

        After a census, the sites that told only a rough size share what is left of the exact total, in proportion to
        those sizes.
        """
        participants = self.participants
        rows = {}
        for site in participants.active:
            n_held_back = sum(participants.rows_in_part(site, part) for part in held_parts)
            rows[site] = participants.rows_without(site, None) - n_held_back
        if self.counted is None:
            return rows

        exact = {site: n_rows for site, n_rows in rows.items() if not participants.tells_roughly(site)}
        for site, rows_by_part in self.turns.items():  # A site that may be left out has told its exact rows.
            exact[site] = sum(n_rows for part, n_rows in enumerate(rows_by_part) if part not in held_parts)
        rough = {site: n_rows for site, n_rows in rows.items() if site not in exact}
        return shared_out(self.counted.census.sizes(self.header.split, held_parts).rows, exact, rough)

    def _patients_by_site(self) -> Mapping[str, int | None]:
        """Return each site's number of patients in all its rows, or None if no column (⟦group⟧) names the patient.

        After a census, the sites that told only a rough size share what is left of the exact total of patients, in
        proportion to their rough numbers of rows.
        """
        participants = self.participants
        patients = {site: summary.groups for site, summary in participants.summaries.items()}
        if self.counted is None or self.header.options.group is None:
            return patients
        exact = {site: n_patients for site, n_patients in patients.items() if n_patients is not None}
        rough = {site: participants.rows_without(site, None) for site in patients if participants.tells_roughly(site)}
        return shared_out(self.counted.groups, exact, rough)
