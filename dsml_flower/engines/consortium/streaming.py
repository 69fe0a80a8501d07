"""Large bodies at the coordinator's port. They move in pieces, and only the wait for the next piece has a limit."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from starlette.requests import Request

from dsml_flower.engines.consortium import protocol

_PROGRESS_SECONDS = 0.25


class BrokenOff(Exception):
    """Nothing has moved for too long, or nobody waits for the body any more."""


class Exchange:
    """One call of a site, and its answer."""

    def __init__(self, scope: Any, receive: Any, send: Any) -> None:
        self.request = Request(scope, receive)
        self._send = send
        self.on_progress: Callable[[int, int], None] = lambda done, size: None  # only for a body that takes a while
        self._answering = False
        self._last_progress = 0.0

    async def read(self) -> bytes:
        """Return the body of the call.

        A site hands its last piece to buffers that may take minutes to empty, and then waits for the answer. So the
        answer to a slow upload begins early, and grows by a byte now and then for as long as pieces arrive.
        """
        size = int(self.request.headers.get("content-length", 0))
        pieces: list[bytes] = []
        done = 0
        stream = self.request.stream()
        self._last_progress = time.monotonic()
        last_sign_of_life = self._last_progress
        while piece := await self._in_time(anext(stream)):
            pieces.append(piece)
            done += len(piece)
            self._note_progress(done, size)
            if time.monotonic() - last_sign_of_life > protocol.STALL_SECONDS / 3:
                last_sign_of_life = time.monotonic()
                await self._begin(200, {})
                await self._send_piece(b" ", more=True)
        return b"".join(pieces)

    async def answer(self, body: bytes, status: int, headers: dict[str, str]) -> None:
        """Send the answer, a piece at a time."""
        if self._answering and status != 200:
            raise BrokenOff  # It is too late for a refusal, and the call must not look like a success.
        length = {} if status == 204 else {"content-length": str(len(body))}
        await self._begin(status, headers | length)
        done = 0
        self._last_progress = time.monotonic()
        for piece in protocol.pieces_of(body):
            await self._send_piece(piece, more=True)
            done += len(piece)
            self._note_progress(done, len(body))
            await asyncio.sleep(0)  # A fast line never makes `send` wait, and other sites need their turn.
        await self._send_piece(b"", more=False)

    async def _begin(self, status: int, headers: dict[str, str]) -> None:
        """Send the answer's status and headers, unless they have gone already."""
        if not self._answering:
            self._answering = True
            encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
            await self._in_time(self._send({"type": "http.response.start", "status": status, "headers": encoded}))

    async def _send_piece(self, piece: bytes, more: bool) -> None:
        await self._in_time(self._send({"type": "http.response.body", "body": piece, "more_body": more}))

    def _note_progress(self, done: int, size: int) -> None:
        if time.monotonic() - self._last_progress > _PROGRESS_SECONDS and done < size:
            self._last_progress = time.monotonic()
            self.on_progress(done, size)

    async def _in_time(self, step: Any) -> Any:
        """Await one step of the transfer, and break the call off if it stalls."""
        try:
            async with asyncio.timeout(2 * protocol.STALL_SECONDS):  # The site gives up first, and can say why.
                return await step
        except TimeoutError:
            raise BrokenOff from None
