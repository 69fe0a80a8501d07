"""No weight, score or outcome of a few patients follows from a study under propensity weights."""

import numpy as np
import pytest
from kit.confounded import SCORE, confounded, weighted_fit
from kit.marked_patient import OTHER_SECRET, SECRET, Study, marked_table, run_series
from kit.reader import sums_that_follow, texts_that_follow

from dsml_flower import RunError
from dsml_flower.clients import Policy
from dsml_flower.disclosure.propensity_weights import ROUNDED_OVERLAP
from dsml_flower.engines.local import simulate
from dsml_flower.site import handlers
from dsml_flower.site.witness import Witness

OWN_RULES = {"policy": Policy(), "masked": None}
RULES = pytest.mark.parametrize("rules", [{}, OWN_RULES], ids=["on totals", "own rules"])
PREFIXES = ("propensity", "stacking")


def large_sites():
    return confounded(sizes=(200, 150, 150))


@pytest.fixture
def asked(monkeypatch):
    """The names of the requests that any site has admitted."""
    names = []
    monkeypatch.setattr(Witness, "admitted", lambda witness, site, request: names.append(request.wire_name))
    return names


@pytest.mark.parametrize("n_patients", range(5, 10))
def test_no_bin_of_the_histogram_is_that_of_an_extreme_score(n_patients):
    counts = np.array([1, 0, n_patients - 2, 0, 1])

    assert ROUNDED_OVERLAP.rounded(counts, 5).tolist() == [0, 0, 5, 0, 0]


@pytest.mark.slow
@RULES
def test_a_patient_with_a_huge_weight_stops_the_study_before_any_weighted_fit(rules, asked):
    table = large_sites()
    table["treated"] = (table["age"] + np.random.default_rng(0).logistic(0, 7, len(table)) > 60).astype(int)
    table.loc[0, ["age", "treated"]] = 15, 1

    with pytest.raises(RunError, match=r"(?s)max-leverage.*propensity weight.*ato"):
        weighted_fit(table, "sbp ~ treated", family="gaussian", **rules)

    assert "stacking.StackGradients" not in asked
    assert "newton.FitLocally" not in asked[asked.index("propensity.SpreadScores") :]
    assert weighted_fit(table, "sbp ~ treated", family="gaussian", estimand="ato", **rules).report["propensity"]


@pytest.mark.slow
@RULES
def test_a_score_of_few_values_needs_enough_of_each_group_at_each(rules):
    table = large_sites()
    assert weighted_fit(table, "sbp ~ treated", family="gaussian", propensity="treated ~ stage", **rules).report

    table.loc[table.index[table["stage"] == "I"][3:], "treated"] = 0
    table.loc[table.index[table["stage"] == "I"][:3], "treated"] = 1
    with pytest.raises(RunError, match="takes so few values"):
        weighted_fit(table, "sbp ~ treated", family="gaussian", propensity="treated ~ stage", estimand="ato", **rules)


@pytest.mark.slow
@RULES
def test_the_score_is_held_to_the_rules_of_any_model(rules):
    table = large_sites().assign(twin=lambda rows: rows["age"], rare=lambda rows: (rows.index < 3).astype(int))
    table.loc[0, "twin"] += 5

    with pytest.raises(RunError, match=r"(?s)max-leverage.*'twin'"):
        weighted_fit(table, "died ~ treated", propensity="treated ~ age + twin", **rules)
    with pytest.raises(RunError, match=r"(?s)min-group-rows.*'rare'"):
        weighted_fit(table, "died ~ treated", propensity="treated ~ age + rare", **rules)


@pytest.mark.slow
@RULES
def test_a_group_with_a_few_events_would_show_their_weights(rules):
    table = large_sites()
    treated = table.index[table["treated"] == 1]
    table.loc[treated, "died"] = (treated == treated[0]).astype(int)

    with pytest.raises(RunError, match="a weighted risk would show their weights"):
        weighted_fit(table, "died ~ treated", **rules)


@pytest.mark.slow
def test_a_level_with_a_few_treated_patients_has_no_balance_and_another_covers_for_it():
    table = large_sites()
    rare = [*table.index[table["treated"] == 1][:3], *table.index[table["treated"] == 0][:7]]
    table.loc[rare, "stage"] = "IV"

    reported = weighted_fit(table, "died ~ treated").report["propensity"]

    withheld = [line["term"] for line in reported["balance"] if line["before"] is None and line["after"] is None]
    assert len(withheld) == 2
    assert "stage=IV" in withheld
    assert not np.any(np.array(reported["overlap"]["treated"]) % 5)


@pytest.mark.slow
def test_the_groups_means_are_remembered(tmp_path):
    table = large_sites()
    table["given"] = table["treated"].mask(table.index == 0, 1 - table["treated"])
    weighted_fit(table, "died ~ treated + age", audit=tmp_path)

    with pytest.raises(RunError, match="earlier stud"):
        weighted_fit(table, "died ~ given + age", propensity=SCORE.replace("treated", "given"), audit=tmp_path)


@pytest.mark.slow
def test_every_message_is_announced_and_gives_no_figure_of_the_marked_patient(tmp_path, monkeypatch):
    score = {"propensity": "hiv ~ spline(age, 2) + sex + site", "effect": "hiv"}
    series = [
        Study("gaussian", "cd4 ~ hiv", score | {"unadjusted": True}),
        Study("cox", "died ~ hiv + cd4", score | {"estimand": "ato", "time": "days", "times": [400]}),
        Study("cox", "died ~ hiv + cd4", score | {"time": "days", "times": [400], "baseline": "shared"}),
    ]
    announced, asked, unannounced = [], set(), set()
    run_on_grid = simulate.run_on_grid

    def announce(grid, analysis, *rest, **settings):
        announced[:] = analysis.replies(True)
        return run_on_grid(grid, analysis, *rest, **settings)

    def note(witness, site, request):
        asked.add(request.wire_name)
        is_for_the_result = request.reads_table and not request.wire_name.startswith("cohorts")
        if is_for_the_result and not any(issubclass(reply, request.answer) for reply in announced):
            unannounced.add(request.wire_name)

    monkeypatch.setattr(simulate, "run_on_grid", announce)
    monkeypatch.setattr(Witness, "admitted", note)
    first, twin = (
        run_series(marked_table("oldest", 1, secret, tiny_site=False), series, tmp_path / name)
        for name, secret in {"first": SECRET, "twin": OTHER_SECRET}.items()
    )

    assert [answer.printed for answer in first if answer.folder is None] == []
    assert unannounced == set()
    assert {name for name in handlers._HANDLERS if name.startswith(PREFIXES)} <= asked
    assert not sums_that_follow(first, twin, SECRET, OTHER_SECRET)
    assert not texts_that_follow(first, twin, SECRET, OTHER_SECRET)
