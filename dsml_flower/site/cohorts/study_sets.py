"""A study's sets of rows at one site, as bits over all the rows that the site has seen.

A *division* cuts the rows into sets, as a category does into its levels. A set is *shown* if the study's result gives
sums over it, and its *role* says what it is a level of. A *reading* is a column's values, or the members of one group,
shown or not. *Checksums* of a set or a reading tell by how many patients it differs from another. The *ledger* is the
site's open memory of earlier studies.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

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
from dsml_flower.site.cohorts.memory import Ledger, Placement, digest_of_members
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.patients.settings import Identities
from dsml_flower.tables.schema import Schema
from dsml_flower.tables.table import Table

_WORD_BITS = 64


@dataclass(frozen=True)
class StudySets:
    """The sets of which a result shows sums, and the checksums of every group and of each column's values."""

    roles: list[Role]  # of each set. All the study's rows come first
    bits: np.ndarray  # a line of words for each set
    cohort: str  # the digest of the first
    checksums: np.ndarray
    readings: list[Reading]  # without their checksums, which are the site's own or the total's
    reading_checksums: np.ndarray
    new_rows: RowSecrets  # which the memory must take in before any of these bits

    def overlaps_with(self, others: Iterable[np.ndarray]) -> np.ndarray:
        """Return the numbers of shared rows, with a line for each set and a column for each of the others."""
        columns = [np.empty((0, len(self.bits)), np.int64)]
        for other in others:
            words = min(len(other), self.bits.shape[1])
            shared = np.bitwise_count(self.bits[:, :words] & other[:words])
            columns.append(shared.sum(axis=1, dtype=np.uint32)[None])
        return np.concatenate(columns).T


class _PackedSets(NamedTuple):
    """Every set of a study, shown or not. Each field has an entry for each set."""

    divisions: list[Division]  # of which the set is a cell
    roles: list[Role]
    set_bytes: np.ndarray  # a bit for each row that the site has seen


def measure_sets(
    rows: StudyRows,
    options: ColumnOptions,
    schema: Schema | None,
    detail: Detail,
    ledger: Ledger,
    n_checksums: int,
    policy: Policy,
) -> StudySets:
    """Find the study's sets among all the rows that the site has seen, and take their checksums."""
    placement = ledger.place(_identities_of(rows.table))
    cells_by_division = sets_in(rows.table, rows.parts, schema, rows.split, detail, policy)
    divisions, roles, set_bytes = _pack(cells_by_division, placement, is_model=not options.describing)

    # A column is checksummed like a set, with a weight for each row that is a digest of its value.
    salt = ledger.salt("values")
    columns = [(name, weights_of(column, salt)) for name, column in summed_columns(rows.table, schema, options)]
    if has_slopes(schema, detail):  # Which rows stand behind the slopes is a reading too.
        columns.append((SLOPES, behind_slopes(rows.table, detail, policy)))
    weights = np.zeros((len(columns), len(placement.secrets.rows)), np.uint16)
    for line, (_, row_weights) in zip(weights, columns, strict=True):
        line[placement.positions] = row_weights

    def weights_in(block: slice) -> np.ndarray:
        """Return the weights of a block of rows: 0 or 1 for each set, and then those of each column."""
        members = np.unpackbits(set_bytes[:, block.start // 8 :], axis=1, count=block.stop - block.start)
        return np.vstack([members, weights[:, block]])

    all_checksums = checksums_of(weights_in, placement.secrets, n_checksums)
    set_checksums, column_checksums = np.split(all_checksums, [len(divisions)])
    shown = [place for place, division in enumerate(divisions) if division.shows_sums]
    groups = [place for place, division in enumerate(divisions) if division.name]
    readings = [Reading(divisions[place].name, is_group=True) for place in groups]
    readings += [Reading(name, is_group=False) for name, _ in columns]
    reading_checksums = [set_checksums[groups], column_checksums]

    # A mean within a group is a reading of its own.
    averaged = [] if schema is None else averaged_features(schema)
    summed = [] if schema is None else summed_features(schema)
    averaged_indices = [summed.index(column) for column in averaged]
    for place, division in enumerate(divisions):
        if averages_within(division):
            members = np.flatnonzero(np.unpackbits(set_bytes[place], count=len(placement.secrets.rows)))
            readings += [Reading(name, is_group=False, within_group=True) for name, _ in averaged]
            checksums = _checksums_within(members, weights, averaged_indices, placement.secrets, n_checksums)
            reading_checksums.append(checksums)

    bits = set_bytes[shown].view("<u8")
    return StudySets(
        roles=[roles[place] for place in shown],
        bits=bits,
        cohort=digest_of_members(bits[0]),
        checksums=set_checksums[shown],
        readings=readings,
        reading_checksums=np.vstack(reading_checksums),
        new_rows=RowSecrets(*(secrets[placement.known_rows :] for secrets in placement.secrets)),
    )


def _pack(
    cells_by_division: Iterable[tuple[Division, np.ndarray]], placement: Placement, is_model: bool
) -> _PackedSets:
    """Turn each cell of each division of the table into bits over all the rows that the site has seen."""
    n_words = math.ceil(len(placement.secrets.rows) / _WORD_BITS)
    divisions: list[Division] = []
    roles: list[Role] = []
    packed: list[np.ndarray] = []
    for division, cells in cells_by_division:
        placed = np.full(n_words * _WORD_BITS, -1, np.int16)
        placed[placement.positions] = cells
        divisions += [division] * division.size
        roles += roles_in(division, is_model=is_model)
        packed += [np.packbits(placed == cell) for cell in range(division.size)]
    return _PackedSets(divisions, roles, np.array(packed))


def _checksums_within(
    members: np.ndarray, weights: np.ndarray, averaged_indices: list[int], secrets: RowSecrets, length: int
) -> np.ndarray:
    """Return the checksums of the averaged columns, over the rows of one group."""
    member_secrets = RowSecrets(secrets.rows[members], secrets.patients[members])
    return checksums_of(lambda block: weights[:, members[block]][averaged_indices], member_secrets, length)


def overlaps_with_memory(sets: StudySets, within: np.ndarray, ledger: Ledger) -> np.ndarray:
    """Return the rows that the study's sets share with each of the memory's. `within` has those among themselves.

    If they are sums and differences of sets that the memory has, their overlaps are the same sums and differences of
    stored ones, and no earlier set's bits are read.
    """
    members = [earlier.members for earlier in ledger.sets()]  # the digest of each earlier set's bits
    numbers = {digest: number for number, digest in enumerate(members)}
    digests = map(digest_of_members, sets.bits) if members else ()
    # For each set that the study repeats, this maps its number in the memory to its place in the study.
    places = {numbers[digest]: place for place, digest in enumerate(digests) if digest in numbers}
    repeated = sorted(places)
    coefficients = made_of(within, [places[number] for number in repeated])
    if coefficients is not None:
        return coefficients @ ledger.overlaps_with_all(repeated)
    distinct, columns = np.unique(members, return_inverse=True)
    return sets.overlaps_with(map(ledger.members, distinct))[:, columns]


def _identities_of(table: Table) -> Identities:
    """Return the digests of the rows and their patients.

    Where only the study says which column is the patient, a patient goes by the smallest digest of their rows.
    """
    identities = table.identities
    patients = table.patient_numbers
    assert identities is not None
    if patients is None or not np.array_equal(identities.rows, identities.patients):
        return identities
    smallest_digest = np.full(patients.max(initial=0) + 1, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(smallest_digest, patients, identities.rows)
    return Identities(identities.rows, smallest_digest[patients])
