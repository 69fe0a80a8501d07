"""Holding the consortium's port. Studies reach the hub by a socket in the folder, which only its owner can open."""

import asyncio
import json
import logging
import os
import socket
import ssl
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from dsml_flower.engines.consortium import certificates, network, protocol
from dsml_flower.engines.consortium.hub import Hub, Progress, Waiting
from dsml_flower.engines.consortium.register import Register
from dsml_flower.support import locks
from dsml_flower.support.errors import InputError, RunError
from dsml_flower.support.log import log

SOCKET = "studies.sock"
SIZES = struct.Struct("!IQ")  # a frame on it: the lengths of a JSON list and of a body, and then those two
MOST_STRANGERS, STRANGER_SECONDS, MOST_OF_A_SITE = 200, 10.0, 8  # connections; a stranger has shown no signature
_DAY = 86_400


def frame_head(about: list[Any], body: bytes) -> bytes:
    return SIZES.pack(len(text := json.dumps(about).encode()), len(body)) + text


@contextmanager
def socket_path(folder: Path) -> Iterator[str]:
    """A socket's path has at most about 100 bytes, so on Linux it goes through the folder's descriptor."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        yield str((near if (near := Path(f"/proc/self/fd/{handle}")).exists() else folder) / SOCKET)
    finally:
        os.close(handle)


class _Limited(H11Protocol):
    """uvicorn's own limit would refuse the sites too, and it waits for ever for a first request."""

    hub: Hub
    began = 0.0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        transport.set_write_buffer_limits(protocol.PIECE_BYTES)  # What waits here is lost when keep-alive ends.
        self.hub.hang_up[self.client] = transport.abort
        self.began, self._timer = time.monotonic(), self.loop.call_later(STRANGER_SECONDS, self._check)
        self._thin(None, MOST_STRANGERS)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self.hub.callers.pop(self.client, None)
        self.hub.hang_up.pop(self.client, None)
        super().connection_lost(exc)

    def _check(self) -> None:
        if (site := self.hub.callers.get(self.client)) is None:
            self.transport.abort()
        else:
            self._thin(site, MOST_OF_A_SITE)

    def _thin(self, site: str | None, most: int) -> None:
        alike: list[Any] = [one for one in self.connections if self.hub.callers.get(one.client) == site]
        for one in sorted(alike, key=lambda one: (one.client in self.hub.transferring, one.began))[:-most]:
            one.transport.abort()


class Host:
    """Serves in a thread, until `stop`."""

    def __init__(self, register: Register, lock: Any) -> None:
        self.register, self._held = register, ExitStack()
        self._held.enter_context(lock)
        try:
            self._ports = [self._held.enter_context(port) for port in network.listeners(register.settings.listen)]
            self._studies = self._held.enter_context(socket.socket(socket.AF_UNIX))
            (register.folder / SOCKET).unlink(missing_ok=True)
            with socket_path(register.folder) as path:
                self._studies.bind(path)
            self._held.callback((register.folder / SOCKET).unlink, missing_ok=True)
            (register.folder / SOCKET).chmod(0o600)
            self._studies.listen()
            self._tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            self._tls.load_cert_chain(register.folder / certificates.SERVER)
        except BaseException:
            self._held.close()
            raise
        self._hub = Hub(register)
        config = uvicorn.Config(
            self._hub,
            http=type("Limited", (_Limited,), {"hub": self._hub}),
            ws="none",
            lifespan="off",
            interface="asgi3",
            proxy_headers=False,
            server_header=False,
            log_config=None,
            log_level=logging.ERROR,
            timeout_keep_alive=int(2 * protocol.STALL_SECONDS),
            ssl_context_factory=lambda *_: self._tls,
        )
        self._server = uvicorn.Server(config)
        self.thread = threading.Thread(target=lambda: asyncio.run(self._serve()), daemon=True)
        self.thread.start()

    @classmethod
    def if_free(cls, register: Register) -> "Host | None":
        return None if (lock := locks.take(register.port_lock)) is None else cls(register, lock)

    def stop(self) -> None:
        self._server.should_exit = True
        self.thread.join(10)
        self._held.close()

    async def _serve(self) -> None:
        async with await asyncio.start_unix_server(self._study, sock=self._studies.dup(), limit=1 << 24):
            serving, certificate = asyncio.create_task(self._server.serve(self._ports)), self._certificate_time()
            while not (self._server.should_exit or serving.done()):
                await asyncio.sleep(0.1)
                with suppress(OSError):  # The certificate in memory serves until the file can be read again.
                    if (written := self._certificate_time()) != certificate:
                        self._tls.load_cert_chain(self.register.folder / certificates.SERVER)
                        certificate = written
                        log.info("The renewed certificate is in use")
            for connection in list(self._server.server_state.connections):  # or it would wait for their held calls
                connection.transport.abort()
            for task in list(self._server.server_state.tasks):
                task.cancel()
            self._server.force_exit = True
            await serving

    def _certificate_time(self) -> int:
        return (self.register.folder / certificates.SERVER).stat().st_mtime_ns

    async def _study(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """A study's requests last as long as its connection."""

        def answer(id: str, reply: bytes | str) -> None:
            cause, body = (reply, b"") if isinstance(reply, str) else (None, reply)
            writer.writelines([frame_head([id, cause], body), body])

        def tell_progress(id: str, progress: Progress) -> None:
            writer.write(frame_head([id, progress._asdict()], b""))

        run = None
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while True:
                sizes = SIZES.unpack(await reader.readexactly(SIZES.size))
                about, body = [await reader.readexactly(size) for size in sizes]
                run, site, id = json.loads(about)
                self._hub.post(site, id, Waiting(run, body, partial(answer, id), partial(tell_progress, id)))
                del body
        if run is not None:
            self._hub.withdraw(run)
        writer.close()


def serve(register: Register) -> None:
    """Until the process is stopped."""
    register.require_writable()
    if (lock := locks.take(register.folder / "serve.lock")) is None:
        raise InputError(f"Another process is already serving {register.folder}. A folder takes only one.")
    with lock:
        if (host := Host.if_free(register)) is None:
            log.info("A running study holds the port. Waiting for it to end")
        while host is None:
            time.sleep(0.5)
            host = Host.if_free(register)
        try:
            log.info("Serving the sites on %s", register.settings.listen)
            _watch(register, host)
        finally:
            host.stop()


def _watch(register: Register, host: Host) -> None:
    online, warned = set[str](), -float("inf")
    while host.thread.is_alive():
        if time.monotonic() - warned > _DAY:
            warned = time.monotonic()
            for warning in certificates.warnings(register.folder):
                log.warning("%s", warning)
        before = online
        with suppress(OSError, InputError):  # The hub says why, when a site calls.
            online = set(filter(register.is_online, register.members()))
        for name in sorted(before ^ online):
            log.info("Site '%s' is %s", name, "online" if name in online else "offline")
        host.thread.join(2)
    raise RunError("The server has stopped. The lines above say why.")
