"""Holding the consortium's port. Studies reach the hub by a socket in the folder, which only its owner can open.

The *hub* is the web app that relays requests to the sites. The *host* is the one process that runs it: `consortium
serve`, or else a study. The *register* is the coordinator's folder.
"""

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
# A frame on that socket has the lengths of a JSON list and of a body, and then those two.
SIZES = struct.Struct("!IQ")
# Limits on connections. A stranger is a connection that has shown no signature.
MAX_STRANGERS = 200
STRANGER_SECONDS = 10.0
MAX_OF_A_SITE = 8
_DAY_SECONDS = 86_400
_READ_BUFFER_BYTES = 1 << 24


def frame_head(fields: list[Any], body: bytes) -> bytes:
    """Return all of a frame but its body, which is written apart so that it need not be copied."""
    text = json.dumps(fields).encode()
    return SIZES.pack(len(text), len(body)) + text


@contextmanager
def socket_path(folder: Path) -> Iterator[str]:
    """Yield the path of the folder's socket.

    A socket's path has at most about 100 bytes, so on Linux it goes through the folder's descriptor.
    """
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        short_path = Path(f"/proc/self/fd/{descriptor}")
        parent = short_path if short_path.exists() else folder
        yield str(parent / SOCKET)
    finally:
        os.close(descriptor)


class _LimitedConnection(H11Protocol):
    """An HTTP connection that is closed if it shows no signature in time, or if its caller has too many.

    uvicorn's own limit would refuse the sites too, and it waits for ever for a first request.
    """

    hub: Hub
    began = 0.0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        transport.set_write_buffer_limits(protocol.PIECE_BYTES)  # What waits here is lost when keep-alive ends.
        self.hub.hang_up[self.client] = transport.abort
        self.began = time.monotonic()
        self._timer = self.loop.call_later(STRANGER_SECONDS, self._require_signature)
        self._close_surplus(site=None, limit=MAX_STRANGERS)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self.hub.callers.pop(self.client, None)
        self.hub.hang_up.pop(self.client, None)
        super().connection_lost(exc)

    def _require_signature(self) -> None:
        site = self.hub.callers.get(self.client)
        if site is None:
            self.transport.abort()
        else:
            self._close_surplus(site, MAX_OF_A_SITE)

    def _close_surplus(self, site: str | None, limit: int) -> None:
        """Keep `limit` connections of the site, or of strangers: first those that are transferring, then the newest."""
        connections: list[Any] = [other for other in self.connections if self.hub.callers.get(other.client) == site]
        connections.sort(key=lambda other: (other.client in self.hub.transferring, other.began))
        for connection in connections[:-limit]:
            connection.transport.abort()


class Host:
    """The holder of the port and of the studies' socket. It serves both in a thread, until `stop`."""

    def __init__(self, register: Register, lock: Any) -> None:
        self.register = register
        self._held = ExitStack()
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
            http=type("Limited", (_LimitedConnection,), {"hub": self._hub}),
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
        """Start a host, unless another holds the port."""
        lock = locks.take(register.port_lock)
        if lock is None:
            return None
        return cls(register, lock)

    def stop(self) -> None:
        self._server.should_exit = True
        self.thread.join(10)
        self._held.close()

    async def _serve(self) -> None:
        """Serve the sites and the studies until told to stop."""
        studies = await asyncio.start_unix_server(self._serve_study, sock=self._studies.dup(), limit=_READ_BUFFER_BYTES)
        async with studies:
            serving = asyncio.create_task(self._server.serve(self._ports))
            loaded_time = self._certificate_time()
            while not (self._server.should_exit or serving.done()):
                await asyncio.sleep(0.1)
                loaded_time = self._reload_if_renewed(loaded_time)
            self._abort_calls()
            await serving

    def _reload_if_renewed(self, loaded_time: int) -> int:
        """Load the certificate if its file has changed. Return the file time of the certificate in use."""
        with suppress(OSError):  # The certificate in memory serves until the file can be read again.
            written_time = self._certificate_time()
            if written_time != loaded_time:
                self._tls.load_cert_chain(self.register.folder / certificates.SERVER)
                loaded_time = written_time
                log.info("The renewed certificate is in use")
        return loaded_time

    def _abort_calls(self) -> None:
        """End every connection, or uvicorn would wait for the calls that are held open."""
        for connection in list(self._server.server_state.connections):
            connection.transport.abort()
        for task in list(self._server.server_state.tasks):
            task.cancel()
        self._server.force_exit = True

    def _certificate_time(self) -> int:
        return (self.register.folder / certificates.SERVER).stat().st_mtime_ns

    async def _serve_study(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Pass a study's requests to the hub, and the replies back. The requests last as long as the connection."""

        def answer(id: str, reply: bytes | str) -> None:
            if isinstance(reply, str):  # Text in place of a reply is the cause of a failure.
                writer.writelines([frame_head([id, reply], b"")])
            else:
                writer.writelines([frame_head([id, None], reply), reply])

        def tell_progress(id: str, progress: Progress) -> None:
            writer.write(frame_head([id, progress._asdict()], b""))

        run = None
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while True:
                fields_size, body_size = SIZES.unpack(await reader.readexactly(SIZES.size))
                fields = await reader.readexactly(fields_size)
                body = await reader.readexactly(body_size)
                run, site, id = json.loads(fields)
                self._hub.post(site, id, Waiting(run, body, partial(answer, id), partial(tell_progress, id)))
                del body  # A large request must not stay in memory once it is answered.
        if run is not None:
            self._hub.withdraw(run)
        writer.close()


def serve(register: Register) -> None:
    """Hold the consortium's port until the process is stopped."""
    register.require_writable()
    lock = locks.take(register.folder / "serve.lock")
    if lock is None:
        raise InputError(f"Another process is already serving {register.folder}. A folder takes only one.")
    with lock:
        host = Host.if_free(register)
        if host is None:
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
    """Log the sites as they come and go, and warn of the certificates once a day, while the host lives."""
    online: set[str] = set()
    warned_at = -float("inf")
    while host.thread.is_alive():
        if time.monotonic() - warned_at > _DAY_SECONDS:
            warned_at = time.monotonic()
            for warning in certificates.warnings(register.folder):
                log.warning("%s", warning)
        online_before = online
        with suppress(OSError, InputError):  # The hub says why, when a site calls.
            online = set(filter(register.is_online, register.members()))
        for name in sorted(online_before ^ online):
            log.info("Site '%s' is %s", name, "online" if name in online else "offline")
        host.thread.join(2)
    raise RunError("The server has stopped. The lines above say why.")
