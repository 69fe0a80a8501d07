"""`--cohort` takes exactly the rows of an earlier result."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from kit.consortium import Members
from kit.hospitals import write_sites
from kit.policies import ON_TOTALS
from kit.running import command, study_on

from dsml_flower import describe, evaluate, simulate
from dsml_flower.clients import Policy
from dsml_flower.support.errors import InputError, RunError

FULL, SHORT = "cd4 ~ age + hiv + bmi", "cd4 ~ age + hiv"


def made_up(rows=240, seed=0):
    """One patient is 97, and another lacks `bmi`."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.integers(25, 85, rows),
            "sbp": random.integers(95, 185, rows),
            "hiv": random.integers(0, 2, rows),
            "cd4": random.integers(200, 1200, rows),
            "ldl": random.normal(3, 0.6, rows).round(2),
            "bmi": random.normal(26, 3, rows).round(1),
            "site": np.resize(["a", "b", "c"], rows),
        }
    )
    frame.loc[0, "age"], frame.loc[1, "bmi"] = 97, np.nan
    return frame


def fit(frame, formula, **settings):
    return simulate(frame, formula=formula, family="gaussian", site_column="site", **settings)


def by_site(frame):
    return {name: rows.drop(columns="site") for name, rows in frame.groupby("site")}


def assert_fitted_to(report, rows):
    X = np.column_stack([np.ones(len(rows)), rows.age, rows.hiv])
    assert report["rows_flow"]["analysed"] == len(rows)
    assert [line["estimate"] for line in report["coefficients"]] == pytest.approx(np.linalg.lstsq(X, rows.cd4)[0])


@pytest.fixture(scope="module")
def frame():
    return made_up()


@pytest.fixture(scope="module")
def earlier(frame):
    return fit(frame, FULL, where="age >= 30")


@pytest.fixture(scope="module")
def cohort(frame):
    return frame.query("age >= 30").dropna()


def test_a_model_has_the_rows_of_an_earlier_one(frame, earlier, cohort):
    assert_fitted_to(fit(frame, SHORT, cohort=earlier).report, cohort)


def test_a_subgroup_of_a_cohort_is_a_cohort_too(frame, earlier, cohort):
    subgroup = describe(frame, cohort=earlier, where="sbp > 120", site_column="site")
    assert subgroup.table.loc[("age", "mean"), "overall"] == pytest.approx(cohort.query("sbp > 120").age.mean())
    assert_fitted_to(fit(frame, SHORT, cohort=subgroup).report, cohort.query("sbp > 120"))


def test_a_model_does_not_take_its_cohort_to_new_rows(frame, earlier, cohort):
    run = fit(frame, SHORT, cohort=earlier, test=made_up(50, 1))
    assert run.report["test"]["rows"] == len(run.model.predict(made_up(50, 1))) == 50
    assert evaluate(run.model, frame, site_column="site").report["rows_flow"]["analysed"] == len(frame)
    assert evaluate(run.model, frame, site_column="site", cohort=run).report["rows_flow"]["analysed"] == len(cohort)


def test_the_flag_is_reported_and_its_study_file_needs_no_earlier_folder(frame, earlier, cohort, tmp_path):
    frame.to_csv(tmp_path / "all.csv", index=False)
    earlier.save(tmp_path / "first")
    model = ("--site-column", "site", "--family", "gaussian", "--formula", SHORT)
    done = command("fit", tmp_path / "all.csv", *model, "--cohort", tmp_path / "first", "--out", tmp_path / "second")
    assert f"Rows: {len(cohort)} of the earlier result 'first'" in done.out
    assert "exactly those of the earlier result" in (tmp_path / "second" / "report.html").read_text()
    (tmp_path / "first" / "report.json").unlink()
    assert command("fit", "--study", tmp_path / "second" / "study.toml", "--out", tmp_path / "third").status == 0
    assert_fitted_to(json.loads((tmp_path / "third" / "report.json").read_text()), cohort)
    assert "has no report.json" in command("fit", tmp_path / "all.csv", *model, "--cohort", tmp_path / "first").err


