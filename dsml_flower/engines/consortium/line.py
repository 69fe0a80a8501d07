"""A study's line to the sites, through whichever process holds the port. If none does, this one will.

That process is the *host*, and runs the *hub*, which relays requests to the sites. The line is a Unix socket to it.
A *parcel* is one request as bytes, and the *register* is the coordinator's folder.
"""

import json
import select
import socket
import time
from contextlib import suppress

from dsml_flower.engines.consortium import protocol
from dsml_flower.engines.consortium.hosting import SIZES, Host, frame_head, socket_path
from dsml_flower.engines.consortium.hub import Progress
from dsml_flower.engines.consortium.register import Register
from dsml_flower.engines.consortium.relay import Parcel
from dsml_flower.report.formats import size
from dsml_flower.support.errors import RunError
from dsml_flower.support.log import log
from dsml_flower.support.text import quoted

_CONNECT_SECONDS = 30
_CHECK_SECONDS = 0.5  # between two looks at whether the awaited sites are still there
_READ_BYTES = 1 << 20


class Line:
    """Carries a study's requests to the hub, and the replies back.

    Sites keep no state between trips, so after any break it is enough to send the open requests again.
    """

    def __init__(self, register: Register, run: int, wait: float) -> None:
        """`run` is the study's ID, and `wait` the seconds that a site has to come back after going offline."""
        self.register = register
        self.run = run
        self.wait = wait
        self._open: dict[str, Parcel] = {}  # the unanswered requests, by ID
        self._socket: socket.socket | None = None
        self._host: Host | None = None
        self._connected_at = 0.0
        self._moved_at: dict[str, float] = {}  # by site: when a piece of its request or reply last moved
        self._shown: dict[str, tuple[str, int]] = {}  # by site: which of the two was last logged, and at which tenth

    def close(self) -> None:
        self._hang_up()
        if self._host is not None:
            self._host.stop()

    def send(self, parcel: Parcel) -> None:
        """Send a request. If the line breaks, the request stays open and goes out with the next connection."""
        line = self._connected()  # It comes first, since connecting sends every open request.
        self._open[parcel.id] = parcel
        try:
            self._write(line, parcel)
        except OSError:
            self._hang_up()

    def receive(self, seconds: float) -> dict[str, bytes | str]:
        """Return the next reply, or why there will be none, by its request's ID. Return {} if neither comes in time."""
        line = self._connected()
        try:
            readable, _, _ = select.select([line], [], [], seconds)
            if not readable:
                return {}
            fields_size, body_size = SIZES.unpack(_read(line, SIZES.size))
            fields = _read(line, fields_size)
            body = _read(line, body_size)
        except OSError:
            self._hang_up()
            return {}
        id, news = json.loads(fields)  # The news is progress, or the cause of a failure, or None with a reply.
        if id not in self._open:
            return {}
        if isinstance(news, dict):
            self._note_progress(self._open[id].site, Progress(**news))
            return {}
        del self._open[id]
        return {id: news or body}

    def _note_progress(self, site: str, progress: Progress) -> None:
        """Note that a site's message is moving, and log each tenth of it."""
        self._moved_at[site] = time.monotonic()
        stage = (progress.part, 10 * progress.done // progress.size)
        if self._shown.get(site) != stage:
            self._shown[site] = stage
            doing = "Sending to" if progress.part == "request" else "Receiving from"
            log.info("%s site %s: %s of %s", doing, quoted(site), size(progress.done), size(progress.size))

    def forget(self) -> None:
        """Give up the open requests, so that no site answers them later."""
        if self._open:
            self._open.clear()
            self._hang_up()

    def carry(self, parcels: list[Parcel], timeout: float | None) -> dict[str, bytes | str]:
        """Make one trip. Return each reply, or why there is none, by its request's ID.

        A site has `timeout` seconds to work, and the time that its messages travel does not count.
        """
        for parcel in parcels:
            if len(parcel.body) > protocol.MAX_BYTES[protocol.PUSH]:
                raise RunError(f"The request for site {quoted(parcel.site)} is over 1 GB. Use fewer columns or folds.")
        began = time.monotonic()
        for parcel in parcels:
            self.send(parcel)
        replies: dict[str, bytes | str] = {}
        offline_since: dict[str, float] = {}
        checked_at = began
        awaited = parcels
        while awaited:
            last_moved = max(began, *(self._moved_at.get(parcel.site, began) for parcel in awaited))
            if timeout is not None and time.monotonic() - last_moved >= timeout:
                break
            replies |= self.receive(0.25)
            if time.monotonic() - checked_at > _CHECK_SECONDS:
                checked_at = time.monotonic()
                unanswered = [parcel for parcel in awaited if parcel.id not in replies]
                replies |= self._undeliverable(unanswered, offline_since)
            awaited = [parcel for parcel in awaited if parcel.id not in replies]
        self.forget()
        return replies

    def _undeliverable(self, parcels: list[Parcel], offline_since: dict[str, float]) -> dict[str, str]:
        """Return the cause, by ID, for each request whose site is gone."""
        causes = {}
        for parcel in parcels:
            cause = self._why_gone(parcel.site, offline_since)
            if cause:
                causes[parcel.id] = cause
        return causes

    def _why_gone(self, site: str, offline_since: dict[str, float]) -> str | None:
        """Return why the site will not answer, or None if it still may. This updates `offline_since`."""
        if self.register.member(site) is None:
            return "it was removed from the consortium."
        if self.register.is_online(site):
            if offline_since.pop(site, None):
                log.info("Site %s is back", quoted(site))
            return None
        if site not in offline_since:
            # After a change of host, every site needs a moment to call again.
            if time.monotonic() - self._connected_at > protocol.BEAT_SECONDS:
                self.register.require_writable()  # or every site would look offline
                offline_since[site] = time.monotonic()
                log.warning("Site %s went offline. Waiting up to %g s for it to come back.", quoted(site), self.wait)
            return None
        if time.monotonic() - offline_since[site] <= self.wait:
            return None
        cause = self.register.why_stopped(site)
        if cause:
            return f"{cause}. Tell its operator, and run again."
        return f"it went offline, and was not back within {self.wait:g} s (⟦wait⟧). Start it, and run again."

    def _connected(self) -> socket.socket:
        """Return the socket to the hub. A new one gets the open requests again, and starts a host if need be."""
        deadline = time.monotonic() + _CONNECT_SECONDS
        while self._socket is None:
            line = socket.socket(socket.AF_UNIX)
            with suppress(FileNotFoundError, ConnectionError), socket_path(self.register.folder) as path:
                line.connect(path)
                for parcel in self._open.values():
                    self._write(line, parcel)
                self._socket = line
                self._connected_at = time.monotonic()
                break
            line.close()
            if time.monotonic() > deadline:
                raise RunError(f"The process that serves {self.register.folder} does not answer. Restart it.")
            self._host = self._host or Host.if_free(self.register)
            time.sleep(0.02)
        return self._socket

    def _write(self, line: socket.socket, parcel: Parcel) -> None:
        line.sendall(frame_head([self.run, parcel.site, parcel.id], parcel.body))
        line.sendall(parcel.body)

    def _hang_up(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None


def _read(line: socket.socket, n_bytes: int) -> bytes:
    """Read exactly `n_bytes`, or raise an OSError."""
    pieces = []
    remaining = n_bytes
    while remaining:
        piece = line.recv(min(remaining, _READ_BYTES))
        if not piece:
            raise ConnectionResetError
        pieces.append(piece)
        remaining -= len(piece)
    return b"".join(pieces)
