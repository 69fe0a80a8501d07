"""Dividing rows: one table into simulated sites, and a site's rows into folds.

A unit is a set of rows that must stay together, such as a patient's. A row's owner is the index of its site.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import islice, pairwise
from typing import Any
from zlib import crc32

import numpy as np

from dsml_flower.support.errors import InputError
from dsml_flower.support.text import listed, quoted
from dsml_flower.tables.names import (
    folded_key,
    in_natural_order,
    level_key,
    natural_order,
    shortest,
    without_zero_fraction,
)
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.rows.nesting import require_groups_within_sites
from dsml_flower.tables.table import Column, Table

MAX_SITES = 1_000
FEWEST_FOLDS = 2
_OPTIONAL_COUNTS = (5, FEWEST_FOLDS)  # the numbers of parts that `auto` tries, in turn
_MIN_PATIENTS_PER_SKEWED_SITE = 10

Folds = list[tuple[int, ...]]  # Each fold is the tuple of neighbouring parts that it holds back.


@dataclass(frozen=True, kw_only=True)
class Split:
    """How a site deals its rows into parts: `count` equal ones, after the share `holdout` (part 0) if there is one."""

    count: int = 1
    holdout: float = 0.0
    seed: int = 0
    inner: bool = False  # the `count` parts serve only to choose settings, and no performance is reported from them
    by_site: bool = False  # each whole site is held back in turn
    optional: bool = False  # the study may begin again with fewer parts or none, if these are refused

    @property
    def may_be_given_up(self) -> bool:
        return self.optional and self.count in _OPTIONAL_COUNTS

    def at_its_plainest(self) -> "Split":
        """Return the split without any parts that the study may give up."""
        return replace(self, count=1, inner=False) if self.may_be_given_up else self

    @property
    def _n_holdout_parts(self) -> int:
        return 1 if self.holdout else 0

    @property
    def folds(self) -> range:
        """The parts that are held back in turn."""
        if self.count > 1:
            return range(self.part_count)
        return range(self._n_holdout_parts)

    @property
    def part_count(self) -> int:
        return max(self.count, 1) + self._n_holdout_parts

    @property
    def validated(self) -> range:
        """The folds whose scores are reported."""
        return range(self._n_holdout_parts) if self.inner else self.folds

    def joinings(self) -> Iterator[Folds]:
        """Yield the folds after no join, after one, and so on until two are left. A holdout is never joined.

        Each step joins the two smallest neighbours, and the order never depends on the data. So of any two studies'
        folds, one's are made of the other's, and their difference lays no part bare that the finer study did not.
        """
        unjoined: Folds = [(part,) for part in self.folds]
        holdout = unjoined[: self._n_holdout_parts]
        folds = unjoined[self._n_holdout_parts :]
        yield holdout + folds
        while len(folds) > 2:
            joined_sizes = [len(first) + len(second) for first, second in pairwise(folds)]
            index = joined_sizes.index(min(joined_sizes))
            folds[index : index + 2] = [folds[index] + folds[index + 1]]
            yield holdout + folds

    def joined(self, joins: int) -> Folds:
        """Return the folds after this many joins, or after as many as there can be."""
        stages = list(islice(self.joinings(), joins + 1))
        return stages[-1]

    def smallest_part(self, table: Table, *, patients: bool = False) -> int | None:
        """Return the number of rows, or of patients, in the smallest part. Return None if nothing is held back."""
        if not self.folds:
            return None
        if len(self.folds) > table.n_rows:
            return 0
        parts = self.parts(table)
        if patients and table.patient_numbers is not None:
            parts = parts[_first_rows(table.patient_numbers)]
        return int(np.bincount(parts, minlength=self.part_count).min())

    def parts(self, table: Table) -> np.ndarray:
        """Return each row's part.

        The shuffled patients are dealt out class by class, so that every part has the site's mix of classes.
        """
        if not self.folds or not table.n_rows:
            return np.zeros(table.n_rows, np.int64)
        classes, patient_of_row = _patient_classes(table)
        n_patients = len(classes)
        order = np.random.default_rng(self.seed).permutation(n_patients)
        order = order[np.argsort(classes[order], kind="stable")]
        # A patient joins the holdout at each turn on which the holdout's due size, rounded, goes up.
        turns = np.arange(n_patients)
        is_held_out = np.floor((turns + 1) * self.holdout + 0.5) != np.floor(turns * self.holdout + 0.5)
        remaining = order[~is_held_out]
        part_of_patient = np.zeros(n_patients, np.int64)
        part_of_patient[remaining] = self._n_holdout_parts + turns[: len(remaining)] % self.count
        return part_of_patient[patient_of_row]


def _first_rows(numbers: np.ndarray) -> np.ndarray:
    """Return the index at which each distinct number first occurs, in the numbers' order."""
    _, indices = np.unique(numbers, return_index=True)
    return indices


