"""The sentences say what was done, and read well with names as people write them."""

from dataclasses import replace

import pytest
from kit.follow_ups import follow_ups
from kit.manuscripts import text_of
from kit.policies import MASKED_ON_TOTALS

from dsml_flower import describe, evaluate, simulate
from dsml_flower.analyses.plan.manuscript.content import footnote
from dsml_flower.strategies import LandmarkSVM, Regression

pytestmark = pytest.mark.slow

ROWS = follow_ups((120, 90, 100)).assign(female=lambda rows: 1 * (rows.sex == "F"))
NAMES = {"age": "Age, years", "female": "Female", "weight": "Weight gain (kg)", "event": "Death", "site=a": "Leeds"}
WITHHELD = "were withheld, rounded or given as bounds"


def fit(formula, strategy=None, **settings):
    return simulate(strategy or Regression(), ROWS, formula=formula, site_column="site", **settings)._contents


def with_settings(report, **settings):
    return replace(report, settings=report.settings | settings)


def test_names_and_units():
    table = describe(ROWS, formula="event ~ female + age", time="years", site_column="site")
    gain = fit("weight ~ female + age", family="gaussian", effect="female")
    paper = text_of({"table": table, "gain": gain, "death": fit("event ~ age", positive=[1], negative=[0])}, NAMES)
    for words in (
        "Model 1 was a linear regression of weight gain on female and age",
        "the outcome was weight gain (kg).",
        "mean difference in weight gain was",
        " kg (95% CI",
        "for female (yes versus no).",
        "The controls were the patients in whom death was 0.",
        "we had 120 from Leeds, 90 from site b and 100 from site c.",
        f"The median time to the event or to censoring was {ROWS.years.median():.0f} years (IQR",
    ):
        assert words in paper.text
    assert "Age" not in paper.text
    assert paper.exhibits.tables[0].rows[0].cells[0] == "Female"
    assert "Mean difference, kg (95% CI)" in paper.exhibits.tables[1].header
    assert [row.cells[0] for row in paper.exhibits.tables[1].rows[:4]] == ["Female", "No", "Yes", "Age, per year"]


def test_the_methods_speak_of_withheld_figures_only_if_there_are_any():
    settings = {"formula": "event ~ age", "time": "days", "site_column": "site"}
    exact = describe(ROWS, **settings)._contents
    assert WITHHELD not in text_of({"table": with_settings(exact, consortium="ours")}).text

    rounded = describe(ROWS, **settings, **MASKED_ON_TOTALS)._contents
    paper = text_of({"table": replace(with_settings(rounded, policy=None), rows_flow=None)})
    assert WITHHELD in paper.text
    assert "To protect patients, the numbers of events and at risk are rounded." in footnote(
        paper.exhibits.figures[0].notes
    )


def test_a_rehearsal_does_not_claim_that_the_data_were_held_apart():
    report = fit("event ~ age")
    assert "No patient's record left" not in text_of({"main": report}).text
    assert "data held at 3 sites. No patient's record left" in text_of({"main": replace(report, run="7")}).text


@pytest.mark.parametrize(
    ("fitted", "scored", "is_apparent"),
    [(None, None, True), (None, "age > 60", True), ("age > 60", None, True), ("age <= 60", "age > 60", False)],
)
def test_scoring_a_models_own_patients_is_no_external_validation(fitted, scored, is_apparent):
    run = simulate(Regression(), ROWS, formula="event ~ age", site_column="site")
    evaluation = evaluate(run.model, ROWS, site_column="site")._contents
    results = {
        "other": fit("event ~ sex"),
        "score": with_settings(run._contents, where=fitted),
        "check": with_settings(evaluation, where=scored, model="/paper/score/model.npz", out="/paper/check"),
    }
    paper = text_of(results)
    assert ("Apparent performance of model 2" in paper.text) == is_apparent
    assert ("external validation" in paper.text.lower()) != is_apparent
    assert paper.text.count("The supplement gives the model's equation.") == 1


def test_a_support_vector_machine_is_specified():
    text = text_of({"svm": fit("event ~ age + sex", LandmarkSVM(C=2, landmarks=20), holdout=0.3)}, NAMES).text
    assert "was a support vector machine that predicted death from age and sex. It had a radial basis kernel" in text
    assert "(C=2, " in text


@pytest.mark.parametrize(
    ("outcome", "settings"),
    [("event", {}), ("event", {"family": "cox", "time": "days"}), ("weight", {"family": "gaussian"})],
)
def test_an_effect_in_a_subgroup_is_that_of_the_model_with_that_subgroup_as_its_reference(outcome, settings):
    paper = text_of({"main": fit(f"{outcome} ~ arm * female + age", **settings)}, NAMES)
    in_subgroups = [row.cells for row in paper.exhibits.tables[1].rows]
    assert [cells[0] for cells in in_subgroups[:3]] == ["Arm (B versus A)", "No", "Yes"]
    for reference, places in (("M", (1, 4)), ("F", (2, 5))):
        refit = fit(f"{outcome} ~ arm * sex + age", Regression(reference={"sex": reference}), **settings)
        rows = {row.cells[0]: row.cells for row in text_of({"main": refit}).exhibits.tables[0].rows}
        assert [in_subgroups[place][1] for place in places] == [rows["B"][2], rows["C"][2]]


def test_the_text_gives_each_groups_events():
    text = text_of({"outcome": describe(ROWS, formula="event ~ age", by="sex", site_column="site")}, NAMES).text
    women = ROWS.event[ROWS.sex == "F"]
    assert f"The number with death was {women.sum()} ({women.mean():.0%}) for sex = F and " in text


def test_survival_says_what_it_is_free_of_unless_that_is_death():
    results = {"table": describe(ROWS, formula="event ~ age", time="years", site_column="site")}
    assert "the estimated survival was" in text_of(results, NAMES).text
    assert "the estimated survival free of relapse was" in text_of(results, {"event": "Relapse"}).text
