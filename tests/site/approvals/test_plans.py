"""What the approval of a plan covers: each of its analyses, and no study that is put together from them."""

import json
from dataclasses import replace

import pytest
from kit.desk import Desk
from kit.paths import STORED

from dsml_flower.protocol.study_messages import Propose, Proposed
from dsml_flower.site.approvals.plan_words import plan_in_brief, plan_in_full
from dsml_flower.site.approvals.plans import standing_of_plan
from dsml_flower.site.approvals.request_words import Assessment
from dsml_flower.site.approvals.scope import NotApproved
from dsml_flower.site.approvals.study_folder import grant_for
from dsml_flower.support.errors import RunError

COHORT = {"required": ("age", "dose", "ward")}
MAIN = COHORT | {"family": "gaussian", "formula": "age ~ dose + ward", "where": "age > 30", "by_site": True}
WEST = COHORT | {"family": "gaussian", "formula": "age ~ dose", "where": "(age > 30) and (ward == 'west')"}
OTHER = COHORT | {"family": "gaussian", "formula": "age ~ ward", "where": "age > 30"}


def ask(desk, **analyses):
    calls = {name: desk.call(**settings) for name, settings in analyses.items()}
    proposed = tuple(Proposed(name=name, header=call.header) for name, call in calls.items())
    return standing_of_plan(Propose(analyses=proposed), next(iter(calls.values())), desk.approvals)


def state_of(desk, **analyses):
    return ask(desk, **analyses).latest.decision


def brief(request):
    return plan_in_brief(request, {study.name: Assessment(patients=100) for study in request.studies()}, [])


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


def test_a_stored_approval_covers_its_analyses_and_no_mixture_of_them(tmp_path):
    desk = Desk(tmp_path, STORED / "7" / "approvals-3")
    (waiting,) = desk.approvals.pending()
    assert [(one.name, one.approved_by is None) for one in waiting.analyses] == [("main", False), ("other", True)]
    assert "Analysis of the plan" in plan_in_full(waiting, [])
    assert desk.allows(**MAIN) and desk.allows(**WEST)
    assert desk.allows(**WEST | {"required": ("age", "dose")})  # as in the plan without its main model
    for changed in (
        {"formula": MAIN["formula"]},
        {"by_site": True},
        {"where": MAIN["where"]},
        {"required": ("age", "dose", "label")},
        {"cv": 3},
    ):
        assert not desk.allows(**WEST | changed), changed


def test_a_required_column_that_only_chooses_rows_cannot_be_dropped(desk):
    desk.approvals.approve(ask(desk, west=WEST).id, False, None)

    assert desk.allows(**WEST | {"required": ("age", "ward")})
    assert not desk.allows(**WEST | {"required": ("age", "dose")})


def test_a_new_analysis_makes_one_request_for_just_that(desk):
    first = ask(desk, main=MAIN, west=WEST)
    assert json.loads((desk.approvals.folder / f"{first.id}.json").read_text())["format_version"] == 3
    assert ask(desk, west=WEST).id == first.id
    desk.approvals.approve(first.id, False, None)
    assert state_of(desk, renamed=WEST) == "approved"

    second = ask(desk, main=MAIN, west=WEST, other=OTHER)
    words = brief(second)
    assert words["Approved before"] == f"'main', 'west', under request {first.id}"
    assert words["New analyses"].startswith("- 'other': A linear regression of 'age'")
    desk.approvals.approve(second.id, False, None)
    desk.approvals.revoke(first.id, "no longer")
    assert (state_of(desk, main=MAIN, other=OTHER), state_of(desk, other=OTHER)) == ("revoked", "approved")


