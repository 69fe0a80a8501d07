"""Nought to four patients look alike, and a site without a row does not stop a study."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from kit.consortium import Members
from kit.masking import numbers_in, recorded
from kit.policies import MASKED_ON_TOTALS, ON_TOTALS

from dsml_flower import InputError, RunError, describe, evaluate, simulate
from dsml_flower.clients import Policy
from dsml_flower.disclosure.file_faults import FAULTS_OF_THE_FILE
from dsml_flower.disclosure.rough_summary import NO_FEW_GAPS
from dsml_flower.disclosure.sizes import NARROW_HESSIAN, Hessian, Sizes
from dsml_flower.disclosure.small_sites import FEW_LOOK_LIKE_NONE, Bounds
from dsml_flower.disclosure.summaries import withheld_summary
from dsml_flower.methods.regression.report.methods_paragraph import methods
from dsml_flower.report import headlines
from dsml_flower.strategies import DSVM, EnsembleSVM, LandmarkSVM, NewtonLogistic, OneShotSGD
from dsml_flower.tables.agreement.summary import names_only, summarise
from dsml_flower.tables.options import ColumnOptions
from dsml_flower.tables.reading import read_table

OWN_RULES = {"policy": Policy()}
WITH_POLICY = {
    "rules for the total": MASKED_ON_TOTALS,
    "own rules": OWN_RULES,
    "own rules, masked": OWN_RULES | {"masked": True},
}
WAYS = WITH_POLICY | {"no policy": {}, "no policy, masked": {"masked": True}}
ROWS = {"a": 130, "b": 110, "c": 90, "d": 70}


def clinics(chosen_at_d=0):
    """`trial == 1` holds for all patients but those of site d, where it holds for `chosen_at_d`."""
    sites = {}
    for seed, (name, rows) in enumerate(ROWS.items()):
        random = np.random.default_rng(seed)
        age, hiv = random.integers(30, 85, rows), random.integers(0, 2, rows)
        sites[name] = pd.DataFrame(
            {
                "age": age,
                "hiv": hiv,
                "ward": random.choice(["east", "west"], rows),
                "cd4": (700 - 200 * hiv - age + random.normal(0, 60, rows)).round(),
                "died": 1 * (random.random(rows) < 0.2 + 0.3 * hiv),
                "days": random.exponential(400, rows).round() + 1,
                "visits": random.poisson(3, rows),
                "trial": 1 * (np.arange(rows) < (chosen_at_d if name == "d" else rows)),
            }
        )
    sites["a"].loc[0, ["age", "hiv"]] = 97, 1
    return sites


def pooled(sites, where="trial == 1"):
    return pd.concat(sites, names=["site", None]).reset_index(0).reset_index(drop=True).query(where)


def linear(sites, formula="cd4 ~ age + hiv", **settings):
    return simulate(sites, formula=formula, family="gaussian", **settings)


def estimates(run):
    return sorted(line["estimate"] for line in run.report["coefficients"])


def words_of(run):
    report = run._contents
    remarks = [notice.text for notice in report.notes + report.warnings]
    return [*headlines.account(report), *remarks, methods(report, report.sections[0].estimates)]


def without_figures(sentences):
    return [re.sub(r"\d{2,}", "N", sentence) for sentence in sentences]


def failure(work, *given, **settings):
    with pytest.raises((InputError, RunError)) as caught:
        work(*given, **settings)
    return type(caught.value), getattr(caught.value, "public", str(caught.value))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("as_one_file", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_site_without_a_matching_row_gives_the_other_sites_result(way, as_one_file):
    sites = clinics()
    data = pooled(sites, "age > 0") if as_one_file else sites
    run = linear(data, where="trial == 1", **WAYS[way], **({"site_column": "site"} if as_one_file else {}))
    np.testing.assert_allclose(estimates(run), sorted(smf.ols("cd4 ~ age + hiv", pooled(sites)).fit().params))
    assert run.report["rows_flow"]["analysed"] == 330
    if way == "rules for the total":
        assert [site["rows"] for site in run.report["sites"]] == [None, None, 90, None]
        assert run.report["rows_flow"]["outside_where"] == 70
        assert "One site contributed fewer than 5 patients to this analysis, possibly none." in words_of(run)[-1]
    else:
        assert [(site["name"], site["rows"]) for site in run.report["absent"]] == [
            ("d", None if way in WITH_POLICY else 0)
        ]
        assert run.report["rows_flow"]["sites_left_out"] == ["d"]
        assert "We left out 1 further site with no" in methods(run._contents, run._contents.sections[0].estimates)


STUDIES = {
    "logistic with folds": (None, {"formula": "died ~ age + ward", "cv": 3}),
    "site intercepts": (NewtonLogistic(site_intercepts=True, by_site=True), {"formula": "died ~ age"}),
    "cox": (None, {"formula": "died ~ age + hiv", "family": "cox", "time": "days", "holdout": 0.3}),
    "poisson": (None, {"formula": "visits ~ spline(age, 2)", "family": "poisson", "exposure": "days"}),
    "weights": (None, {"formula": "died ~ age * hiv", "weights": "visits", "class_weight": "balanced"}),
    "sgd": (OneShotSGD(), {"label": "died", "cv": 2}),
    "landmarks": (LandmarkSVM(rounds=2, landmarks=20), {"label": "died", "probability": True}),
    "vote": (DSVM(row_free=True), {"label": "hiv"}),
}


@pytest.mark.slow
@pytest.mark.parametrize("study", STUDIES)
@pytest.mark.parametrize("way", ["rules for the total", "own rules", "no policy, masked"])
def test_every_kind_of_model_is_that_of_the_other_sites(study, way):
    strategy, settings = STUDIES[study]
    sites = clinics()

    def scores(data):
        given = [data] if strategy is None else [strategy, data]
        model = simulate(*given, where="trial == 1", **settings, **WAYS[way]).model
        values = model.decision_function(sites["a"], site="a")
        return values - values[0] if study == "site intercepts" else values  # a small site's may be withheld with a's

    others = {name: frame for name, frame in sites.items() if name != "d"}
    np.testing.assert_allclose(scores(sites), scores(others), atol=0.2 if study == "landmarks" else 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_a_description_and_an_evaluation_go_on_too(way):
    sites = clinics()
    table = describe(
        sites, formula="~ age + ward", by="hiv", label="died", time="days", where="trial == 1", **WAYS[way]
    )
    assert table.report["rows_flow"]["analysed"] == 330
    model = simulate(sites, formula="died ~ age + hiv").model
    scored = evaluate(model, sites, where="trial == 1", **WAYS[way]).report["validation"]["overall"]
    chosen = pooled(sites)
    assert scored["rows"] == 330
    assert scored["brier"] == pytest.approx(np.mean((model.predict_proba(chosen)[:, 1] - chosen["died"]) ** 2))


@pytest.mark.slow
@pytest.mark.parametrize("way", WITH_POLICY)
def test_a_site_with_no_patient_and_one_with_a_few_are_reported_alike(way):
    runs = [linear(clinics(chosen), "cd4 ~ age + ward", where="trial == 1", cv=2, **WAYS[way]) for chosen in (0, 1, 4)]
    assert (
        without_figures(words_of(runs[0])) == without_figures(words_of(runs[1])) == without_figures(words_of(runs[2]))
    )
    assert runs[0].report["sites"][-1]["rows"] == runs[2].report["sites"][-1]["rows"]


@pytest.mark.slow
def test_such_a_site_sends_the_same_in_the_clear_and_gets_the_model(tmp_path):
    def sent_by_d(chosen):
        sites = clinics(chosen)
        sites["d"].loc[0, ["age", "ward"]] = np.nan, "north"
        _, trips = recorded(
            sites, NewtonLogistic(), tmp_path / str(chosen), label="died", formula="~ age + hiv", where="trial == 1"
        )
        assert (tmp_path / str(chosen) / "d" / "model.npz").exists()
        replies = [dict(trip["d"][1]["config"]) for trip in trips.values() if "d" in trip]
        return {re.sub("[0-9a-f]{32}", "", json.dumps(reply)) for reply in replies}

    assert sent_by_d(0) == sent_by_d(1) == sent_by_d(4)


def test_no_site_tells_its_exact_rows_before_the_census(tmp_path):
    run, trips = recorded(clinics(70), NewtonLogistic(), tmp_path, label="died", formula="~ age + hiv")
    trips_with_exact_rows = {
        trip
        for (trip, _), replies in trips.items()
        for site, (_, reply) in replies.items()
        if ROWS[site] in numbers_in(reply)
    }
    assert trips_with_exact_rows == {4}
    assert {site["name"]: site["rows"] for site in run.report["sites"]} == ROWS


def test_only_the_smallest_sites_are_withheld_with_a_small_one():
    policy = ON_TOTALS
    roster = {f"site {rows}": FEW_LOOK_LIKE_NONE.bounds(rows, policy) for rows in (3, 12, 25, 45, 300, 900)}
    assert roster["site 3"] == Bounds(0, 4) and roster["site 45"] == Bounds(40, 79)
    assert FEW_LOOK_LIKE_NONE.sites_that_may_tell(roster, 1, policy) == ["site 300", "site 900"]
    assert FEW_LOOK_LIKE_NONE.sites_that_may_tell(roster, 2, policy) == []


@pytest.mark.parametrize("way", WITH_POLICY)
@pytest.mark.parametrize("settings", [{"formula": "cd4 ~ age", "family": "gaussian"}, {"formula": "died ~ age + ward"}])
def test_a_condition_that_one_patient_meets_is_refused_like_one_that_none_meets(way, settings):
    one, none = (
        failure(simulate, clinics(), where=f"age == 97 and hiv == {hiv}", **settings, **WAYS[way]) for hiv in (1, 0)
    )
    assert one == none
    assert "'a'" not in one[1] and "or none" in one[1]


def test_without_a_policy_it_says_that_no_site_has_a_row():
    assert "No site has a usable row" in failure(linear, clinics(), where="age > 100")[1]


@pytest.mark.parametrize("way", WITH_POLICY)
def test_a_step_of_the_flow_shows_the_same_for_none_and_for_a_few(way):
    def flow(oldest, gaps):
        sites = clinics()
        sites["b"].loc[: gaps - 1, "hiv"] = np.nan
        run = linear(sites, where=f"age < {oldest}", **WAYS[way])
        return run.report["rows_flow"], words_of(run)

    (none, told_of_none), (few, told_of_few) = flow(98, 0), flow(97, 3)
    assert without_figures(told_of_none) == without_figures(told_of_few)
    assert (none["analysed"], few["analysed"]) == (400, 396)
    assert (few["read"], few["outside_where"], few["incomplete"]) == (None, None, None)
    assert few["withheld"]["at_least"]["read"] == 396
    assert re.match("Rows: at least 396 read, 396 analysed. Fewer than 5 patients.*: outside", told_of_few[0])
    assert flow(97, 6)[0]["incomplete"] == (6 if way == "rules for the total" else None)


@pytest.mark.parametrize("way", WITH_POLICY)
def test_the_visits_of_one_patient_are_no_step_of_the_flow(way):
    sites = {name: frame.assign(person=np.arange(len(frame))) for name, frame in clinics().items()}
    sites["a"] = pd.concat([sites["a"], *[sites["a"][:1]] * 11], ignore_index=True)
    run = linear(sites, where="age < 97", group="person", **WAYS[way])
    assert run.report["rows_flow"]["outside_where"] is None
    assert "Fewer than 5 patients" in words_of(run)[0]
    assert "399 records of 399 patients" in words_of(run)[-1]


@pytest.mark.parametrize("way", WITH_POLICY)
def test_a_few_imputed_cells_are_not_counted(way):
    def notes(gaps):
        sites = clinics()
        sites["b"].loc[: gaps - 1, "age"] = np.nan
        return simulate(OneShotSGD(), sites, label="died", **WAYS[way]).report["notes"]

    assert notes(0) == notes(2)
    assert any(note.startswith("Imputed at least 7 missing values") for note in notes(7))


@pytest.mark.parametrize("way", WITH_POLICY)
@pytest.mark.parametrize("term", ["I(sqrt({} - age))", "log({} - age)"])
def test_a_term_without_a_value_for_one_patient_is_missing_there(way, term):
    sites = clinics()
    fails, works = (linear(sites, f"cd4 ~ {term.format(bound)}", **WAYS[way]) for bound in (90, 99))
    assert without_figures(words_of(fails)) == without_figures(words_of(works))
    formula = f"cd4 ~ {term.format(90)}".replace("sqrt", "np.sqrt").replace("log", "np.log")
    np.testing.assert_allclose(estimates(fails), sorted(smf.ols(formula, pooled(sites, "age < 90")).fit().params))
    assert "no value in some row" in failure(linear, sites, f"cd4 ~ {term.format(70)}", **WAYS[way])[1]


def test_without_a_policy_such_a_term_stops_the_study():
    assert "no value in some row" in failure(linear, clinics(), "cd4 ~ I(sqrt(90 - age))")[1]


@pytest.mark.parametrize(("column", "cell"), [("cd4", "<50"), ("days", -1)])
def test_a_fault_of_the_file_does_not_tell_whether_its_patient_was_chosen(column, cell):
    sites = clinics()
    sites["a"][column] = sites["a"][column].astype(object)
    sites["a"].loc[0, column] = cell
    study = {"formula": "died ~ cd4", "family": "cox", "time": "days", **MASKED_ON_TOTALS}
    assert failure(simulate, sites, where="hiv == 1", **study) == failure(simulate, sites, where="hiv == 0", **study)
    way_out = {"cd4": "cd4 != '<50'", "days": "days >= 0"}[column]
    assert simulate(sites, where=way_out, **study).report["rows_flow"]["analysed"] == 399


def test_a_finding_does_not_tell_whether_its_patient_was_chosen():
    sites = clinics()
    sites["a"].loc[0, "cd4"] = 99_999
    with_them, without = (
        describe(sites, formula="~ cd4", where=f"hiv == {hiv}", **MASKED_ON_TOTALS).report for hiv in (1, 0)
    )
    assert with_them["warnings"] == without["warnings"] != []


@pytest.mark.parametrize("setting", ["missing:age={}", "recode:age:{}=80", "recode:age:{}=1000000"])
def test_a_setting_does_not_tell_whether_one_patient_has_a_value(setting):
    name, entry = setting.split(":", 1)

    def warnings(age):
        return describe(clinics(), formula="~ age", **{name: [entry.format(age)]}, **MASKED_ON_TOTALS).report[
            "warnings"
        ]

    assert [warning.replace("97", "98") for warning in warnings(97)] == warnings(98)
    assert "matched no cell, or fewer than 5" in warnings(98)[0]


@pytest.mark.parametrize("recode", ["age:{}=old", "age:{}=inf", "days:{}=-1"])
def test_a_recode_that_would_spoil_a_cell_is_refused_whether_or_not_it_matches(recode):
    sites = clinics()
    sites["a"].loc[0, "days"] = 97_000
    present = 97 if recode.startswith("age") else 97_000
    study = {"formula": "died ~ age", "family": "cox", "time": "days", **MASKED_ON_TOTALS}
    matches, does_not = (failure(simulate, sites, recode=[recode.format(old)], **study) for old in (present, 98_000))
    assert matches[1].replace(str(present), "98000") == does_not[1]


def test_a_study_cannot_have_the_line_of_a_value_named():
    sites = clinics()
    sites["a"].loc[17, "ward"] = "hospice"
    with pytest.raises(InputError, match="row 18") as caught:
        linear(sites, "cd4 ~ ward", recode=["ward:east=0,west=1"], **MASKED_ON_TOTALS)
    assert "18" not in caught.value.public


def test_a_site_that_refuses_is_in_the_flow_and_in_the_methods():
    sites = clinics()
    sites["d"] = sites["d"][:7]
    run = linear(sites, min_sites=3, **OWN_RULES)
    assert "Sites: 4 asked, 1 left out with all their rows (site 'd'), 3 analysed." in words_of(run)
    assert "We left out all records of 1 further site that declined" in words_of(run)[-1]


def test_rows_of_a_class_that_no_site_names_are_in_the_flow():
    sites = clinics()
    for frame in sites.values():
        frame["state"] = np.where(np.arange(len(frame)) < 2, "rare", frame["ward"])
    run = simulate(OneShotSGD(), sites, label="state", drop=["ward"], **MASKED_ON_TOTALS)
    assert (run.report["rows_flow"]["unnamed_class"], run.report["rows_flow"]["analysed"]) == (8, 392)
    assert sum(site["rows"] for site in run.report["sites"]) == 392
    clear = simulate(OneShotSGD(), sites, label="state", drop=["ward"], **OWN_RULES)
    assert "That includes any rows of a class too rare" in headlines.account(clear._contents)[1]


def test_a_category_that_one_chosen_patient_has_is_not_placed_at_a_site():
    sites = clinics()
    sites["a"].loc[0, "ward"] = "hospice"

    def ward_at_a(hiv):
        options, policy = ColumnOptions(label="died", where=f"hiv == {hiv}"), ON_TOTALS
        table = read_table(sites["a"], options, for_a_site=FAULTS_OF_THE_FILE.reading(policy))
        named = names_only(withheld_summary(summarise(table, options), policy.min_group_rows))
        told = NO_FEW_GAPS.for_the_total(named, table, options, policy)
        return next((column.withheld, list(column.levels)) for column in told.columns if column.name == "ward")

    assert ward_at_a(0) == ward_at_a(1) == (True, ["east", "west"])
    assert not any("Site 'a'" in note for note in describe(sites, formula="~ ward", **MASKED_ON_TOTALS).report["notes"])


def test_a_hessian_is_too_wide_for_a_few_patients_with_many_rows():
    visits = Sizes(rows=144, patients=12, held_back=None, held_back_patients=None)
    assert "12 patients" in NARROW_HESSIAN.judge(Hessian(5, visits), Policy()).why
    assert NARROW_HESSIAN.allows(Hessian(3, visits), Policy())


@pytest.mark.slow
def test_in_a_consortium_a_site_without_a_row_takes_part_and_one_patient_looks_like_none(tmp_path):
    sites = clinics()
    model = "--family", "gaussian", "--formula", "cd4 ~ age + hiv", "--where"
    with Members(tmp_path, sites) as members:
        members.approved_fit(*model, "trial == 1")
        found = sorted(line["estimate"] for line in members.report()["coefficients"])
        np.testing.assert_allclose(found, sorted(smf.ols("cd4 ~ age + hiv", pooled(sites)).fit().params))
        assert list((tmp_path / "d").rglob("model.npz"))
        refusals = []
        for hiv in (0, 1):
            members.fit(*model, f"age == 97 and hiv == {hiv}")
            members.approve()
            refused = members.fit(*model, f"age == 97 and hiv == {hiv}")
            refusals.append((refused.status, refused.err.splitlines()[-1]))
        assert refusals[0] == refusals[1] and "or none" in refusals[0][1]


def test_a_site_with_one_common_code_of_its_own_still_stops_a_condition():
    sites = clinics()
    sites["d"]["hiv"] = np.where(np.arange(ROWS["d"]) < 3, 1, 2)
    assert "may choose other rows" in failure(linear, sites, "cd4 ~ age", where="hiv == 1", **MASKED_ON_TOTALS)[1]


def test_a_regression_does_not_go_on_without_the_rows_of_an_unnamed_class():
    sites = clinics()
    for frame in sites.values():
        frame.loc[:1, "ward"] = "rare"
    assert "levels" in failure(simulate, sites, formula="ward ~ age", **MASKED_ON_TOTALS)[1]
    assert "'ward'" in failure(simulate, sites, formula="ward ~ age", **OWN_RULES)[1]


@pytest.mark.parametrize("strategy", [OneShotSGD(), LandmarkSVM(rounds=1, landmarks=20)], ids=["sgd", "landmarks"])
def test_a_site_whose_only_patient_is_held_back_does_not_stop_a_validation(strategy):
    run = simulate(strategy, clinics(1), label="died", where="trial == 1", cv=2, **MASKED_ON_TOTALS)
    assert run.report["validation"]["overall"]["rows"] == 331


@pytest.mark.parametrize("chosen", [0, 3])
def test_an_ensemble_goes_without_a_site_that_has_no_patient_or_a_few(chosen):
    sites = clinics(chosen)
    others = {name: frame for name, frame in sites.items() if name != "d"}
    models = [
        simulate(EnsembleSVM(row_free=True), data, label="hiv", where="trial == 1", **MASKED_ON_TOTALS).model
        for data in (sites, others)
    ]
    np.testing.assert_allclose(models[0].decision_function(sites["a"]), models[1].decision_function(sites["a"]))
