"""What a log-rank test, late entry and a cumulative incidence may show under a policy."""

import numpy as np
import pandas as pd
import pytest
from kit.follow_ups import follow_ups
from kit.marked_patient import marked_table
from kit.policies import ON_TOTALS

from dsml_flower import describe
from dsml_flower.clients import Policy
from dsml_flower.disclosure.log_rank import ENOUGH_MEET, Meetings

FEW = {1, 2, 3, 4}
SIZES = (400, 150, 250)


def described(rows, **settings):
    usual = {"site_column": "site", "formula": "event ~ sex", "time": "days", "policy": ON_TOTALS}
    return describe(rows, **usual | settings).report


def test_a_group_with_a_few_events_is_not_in_the_test():
    rows = follow_ups(SIZES)
    rows.loc[rows.index[(rows.arm == "C") & (rows.event == 1)][3:], "event"] = 0
    report = described(rows, by="arm")
    assert report["log_rank"] == pytest.approx(described(rows[rows.arm != "C"], by="arm", policy=None)["log_rank"])
    assert "among 'arm=A', 'arm=B' only" in report["log_rank_note"]


def test_groups_that_meet_only_at_a_tiny_site_look_like_groups_that_never_meet():
    rows = follow_ups((*SIZES, 3))
    rows["arm"] = np.where(rows.site == "a", "A", "B")
    rows.loc[rows.site == "d", "event"] = 1
    never = described(rows, by="arm")
    rows.loc[rows.index[-1], "arm"] = "A"
    at_a_tiny_site = described(rows, by="arm")
    assert "log_rank" not in at_a_tiny_site and at_a_tiny_site["log_rank_note"] == never["log_rank_note"]
    assert "less those expected" not in str(at_a_tiny_site)  # The sums were never asked for.
    assert "less those expected" in str(described(rows, by="arm", policy=None))


def test_a_few_patients_may_not_be_all_that_links_two_sets_of_groups():
    patients = np.kron(np.eye(2), np.full((2, 2), 20.0))
    assert not ENOUGH_MEET.withheld(Meetings(patients, patients), ON_TOTALS).any()
    patients[1, 2] = patients[2, 1] = 1
    assert ENOUGH_MEET.withheld(Meetings(patients, patients), ON_TOTALS).all()
    patients[0, 3] = patients[3, 0] = 9
    assert not ENOUGH_MEET.withheld(Meetings(patients, patients), ON_TOTALS).any()


def test_a_site_with_its_own_rules_keeps_its_few_patients_of_a_group_from_the_test():
    rows = follow_ups(SIZES)
    rows.loc[rows.index[(rows.site == "b") & (rows.arm == "C")][2:], "arm"] = "A"
    report = described(rows, by="arm", policy=Policy())
    assert report["log_rank"]["df"] == 1 and "among 'arm=A', 'arm=B' only" in report["log_rank_note"]


def test_an_incidence_with_late_entry_moves_by_whole_steps_whatever_times_are_asked():
    rows = follow_ups((900, 300, 400))
    settings = {"formula": "status ~ sex", "competing": 2, "entry": "joined"}
    (usual,) = described(rows, times=list(range(10, 2000, 10)), **settings)["survival"]
    assert not FEW & {*np.diff(usual["events"]), *usual["at_risk"], *np.abs(np.diff(usual["at_risk"]))}
    assert np.all((np.diff(usual["incidence"]) > 0) == (np.diff(usual["events"]) > 0))
    (asked,) = described(rows, times=[411, 412, 413, 1000.5], **settings)["survival"]
    places = [usual["times"].index(time) for time in asked["times"]]
    assert asked["incidence"] == [usual["incidence"][place] for place in places]


@pytest.mark.slow
@pytest.mark.parametrize("mark", ["survivor", "alone at a site", "only one of a level"])
def test_the_marked_patients_times_are_in_no_curve_and_a_withheld_group_is_in_no_test(mark):
    tables = [marked_table(mark, seed, tiny_site=False) for seed in range(3)]
    rows = pd.concat([tables[0], *(table[~table.marked & (table.site != "z")] for table in tables[1:])])
    rows = rows.assign(end=rows.died * (1 + rows.hiv), joined=(rows.days // 3) * (rows.age > 60))
    settings = {"formula": "end ~ sex", "competing": 2, "entry": "joined", "by": "ward"}
    reports = []
    for joined in (1, 2):  # Only the patient's entry differs, within one interval.
        moved = rows.assign(joined=rows.joined.mask(rows.marked, joined)).drop(columns="marked")
        reports.append(described(moved, **settings))
    assert reports[0]["survival"] == reports[1]["survival"]
    assert reports[0]["log_rank"]["df"] == 2 and "isolation" not in reports[0]["log_rank_note"]
