"""Rare values under a policy: a regression is the pooled one or stops, and a rare value is in no sum and no message."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from kit.consortium import Members
from kit.policies import MASKED_ON_TOTALS
from statsmodels.duration.hazard_regression import PHReg

from dsml_flower import describe, load_model, simulate
from dsml_flower.clients import Policy
from dsml_flower.protocol.declarations import kinds_of
from dsml_flower.site import release
from dsml_flower.strategies import OneShotSGD, Regression
from dsml_flower.study.rare_lines import Thin
from dsml_flower.support.errors import InputError, RunError

OWN = {"policy": Policy()}
ROWS = 200  # at each of three sites
WARDS = ["east", "west", "icu", "burns"]


def cohort():
    random = np.random.default_rng(3)
    frame = pd.DataFrame({"site": np.repeat(list("abc"), ROWS), "age": random.normal(60, 10, 3 * ROWS).round(1)})
    frame["ward"] = random.choice(WARDS[:2], len(frame), p=[0.4, 0.6])
    frame["sbp"] = (100 + frame["age"] / 2 + random.normal(0, 9, len(frame))).round(1)
    frame["died"] = 1 * (frame["age"] + random.logistic(0, 8, len(frame)) > 60)
    frame["days"] = random.exponential(300, len(frame)).round(2) + 1
    return frame


def marked(*by_site, start=0):
    """A mask of so many rows at each site."""
    return np.concatenate([np.isin(np.arange(ROWS), range(start, start + count)) for count in by_site])


def with_wards(icu, burns=(0, 0, 0)):
    frame = cohort()
    frame.loc[marked(*icu), "ward"] = "icu"
    frame.loc[marked(*burns, start=50), "ward"] = "burns"
    return frame


def fit(frame, formula, strategy=None, **settings):
    family = "gaussian" if formula.startswith("sbp") else None
    settings = {"family": family, "site_column": "site", "formula": formula} | settings
    return simulate(strategy or Regression(), frame, **settings)


def estimates(run):
    return [line["estimate"] for line in run.report["coefficients"]]


def refusal(*arguments, **settings):
    with pytest.raises((RunError, InputError)) as stopped:
        fit(*arguments, **settings)
    return str(stopped.value)


def test_a_regression_stops_at_levels_that_no_site_can_name_until_they_are_declared():
    frame = with_wards((4, 4, 4), (3, 3, 3))
    assert 'levels="ward=V,V"' in refusal(frame, "sbp ~ ward + age", **MASKED_ON_TOTALS)
    run = fit(frame, "sbp ~ ward + age", levels={"ward": WARDS}, **MASKED_ON_TOTALS)
    assert estimates(run) == pytest.approx(smf.ols("sbp ~ C(ward, levels=WARDS) + age", frame).fit().params.tolist())


def test_a_level_that_one_site_names_needs_no_declaring():
    frame = with_wards((5, 1, 2))
    pooled = smf.ols("sbp ~ ward + age", frame).fit()
    assert estimates(fit(frame, "sbp ~ ward + age", **MASKED_ON_TOTALS)) == pytest.approx(pooled.params.tolist())


def test_under_its_own_rules_a_site_lets_no_regression_merge_levels_or_lose_values():
    assert "A value of 'ward' has fewer" in refusal(with_wards((3, 0, 0), (3, 0, 0)), "sbp ~ ward + age", **OWN)
    frame = cohort().assign(dose=np.where(marked(3, ROWS, ROWS), np.arange(3 * ROWS) % 17 / 2, np.nan))
    assert "In 'dose', fewer patients" in refusal(frame, "sbp ~ dose + age", complete_cases=False, **OWN)


@pytest.mark.parametrize("rules", [MASKED_ON_TOTALS, OWN], ids=["kit", "own rules"])
def test_a_regression_leaves_out_no_rows_of_a_class_without_a_name(rules):
    frame = cohort()
    frame.loc[marked(3, 3, 3), "died"] = 2
    assert "'died'" in refusal(frame, "died ~ age", **rules)


def test_declared_classes_count_over_all_sites_and_an_empty_one_is_left_out():
    frame = cohort()
    frame.loc[marked(3, 3, 3), "died"] = 2
    run = fit(frame, "died ~ age", levels={"died": [0, 1, 7, 2]}, **MASKED_ON_TOTALS)
    pooled = smf.mnlogit("died ~ age", frame).fit(disp=0)
    assert estimates(run) == pytest.approx(pooled.params.to_numpy().T.ravel().tolist(), abs=1e-5)


@pytest.mark.parametrize("rules", [MASKED_ON_TOTALS, OWN], ids=["kit", "own rules"])
def test_a_list_of_levels_cannot_ask_whether_a_patient_has_a_value(rules):
    frame = with_wards((1, 0, 0))
    right, wrong = (
        refusal(frame, "sbp ~ ward", levels={"ward": ["east", "west", guess]}, **rules) for guess in WARDS[2:]
    )
    assert right == wrong
    assert "icu" not in right


@pytest.mark.slow
def test_nor_can_it_in_a_model_that_predicts():
    frame, seen = with_wards((1, 0, 0)), []
    for guess in WARDS[2:]:
        levels = {"ward": ["east", "west", guess]}
        run = fit(frame, "died ~ ward + age", OneShotSGD(), levels=levels, **MASKED_ON_TOTALS)
        seen.append([run.report["notes"], run.model.coef_names, run.model.scores(cohort()).tolist()])
    assert seen[0] == seen[1]


def test_a_description_stops_at_many_undeclared_values_without_naming_them():
    with pytest.raises(InputError, match="holds values that `levels` does not list") as stopped:
        describe(with_wards((3, 3, 3)), site_column="site", levels={"ward": WARDS[:2]}, **MASKED_ON_TOTALS)
    assert "icu" not in str(stopped.value)


@pytest.mark.parametrize(
    ("no", "yes", "settings"),
    [(0, 1, {}), ("FALSE", "TRUE", {}), ("No", "Yes", {}), ("alive", "dead", {"positive": "dead"})],
)
def test_three_events_at_each_site_are_fitted(no, yes, settings):
    frame = cohort().assign(event=1 * marked(3, 3, 3))
    run = fit(frame.assign(event=np.where(frame["event"], yes, no)), "event ~ age", **settings, **MASKED_ON_TOTALS)
    assert estimates(run) == pytest.approx(smf.logit("event ~ age", frame).fit(disp=0).params.tolist(), abs=1e-5)


def test_a_report_does_not_tell_a_site_with_a_few_events_from_one_with_none():
    runs = [
        fit(
            cohort().assign(event=np.where(marked(*events), "dead", "alive")),
            "event ~ age",
            positive="dead",
            **MASKED_ON_TOTALS,
        )
        for events in [(3, 3, 0), (0, 3, 3)]
    ]
    first, second = ([run.report["notes"], [site.get("withheld") for site in run.report["sites"]]] for run in runs)
    assert first == second


@pytest.mark.slow
def test_so_are_a_rare_status_and_rare_answers_among_the_predictors():
    frame = cohort().assign(event=1 * marked(3, 3, 3), flag=1 * marked(3, 3, 3, start=9))
    cox = fit(frame, "event ~ age", family="cox", time="days", **MASKED_ON_TOTALS)
    in_words = frame.assign(event=np.where(frame["event"], "yes", "no"))
    declared = fit(
        in_words, "event ~ age", family="cox", time="days", levels={"event": ["no", "yes"]}, **MASKED_ON_TOTALS
    )
    assert estimates(declared) == estimates(cox)
    pooled = PHReg(frame["days"], frame[["age"]], frame["event"], strata=frame["site"], ties="efron").fit()
    assert estimates(cox) == pytest.approx(pooled.params.tolist(), abs=1e-5)
    frame["smokes"] = np.where(frame["event"], "yes", "no")
    linear = fit(frame, "sbp ~ smokes + flag", **MASKED_ON_TOTALS)
    assert estimates(linear) == pytest.approx(smf.ols("sbp ~ smokes + flag", frame).fit().params.tolist())


@pytest.mark.parametrize(
    ("no", "yes", "settings"),
    [
        (0, 1, {}),
        (0, 1, {"family": "cox", "time": "days"}),
        ("alive", "dead", {}),
        ("alive", "dead", {"positive": "dead"}),
        ("alive", "dead", {"levels": {"event": ["alive", "dead"]}}),
    ],
)
def test_no_event_is_refused_in_the_same_words_as_a_few(no, yes, settings):
    refusals = {
        refusal(
            cohort().assign(event=np.where(marked(*events), yes, no)), "event ~ age", **settings, **MASKED_ON_TOTALS
        )
        for events in [(0, 0, 0), (0, 1, 0), (2, 1, 1)]
    }
    assert len(refusals) == 1


def test_a_few_events_at_a_site_stop_it_under_its_own_rules():
    frame = cohort()
    frame.loc[frame["site"] == "a", "died"] = 1 * marked(1)
    assert "At site 'a': its policy refuses this (min-group-rows = 5)" in refusal(frame, "died ~ age", **OWN)


@pytest.fixture
def fold_matrices(monkeypatch):
    """By fold and site: the matrix of each part, as the gate lets that fold's sums leave."""
    seen, usual = {}, release._require_safe_hessians

    def watch(reply, rows, *others):
        if rows.header.fold is not None and "hessians" in kinds_of(type(reply)):
            matrix = rows.design.encode(rows.table)[0]
            seen.setdefault(rows.header.fold, {})[rows.site.name] = [matrix[rows.parts == k] for k in rows.split.folds]
        return usual(reply, rows, *others)

    monkeypatch.setattr(release, "_require_safe_hessians", watch)
    return seen


