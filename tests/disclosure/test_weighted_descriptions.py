"""A weighted table or curve gives no patient's weight, alone or beside the unweighted one."""

from itertools import combinations

import numpy as np
import pytest
from kit.marked_patient import OTHER_SECRET, SECRET, Study, marked_table, run_series
from kit.policies import ON_TOTALS
from kit.reader import texts_that_follow
from kit.weighted_rows import weighted_rows

from dsml_flower import RunError, describe
from dsml_flower.clients import Policy
from dsml_flower.disclosure.curve_steps import Times
from dsml_flower.disclosure.weighted_cells import NO_WEIGHT_OF_A_FEW, Crossed
from dsml_flower.disclosure.weighted_steps import WEIGHTED_STEPS

ROWS = weighted_rows((300, 200, 200))
POLICIES = pytest.mark.parametrize("policy", [ON_TOTALS, Policy()], ids=["for the total", "own rules"])
slow = pytest.mark.slow


def described(rows, policy=ON_TOTALS, **settings):
    return describe(rows, **{"site_column": "site", "by": "treated", "weights": "ipw", "policy": policy} | settings)


def pools_of(shared, hidden=()):
    """Return the pooled lines of two columns with this two-way table."""
    shared = np.array(shared)
    patients = np.block([[np.diag(shared.sum(axis=1)), shared], [shared.T, np.diag(shared.sum(axis=0))]])
    crossed = Crossed(patients[None], [slice(0, len(shared)), slice(len(shared), None)], has_repeats=False)
    masks = [np.isin(np.arange(len(shared)), hidden), np.zeros(shared.shape[1], bool)]
    return [np.flatnonzero(pool).tolist() for pool in NO_WEIGHT_OF_A_FEW.pools(crossed, masks, ON_TOTALS)]


@pytest.mark.parametrize(
    ("shared", "hidden", "pools"),
    [
        ([[40, 1], [0, 30]], (), [[], [0, 1]]),  # One patient tells the two columns apart.
        ([[40, 0], [0, 30]], (), [[], []]),
        ([[40, 3], [2, 30]], (), [[], []]),
        ([[40, 0], [20, 1], [0, 30], [0, 9]], (), [[], [0, 1]]),  # The second merges the first's levels, but for one.
        ([[40, 20], [30, 30], [1, 0], [1, 1]], (2, 3), [[0, 2, 3], []]),  # The hidden lines together are a few.
    ],
)
def test_lines_are_pooled_until_no_sum_or_difference_is_of_a_few(shared, hidden, pools):
    assert pools_of(shared, hidden) == pools


def test_a_heavy_patient_is_spread_over_a_longer_stretch_or_takes_the_curve_away():
    counts = Times(np.full(8, 5.0), np.zeros(8), np.zeros(8), np.array([40.0]))
    stretches = WEIGHTED_STEPS.stretches(counts, 5)

    def events_with(heavy):
        sums = np.array([[5.0, 5, 5]] * 8 + [[0, 0, 0]] * 2 + [[40, 40, 40]])
        sums[[3, -1]] += 0, heavy - 1, heavy**2 - 1
        weighted = WEIGHTED_STEPS.weighted(counts, counts, stretches, sums, 5, ON_TOTALS)
        return weighted and weighted[0].events

    assert events_with(30).max() < 15 and events_with(30).sum() == pytest.approx(69, rel=0.01)
    assert events_with(200) is None


@slow
@POLICIES
def test_no_two_weighted_figures_differ_by_one_patients_weight(policy):
    rows = ROWS.assign(twin=ROWS.sex, ward=ROWS.arm)
    rows.loc[0, ["twin", "ward", "age"]] = {"F": "M", "M": "F"}[rows.sex[0]], None, np.nan
    result = described(rows, policy, formula="~ sex + twin + ward + age")
    lines = [line for line in result.report["table1"] if line["statistic"] in ("weight", "count")]
    group = 1 + rows.treated[0]
    sums = [line["values"][group] for line in lines if line["values"][group] is not None]
    signed = [0, *sums, *(-weight for weight in sums)]
    assert len(sums) >= 3 and "'twin'" in " ".join(result.report["notes"])
    assert min(abs(sum(terms) - rows.ipw[0]) for terms in combinations([0, 0, *signed], 4)) > 1e-6
    mean = result.table.loc["age", "mean"].iloc[group]
    present = rows[(rows.treated == rows.treated[0]) & rows.age.notna()]
    assert mean == round(mean, 2) == pytest.approx(np.average(present.age, weights=present.ipw), abs=0.06)


