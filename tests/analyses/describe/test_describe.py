"""Table 1 and survival curves."""

import json

import numpy as np
import pandas as pd
import pytest
from kit.hospitals import write_sites
from kit.paths import KIT_POLICY
from kit.policies import ON_TOTALS
from kit.regression import cohort, cohort_without_ids, sites_of
from kit.running import command
from statsmodels.duration.survfunc import SurvfuncRight

from dsml_flower import InputError, describe
from dsml_flower.clients import Policy


@pytest.mark.parametrize("how", [{}, {"masked": True}, {"policy": ON_TOTALS}])
def test_the_table_is_that_of_the_pooled_rows(how):
    frame = cohort_without_ids((260, 90, 150, 3)).assign(
        tiny=lambda rows: 5 + rows.bmi * 1e-9, huge=lambda rows: rows.crp * 1e12
    )
    frame.loc[::5, "crp"], frame.loc[::8, "arm"] = np.nan, None
    table = describe(sites_of(frame), by="sex", formula="~ age + log(crp) + tiny + huge + arm", **how).table
    groups = {"overall": frame} | {f"sex={sex}": rows for sex, rows in frame.groupby("sex")}
    for name, rows in groups.items():
        ours = table[name]
        assert ours["all", "rows"] == len(rows) and ours["arm", "missing"] == rows.arm.isna().sum()
        for column in ("age", "crp", "tiny", "huge"):
            own, values = ours[column], rows[column]
            np.testing.assert_allclose(
                own[["mean", "sd", "missing"]], [values.mean(), values.std(), values.isna().sum()], 1e-6
            )
            np.testing.assert_allclose(
                own[["q1", "median", "q3"]], values.quantile([0.25, 0.5, 0.75]), 0, 0.006 * values.std()
            )
        assert ours["age", "median"] == rows.age.median()
        np.testing.assert_allclose(ours["arm=B"], [(rows.arm == "B").sum(), 100 * (rows.arm.dropna() == "B").mean()])
    women, men = groups["sex=F"], groups["sex=M"]
    gap = abs(women.age.mean() - men.age.mean()) / np.sqrt((women.age.var() + men.age.var()) / 2)
    one, other = (pd.get_dummies(rows.arm.dropna()).to_numpy(float)[:, :2] for rows in (women, men))
    apart, spread = one.mean(axis=0) - other.mean(axis=0), (np.cov(one.T, ddof=0) + np.cov(other.T, ddof=0)) / 2
    expected = [gap, np.sqrt(apart @ np.linalg.inv(spread) @ apart)]
    np.testing.assert_allclose(table.smd[[("age", "mean"), ("arm=A", "count")]], expected)


@pytest.mark.parametrize("policy", [Policy(), ON_TOTALS])
def test_small_cells_are_withheld_with_what_would_give_them_away(policy):
    frame = cohort_without_ids().assign(stroke=0)
    frame.loc[frame.index[(frame.sex == "F") & (frame.arm == "C")][2:], "arm"] = "B"
    frame.loc[[*frame.index[frame.sex == "F"][:2], *frame.index[frame.sex == "M"][::3]], "stroke"] = 1
    table = describe(sites_of(frame), by="sex", formula="~ arm + stroke + bmi", policy=policy).table.drop(columns="smd")
    assert table.loc[["arm=C", "arm=A"], ["sex=F", "sex=M"]].isna().all(axis=None)
    assert table.loc["stroke=1"][["sex=F", "sex=M"]].isna().all(axis=None)
    assert table.loc["arm=B", "count"].tolist() == [
        (frame.arm == "B").sum(),
        *frame[frame.arm == "B"].groupby("sex").size(),
    ]
    assert abs(table.overall["bmi", "median"] - frame.bmi.median()) < 0.02 * frame.bmi.std()
    few = describe(sites_of(frame), by="arm", formula="~ age", where="sex == 'F'", policy=policy).table
    assert few.drop(columns=["overall", "arm=B"]).isna().all(axis=None) and few.overall.notna().all()


