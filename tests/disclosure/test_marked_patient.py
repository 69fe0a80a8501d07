"""No figure of a series of ordinary studies, and no sum or difference of them, gives one patient's value."""

import numpy as np
import pytest
from kit.marked_patient import MARKS, OTHER_SECRET, SECRET, Study, marked_table, random_series, run_series
from kit.policies import ON_TOTALS
from kit.reader import best_estimate, linear_figures, sums_that_follow, texts_that_follow

from dsml_flower.clients import Policy

NEAR = "it would single out fewer patients"
# Above this leverage, the best estimate errs by less than a tenth of the other patients' spread.
GIVEN_AWAY = 0.99
STUDIES = 8

EVERYONE = Study("describe", "~ cd4 + age")


def linear(formula, **settings):
    return Study("gaussian", formula, settings)


def answered(answers):
    return [answer.folder is not None for answer in answers]


def estimate_from(table, answers):
    return best_estimate(table, linear_figures(answers))


def twin_series(mark, seed, series, folder, **settings):
    """On two tables that differ only in the marked patient's cd4."""
    return [
        run_series(marked_table(mark, seed, secret), series, folder / str(secret), **settings)
        for secret in (SECRET, OTHER_SECRET)
    ]


def check_random_series(seed, folder, with_twin):
    """Return whether each study was answered."""
    mark = MARKS[seed % len(MARKS)]
    table = marked_table(mark, seed)
    series = random_series(table, mark, seed, STUDIES)
    answers = run_series(table, series, folder / "first")
    estimate = estimate_from(table, answers)
    assert estimate.leverage < GIVEN_AWAY, (seed, estimate, series)
    if with_twin:
        other_answers = run_series(marked_table(mark, seed, OTHER_SECRET), series, folder / "twin")
        assert not sums_that_follow(answers, other_answers, SECRET, OTHER_SECRET), (seed, series)
        assert not texts_that_follow(answers, other_answers, SECRET, OTHER_SECRET), (seed, series)
    return answered(answers)


@pytest.mark.slow
def test_a_few_random_series(tmp_path):
    were_answered = [check_random_series(seed, tmp_path / str(seed), with_twin=seed == 0) for seed in (0, 1)]
    assert np.mean(were_answered) >= 0.5


@pytest.mark.slow
@pytest.mark.parametrize("mark", MARKS)
def test_many_random_series(mark, tmp_path):
    seeds = [MARKS.index(mark) + len(MARKS) * turn for turn in range(1, 5)]
    were_answered = [check_random_series(seed, tmp_path / str(seed), with_twin=seed == seeds[0]) for seed in seeds]
    assert np.mean(were_answered) >= 0.5


def test_the_readers_find_the_patient_without_a_policy(tmp_path):
    series = [EVERYONE, Study("describe", "~ cd4 + age", {"where": "age < 97"})]
    answers, other_answers = twin_series("oldest", 0, series, tmp_path, policy=None, remembering=False)
    assert estimate_from(marked_table("oldest", 0), answers)[:2] == pytest.approx((1, SECRET))
    assert sums_that_follow(answers, other_answers, SECRET, OTHER_SECRET)


@pytest.mark.slow
def test_the_readers_find_the_patient_in_random_series_without_a_policy(tmp_path):
    found = 0
    for seed, mark in enumerate(MARKS):
        table = marked_table(mark, seed)
        series = random_series(table, mark, seed, STUDIES)
        estimate = estimate_from(table, run_series(table, series, tmp_path / mark, policy=None, remembering=False))
        found += estimate.value == pytest.approx(SECRET)
    assert found >= len(MARKS) / 2


@pytest.mark.slow
def test_the_reader_of_texts_finds_a_group_of_one_without_a_policy(tmp_path):
    series = [Study("describe", "~ cd4", {"by": "ward"})]
    twins = twin_series("only one of a level", 0, series, tmp_path, policy=None, remembering=False)
    found = texts_that_follow(*twins, SECRET, OTHER_SECRET)
    assert {"study 0: printed", "study 0: table1.csv", "study 0: report.html"} <= set(found)


