"""A file's own order of levels, its codes and its spellings are kept."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import statsmodels.formula.api as smf
from kit.paths import KIT_POLICY
from kit.values import cohort

from dsml_flower import InputError, evaluate, load_model, simulate
from dsml_flower.strategies import NewtonLogistic
from dsml_flower.tables.agreement.summary import summarise
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.reading import read_table

LEVELS = ["Never", "Former", "Current"]
LABELS = dict(enumerate(LEVELS, 1))


def smokers(seed, rows=200):
    frame = cohort(seed, rows)
    frame["smoke"] = np.random.default_rng(seed + 50).integers(1, 4, rows)
    return frame


def as_category(frame):
    return frame.assign(smoke=pd.Categorical(frame["smoke"].map(LABELS), LEVELS, ordered=True))


def saved(frame, path):
    if path.suffix == ".sav":
        pyreadstat.write_sav(frame, path, variable_value_labels={"smoke": LABELS})
    elif path.suffix == ".dta":
        as_category(frame).to_stata(path, write_index=False)
    elif path.suffix == ".parquet":
        as_category(frame).to_parquet(path)
    elif path.suffix == ".arff":
        header = [f"@attribute {name} numeric" for name in frame.columns[:-1]]
        header += ["@attribute smoke {Never,Former,Current}", "@data"]
        path.write_text("\n".join(["@relation r", *header, as_category(frame).to_csv(index=False, header=False)]))
    else:
        return as_category(frame)
    return path


def lines(run):
    return {row["term"]: (row["reference"], row["estimate"]) for row in run.report["coefficients"][1:]}


def fitted(sites, reference=None, **settings):
    return simulate(NewtonLogistic(reference=reference), sites, formula="event ~ smoke", **settings)


@pytest.fixture
def labelled(tmp_path):
    return {name: saved(smokers(ord(name)), tmp_path / f"{name}.sav") for name in "abc"}


def pooled():
    return pd.concat([smokers(ord(name)) for name in "abc"], ignore_index=True)


@pytest.mark.parametrize("settings", [{}, {"masked": True, "policy": KIT_POLICY}, {"cv": 3}])
@pytest.mark.parametrize("form", ["sav", "dta", "parquet", "arff", "frame"])
def test_the_first_declared_level_is_the_reference(form, settings, tmp_path):
    sites = {name: saved(smokers(ord(name)), tmp_path / f"{name}.{form}") for name in "abc"}
    expected = smf.logit("event ~ smoke", as_category(pooled())).fit(disp=0)
    run = fitted(sites, **settings)
    assert list(lines(run)) == ["smoke=Former", "smoke=Current"]
    assert [line[0] for line in lines(run).values()] == ["Never", "Never"]
    np.testing.assert_allclose([line[1] for line in lines(run).values()], expected.params[1:], rtol=1e-6)
    run.model.save(tmp_path / "model.npz")
    new = as_category(pooled()).astype({"smoke": str})
    risks = load_model(tmp_path / "model.npz").predict_proba(new)[:, 1]
    np.testing.assert_allclose(risks, expected.predict(), rtol=1e-6)


def test_a_site_without_labels_follows_and_a_contradiction_is_told(labelled):
    plain = as_category(smokers(5)).astype({"smoke": str})
    assert lines(fitted(labelled | {"0 plain": plain}))["smoke=Former"][0] == "Never"
    backwards = plain.assign(smoke=pd.Categorical(plain["smoke"], LEVELS[::-1], ordered=True))
    run = fitted(labelled | {"d": backwards})
    assert lines(run)["smoke=Former"][0] == "Current"
    assert any("order the levels of 'smoke' differently" in note for note in run.report["notes"])


def test_codes_work_wherever_labels_do(labelled):
    for where in ("smoke >= 2", "smoke != 1", "smoke in [2, 3]", "smoke != '1'", "smoke != 'Never'"):
        assert fitted(labelled, where=where).report["rows_flow"]["analysed"] == (pooled()["smoke"] > 1).sum()
    assert lines(fitted(labelled, {"smoke": "3"})) == lines(fitted(labelled, {"smoke": "Current"}))
    assert list(lines(fitted(labelled, recode=["smoke:3=2"]))) == ["smoke=Former"]
    ever = lines(fitted(labelled, recode=["smoke:2=Ever,Current=Ever"]))
    expected = smf.logit("event ~ I(smoke > 1)", pooled()).fit(disp=0).params.iloc[1]
    assert ever == {"smoke=Ever": ("Never", pytest.approx(expected))}
    # A code that is itself recoded lends nobody its label.
    assert lines(fitted(labelled, recode=["smoke:1=0,2=1,3=1"])) == {"smoke=1": ("0", pytest.approx(expected))}


def test_the_odds_are_of_the_later_declared_class():
    frame = pooled()
    named = frame.assign(event=pd.Categorical.from_codes(frame["event"], ["survived", "died"], ordered=True))
    run = simulate(NewtonLogistic(), named, formula="event ~ age", sites=2)
    expected = smf.logit("event ~ age", frame).fit(disp=0)
    assert lines(run)["age"][1] == pytest.approx(expected.params["age"])
    assert list(run.model.predict(frame[:20])) == [
        "died" if risk > 0.5 else "survived" for risk in expected.predict()[:20]
    ]


def test_a_level_that_the_policy_withholds_is_not_told_by_its_order():
    from dsml_flower.disclosure.summaries import withheld_summary

    frame = as_category(smokers(1).assign(smoke=[3] + [1, 2] * 99 + [1]))
    options = ColumnOptions(label="event")
    assert "Current" not in repr(withheld_summary(summarise(read_table(frame, options), options), 5))


@pytest.mark.parametrize("word", ["[Not Available]", "[Unknown]", "[not evaluated]", "'--", "(Missing)", "n.a."])
def test_a_registrys_word_for_missing_is_missing(word):
    frame = as_category(pooled()).astype({"smoke": str, "age": object})
    frame.loc[:19, "smoke"] = word
    frame.loc[20:29, "age"] = word
    run = simulate(NewtonLogistic(), frame, formula="event ~ age + smoke", sites=2)
    assert run.report["rows_flow"]["incomplete"] == 30


def test_full_width_letters_are_treated_as_capitals_are():
    frame = cohort(1).assign(sex=["ｍａｌｅ"] + ["male", "female"] * 74 + ["male"])  # noqa: RUF001
    with pytest.raises(InputError, match="differ only in case"):
        simulate(NewtonLogistic(), {"a": frame}, formula="event ~ sex")
    run = simulate(NewtonLogistic(), {"a": frame}, formula="event ~ sex", merge_levels=["sex"])
    assert list(lines(run)) == ["sex=male"]


def test_a_model_keeps_a_recode_of_codes_for_the_labels(labelled, tmp_path):
    run = fitted(labelled, recode=["smoke:3=2"], test=labelled["a"])
    run.model.save(tmp_path / "model.npz")
    expected = smf.logit("event ~ I(smoke > 1)", pooled()).fit(disp=0)
    as_text = as_category(pooled()).astype({"smoke": str})
    for model in (run.model, load_model(tmp_path / "model.npz")):
        np.testing.assert_allclose(model.predict_proba(as_text)[:, 1], expected.predict(), rtol=1e-6)
        np.testing.assert_allclose(model.predict_proba(labelled["a"])[:, 1], expected.predict()[:200], rtol=1e-6)
        np.testing.assert_allclose(model.to_sklearn().predict_proba(as_text)[:, 1], expected.predict(), rtol=1e-6)
        assert "smoke" not in " ".join(evaluate(model, labelled).report["warnings"])


def test_a_recode_of_one_sites_codes_does_not_rewrite_anothers_labels(labelled):
    reversed_codes = smokers(5)
    sites, recode = labelled | {"d": reversed_codes}, "smoke:1=Current,2=Former,3=Never"
    with pytest.raises(InputError, match="would change a labelled value at sites 'a', 'b', 'c'"):
        fitted(sites, recode=[recode])
    model = fitted(sites, recode=[f"d:{recode}"]).model
    as_text = as_category(smokers(ord("a"))).astype({"smoke": str})
    np.testing.assert_array_equal(model.predict_proba(labelled["a"], site="d"), model.predict_proba(as_text, site="d"))
    assert lines(fitted(sites, recode=["smoke:1=Never,2=Former,3=Current"]))["smoke=Current"][0] == "Never"


@pytest.mark.parametrize("masked", [False, True])
def test_a_labelled_event_is_named_by_its_label(masked, tmp_path):
    frame = pooled()
    pyreadstat.write_sav(frame, tmp_path / "a.sav", variable_value_labels={"event": {0: "Yes", 1: "No"}})
    run = simulate(tmp_path / "a.sav", formula="event ~ age", family="cox", time="creat", sites=3, masked=masked)
    follow_up = run.report["follow_up"]
    assert (follow_up["event"], follow_up["censored"]) == (["Yes"], ["No"])
    assert follow_up["events"] == (frame["event"] == 0).sum()
