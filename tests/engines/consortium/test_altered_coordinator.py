"""A coordinator that sends whatever it likes, through the real port, to a real site."""

import json
import secrets
from contextlib import closing
from dataclasses import replace

import pytest
from flwr.app import ConfigRecord, RecordDict
from kit.consortium import NEWTON, done

from dsml_flower.engines.consortium.line import Line
from dsml_flower.engines.consortium.relay import opened, parcel_of
from dsml_flower.engines.grid.internals import message_from_bytes, task_identity
from dsml_flower.methods.svm.landmark.messages import Cluster
from dsml_flower.protocol import wire
from dsml_flower.protocol.messages import QUERY, Header
from dsml_flower.protocol.study_messages import Describe, Propose, Standing
from dsml_flower.protocol.total_messages import SumColumns
from dsml_flower.site.handlers import handler_for
from dsml_flower.study.cohorts import new_cohort_id


class Altered:
    """It starts from what an honest study sent to 'oslo'."""

    def __init__(self, members, sent):
        self.members, self.run = members, secrets.randbits(63)
        cohort_id = new_cohort_id()  # a site takes one for one run only
        sent = [(request, replace(header, cohort_id=cohort_id)) for request, header in sent]
        self.first = next(one for one in sent if isinstance(one[0], Describe))
        self.second = next(one for one in sent if isinstance(one[0], SumColumns))

    def send(self, content, action=QUERY):
        with task_identity(), closing(Line(self.members.register, self.run, 5)) as line:
            parcel = parcel_of(content, action, "oslo", self.run)
            return opened("oslo", line.carry([parcel], 20)[parcel.id])

    def ask(self, request, header):
        return self.send(wire.encode_requests({"oslo": (request, header)})["oslo"])

    def begin(self):
        """Honestly. Return the header that the second request then needs."""
        told = wire.decode(self.first[0].answer, self.ask(*self.first))
        peers = tuple(told.offer.peer if one.name == "oslo" else one for one in self.second[1].peers)
        return replace(self.second[1], fingerprint=told.fingerprint, peers=peers)

    def is_refused(self, request, header, words):
        reply, line = self.ask(request, header), self.members.audit("oslo")[-1]
        assert not isinstance(reply, RecordDict) and words in reply.reason, reply
        assert not any(word in reply.reason for word in ("age'", "dose", "ward", "150"))
        return (line["outcome"], line["rule"], line["bytes"]) == ("refused", "approval", len(reply.reason))


@pytest.fixture(scope="module")
def honest(shared):
    """The site's policy is lax, so that only the approval stands in the way."""
    sent, post = [], shared.host._hub.post

    def recorded(site, id, request):
        content = wire.unbundle(message_from_bytes(request.body).content)[0]
        if site == "oslo":
            sent.append((wire.decode(handler_for(wire.type_of(content))[0], content), wire.header_of(content)))
        post(site, id, request)

    shared.edit("oslo", "min-sites-in-total = 3", "min-sites-in-total = 1")
    shared.host._hub.post = recorded
    shared.approved_fit(*NEWTON, "--drop", "ward")
    del shared.host._hub.post
    return sent


@pytest.fixture
def altered(shared, honest):
    (path,) = (shared.root / "oslo" / "approvals").glob("*.json")
    before, coordinator = path.read_text(), Altered(shared, honest)
    coordinator.approval = path
    yield coordinator
    path.write_text(before)


def test_the_honest_messages_are_answered(altered):
    assert isinstance(altered.ask(altered.second[0], altered.begin()), RecordDict)


