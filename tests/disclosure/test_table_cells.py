"""What a reader can work out from the counts of Table 1."""

from itertools import product

import numpy as np
import pytest
from scipy.optimize import linprog

from dsml_flower.clients import Policy
from dsml_flower.disclosure.covering import Cells
from dsml_flower.disclosure.table_cells import NO_SMALL_CELLS, Lines


def with_totals(inner):
    return np.column_stack([inner, inner.sum(axis=1)])


def released(inner, patients=None, unnamed=()):
    """The ranges of the cells and of the groups' sizes. They are all that a reader is given, and a little more."""
    rows = with_totals(np.array(inner))
    table = Cells(rows, rows) if patients is None else Cells(rows, np.array(patients), 16)
    levels, groups = Lines("abcde"[: len(inner)], len(unnamed) > 0), Lines("abcde"[: len(inner[0])])
    sizes = table._replace(rows=table.rows.sum(axis=0), patients=table.patients.sum(axis=0))
    sizes = NO_SMALL_CELLS.sizes(sizes, groups, Policy())
    unnamed = np.isin(range(len(inner)), unnamed)
    return NO_SMALL_CELLS.total_cells(table, levels, unnamed, sizes, groups, Policy()), sizes


def random_tables(count, seed):
    random = np.random.default_rng(seed)
    while count:
        shape = random.integers(2, 5, 2)
        inner = random.choice([0, 1, 2, 4, 5, 7, 9, 40], shape, p=[0.13, 0.07, 0.04, 0.06, 0.08, 0.08, 0.2, 0.34])
        if inner.sum() >= 10:
            count -= 1
            yield inner


def test_no_small_count_and_no_small_sum_follows_from_all_that_is_shown():
    for number, inner in enumerate(random_tables(60, seed=0)):
        cells, sizes = released(inner, unnamed=[0, 1] if number % 3 == 0 else [])
        units = np.eye(inner.size).reshape(*inner.shape, -1)
        table = np.concatenate([units, units.sum(axis=1, keepdims=True)], axis=1)
        sums = np.vstack([*table, table.sum(axis=0)])  # each count, as a sum of inner cells
        low, high, hidden = (np.append(*parts) for parts in zip(cells, sizes, strict=True))
        true = sums @ inner.ravel()
        assert np.all((low <= true) & (true <= high)) and np.all((low == high)[~hidden])

        small = (true > 0) & (true < 5)
        assert hidden[small].all()
        # The small cells of a level, or of a group, together.
        is_small = ((inner > 0) & (inner < 5))[..., None]
        together = np.vstack([(units * is_small).sum(axis=0), (units * is_small).sum(axis=1)])
        few_together = together[np.isin(together @ inner.ravel(), [2, 3, 4])]
        for target in np.unique(np.vstack([sums[small], few_together]), axis=0):
            least, most = (
                side * linprog(side * target, A_ub=np.vstack([sums, -sums]), b_ub=np.append(high, -low)).fun
                for side in (1, -1)
            )
            assert most - least > 2 - 1e-6, inner


def test_the_overall_column_is_the_same_whatever_the_groups():
    for inner in random_tables(200, seed=1):
        by_groups, alone = released(inner)[0], released(inner.sum(axis=1, keepdims=True))[0]
        np.testing.assert_array_equal(by_groups.at(np.s_[:, -1]), alone.at(np.s_[:, -1]))


def test_tables_that_differ_only_in_a_small_cell_look_the_same():
    shown = [released([[12 - few, few], [74 + few, 43 - few], [140, 91]])[0] for few in range(1, 5)]
    assert all(np.array_equal(cells, shown[0]) for cells in shown)
    assert shown[0].hidden.tolist() == [[True, True, False], [True, True, False], [False] * 3]
    assert np.all(shown[0].high - shown[0].low <= 3)


def test_the_group_of_a_few_gaps_is_not_shown():
    gaps = [pair for pair in product(range(5), repeat=2) if 0 < sum(pair) < 5]
    shown = [released([[159 - first, 93 - second], [67, 41], [first, second]])[0] for first, second in gaps]
    assert all(np.array_equal(cells, shown[0]) for cells in shown)
    assert shown[0].low[1].tolist() == [67, 41, 108] and not shown[0].hidden[1].any()


@pytest.mark.parametrize(("guessed", "other"), [(1, 0), (0, 1), (0, 4), (2, 1)])
def test_a_guess_at_a_rare_level_looks_the_same_right_or_wrong(guessed, other):
    cells, _ = released([[200 - guessed - other], [50], [guessed], [other], [0]], unnamed=[2, 3])
    assert (cells.low[:, -1].tolist(), cells.high[:, -1].tolist()) == ([196, 50, 0, 0, 0], [199, 50, 4, 4, 0])


def test_naming_the_rare_levels_adds_no_small_count_to_the_table_without_their_names():
    without_names, _ = released([[140, 91], [30, 12], [0, 0]])
    shown = [released([[140, 91], [few, 0], [30 - few, 12], [0, 0]], unnamed=[1, 2])[0] for few in range(1, 5)]
    assert not without_names.hidden.any() and not shown[0].hidden[0].any()
    assert all(np.array_equal(cells, shown[0]) for cells in shown)


def test_a_cell_of_one_patients_visits_is_small():
    cells, _ = released([[12, 30], [60, 45], [33, 90]], patients=[[1, 10, 11], [20, 15, 35], [11, 30, 41]])
    assert cells.hidden.tolist() == [[True, True, False], [True, True, False], [False] * 3]
    assert (cells.low[0, 0], cells.high[0, 0]) == (0, 42)
