"""The warning of a long fit follows the work that is done. No test here is timed."""

from types import SimpleNamespace

import numpy as np
import pytest

from dsml_flower.strategies import Regression
from dsml_flower.tables.design import Design
from dsml_flower.tables.feature import Feature
from dsml_flower.tables.formula.structure import Factor
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.outcome import Classes
from dsml_flower.tables.rows.splitting import Split
from dsml_flower.tables.schema import Schema

ROWS = 500_000
FACTOR = [Feature(name="ward", levels=tuple(map(str, range(2_000))))]
NUMBERS = [Feature(name=f"x{at}") for at in range(2_000)]


def minutes(features, classes="01", folds=1, mean_time=None):
    """That are warned of, at four sites; 0 without a warning."""
    terms = tuple((Factor(feature.name),) for feature in features)
    time = Feature(name="t", mean=mean_time or 1, scale=mean_time or 1)
    design = Design(features=(*features, time), order=(), variance=1, terms=terms)
    outcome = Classes(column="y", names=tuple(classes), as_text=False, kind="survival" if mean_time else "classes")
    sites = SimpleNamespace(
        schema=Schema(
            outcome=outcome, design=design, options=ColumnOptions(time="t", family="cox" if mean_time else None)
        ),
        design=design,
        outcome=outcome,
        rows=ROWS,
        names=list("abcd"),
        header=SimpleNamespace(split=Split(count=folds), fold=None),
        totals=SimpleNamespace(class_rows={None: np.full(2, ROWS / 2)}),
    )
    warnings = Regression().advice(sites)
    return int(warnings[0].text.partition(" minutes")[0].split()[-1]) if warnings else 0


def test_a_category_costs_little_however_many_levels_it_has():
    assert minutes(FACTOR) == 0
    assert 10 < minutes(NUMBERS) < 20


def test_a_category_is_dense_for_several_classes_and_for_risk_sets():
    assert minutes(FACTOR, classes="abc") > 30
    assert minutes(FACTOR, mean_time=np.pi) > 10
    assert minutes(FACTOR, mean_time=400.25) == 0  # whole days, which many events share


def test_each_fold_is_another_fit():
    assert minutes(NUMBERS, folds=5) == pytest.approx(6 * minutes(NUMBERS), abs=3)
