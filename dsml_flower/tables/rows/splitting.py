"""Dividing rows: one table into simulated sites, and a site's rows into folds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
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
from dsml_flower.tables.table import Column, Table

MAX_SITES = 1_000

Folds = list[tuple[int, ...]]  # for each, the neighbouring parts that it holds back


@dataclass(frozen=True, kw_only=True)
class Split:
    """How a site deals its rows into parts: `count` equal ones, after the share `holdout` (part 0) if there is one."""

    count: int = 1
    holdout: float = 0.0
    seed: int = 0
    inner: bool = False  # the `count` parts serve only to choose settings, and no performance is reported from them
    by_site: bool = False  # each whole site is held back in turn

    @property
    def folds(self) -> range:
        """The parts that are held back in turn."""
        return range(self.part_count if self.count > 1 else bool(self.holdout))

    @property
    def part_count(self) -> int:
        return max(self.count, 1) + bool(self.holdout)

    @property
    def validated(self) -> range:
        """The folds whose scores are reported."""
        return range(bool(self.holdout)) if self.inner else self.folds

    def joinings(self) -> Iterator[Folds]:
        """The folds after no join, after one, and so on until two are left. A holdout is never joined.

        Each step joins the two smallest neighbours, and the order never depends on the data. So of any two studies'
        folds, one's are made of the other's, and their difference lays no part bare that the finer study did not.
        """
        folds: Folds = [(part,) for part in self.folds]
        apart, folds = folds[: bool(self.holdout)], folds[bool(self.holdout) :]
        yield apart + folds
        while len(folds) > 2:
            sizes = [len(first) + len(second) for first, second in pairwise(folds)]
            at = sizes.index(min(sizes))
            folds[at : at + 2] = [folds[at] + folds[at + 1]]
            yield apart + folds

    def joined(self, joins: int) -> Folds:
        """The folds after so many joins, or after as many as there can be."""
        *_, folds = islice(self.joinings(), joins + 1)
        return folds

    def smallest_part(self, table: Table, *, patients: bool = False) -> int | None:
        """Its rows, or its patients."""
        if not self.folds:
            return None
        if len(self.folds) > table.rows:
            return 0
        parts = self.parts(table)
        if patients and table.patient_numbers is not None:
            parts = parts[np.unique(table.patient_numbers, return_index=True)[1]]
        return int(np.bincount(parts, minlength=self.part_count).min())

    def parts(self, table: Table) -> np.ndarray:
        """Deal the shuffled patients out class by class, so that every part has the site's mix of classes."""
        if not self.folds or not table.rows:
            return np.zeros(table.rows, np.int64)
        labels, patients = _patients(table)
        order = np.random.default_rng(self.seed).permutation(len(labels))
        order = order[np.argsort(labels[order], kind="stable")]
        turn, parts = np.arange(len(labels)), np.zeros(len(labels), np.int64)
        rest = order[np.floor((turn + 1) * self.holdout + 0.5) == np.floor(turn * self.holdout + 0.5)]
        parts[rest] = bool(self.holdout) + turn[: len(rest)] % self.count
        return parts[patients]


def _patients(table: Table) -> tuple[np.ndarray, np.ndarray | slice]:
    """Each patient's class, which is the rarest among their rows, and each row's patient."""
    labels = np.zeros(table.rows, int) if table.labels is None else class_indices(table.labels)
    together = _kept_together(table)
    if together is None:
        return labels, slice(None)
    rarest_first = np.argsort(np.bincount(labels)[labels], kind="stable")
    first = np.unique(together[rarest_first], return_index=True)[1]
    return labels[rarest_first[first]], np.unique(together, return_inverse=True)[1]


def _kept_together(table: Table) -> np.ndarray | None:
    """A number for each row, so that neither a patient nor a cluster of ⟦group⟧ is divided."""
    patients, groups = table.declared_patients, table.groups
    if patients is None or groups is None or not table.rows:
        return table.patient_numbers
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    first_group = int(patients.max()) + 1
    nodes = first_group + int(groups.max()) + 1
    links = coo_array((np.ones(table.rows, bool), (patients, first_group + groups)), shape=(nodes, nodes))
    return connected_components(links, directed=False)[1][patients]


def class_indices(labels: Column) -> np.ndarray:
    """Indices that do not depend on how the labels are spelled."""
    keys = [folded_key(name) for name in labels.levels or ()]
    order = sorted(set(keys), key=natural_order)
    return np.array([order.index(key) for key in keys], int)[labels.values]


