"""The grid of a baseline hazard, and what its sums and the saved model can show."""

from dataclasses import replace

import numpy as np
import pytest
from kit.followed import fit, followed
from kit.marked_patient import LONGEST_DAYS, OTHER_SECRET, SECRET, Study, marked_table, run_series
from kit.masking import recorded
from kit.reader import sums_that_follow, texts_that_follow
from kit.regression import sites_of

from dsml_flower import RunError
from dsml_flower.clients import Policy
from dsml_flower.disclosure.event_steps import ENOUGH_EVENTS
from dsml_flower.methods.regression.hazards import timeline
from dsml_flower.methods.regression.hazards.messages import RiskSums, SumRisks, TimeTallies
from dsml_flower.protocol import wire
from dsml_flower.protocol.sites import Federation
from dsml_flower.strategies import Regression

FEW = {1, 2, 3, 4}


def saved(run, folder):
    run.model.save(folder / "model.npz")
    return dict(np.load(folder / "model.npz"))


def events_by_step(rows, starts, ends):
    times = rows.loc[rows["status"] == 1, "time"].to_numpy()[:, None]
    return ((times > starts) & (times <= ends)).sum(axis=0)


def totals_of(monkeypatch):
    """Record each request for a total, with that total."""
    heard = []
    total_and_own = Federation.total_and_own

    def listening(sites, request, weighted=False):
        total, own = total_and_own(sites, request, weighted)
        heard.append((request, total))
        return total, own

    monkeypatch.setattr(Federation, "total_and_own", listening)
    return heard


def test_no_cut_leaves_a_few_events_in_a_step_of_any_part():
    random = np.random.default_rng(0)
    for _ in range(100):
        parts = random.poisson(random.choice([0.3, 1, 8]), (2, 30)) + 5 * np.eye(1, 30, dtype=int)
        events = np.vstack([parts.sum(axis=0), parts])
        cuts = ENOUGH_EVENTS.cuts(events, random.permutation(np.arange(1, 30)), random.random(31) < 0.3, 5)
        assert not FEW & set(np.add.reduceat(events, cuts[:-1], axis=1).ravel())


def test_the_saved_steps_are_round_hold_enough_events_and_do_not_depend_on_the_model(tmp_path):
    rows = followed(400)
    model = saved(fit(rows), tmp_path)
    starts, ends = model["hazard_starts"], model["hazard_ends"]
    assert events_by_step(rows, starts, ends)[:-1].min() >= 5  # The last is cut short at the end of the follow-up.
    assert np.all(ends == np.round(ends)) and not np.isin(rows["time"], [starts, ends]).any()
    assert np.sum(rows["time"] > starts[-1]) >= 5
    assert all(float(f"{hazard:.3g}") == hazard for hazard in model["hazard"])
    other = saved(fit(rows, "g", times=[123.4]), tmp_path)
    np.testing.assert_array_equal(other["hazard_ends"], ends)


@pytest.mark.slow
def test_a_step_counts_patients_and_not_their_rows(tmp_path):
    rows = followed(600)
    rows["time"] = rows.groupby("family")["time"].transform("first") + rows.index % 6 / 100
    model = saved(fit(rows, group="family"), tmp_path)
    events = rows[rows["status"] == 1]
    for start, end in zip(model["hazard_starts"][:-1], model["hazard_ends"][:-1], strict=True):
        assert events.loc[events["time"].between(start, end), "family"].nunique() >= 5


def test_tied_sums_do_not_give_a_lone_censored_patient_by_difference(monkeypatch):
    rows = followed(400, yearly=True)
    censored_in_year_2 = rows.index[(rows["time"] == 2) & (rows["status"] == 0)]
    heard = totals_of(monkeypatch)
    fit(rows.drop(censored_in_year_2[1:]))
    (sums,) = [total for request, total in heard if isinstance(request, SumRisks)]
    left_between = sums.closing[:-1] - sums.opening[1:]
    assert left_between[1] == 0 and left_between[0] > 5


def test_a_site_with_its_own_rules_sends_no_few_and_times_nobody_who_is_censored(tmp_path):
    rows = followed(600)[["site", "x", "time", "status"]]
    rows = rows[(rows["site"] != "c") | (rows["time"] < 730)]
    late = rows[rows["site"] == "c"].nlargest(5, "time").index
    replies = []
    for times in ([1010, 1210, 1410, 1610, 1810], [1030, 1190, 1410, 1610, 1810]):
        rows.loc[late, ["time", "status"]] = np.column_stack([times, np.zeros(5)])
        settings = {"formula": "status ~ x", "label": "status", "time": "time", "policy": Policy()}
        _, trips = recorded(sites_of(rows), Regression(family="cox"), tmp_path / str(times[0]), **settings)
        at_c = [(wire.type_of(parts["c"][0]), parts["c"][1]) for parts in trips.values() if "c" in parts]
        tallies = [wire.decode(TimeTallies, reply) for name, reply in at_c if name == "hazards.TallyTimes"]
        assert tallies and not any(FEW & set(tally.row_counts.ravel()) for tally in tallies)
        replies += [wire.decode(RiskSums, reply) for name, reply in at_c if name == "hazards.SumRisks"]
    first, second = replies
    assert not FEW & set(first.n_events) and first.n_events[-1] == 0
    np.testing.assert_allclose(first.opening, second.opening, rtol=1e-9)


def test_a_site_with_its_own_rules_refuses_a_grid_that_ignores_them(monkeypatch):
    ask = timeline._Counted.ask

    def evenly_without_objections(*arguments, **keywords):
        counted = ask(*arguments, **keywords)
        patients = np.ones(counted.tallies.patients.shape)
        tallies = replace(counted.tallies, patients=patients, objections=0 * counted.tallies.objections)
        return counted._replace(tallies=tallies)

    monkeypatch.setattr(timeline._Counted, "ask", evenly_without_objections)
    with pytest.raises(RunError, match="a step of the grid of times holds the events of fewer patients"):
        fit(followed(300), policy=Policy(), masked=False)


@pytest.mark.slow
def test_a_series_of_survival_models_does_not_give_the_marked_patient_away(tmp_path):
    timed = {"time": "days", "times": [365]}
    series = [
        Study("cox", "died ~ cd4 + sex", timed),
        Study("cox", "died ~ cd4 + sex", timed | {"baseline": "shared", "unadjusted": True}),
        Study("cox", "died ~ cd4 + sex", timed | {"baseline": "shared", "where": "days < 1000"}),
        Study("describe", "~ cd4", {"time": "days", "label": "died"}),
    ]
    answers, other_answers = (
        run_series(marked_table("survivor", 0, secret), series, tmp_path / name)
        for name, secret in (("first", SECRET), ("twin", OTHER_SECRET))
    )
    assert [answer.folder is not None for answer in answers] == [True, True, False, True]
    assert not sums_that_follow(answers, other_answers, SECRET, OTHER_SECRET)
    assert not texts_that_follow(answers, other_answers, SECRET, OTHER_SECRET)
    for answer in answers[:2]:
        model = np.load(answer.folder / "model.npz")
        assert max(model["hazard_ends"].max(), model["hazard_horizons"].max()) < LONGEST_DAYS / 2