def fewest_apart(matrix):
    """Over the columns that vary: the fewest rows off the commonest value."""
    apart = [len(column) - np.unique(column, return_counts=True)[1].max() for column in matrix.T]
    return min(count for count in apart if count)


@pytest.mark.parametrize(
    ("validation", "strategy"),
    [
        pytest.param({"cv": 3}, Regression(reference={"ward": "icu"}), id="cv"),
        pytest.param({"holdout": 0.2}, None, id="holdout", marks=pytest.mark.slow),
        pytest.param({"cv": 3}, Regression(C=[1, 9]), id="nested", marks=pytest.mark.slow),
    ],
)
def test_validation_goes_without_what_is_rare_in_a_held_back_part(validation, strategy, fold_matrices):
    frame = with_wards((4, 4, 4), (3, 3, 3)).assign(flag=1 * marked(3, 3, 3, start=90))
    model = {"formula": "died ~ ward + flag + age", "strategy": strategy, "levels": {"ward": WARDS}}
    run = fit(frame, **model, **validation, **MASKED_ON_TOTALS)
    assert any("of 'ward' as 'west'; went without 'flag'" in note for note in run.report["notes"])
    assert run.report["validation"]["overall"]["auc"] > 0.7
    assert len(estimates(run)) == 6
    assert fold_matrices
    for by_site in fold_matrices.values():
        assert min(fewest_apart(np.vstack(part)) for part in zip(*by_site.values(), strict=True)) >= 5
    if strategy is None:
        pooled = smf.logit("died ~ C(ward, levels=WARDS) + flag + age", frame).fit(disp=0)
        assert estimates(run) == pytest.approx(pooled.params.tolist(), abs=1e-5)


