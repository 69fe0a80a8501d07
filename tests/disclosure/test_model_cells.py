"""No cell of an additive model, and no difference of two, is a few patients. The checks count the rows themselves."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from kit.cells import find
from kit.policies import MASKED_ON_TOTALS

from dsml_flower.clients import Policy
from dsml_flower.disclosure.crossings import NO_CROSSING_BY_MARGINS, Crossings
from dsml_flower.disclosure.lumps import LUMPED_VALUES

N_COLUMNS = 7


def patients_table(n_rows=700):
    """Treatment follows HIV, and two columns are missing together, each but for the first patient."""
    random = np.random.default_rng(3)
    hiv = random.binomial(1, 0.3, n_rows)
    weight = random.normal(80, 12, n_rows)
    table = pd.DataFrame(
        {
            "site": random.choice(list("abcd"), n_rows, p=[0.5, 0.3, 0.15, 0.05]),
            "hiv": hiv,
            "art": np.where(hiv, "on", "off"),
            "weight": weight,
            "bmi": weight / 3 + random.normal(0, 1, n_rows),
            "age": random.integers(20, 90, n_rows),
            "ward": random.choice(list("pqrstu"), n_rows, p=[0.5, 0.3, 0.14, 0.03, 0.02, 0.01]),
            "crp": np.where(random.random(n_rows) < 0.7, 0, random.lognormal(size=n_rows)),
            "y": random.integers(0, 2, n_rows),
        }
    )
    table.loc[0, ["hiv", "art"]] = 1, "off"
    table.loc[:59, "bmi"] = np.nan
    table.loc[1:59, "weight"] = np.nan
    return table


def is_few(counts):
    return (counts > 0) & (counts < 5)


def patients_by_cell(cells, patients):
    return np.bincount(np.unique(np.column_stack([patients, cells]), axis=0)[:, 1])


def pooled(coded, fold):
    """Return the cells and the parts of all sites' rows in one job."""
    sites = [site for site in coded if site.rows.header.fold == fold]
    return np.hstack([site.cells for site in sites]), np.concatenate([site.rows.parts for site in sites])


def assert_no_near_copies(lines):
    """A set is the cells up to some cell, or those beyond it."""
    sets = [np.array([side for cell in np.unique(line) for side in (line <= cell, line > cell)]) for line in lines]
    for first, second in combinations(sets, 2):
        assert not is_few((first[:, None] != second).sum(axis=2)).any()


def highest_leverage(*factors):
    X = np.hstack([factor[:, None] == np.unique(factor) for factor in factors]).astype(float)
    return np.sum(X * np.linalg.pinv(X, 1e-9).T, axis=1).max()


@pytest.mark.slow
def test_a_folds_cells_are_unions_with_enough_in_every_part_and_change_nothing_else():
    table = patients_table()
    settings = {"site_column": "site", "n_bands": 6, **MASKED_ON_TOTALS}
    found = find(table, cv=3, **settings)
    plain = find(table, **settings).whole.cells.grid.arrays()
    assert all(np.array_equal(array, plain[name]) for name, array in found.whole.cells.grid.arrays().items())

    whole, _ = pooled(found.coded, None)
    assert all(np.bincount(line).min() >= 5 for line in whole)
    assert_no_near_copies(whole[:N_COLUMNS])
    assert found.whole.column("weight")[0].n_cells > 20
    for fold in range(3):
        cells, parts = pooled(found.coded, fold)
        assert np.array_equal(cells[:N_COLUMNS], pooled(found.coded, 0)[0][:N_COLUMNS])
        for line in cells:
            assert min(np.bincount(line[parts == fold]).min(), np.bincount(line[parts != fold]).min()) >= 5
        for line, finer in zip(cells[:N_COLUMNS], whole, strict=False):
            assert len(np.unique(np.column_stack([line, finer]), axis=0)) == len(np.unique(finer))


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"policy": Policy(), "holdout": 0.3},
        {"cv": "sites", **MASKED_ON_TOTALS},
    ],
)
def test_a_site_whose_own_sums_show_adds_enough_patients_or_none_to_each_cell(settings):
    found = find(patients_table().drop(columns="ward"), site_column="site", n_bands=6, **settings)
    assert found.folds and found.whole.column("age")[0].n_cells > 15
    for rows, cells in found.coded:
        sets = [slice(None)] if rows.header.fold is None else [rows.parts == part for part in np.unique(rows.parts)]
        assert not any(is_few(np.bincount(line[chosen])).any() for line in cells for chosen in sets)
        assert_no_near_copies(cells[: N_COLUMNS - 1])


@pytest.mark.slow
def test_cells_count_patients_and_not_rows():
    table = patients_table(120).drop(columns="ward").assign(patient=range(120))
    table = table.loc[table.index.repeat(1 + table.index % 7)].reset_index(drop=True)
    table["visit"] = table.groupby("patient").cumcount()
    found = find(table, site_column="site", group="patient", n_bands=4, **MASKED_ON_TOTALS)
    patients = [1_000 * number + site.rows.table.patient_numbers for number, site in enumerate(found.coded)]
    for line in pooled(found.coded, None)[0]:
        assert patients_by_cell(line, np.concatenate(patients)).min() >= 5
    assert found.whole.column("visit")[0].n_cells >= 5


def cells_of(counts):
    down, across = (np.square(np.subtract.outer(*[np.arange(size, dtype=float)] * 2)) for size in counts.shape)
    return NO_CROSSING_BY_MARGINS.cells_of([Crossings(counts[..., None], down, across)], 5, 5)[0]


def test_a_lone_patient_of_a_pair_is_hidden_in_a_rectangle():
    counts = np.full((5, 5), 40.0)
    counts[2, 2] = 1
    cells = cells_of(counts)
    assert np.count_nonzero(cells == cells[2, 2]) == 4 and cells.max() + 1 == 22


@pytest.mark.parametrize("correlation", [0, 0.6, 0.9])
def test_a_pairs_cells_and_margins_isolate_no_four_patients(correlation):
    values = np.random.default_rng(1).multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 400)
    first, second = values.argsort(axis=0).argsort(axis=0).T // 50
    cells = cells_of(np.bincount(8 * first + second, minlength=64).reshape(8, 8).astype(float))
    assert np.bincount(cells[first, second]).min() >= 5 and cells.max() >= 8
    assert highest_leverage(first, second, cells[first, second]) < 0.25


def test_a_lump_has_a_common_value_or_a_round_one():
    distinct = np.array([0, 10.3, 11.7, 12.4, 13.9, 1e9])
    lumps = LUMPED_VALUES.of_a_number(distinct, np.array([9.0, 1, 1, 1, 1, 1]), gaps=2, min_cell=5)
    assert lumps.values.tolist() == [0, 20]
    assert (lumps.patients.tolist(), lumps.gaps) == ([11, 5], 0)
