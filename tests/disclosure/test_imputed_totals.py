"""No two totals of an imputation, or of two studies that impute, differ by the row of one patient."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from kit.gaps import hospitals
from kit.marked_patient import OTHER_SECRET, SECRET, Study, marked_table, run_series
from kit.policies import ON_TOTALS
from kit.reader import sums_that_follow, texts_that_follow

from dsml_flower import RunError, simulate
from dsml_flower.disclosure.hidden_gaps import ENOUGH_TO_HIDE_AMONG, HIDDEN_GAPS, Cell, ColumnGaps
from dsml_flower.engines.local import simulate as engine
from dsml_flower.site import handlers, imputing
from dsml_flower.site.witness import Witness
from dsml_flower.strategies import Regression

A_FEW = 4


def fit(frames, formula, **settings):
    return simulate(Regression(), frames, formula=formula, family="gaussian", impute=3, policy=ON_TOTALS, **settings)


@pytest.fixture
def imputed(monkeypatch):
    """A function that fits a model, and returns a column of all sites as each imputation has it."""
    tables = {}
    completed = imputing.completed

    def recording(rows, imputation):
        tables[imputation.chain, rows.site.name] = completed(rows, imputation)
        return tables[imputation.chain, rows.site.name]

    def column_of(name, frames, formula):
        fit(frames, formula)
        return [np.concatenate([tables[chain, site].columns[name].values for site in frames]) for chain in range(3)]

    monkeypatch.setattr(imputing, "completed", recording)
    return column_of


@pytest.mark.slow
def test_two_studies_do_not_draw_the_same_classes_but_for_a_few(imputed):
    frames = hospitals(with_gaps=False)
    for frame in frames.values():
        frame.loc[frame.index % 7 == 1, "smoker"] = np.nan
    plain = imputed("smoker", frames, "sbp ~ age + weight + smoker")
    crossed = imputed("smoker", frames, "sbp ~ age * weight + smoker")

    assert min(np.sum(one != other) for one, other in zip(plain, crossed, strict=True)) > A_FEW


@pytest.mark.slow
def test_two_imputations_differ_in_many_patients_beside_a_lone_gap(imputed):
    frames = hospitals(with_gaps=False)
    frames["b"].loc[3, "bmi"] = np.nan
    copies = imputed("bmi", frames, "sbp ~ age + bmi")

    assert min(np.sum(one != other) for one, other in combinations(copies, 2)) >= 15


@pytest.mark.slow
def test_the_only_gap_at_a_level_of_an_interaction_is_hidden(imputed):
    frames = hospitals(with_gaps=False)
    for frame in frames.values():
        frame.loc[(frame["smoker"] == 0) & (frame.index % 2 == 0), "bmi"] = np.nan
    frames["b"].loc[frames["b"]["smoker"].idxmax(), "bmi"] = np.nan
    smokes = pd.concat(frames.values())["smoker"].to_numpy() == 1
    copies = imputed("bmi", frames, "sbp ~ age + bmi * smoker")

    assert min(np.sum(one[smokes] != other[smokes]) for one, other in combinations(copies, 2)) > A_FEW


@pytest.mark.parametrize(
    ("smallest_group", "cells", "afresh", "is_refused"),
    [
        (500, [(500, 95), (500, 5)], 0.01, False),
        (500, [(900, 99), (100, 1)], 0.09, False),
        (10, [], 1 / 3, False),
        (8, [], 1 / 3, True),
        (500, [(985, 99), (15, 1)], 1 / 3, True),
    ],
)
def test_a_thin_level_or_cell_is_covered_or_refused(smallest_group, cells, afresh, is_refused):
    gaps = ColumnGaps("x", 1000, 100, smallest_group, 10, tuple(Cell(*cell) for cell in cells))

    assert HIDDEN_GAPS.set_aside(gaps, ON_TOTALS).afresh == pytest.approx(afresh)
    assert (ENOUGH_TO_HIDE_AMONG.judge(gaps, ON_TOTALS) is not None) == is_refused


@pytest.mark.slow
def test_a_level_too_rare_to_impute_is_refused_with_ways_out_that_work(tmp_path):
    frames = hospitals()
    frames["a"].loc[:6, "stage"] = "IV"
    with pytest.raises(RunError, match=r"(?s)min-group-rows.*'stage'.*recode"):
        fit(frames, "sbp ~ age + stage", audit=tmp_path)

    assert fit(frames, "sbp ~ age + stage", audit=tmp_path, recode=["stage:IV=III"]).report["chains"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "study",
    [
        Study("gaussian", "cd4 ~ bmi * sex + crp", {"impute": 2}),
        Study("cox", "died ~ bmi + sex + crp", {"impute": 2, "time": "days"}),
    ],
)
def test_every_message_is_announced_and_gives_no_figure_of_the_marked_patient(study, tmp_path, monkeypatch):
    announced, asked, unannounced = [], set(), set()
    run_on_grid = engine.run_on_grid

    def announce(grid, analysis, *rest, **settings):
        announced[:] = analysis.replies(True)
        return run_on_grid(grid, analysis, *rest, **settings)

    def note(witness, site, request):
        if request.wire_name.startswith(("chains", "incomplete")):
            asked.add(request.wire_name)
            if not any(issubclass(reply, request.answer) for reply in announced):
                unannounced.add(request.wire_name)

    monkeypatch.setattr(engine, "run_on_grid", announce)
    monkeypatch.setattr(Witness, "admitted", note)
    first, twin = (
        run_series(marked_table("only gap", 1, secret, tiny_site=False), [study], tmp_path / name)
        for name, secret in {"first": SECRET, "twin": OTHER_SECRET}.items()
    )

    assert first[0].folder, first[0].printed
    assert unannounced == set()
    assert asked == {name for name in handlers._HANDLERS if name.startswith(("chains", "incomplete"))}
    assert not sums_that_follow(first, twin, SECRET, OTHER_SECRET)
    assert not texts_that_follow(first, twin, SECRET, OTHER_SECRET)
