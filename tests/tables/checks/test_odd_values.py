"""Codes for missing, wild values and rows of totals: found where they are, and nowhere else."""

import json

import numpy as np
import pandas as pd
import pytest
from kit.hospitals import write_sites
from kit.running import audit_lines, command, study_on
from kit.values import assert_pooled, cohort, cohorts, fit, warned
from sklearn import datasets

from dsml_flower import InputError, RunError
from dsml_flower.clients import Policy
from dsml_flower.strategies import NewtonLogistic
from dsml_flower.tables.checks import extremes
from dsml_flower.tables.checks.extremes import suspects

HONEST = {
    "skewed laboratory value": lambda random, rows: random.lognormal(1, 1.3, rows).round(1),
    "long tail": lambda random, rows: random.gamma(0.5, 80, rows).round(),
    "count with many zeros": lambda random, rows: random.poisson(4, rows) * (random.random(rows) < 0.3),
    "overdispersed count": lambda random, rows: random.negative_binomial(0.4, 0.15, rows),
    "score": lambda random, rows: random.normal(70, 22, rows).clip(0, 100).round(),
    "even score": lambda random, rows: random.integers(0, 101, rows),
    "short scale": lambda random, rows: random.choice([1, 2, 3, 4], rows, p=[0.3, 0.67, 0.02, 0.01]),
    "change": lambda random, rows: random.normal(0, 3, rows).round(),
}


@pytest.mark.parametrize("kind", HONEST)
def test_honest_columns_raise_no_alarm(kind):
    samples = (HONEST[kind](np.random.default_rng(seed), rows) for seed in range(10) for rows in (60, 400, 3000))
    assert [found for values in samples if (found := suspects(values.astype(float)))] == []


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits", "diabetes"])
def test_bundled_tables_raise_no_alarm(name):
    assert [found for column in getattr(datasets, f"load_{name}")().data.T if (found := suspects(column))] == []


def with_chol(rows):
    return rows.assign(chol=(190 * rows["creat"] ** 0.7).round())


@pytest.mark.parametrize("rows", [2, 15])
@pytest.mark.parametrize(
    ("column", "value", "kind"),
    [("age", 999, "code"), ("age", -9, "code"), ("creat", -1, "code"), ("creat", 99.9, "code"), ("sex", 9, "code"),
     ("chol", 0, "zero"), ("creat", 115, "wild"), ("age", 1e100, "wild")],
)  # fmt: skip
def test_a_planted_value_is_found(column, value, kind, rows):
    values = with_chol(cohort(3, 300))[column].to_numpy(float).copy()
    values[:rows] = value
    assert suspects(values) == [(kind, [value])]
    values = np.append(with_chol(cohort(4, 30_000))[column], [value] * 30 * rows)  # judged on a sample first
    assert suspects(values) == [(kind, [value])]


@pytest.fixture
def coded():
    sites = cohorts()
    sites["b"].loc[6, "age"] = 999
    return sites


def test_the_owner_sees_the_cell_and_the_saved_report_does_not(coded, tmp_path):
    files = write_sites(tmp_path, coded)
    shown = command("fit", *files, "--label", "event", "--strategy", "newton", "--out", tmp_path / "out")
    assert shown.status == 0 and "999 on line 8" in shown.err + shown.out and "--missing age=999" in shown.out
    (warning,) = json.loads((tmp_path / "out" / "report.json").read_text())["warnings"]
    assert "'age' at site 'b'" in warning and "999" not in warning
    assert "No problem found" not in command("check", *files, "--label", "event").out
    assert "No problem found" in command("check", *files, "--label", "event", "--not-missing", "age=999").out


@pytest.mark.parametrize("name", ["check", "fit"])
def test_strict_stops_and_writes_nothing(name, coded, tmp_path):
    out = ["--out", tmp_path / "out"] * (name == "fit")
    assert command(name, *write_sites(tmp_path, coded), "--label", "event", "--strict", *out).status == 2
    assert not (tmp_path / "out" / "model.npz").exists()


