"""--epsilon, --delta and --bounds, and the schema that a private study makes of its settings."""

import numpy as np
import pandas as pd
import pytest
from kit.private_tables import private_options, table_and_schema

from dsml_flower.study.keywords import study_from_settings, study_with
from dsml_flower.support.errors import InputError
from dsml_flower.tables.private.intervals import matrix_bounds
from dsml_flower.tables.private.schema import bounds_by_column, public_schema

NAMES = ["age", "change", "sex", "years", "y"]
STATED = {"bounds": ["age=18:100,change=-2:3", "years=0.5:4"], "levels": {"sex": ["M", "F"], "y": [0, 1]}}


def schema_of(**settings):
    return public_schema(private_options(**STATED | settings), NAMES)


@pytest.mark.parametrize(
    "bounds",
    [
        ["age=18:100,a, b=-2.5:1e3"],
        ["age = 18 : 100", '"a, b"=\u22122.5:1000'],
        {"age": (18, 100), "a, b": np.array([-2.5, 1000])},
        {"AGE": "18:100", "a, b": [-2.5, 1000]},
    ],
)
def test_every_notation_gives_the_same_bounds(bounds):
    study = study_with({"epsilon": 1, "bounds": bounds})
    options = study_from_settings(study.to_settings(), "study.toml").column_options()
    assert (options.bounds_of("age"), options.bounds_of("a, b")) == ((18, 100), (-2.5, 1000))
    assert (options.epsilon, options.delta) == (1, 1e-6)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"bounds": ["age=1:2"]}, "needs .epsilon"),
        ({"delta": 1e-6}, "needs .epsilon"),
        ({"epsilon": 0}, "from 0.001 to 1000"),
        ({"epsilon": float("nan")}, "epsilon"),
        ({"epsilon": 1, "delta": 0}, "delta.* takes a number"),
        ({"epsilon": 1, "delta": 0.5}, "delta.* takes a number"),
        ({"epsilon": 1, "bounds": ["age=18-100"]}, "COL=LOW:HIGH"),
        ({"epsilon": 1, "bounds": ["age=1,5:2"]}, "COL=LOW:HIGH"),
        ({"epsilon": 1, "bounds": ["age=0:inf"]}, "two finite numbers"),
        ({"epsilon": 1, "bounds": ["age=5:5"]}, "clearly below"),
        ({"epsilon": 1, "bounds": ["age=1:2", "Age=1:3"]}, "twice"),
        ({"epsilon": 1, "bounds": {"age": 100}}, "a lower and an upper bound"),
        ({"epsilon": 1, "bounds": ["age=1:2"], "levels": ["age=1,2"]}, "makes 'age' a number"),
    ],
)
def test_a_bad_setting_is_refused(settings, words):
    with pytest.raises(InputError, match=words):
        study_with(settings).column_options()


def test_an_exact_study_has_no_trace_of_them():
    study = study_with({"label": "y"})
    assert study.to_settings().keys().isdisjoint({"epsilon", "delta", "bounds"})
    assert study.column_options().delta is None


def test_all_that_is_lacking_is_named_at_once():
    with pytest.raises(InputError) as refusal:
        public_schema(private_options(formula="y ~ log(age) + C(sex) + change + years", bounds=["years=1:2"]), NAMES)
    lines = [line.strip() for line in refusal.value.unspelled_public.splitlines()]
    assert "lacking for 4 columns" in lines[0]
    assert lines[1].startswith("y: ⟦levels=y=V,V⟧ or ⟦positive=V⟧")
    assert lines[2:5] == [
        "age: ⟦bounds=age=LOW:HIGH⟧",
        "sex: ⟦levels=sex=V,V⟧",
        "change: ⟦bounds=change=LOW:HIGH⟧ or ⟦levels=change=V,V⟧",
    ]


def test_without_a_formula_it_has_all_columns_but_those_dropped():
    schema = schema_of(label="y", drop=["years"])
    assert schema.design.names == ["age", "change", "sex=M", "sex=F", "sex=(other)", "sex=(missing)"]
    assert (schema.design.feature("age").mean, schema.design.feature("age").scale) == (59, 41)
    assert schema.outcome.names == ("0", "1")


def test_a_regression_has_no_slot_for_the_rows_that_it_leaves_out():
    assert schema_of(formula="y ~ sex").design.names == ["sex=M", "sex=F"]


@pytest.mark.parametrize(
    ("term", "bounds"),
    [
        ("log(age)", (np.log(18), np.log(100))),
        ("I(change^2)", (0, 9)),
        ("I(change^3)", (-8, 27)),
        ("sqrt(change + 2)", (0, np.sqrt(5))),
        ("I(change/years)", (-4, 6)),
        ("I(age - change*years)", (6, 108)),
        ("I(2^change)", (0.25, 8)),
    ],
)
def test_a_computed_term_gets_its_bounds_from_its_columns(term, bounds):
    assert list(bounds_by_column(schema_of(formula=f"y ~ {term}")).values()) == [pytest.approx(bounds)]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"formula": "y ~ log(change)"}, r"change=-2:3\), the term 'log\(change\)' can take the logarithm"),
        ({"formula": "y ~ I(age/change)"}, "can divide by zero"),
        ({"formula": "y ~ I(change^0.5)"}, "fractional power"),
        ({"formula": "y ~ I(age^age)"}, "larger than"),
        ({"formula": "y ~ agee"}, "no column 'agee'.*'age'"),
        ({"formula": "y ~ age + (1 | sex)"}, "random term"),
        ({"formula": "y ~ age", "weights": "years"}, "weights"),
        ({"formula": "y ~ age", "positive": ["2"]}, "none of the label's"),
        ({"formula": "age ~ sex"}, "family=.?gaussian"),
        ({"formula": "change ~ sex", "family": "poisson"}, "lower bound of 0 or more"),
        ({"formula": "age ~ sex", "family": "poisson", "exposure": "change"}, "lower bound above 0"),
    ],
)
def test_what_cannot_work_is_refused_by_name(settings, words):
    with pytest.raises(InputError, match=words):
        schema_of(**settings)


def test_the_matrix_reaches_its_bounds_and_stays_within_them():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({name: random.normal(0, 5, 3000) for name in ("change", "years")})
    frame = frame.assign(age=random.uniform(-50, 200, 3000), sex=random.choice(["M", "F"], 3000), y=1)
    table, schema = table_and_schema(frame, formula="y ~ spline(age, 4) + change*sex + change:log(years)", **STATED)
    X, _ = schema.design.encode(table)
    lows, highs = matrix_bounds(schema.design)
    assert X.min(axis=0) == pytest.approx(lows, abs=1e-3)
    assert X.max(axis=0) == pytest.approx(highs, abs=1e-3)
    assert schema.design.knots["spline(age, 4)"] == pytest.approx((22.1, 40.55, 59, 77.45, 95.9))