def test_a_study_file_names_the_folder_from_its_own(frame, earlier, cohort, tmp_path):
    frame.to_csv(tmp_path / "all.csv", index=False)
    earlier.save(tmp_path / "first")
    (tmp_path / "study.toml").write_text('files = "all.csv"\nsite-column = "site"\ncohort = "first"\n')
    done = command("describe", "--study", tmp_path / "study.toml", "--out", tmp_path / "table")
    assert f"{len(cohort)} analysed" in done.out


def test_a_gap_within_the_cohort_stops_the_study_and_each_way_out_works(frame):
    everyone = fit(frame, SHORT)
    with pytest.raises(InputError, match=r"not all of them have a value of 'bmi'.*complete_cases=False.*!is.na\(bmi\)"):
        fit(frame, FULL, cohort=everyone)
    assert fit(frame, FULL, cohort=everyone, complete_cases=False).report["rows_flow"]["analysed"] == len(frame)
    assert fit(frame, FULL, cohort=everyone, where="!is.na(bmi)").report["rows_flow"]["analysed"] == len(frame) - 1
    with pytest.raises(InputError, match=r"'bmi'\. That cannot be imputed"):
        fit(frame, "bmi ~ age", cohort=everyone)


@pytest.mark.parametrize("settings", [{}, {"where": "sbp > 120"}], ids=str)
def test_rows_that_are_chosen_again_must_be_as_many(frame, earlier, settings):
    with pytest.raises(InputError, match="another number of rows than an earlier result had"):
        fit(frame.drop(index=0), SHORT, cohort=earlier, **settings)


def test_the_sites_must_be_the_same(frame, earlier):
    sites = by_site(frame)
    with pytest.raises(InputError, match="in which site 'd' had no part"):
        describe(sites | {"d": made_up(30, 1).drop(columns="site")}, cohort=earlier)
    with pytest.raises(InputError, match="needs site 'c' too"):
        describe({"a": sites["a"], "b": sites["b"]}, cohort=earlier)


@pytest.fixture(
    params=[ON_TOTALS, pytest.param(Policy(), marks=pytest.mark.slow)], ids=["rules for the total", "own rules"]
)
def remembering(request, tmp_path):
    return {"policy": request.param, "audit": tmp_path / "sites"}


def test_a_cohort_is_the_way_out_for_a_model_that_is_near_an_earlier_one(frame, remembering):
    first = fit(frame, FULL, **remembering)
    with pytest.raises(RunError, match="single out"):
        fit(frame, SHORT, **remembering)
    assert_fitted_to(fit(frame, SHORT, cohort=first, **remembering).report, frame.dropna())


@pytest.mark.slow
def test_a_cohort_is_the_way_out_for_a_description_and_its_subgroups_are_still_judged(frame, remembering):
    sites = by_site(frame.drop(columns="bmi"))
    first = describe(sites, where="age < 97", **remembering)
    with pytest.raises(RunError, match="single out"):
        describe(sites, by="hiv", **remembering)
    second = describe(sites, by="hiv", cohort=first, **remembering)
    assert second.table.loc[("cd4", "mean"), "overall"] == pytest.approx(frame.cd4[1:].mean())
    with pytest.raises(RunError, match="single out"):
        describe(sites, cohort=first, where=f"cd4 < {frame.cd4.max()}", **remembering)


@pytest.mark.slow
def test_imputing_is_a_way_out_under_the_rules_too(frame, remembering):
    everyone = fit(frame, SHORT, **remembering)
    with pytest.raises(InputError, match="a value of 'bmi'"):
        fit(frame, FULL, cohort=everyone, **remembering)
    run = fit(frame, FULL, cohort=everyone, complete_cases=False, **remembering)
    assert run.report["rows_flow"]["analysed"] == len(frame)


