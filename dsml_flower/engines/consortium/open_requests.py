"""The coordinator's side of a request: the ID that every site knows it by, and taking it back.

A *request* asks the sites' operators to approve a study, and a *void* one can no longer be approved or used.
A study is *near* an earlier one if their patients differ by so few that subtracting the results could reveal those.
Its *nearness* is the text with which the sites refused it for that reason.
"""

import hashlib
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from dsml_flower.engines.consortium import protocol
from dsml_flower.engines.consortium.register import Register, Seen
from dsml_flower.protocol.messages import Header
from dsml_flower.site.approvals.store import ID_DIGITS, digest_of_study, shared_id
from dsml_flower.support.errors import InputError
from dsml_flower.support.files import write_atomically
from dsml_flower.support.serialisation.records import read_record, record_bytes
from dsml_flower.support.text import nearest, quoted


@dataclass(frozen=True, kw_only=True)
class OpenRequest:
    """A request for approval. It lasts until its study starts, so the same command asks under the same ID next week."""

    id: str
    study: str  # its digest, or one of those of a plan's analyses
    purpose: str
    asker: str
    sites: tuple[str, ...]
    asked: datetime
    nearness: str = ""  # the refusal that made it a new request, if it comes near an earlier study
    plan: str = ""  # the folder of a plan's results
    replaces: tuple[str, ...] = ()  # the requests for that plan's earlier edits


class OpenRequests:
    """The open and the withdrawn requests, as files in the coordinator's folder."""

    def __init__(self, register: Register) -> None:
        self.register = register
        self.folder = register.folder / "requests"

    def all(self) -> list[OpenRequest]:
        requests = []
        for path in self.folder.glob("*.json"):
            with suppress(FileNotFoundError):
                requests.append(read_record(OpenRequest, path, "an open request"))
        return sorted(requests, key=lambda request: request.asked)

    def request_for(self, headers: Sequence[Header], nearness: str, plan: str = "") -> OpenRequest:
        """Return the open request for a study, or for a plan's analyses. It is made if there is none.

        A `plan` has one open request at a time, and one more for its near analyses.
        """
        digests = sorted(map(digest_of_study, headers))
        study = digests[0] if len(digests) == 1 else hashlib.sha256(" ".join(digests).encode()).hexdigest()
        proposal = headers[0].proposal
        sites = {fellow.name for header in headers for fellow in header.proposal.fellows}
        for request in self.all():
            if request.study == study and (request.nearness or not nearness):
                return request
        of_the_plan = [request for request in self.all() if plan and request.plan == plan]
        replaced = [request for request in of_the_plan if bool(request.nearness) == bool(nearness)]
        request = OpenRequest(
            id=secrets.token_hex(ID_DIGITS // 2),
            study=study,
            purpose=proposal.purpose,
            asker=proposal.asker,
            sites=tuple(sorted(sites)),
            asked=datetime.now(UTC),
            nearness=nearness,
            plan=plan,
            replaces=tuple(id for earlier in replaced for id in (*earlier.replaces, earlier.id)),
        )
        write_atomically({self.folder / f"{request.id}.json": record_bytes(request)})
        for earlier in replaced:
            self._take_back(earlier.id)
        return request

    def note_nearness(self, header: Header, refusal: str) -> None:
        """Store the sites' refusal of a study as near. They remember that after its request has gone, so this must."""
        write_atomically({self._nearness_file(header): refusal.encode(errors="backslashreplace")})

    def nearness_of(self, header: Header) -> str:
        """Return the refusal that was stored for a study, or nothing."""
        path = self._nearness_file(header)
        return path.read_text("utf-8", errors="replace") if path.exists() else ""

    def _nearness_file(self, header: Header) -> Path:
        return self.folder / "near" / f"{digest_of_study(header)}.txt"

    def close(self, id: str) -> None:
        (self.folder / f"{id}.json").unlink(missing_ok=True)

    def leave_for(self, site: str, id: str, body: bytes) -> str:
        """Keep the proposal until the site has answered it. Return the message's ID, which begins with `id`."""
        message = id + secrets.token_hex(16)[ID_DIGITS:]
        write_atomically({self.register.outbox(site) / message: body})
        return message

    def withdraw(self, id: str) -> None:
        """Withdraw an open request, or one that a site holds, approved or not. A site hears of it at its next call."""
        id = shared_id(id)
        members = self.register.members()
        known = {request.id for request in self.all()}
        for seen in self.register.seen_of(members).values():
            known.update(shared_id(approval.id) for approval in seen.presence.approvals)
        if id not in known:
            raise InputError(
                f"There is no request {quoted(id)}.{nearest(id, sorted(known))} "
                f"See: dsml-flower consortium status {self.register.folder}"
            )
        if not _is_well_formed(id):
            raise InputError(f"{quoted(id)} is not the ID of a request.")
        write_atomically({self._mark(id): b""})
        self._take_back(id)

    def _take_back(self, id: str) -> None:
        """Close a request, and keep it from the sites that have not fetched it."""
        self.close(id)
        for site in self.register.members():
            for message in self.register.outbox(site).glob(f"{id}*"):
                message.unlink(missing_ok=True)

    def wait_until_void(self, id: str) -> list[str]:
        """Give the sites that are online the time to hear of a withdrawal. Return the sites that have not heard."""
        began = time.time()
        while True:
            sites = self.register.seen_of(self.register.members())
            holders = [site for site, seen in sites.items() if _holds(seen, id)]
            # A site may have got the request since its last call, so only a newer call shows that it has none.
            awaited = [site for site, seen in sites.items() if seen.online and (site in holders or seen.time < began)]
            if not awaited or time.time() - began > protocol.OFFLINE_SECONDS:
                return holders
            time.sleep(0.1)

    def is_withdrawn(self, id: str) -> bool:
        return _is_well_formed(shared_id(id)) and self._mark(shared_id(id)).exists()

    def _mark(self, id: str) -> Path:
        """Return the path of the empty file that marks a request as withdrawn."""
        return self.folder / f"{id}.withdrawn"


def _holds(site: Seen, id: str) -> bool:
    return shared_id(id) in map(shared_id, site.presence.live_requests())


def _is_well_formed(id: str) -> bool:
    """Return whether an ID is safe in a path. It may come from a site, and must not name a file elsewhere."""
    return len(id) == ID_DIGITS and id.isalnum()
