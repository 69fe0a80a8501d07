"""The report of made-up additive models: what it stores, how it lays them out, and what it keeps to itself."""

import csv
import io
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

from dsml_flower import simulate
from dsml_flower.methods.additive.grid import Cuts, Grid, Pair
from dsml_flower.methods.additive.predictor import AdditivePredictor
from dsml_flower.methods.additive.report import maps, panels, scales
from dsml_flower.methods.additive.report.explaining import explain
from dsml_flower.methods.additive.report.section import CurvesSection
from dsml_flower.report.json_view import as_json
from dsml_flower.report.page import run_page
from dsml_flower.report.terminal import as_text, run_summary
from dsml_flower.strategies import Regression
from dsml_flower.support.serialisation.json import from_json, to_json
from dsml_flower.tables.feature import Feature

NONE = np.array([], int)


@cache
def some_run():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"x": random.normal(size=80), "label": random.integers(2, size=80)})
    return simulate(Regression(), rows, label="label", sites=2)


def number(name, edges, has_gap_cell=False):
    return Feature(name=name), Cuts(name, np.array(edges, float), NONE, len(edges) + 1 if has_gap_cell else 0)


def category(name, levels, cells=None, has_gaps=False):
    feature = Feature(name=name, levels=tuple(levels), missing_level=has_gaps)
    cells = np.arange(feature.width) if cells is None else np.array(cells)
    return feature, Cuts(name, np.array([]), cells, int(cells[-1]))


def explained(columns, pairs=(), values=None, patients=None, crossings=None, n_classes=2, min_cell=1):
    features, cuts = zip(*columns, strict=True)
    grid = Grid(cuts, tuple(pairs))
    schema = some_run().model._schema
    outcome = replace(schema.outcome, names=tuple(f"class {index}" for index in range(n_classes)))
    schema = replace(schema, design=replace(schema.design, features=features), outcome=outcome)
    shape = (grid.n_cells, outcome.n_linear_predictors)
    values = np.random.default_rng(0).normal(size=shape) if values is None else np.reshape(values, shape)
    patients = np.full(grid.n_cells, 20) if patients is None else np.array(patients)
    crossings = {pair: np.full(pair.cells.shape, 20) if crossings is None else np.array(crossings) for pair in pairs}
    predictor = AdditivePredictor(grid, values, np.zeros(shape[1]))
    return explain(schema, predictor, patients, np.zeros(grid.n_cells), crossings, min_cell)


def report_of(explanation):
    return replace(some_run()._contents, sections=[CurvesSection(explanation)])


def age_and_ward(**settings):
    columns = [number("age", [40, 60], has_gap_cell=True), category("ward", "abc", [0, 1, 1])]
    pair = Pair(0, 1, np.array([0, 0, 1, 2]), np.array([0, 1]), np.array([[0, 1], [2, 3], [3, 3]]))
    values = [-1, 0, 1, 0.5, 2, -2, 0.1, -0.1, 0.2, 0]
    return explained(columns, [pair], values, [21, 38, 22, 19, 52, 48, 31, 28, 12, 29], **settings)


def test_importance_is_the_mean_absolute_share_and_the_keys_hold_every_cell():
    keys = as_json(report_of(age_and_ward()))
    assert [term["columns"] for term in keys["importance"]] == [["ward"], ["age"], ["age", "ward"]]
    assert [term["importance"] for term in keys["importance"]] == pytest.approx([2, 0.525, 0.083])
    assert keys["curves"][0]["cells"][1] == {"levels": ["b", "c"], "patients": 48, "share": -2}
    assert keys["curves"][1]["cells"] == [
        {"above": None, "up_to": 40, "patients": 21, "share": -1},
        {"above": 40, "up_to": 60, "patients": 38, "share": 0},
        {"above": 60, "up_to": None, "patients": 22, "share": 1},
        {"missing": True, "patients": 19, "share": 0.5},
    ]
    (pair,) = keys["pairs"]
    assert pair["bands"][0] == [{"above": None, "up_to": 60}, {"above": 60, "up_to": None}, {"missing": True}]
    assert pair["cells"][pair["cell_of_crossing"][1][0]] == {"patients": 12, "share": 0.2}


def test_under_a_policy_nothing_rests_on_an_exact_count():
    explanation = age_and_ward(min_cell=5)
    assert [term.patients for term in explanation.terms] == [[50, 50], [20, 40, 20, 20], [30, 30, 10, 30]]
    assert explanation.curves[1].importance == pytest.approx(0.5)