def test_only_the_column_and_the_kind_leave_a_site(coded, tmp_path):
    with pytest.raises(RunError, match="If it is a code for a missing value"):
        study_on(coded, NewtonLogistic(), label="event", policy=Policy())
    run = study_on(coded, NewtonLogistic(), label="event", policy=Policy(max_leverage=1), out=tmp_path)
    assert "'age' at site 'b' holds what looks like a code" in warned(run) and "999" not in str(run).split("'age'")[-1]
    first = audit_lines(tmp_path / "b")[0]
    assert first["findings"] == ["age: code"]


def test_the_advised_flag_gives_the_pooled_estimates(coded):
    run = fit(coded, missing=["age=999"], strict=True)
    assert_pooled(run, {site: rows.replace(999, np.nan) for site, rows in coded.items()})


@pytest.mark.parametrize(
    "settings",
    [{"missing": ["age=998,999"]}, {"missing": ["age=9999"]}, {"not_missing": ["age=7"]}, {"recode": ["b:sex:7=1"]},
     {"positive": ["1"], "negative": ["0", "7"]}],
)  # fmt: skip
def test_a_value_that_matches_nothing_is_said(settings, coded):
    assert "matched no cell" in warned(fit(coded, **settings))


def test_a_row_of_totals_is_refused_and_a_row_of_means_is_said():
    rows = cohort(1)
    with pytest.raises(InputError, match="totals of the others"):
        fit({"a": pd.concat([rows, rows.sum().to_frame().T.assign(event=1)]), "b": cohort(2)})
    means = rows.mean().to_frame().T.assign(event=1)
    assert "the total or the mean" in warned(fit({"a": pd.concat([rows, means]), "b": cohort(2)}))


def test_rounding_noise_is_no_difference():
    sites = cohorts()
    run = fit({"a": sites["a"].assign(dose=14.62), "b": sites["b"].assign(dose=np.float32(14.62))})
    assert "dose" not in [term["term"] for term in run.report["coefficients"] if term["estimate"] is not None]
    assert_pooled(run, sites)
    assert_pooled(fit(sites | {"b": sites["b"].astype(float).replace({"event": {0: 5.397605346934028e-79}})}), sites)


@pytest.mark.parametrize("spelling", ["#NULL!", ".", ".a", "\\N"])
def test_a_packages_spelling_of_missing_is_no_level_and_no_control(spelling, tmp_path):
    sites = cohorts()
    gappy = sites["b"].astype(str)
    gappy.loc[:19, "event"] = gappy.loc[20:29, "age"] = spelling
    run = fit(write_sites(tmp_path, sites | {"b": gappy}), positive=["1"])
    sites["b"].loc[20:29, "age"] = np.nan
    assert_pooled(run, sites | {"b": sites["b"][20:]})


def test_lists_of_answers_do_not_set_the_decimal_mark(tmp_path):
    rows = cohort(1).assign(symptoms=np.random.default_rng(0).choice(["1,2", "2,3", "1", "3"], 150))
    (file,) = write_sites(tmp_path, {"a": rows})
    shown = command("check", file, "--label", "event")
    assert shown.status == 2 and "symptoms" in shown.out + shown.err
    shown = command("check", file, "--label", "event", "--categorical", "symptoms")
    assert shown.status == 0 and f"{rows['creat'].mean():.4g}" in shown.out


def test_a_sample_that_is_smooth_has_no_suspect():
    random, smooth = np.random.default_rng(0), 0
    for at in range(300):
        values = random.standard_t(1 + at % 7, 5_000) * 10.0 ** (at % 5) + at % 3 * 50
        values[: at % 11] = random.choice([0, -1, 99, -999, 9999, 1e4 * values.std()])
        smooth += (passed := extremes._is_smooth(values))
        assert not (passed and extremes._suspects(values))
    assert 20 < smooth < 280
