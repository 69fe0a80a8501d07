"""Formulas and conditions: R's meaning, with no text run as code."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from kit.hospitals import write_sites
from kit.policies import ON_TOTALS
from kit.regression import assert_same, cohort, fit, pooled, sites_of, table_of
from kit.running import command, study_on

from dsml_flower import InputError, RunError, load_model, simulate
from dsml_flower.clients import Policy
from dsml_flower.flower_adapters.strategy import strategy_class
from dsml_flower.methods.catalogue import STRATEGIES
from dsml_flower.strategies import Regression
from dsml_flower.tables.formula.computing import computed
from dsml_flower.tables.formula.parsing import parse_formulas
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.reading import read_table


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("age - 1", None),
        ("0 + arm + sex", None),
        ("arm + arm:age", None),
        ("age:bmi", None),
        ("(age + sex)*arm - age:arm", None),
        ("sex*arm:age", "sex + arm:age + sex:arm:age"),
        ("age*bmi*sex", None),
        ("C(copies) + sqrt(crp)", "C(copies) + np.sqrt(crp)"),
        ("age + I((age - 60)^2/100) + I(-crp/years)", "age + I((age - 60)**2/100) + I(-crp/years)"),
    ],
)
def test_a_formula_means_what_it_does_in_r(ours, theirs):
    report, reference = fit(cohort(), ours, "gaussian").report, pooled(cohort(), theirs or ours, "gaussian")
    assert report["collinear"] == [] and report["log_likelihood"] == pytest.approx(reference.llf, rel=1e-10)
    for key, expected in (("estimate", reference.params), ("std_error", reference.bse)):
        np.testing.assert_allclose(sorted(table_of(report)[key]), sorted(expected), rtol=1e-6)


def test_a_reference_level_holds_in_an_interaction_and_a_trend_is_nested_in_its_categories():
    frame = cohort()
    report = fit(frame, "C(copies) + age*arm", reference={"arm": "B", "copies": 3}, against="~ copies + age*arm").report
    reference = pooled(frame, "C(copies, Treatment(3)) + age*C(arm, Treatment('B'))")
    np.testing.assert_allclose(sorted(table_of(report).estimate), sorted(reference.params), rtol=1e-6)
    assert {"C(copies)=1", "age:arm=A"} < set(table_of(report).index) and report["likelihood_ratio"]["df"] == 1
    assert fit(frame, "spline(log(crp), 3)", against="~ log(crp)").report["likelihood_ratio"]["df"] == 2


def test_awkward_names_a_computed_outcome_and_an_export_with_dates_and_identifiers(tmp_path):
    frame = cohort().assign(patient=range(500), note="=free text, " * 30, wild=[1e9] + [1.5, 2.5] * 249 + [2])
    renamed = frame.rename(columns={"crp": "=CRP (mg/l)", "arm": "class", "age": "âge.0"})
    files = write_sites(tmp_path, sites_of(renamed))
    flags = ("--formula", "log(weight) ~ `=crp (MG/L)` + class + âge.0", "--family", "gaussian", "--strict")
    assert command("fit", *files, *flags, "--out", tmp_path).status == 0
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["strategy"], report["columns"]) == ("newton", ["=CRP (mg/l)", "class", "âge.0"])
    expected = pooled(frame.assign(weight=np.log(frame.weight)), "crp + arm + age", "gaussian").params
    saved = pd.read_csv(tmp_path / "coefficients.csv", index_col="term")
    np.testing.assert_allclose(sorted(saved.estimate), sorted(expected), rtol=1e-6)
    assert "'=CRP (mg/l)" in saved.index and (tmp_path / "coefficients.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert command("fit", "--study", tmp_path / "study.toml", "--out", tmp_path / "again").status == 0
    assert (tmp_path / "again" / "coefficients.csv").read_bytes() == (tmp_path / "coefficients.csv").read_bytes()
    assert "No problem found" in command("check", *files, *flags).out
    assert command("fit", *files, "--formula", "died ~ class", "--strategy", "dsvm", "--out", tmp_path).status == 0
    assert not (tmp_path / "coefficients.csv").exists()


# The additive model finds its own curves and pairs, and so refuses a formula that has any.
@pytest.mark.parametrize("name", [name for name in STRATEGIES if name not in ("additive", "auto")])
def test_every_strategy_takes_a_formula_with_validation_masking_and_a_test_file(name, tmp_path):
    frame, new, kind = cohort(), cohort((60, 40), seed=1), strategy_class(name)
    rest = {"drop": sorted(set(frame) - {"site", "age", "arm", "died"}), "label": "died"}
    same = simulate(kind(), sites_of(frame), **rest).model.scores(new)
    ours = simulate(kind(), sites_of(frame), formula="died ~ age + arm").model.scores(new)
    np.testing.assert_allclose(ours, same, atol=1e-9)
    formula = "died ~ age + sex*arm + log(crp) + spline(bmi, 3)"
    for rows in (frame, new):  # which only the interaction can tell
        rows["died"] = 1 * ((rows.sex == "M") ^ (rows.arm == "B") ^ (rows.index % 12 == 0))
    run = simulate(kind(), sites_of(frame), formula=formula, where="age > 45", holdout=0.3, masked=True, test=new)
    run.save(tmp_path)
    kept = new[new.age > 45]
    with pytest.warns(UserWarning, match="fitted to the rows where age > 45"):
        right = load_model(tmp_path).predict(kept[["crp", "bmi", "age", "sex", "arm"]]) == kept.died
    assert (run.report["test"]["rows"], run.report["test"]["accuracy"]) == (len(kept), pytest.approx(right.mean()))
    assert run.report["validation"]["overall"]["auc"] > 0.8


@pytest.mark.parametrize("how", [{}, {"masked": True}, {"site_column": "site"}, {"sites": 3}])
def test_the_flow_of_rows_adds_up(how):
    frame = cohort()
    frame.loc[:9, "died"], frame.loc[5:29, "crp"], frame.loc[490:, "arm"] = np.nan, np.nan, None
    inside = frame[(frame.age >= 50) & (frame.arm != "C") & frame.arm.notna()]
    data = frame if {"site_column", "sites"} & set(how) else sites_of(frame)
    run = simulate(Regression(), data, formula="died ~ log(crp)", where="age >= 50 and arm != 'C'", **how)
    steps = [500, 500 - len(inside), inside.died.isna().sum(), (inside.died.notna() & inside.crp.isna()).sum(), 0]
    assert list(run.report["rows_flow"].values()) == [*steps, len(inside.dropna())]
    assert "\nRows: 500 read" in str(run)
    assert_same(run.report, pooled(inside.dropna(), "log(crp)"))


def test_gaps_are_imputed_only_on_request():
    frame = cohort()
    frame.loc[::7, "crp"] = np.nan
    filled = frame.assign(crp=np.exp(np.log(frame.crp).fillna(np.log(frame.crp).mean())))
    estimates = table_of(fit(frame, "sex*log(crp)", complete_cases=False).report)["estimate"]
    np.testing.assert_allclose(estimates, pooled(filled, "sex*log(crp)").params, rtol=1e-6)


@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ("a > 1 & !(b == 'x')", [2]),
        ("1 < a <= 3 or b in ['X', 'z']", [0, 1, 2, 3]),
        ("b %in% c('y') | a^2 == 1", [0, 2]),
        ("not a > 1", [0]),
        ("b not in ('x',)", [2, 3, 4]),
        ("is.na(a) or is.na(b)", [3, 4]),
        ("`the stage` == 1", [0, 4]),
        ("log(a - 1) >= 0", [1, 2, 4]),
        ("flag == TRUE", [1, 3]),
    ],
)
def test_a_condition_keeps_the_rows_of_which_it_is_known_to_hold(condition, rows, tmp_path):
    text = (
        "n,a,b,the stage,flag,y\n0,1,x,1,False,0\n1,2,x,2,True,1\n2,3,y,3a,False,0\n3,,z,2,True,1\n4,5,,1.0,False,0\n"
    )
    (tmp_path / "rows.csv").write_text(text)
    for source in (tmp_path / "rows.csv", pd.read_csv(io.StringIO(text))):
        table = read_table(source, ColumnOptions(label="y", formula="y ~ n", where=condition))
        assert (list(table.columns), table.columns["n"].values.tolist()) == (["n"], rows)


def test_a_value_that_matches_no_cell_and_a_code_in_a_conditions_column_are_warned_of():
    frame = cohort()
    frame.loc[3, "age"] = 999
    warnings = fit(frame, "sex", where="arm != 'D' and age > 18").report["warnings"]
    assert "the value 'D' of 'arm' matched no cell" in warnings[0] and "Column 'age' at site 'bern'" in warnings[1]


def test_arithmetic_is_pythons_and_its_name_reads_back_the_same():
    random, columns = np.random.default_rng(0), {"a": np.array([1.5, 2.0]), "b": np.array([0.5, 3.0])}

    def drawn(depth):
        if not depth:
            return random.choice(["a", "b", "2"])
        form = random.choice(["{} + {}", "{} - {}", "{}*{}", "{}/{}", "({})^2", "-{}", "({})", "b^-{}"])
        return form.format(drawn(depth - 1), drawn(random.integers(depth)))

    for text in (f"a*({drawn(4)})" for _ in range(200)):
        ((name, variable),) = parse_formulas(f"~ I({text})").variables.items()
        assert parse_formulas(f"~ {name}").variables == {name: variable}
        ours = computed(variable.source, columns.get, lambda why, rows: None)
        with np.errstate(all="ignore"):
            expected = eval(
                text.replace("^", "**").replace("**2", "**two").replace("2", "two"), {"two": np.float64(2), **columns}
            )
        np.testing.assert_allclose(ours[~np.isnan(ours)], expected[~np.isnan(ours)], rtol=1e-12)
        assert np.isnan(ours[~np.isfinite(expected)]).all()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (
            {"formula": "died ~ age + log(crpp)"},
            r"no column 'crpp'. Correct the term 'log\(crpp\)'.*Did you mean 'crp'",
        ),
        ({"formula": "died ~ age + exp(crp)"}, r"term 'exp\(crp\)' uses the unknown function 'exp'"),
        ({"formula": "died ~ log(falls)"}, r"term 'log\(falls\)' takes the logarithm of zero"),
        ({"formula": "died ~ I(1/falls)"}, "divides by zero"),
        ({"formula": "died ~ age + __import__('os').mkdir('x')"}, "unknown function '__import__'"),
        ({"formula": "died ~ I([c for c in age]) + sex"}, r"term 'I\(\[c for c in age\]\)' cannot be read"),
        ({"formula": "died ~ I(lambda: 1)"}, r"term 'I\(lambda: 1\)' holds ':'"),
        ({"formula": "died ~ I(age[0])"}, "is not arithmetic"),
        ({"formula": "died ~ I(age)(1)"}, "is not arithmetic"),
        ({"formula": "died ~ age.real"}, "no column 'age.real'"),
        ({"formula": "died ~ age^1000000000"}, r"Put a power inside I\(\)"),
        ({"formula": "died ~ I(age^9^9^9)"}, "has no finite value"),
        ({"formula": "died ~ " + "*".join("abcdefghijklmnopqrstuvwxyz")}, "more than 4 variables"),
        ({"formula": "died ~ " + "(" * 5000 + "age" + ")" * 5000}, "cannot be read|too many"),
        ({"formula": ". ~ age"}, "is no outcome"),
        ({"formula": "died ~"}, "cannot be read"),
        ({"formula": "died ~ 1"}, "names no predictor"),
        ({"formula": "died ~ age + died"}, "part of the outcome"),
        ({"formula": "Surv(days, event) ~ age"}, "name the time with"),
        ({"formula": "died ~ log(sex)"}, r"term 'log\(sex\)' needs numbers"),
        ({"formula": "died ~ spline(sex, 3)"}, "'sex' is a category"),
        ({"formula": "died ~ spline(copies, 4)"}, "needs 5 different knots"),
        ({"formula": "died ~ spline(age, 1)"}, "2 to 12 degrees of freedom"),
        ({"formula": "died ~ patient", "group": "patient"}, "names the patient"),
        ({"where": "open('x', 'w')"}, "unknown function 'open'"),
        ({"where": "arm = 'A'"}, "Use == to compare"),
        ({"where": "arm == A"}, "no column 'A'"),
        ({"where": "arm > 'A'"}, "only against a column"),
        ({"where": "age + age in [1, 2]"}, "a column in a list"),
        ({"where": "age"}, "is no condition"),
        ({"where": "age > 200"}, "no row meets"),
        ({"formula": "minus ~ age", "family": "poisson"}, "'minus', the count, holds a negative value"),
        ({"formula": "crp ~ age", "family": "poisson"}, "'crp', the count, holds a fraction"),
        ({"formula": "sex ~ age", "family": "gaussian"}, "must be a number"),
        ({"family": "poisson", "exposure": "falls"}, "'falls', the exposure, holds zero or less"),
        ({"weights": "minus"}, "'minus', the weights, holds a negative value"),
        ({"family": "cox", "time": "minus"}, "'minus', the time, holds a negative value"),
        ({"family": "cox", "time": "days", "formula": "copies ~ age"}, "'copies', the event, has 3 values"),
        ({"family": "cox", "time": "days", "formula": "status ~ age"}, "'status', the event, is not coded 0/1"),
    ],
)
def test_a_mistake_is_named(settings, words):
    frame = cohort().assign(minus=lambda rows: rows.falls - 1, status=lambda rows: rows.event + 1)
    with pytest.raises(InputError, match=f"(?s){words}"):
        simulate(Regression(), sites_of(frame), **{"formula": "died ~ age"} | settings)


def test_no_cell_leaves_in_an_error_and_only_the_named_columns_need_the_policys_consent(tmp_path):
    frame = cohort().drop(columns="patient")
    frame.loc[7, "days"] = -4321
    with pytest.raises(InputError) as refused:
        study_on(sites_of(frame), Regression(family="cox"), label=None, formula="event ~ age", time="days")
    assert "negative" in str(refused.value) and "4321" not in str(refused.value)
    oldest = {"label": None, "formula": "died ~ " + " + ".join(f"sqrt({age} - age)" for age in range(110, 60, -1))}
    with pytest.raises(InputError, match="a term of `formula` has no value") as refused:
        study_on(sites_of(frame), Regression(), **oldest)
    assert "sqrt" not in str(refused.value)
    with pytest.raises(InputError, match="'patient' looks like an identifier"):
        study_on(sites_of(cohort()), Regression(), label=None, formula="died ~ age", where="patient != 7")
    rules = {"policy": Policy(allowed_columns=["died", "crp"]), "label": None, "formula": "died ~ log(crp)"}
    assert study_on(sites_of(frame), Regression(), **rules).report["columns"] == ["crp"]
    with pytest.raises(RunError, match=r"allowed-columns.*'age'"):
        study_on(sites_of(frame), Regression(), **rules, where="age > 200")


@pytest.mark.parametrize("flags", ["--formula died~log(crp)", "--where crp>1", "--weights crp"])
def test_a_column_that_a_site_drops_stays_unread(flags, tmp_path):
    cohort().to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "site.toml").write_text('name = "a"\nout = "."\n[data]\nfile = "rows.csv"\ndrop = ["crp", "seen"]\n')
    assert "drops the column 'crp'" in command("check", tmp_path / "site.toml", "--label", "died", *flags.split()).out


@pytest.mark.parametrize("policy", [Policy(), ON_TOTALS])
@pytest.mark.parametrize("terms", ["sex*arm", "male*arm", "male*first", "spline(bmi, knots=[20, 30, 90, 95, 99])"])
def test_a_cell_of_an_interaction_or_a_stretch_of_a_spline_needs_enough_rows(terms, policy):
    frame = cohort()
    frame = frame[(frame.sex == "M") | (frame.arm != "A")].reset_index(drop=True)
    frame.loc[:1, ["sex", "arm", "bmi"]] = "F", "A", 92
    frame = frame.assign(male=1 * (frame.sex == "M"), first=1 * (frame.arm == "A"))
    with pytest.raises(RunError, match=rf"'{terms.replace('*', ':')[:6]}.*a cell or a stretch has fewer patients"):
        fit(frame, terms, policy=policy)
    assert fit(frame, "male + arm", policy=policy).report["not_estimable"] == []
