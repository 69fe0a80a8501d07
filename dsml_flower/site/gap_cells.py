"""The cells that a site draws in one imputation: its gaps, and the observed cells that hide them."""

import hashlib
import math
from collections.abc import Iterable

import numpy as np

from dsml_flower.disclosure.gap_groups import Groups
from dsml_flower.disclosure.hidden_gaps import HIDDEN_GAPS, SetAside
from dsml_flower.protocol.gap_cover import Cover
from dsml_flower.site.site import Rows
from dsml_flower.tables.gaps import gaps_in
from dsml_flower.tables.table import Column


def private_seed(rows: Rows) -> int:
    """Return a seed that only the site can work out, and always the same. `rows` must have the uncompleted table.

    Whoever knew a site's random numbers would have, in each total, a linear equation in its patients' rows.
    """
    columns = [column for _, column in rows.design.paired_with(rows.table)]
    return _seed_from([*columns, *filter(None, [rows.table.labels])])


def cells_to_draw(rows: Rows, cover: Cover, chain: int) -> dict[str, np.ndarray]:
    """Flag, for each incomplete column, the rows of the uncompleted table in which one chain draws its value."""
    table = rows.table
    gaps = gaps_in(table, rows.schema)
    is_training = np.zeros(table.n_rows, bool)
    is_training[rows.training_indices] = True
    patients = np.arange(table.n_rows) if table.patient_numbers is None else table.patient_numbers
    cells = {}
    for name, shares in _shares_here(rows, cover).items():
        cells[name] = gaps[name]
        if shares == SetAside():
            continue
        is_observed = is_training & ~gaps[name]
        _, column = next(rows.design.paired_with(table, [rows.design.feature(name)]))
        chosen = _patients_set_aside(np.unique(patients[is_observed]), shares, _seed_from([column]), chain)
        cells[name] = gaps[name] | (is_observed & np.isin(patients, chosen))
    return cells


def _shares_here(rows: Rows, cover: Cover) -> dict[str, SetAside]:
    """Return the shares that the total calls for or any larger ones that the site's own rules or figures do."""
    if not len(rows.training_indices) or (rows.min_cell == 1 and not cover.at_each_site):
        return cover.columns
    table = rows.training
    gaps = gaps_in(table, rows.schema)
    groups = Groups.in_rows(table, rows.schema)
    shares = {}
    for name, in_total in cover.columns.items():
        evidence = groups.gaps_of(rows.design.feature(name), rows.schema, table.patients(), table.patients(gaps[name]))
        needed = [in_total]
        if rows.min_cell > 1:
            needed.append(HIDDEN_GAPS.set_aside(evidence, rows.site.policy))
        if cover.at_each_site:
            needed.append(HIDDEN_GAPS.for_own_figures(evidence, in_total, rows.site.policy))
        shares[name] = SetAside(max(share.always for share in needed), max(share.afresh for share in needed))
    return shares


def _patients_set_aside(candidates: np.ndarray, shares: SetAside, seed: int, chain: int) -> np.ndarray:
    """Choose among the patients who have a value, by chance alone, so that what is set aside is missing at random.

    Those who are always set aside depend only on the column, so other studies and folds of these rows choose them too.
    """
    priorities = np.random.default_rng(seed).random(candidates.max(initial=0) + 1)
    in_order = candidates[np.argsort(priorities[candidates])]
    n_always = math.ceil(shares.always * len(candidates))
    others = in_order[n_always:]
    # Under another share they are chosen anew, or two studies would set aside the same patients but for one.
    random = np.random.default_rng([seed, 1 + chain, *shares.afresh.as_integer_ratio()])
    n_afresh = math.floor(shares.afresh * len(candidates) + random.random())  # It is rounded up or down by chance.
    return np.concatenate([in_order[:n_always], random.permutation(others)[:n_afresh]])


def _seed_from(columns: Iterable[Column]) -> int:
    """Return a digest of the cells, which does not depend on the order in which a reader met a category's levels."""
    digest = hashlib.sha256()
    for column in columns:
        if column.levels is None:
            cells = np.where(column.missing(), np.inf, column.values)
        else:
            _, first_rows, positions = np.unique(column.values, return_index=True, return_inverse=True)
            cells = first_rows[positions]
        digest.update(cells.astype("<f8").tobytes())
    return int.from_bytes(digest.digest(), "little")
