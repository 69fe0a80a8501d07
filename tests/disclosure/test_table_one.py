"""Table 1 under a policy: honest figures appear, and none is one patient's."""

import numpy as np
import pandas as pd
import pytest
from kit.policies import ON_TOTALS
from kit.regression import cohort_without_ids, sites_of

from dsml_flower import describe
from dsml_flower.clients import Policy

BOTH_REGIMES = pytest.mark.parametrize("policy", [ON_TOTALS, Policy()], ids=["for the total", "own rules"])


def first(frame, condition, count):
    return frame.index[condition][:count]


def test_one_gap_costs_one_level_its_last_digit(tmp_path):
    frame = cohort_without_ids()
    frame.loc[0, "arm"] = None
    result = describe(sites_of(frame), by="sex", formula="~ arm", policy=ON_TOTALS)
    table, counts = result.table.drop(columns="smd"), pd.crosstab(frame.arm, frame.sex, margins=True)
    for arm in "BC":
        expected = counts.loc[arm, ["All", "F", "M"]].to_numpy()
        assert table.loc[f"arm={arm}", "count"].tolist() == expected.tolist()
        np.testing.assert_allclose(table.loc[f"arm={arm}", "percent"], 100 * expected / table.loc["all", "rows"])
    assert table.loc[["arm=A", "arm"]].isna().all(axis=None)

    result.save(tmp_path)
    in_words = f"{counts.All['A'] - 3} to {counts.All['A']}"
    for text in (str(result), (tmp_path / "table1.csv").read_text(), (tmp_path / "report.html").read_text()):
        assert in_words in text


def test_a_few_gaps_in_the_grouping_column_cost_no_group_its_figures():
    frame = cohort_without_ids()
    frame.loc[:1, "sex"] = None
    table = describe(sites_of(frame), by="sex", formula="~ age", policy=ON_TOTALS).table
    assert list(table) == ["overall", "sex=F or (missing)", "sex=M", "smd"]
    assert table["sex=F or (missing)"]["age", "mean"] == pytest.approx(frame.age[frame.sex != "M"].mean())
    assert table["sex=F or (missing)"]["age", "median"] == frame.age[frame.sex != "M"].median()


def test_the_order_of_the_levels_does_not_choose_the_count_that_covers():
    frame = cohort_without_ids()
    frame.loc[0, "arm"], frame.loc[1, "sex"] = None, None
    forwards, backwards = (
        describe(sites_of(frame), by="sex", formula="~ arm", levels=levels, policy=ON_TOTALS).table
        for levels in ({}, {"arm": list("CBA"), "sex": list("MF")})
    )
    pd.testing.assert_frame_equal(forwards.drop(columns="smd"), backwards.drop(columns="smd"), check_like=True)


def test_a_level_that_is_rare_at_every_site_is_counted_once_it_is_named():
    frame = cohort_without_ids()
    frame.loc[frame.groupby("site").head(4).index, "arm"] = "D"
    unnamed = describe(sites_of(frame), formula="~ arm", policy=ON_TOTALS)
    assert any("`levels`" in note or "levels=" in note for note in unnamed.report["notes"])
    named = describe(sites_of(frame), formula="~ arm", levels={"arm": list("ABCD")}, policy=ON_TOTALS)
    assert named.table.overall["arm=D", "count"] == 12


@BOTH_REGIMES
def test_a_mean_that_one_patient_dominates_is_withheld(policy):
    frame = cohort_without_ids()
    frame.loc[first(frame, frame.arm == "C", 1), "bmi"] = 21.37
    settings = {"by": "arm", "formula": "~ bmi + crp", "recode": ["bmi:21.37=1000000"]}
    table = describe(sites_of(frame), **settings, policy=policy).table.drop(columns="smd")
    assert table.loc["bmi", "mean"].isna().tolist() == table.loc["bmi", "sd"].isna().tolist()
    assert table.loc["bmi", "mean"].isna().tolist() == [True, False, False, True]
    assert table.loc["crp"].notna().all(axis=None)  # skewed, and no more
    if policy is ON_TOTALS:
        assert table["arm=C"]["bmi", "median"] == pytest.approx(
            frame.bmi[frame.arm == "C"].replace(21.37, 1e6).median()
        )


@BOTH_REGIMES
@pytest.mark.parametrize("rows", [[0, 1], [0, 1, 300, 301]])
def test_a_mean_does_not_count_the_few_patients_with_a_recoded_value(policy, rows):
    frame = cohort_without_ids()
    frame.loc[rows, "age"] = 197
    table = describe(sites_of(frame), formula="~ age", recode=["age:197=1000000"], policy=policy).table
    assert table.overall["age"][["mean", "sd"]].isna().all()