def test_a_few_gaps_look_like_none():
    with_few = explained([category("ward", "ab", [0, 1, 1], has_gaps=True)])
    assert with_few == explained([category("ward", "ab")])


def test_a_section_reaches_a_site_whole():
    section = CurvesSection(age_and_ward())
    assert from_json(CurvesSection, to_json(CurvesSection, section.shared_with("a"))) == section


def test_crossings_of_a_few_patients_or_none_are_hatched_alike():
    explanation = age_and_ward(crossings=[[31, 28], [12, 25], [4, 0]], min_cell=5)
    (heat_map,), _ = maps.maps_of(explanation, explanation.pairs)
    is_thin = [[crossing.is_thin for crossing in row] for row in heat_map.crossings]
    assert is_thin == [[False, False], [False, False], [True, True]]


@pytest.mark.parametrize(
    ("edges", "kind"),
    [
        (np.linspace(18, 90, 50), scales.LINEAR),
        (np.geomspace(0.01, 1e7, 50), scales.LOGARITHMIC),
        ([0, *np.geomspace(0.01, 1e7, 50)], scales.BY_RANK),
        (np.sinh(np.linspace(-15, 15, 50)), scales.BY_RANK),
        (1.7e9 + np.arange(50), scales.LINEAR),
        (np.linspace(1e-9, 2e-9, 50), scales.LINEAR),
        ([1, 2], scales.LINEAR),
    ],
)
def test_most_cells_of_any_column_get_room_and_ticks_that_differ(edges, kind):
    explanation = explained([number("x", edges)])
    (panel,) = panels.panels_of(explanation, explanation.curves)
    places = [place for place, _ in panel.lines[0].steps]
    assert panel.scale_kind == kind
    assert places == sorted(places)
    assert np.ptp(np.quantile(places, [0.1, 0.9])) > 0.3
    assert len({label for _, label in panel.ticks}) == len(panel.ticks) >= 2


def test_a_dominant_value_does_not_flatten_the_histogram():
    explanation = explained([number("gain", np.geomspace(100, 1e7, 20))], patients=[1800] + [10] * 20)
    (panel,) = panels.panels_of(explanation, explanation.curves)
    assert [bar.label for bar in panel.bars if bar.label] == ["90%"]
    assert panel.ticks[0][1] == "0"
    assert np.median([bar.height for bar in panel.bars]) > 0.5


def test_a_wild_curve_gets_its_own_scale_and_the_others_share_theirs():
    columns = [number("age", [1, 2]), number("dose", [1, 2]), number("wild", [1, 2])]
    explanation = explained(columns, values=[-1, 0, 1, -0.2, 0, 0.2, 0, 0, 20], patients=[400] * 8 + [5])
    age, dose, wild = panels.scaled(explanation, panels.panels_of(explanation, explanation.curves))
    assert age.scale == dose.scale
    assert age.scale.high < 2 < 20 < wild.scale.high
    assert [age.has_own_scale, wild.has_own_scale] == [False, True]


def test_users_text_stays_text():
    name = '<script>"x"\x1b[2J'
    columns = [number(name, [1, 2, 3]), category("=cmd()", ["</title><b>", "@SUM(A1)"])]
    pair = Pair(0, 1, np.array([0, 0, 1, 1]), np.array([0, 1]), np.array([[0, 1], [2, 3]]))
    report = report_of(explained(columns, [pair]))
    page = run_page(report, "")
    assert "&lt;script&gt;" in page
    assert not re.search("<script|</title><b>|\x1b", page)
    assert "\x1b" not in as_text(run_summary(report))
    cells = [
        cell for row in csv.reader(io.StringIO(report.sections[0].files(report)["curves.csv"].decode())) for cell in row
    ]
    assert {"'=cmd()", "'@SUM(A1)"} <= set(cells)


def test_a_model_without_any_effect_has_a_page():
    explanation = explained([number("x", [1, 2]), number("constant", [])], values=np.zeros(4))
    assert "The curve is flat, or all but flat, for x and constant." in run_page(report_of(explanation), "")


@pytest.mark.slow
def test_500_columns_of_26_classes_give_a_page_of_sensible_size():
    columns = [number(f"x{index}", np.arange(127)) for index in range(499)]
    columns.append(category("code", [f"level {index}" for index in range(250)]))
    bands = np.arange(128) // 8
    pairs = [Pair(index, index + 1, bands, bands, np.arange(256).reshape(16, 16)) for index in range(40)]
    report = report_of(explained(columns, pairs, n_classes=26))
    assert len(run_page(report, "")) < 2e6
    assert len(as_text(run_summary(report)).splitlines()) <= 40
