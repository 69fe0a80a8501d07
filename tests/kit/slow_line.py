"""A relay on 127.0.0.1 that holds all its connections together to one rate in each direction."""

import socket
import threading
import time
from contextlib import ExitStack, suppress
from queue import Queue

_READ_BYTES = 16_384


class SlowLine(ExitStack):
    """With `hoarding`, it reads at once whatever it is given, as a proxy with large buffers does."""

    def __init__(self, far_port, bytes_a_second, hoarding=False):
        super().__init__()
        self.far_port, self.bytes_a_second, self.hoarding = far_port, bytes_a_second, hoarding
        self.carried = {"up": 0, "down": 0}
        self._lanes = {"up": threading.Lock(), "down": threading.Lock()}
        self._free_at = {"up": 0.0, "down": 0.0}
        self._generation = 0
        self._listener = self._keep(socket.create_server(("127.0.0.1", 0)))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        _start(self._accept)

    def go_dead(self):
        """The open connections carry nothing more, and neither end is told. New ones work."""
        self._generation += 1

    def _keep(self, connection):
        self.enter_context(connection)
        self.callback(_shut, connection)
        return connection

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._keep(self._listener.accept()[0])
                far = self._keep(socket.create_connection(("127.0.0.1", self.far_port)))
                for direction, source, target in (("up", near, far), ("down", far, near)):
                    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    held = Queue(0 if self.hoarding else 1)
                    _start(self._take, source, held)
                    _start(self._pass_on, held, target, direction, self._generation)

    def _take(self, source, held):
        with suppress(OSError):
            while data := source.recv(_READ_BYTES):
                held.put(data)
        held.put(b"")

    def _pass_on(self, held, target, direction, generation):
        with suppress(OSError):
            while (data := held.get()) and generation == self._generation:
                self._wait_for_room(direction, len(data))
                target.sendall(data)
        if generation == self._generation:
            _shut(target)

    def _wait_for_room(self, direction, length):
        with self._lanes[direction]:
            # A sleep that ran over may be made up for, but an idle line saves nothing up.
            start = max(self._free_at[direction], time.monotonic() - 0.05)
            self._free_at[direction] = end = start + length / self.bytes_a_second
            self.carried[direction] += length
        time.sleep(max(0, end - time.monotonic()))


def _start(work, *arguments):
    threading.Thread(target=work, args=arguments, daemon=True).start()


def _shut(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
