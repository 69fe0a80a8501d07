"""Search everything that leaves a site for its rows, without the product's own row search."""

import json

import numpy as np
import pytest
from kit.methods import encoded, frame_of, run
from numpy.lib.stride_tricks import sliding_window_view
from scipy.spatial.distance import cdist
from sklearn.datasets import make_classification

from dsml_flower.engines.local.embedded import EmbeddedGrid
from dsml_flower.strategies import DSVM, CascadeSVM, EnsembleSVM, LandmarkSVM, NewtonLogistic, OneShotSGD


@pytest.fixture
def outgoing(monkeypatch):
    """Every array of every reply, and the numbers in its text fields."""
    arrays, send = [], EmbeddedGrid.send_and_receive

    def capture(self, messages, **options):
        replies = send(self, messages, **options)
        for content in (reply.content for reply in replies):
            arrays.extend(array.numpy() for record in content.array_records.values() for array in record.values())
            numbers = []
            for key, text in (item for record in content.config_records.values() for item in record.items()):
                if key.startswith("dsml."):
                    json.loads(text, parse_float=numbers.append, parse_int=numbers.append)
            arrays.append(np.array(numbers, float))
        return replies

    monkeypatch.setattr(EmbeddedGrid, "send_and_receive", capture)
    return arrays


def rows_found(table, arrays):
    """How many rows lie anywhere in the arrays, raw or scaled, along either axis."""
    forms = [table.drop(columns="label").to_numpy(), encoded(table)[0]]
    found, width = np.zeros(len(table), bool), forms[0].shape[1]
    for array in (array for array in arrays if array.size >= width and array.dtype.kind in "fiu"):
        windows = np.vstack([sliding_window_view(array.ravel(order), width) for order in "CF"])
        for rows in forms:
            found |= cdist(rows, windows, "chebyshev").min(axis=1) < 1e-5
    return int(found.sum())


def awkward(grid):
    """Duplicate rows, one row that is nearly a whole class, and a class of one. On a grid, a mean can be a row."""
    X, y = make_classification(240, 4, n_informative=3, n_redundant=0, n_classes=3, random_state=0)
    X = np.rint(X) * 7 + 50.5 if grid else X * 7 + 50
    drawn = [*range(240), *range(40), *[41] * 30, *[42] * 25, 43, 44]
    sites = np.arange(len(drawn)) % 3
    table = frame_of(X[drawn], [*y[drawn][:-27], *[3] * 26, 4])
    return table, dict(list(table.groupby(sites)))


ROW_FREE = {
    "landmark": LandmarkSVM(C=10),
    "dsvm": DSVM(C=10, row_free=True),
    "linear dsvm": DSVM(kernel="linear"),
    "ensemble": EnsembleSVM(C=10, row_free=True),
    "newton": NewtonLogistic(C=1),
    "sgd": OneShotSGD(),
    "curvature": OneShotSGD(merge="curvature"),
}


@pytest.mark.parametrize("grid", [False, True])
@pytest.mark.parametrize("name", ROW_FREE)
def test_no_row_leaves(outgoing, name, grid):
    table, sites = awkward(grid)
    report = run(ROW_FREE[name], sites).report
    assert sum(array.size for array in outgoing) > 100
    assert rows_found(table, outgoing) == report["rows_disclosed"] == 0


@pytest.mark.parametrize("strategy", [DSVM(C=10), EnsembleSVM(C=10), CascadeSVM(C=10)], ids=lambda s: type(s).__name__)
def test_the_disclosed_rows_are_counted_exactly(outgoing, strategy):
    table = frame_of(*make_classification(300, 4, n_informative=3, n_redundant=0, n_classes=3, random_state=0))
    table = table.iloc[[*range(300), *range(0, 60, 3)]]
    table = table.assign(label=[*table["label"][:299], 3, *table["label"][300:]])
    report = run(strategy, dict(list(table.groupby(table.index % 3)))).report  # copies of a row share its site
    assert 0 < report["rows_disclosed"] == rows_found(table, outgoing) < len(table)
