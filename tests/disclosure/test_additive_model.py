"""An additive model's messages, curves and file give no figure of the marked patient, however rows are dealt."""

from itertools import count

import numpy as np
import pytest
from kit.marked_patient import OLDEST_AGE, OTHER_SECRET, SECRET, Answer, Study, marked_table
from kit.policies import MASKED_ON_TOTALS
from kit.reader import texts_that_follow

from dsml_flower import simulate
from dsml_flower.methods.additive.grid import Grid
from dsml_flower.protocol.sites import Federation
from dsml_flower.strategies import Additive

COLUMNS = ["site", "age", "ward", "hiv", "art", "cd4", "bmi", "crp", "died"]


def fitted(mark, secret, folder, monkeypatch, **settings):
    """Return what the analyst has, the model file's arrays, and each request with its total."""
    table = marked_table(mark, 1, secret, tiny_site=True)
    totals = []
    total_and_own = Federation.total_and_own

    def note(sites, request, weighted=False):
        total, own = total_and_own(sites, request, weighted)
        if request.wire_name.startswith(("cells", "cell_sums")):
            totals.append((request, total))
        return total, own

    with monkeypatch.context() as patch:
        patch.setattr(Federation, "total_and_own", note)
        run = simulate(Additive(), table[COLUMNS], site_column="site", **MASKED_ON_TOTALS, **settings)
    run.save(folder)
    with np.load(folder / "model.npz") as file:
        arrays = {name: file[name] for name in file if file[name].dtype.kind == "f"}
    return Answer(Study("additive"), str(run), folder, table, run.model), arrays, totals


@pytest.mark.slow
def test_no_edge_curve_or_message_holds_the_marked_patients_value(tmp_path, monkeypatch):
    first, twin = (
        fitted("oldest", secret, tmp_path / str(secret), monkeypatch, label="died") for secret in (SECRET, OTHER_SECRET)
    )
    assert not texts_that_follow([first[0]], [twin[0]], SECRET, OTHER_SECRET)
    _, arrays, totals = first
    needs = Additive().needs()
    assert totals and all(isinstance(total, needs.replies + needs.replies_if_masked) for _, total in totals)
    for array in arrays.values():
        assert not np.isclose(array[..., None], [SECRET, OLDEST_AGE], rtol=1e-4).any()
    for _, total in totals:
        figures = [value for value in vars(total).values() if isinstance(value, np.ndarray)]
        assert not any(np.isclose(value, SECRET, rtol=1e-6).any() for value in figures)


@pytest.mark.slow
@pytest.mark.parametrize("mark", ["lone combination", "only gap", "only one of a level"])
def test_the_columns_totals_cannot_be_solved_for_the_marked_patients_outcome(mark, tmp_path, monkeypatch):
    """Every sum by cell is linear in the outcomes, so the patient's leverage says whether theirs can be worked out."""
    answer, _, totals = fitted(
        mark, SECRET, tmp_path, monkeypatch, label="cd4", family="gaussian", complete_cases=False
    )
    design = answer.model._schema.design
    request = next(request for request, total in totals if hasattr(total, "curvature"))
    indicators = []
    for cuts in Grid.from_arrays(request.arrays, design).columns:
        values = answer.rows[cuts.feature]
        feature = design.feature(cuts.feature)
        if cuts.is_category:
            slots = values.map(dict(zip(feature.levels, count(), strict=False))).fillna(feature.unknown_slot)
            cells = cuts.cell_of_slot[slots.astype(int)]
        else:
            cells = np.where(values.isna(), cuts.gap_cell, np.searchsorted(cuts.edges, values))
        assert np.bincount(cells).min() >= 5
        indicators.append(np.eye(cuts.n_cells)[cells])
    assert ("makes no use of 'hiv'" in answer.printed) == (mark == "lone combination")
    X = np.hstack(indicators)
    assert X[0] @ np.linalg.pinv(X, 1e-9)[:, 0] < 0.9


@pytest.mark.slow
def test_dealing_does_not_change_the_model():
    table = marked_table("oldest", 2, tiny_site=False)[COLUMNS[1:]]
    table["died"] = (table["cd4"] + 5 * table["age"] > 960) ^ (table["died"] * table["hiv"] == 1)
    risks = [
        simulate(Additive(), table, label="died", **dealing, **MASKED_ON_TOTALS).model.predict_proba(table)
        for dealing in ({"sites": 3}, {"sites": 5, "skew": 0.1, "seed": 4})
    ]
    assert np.allclose(*risks, rtol=0, atol=1e-6)
