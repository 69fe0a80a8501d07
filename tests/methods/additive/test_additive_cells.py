"""The cells of a column follow its values, however they are spread and however its rows are dealt."""

import numpy as np
import pandas as pd
import pytest
from kit.cells import find
from kit.policies import MASKED_ON_TOTALS

from dsml_flower.methods.additive.grid import Cuts, Grid, Pair
from dsml_flower.tables.design import Design
from dsml_flower.tables.feature import Feature

N_ROWS = 4_900
SMOOTH = ("normal", "heavy", "cauchy", "offset", "tiny", "outlier", "offset_and_tail")
DISCRETE = ("whole", "tenths", "scattered")


def with_first(values, n_rows, value):
    return np.where(np.arange(len(values)) < n_rows, value, values)


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    normal = random.normal(size=(10, N_ROWS))
    codes = random.permutation(N_ROWS) % 245
    gains = np.array([0, 3103, 3137, 5013, 7688, 99999])
    columns = {
        "normal": normal[0],
        "heavy": np.exp(5 * normal[1]),
        "cauchy": normal[2] / normal[3],
        "offset": 1e12 + normal[4],
        "tiny": 1e-30 * normal[5],
        "outlier": with_first(100 + normal[6], 1, 1e15),
        "offset_and_tail": 1e9 + np.exp(2 * normal[7]),
        "whole": codes,
        "tenths": random.permutation(codes) / 10,
        "scattered": random.choice(100_000, 245, replace=False)[codes],
        "gain": random.choice(gains, N_ROWS, p=[0.95, 0.01, 0.01, 0.01, 0.01, 0.01]),
        "mostly_zero": with_first(np.exp(normal[8]), 4_000, 0.0),
        "no_gaps": normal[9],
        "few_gaps": with_first(normal[9], 3, np.nan),
        "gaps": with_first(normal[9], 5, np.nan),
        "constant": 7.0,
        "ward": with_first(with_first(random.choice(["a", "b", "b"], N_ROWS), 6, "c"), 3, "d"),
        "level": [f"level {code}" for code in random.permutation(N_ROWS) % 700],
    }
    return pd.DataFrame(columns).assign(y=random.integers(0, 2, N_ROWS))


@pytest.fixture(scope="module")
def job(table):
    return find(table, sites=2).whole


@pytest.mark.parametrize("name", SMOOTH)
def test_a_number_is_cut_at_about_equal_counts_and_finer_in_its_tails(table, job, name):
    cuts, patients, centres = job.column(name)
    assert np.array_equal(patients, np.bincount(np.searchsorted(cuts.edges, table[name])))
    assert 70 <= cuts.n_cells <= 80
    assert patients.min() >= 5 and patients.max() <= 110
    assert max(patients[0], patients[-1]) < 35
    assert np.array_equal(np.searchsorted(cuts.edges, centres), np.arange(cuts.n_cells))
    assert not np.isin(centres, cuts.edges).any()


def test_edges_are_short(job):
    edges = job.column("normal")[0].edges
    assert np.array_equal(edges, edges.round(3))
    assert np.mean(edges == edges.round(2)) > 0.9


@pytest.mark.parametrize("name", [*DISCRETE, "gain"])
def test_each_common_value_has_a_cell(table, job, name):
    assert np.array_equal(job.column(name)[1], np.unique(table[name], return_counts=True)[1])


def test_a_dominant_value_is_alone_and_the_rest_is_cut_finely(job):
    cuts, patients, centres = job.column("mostly_zero")
    assert (cuts.edges[0], patients[0], centres[0]) == (0, 4_000, 0)
    assert 28 <= cuts.n_cells <= 36


def test_gaps_have_a_cell_if_they_are_enough_and_else_join_the_middle(job):
    for name in ("no_gaps", "few_gaps"):
        cuts = job.column(name)[0]
        assert cuts.n_cells == cuts.n_value_cells and abs(cuts.edges[cuts.gap_cell]) < 0.1
    cuts, patients, centres = job.column("gaps")
    assert (cuts.gap_cell, patients[-1]) == (cuts.n_value_cells, 5) and np.isnan(centres[-1])


def test_rare_levels_share_a_cell(job):
    assert job.column("ward")[0].cell_of_slot.tolist() == [0, 1, 2, 2]
    assert job.column("level")[1].tolist() == [7] * 250 + [7 * 450]
    assert job.column("constant")[1].tolist() == [N_ROWS]


@pytest.mark.slow
@pytest.mark.parametrize("dealing", [{"sites": 1}, {"sites": 5, "skew": 0.1, "masked": True}])
def test_dealing_changes_no_cell(table, job, dealing):
    other = find(table.sample(frac=1, random_state=1), **dealing).whole.cells
    for name, array in job.cells.grid.arrays().items():
        assert np.array_equal(array, other.grid.arrays()[name]), name
    assert np.array_equal(job.cells.centres, other.centres, equal_nan=True)


@pytest.mark.slow
def test_a_column_that_would_show_a_few_patients_is_left_out_with_a_note(table):
    few = table[["normal", "outlier", "y"]].head(300)
    few = few.assign(rare=with_first(np.zeros(300), 2, 3.5), lone=with_first(np.full(300, np.nan), 1, 4.2))
    found = find(few, sites=3, **MASKED_ON_TOTALS)
    assert [cuts.feature for cuts in found.whole.cells.grid.columns] == ["normal"]
    assert "goes without 'lone', 'rare', where too few" in str(found.run)
    assert "goes without 'outlier', where one patient" in str(found.run)


DESIGN = Design(features=(Feature(name="age"), Feature(name="sex", levels=("f", "m"))), order=(), variance=1)
GRID = Grid(
    (Cuts("age", np.array([40.0, 60]), np.empty(0, int), 3), Cuts("sex", np.empty(0), np.array([0, 1]), 0)),
    (Pair(0, 1, np.array([0, 0, 1, 2]), np.array([0, 1]), np.array([[0, 1], [2, 3], [2, 3]])),),
)


def test_a_grid_comes_back_from_its_arrays():
    again = Grid.from_arrays(GRID.arrays(), DESIGN)
    assert again.starts.tolist() == [0, 4, 6, 10]
    assert all(np.array_equal(array, again.arrays()[name]) for name, array in GRID.arrays().items())


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("features", ["age", "height"]),
        ("features", ["sex", "age"]),
        ("columns", [[2, 0, 4], [0, 2, 0]]),
        ("columns", [[3, 0, 3], [-1, 2, 0]]),
        ("edges", [60, 40]),
        ("edges", [40, np.nan]),
        ("pairs", [[0, 2, 3, 2]]),
        ("pairs", [[0, 1, 2, 3]]),
        ("bands", [0, 0, 1, 3, 0, 1]),
        ("pair_cells", [0, 1, 2]),
    ],
)
def test_arrays_that_do_not_fit_are_refused(name, values):
    arrays = GRID.arrays()
    arrays[name] = np.array(values, None if name == "features" else arrays[name].dtype)
    with pytest.raises(ValueError, match=r"cell|pair|edges"):
        Grid.from_arrays(arrays, DESIGN)