def test_an_outlier_does_not_follow_from_the_overall_mean_less_the_other_groups():
    frame = cohort_without_ids((2000, 1000, 1000))
    frame["ward"] = np.select([frame.index < 8, frame.index < 18], ["a", "b"], np.where(frame.index < 900, "c", "d"))
    frame.loc[0, "bmi"] = 150  # it dominates wards a and b together, and neither all rows nor a, b and c
    table = describe(sites_of(frame), by="ward", formula="~ bmi", policy=ON_TOTALS).table.drop(columns="smd")
    assert table.loc["bmi", "mean"].isna().tolist() == [False, True, True, True, False]


def test_one_patients_visits_can_dominate_a_mean_together():
    frame = cohort_without_ids().assign(patient=lambda rows: rows.index // 5)
    frame.loc[frame.patient == 0, "bmi"] = 5000
    table = describe(sites_of(frame), formula="~ bmi + age", group="patient", policy=ON_TOTALS).table.overall
    assert np.isnan(table["bmi", "mean"]) and table["age", "mean"] == pytest.approx(frame.age.mean())


@pytest.mark.parametrize(("size", "given"), [(9, []), (11, ["median"]), (21, ["median", "q1", "q3"])])
def test_a_small_groups_quartile_is_nobodys_value(size, given):
    frame = cohort_without_ids()
    frame.loc[: size - 1, "arm"] = "D"
    frame.loc[: size - 1, "bmi"] = values = 20 + np.arange(size) ** 2 / 10
    frame["score"] = np.where(frame.arm == "D", np.resize([0, 2, 2, 2, 2, 7, 9], len(frame)), frame.age)
    shown = describe(sites_of(frame), by="arm", formula="~ bmi + score", policy=ON_TOTALS).table["arm=D"]
    quartiles = shown["bmi"][["median", "q1", "q3"]].dropna()
    assert list(quartiles.index) == given
    for name, value in quartiles.items():
        rank = round((size - 1) * {"q1": 0.25, "median": 0.5, "q3": 0.75}[name])
        assert value == pytest.approx(values[rank - 2 : rank + 3].mean(), abs=0.05) and value not in values
    assert size < 21 or shown["score", "median"] == 2  # enough patients share it


def test_a_small_groups_mean_does_not_show_how_many_values_are_missing():
    frame = cohort_without_ids()
    frame.loc[:19, "arm"] = "D"
    frame.loc[:1, "falls"] = np.nan
    frame.loc[2:19, "falls"] = np.resize([0, 1, 2, 3, 5, 4, 1], 18)
    mean = describe(sites_of(frame), by="arm", formula="~ falls", policy=ON_TOTALS).table["arm=D"]["falls", "mean"]
    assert mean == pytest.approx(frame.falls[:20].mean(), abs=0.05)
    for present in range(16, 20):
        assert round(round(mean * present) / present, 1) == mean


@BOTH_REGIMES
def test_one_patients_visits_make_no_column(policy, tmp_path):
    frame = cohort_without_ids().assign(patient=lambda rows: np.maximum(rows.index // 2, 5))
    frame.loc[:11, "arm"] = "Huntington"
    result = describe(sites_of(frame), by="arm", formula="~ age + died", group="patient", policy=policy)
    result.save(tmp_path)
    assert not any("Huntington" in path.read_text() for path in tmp_path.iterdir())
    assert list(result.table) == ["overall", "arm=A", "arm=B", "arm=C", "smd"]
    assert result.table["arm=A"].isna().all()  # or the rest would be that patient


@BOTH_REGIMES
@pytest.mark.parametrize("settings", [{"formula": "~ arm", "by": "sex"}, {"formula": "~ age + died", "by": "arm"}])
def test_a_list_of_levels_does_not_ask_for_one_patients_value(policy, settings):
    frame = cohort_without_ids()
    frame.loc[0, "arm"] = "right"
    right, wrong = (
        describe(sites_of(frame), **settings, levels={"arm": [*"ABC", guess]}, policy=policy).report["table1"]
        for guess in ("right", "wrong")
    )
    assert str(right).replace("right", "wrong") == str(wrong)


def test_a_site_without_a_matching_row_costs_as_many_trips_as_one_with_a_few():
    frame = cohort_without_ids((260, 90, 150, 20))
    reports = []
    for few in (0, 3):
        frame["chosen"] = np.where(frame.index < 500 + few, "yes", "no")
        settings = {"formula": "event ~ bmi", "time": "days", "where": "chosen == 'yes'", "policy": ON_TOTALS}
        result = describe(sites_of(frame), **settings)
        assert result.table.overall["bmi", "mean"] == pytest.approx(frame.bmi[: 500 + few].mean())
        reports.append(result.report)
    assert reports[0]["trips"] == reports[1]["trips"]


def before_and_after(sizes=(150, 120, 100)):
    """Some were never measured, and `change` is the last column."""
    frame, random = cohort_without_ids(sizes), np.random.default_rng(1)
    frame["pre"] = random.normal(500, 80, len(frame)).round()
    frame["post"] = frame.pre + random.normal(20, 40, len(frame)).round()
    frame.loc[frame.index % 10 == 5, ["pre", "post"]] = np.nan
    return frame


def without_a_mean(frame, policy, **settings):
    columns = [name for name in frame if name in ("age", "bmi", "pre", "post", "change", "third")]
    result = describe(sites_of(frame), formula=f"~ {' + '.join(columns)}", policy=policy, **settings)
    means = result.table.drop(columns="smd", errors="ignore").xs("mean", level=1)
    return set(means.index[means.isna().all(axis=1)])


@BOTH_REGIMES
def test_three_related_means_do_not_give_the_patient_who_lacks_one_value(policy):
    frame = before_and_after()
    frame.loc[0, "post"] = frame.loc[1, "bmi"] = np.nan
    frame["change"] = frame.post - frame.pre
    assert without_a_mean(frame, policy) == {"change"}
    assert without_a_mean(frame, policy, complete_cases=True) == set()


@BOTH_REGIMES
def test_related_means_are_given_unless_a_group_has_few_who_lack_one_value(policy):
    frame = before_and_after()
    measured = (frame.index < 150) & frame.pre.notna()
    frame.loc[first(frame, measured & (frame.sex == "F"), 12), "post"] = np.nan
    frame.loc[first(frame, measured & (frame.sex == "M"), 2), "post"] = np.nan
    frame["change"] = frame.post - frame.pre
    assert without_a_mean(frame, policy) == set()
    assert without_a_mean(frame, policy, by="sex") == {"change"}


@BOTH_REGIMES
def test_a_site_that_is_too_small_to_see_a_rounded_relation_is_covered_too(policy):
    frame = before_and_after((150, 120, 100, 14))
    frame.loc[370:374, ["pre", "post"]] = np.nan
    frame.loc[381, "post"] = np.nan
    frame["change"] = ((frame.pre + 2 * frame.post) / 3).round()
    assert without_a_mean(frame, policy) == {"change"}


@BOTH_REGIMES
@pytest.mark.parametrize("by", [None, "arm"])
@pytest.mark.parametrize("unmeasured", [["age"], ["age", "arm"]])
def test_a_category_can_be_an_input_of_a_derived_column(policy, by, unmeasured):
    frame = cohort_without_ids()
    frame.loc[frame.index % 4 == 1, unmeasured] = np.nan
    frame.loc[0, "arm"] = None
    frame["score"] = frame.age + frame.arm.map({"A": 0, "B": 10, "C": 15})
    table = describe(sites_of(frame), formula="~ age + bmi + arm + score", by=by, policy=policy).table
    assert table.drop(columns="smd", errors="ignore").loc["score", "mean"].isna().all()
    assert table.overall["bmi", "mean"] == pytest.approx(frame.bmi.mean())


def test_an_exact_relation_is_found_where_every_site_is_small():
    frame, random = cohort_without_ids((48,)), np.random.default_rng(1)
    frame["site"] = [f"site{row // 6}" for row in frame.index]
    frame["pre"], frame["post"] = random.normal(120, 20, (2, len(frame))).round(1)
    frame.loc[0, "pre"] = frame.loc[7, "bmi"] = np.nan
    frame["change"] = frame.post - frame.pre
    assert without_a_mean(frame, ON_TOTALS) == {"change"}


def test_no_relation_is_left_among_the_means_that_remain():
    frame = before_and_after()
    frame.loc[0, "post"] = np.nan
    frame["change"] = frame.post - frame.pre
    frame["third"] = frame.change / 3
    assert without_a_mean(frame, ON_TOTALS) == {"change", "third"}


def test_a_rounded_mean_is_printed_without_further_zeros():
    frame = cohort_without_ids()
    frame["platelets"] = np.random.default_rng(0).normal(np.where(frame.sex == "F", 200, 400), 20).round()
    frame.loc[0, "platelets"] = np.nan
    result = describe(sites_of(frame), by="sex", formula="~ platelets", policy=ON_TOTALS)
    women = frame.platelets[frame.sex == "F"]
    assert f" {women.mean():.0f} ({women.std():.0f}) " in str(result)


@pytest.mark.parametrize(("where", "warns"), [("visit == 0", False), ("visit < 2", True)])
def test_one_row_of_each_patient_brings_no_warning_about_visits(where, warns, tmp_path):
    frame = cohort_without_ids((261, 90, 150)).assign(
        id=lambda rows: rows.index // 3, visit=lambda rows: rows.index % 3
    )
    policy = tmp_path / "site.toml"
    policy.write_text(
        'format-version = 1\nname = "a"\nout = "out"\n[data]\nfile = "a.csv"\npatient = "id"\n'
        "[policy]\nmin-sites-in-total = 3\n"
    )
    result = describe(sites_of(frame), formula="~ age", where=where, policy=policy)
    assert any("several rows" in warning for warning in result.report["warnings"]) == warns