def _patient_classes(table: Table) -> tuple[np.ndarray, np.ndarray | slice]:
    """Return each patient's class, which is the rarest among their rows, and an index of each row's patient."""
    classes = np.zeros(table.n_rows, int) if table.labels is None else class_indices(table.labels)
    units = _undivided_units(table)
    if units is None:
        return classes, slice(None)  # Each row is a patient.
    class_sizes = np.bincount(classes)
    rarest_first = np.argsort(class_sizes[classes], kind="stable")
    rarest_rows = rarest_first[_first_rows(units[rarest_first])]
    _, patient_of_row = np.unique(units, return_inverse=True)
    return classes[rarest_rows], patient_of_row


def _undivided_units(table: Table) -> np.ndarray | None:
    """Number the rows so that no patient, cluster of ⟦group⟧ or random group is divided. None means each is a unit."""
    if table.origin.has_episodes and table.patient_numbers is None:
        raise InputError(
            "patients have several episodes, which a fold or a simulated site would divide. Name the patient's column "
            "with ⟦group⟧."
        )
    random_groups = None if table.random_groups is None else table.random_groups + 1  # A gap's -1 becomes 0.
    units = [numbers for numbers in (table.declared_patients, table.groups, random_groups) if numbers is not None]
    if not units or not table.n_rows:
        return table.patient_numbers
    return reduce(_joined_units, units)