def test_neither_a_mean_nor_a_curve_gives_a_withheld_count_away():
    frame = cohort_without_ids()
    frame.loc[frame.index[frame.sex == "F"][:3], "age"] = np.nan
    frame.loc[frame.sex == "M", "event"] = 1 * (np.arange((frame.sex == "M").sum()) > 3)
    found = describe(
        sites_of(frame.astype({"event": int})), by="sex", formula="event ~ age", time="days", policy=ON_TOTALS
    )
    women = found.table["sex=F"]["age"]
    assert np.isnan(women["missing"]) and women["mean"] == round(
        frame.age[frame.sex == "F"].mean(), 1 + (women["sd"] < 10)
    )
    assert [curve["all_events"] for curve in found.report["survival"]] == [None, None]
    assert found.table.loc["event=1"][["sex=F", "sex=M"]].drop("followed").isna().all(axis=None)
    visits = describe(sites_of(cohort()), formula="~ age", group="patient").table.overall["all"]
    assert visits.to_dict() == {"rows": 500, "patients": 250}


def test_a_long_tail_does_not_blur_the_quartiles():
    frame = cohort_without_ids().assign(load=lambda rows: rows.crp**4)
    frame.loc[0, "bmi"] = 99999
    table = describe(sites_of(frame), formula="~ load + bmi").table.overall
    for name in ("load", "bmi"):
        expected = frame[name].quantile([0.25, 0.5, 0.75])
        np.testing.assert_allclose(table[name][["q1", "median", "q3"]], expected, atol=0.02 * np.ptp(expected))


def test_a_quartile_is_never_an_extreme():
    frame = cohort_without_ids()
    frame.loc[:3, "arm"] = "D"
    own = describe(sites_of(frame), by="arm", formula="~ bmi").table["arm=D"]["bmi"]
    assert own.isna().to_dict() == {
        "mean": False,
        "sd": False,
        "median": True,
        "q1": True,
        "q3": True,
        "missing": False,
    }


@pytest.mark.parametrize(
    ("how", "tolerance", "miscount"),
    [({"masked": True}, 1e-9, 0), ({"policy": ON_TOTALS}, 0.012, 8), ({"policy": Policy()}, 0.04, 16)],
)
def test_the_curves_are_kaplan_and_meiers(how, tolerance, miscount):
    frame = cohort_without_ids().assign(status=lambda rows: rows.event + 1)
    settings = {"by": "sex", "formula": "status ~ age", "time": "days", "positive": 2, "times": [5, 10, 20, 30, 40, 60]}
    curves = describe(sites_of(frame), **settings, **how).report["survival"]
    for curve, (sex, rows) in zip(curves, frame.groupby("sex"), strict=True):
        reference, times = SurvfuncRight(rows.days, rows.event), curve["times"]
        expected = np.append(1, reference.surv_prob)[np.searchsorted(reference.surv_times, times, "right")]
        assert curve["group"] == f"sex={sex}" and times[:6] == [0, 5, 10, 20, 30, 40]
        if how == {"policy": Policy()}:  # Where each site rounds, a curve may end earlier.
            assert times[6:] in ([], [60])
        else:
            assert times[6:] == [60]
        np.testing.assert_allclose(curve["survival"], expected, atol=tolerance)
        at_risk = [(rows.days >= time).sum() for time in times]
        np.testing.assert_allclose(curve["at_risk"], at_risk, atol=miscount)
        error = reference.surv_prob_se[np.searchsorted(reference.surv_times, times[-1], "right") - 1]
        power = np.exp(1.959964 * error / expected[-1] / -np.log(expected[-1]))
        assert curve["low"][-1] == pytest.approx(expected[-1] ** power, abs=max(tolerance, 1e-6))
        assert "policy" not in how or not {1, 2, 3, 4} & set(np.diff([*curve["events"], rows.event.sum()]))
    with pytest.raises(InputError, match="not coded 0/1"):
        describe(sites_of(frame), **settings | {"positive": ()})


@pytest.mark.parametrize(
    ("flags", "chosen"),
    [
        (("--formula", "died ~ sex + bmi"), "bmi.notna() and died.notna()"),
        (("--formula", "bmi ~ sex", "--family", "gaussian", "--where", "age > 50"), "bmi.notna() and age > 50"),
        (("--formula", "arm ~ sex", "--positive", "A", "--negative", "B"), "arm != 'C'"),
        (("--label", "died", "--drop", "seen", "--strategy", "landmark-svm"), "died.notna()"),
    ],
)
def test_a_fits_settings_describe_exactly_its_rows(tmp_path, flags, chosen):
    frame = cohort_without_ids()
    frame.loc[::11, "bmi"] = frame.loc[::13, "died"] = frame.loc[::17, "falls"] = np.nan
    frame["ward"] = np.where(frame.index % 7 == 0, None, np.where(frame.index % 2, "east", "west"))
    assert command("fit", *write_sites(tmp_path, sites_of(frame)), *flags, "--out", tmp_path).status == 0

    def described(*further):
        shown = command("describe", "--study", tmp_path / "study.toml", *further)
        assert shown.status == 0
        return pd.read_csv(tmp_path / "table1.csv").overall[0]

    assert described() == described("--by", "ward", "--formula", "~ falls") == len(frame.query(chosen))
    assert described("--no-complete-cases") > len(frame.query(chosen))