@pytest.mark.slow
def test_validation_scores_just_the_simpler_model():
    frame = with_wards((4, 4, 4))
    run = fit(frame, "sbp ~ ward + age", cv=5, levels={"ward": WARDS[:3]}, **MASKED_ON_TOTALS)
    simpler = fit(frame, "sbp ~ ward + age", cv=5, recode=["ward:icu=west"])
    assert run.report["validation"]["overall"]["rmse"] == pytest.approx(simpler.report["validation"]["overall"]["rmse"])


def test_a_site_under_its_own_rules_validates_likewise(fold_matrices):
    frame = with_wards((6, 7, 0)).assign(flag=1 * marked(0, 6, 6, start=90))
    run = fit(frame, "sbp ~ ward + flag + age", cv=5, **OWN)
    assert estimates(run) == pytest.approx(smf.ols("sbp ~ ward + flag + age", frame).fit().params.tolist())
    assert any("counted 'icu' of 'ward' as 'west'; went without 'flag'" in note for note in run.report["notes"])
    parts = [part for by_site in fold_matrices.values() for parts in by_site.values() for part in parts]
    assert min(map(fewest_apart, parts)) >= 5


@pytest.mark.slow
def test_validation_goes_without_a_thin_interaction_and_straightens_a_thin_spline(monkeypatch):
    monkeypatch.setattr(Thin, "best_joins", lambda *arguments: 0)
    frame = cohort().assign(arm=np.tile(["drug", "placebo"], 3 * ROWS // 2))
    is_rare_cell = (frame["arm"] == "drug") & (frame["ward"] == "east")
    frame.loc[is_rare_cell & ~marked(20, 20, 20), "ward"] = "west"
    formula = "sbp ~ arm * ward + spline(age, knots=[45, 60, 76, 79, 83])"
    run = fit(frame, formula, cv=5, **MASKED_ON_TOTALS)
    assert estimates(run) == pytest.approx(estimates(fit(frame, formula)))
    simpler = fit(frame, "sbp ~ arm + ward + age", cv=5)
    assert run.report["validation"]["overall"]["rmse"] == pytest.approx(simpler.report["validation"]["overall"]["rmse"])


@pytest.mark.slow
def test_a_rare_outcome_is_given_advice_on_folds_only_where_it_works():
    frame = cohort().assign(event=1 * marked(7, 7, 7))
    assert "Or use cv=3." in refusal(frame, "event ~ age", cv=5, **MASKED_ON_TOTALS)
    assert fit(frame, "event ~ age", cv=3, **MASKED_ON_TOTALS).report["validation"]["overall"]["rows"] == len(frame)
    told = refusal(cohort().assign(event=1 * marked(3, 3, 3)), "event ~ age", cv=5, **MASKED_ON_TOTALS)
    assert "go without `cv`" in told
    assert "Or use" not in told


@pytest.mark.slow
def test_a_model_that_predicts_counts_a_few_gaps_and_values_with_the_commonest_level(tmp_path):
    frame = with_wards((1, 0, 0))
    frame.loc[marked(0, 2, 0), "ward"] = None
    run = fit(frame, "died ~ ward + age", OneShotSGD(), complete_cases=False, **MASKED_ON_TOTALS)
    assert any("the commonest being 'west'" in note for note in run.report["notes"])
    run.model.save(tmp_path / "model.npz")
    model, rows = load_model(tmp_path / "model.npz"), pd.DataFrame({"ward": ["west", "icu", ""], "age": 60.0})
    with pytest.warns(UserWarning, match="as the level 'west'"):
        risks = model.predict_proba(rows)[:, 1]
    assert risks == pytest.approx([risks[0]] * 3)
    assert model.to_sklearn().predict_proba(rows)[:, 1] == pytest.approx(risks)
    model.save(tmp_path / "model.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "model.onnx")
    cells = {"ward": rows[["ward"]].to_numpy(object), "age": rows[["age"]].to_numpy()}
    assert session.run(["probabilities"], cells)[0][:, 1] == pytest.approx(risks)


def test_a_model_that_predicts_says_that_it_merged_unnamed_levels():
    run = fit(with_wards((4, 4, 4), (3, 3, 3)), "died ~ ward + age", OneShotSGD(), **MASKED_ON_TOTALS)
    assert any("were merged as '(other)'" in note for note in run.report["notes"])


@pytest.mark.slow
@pytest.mark.parametrize(("sites_in_total", "icu"), [(3, (4, 4, 4)), (1, (6, 7, 0))], ids=["kit", "own rules"])
def test_a_consortium_fits_declared_levels_and_validates_without_a_thin_one(sites_in_total, icu, tmp_path):
    frame = with_wards(icu)
    with Members(tmp_path, {site: rows.drop(columns="site") for site, rows in frame.groupby("site")}) as members:
        for site in members.files if sites_in_total == 1 else ():
            members.edit(site, "min-sites-in-total = 3", "min-sites-in-total = 1")
        model = "--formula", "sbp ~ ward + age", "--family", "gaussian", "--levels", "ward=east,west,icu"
        report = members.approved_fit(*model, "--cv", 5)
    pooled = smf.ols("sbp ~ C(ward, levels=WARDS[:3]) + age", frame).fit()
    assert [line["estimate"] for line in report["coefficients"]] == pytest.approx(pooled.params.tolist())
    assert any("counted 'icu' of 'ward' as 'west'" in note for note in report["notes"])