def test_a_no_stands_for_that_plan_and_ends_automatic_approval(tmp_path):
    desk = Desk(tmp_path)
    smaller = ask(desk, main=MAIN)
    whole = ask(desk, main=MAIN, west=WEST)
    assert [request.id for request in desk.approvals.pending()] == [whole.id] != [smaller.id]
    desk.approvals.reject(whole.id, "Leave out the subgroup")
    desk.approvals.auto_approve = True
    assert (state_of(desk, west=WEST, main=MAIN), state_of(desk, main=MAIN)) == ("rejected", "pending")
    assert state_of(desk, dose=OTHER | {"formula": "dose ~ ward"}) == "approved"


def test_ordinary_approvals_count_and_an_expired_plan_is_asked_for_again(desk):
    desk.approve(**MAIN)
    assert state_of(desk, main=MAIN, other=OTHER) == "approved"
    request = desk.approvals.approve(ask(desk, west=WEST).id, False, None)
    path = desk.approvals.folder / f"{request.id}.json"
    path.write_text(path.read_text().replace(str(request.last_day), "2020-01-01"))
    assert state_of(desk, west=WEST) == "pending"


def test_once_is_one_run_of_each_analysis_and_names_alone_do_not_use_it(desk):
    approvals = desk.approvals
    id = approvals.approve(ask(desk, main=MAIN, west=WEST).id, True, None).id
    approvals.require_live(id, 1, "main", tells_only_names=True)
    approvals.require_live(id, 2, "main")
    with pytest.raises(NotApproved, match="is used"):
        approvals.require_live(id, 1, "main")
    assert approvals.state_of(approvals.named(id)) == "approved"
    approvals.require_live(id, 3, "west")
    assert approvals.state_of(approvals.named(id)) == "used"


def test_a_near_analysis_needs_a_persons_yes(tmp_path):
    desk = Desk(tmp_path, auto_approve=True)
    assert state_of(desk, main=MAIN, west=WEST) == "approved"
    desk.approvals.note_nearness(desk.call(**WEST).header, ["7"])
    again = ask(desk, main=MAIN, west=WEST)
    assert again.is_near and again.latest.decision == "pending" and not desk.allows(**WEST)
    assert brief(again)["Reasons for a no"].startswith("'west': The usual answer is NO.")


def test_a_condition_is_shortened_only_if_it_narrows_the_cohort(desk):
    words = brief(ask(desk, main=MAIN, west=WEST))
    assert words["Cohort"].startswith("Only rows where 'age > 30'")
    assert """only rows where "ward == 'west'".""" in words["Analyses"]
    wider = "(age > 30) and (dose > 0) or (age < 20)"
    words = brief(ask(desk, main=MAIN, west=WEST | {"where": wider}))
    assert "where" not in words["Cohort"] and wider in words["Analyses"]


def test_a_plan_has_one_purpose(desk):
    call = desk.call(**MAIN)
    other = replace(call.header, proposal=replace(call.header.proposal, purpose="another"))
    with pytest.raises(RunError, match="one purpose"):
        standing_of_plan(Propose(analyses=(Proposed(name="main", header=other),)), call, desk.approvals)


@pytest.mark.parametrize("has_told_more_than_names", [False, True])
def test_an_evaluation_may_name_its_model_only_while_it_has_told_nothing_but_names(desk, has_told_more_than_names):
    before, after = (desk.call(further={"model": model}, **WEST) for model in ("not fitted yet", "a digest"))
    proposed = Proposed(name="test", header=before.header, model_of="main")
    desk.approvals.approve(standing_of_plan(Propose(analyses=(proposed,)), before, desk.approvals).id, False, None)
    folder = grant_for(before, tells_only_names=True).folder
    with pytest.raises(NotApproved):
        grant_for(desk.call(further={"model": "a digest"}, **OTHER), tells_only_names=True)
    if has_told_more_than_names:
        grant_for(before)
    else:
        assert grant_for(after, tells_only_names=True).folder == folder
    with pytest.raises(NotApproved, match="changed"):
        grant_for(desk.call(further={"model": "another"}, **WEST), tells_only_names=True)
