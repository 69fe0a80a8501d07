"""A request has one ID everywhere and can be withdrawn, and a site's own records say what became of each study."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from kit.consortium import NEWTON, Members, done
from kit.paths import STORED
from kit.processes import wait_until
from kit.running import command

from dsml_flower.engines.consortium import protocol, site_loop
from dsml_flower.engines.consortium.connection import Membership
from dsml_flower.engines.consortium.line import Line
from dsml_flower.engines.consortium.open_requests import OpenRequests
from dsml_flower.engines.consortium.status import of_site
from dsml_flower.site.approvals.store import Approvals


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(protocol, "BEAT_SECONDS", 0.5)
        with Members(tmp_path_factory.mktemp("requests")) as members:
            yield members


def states(members, purpose):
    """Of each site's requests for that purpose, by their IDs."""
    found = {}
    for name in members.files:
        approvals = Approvals(members.root / name, False)
        found[name] = {one.id: approvals.state_of(one) for one in approvals.all() if one.scope.purpose == purpose}
    return found


def everywhere(members, expected):
    return dict.fromkeys(members.files, expected)


def ids_told(members, purpose):
    """Propose a study, and again if a busy site has not answered in time."""
    for _ in range(20):
        ids = re.findall(r"Request (\w+)\S* stays there", told := members.fit(*NEWTON, "--purpose", purpose).err)
        if "did not connect" not in told and "did not answer" not in told:
            break
    return set(ids)


def ask(members, purpose):
    (id,) = ids_told(members, purpose)
    return id


def approve(members, id, *sites, once=False):
    for name in sites or members.files:
        Approvals(members.root / name, False).approve(id, once, None)


def open_ids(members):
    return [request["id"] for request in json.loads(done("consortium", "status", members.folder, "--json"))["requests"]]


def test_all_sites_and_the_analyst_know_a_request_by_one_id(members):
    first = ask(members, "one ID")
    assert ask(members, "one ID") == first and first in open_ids(members)
    assert states(members, "one ID") == everywhere(members, {first: "pending"})
    approve(members, first, once=True)
    assert members.fit(*NEWTON, "--purpose", "one ID", wait=20).status == 0
    assert first not in open_ids(members)
    second = ask(members, "one ID")
    assert states(members, "one ID") == everywhere(members, {first: "used", second: "pending"})


def test_an_id_never_comes_to_mean_other_columns(members):
    id, file = ask(members, "columns"), members.files["oslo"]
    before = file.read_text()
    file.write_text(before.replace("dose", "secret", 1))
    try:
        assert ask(members, "columns") == id
    finally:
        file.write_text(before)
    assert states(members, "columns")["oslo"] == {id: "void", f"{id}-2": "pending"}
    assert command("site", "approve", members.root / "oslo", id).status == 2
    done("consortium", "withdraw", members.folder, id)
    assert set(states(members, "columns")["oslo"].values()) == {"void"}


def test_withdrawing_ends_a_request_and_its_approvals_but_no_refusal(members):
    id = ask(members, "given up")
    approve(members, id, "bern")
    done("site", "reject", members.root / "leeds", id)
    done("consortium", "withdraw", members.folder, id)
    assert states(members, "given up") == {"bern": {id: "void"}, "leeds": {id: "rejected"}, "oslo": {id: "void"}}
    assert id not in open_ids(members)
    assert "withdrawn by the coordinator" in command("site", "approve", members.root / "oslo", id).err
    assert f"rejected the request {id}" in members.fit(*NEWTON, "--purpose", "given up", wait=20).err
    for unknown in ("0" * 8, "../consortium"):
        assert "There is no request" in command("consortium", "withdraw", members.folder, unknown).err


def test_a_waiting_study_ends_when_its_request_is_withdrawn(members):
    id = ask(members, "waiting")

    def withdraw():
        wait_until(lambda: any(id in path.read_text() for path in members.folder.glob("queue/*.json")), "the study", 20)
        OpenRequests(members.register).withdraw(id)

    with ThreadPoolExecutor() as pool:
        pool.submit(withdraw)
        shown = members.fit(*NEWTON, "--purpose", "waiting", wait=30)
    assert shown.status == 1 and f"Request {id} was withdrawn" in shown.err


def test_audit_tells_an_interrupted_study_from_a_finished_one(members, monkeypatch):
    approve(members, ask(members, "cut short"))
    carry, trips = Line.carry, []

    def one_trip_only(*arguments):
        if trips:
            raise KeyboardInterrupt
        trips.append(carry(*arguments))
        return trips[0]

    with monkeypatch.context() as patch:
        patch.setattr(Line, "carry", one_trip_only)
        members.fit(*NEWTON, "--purpose", "cut short", wait=20)
    assert members.fit(*NEWTON, "--purpose", "cut short", wait=20).status == 0
    rows = [row for row in done("audit", members.root / "bern").splitlines() if "cut short" in row]
    assert [re.search("only proposed|unfinished|finished", row)[0] for row in rows[-3:]] == [
        "only proposed",
        "unfinished",
        "finished",
    ]
    interrupted, finished = sorted((members.root / "bern" / "studies").glob("*-cut-short*"))
    assert "it was interrupted" in done("audit", interrupted, "--out", page := members.root / "page.html")
    assert "it was interrupted" in page.read_text()
    assert "The study finished." in done("audit", finished)


def test_a_reply_that_is_too_large_is_not_counted_as_sent(members, monkeypatch):
    approve(members, ask(members, "too large"))
    monkeypatch.setattr(site_loop, "_MAX_REPLY_BYTES", 500)
    assert "its reply would be over 500 B" in members.fit(*NEWTON, "--purpose", "too large", wait=20).err
    last = members.audit("bern")[-1]
    assert (last["outcome"], last["shapes"], last["bytes"] < 500) == ("failed", {}, True)


@pytest.mark.slow
def test_a_request_of_an_earlier_release_keeps_its_id_and_can_be_withdrawn(members, monkeypatch):
    """That release let each site choose its own."""
    with monkeypatch.context() as patch:
        patch.setattr(Approvals, "_unused_id", lambda self, proposed: f"{len(self.folder.parent.name):08}")
        own_ids = ids_told(members, "earlier")
    assert ids_told(members, "earlier") == own_ids == {"00000004", "00000005"}
    wait_until(lambda: "00000005" in members.register.seen("leeds").presence.live_requests(), "the news", 20)
    done("consortium", "withdraw", members.folder, "00000005")
    assert states(members, "earlier")["leeds"] == {"00000005": "void"}


def test_a_removed_site_says_so_until_it_joins_again(members):
    """This comes last, since it changes the consortium."""
    folder = members.root / "oslo"
    done("consortium", "remove", members.folder, "oslo")
    wait_until(lambda: of_site(folder)["removed"], "the site to hear", 20)
    shown = done("site", "status", folder)
    assert "removed from the consortium" in shown and "new invitation" in shown and "serving" not in shown
    assert not members.status("oslo")["serving"]
    members.loops["oslo"].stop(), members.host.stop(), members.open_port()
    wait_until(lambda: command("site", "join", members.invite("oslo"), folder).status == 0, "the site to stop", 20)
    assert Membership.read(folder).joined and not members.status("oslo")["removed"]


def test_the_stored_logs_tell_how_their_runs_ended(tmp_path):
    stored = shutil.copytree(STORED, tmp_path / "stored")
    for log, expected in (("1/audit.jsonl", ["finished", "refused"]), ("2/oslo", ["only proposed", "finished"])):
        assert re.findall(r"\+00:00 +(only proposed|\w+)", done("audit", stored / log)) == expected