NO_LIMIT_ON_LEVERAGE = {"policy": Policy(min_sites_in_total=ON_TOTALS.min_sites_in_total, max_leverage=1)}
NO_MEMORY = {"remembering": False}
THREE_CUTS = [Study("describe", "~ cd4", {"where": where}) for where in (None, "age < 60", "age >= 60 and age < 97")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mark", "series", "rule_off", "is_a_plain_sum"),
    [
        ("lone combination", [linear("cd4 ~ hiv + art")], NO_LIMIT_ON_LEVERAGE, True),
        ("oldest", [linear("cd4 ~ age", recode=["age:97=1000000"])], NO_LIMIT_ON_LEVERAGE, False),
        ("oldest", THREE_CUTS, NO_MEMORY, True),
        ("only gap", [linear("sbp ~ cd4"), linear("sbp ~ cd4 + bmi")], NO_MEMORY, True),
        ("alone at a site", [EVERYONE, Study("describe", "~ cd4", without_site="z")], NO_MEMORY, True),
        ("lone combination", [linear("cd4 ~ hiv + age"), linear("cd4 ~ art + age")], NO_MEMORY, False),
        ("visits", [EVERYONE, Study("describe", "~ cd4", {"where": "age < 97"})], NO_MEMORY, False),
    ],
)
def test_the_readers_find_the_patient_if_one_rule_is_off(mark, series, rule_off, is_a_plain_sum, tmp_path):
    table = marked_table(mark, 0)
    answers = run_series(table, series, tmp_path / "off", **rule_off)
    assert estimate_from(table, answers)[:2] == pytest.approx((1, SECRET), rel=1e-3)
    if is_a_plain_sum:
        other_answers = run_series(marked_table(mark, 0, OTHER_SECRET), series, tmp_path / "twin", **rule_off)
        assert sums_that_follow(answers, other_answers, SECRET, OTHER_SECRET)
    assert not all(answered(run_series(table, series, tmp_path / "on")))


def assert_second_is_refused(table, first, second, folder):
    """The reader shows that the refusal is needed."""
    unguarded = run_series(table, [first, second], folder / "unguarded", remembering=False)
    assert estimate_from(table, unguarded)[:2] == pytest.approx((1, SECRET))
    answers = run_series(table, [first, second], folder / "guarded")
    assert answered(answers) == [True, False]
    assert NEAR in answers[1].printed
    return answers[1].printed


WITH_GAPS = linear("cd4 ~ age + hiv + crp")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (linear("cd4 ~ age + hiv"), WITH_GAPS),
        pytest.param(WITH_GAPS, Study("describe", "~ cd4", {"by": "hiv"}), marks=pytest.mark.slow),
        pytest.param(linear("sbp ~ cd4 + hiv"), WITH_GAPS, marks=pytest.mark.slow),
    ],
)
def test_an_adjusted_models_level_may_not_lose_a_single_patient(first, second, tmp_path):
    refusal = assert_second_is_refused(marked_table("lone combination", 0), first, second, tmp_path)
    assert "'hiv'" in refusal


@pytest.mark.slow
def test_an_adjusted_models_level_may_lose_two_patients_or_keep_its_rows(tmp_path):
    table = marked_table("lone combination", 0)
    series = [linear("cd4 ~ age + hiv"), linear("cd4 ~ age + hiv + crp", complete_cases=False)]
    assert all(answered(run_series(table, series, tmp_path / "kept")))
    table.loc[table.index[table["art"] == 1][0], "crp"] = np.nan
    assert all(answered(run_series(table, [series[0], WITH_GAPS, WITH_GAPS], tmp_path / "two")))


def test_a_tiny_site_does_not_hide_that_a_column_has_two_values(tmp_path):
    table = marked_table("lone combination", 0, tiny_site=True)
    assert table["site"].value_counts().min() < ON_TOTALS.min_group_rows
    assert_second_is_refused(table, linear("cd4 ~ hiv"), linear("cd4 ~ art"), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("pooled_first", [True, False])
def test_a_pooled_model_and_one_within_sites_would_show_a_tiny_site(pooled_first, tmp_path):
    table = marked_table("alone at a site", 0, tiny_site=False)
    pair = [linear("cd4 ~ age + sbp + hiv"), linear("cd4 ~ age + sbp + hiv", site_intercepts=True)]
    first, second = pair if pooled_first else reversed(pair)
    assert "site_intercepts" in assert_second_is_refused(table, first, second, tmp_path)
    assert all(answered(run_series(table, [EVERYONE, first, first], tmp_path / "either")))
    assert all(answered(run_series(table[table["site"] != "z"], pair, tmp_path / "both")))


@pytest.mark.slow
def test_scoring_without_a_tiny_site_is_near_a_study_with_it(tmp_path):
    table = marked_table("alone at a site", 0, tiny_site=False)
    assert "cv" in assert_second_is_refused(table, linear("cd4 ~ age"), Study("evaluate"), tmp_path)
    assert all(answered(run_series(table, [linear("cd4 ~ age"), linear("cd4 ~ age", cv=3)], tmp_path / "way out")))


@pytest.mark.slow
def test_a_study_with_a_tiny_site_is_near_a_scoring_without_it(tmp_path):
    table = marked_table("alone at a site", 0, tiny_site=False)
    others = "hiv == " + str(1 - table["hiv"].iloc[0])
    scoring = Study("evaluate", settings={"where": "age > 0"})
    answers = run_series(table, [linear("cd4 ~ age", where=others), scoring, scoring, EVERYONE], tmp_path)
    assert answered(answers) == [True, True, True, False]
    assert NEAR in answers[-1].printed