@slow
@POLICIES
def test_a_weight_that_dominates_a_cell_withholds_its_column(policy):
    is_small = ROWS.index % 100 < 6
    rows = ROWS.assign(ward=np.where(is_small, "small", "large"), ipw=np.where(is_small, 0.001, ROWS.ipw))
    rows.loc[is_small, "treated"] = 1
    rows.loc[0, "ipw"] = 3
    table = described(rows, policy, formula="~ ward + sex").table
    assert table.loc["ward=small", "treated=1"].isna().all() and table.loc["ward=large"].isna().all(axis=None)
    assert table.loc["sex=F", "percent"][:3].notna().all()


@POLICIES
@pytest.mark.parametrize("odd", [[2], pytest.param([2, 2, 1.5], marks=slow)])
def test_weights_that_would_pick_a_few_out_of_the_unweighted_table_are_refused(policy, odd):
    rows = ROWS[::4].assign(ipw=1.0).reset_index(drop=True)
    rows.loc[: len(odd) - 1, "ipw"] = odd
    with pytest.raises(RunError, match="stand apart"):
        described(rows, policy, formula="~ age")


@slow
def test_a_group_with_a_huge_weight_is_hidden_with_another_and_has_no_curve():
    rows = ROWS.assign(ward=np.where(ROWS.index % 10 == 0, "small", ROWS.arm))
    rows.loc[rows.ward == "small", "ipw"] = [12.0] + [1.1, 1.2, 1.3] * 23
    report = described(rows, formula="event ~ age", time="days", by="ward").report
    hidden = np.compress(report["table1"][1]["withheld"], report["groups"]).tolist()
    assert len(hidden) == 2 and "ward=small" in hidden
    assert sorted([*hidden, *(curve["group"] for curve in report["survival"])]) == sorted(report["groups"][1:])


@slow
def test_a_mean_is_withheld_if_gaps_leave_one_odd_weight_among_its_values():
    rows = ROWS.assign(ipw=np.where(ROWS.bmi.isna(), 2.5, 1.0))
    rows.loc[rows.bmi.first_valid_index(), "ipw"] = 2.5
    table = described(rows, formula="~ age + bmi").table
    assert table.loc["bmi", "mean"].isna().all() and table.loc["age", "mean"].notna().all()


@slow
def test_both_descriptions_pass_one_memory_and_their_curves_move_together(tmp_path):
    settings = {"formula": "event ~ age + sex", "time": "days", "audit": tmp_path}
    plain = described(ROWS, weights=None, **settings).report["survival"]
    for weights in ({}, {"weights": None, "propensity": "treated ~ age + sex"}):
        for curve, unweighted in zip(described(ROWS, **settings | weights).report["survival"], plain, strict=True):
            n_times = len(curve["times"])
            assert all(curve[name] == unweighted[name][:n_times] for name in ("times", "at_risk", "events"))
            assert np.array_equal(np.diff(curve["survival"]) < 0, np.diff(curve["events"]) > 0)

    trimmed = ROWS.assign(trimmed=ROWS.ipw.clip(upper=ROWS.ipw.nlargest(2).iloc[-1]))
    described(trimmed, **settings | {"audit": tmp_path / "other"})
    with pytest.raises(RunError, match="earlier"):
        described(trimmed, weights="trimmed", **settings | {"audit": tmp_path / "other"})


@slow
@pytest.mark.parametrize("mark", ["only gap", "visits"])
def test_no_text_follows_the_marked_patients_weight(mark, tmp_path):
    settings = {"by": "sex", "weights": "weight"} | ({} if mark == "visits" else {"time": "days", "label": "died"})
    series = [Study("describe", "~ bmi + hiv + art + ward", settings)]
    twins = []
    for secret in (SECRET, OTHER_SECRET):
        table = marked_table(mark, 0, tiny_site=False)
        table["weight"] = np.where(table.marked, secret, 400 * table.weight)
        twins.append(run_series(table, series, tmp_path / str(secret), remembering=False))
    assert twins[0][0].folder is not None
    assert not texts_that_follow(*twins, SECRET, OTHER_SECRET)