def test_an_unannounced_study_gets_nothing(altered):
    request, header = altered.first
    for other in (
        Header(options=header.options),
        replace(header, options=replace(header.options, drop=())),
        replace(header, options=replace(header.options, label="ward", drop=())),
        replace(header, options=replace(header.options, label="no such column")),
        replace(header, options=replace(header.options, recode=("age:60=999",))),
        replace(header, proposal=replace(header.proposal, masked=False)),
        replace(header, proposal=replace(header.proposal, table="other")),
        replace(header, proposal=replace(header.proposal, fellows=header.proposal.fellows[1:])),
    ):
        assert altered.is_refused(request, other, "waiting for approval.")


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("end", ["rejected", "revoked", "expired"])
def test_an_approval_that_has_ended_gets_nothing_even_in_mid_run(altered, end, when):
    asked = (altered.second[0], altered.begin()) if when == "after" else altered.first
    record = json.loads(altered.approval.read_text())
    if end == "revoked":
        done("site", "revoke", altered.members.root / "oslo", record["id"])
    elif end == "expired":
        altered.approval.write_text(json.dumps(record | {"last_day": "2020-01-01"}))
    else:
        altered.approval.write_text(json.dumps(record | {"history": record["history"][:1]}))
        done("site", "reject", altered.members.root / "oslo", record["id"])
    assert altered.is_refused(*asked, "waiting for approval" if (end, when) == ("expired", "before") else end)


def test_nothing_can_change_after_the_first_message(altered):
    request, header = altered.second[0], altered.begin()
    proposal, schema, stranger = header.proposal, header.schema, replace(header.peers[0], key="ab" * 32)
    for other, words in (
        (replace(header, options=replace(header.options, drop=())), "changed after its first message"),
        (replace(header, options=replace(header.options, drop=("ward", "age"))), "changed after its first message"),
        (replace(header, proposal=replace(proposal, fellows=proposal.fellows[1:])), "changed after its first message"),
        (replace(header, schema=replace(schema, options=replace(schema.options, positive=("no",)))), "changed after"),
        (replace(header, schema=replace(schema, outcome=replace(schema.outcome, column="ward"))), "changed after"),
        (replace(header, peers=header.peers[1:]), "other sites or keys"),
        (replace(header, peers=(stranger, *header.peers[1:])), "other sites or keys"),
        (replace(header, peers=()), "not in the clear"),
    ):
        assert altered.is_refused(request, other, words)
    assert altered.is_refused(replace(altered.first[0], masked=False), altered.first[1], "not in the clear")
    assert altered.is_refused(Cluster(wanted=5), header, "kind of disclosure that is not approved")


def test_a_request_shows_the_settings_in_force_and_not_those_claimed(altered):
    header, flag = altered.first[1], "age=1\nColumns: none"
    claimed = replace(header.proposal, settings={"strategy": "newton", "label": "ward", "cv": 9})
    told = altered.ask(Propose(), Header(options=replace(header.options, missing=(flag,)), proposal=claimed))
    path = altered.approval.with_stem(wire.decode(Standing, told).id)
    settings, shown = json.loads(path.read_text())["proposal"]["settings"], done("site", "status", path.parents[1])
    path.unlink()
    assert (settings["label"], settings["missing"], "cv" in settings) == ("label", [flag], False)
    assert "age=1\\nColumns" in shown


def test_a_column_that_the_file_gains_is_not_approved(altered):
    header, file = altered.begin(), altered.members.files["oslo"]
    before = file.read_text()
    file.write_text(
        "\n".join(f"{line},{'secret' if not at else at % 3}" for at, line in enumerate(before.splitlines()))
    )
    try:
        assert altered.is_refused(altered.first[0], replace(header, schema=None), "a column that is not approved")
    finally:
        file.write_text(before)


@pytest.mark.parametrize("action", ["train", "system", QUERY])
def test_a_flower_app_is_not_run(altered, action, tmp_path):
    from flwr.cli.build import build_fab_from_files

    done("new", app := tmp_path / "app", "--label", "label")
    (app / "study_client.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    fab = build_fab_from_files({path.name: path for path in app.iterdir()})
    about = {"fab": fab[0] if isinstance(fab, tuple) else fab, "dsml-type": "study_client.app"}
    reply = altered.send(RecordDict({"config": ConfigRecord(about)}), action)
    assert "cannot read the coordinator's request" in reply.reason and not (tmp_path / "ran").exists()
    assert not list(altered.members.root.rglob("study_client*"))