def _joined_units(patients: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Number the rows so that neither of two kinds of unit is divided."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    # The graph has a node for each patient and then for each group. Every row links its patient with its group.
    first_group_node = int(patients.max()) + 1
    n_nodes = first_group_node + int(groups.max()) + 1
    links = coo_array((np.ones(len(patients), bool), (patients, first_group_node + groups)), shape=(n_nodes, n_nodes))
    _, component_of_node = connected_components(links, directed=False)
    return component_of_node[patients]


def class_indices(labels: Column) -> np.ndarray:
    """Return an index of each row's class that does not depend on how the labels are spelled."""
    keys = [folded_key(name) for name in labels.levels or ()]
    order = sorted(set(keys), key=natural_order)
    index_of_level = np.array([order.index(key) for key in keys], int)
    return index_of_level[labels.values]


def split_at_random(
    table: Table, sites: int, skew: float | None, seed: int, by: str | Column = "label"
) -> dict[str, Table]:
    """Deal a table to sites in even, stratified parts or, with `skew`, share out each stratum by Dirichlet(skew).

    The strata are the classes, a column's levels or tenths or, `by` quantity, all rows as one. A plan's sites, and
    those with a memory, must get the same patients in every study. So their rows are dealt by identity, less evenly.
    """
    units = _undivided_units(table)
    n_patients = table.n_rows if units is None else len(np.unique(units))
    max_sites = min(MAX_SITES, n_patients)
    if not 1 <= sites <= max_sites:
        noun = "rows" if units is None else "patients"
        raise InputError(f"⟦sites⟧ must be between 1 and {max_sites:,} for {n_patients:,} {noun}.")
    if table.identities is not None:
        # This needs pandas, which a site's handlers do not import.
        from dsml_flower.tables.rows.dealing import owners_by_identity

        owners = owners_by_identity(table.identities, units, sites, skew, seed, _lasting_strata(table, by))
    elif skew is None:
        owners = Split(count=sites, seed=seed).parts(table)
    else:
        strata, patient_of_row = _patient_classes(table)
        if isinstance(by, Column):
            strata = _strata(by)
            if units is not None:
                strata = strata[_first_rows(units)]  # A patient goes by their first row.
        elif by == "quantity":
            strata = np.zeros_like(strata)
        owners = _skewed_owners(strata, sites, skew, np.random.default_rng(seed))[patient_of_row]
    return dealt(table, owners, sites)


def deal_all_to_first_site(table: Table, sites: int) -> dict[str, Table]:
    """Give all rows to the first of the sites, and an empty table to each of the others."""
    return dealt(table, np.zeros(table.n_rows, int), sites)


def dealt(table: Table, owners: np.ndarray, n_sites: int) -> dict[str, Table]:
    """Return the tables of site-1, site-2 and so on, given the index of each row's site."""
    table = replace(table, origin=replace(table.origin, dealt=True))
    n_digits = len(str(n_sites))
    return {f"site-{index + 1:0{n_digits}}": table.take(np.flatnonzero(owners == index)) for index in range(n_sites)}


def _lasting_strata(table: Table, by: str | Column) -> np.ndarray:
    """Return a number for each row's stratum, which is 0 for a gap.

    A category's levels go by their names, since their codes change when a level has no row left.
    """
    column = table.labels if isinstance(by, str) and by == "label" else by
    if not isinstance(column, Column):
        return np.zeros(table.n_rows, int)
    if column.levels is None:
        return _strata(column) + 1
    checksums = [crc32(folded_key(level).encode(errors="replace")) for level in column.levels]
    return np.array([0, *checksums])[column.values + 1]


def _strata(column: Column) -> np.ndarray:
    """Return each row's level or, in a numeric column, its tenth. A gap gives -1."""
    is_missing = column.missing()
    if column.levels is not None or is_missing.all():
        return np.nan_to_num(column.values, nan=-1)
    deciles = np.quantile(column.values[~is_missing], np.arange(1, 10) / 10)
    return np.where(is_missing, -1, np.searchsorted(deciles, column.values))


def _skewed_owners(strata: np.ndarray, n_sites: int, skew: float, random: np.random.Generator) -> np.ndarray:
    """Return each patient's site, sharing out each stratum by a draw from Dirichlet(skew)."""
    owners = np.empty(len(strata), int)
    for stratum in np.unique(strata):
        members = random.permutation(np.flatnonzero(strata == stratum))
        shares = random.dirichlet(np.full(n_sites, skew))
        bounds = np.cumsum(shares)[:-1] * len(members)
        owners[members] = np.searchsorted(bounds, np.arange(len(members)) + 0.5)
    # A strong skew leaves sites empty, so they take a few patients from the largest.
    half_of_even_share = len(strata) // (2 * n_sites)
    min_patients = max(1, min(_MIN_PATIENTS_PER_SKEWED_SITE, half_of_even_share))
    for site in range(n_sites):
        while np.sum(owners == site) < min_patients:
            largest_site = np.bincount(owners).argmax()
            moved = random.choice(np.flatnonzero(owners == largest_site))
            owners[moved] = site
    return owners


def split_by_column(table: Table, name: str, options: ColumnOptions, emptied: Iterable[str] = ()) -> dict[str, Table]:
    """Split a table into the sites that a column names.

    The `emptied` sites, of which all rows may have been left out, get a table all the same.
    """
    column = table.columns[name]
    n_missing = int(column.missing().sum())
    if n_missing:
        raise InputError(
            f"Column {quoted(name)} names no site in {n_missing:,} rows. Fill it in, or remove those rows."
        )
    key = options.level_key(name)
    display_name = str if options.lists("distinct_levels", name) else without_zero_fraction
    rows_by_site = {}
    for codes_by_spelling in _spellings_of_sites(column, name, options):
        site = display_name(shortest(codes_by_spelling))
        rows_by_site[site] = np.flatnonzero(np.isin(column.values, list(codes_by_spelling.values())))
    rows_by_site = {
        site: row_indices for site, row_indices in in_natural_order(rows_by_site).items() if len(row_indices)
    }
    require_groups_within_sites(table, rows_by_site, options)
    for site in map(display_name, emptied):
        if key(site) not in map(key, rows_by_site):
            rows_by_site[site] = np.empty(0, int)

    columns = dict(table.columns)
    if not options.names_as_variable(name):
        del columns[name]
    table = replace(table, columns=columns)
    site_tables = {}
    for site, row_indices in in_natural_order(rows_by_site).items():
        site_table = table.take(row_indices)
        origin = replace(
            site_table.origin,
            patients_left_out=_counts_at_site(site, table.patients_left_out, key),
            **_counts_at_site(site, table.left_out, key),
        )
        site_tables[site] = replace(site_table, origin=origin)
    return site_tables


def _spellings_of_sites(column: Column, name: str, options: ColumnOptions) -> list[dict[str, int]]:
    """Return, for each site, the levels that spell its name and their codes. Refuse spellings that leave a doubt."""
    key = options.level_key(name)
    sites: dict[str, dict[str, int]] = {}
    for code, level in enumerate(column.levels or ()):
        sites.setdefault(key(level), {})[level] = code
    doubtful = [spellings for spellings in sites.values() if len(set(map(level_key, spellings))) > 1]
    if doubtful and not options.lists("merge_levels", name):
        raise InputError(
            f"Column {quoted(name)} names the sites {listed(doubtful[0])}. Use ⟦merge_levels⟧ if they are one site, or "
            "⟦distinct_levels⟧ if not."
        )
    if len(sites) > MAX_SITES:
        raise InputError(f"Column {quoted(name)} names {len(sites):,} sites, and the limit is {MAX_SITES:,}.")
    return list(sites.values())


def _counts_at_site(site: str, counts_by_step: dict[str, dict[str, int]], key: Callable[[str], str]) -> dict[str, Any]:
    """Return how many were left out at one site in each step, adding up the spellings of its name."""
    totals = {}
    for step, counts in counts_by_step.items():
        totals[step] = sum(count for spelling, count in counts.items() if key(spelling) == key(site))
    return totals