def fit_and_describe(folder, frame, *flags):
    """The fit is made at once. The function that is returned describes its rows."""
    frame.to_csv(folder / "all.csv", index=False)
    assert command("fit", folder / "all.csv", "--site-column", "site", *flags, "--out", folder / "fit").status == 0
    return lambda *more: command("describe", "--study", folder / "fit" / "study.toml", "--out", folder, *more)


def test_a_fits_settings_describe_no_rows_that_came_later(tmp_path):
    frame = cohort_without_ids()
    described = fit_and_describe(tmp_path, frame, "--formula", "died ~ age")
    pd.concat([frame, frame[:40].assign(age=50)]).to_csv(tmp_path / "all.csv", index=False)
    assert "the data has changed" in described().err
    (tmp_path / "study.toml").write_text((tmp_path / "fit" / "study.toml").read_text())
    assert "540 analysed" in command("describe", "--study", tmp_path / "study.toml").out


def test_a_code_for_missing_adds_to_the_fits_which_brings_no_warning(tmp_path):
    frame = cohort_without_ids()
    frame.loc[::20, "age"], frame.loc[::9, "crp"] = -9, 0
    described = fit_and_describe(tmp_path, frame, "--formula", "died ~ age", "--missing", "age=-9")
    assert "matched no cell" not in described("--missing", "crp=0", "--formula", "~ crp + age").out
    table, kept = pd.read_csv(tmp_path / "table1.csv", index_col=[0, 1]).overall, frame[frame.age != -9]
    assert table["age", "mean"] == pytest.approx(kept.age.mean())
    assert table["crp", "missing"] == (kept.crp == 0).sum()
    assert "matched no cell" in described("--missing", "age=-8").out


def test_a_weighted_fits_rows_are_described_unweighted_and_with_columns_that_it_dropped(tmp_path):
    frame = cohort_without_ids()[["site", "died", "age", "bmi"]].assign(weight=lambda rows: 1.0 + rows.index % 3)
    frame.loc[::25, "weight"] = np.nan
    flags = ("--label", "died", "--drop", "bmi", "--weights", "weight", "--strategy", "newton", "--complete-cases")
    assert "unweighted" in fit_and_describe(tmp_path, frame, *flags)("--formula", "~ bmi").out
    table = pd.read_csv(tmp_path / "table1.csv", index_col=[0, 1]).overall
    assert table["bmi", "mean"] == pytest.approx(frame.bmi[frame.weight.notna()].mean())


def test_a_fits_condition_may_leave_out_a_whole_site(tmp_path):
    frame = cohort_without_ids()
    frame.loc[frame.site == frame.site[0], "age"] = 20
    described = fit_and_describe(tmp_path, frame, "--formula", "died ~ bmi", "--where", "age > 20")
    assert f"{(frame.age > 20).sum()} analysed" in described().out


def test_a_models_settings_need_not_say_that_the_outcome_is_a_measurement(tmp_path):
    frame = cohort_without_ids()
    frame.loc[::11, "bmi"] = np.nan
    (tmp_path / "study.toml").write_text('format-version = 1\nformula = "bmi ~ age"\n')
    files = write_sites(tmp_path, sites_of(frame))
    shown = command("describe", *files, "--study", tmp_path / "study.toml", "--out", tmp_path / "table")
    assert f"{frame.bmi.count()} analysed" in shown.out


def test_a_models_rows_look_the_same_if_they_are_one_patients_or_nobodys(tmp_path):
    frame = cohort_without_ids()
    frame.loc[0, "age"] = 97
    files = write_sites(tmp_path, sites_of(frame))
    policy = KIT_POLICY
    refusals = []
    for age in (97, 197):
        (tmp_path / "study.toml").write_text(f'format-version = 1\nformula = "died ~ bmi"\nwhere = "age == {age}"\n')
        refusals.append(command("describe", *files, "--study", tmp_path / "study.toml", "--policy", policy))
    assert refusals[0].status == 1 and refusals[0] == refusals[1]