def split_at_random(
    table: Table, sites: int, skew: float | None, seed: int, by: str | Column = "label"
) -> dict[str, Table]:
    """Even, stratified parts; or, with `skew`, each stratum shared out by a draw from Dirichlet(skew).

    The strata are the classes, a column's levels or tenths or, `by` quantity, all rows as one. Sites that keep a memory
    must get the same patients in every study, so their rows are dealt by identity, and their parts are less even.
    """
    together = _kept_together(table)
    patient_count = table.rows if together is None else len(np.unique(together))
    if not 1 <= sites <= (most := min(MAX_SITES, patient_count)):
        unit = "rows" if together is None else "patients"
        raise InputError(f"⟦sites⟧ must be between 1 and {most:,} for {patient_count:,} {unit}.")
    if table.identities is not None:
        from dsml_flower.tables.rows.dealing import (
            owners_by_identity,  # it needs pandas, which a site's handlers do not
        )

        owner = owners_by_identity(table.identities, together, sites, skew, seed, _lasting_strata(table, by))
    elif skew is None:
        owner = Split(count=sites, seed=seed).parts(table)
    else:
        labels, patients = _patients(table)
        if isinstance(by, Column):  # a patient goes by their first row
            firsts = slice(None) if together is None else np.unique(together, return_index=True)[1]
            labels = _strata(by)[firsts]
        elif by == "quantity":
            labels = np.zeros_like(labels)
        owner = _skewed_owners(labels, sites, skew, np.random.default_rng(seed))[patients]
    return _dealt(table, owner, sites)


def dealt_to_the_first(table: Table, sites: int) -> dict[str, Table]:
    return _dealt(table, np.zeros(table.rows, int), sites)


def _dealt(table: Table, owner: np.ndarray, sites: int) -> dict[str, Table]:
    table = replace(table, origin=replace(table.origin, dealt=True))
    return _as_sites(table, {f"site-{at + 1:0{len(str(sites))}}": np.flatnonzero(owner == at) for at in range(sites)})


def _lasting_strata(table: Table, by: str | Column) -> np.ndarray:
    """A category's levels go by their names, since their numbers change when a level has no row left."""
    column = table.labels if isinstance(by, str) and by == "label" else by
    if not isinstance(column, Column):
        return np.zeros(table.rows, int)
    if column.levels is None:
        return _strata(column) + 1
    numbers = [crc32(folded_key(level).encode(errors="replace")) for level in column.levels]
    return np.array([0, *numbers])[column.values + 1]


def _strata(column: Column) -> np.ndarray:
    if column.levels is not None or (missing := column.missing()).all():
        return np.nan_to_num(column.values, nan=-1)
    tenths = np.quantile(column.values[~missing], np.arange(1, 10) / 10)
    return np.where(missing, -1, np.searchsorted(tenths, column.values))


def _skewed_owners(labels: np.ndarray, sites: int, skew: float, random: np.random.Generator) -> np.ndarray:
    owner = np.empty(len(labels), int)
    for label in np.unique(labels):
        rows = random.permutation(np.flatnonzero(labels == label))
        bounds = np.cumsum(random.dirichlet(np.full(sites, skew)))[:-1] * len(rows)
        owner[rows] = np.searchsorted(bounds, np.arange(len(rows)) + 0.5)
    least = max(1, min(10, len(labels) // (2 * sites)))
    for site in range(sites):  # a strong skew leaves sites empty, so they take a few rows from the largest
        while np.sum(owner == site) < least:
            owner[random.choice(np.flatnonzero(owner == np.bincount(owner).argmax()))] = site
    return owner


def split_by_column(table: Table, name: str, options: ColumnOptions, emptied: Iterable[str] = ()) -> dict[str, Table]:
    """The `emptied` sites, of which all rows may have been left out, get a table all the same."""
    column = table.columns[name]
    if missing := int(column.missing().sum()):
        raise InputError(f"Column {quoted(name)} names no site in {missing:,} rows. Fill it in, or remove those rows.")
    groups: dict[str, dict[str, int]] = {}
    for code, site in enumerate(column.levels or ()):
        groups.setdefault(options.level_key(name)(site), {})[site] = code
    alike = [group for group in groups.values() if len(set(map(level_key, group))) > 1]
    if alike and not options.lists("merge_levels", name):
        raise InputError(
            f"Column {quoted(name)} names the sites {listed(alike[0])}. Use ⟦merge_levels⟧ if they are one site, or "
            "⟦distinct_levels⟧ if not."
        )
    if len(groups) > MAX_SITES:
        raise InputError(f"Column {quoted(name)} names {len(groups):,} sites, and the limit is {MAX_SITES:,}.")
    plain = str if options.lists("distinct_levels", name) else without_zero_fraction
    parts = in_natural_order(
        {
            plain(shortest(group)): np.flatnonzero(np.isin(column.values, list(group.values())))
            for group in groups.values()
        }
    )
    rest = {key: other for key, other in table.columns.items() if key != name or options.names_as_variable(name)}
    key = options.level_key(name)
    parts = {site: rows for site, rows in parts.items() if len(rows)}
    for site in map(plain, emptied):
        if key(site) not in map(key, parts):
            parts[site] = np.empty(0, int)
    sites = _as_sites(replace(table, columns=rest), in_natural_order(parts))

    def at_site(site: str, by_step: dict[str, dict[str, int]]) -> dict[str, Any]:
        return {
            step: sum(count for cell, count in counts.items() if key(cell) == key(site))
            for step, counts in by_step.items()
        }

    for site, own in sites.items():
        origin = replace(own.origin, patients_left_out=at_site(site, table.patients_left_out))
        sites[site] = replace(own, origin=replace(origin, **at_site(site, table.left_out)))
    return sites


def _as_sites(table: Table, parts: dict[str, np.ndarray]) -> dict[str, Table]:
    return {site: table.take(rows) for site, rows in parts.items()}
