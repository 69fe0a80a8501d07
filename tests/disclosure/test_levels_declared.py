"""`--levels`: a column's levels and their order, as the study declares them."""

import tomllib

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import statsmodels.formula.api as smf
from kit.paths import STORED
from kit.policies import MASKED_ON_TOTALS
from kit.running import command

from dsml_flower import describe, evaluate, load_model, simulate
from dsml_flower.strategies import Regression
from dsml_flower.support.errors import InputError
from dsml_flower.tables.typing.declared_levels import as_entries, parse_levels

STAGES = ["mild", "severe", "grave", "fatal"]


def staged(sites=4, rows=60):
    """Each site has 3 grave patients and 2 fatal ones, too few to name."""
    random = np.random.default_rng(1)
    stage = np.tile(["grave"] * 3 + ["fatal"] * 2 + ["mild", "severe"] * 30, (sites, 1))[:, :rows].ravel()
    age = random.normal(60, 10, len(stage)).round(1)
    sbp = (120 + age / 3 + 5 * pd.Categorical(stage, STAGES).codes + random.normal(0, 8, len(stage))).round(1)
    died = np.where(random.random(len(stage)) < 0.4, "dead", "alive")
    return pd.DataFrame({"site": np.repeat(range(sites), rows), "stage": stage, "age": age, "sbp": sbp, "died": died})


def fit(frame, formula="sbp ~ stage + age", strategy=None, **settings):
    settings.setdefault("family", "gaussian")
    return simulate(strategy or Regression(), frame, site_column="site", formula=formula, **settings)


def estimates(run):
    return {line["term"]: line["estimate"] for line in run.report["coefficients"]}


@pytest.mark.parametrize("rules", [{}, MASKED_ON_TOTALS], ids=["no policy", "kit"])
def test_declared_levels_give_the_pooled_fit_in_their_order(rules):
    frame = staged()
    run = fit(frame, levels={"stage": ["mild", "never", "SEVERE", "grave", "fatal"]}, **rules)
    pooled = smf.ols("sbp ~ C(stage, levels=STAGES) + age", frame).fit()
    assert list(estimates(run)) == ["(intercept)", "stage=SEVERE", "stage=grave", "stage=fatal", "age"]
    assert list(estimates(run).values()) == pytest.approx(pooled.params.tolist())
    assert run.model.predict(frame) == pytest.approx(pooled.fittedvalues.to_numpy())


def test_reference_and_recode_apply_to_declared_levels():
    frame = staged()
    run = fit(
        frame,
        strategy=Regression(reference={"stage": "grave"}),
        levels={"stage": ["severe", "grave", "mild"]},
        recode=["stage:fatal=grave"],
    )
    merged = frame.replace({"stage": {"fatal": "grave"}})
    pooled = smf.ols("sbp ~ C(stage, levels=['grave', 'severe', 'mild']) + age", merged).fit()
    assert list(estimates(run).values()) == pytest.approx(pooled.params.tolist())


def test_declared_classes_set_which_is_the_event():
    frame = staged()
    usual = estimates(fit(frame, "died ~ age", family="binomial"))
    turned = fit(frame, "died ~ age", family="binomial", levels={"died": ["dead", "alive"]})
    assert estimates(turned)["age"] == pytest.approx(-usual["age"])
    assert list(turned.model.classes) == ["dead", "alive"]


def test_the_owner_is_told_the_values_that_are_not_declared():
    with pytest.raises(InputError, match="'stage' holds 'fatal', 'grave', which"):
        fit(staged(), levels={"stage": ["mild", "severe"]})


@pytest.mark.parametrize("declared", [["3", "1", "2", "4"], ["grave", "mild", "severe", "fatal"]])
def test_a_labelled_file_takes_codes_or_labels(tmp_path, declared):
    frame, path = staged(), tmp_path / "staged.sav"
    coded = frame.assign(stage=pd.Categorical(frame["stage"], STAGES).codes + 1.0)
    pyreadstat.write_sav(coded, path, variable_value_labels={"stage": dict(enumerate(STAGES, 1))})
    run = fit(path, levels={"stage": declared})
    pooled = smf.ols("sbp ~ C(stage, levels=['grave', 'mild', 'severe', 'fatal']) + age", frame).fit()
    assert list(estimates(run))[1:4] == [f"stage={level}" for level in declared[1:]]
    assert list(estimates(run).values()) == pytest.approx(pooled.params.tolist())
    run.model.save(tmp_path / "model.npz")
    model = load_model(tmp_path / "model.npz")
    assert model.predict(path) == pytest.approx(pooled.fittedvalues.to_numpy())
    scored = evaluate(model, path, site_column="site").report["validation"]["overall"]
    assert scored["rmse"] == pytest.approx(np.sqrt(np.mean(pooled.resid**2)))


def test_the_saved_study_repeats_numeric_codes_as_levels(tmp_path):
    frame = staged()
    frame.assign(stage=pd.Categorical(frame["stage"], STAGES).codes).to_csv(tmp_path / "all.csv", index=False)
    common = tmp_path / "all.csv", "--site-column", "site", "--formula", "died ~ stage", "--levels", "stage=1,0,2,3"
    assert command("check", *common).status == 0
    first = command("fit", *common, "--out", tmp_path / "first")
    assert "stage=0 (vs 1)" in first.out
    assert tomllib.loads((tmp_path / "first" / "study.toml").read_text())["levels"] == ["stage=1,0,2,3"]
    again = command("fit", "--study", tmp_path / "first" / "study.toml", "--out", tmp_path / "again")
    assert "stage=0 (vs 1)" in again.out


def test_a_description_has_the_declared_groups():
    table = describe(
        staged(), site_column="site", formula="~ age", by="stage", levels={"stage": STAGES}, **MASKED_ON_TOTALS
    )
    text = str(table)
    assert text.index("mild") < text.index("severe") < text.index("grave") < text.index("fatal")
    assert "(other)" not in text


def test_levels_and_names_may_hold_commas_and_equals_signs():
    declared = {"a=b": ("1,5 cm", "<=5", 'the "rest"'), "dose": ("1", "2.5")}
    assert parse_levels(tuple(as_entries({**declared, "dose": [1, 2.5]}))) == declared


@pytest.mark.parametrize(
    ("levels", "cause"),
    [
        (["stage"], "takes COL=V,V"),
        (["stage=a,,b"], "takes COL=V,V"),
        (["stage=a,A"], "lists a level of 'stage' twice"),
        (["stage=a", "Stage=b"], "names 'Stage' twice"),
        (["stge=a,b"], "'stge', which no site has"),
        (["sbp=1,2"], "must be a number here"),
        ({"stage": {"a", "b"}}, "not a set"),
    ],
)
def test_a_faulty_declaration_is_refused(levels, cause):
    with pytest.raises(InputError, match=cause):
        fit(staged(), levels=levels)


def test_a_stored_model_keeps_its_levels_and_their_stand_in():
    """It was fitted under rules for the total, to rows of which two lacked a ward."""
    stored = STORED / "5"
    rows = pd.read_csv(stored / "levels-predictions.csv")
    model = load_model(stored / "levels.npz")
    assert model.coef_names[:2] == ["ward=west", "ward=east"]
    with pytest.warns(UserWarning, match="as the level 'west'"):
        assert model.predict_proba(rows)[:, 1] == pytest.approx(rows["risk"].to_numpy())
