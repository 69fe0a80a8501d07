"""Strata, entry times and competing events let no survival model rest on a few patients."""

import numpy as np
import pytest
from kit.follow_up import episodes, fit, followed
from kit.marked_patient import OTHER_SECRET, SECRET, Study, marked_table, run_series
from kit.policies import MASKED_ON_TOTALS
from kit.reader import sums_that_follow, texts_that_follow

from dsml_flower import RunError
from dsml_flower.disclosure import hat_matrix
from dsml_flower.models.matrix import Matrix


def refusal(table, formula, **settings):
    with pytest.raises(RunError) as refused:
        fit(table, formula, **MASKED_ON_TOTALS | settings)
    return str(refused.value)


def in_pairs():
    """Both patients of a pair have the same arm and stage, and are followed from time 0."""
    table = followed().iloc[:440].assign(pair=lambda rows: rows.id // 2, start=0)
    table[["arm", "stage"]] = table.groupby("pair")[["arm", "stage"]].transform("first")
    table.loc[:1, ["stop", "event"]] = [[5, 1], [9, 1]]
    return table


def test_a_level_that_differs_in_one_matched_set_is_refused():
    table = in_pairs()
    table.loc[:1, "arm"] = ["A", "B"]
    assert "A value of 'arm' has fewer patients" in refusal(table, "event ~ age + arm + strata(pair)")


def test_a_combination_that_differs_in_one_matched_set_is_refused():
    table = in_pairs().assign(dose=lambda rows: rows.age + 10 * (rows.arm == "B"))
    table.loc[0, "dose"] += 7
    assert "max-leverage" in refusal(table, "event ~ age + dose + strata(pair)")


def test_a_level_that_is_at_risk_beside_another_in_one_patient_is_refused():
    table = followed()
    table.loc[(table.arm == "B") & (table.id != table.id[table.arm == "B"].min()), ["start", "stop"]] += 1000
    assert "at risk together" in refusal(table, "event ~ age + arm")


@pytest.mark.parametrize("terms", ["age + strata(ward)", "age + strata(site:ward)"])
def test_a_stratum_of_one_patient_is_refused(terms):
    table = followed().assign(ward=lambda rows: np.where(rows.id == 0, "isolation", "east"))
    levels = {} if ":" in terms else {"levels": {"ward": ["east", "isolation"]}}
    assert "min-group-rows" in refusal(table, f"event ~ {terms}", **levels)


def test_one_late_entry_is_refused():
    table = followed().assign(start=lambda rows: np.where(rows.id == 0, 0.5, 0))
    assert "'start'" in refusal(table, "event ~ age")


def test_a_few_competing_events_are_neither_counted_nor_summed_apart():
    table = episodes()
    table["status"] = table.event + 2 * ((table.status == 2) & ((table.status == 2).cumsum() <= 2))
    settings = {"competing": "2", "group": "id"}
    assert fit(table, "status ~ age", **settings, **MASKED_ON_TOTALS).report["follow_up"]["competing_events"] is None
    assert "have a competing event" in refusal(table, "status ~ age", family="fine-gray", **settings)


def test_a_patients_leverage_within_sets_is_what_the_others_lack():
    random = np.random.default_rng(0)
    X = random.normal(size=(60, 3))
    sets = random.integers(0, 15, 60)
    patients = random.integers(0, 25, 60)
    rows = hat_matrix.ModelRows(Matrix.of_array(X), np.ones(60), patients, within_site=True, sets=sets)
    root = hat_matrix.root_of(rows.products())

    def scatter(kept):
        centred = np.vstack(
            [X[kept & (sets == number)] - X[kept & (sets == number)].mean(0) for number in set(sets[kept])]
        )
        return centred.T @ centred

    whole = scatter(np.ones(60, bool))
    expected = [
        1 - np.linalg.eigvals(np.linalg.solve(whole, scatter(patients != one))).real.min() for one in set(patients)
    ]
    found = [patient.leverage for patient in hat_matrix.patients_above(rows, root, 0.15)]
    np.testing.assert_allclose(found, [leverage for leverage in expected if leverage > 0.15], rtol=1e-8)


@pytest.mark.slow
def test_a_series_of_survival_models_shows_nothing_of_the_marked_patient(tmp_path):
    usual = {"time": "days", "entry": "start", "competing": "2"}
    series = [
        Study("cox", "status ~ cd4 + age + strata(sex)", usual),
        Study("fine-gray", "status ~ cd4 + age", usual),
        Study("fine-gray", "status ~ cd4 + age", usual | {"where": "days < 1000"}),
        Study("cox", "status ~ cd4 + age + strata(sex)", usual | {"recode": ["start:2000=0"]}),
    ]
    twins = []
    for folder, secret in (("first", SECRET), ("twin", OTHER_SECRET)):
        table = marked_table("survivor", 0, secret)
        table["status"] = np.where(table.died == 1, 1, 2 * table.hiv)
        table["start"] = np.where(table.marked, 2000, table.days // 3)
        twins.append(run_series(table, series, tmp_path / folder))
    assert [answer.folder is not None for answer in twins[0]] == [True, True, False, False]
    assert not sums_that_follow(*twins, SECRET, OTHER_SECRET)
    assert not texts_that_follow(*twins, SECRET, OTHER_SECRET)