def test_the_command_writes_a_spreadsheet_and_a_page_and_replaces_no_fits_report(tmp_path):
    frame = cohort_without_ids().assign(arm=lambda rows: rows.arm.replace({"A": "1-2", "B": "<b>"}), patient=range(500))
    files = write_sites(tmp_path, sites_of(frame.rename(columns={"age": "@age"})))
    flags = ("--drop", "seen,patient", "--by", "arm", "--label", "event", "--time", "days", "--out", tmp_path)
    shown = command("describe", *files, *flags)
    assert shown.status == 0 and "Rows: 500 read" in shown.out and "at risk" in shown.out
    table = pd.read_csv(tmp_path / "table1.csv", index_col=[0, 1])
    assert list(table) == ["overall", "arm=1-2", "arm=<b>", "arm=C", "smd"]
    assert table.overall["'@age", "mean"] == pytest.approx(frame.age.mean())
    page = (tmp_path / "report.html").read_text()
    assert "arm=&lt;b&gt;" in page and "Kaplan-Meier estimates at the times 0 to" in page
    for run in (("fit", *files, "--formula", "died ~ sex", "--out", tmp_path), ("describe", *files, *flags)):
        assert command(*run).status == 0
        reports = [json.loads((tmp_path / name).read_text()) for name in ("report.json", "table1.json")]
        assert [one["strategy"] for one in reports] == ["newton", "describe"]
    assert command("describe", "--study", tmp_path / "study.toml", "--out", tmp_path / "own").status == 0
    characteristics = pd.read_csv(tmp_path / "own" / "table1.csv").characteristic
    assert set(characteristics) == {
        "all",
        "died",
        "died=1",
        "sex",
        "sex=F",
        "sex=M",
    }


@pytest.mark.parametrize("how", [{}, {"masked": True}, {"policy": ON_TOTALS}])
def test_a_column_of_zeros_and_ones_is_a_count_and_a_percentage(how):
    frame = cohort_without_ids((260, 90, 150, 3)).assign(share=lambda rows: rows.copies / 3, never=0)
    frame.loc[::9, "died"] = np.nan
    found = describe(sites_of(frame), by="sex", formula="~ died + share + never + event", numeric=["event"], **how)
    groups = [frame.died, *(rows.died for _, rows in frame.groupby("sex"))]
    expected = [[died.sum() for died in groups], [100 * died.mean() for died in groups]]
    np.testing.assert_allclose(found.table.loc["died=1"].drop(columns="smd"), expected)
    women, men = (died.mean() for died in groups[1:])
    smd = abs(women - men) / np.sqrt((women * (1 - women) + men * (1 - men)) / 2)
    assert found.table.smd["died=1", "count"] == pytest.approx(smd)
    assert found.table.overall["died"].to_dict() == {"missing": frame.died.isna().sum()}
    assert found.table.overall["never=1", "count"] == 0
    assert found.table.overall["share", "mean"] == pytest.approx(frame.share.mean())
    assert found.table.overall["event", "mean"] == pytest.approx(frame.event.mean())
    (line,) = (line for line in str(found).splitlines() if line.startswith("died = 1, n (%)"))
    assert f" {frame.died.sum():.0f} ({frame.died.mean():.1%})" in line


def test_levels_and_groups_are_in_the_files_own_order():
    frame = cohort_without_ids().assign(
        arm=lambda rows: pd.Categorical(rows.arm, ["C", "A", "B"], ordered=True),
        sex=lambda rows: pd.Categorical(rows.sex, ["M", "F"], ordered=True),
    )
    table = describe(sites_of(frame), by="sex", formula="~ arm", masked=True).table
    assert list(table) == ["overall", "sex=M", "sex=F", "smd"]
    counts = table.overall.xs("count", level="statistic")
    assert list(counts.items()) == [(f"arm={arm}", (frame.arm == arm).sum()) for arm in "CAB"]


def test_a_long_table_is_cut_to_a_screen_and_saved_whole():
    frame = cohort_without_ids()[["site", "sex"]].join(
        pd.DataFrame(np.random.default_rng(0).normal(size=(500, 40))).add_prefix("x")
    )
    found = describe(sites_of(frame), by="sex")
    unshown_columns = 40 - str(found).count("mean (SD)")  # each has lines for its mean, median and quartiles
    assert len(str(found).splitlines()) < 45
    assert f"The other {3 * unshown_columns} lines are in table1.csv" in str(found)
    assert found.table.overall["x39", "mean"] == pytest.approx(frame.x39.mean())