def test_a_remembered_cohort_is_found_in_a_new_export(frame, remembering):
    first = fit(frame, FULL, **remembering)
    export = pd.concat([frame.fillna({"bmi": 25.0}), made_up(90, 1)]).sample(frac=1, random_state=0)
    export = export[export.columns[::-1]].assign(ward="icu")
    assert_fitted_to(fit(export, SHORT, cohort=first, **remembering).report, frame.dropna())
    with pytest.raises(InputError, match=r"not all rows of .* are in its file any more"):
        fit(frame.drop(index=0), SHORT, cohort=first, **remembering)


@pytest.mark.slow
@pytest.mark.parametrize("policy", [None, ON_TOTALS, Policy()], ids=["no policy", "rules for the total", "own rules"])
@pytest.mark.parametrize("is_split", [True, False])
@pytest.mark.parametrize("remembers", [True, False])
@pytest.mark.parametrize("few", [0, 2])
def test_a_cohort_may_have_no_rows_at_a_site_or_a_few(frame, tmp_path, policy, is_split, remembers, few):
    young = made_up(30, 2).dropna().assign(site="d", age=lambda rows: np.where(np.arange(len(rows)) < few, 60, 20))
    rows = pd.concat([frame, young], ignore_index=True)
    settings = {"family": "gaussian", "policy": policy, "audit": tmp_path if remembers else None}
    data, settings = (rows, settings | {"site_column": "site"}) if is_split else (by_site(rows), settings)
    first = simulate(data, formula=FULL, where="age >= 40", **settings)
    chosen = (frame if policy == Policy() else rows).query("age >= 40").dropna()
    assert_fitted_to(simulate(data, formula=SHORT, cohort=first, **settings).report, chosen)


def test_a_site_says_that_it_does_not_know_a_cohort(frame, tmp_path):
    first = fit(frame, FULL, policy=ON_TOTALS, audit=tmp_path / "one")
    with pytest.raises(InputError, match="no memory of the result"):
        fit(frame, SHORT, cohort=first, policy=ON_TOTALS, audit=tmp_path / "another")


def test_a_site_admits_the_columns_by_which_rows_are_chosen_again(frame, earlier):
    sites = by_site(frame)
    with pytest.raises(RunError, match=r"allowed-columns.*'bmi'"):
        study_on(
            sites, None, label=None, formula=SHORT, cohort=earlier, policy=Policy(allowed_columns=["age", "hiv", "cd4"])
        )


@pytest.mark.slow
def test_a_consortium_takes_a_cohort_by_its_memory_or_by_its_settings(frame, tmp_path):
    model = ("--family", "gaussian", "--formula")
    with Members(tmp_path, by_site(frame)) as members:
        members.approved_fit(*model, FULL)
        shutil.copytree(tmp_path / "results", tmp_path / "first")
        older = members.report()
        del older["cohort_id"]
        (tmp_path / "older.json").write_text(json.dumps(older))
        assert_fitted_to(members.approved_fit(*model, SHORT, "--cohort", tmp_path / "older.json"), frame.dropna())

        export = pd.concat([made_up(30, 1), frame[::-1]])
        write_sites(tmp_path, by_site(export))
        assert_fitted_to(members.approved_fit(*model, SHORT, "--cohort", tmp_path / "first"), frame.dropna())
        refused = members.fit(*model, SHORT, "--cohort", tmp_path / "first", "--expected-sites", "a,b")
        assert "needs site 'c' too" in refused.err


@pytest.mark.parametrize("policy, names_the_site", [(ON_TOTALS, False), (Policy(), True)])
def test_real_sites_stop_at_a_gap_and_a_total_does_not_say_whose(frame, tmp_path, policy, names_the_site):
    study = {"label": None, "family": "gaussian", "policy": policy, "out": tmp_path}
    everyone = study_on(by_site(frame), None, formula=SHORT, **study)
    with pytest.raises((InputError, RunError), match="a value of 'bmi'") as stop:
        study_on(by_site(frame), None, formula=FULL, cohort=everyone, **study)
    assert ("'b'" in str(stop.value)) == names_the_site
