"""Scores and sums by cell are NumPy's, to the last digit, compiled or not and on any number of threads."""

import numpy as np
import pytest

from dsml_flower.support import cores
from dsml_flower.trainers import cell_sums
from dsml_flower.trainers.cell_sums import Bands, scores_of, sums_by_cell, sums_by_crossing

N_ROWS = 1003
SIZES = (256, 1, 2, 17, 9, 100)


@pytest.fixture(params=["numpy", pytest.param("compiled", marks=pytest.mark.slow)])
def is_compiled(request, monkeypatch):
    if request.param == "compiled":
        monkeypatch.setattr(cell_sums, "_WORTH_COMPILING", 0)
        monkeypatch.setattr(cell_sums, "_BLOCK_ROWS", 400)
    with cores.using(jobs=2):
        yield request.param == "compiled"


@pytest.mark.parametrize("n_functions", [1, 3])
def test_scores_and_sums_are_those_of_a_plain_loop(is_compiled, n_functions):
    random = np.random.default_rng(0)
    codes = [random.integers(0, size, N_ROWS).astype(np.uint8) for size in SIZES]
    values = [random.normal(size=(size, n_functions)) for size in SIZES]
    intercepts = random.normal(size=n_functions)
    slopes, curvatures = random.normal(size=(2, n_functions, N_ROWS))

    expected = sum((table[cells] for table, cells in zip(values, codes, strict=True)), intercepts)
    assert np.array_equal(scores_of(codes, values, intercepts, N_ROWS), expected.T)

    for sums, by_row in zip(sums_by_cell(codes, slopes, curvatures), (slopes, curvatures), strict=True):
        expected = np.zeros((len(SIZES), 256, n_functions))
        for term, cells in enumerate(codes):
            np.add.at(expected[term], cells, by_row.T)
        assert np.array_equal(sums, expected)

    first, *seconds = map(Bands, codes, SIZES)
    for second, sums in zip(seconds, sums_by_crossing(first, seconds, slopes, is_compiled), strict=True):
        expected = np.zeros((first.n_bands, second.n_bands, n_functions))
        np.add.at(expected, (first.codes, second.codes), slopes.T)
        assert np.array_equal(sums, expected)
