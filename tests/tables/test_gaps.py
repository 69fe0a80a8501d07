"""The table that an imputation completes, and the columns that a site may lack."""

import numpy as np
import pytest
from kit.gaps import hospital, hospitals

from dsml_flower import InputError, describe
from dsml_flower.tables.agreement.columns import agree
from dsml_flower.tables.agreement.summary import summarise
from dsml_flower.tables.formula.specification import specified
from dsml_flower.tables.gaps import Bound, imputable, lower_bounds, require_terms_defined, values_of, with_values
from dsml_flower.tables.lacking import near_name
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.reading import read_table
from dsml_flower.tables.rows.chosen_rows import ForASite


def agreed(frames, formula=None, **settings):
    options = ColumnOptions(label="died", formula=formula, **{"impute": 5} | settings)
    tables = {site: read_table(frame, options, for_a_site=ForASite()) for site, frame in frames.items()}
    summaries = {site: summarise(table, options) for site, table in tables.items()}
    return tables, specified(agree(summaries, options, exact=True).settled())


@pytest.mark.parametrize(
    ("formula", "drop"),
    [("died ~ age + smoker + stage + log(bmi)", ()), ("died ~ . - bmi + log(bmi)", ("days", "sbp"))],
)
def test_sources_and_auxiliary_columns_are_imputed_and_are_no_terms(formula, drop):
    tables, schema = agreed(hospitals(), formula, auxiliary=("weight",), drop=drop)
    assert tables["a"].n_rows == 160
    assert [feature.name for feature in imputable(schema)] == ["age", "bmi", "smoker", "stage", "weight"]
    assert schema.design.names == ["age", "smoker", "stage=I", "stage=II", "stage=III", "log(bmi)"]
    assert sorted(schema.for_prediction().design.columns) == ["age", "bmi", "smoker", "stage"]
    assert lower_bounds(schema) == {"bmi": Bound(0.0, is_strict=True)}


def test_terms_are_computed_from_the_imputed_values():
    frame = hospital(100, 0)
    frame.loc[:9, "smoker"] = np.nan
    tables, schema = agreed({"a": frame}, "died ~ sqrt(bmi + 1) + I(bmi * smoker) + C(smoker) + stage")
    values = values_of(tables["a"], schema)
    filled = {
        "bmi": np.nan_to_num(values["bmi"], nan=24.0),
        "C(smoker)": np.where(values["C(smoker)"] < 0, 1, values["C(smoker)"]),
        "stage": values["stage"].clip(0),
    }
    table = with_values(tables["a"], schema, filled)
    frame = frame.fillna({"bmi": 24.0, "smoker": 1.0})
    assert all(column.complete for column in table.columns.values())
    np.testing.assert_allclose(table.column("sqrt(bmi + 1)").values, np.sqrt(frame["bmi"] + 1))
    np.testing.assert_allclose(table.column("I(bmi*smoker)").values, frame["bmi"] * frame["smoker"])
    assert lower_bounds(schema) == {"bmi": Bound(-1.0, is_strict=False)}


def test_a_term_that_an_imputed_value_could_break_is_refused():
    _, schema = agreed(hospitals(), "died ~ sqrt(90 - bmi)")
    with pytest.raises(InputError, match="may have no value once 'bmi' is imputed"):
        require_terms_defined(schema, imputable(schema))


def test_a_row_still_needs_its_stratum():
    frame = hospital(100, 0)
    tables, schema = agreed({"a": frame}, "died ~ bmi + strata(stage)", family="cox", time="days")
    assert tables["a"].n_rows == frame["stage"].count()
    assert [feature.name for feature in imputable(schema)] == ["bmi"]


@pytest.mark.parametrize("formula", [None, "died ~ age + bmi"])
def test_a_column_needs_two_sites_and_one_spelling(formula):
    frames = hospitals()
    frames["c"] = frames["c"].drop(columns="bmi")
    assert "bmi" in agreed(frames, formula)[1].design.names
    with pytest.raises(InputError, match="impute=20"):
        agreed(frames, formula, impute=None)
    with pytest.raises(InputError, match="2 sites or more must have it"):
        agreed(frames | {"b": frames["c"]}, formula)
    with pytest.raises(InputError, match="nearly"):
        agreed(frames | {"c": hospital(60, 2).rename(columns={"bmi": "BMI (kg/m2)"})}, formula)


def test_a_column_that_no_site_has_is_a_fault():
    with pytest.raises(InputError, match="no column 'albumin' at any site"):
        agreed(hospitals(), "died ~ age + albumin")


@pytest.mark.parametrize(
    ("name", "other", "is_near"),
    [
        ("creatinine", "creatinin", True),
        ("bmi", "bim", True),
        ("blood_pressure", "BloodPressure", True),
        ("hdl", "ldl", False),
        ("week12", "week21", False),
        ("lab10", "lab11", False),
        ("age", "stage", False),
    ],
)
def test_names_that_are_nearly_alike(name, other, is_near):
    assert (near_name(name, [other]) is not None) == is_near


def test_a_description_counts_a_lacking_column_as_missing():
    frames = hospitals(with_gaps=False)
    frames["c"] = frames["c"].drop(columns="bmi")
    table = describe(frames, formula="~ bmi").report["table1"]
    assert [line["values"] for line in table if line["statistic"] == "missing"] == [[60]]
