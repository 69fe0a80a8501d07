"""A study's sets of rows at one site, as bits over all the rows that the site has seen."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from dsml_flower.disclosure.checksums import RowSecrets, checksums_of
from dsml_flower.disclosure.cohort_sets import (
    SLOPES,
    Detail,
    Division,
    Role,
    averaged_features,
    averages_within,
    behind_slopes,
    has_slopes,
    roles_in,
    sets_in,
    summed_columns,
    summed_features,
    weights_of,
)
from dsml_flower.disclosure.policy import Policy
from dsml_flower.disclosure.readings import Reading
from dsml_flower.disclosure.rule import StudyRows
from dsml_flower.disclosure.spans import made_of
from dsml_flower.site.cohorts.memory import Ledger, digest_of_members
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.patients.settings import Identities
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table

_WORD_BITS = 64


@dataclass(frozen=True)
class StudySets:
    """Those of which a result shows sums, and then the checksums of every group and of each column's values."""

    roles: list[Role]  # of each set. All the study's rows come first
    bits: np.ndarray  # a line of words for each set
    cohort: str  # the digest of the first
    checksums: np.ndarray
    readings: list[Reading]  # without their checksums, which are the site's own or the total's
    reading_checksums: np.ndarray
    new_rows: RowSecrets  # which the memory must take in before any of these bits

    def overlaps_with(self, others: Iterable[np.ndarray]) -> np.ndarray:
        """A line for each set, and a column for each of the others."""
        columns = [np.empty((0, len(self.bits)), np.int64)]
        for other in others:
            words = min(len(other), self.bits.shape[1])
            shared = np.bitwise_count(self.bits[:, :words] & other[:words])
            columns.append(shared.sum(axis=1, dtype=np.uint32)[None])
        return np.concatenate(columns).T


def measure_sets(
    rows: StudyRows,
    options: ColumnOptions,
    schema: Schema | None,
    detail: Detail,
    ledger: Ledger,
    checksums: int,
    policy: Policy,
) -> StudySets:
    placement = ledger.place(_identities_of(rows.table))
    rows_seen = len(placement.secrets.rows)
    padded_length = -(-rows_seen // _WORD_BITS) * _WORD_BITS

    divisions, packed = list[Division](), list[np.ndarray]()  # for each set
    roles = list[Role]()
    for division, cells in sets_in(rows.table, rows.parts, schema, rows.split, detail, policy):
        placed = np.full(padded_length, -1, np.int16)
        placed[placement.positions] = cells
        divisions += [division] * division.size
        roles += roles_in(division, is_model=not options.describing)
        packed += [np.packbits(placed == cell) for cell in range(division.size)]
    set_bytes = np.array(packed)

    salt = ledger.salt("values")
    columns = [(name, weights_of(column, salt)) for name, column in summed_columns(rows.table, schema, options)]
    if has_slopes(schema, detail):
        columns.append((SLOPES, behind_slopes(rows.table, detail, policy)))
    weights = np.zeros((len(columns), rows_seen), np.uint16)
    for line, (_, of_rows) in zip(weights, columns, strict=True):
        line[placement.positions] = of_rows

    def weights_in(block: slice) -> np.ndarray:
        members = np.unpackbits(set_bytes[:, block.start // 8 :], axis=1, count=block.stop - block.start)
        return np.vstack([members, weights[:, block]])

    of_sets, of_columns = np.split(checksums_of(weights_in, placement.secrets, checksums), [len(divisions)])
    shown = [place for place, division in enumerate(divisions) if division.shows_sums]
    groups = [place for place, division in enumerate(divisions) if division.name]
    readings = [Reading(divisions[place].name, is_group=True) for place in groups]
    readings += [Reading(name, is_group=False) for name, _ in columns]
    reading_checksums = [of_sets[groups], of_columns]

    averaged = [] if schema is None else averaged_features(schema)
    summed = [] if schema is None else summed_features(schema)
    lines = [summed.index(column) for column in averaged]
    for place, division in enumerate(divisions):
        if averages_within(division):
            members = np.flatnonzero(np.unpackbits(set_bytes[place], count=rows_seen))
            readings += [Reading(name, is_group=False, within_group=True) for name, _ in averaged]
            reading_checksums.append(_checksums_within(members, weights, lines, placement.secrets, checksums))

    bits = set_bytes[shown].view("<u8")
    return StudySets(
        roles=[roles[place] for place in shown],
        bits=bits,
        cohort=digest_of_members(bits[0]),
        checksums=of_sets[shown],
        readings=readings,
        reading_checksums=np.vstack(reading_checksums),
        new_rows=RowSecrets(*(secrets[placement.known_rows :] for secrets in placement.secrets)),
    )


def _checksums_within(
    members: np.ndarray, weights: np.ndarray, lines: list[int], secrets: RowSecrets, length: int
) -> np.ndarray:
    of_members = RowSecrets(secrets.rows[members], secrets.patients[members])
    return checksums_of(lambda block: weights[:, members[block]][lines], of_members, length)


def overlaps_with_memory(sets: StudySets, within: np.ndarray, ledger: Ledger) -> np.ndarray:
    """A column for each set of the memory. `within` has the overlaps of the study's sets with each other.

    If those are made of sets that the memory has, it has their overlaps too, and no earlier set's bits are read.
    """
    members = [earlier.members for earlier in ledger.sets()]
    numbers = {digest: number for number, digest in enumerate(members)}
    digests = map(digest_of_members, sets.bits) if members else ()
    places = {numbers[digest]: place for place, digest in enumerate(digests) if digest in numbers}
    repeated = sorted(places)
    coefficients = made_of(within, [places[number] for number in repeated])
    if coefficients is not None:
        return coefficients @ ledger.overlaps_with_all(repeated)
    distinct, columns = np.unique(members, return_inverse=True)
    return sets.overlaps_with(map(ledger.members, distinct))[:, columns]


def _identities_of(table: Table) -> Identities:
    """Where only the study says which column is the patient, a patient goes by the least of their rows."""
    identities, patients = table.identities, table.patient_numbers
    assert identities is not None
    if patients is None or not np.array_equal(identities.rows, identities.patients):
        return identities
    least = np.full(patients.max(initial=0) + 1, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(least, patients, identities.rows)
    return Identities(identities.rows, least[patients])
