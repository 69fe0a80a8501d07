"""What one approval covers, whichever release stored it."""

import json
from dataclasses import dataclass, replace

import pytest
from kit.desk import Desk
from kit.paths import STORED

from dsml_flower.analyses import SITE_HALVES
from dsml_flower.methods.regression.messages import SiteEstimates, SiteIntercept, SummedDerivatives
from dsml_flower.protocol.messages import Reply
from dsml_flower.site.approvals.reply_names import installed_replies, replies_named
from dsml_flower.site.approvals.request_details import in_full
from dsml_flower.site.approvals.scope import NotApproved
from dsml_flower.site.handlers import load_on_demand
from dsml_flower.study import setting_list
from dsml_flower.study.setting_list import outside_any_scope
from dsml_flower.support.declared_settings import declared_settings, setting

BASE = {"family": "gaussian", "formula": "age ~ dose + ward + label"}


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


def test_one_approval_lets_a_statistician_try_ten_models(desk):
    desk.approve(**BASE)
    models = [
        {"formula": "age ~ dose"},
        {"formula": "age ~ dose*ward"},
        {"formula": "log(age) ~ dose + I(dose^2)"},
        {"formula": "age ~ spline(dose, 3) + label"},
        {"against": "age ~ dose"},
        {"se": "robust"},
        {"unadjusted": True},
        {"reference": ("ward=west",)},
        {"C": 1.0, "seed": 4},
        {"cv": 5},
    ]
    assert [model for model in models if not desk.allows(**BASE | model)] == []


@pytest.mark.parametrize("wider", [{"by_site": True}, {"site_intercepts": True}, {"cv": "sites"}])
def test_a_pooled_model_does_not_approve_a_result_of_the_site_alone(desk, wider):
    desk.approve(**BASE)
    assert not desk.allows(**BASE | wider)
    desk.approve(**BASE | wider, purpose="wider")
    assert desk.allows(**BASE | wider, purpose="wider") and desk.allows(**BASE, purpose="wider")


def test_the_gate_holds_each_reply_to_that_too(desk):
    scope = desk.approve(**BASE, site_intercepts=True).scope
    scope.check_reply(SiteIntercept, masked=True)
    with pytest.raises(NotApproved, match="this site alone"):
        scope.check_reply(SiteEstimates, masked=True)


@pytest.mark.parametrize("varies", [False, True])
def test_a_new_setting_is_in_the_scope_unless_it_declares_otherwise(desk, monkeypatch, varies):
    @dataclass
    class Later:
        trim: float | None = setting(None, "X", "A setting of a later release.", varies=varies)

    with monkeypatch.context() as later_release:
        settings = (*setting_list.all_settings(), *declared_settings(Later))
        later_release.setattr(setting_list, "all_settings", lambda: settings)
        desk.site = replace(desk.site, settings_that_vary=outside_any_scope())
    desk.approve(**BASE)
    assert desk.allows(**BASE)
    assert desk.allows(further={"trim": 0.0}, **BASE) == varies


def test_declared_levels_are_in_the_scope_and_the_groups_of_a_table_are_not(desk):
    desk.approve(strategy="describe")
    assert desk.allows(strategy="describe", by="ward")
    assert not desk.allows(strategy="describe", levels=("ward=east,north,west",))


def test_a_reply_is_found_wherever_its_module_was():
    load_on_demand(SITE_HALVES)
    assert replies_named(["dsml_flower.elsewhere.SummedDerivatives", "SummedDerivatives"]) == [SummedDerivatives] * 2

    def below(kind):
        return {kind}.union(*map(below, kind.__subclasses__()))

    installed = set(installed_replies().values())
    assert {kind for kind in below(Reply) - {Reply} if kind.__module__.startswith("dsml_flower.")} <= installed


NEWTON = {"label": "label", "strategy": "newton"}


def test_an_approval_of_format_1_covers_what_it_covered(tmp_path):
    desk = Desk(tmp_path, STORED / "6" / "approvals-1")
    for within in ({}, {"C": 1.0, "cv": 3}, {"drop": ("ward",)}, {"site_intercepts": True}):
        assert desk.allows(purpose="pooled", **NEWTON | within)
    assert desk.allows(purpose="by site", by_site=True, **NEWTON)
    for wider in ({"by_site": True}, {"cv": "sites"}, {"where": "age > 50"}):
        assert not desk.allows(purpose="pooled", **NEWTON | wider)
    assert desk.allows(purpose="once", C=2.0, **NEWTON)
    assert not desk.allows(purpose="once", C=3.0, **NEWTON)


def test_a_waiting_request_of_format_1_can_be_read_and_answered(tmp_path):
    desk = Desk(tmp_path, STORED / "6" / "approvals-1")
    (request,) = desk.approvals.pending()
    assert "its own baseline" in in_full(request)["An approval covers"]
    assert desk.approve(purpose="waiting", site_intercepts=True, **NEWTON).id == request.id
    assert desk.allows(purpose="waiting", site_intercepts=True, **NEWTON)
    assert not desk.allows(purpose="waiting", by_site=True, **NEWTON)
    assert json.loads((desk.approvals.folder / f"{request.id}.json").read_text())["format_version"] == 2


def test_an_approval_of_format_2_keeps_its_nearness_and_its_own_results(tmp_path):
    desk = Desk(tmp_path, STORED / "6" / "approvals-2")
    (approval,) = desk.approvals.all()
    assert (approval.near, approval.scope.own_results) == (("7",), ("SiteEstimates",))
    assert desk.approvals.near_studies.earlier_runs(approval.study) == ("7",)
    assert desk.allows(by_site=True, **BASE) and not desk.allows(**BASE)


@pytest.mark.parametrize("auto_approve", [False, True])
def test_a_near_study_needs_a_yes_to_just_that(tmp_path, auto_approve):
    desk = Desk(tmp_path, auto_approve=auto_approve)
    near, other = BASE | {"formula": "age ~ dose"}, BASE | {"formula": "age ~ dose + ward"}
    desk.approve(**BASE)
    for study in (near, other):
        desk.approvals.note_nearness(desk.call(**study).header, ["7"])
    request = desk.ask(**other)
    assert (request.latest.decision, request.near, desk.approvals.pending()) == ("pending", ("7",), [request])
    assert "near an earlier study" in desk.approve(**other).latest.reason
    assert desk.allows(**other) and desk.allows(**BASE) and not desk.allows(**near)

    desk.approvals.note_nearness(desk.call(**other).header, ["8"])
    assert not desk.allows(**other)
    desk.approvals.reject(desk.ask(**other).id, "too close")
    assert desk.ask(**other).latest.reason == "too close"


def test_the_coordinators_word_on_nearness_lifts_no_rule(desk):
    header = desk.call(**BASE).header
    desk.approvals.note_nearness(header, ())
    assert desk.approve(**BASE).near == ()
    desk.approvals.note_nearness(header, ["7"])
    assert not desk.allows(**BASE)
