"""Table 1 with differential privacy. Rehearsed sites have seeded noise; real ones get margins of many SDs."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from kit.private_tables import table_and_schema
from kit.running import command
from scipy import stats

import dsml_flower.analyses.describe.private.site  # noqa: F401 (It registers the handlers.)
from dsml_flower import describe
from dsml_flower.analyses.describe.private.categories import proportion
from dsml_flower.analyses.describe.private.describing import describe_privately
from dsml_flower.site.private.rehearsed import RehearsedSites
from dsml_flower.support.errors import InputError

LEVELS = {"arm": ["a", "b", "nobody"], "sex": ["F", "M"]}
BOUNDS = {"age": (0, 120), "crp": (0, 500)}


def patients(n_rows, seed=0):
    random = np.random.default_rng(seed)
    arm = random.choice(["a", "b"], n_rows, p=[0.7, 0.3])
    return pd.DataFrame(
        {
            "arm": arm,
            "age": random.normal(60, 12, n_rows) + 4 * (arm == "b"),
            "crp": np.where(random.random(n_rows) < 0.2, np.nan, random.lognormal(1, 1, n_rows)),
            "sex": random.choice(["F", "M", "X", None], n_rows, p=[0.45, 0.4, 0.05, 0.1]),
        }
    )


def rehearsed(frame, epsilon=1.0, seed=0, **settings):
    table, schema = table_and_schema(frame, strategy="describe", epsilon=epsilon, **settings)
    sites = RehearsedSites(table, schema, epsilon, 1e-6, 4, np.random.default_rng(seed))
    (section,) = describe_privately(sites).sections
    assert sites.share_spent == pytest.approx(1)
    return section


def figures(section):
    return {(line.column, line.level, line.statistic): line.values for line in section.table1}


def test_with_next_to_no_noise_it_is_the_pooled_table():
    frame = patients(3000)
    frame["crp"] **= 0.5
    section = rehearsed(frame, 1000, by="arm", bounds=BOUNDS | {"crp": (0, 30)}, levels=LEVELS | {"arm": ["a", "b"]})
    found = figures(section)
    assert section.groups == ["overall", "arm=a", "arm=b"]
    for place, rows in enumerate([frame, frame[frame.arm == "a"], frame[frame.arm == "b"]]):
        assert found["", None, "patients"][place] == len(rows)
        for column in BOUNDS:
            values = rows[column].dropna()
            interval = stats.t.interval(0.95, len(values) - 1, values.mean(), values.sem())
            expected = {"mean": values.mean(), "sd": values.std(), "ci_low": interval[0], "ci_high": interval[1]}
            expected |= dict(zip(["q1", "median", "q3"], values.quantile([0.25, 0.5, 0.75]), strict=True))
            for name, value in expected.items():
                assert found[column, None, name][place] == pytest.approx(value, abs=0.06 * values.std())
            assert found[column, None, "missing"][place] == pytest.approx(len(rows) - len(values), abs=1)
        assert found["sex", "(other)", "count"][place] == pytest.approx((rows.sex == "X").sum(), abs=1)
        assert found["sex", "F", "percent"][place] == pytest.approx(100 * (rows.sex.dropna() == "F").mean(), abs=0.1)
    by_arm = frame.groupby("arm").age
    smd = next(line.smd for line in section.table1 if line.column == "age")
    assert smd == pytest.approx(by_arm.mean().diff().iloc[1] / by_arm.var().mean() ** 0.5, abs=0.01)


@pytest.mark.parametrize("count", [0, 1, 30, 200])
def test_without_noise_a_proportion_has_wilsons_interval(count):
    estimate = proportion(count, 200, np.zeros((2, 2)))
    wilson = stats.binomtest(count, 200).proportion_ci(method="wilson")
    assert (estimate.low, estimate.high) == pytest.approx(wilson, abs=1e-9)


def test_a_patient_counts_once_however_many_rows_they_have():
    frame = pd.DataFrame({"id": [*range(100), *[100] * 900], "x": [0.0] * 100 + [1.0] * 900})
    found = figures(rehearsed(frame, 1000, group="id", bounds={"x": (0, 1)}))
    assert found["", None, "patients"] == [101]
    assert found["x", None, "mean"][0] == pytest.approx(1 / 101, abs=0.002)


def test_an_empty_group_has_no_figures_and_the_whole_range():
    found = figures(rehearsed(patients(2000), by="arm", bounds=BOUNDS, levels=LEVELS))
    assert [found["age", None, name][3] for name in ("mean", "sd", "median")] == [None] * 3
    assert (found["age", None, "ci_low"][3], found["age", None, "ci_high"][3]) == (0, 120)
    assert (found["sex", "F", "ci_low"][3], found["sex", "F", "ci_high"][3]) == (0, 100)
    assert sum(found["sex", level, "percent"][1] for level in ("F", "M", "(other)")) == pytest.approx(100)


def test_loose_bounds_cost_little():
    frame = patients(5000)[["age"]]
    tight, loose = (figures(rehearsed(frame, bounds={"age": (0, high)})) for high in (120, 100_000))
    widths = [found["age", None, "ci_high"][0] - found["age", None, "ci_low"][0] for found in (tight, loose)]
    assert widths[1] < 1.5 * widths[0]


@pytest.mark.parametrize(("usual", "share_far"), [(0.0, 0.002), (1.0, 0.02)])
def test_far_values_are_not_clipped_off(usual, share_far):
    random = np.random.default_rng(1)
    cost = np.where(random.random(5000) < share_far, 9000, usual * random.normal(10, 2, 5000))
    assert rehearsed(pd.DataFrame({"cost": cost}), bounds={"cost": (0, 10_000)}).windows["cost"][1] == 10_000


ODD_NUMBERS = {
    "constant": (np.full(400, 5.0), (0, 10)),
    "at the upper bound": (np.full(400, 10.0), (0, 10)),
    "below 0": (np.linspace(-9, -8, 400), (-1e30, -1)),
    "about 0": (np.linspace(-1, 1, 400), (-1e30, 1e30)),
    "far from 0": (1e9 + np.linspace(0, 2, 400), (1e9, 1e9 + 2)),
    "all missing": (np.full(400, np.nan), (0, 1)),
    "one row": (np.array([0.5]), (0, 1)),
    "no row": (np.zeros(0), (0, 1)),
}


@pytest.mark.parametrize("epsilon", [0.001, 1, 1000])
@pytest.mark.parametrize("name", ODD_NUMBERS)
def test_every_figure_is_within_its_possible_range(name, epsilon):
    values, (low, high) = ODD_NUMBERS[name]
    frame = pd.DataFrame({"x": values, "sex": "F"})
    found = figures(rehearsed(frame, epsilon, bounds={"x": (low, high)}, levels={"sex": ["F", "M"]}))
    for key, (least, most) in {("x", None, "mean"): (low, high), ("sex", "F", "percent"): (0, 100)}.items():
        ends = [found[(*key[:2], end)][0] for end in ("ci_low", "ci_high")]
        ordered = [least, ends[0], *(value for value in found[key] if value is not None), ends[1], most]
        assert ordered == sorted(ordered)
    assert all(value is None or math.isfinite(value) for line in found.values() for value in line)


@pytest.mark.slow
def test_the_intervals_cover():
    truths = {("age", None): 61.2, ("crp", None): math.exp(1.5), ("sex", "F"): 50, ("sex", "never"): 0}
    settings = {"by": "arm", "bounds": BOUNDS, "levels": {"arm": ["a", "b"], "sex": ["F", "M", "never"]}}
    covered = []
    for seed in range(120):
        found = figures(rehearsed(patients(3000, seed), seed=seed, **settings))
        covered.append(
            [found[(*key, "ci_low")][0] <= true <= found[(*key, "ci_high")][0] for key, true in truths.items()]
        )
    assert np.mean(covered, axis=0).min() >= 0.9


@pytest.mark.slow
def test_the_command_gives_todays_files(tmp_path):
    frame = patients(3000)
    files = []
    for name, rows in {"large": frame[:2995], "tiny": frame[2995:], "empty": frame[:0]}.items():
        files.append(tmp_path / f"{name}.csv")
        rows.to_csv(files[-1], index=False)
    stated = ["--bounds", "age=0:120,crp=0:500", "--levels", "arm=a,b", "--levels", "sex=F,M,X"]
    run = command("describe", *files, "--by", "arm", "--epsilon", 2, *stated, "--out", tmp_path / "out")
    assert run.status == 0, run.err
    assert "95% CI" in run.out
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert (report["by"], report["groups"][:3], report["trips"]) == ("arm", ["overall", "arm=a", "arm=b"], 4)
    table = pd.read_csv(tmp_path / "out/table1.csv", index_col=[0, 1])["overall"]
    assert table["all", "patients"] == pytest.approx(3000, abs=8 * table["all", "noise_sd"])
    assert table["age", "mean"] == pytest.approx(frame.age.mean(), abs=5)
    assert "95% CI" in (tmp_path / "out/report.html").read_text()


def test_what_has_no_private_form_is_refused():
    with pytest.raises(InputError, match=r"time.*weights"):
        describe(patients(10), epsilon=1, time="crp", label="sex", weights="age")
