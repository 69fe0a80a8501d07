"""A study's line to the sites, through whichever process holds the port. If none does, this one will."""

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
from dsml_flower.report.words import size
from dsml_flower.support.errors import RunError
from dsml_flower.support.log import log
from dsml_flower.support.text import quoted

_CONNECT_SECONDS = 30


class Line:
    """Sites keep no state between trips, so after any break it is enough to send the open requests again."""

    def __init__(self, register: Register, run: int, wait: float) -> None:
        self.register, self.run, self.wait = register, run, wait
        self._open: dict[str, Parcel] = {}
        self._socket: socket.socket | None = None
        self._host: Host | None = None
        self._since = 0.0
        self._moved_at: dict[str, float] = {}  # by site: when a piece of its request or reply last moved
        self._shown: dict[str, tuple[str, int]] = {}  # by site: which of the two was last logged, and at which tenth

    def close(self) -> None:
        self._hang_up()
        if self._host is not None:
            self._host.stop()

    def send(self, parcel: Parcel) -> None:
        line, self._open[parcel.id] = self._connected(), parcel
        try:
            self._write(line, parcel)
        except OSError:
            self._hang_up()

    def receive(self, seconds: float) -> dict[str, bytes | str]:
        """The next reply by its id, if one comes in that time."""
        line = self._connected()
        try:
            if not select.select([line], [], [], seconds)[0]:
                return {}
            about, body = (_read(line, length) for length in SIZES.unpack(_read(line, SIZES.size)))
        except OSError:
            self._hang_up()
            return {}
        id, news = json.loads(about)
        if id not in self._open:
            return {}
        if isinstance(news, dict):
            self._note_progress(self._open[id].site, Progress(**news))
            return {}
        del self._open[id]
        return {id: news or body}

    def _note_progress(self, site: str, progress: Progress) -> None:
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
        """One trip. A site has `timeout` seconds to work, and the time that its messages travel does not count."""
        if large := [one for one in parcels if len(one.body) > protocol.MOST_BYTES[protocol.PUSH]]:
            raise RunError(f"The request for site {quoted(large[0].site)} is over 1 GB. Use fewer columns or folds.")
        replies, lost, began = dict[str, bytes | str](), dict[str, float](), time.monotonic()
        for parcel in parcels:
            self.send(parcel)
        checked = began
        while awaited := [parcel.site for parcel in parcels if parcel.id not in replies]:
            last_moved = max(began, *(self._moved_at.get(site, began) for site in awaited))
            if timeout is not None and time.monotonic() - last_moved >= timeout:
                break
            replies |= self.receive(0.25)
            if time.monotonic() - checked > 0.5:
                checked = time.monotonic()
                replies |= {p.id: why for p in parcels if p.id not in replies and (why := self._gone(p.site, lost))}
        self.forget()
        return replies

    def _gone(self, site: str, lost: dict[str, float]) -> str | None:
        if self.register.member(site) is None:
            return "it was removed from the consortium."
        if self.register.is_online(site):
            if lost.pop(site, None):
                log.info("Site %s is back", quoted(site))
        elif site in lost:
            if time.monotonic() - lost[site] > self.wait:
                if (seen := self.register.seen(site)) and (cause := protocol.why_stopped(seen.presence)):
                    return f"{cause}. Tell its operator, and run again."
                return f"it went offline, and was not back within {self.wait:g} s (⟦wait⟧). Start it, and run again."
        elif time.monotonic() - self._since > protocol.BEAT_SECONDS:  # after a new host, all need a moment
            self.register.require_writable()  # or every site would look offline
            lost[site] = time.monotonic()
            log.warning("Site %s went offline. Waiting up to %g s for it to come back.", quoted(site), self.wait)
        return None

    def _connected(self) -> socket.socket:
        deadline = time.monotonic() + _CONNECT_SECONDS
        while self._socket is None:
            line = socket.socket(socket.AF_UNIX)
            with suppress(FileNotFoundError, ConnectionError), socket_path(self.register.folder) as path:
                line.connect(path)
                for parcel in self._open.values():
                    self._write(line, parcel)
                self._socket, self._since = line, time.monotonic()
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


def _read(line: socket.socket, length: int) -> bytes:
    parts = []
    while length:
        parts.append(line.recv(min(length, 1 << 20)))
        if not parts[-1]:
            raise ConnectionResetError
        length -= len(parts[-1])
    return b"".join(parts)
