"""Figures of a group are withheld if it is an earlier study's but for one patient, and no tail shows the last one."""

import numpy as np
import pytest
from kit.marked_patient import LONGEST_DAYS, Study, marked_table, run_series
from kit.policies import ON_TOTALS

from dsml_flower.clients import Policy
from dsml_flower.disclosure.checksums import RowSecrets, checksums_of
from dsml_flower.disclosure.one_apart import NOT_ONE_APART

POLICIES = pytest.mark.parametrize("policy", [ON_TOTALS, Policy()], ids=["rules for the total", "own rules"])
TIMED = {"time": "days"}
# The marked patient is the one woman who is left out, with many men.
WITHOUT_HER = {"where": "age < 97 and (sex == 'f' or age > 45)"}


def with_an_old_woman():
    table = marked_table("oldest", 1, tiny_site=False)
    table.loc[0, ["sex", "died"]] = "f", 1
    return table.loc[table.index.append([table.index[1:]] * 2)].assign(
        sbp=lambda rows: np.arange(len(rows)) % 97 + 80.5
    )


def events_by_sex(answer):
    return [count["events"] for count in answer.report["level_counts"] if count["column"] == "sex"]


def group_of(members):
    digests = np.random.default_rng(0).integers(1, 2**60, (2, 100), np.uint64)
    is_member = np.isin(np.arange(100), members)[None]
    return NOT_ONE_APART.known_by(checksums_of(lambda block: is_member[:, block], RowSecrets(*digests), 9)[0])


@pytest.mark.parametrize(
    ("members", "is_withheld"),
    [(range(30), False), (range(29), True), (range(28), False), (range(1, 50), True), (range(51, 70), True)],
)
def test_a_group_is_set_against_those_shown_and_their_sums_and_differences(members, is_withheld):
    shown = [group_of(range(30)), group_of(range(30, 50)), group_of(range(30, 70))]
    assert NOT_ONE_APART.withholds([group_of(members)], shown) == is_withheld


@pytest.mark.slow
@POLICIES
def test_the_events_and_risks_of_a_level_are_withheld_and_the_model_is_not(tmp_path, policy):
    everyone = Study("binomial", "died ~ sbp + sex", {"effect": "sex"})
    fewer = Study("binomial", everyone.formula, everyone.settings | WITHOUT_HER)
    first, second, first_again, second_again = run_series(with_an_old_woman(), [everyone, fewer] * 2, tmp_path, policy)
    assert None not in events_by_sex(first)
    assert first_again.report["level_counts"] == first.report["level_counts"]
    assert first_again.report["effects"] == first.report["effects"]
    for answer in (second, second_again):
        assert events_by_sex(answer) == [None, None]
        assert all(effect["withheld"] for effect in answer.report["effects"])
        assert all(line["estimate"] is not None for line in answer.report["coefficients"])
        assert "but for one" in " ".join(answer.report["notes"])


@pytest.mark.slow
def test_a_level_is_set_against_a_descriptions_group(tmp_path):
    series = [Study("describe", "~ died", {"by": "sex"}), Study("binomial", "died ~ sbp + sex", WITHOUT_HER)]
    _, model = run_series(with_an_old_woman(), series, tmp_path)
    assert events_by_sex(model) == [None, None]


@pytest.mark.slow
@POLICIES
@pytest.mark.parametrize(
    ("formula", "condition"),
    [("died ~ sbp + strata(sex)", WITHOUT_HER), ("died ~ sbp", {"where": "age < 97 and (died == 1 or age > 45)"})],
    ids=["a stratum", "the events"],
)
def test_a_second_baseline_hazard_does_not_show_when_she_died(tmp_path, policy, formula, condition):
    series = [Study("cox", formula, TIMED), Study("cox", formula, TIMED | condition)]
    first, second = (answer.report for answer in run_series(with_an_old_woman(), series, tmp_path, policy))
    assert first["baseline_hazard"]["steps"]
    assert first["effects_over_time"] or not policy.on_totals  # No site alone has the events for a plot.
    assert not second.get("baseline_hazard")
    assert not second["effects_over_time"]
    assert "but for one" in " ".join(second["notes"])


@pytest.mark.slow
@POLICIES
def test_the_end_of_a_baseline_hazard_or_a_plot_does_not_follow_the_longest_time(tmp_path, policy):
    risks = []
    for days in (1_500, LONGEST_DAYS):
        table = marked_table("survivor", 2, tiny_site=False)
        table.loc[0, "days"] = days
        (answer,) = run_series(table, [Study("cox", "died ~ sbp", TIMED)], tmp_path / str(days), policy)
        assert answer.report["baseline_hazard"]["until"] == 900
        assert answer.report["effects_over_time"][0]["periods"][-1]["end"] <= 900
        risks.append(answer.model.predict(table[:1], times=[900])["risk_900"].item())
    assert risks[0] == pytest.approx(risks[1], abs=0.002)
