"""Stored requests still open. In the sample one was withdrawn, one met changed columns, and the site was removed."""

from kit.paths import STORED

from dsml_flower.engines.consortium.contact import Contact
from dsml_flower.engines.consortium.open_requests import OpenRequests
from dsml_flower.engines.consortium.register import Register
from dsml_flower.site.approvals.store import Approvals

SAMPLE = STORED / "5"


def test_the_coordinator_and_the_site_agree_on_what_became_of_each_request():
    requests, approvals = OpenRequests(Register(SAMPLE / "hub")), Approvals(SAMPLE / "oslo", False)
    (request,) = requests.all()
    assert (request.purpose, request.asker, request.sites) == ("A sample", "analyst", ("oslo",))
    withdrawn, stale, pending = approvals.all()
    assert [approvals.state_of(one) for one in (withdrawn, stale, pending)] == ["void", "void", "pending"]
    assert (stale.id, pending.id, pending.study) == (request.id, f"{request.id}-2", request.study)
    assert approvals.named(pending.id).scope.columns == ("age", "dose", "ward", "label")
    assert requests.is_withdrawn(withdrawn.id) and not requests.is_withdrawn(pending.id)


def test_a_removed_site_still_knows_it():
    contact = Contact.read(SAMPLE / "oslo")
    assert contact.removed and "new invitation" in contact.trouble
