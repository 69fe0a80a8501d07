"""Seeded random formulas and conditions give R's answer or a refusal. r_answers/make_formulas.py asked R."""

import json
from pathlib import Path

import numpy as np
import pytest
from kit.regression import sites_of
from tables.formula.r_answers.make_formulas import cells, gaps

from dsml_flower import InputError, simulate
from dsml_flower.methods.regression.terms import Terms
from dsml_flower.strategies import Regression
from dsml_flower.tables.agreement.columns import agree
from dsml_flower.tables.agreement.summary import summarise
from dsml_flower.tables.formula.specification import specified
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.reading import read_table

ANSWERS = json.loads((Path(__file__).parent / "r_answers" / "formulas.json").read_text())
CELLS, GAPS = cells(), gaps()


def linear_model(formula):
    """The intercept, the rank, the residual sum of squares and the terms, from the columns that a fit would use."""
    options = ColumnOptions(label="y", formula=formula, family="gaussian")
    table = read_table(CELLS, options)
    schema = specified(agree({"only": summarise(table, options)}, options).settled())
    X = np.column_stack([schema.design.encode(table)[0], np.ones(table.n_rows)])
    X = X[:, Terms(schema, False, {}).order]
    estimates, _, rank, _ = np.linalg.lstsq(X, CELLS.y, rcond=1e-9)
    terms = [{factor.name for factor in term} for term in schema.design.terms]
    return schema.design.intercept, rank, np.sum((CELLS.y - X @ estimates) ** 2), terms


def as_r_gives(answer):
    intercept, rank, squares, *labels = answer.split()
    terms = [set(label.split(":")) for label in labels]
    return intercept == "1", int(rank), pytest.approx(float(squares), rel=1e-8), terms


def rows_meeting(condition):
    try:
        table = read_table(GAPS, ColumnOptions(label="y", formula="y ~ n", numeric=("n",), where=condition))
    except InputError as error:
        if "no row meets" in error.text:
            return ""
        raise
    return " ".join(f"{number:g}" for number in table.columns["n"].values)


def test_a_random_formula_gives_rs_model_or_is_refused():
    fitted = 0
    for formula, answer in ANSWERS["formulas"].items():
        try:
            ours = linear_model(formula)
        except InputError:
            continue
        assert ours == as_r_gives(answer), formula
        fitted += 1
    assert fitted > len(ANSWERS["formulas"]) / 2


def test_a_random_condition_keeps_rs_rows_or_is_refused():
    applied = 0
    for condition, answer in ANSWERS["conditions"].items():
        try:
            ours = rows_meeting(condition)
        except InputError:
            continue
        assert ours == answer, condition
        applied += 1
    assert applied > len(ANSWERS["conditions"]) / 2


@pytest.mark.parametrize(
    ("formula", "same"),
    [
        ("x*(z - 1)", "0 + x + z + x:z"),
        ("(0 + a)*x", "0 + a + x + a:x"),
        ("x - (z - 1) + 0 + (a + 1)", "x + a"),
        ("-1 + a/x", "0 + a + a:x"),
        ("a + x %in% a", "a + x:a"),
        ("(x + z + a)^2", "x + z + a + x:z + x:a + z:a"),
    ],
)
def test_an_operator_gives_the_table_of_its_terms_written_out(formula, same):
    sites = sites_of(CELLS.assign(site=np.arange(len(CELLS)) % 2).astype({"site": str}))
    ours, written_out = (
        simulate(Regression(family="gaussian"), sites, formula=f"y ~ {one}") for one in (formula, same)
    )
    assert ours.report["coefficients"] == written_out.report["coefficients"]


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("x*-z", r"minus with nothing before it.*I\(-b\)"),
        ("x + z + -z", "minus with nothing before it"),
        ("x - -z", "minus with nothing before it"),
        ("1*x + z", r"a variable on each side of its \*"),
        ("x + z^2", r"Put a power inside I\(\)"),
        ("(x + z)^1.5", "whole number of 2 or more"),
        ("x:I(x)", "'x' again, written another way"),
        ("x:z + x:a", "the term 'x:a' needs 'x' beside it"),
    ],
)
def test_a_formula_that_r_reads_in_a_way_nobody_means_is_refused(formula, words):
    with pytest.raises(InputError, match=words):
        linear_model(f"y ~ {formula}")


@pytest.mark.parametrize("condition", ["!(u %in% c(1, 2))", "!u %in% c(1, 2)", "u not in [1, 2]"])
def test_a_missing_value_is_in_no_list(condition):
    assert GAPS.u.isna().any()
    assert rows_meeting(condition).split() == [str(number) for number in GAPS.n[~GAPS.u.isin([1, 2])]]


@pytest.mark.parametrize(("condition", "value"), [("u == TRUE", 1), ("u == FALSE", 0)])
def test_a_truth_value_is_a_number_among_numbers(condition, value):
    assert rows_meeting(condition).split() == [str(number) for number in GAPS.n[GAPS.u == value]]


def test_an_infinite_value_in_a_condition_is_compared():
    assert rows_meeting("log(u) < 0").split() == [str(number) for number in GAPS.n[GAPS.u == 0]]


@pytest.mark.parametrize(
    "condition", ["u %in% v", "u %in% c(1, v)", "v < u %in% c(1, 2)", "u %in% 1 + 1", "u > 1 == v > 1"]
)
def test_a_comparison_that_r_reads_otherwise_is_refused(condition):
    with pytest.raises(InputError, match=r"list of plain values|make no range"):
        rows_meeting(condition)
